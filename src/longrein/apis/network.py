"""Every request that is made for an API: its calls, its description, that one's `$ref`s, and its tokens."""

import asyncio
import errno
import ipaddress
import random
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from longrein._connections import Pool, Watchdog, new_session, proxy_for
from longrein._scrubbing import scrubber
from longrein.apis.credentials import origin_of
from longrein.errors import ToolError

SAFE_METHODS = frozenset(("GET", "HEAD", "OPTIONS"))
MAX_RESPONSE_BYTES = 32 * 2**20
FIRST_DELAY = 0.5
_RETRIES, _MOST_REDIRECTS, _LONGEST_RETRY_AFTER = 2, 10, 10
_TRANSIENT, _REDIRECTS = (408, 429, 502, 503, 504), (301, 302, 303, 307, 308)
_NOT_PUBLIC = "the address is not public"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class Request:
    method: str
    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    #: None if it is longer than the limit.
    body: bytes | None = field(repr=False)
    media_type: str = ""
    charset: str | None = None
    #: Whether it, or a redirect that led to it, came from a public address.
    public: bool = False
    #: Whether it answers a request other than the one given: one to another origin, or the GET after a write.
    redirected: bool = False


class Unreachable(ToolError):
    """No response came. The message names the origin and never the URL, which may hold a key."""

    transient = False


class Network:
    """With `public_only`, it connects to no private, loopback or link-local address but for the `trusted` origins."""

    def __init__(self, *, allow_private: bool, timeout: float) -> None:
        self.public_only, self.allow_private, self.timeout = False, allow_private, timeout
        self.trusted: set[str] = set()

    async def send(
        self, request: Request, *, safe: bool, secrets: Collection[str] = (), most: int = MAX_RESPONSE_BYTES
    ) -> Response:
        """Retries if it is `safe`, and follows redirects that take no `secrets` elsewhere. Any status is a response."""
        for attempt in range(_RETRIES if safe else 0):
            delay = FIRST_DELAY * 2**attempt * random.uniform(0.5, 1)
            try:
                response = await self._follow(request, safe, secrets, most)
            except Unreachable as error:
                if not error.transient:
                    raise
            else:
                wait = response.headers.get("Retry-After", "0")
                if response.status not in _TRANSIENT or not wait.isdecimal() or float(wait) > _LONGEST_RETRY_AFTER:
                    return response
                delay = max(delay, float(wait))
            await asyncio.sleep(delay)
        return await self._follow(request, safe, secrets, most)

    async def aclose(self) -> None:
        await Pool.leave(self)

    async def send_once(self, request: Request) -> Response:
        """With no retry and no redirect."""
        return await self._exchange(request, False, MAX_RESPONSE_BYTES, self.public_only)

    async def _follow(self, first: Request, safe: bool, secrets: Collection[str], most: int) -> Response:
        request, response = first, await self._exchange(first, safe, most, self.public_only)
        for _ in range(_MOST_REDIRECTS):
            if (following := _redirected(request, response, secrets)) is None:
                break
            elsewhere, written = origin_of(following.url) != origin_of(first.url), following.method != first.method
            # A public server cannot send a request on to a private one, whoever aimed it at the first.
            guarded = self.public_only or (response.public and elsewhere)
            try:
                answer = await self._exchange(following, safe, most, guarded)
            except Unreachable:
                if not written:
                    raise
                break
            if written and answer.status >= 400:
                break  # the write has its answer, and an error would invite a second one
            public, redirected = response.public or answer.public, response.redirected or elsewhere or written
            request, response = following, replace(answer, public=public, redirected=redirected)
        return response

    async def _exchange(self, request: Request, safe: bool, most: int, guarded: bool) -> Response:
        url, proxy = request.url, proxy_for(request.url)
        guarded = guarded and not self.allow_private and origin_of(url) not in self.trusted
        try:
            # The watchdog is never fed, so it limits the whole exchange.
            with Watchdog(self, self.timeout) as watchdog:
                if guarded and proxy:
                    await _check_name(url)
                kind = safe, guarded and not proxy
                async with watchdog.pool.session(kind, partial(_session, *kind)).request(
                    request.method,
                    url,
                    headers=request.headers,
                    data=request.body,
                    proxy=proxy,
                    allow_redirects=False,
                    skip_auto_headers=("Content-Type",),
                ) as reply:
                    assert isinstance(reply, _Reply)
                    public = _is_public_name(url) if proxy else is_public(reply.peer)
                    headers = reply.headers.copy()
                    headers["Link"] = ", ".join(headers.getall("Link", ()))
                    media_type = reply.content_type if "Content-Type" in headers else ""
                    return Response(reply.status, headers, await _read(reply, most), media_type, reply.charset, public)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._failure(error, url, safe) from None

    def _failure(self, error: Exception, url: URL, safe: bool) -> Unreachable:
        where, sent, transient = url.origin(), False, False
        if _NOT_PUBLIC in str(error):
            words = (
                f"Refused to connect to {where}: it is a private address, and a public server named it. "
                "If that is intended, give it as base_url=, or set allow_private=True."
            )
        elif isinstance(error, aiohttp.ClientConnectorError):
            words = f"Cannot connect to {where}: {error.os_error}."
            transient = not isinstance(error, aiohttp.ClientSSLError)
        elif isinstance(error, aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError | aiohttp.InvalidURL):
            words = f"Cannot connect to {where} ({type(error).__name__})."
        elif isinstance(error, TimeoutError):
            words, sent = f"{where} did not answer within {self.timeout:g} s.", True
        else:  # aiohttp's own words may quote the URL or the response
            words, sent, transient = f"The exchange with {where} broke off ({type(error).__name__}).", True, True
        if sent and not safe:
            return Unreachable(f"{words} Outcome unknown: it may or may not have taken effect.", outcome="unknown")
        failure = Unreachable(words)
        failure.transient = transient
        return failure


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # these forms reach an IPv4 address
        ip = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False))


