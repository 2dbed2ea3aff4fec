"""One URL and its key: sends a request, feeds the reply to a reader, and words every failure without the key."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from yarl import URL

from longrein._connections import JSON, Watchdog, proxy_for
from longrein._workers import as_async
from longrein.errors import AuthError, LongreinError, ModelError, ModelTimeout, NetworkError, ProviderError, UsageError
from longrein.models import failures
from longrein.models.base import Listener
from longrein.models.reader import Reader
from longrein.models.sse import EventStream

Key = str | Callable[[], str | Awaitable[str]]

_UNHEARD = Listener()
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|sig", re.IGNORECASE)
_LINGER = 0.5  # seconds to wait after the last event for the end of the body, which lets the connection be reused
_GATHER, _QUICK_READS = 0.002, 4  # seconds, after so many reads in quick succession
_LONGEST_ERROR_BODY = 1 << 20
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Endpoint:
    def __init__(self, url: URL, name: str, key: Key | None, key_header: str, headers: Mapping[str, str]) -> None:
        self._url, self._name, self._key_header = url, name, key_header
        self._proxy = proxy_for(url)
        self._get_key = as_async(key) if callable(key) else None
        self._headers = {"content-type": JSON, "user-agent": "longrein"}
        self._headers |= {name.lower(): _header_value(value, f"The {name} header") for name, value in headers.items()}
        if key and not callable(key):
            self._headers = self._headers_with(key)
        if url.user and (self._get_key or "authorization" in self._headers):
            raise UsageError("Give either a key or a user and password in base_url, not both.")

    def identity(self) -> tuple[str, dict[str, str]]:
        """The address, and the headers and query that may choose a model there. It holds no credentials."""
        named = {**self._headers, **self._url.query}
        choices = {name: value for name, value in named.items() if not _SECRET_NAME.search(name)}
        return str(self._url.with_user(None).with_query(None)), choices

    def _headers_with(self, key: str) -> dict[str, str]:
        key = _header_value(key, "The API key")
        return {self._key_header: f"Bearer {key}" if self._key_header == "authorization" else key, **self._headers}

    async def exchange(self, body: bytes, reader: Reader, patience: float) -> None:
        """Returns once `reader` has a complete reply. `patience` is the longest silence, in seconds."""
        headers = self._headers if self._get_key is None else self._headers_with(await self._fetch_key(self._get_key))
        response = None
        error: ModelError
        try:
            with Watchdog(self, patience) as watchdog:
                response = await watchdog.pool.post(self._url, body, headers, self._proxy)
                try:
                    await _read(response, reader, watchdog)
                finally:
                    _hang_up(response)
            if reader.complete:
                return
            error = NetworkError("The connection ended before the reply was complete.")
        except failures.Reported as reported:
            assert response is not None
            error = failures.classify(reported.body, response.status, response.headers)
        except (aiohttp.ClientError, TimeoutError) as cause:
            if reader.complete:
                return
            error = _network_error(cause, patience)
        except ProviderError as unusable:
            error = unusable
        except LongreinError:
            raise
        except _MALFORMED as cause:
            error = ProviderError(f"The reply cannot be read: {type(cause).__name__}: {cause}")
        error.provider = self._name
        if response is not None:
            error.request_id = failures.request_id(response.headers) or error.request_id
        # Raised out here to have no __context__: aiohttp's errors hold the request's headers.
        raise failures.redact(error, self._secrets(headers))

    async def _fetch_key(self, get_key: Callable[[], Awaitable[str]]) -> str:
        try:
            return await get_key()
        except Exception as error:
            raise AuthError(f"The token provider failed: {error!r}", provider=self._name) from error

    def _secrets(self, headers: Mapping[str, str]) -> list[str | None]:
        values = [value for name, value in {**headers, **self._url.query}.items() if _SECRET_NAME.search(name)]
        passwords = [word for url in (self._url, self._proxy) if url for word in (url.password, url.raw_password)]
        return [*(value.rpartition(" ")[2] for value in values), *passwords]


async def _read(response: aiohttp.ClientResponse, reader: Reader, watchdog: Watchdog) -> None:
    receive = response.content.readany
    if response.status >= 300:
        body = bytearray()
        while len(body) < _LONGEST_ERROR_BODY and (data := await receive()):
            body += data
        raise failures.Reported(bytes(body))

    # The first byte tells the form. Servers ignore `stream`, mislabel their replies and pad them to stay alive.
    start = b""
    while not start and (data := await receive()):
        watchdog.feed()
        start = data.lstrip(b" \t\r\n\xef\xbb\xbf")
    if start[:1] in (b"{", b"[", b"<"):
        pieces = [start]
        while not response.content.at_eof():
            pieces.append(await receive())
            watchdog.feed()
        if start[:1] == b"<":
            raise ProviderError(f"The server sent a web page. Is base_url right? {b''.join(pieces).decode('latin-1')}")
        if not (reader.request.stream or reader.text or reader.reasoning):
            reader.listener = _UNHEARD
        reader.read_whole(b"".join(pieces))
        return

    stream, data, quick_reads = EventStream(), start, 0
    while data:
        reader.read_events(stream.feed(data))
        if reader.ended:
            if not response.content.at_eof():
                watchdog.shorten(_LINGER)
                while await receive():
                    pass
            return
        if quick_reads >= _QUICK_READS:
            await _let_gather(response)
            quick_reads -= 1
        data = await receive()
        quick_reads = quick_reads + 1 if watchdog.feed() < 2 * _GATHER else 0
    rest = stream.rest().strip()
    plain_text = rest and b"data:" not in rest and response.content_type != "text/event-stream"
    if not reader.complete and (plain_text or rest.startswith(b"{")):  # as when a proxy gives up in mid-stream
        raise failures.Reported(rest)
    try:
        reader.read_events([rest])
    except ValueError:  # cut inside an event, so `reader.complete` decides
        return


async def _let_gather(response: aiohttp.ClientResponse) -> None:
    """Waking up costs more than reading a token, so a very fast stream is left to gather in the socket for a moment."""
    if (connection := response.connection) and (transport := connection.transport):
        transport.pause_reading()
        try:
            await asyncio.sleep(_GATHER)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


def _hang_up(response: aiohttp.ClientResponse) -> None:
    """A body that was read to its end has already given its connection back to the pool."""
    if (connection := response.connection) and (transport := connection.transport):
        transport.abort()  # closing TLS politely would wait for the server
    response.close()


def _network_error(cause: Exception, patience: float) -> ModelError:
    if isinstance(cause, aiohttp.ConnectionTimeoutError):
        return ModelTimeout("The connection could not be opened in time.")
    if isinstance(cause, TimeoutError):
        return ModelTimeout(f"The provider sent nothing for {patience:g} seconds.")
    lasting = isinstance(cause, aiohttp.ClientConnectorCertificateError) or getattr(cause, "status", 0) in (403, 407)
    return NetworkError(f"{type(cause).__name__}: {cause}", transient=not lasting)


def _header_value(value: str, what: str) -> str:
    if not isinstance(value, str) or not (value.strip().isascii() and value.strip().isprintable()):
        raise UsageError(f"{what} must be one line of ASCII text.")
    return value.strip()