def _redirected(request: Request, response: Response, secrets: Collection[str]) -> Request | None:
    """The next request, if the response is a redirect that may be followed."""
    if response.status not in _REDIRECTS or not (location := response.headers.get("Location")):
        return None
    try:
        url = request.url.join(URL(location, encoded=location.isascii() and " " not in location)).with_user(None)
    except ValueError:
        return None
    if url.scheme not in ("https", request.url.scheme) or not origin_of(url):
        return None
    elsewhere = origin_of(url) != origin_of(request.url)
    if request.method not in SAFE_METHODS and response.status == 303:
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
        request = replace(request, method="GET", headers=headers, body=None)
    if request.method not in SAFE_METHODS and (elsewhere or response.status < 307):
        return None  # as a GET it would look like a write that worked, and its body may hold a key
    if not elsewhere:
        return replace(request, url=url)
    if scrubber(secrets)(location) != location:
        return None
    # Any header may be a credential.
    headers = {name: value for name, value in request.headers.items() if name.lower() == "accept"}
    return replace(request, url=url, headers=headers, body=None)


class _Reply(aiohttp.ClientResponse):
    peer: str

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        if connection.transport is None or not (peer := connection.transport.get_extra_info("peername")):
            raise aiohttp.ServerDisconnectedError
        self.peer = peer[0]
        return await super().start(connection)


def _session(safe: bool, guarded: bool) -> aiohttp.ClientSession:
    # A write gets a new connection, since one that went stale in the pool would leave its outcome unknown.
    session = new_session(safe, _public_socket if guarded else None, response_class=_Reply)
    session._retry_connection = False  # or aiohttp would send a PUT or a DELETE twice
    return session


def _public_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """This checks the very address that is connected to, so a name cannot resolve one way now and another later."""
    family, kind, protocol, _, address = info
    if not is_public(str(address[0])):
        raise OSError(errno.EPERM, _NOT_PUBLIC)
    return socket.socket(family, kind, protocol)


async def _check_name(url: URL) -> None:
    """A proxy does the connecting, so the most that can be checked is what the name means here."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port)
    except OSError:  # perhaps only the proxy can resolve it
        return
    if not all(is_public(str(info[4][0])) for info in found):
        raise OSError(errno.EPERM, _NOT_PUBLIC)


def _is_public_name(url: URL) -> bool:
    """Through a proxy, only an address that no name server chose is known to be private."""
    try:
        return is_public(url.raw_host or "")
    except ValueError:
        return url.raw_host != "localhost"


async def _read(reply: aiohttp.ClientResponse, most: int) -> bytes | None:
    if reply.method != "HEAD" and (reply.content_length or 0) > most:
        return None
    body = bytearray()
    async for piece in reply.content.iter_any():
        body += piece
        if len(body) > most:
            return None
    return bytes(body)
