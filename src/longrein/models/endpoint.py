"""One URL and its key: sends a request, feeds the reply to a reader, and words every failure without the key."""

import re
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from yarl import URL

from longrein._connections import JSON, Watchdog, proxy_for
from longrein._workers import as_async
from longrein.errors import AuthError, LongreinError, ModelError, ModelTimeout, NetworkError, ProviderError, UsageError
from longrein.messages import AssistantMessage
from longrein.models import failures
from longrein.models.base import digest
from longrein.models.reader import Reader
from longrein.models.receiving import STALL, Stalled, receive

Key = str | Callable[[], str | Awaitable[str]]

_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|sig", re.IGNORECASE)
# Narrower, as a name such as x-portkey-provider chooses a model, and a digest shows nothing.
_CREDENTIAL_NAME = re.compile(r"(authorization|auth|key|token|secret|cookie|sig|signature)$", re.IGNORECASE)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Endpoint:
    #: What the server calls itself. It is known once a request for structured output has had a reply.
    software = ""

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

    def route(self) -> str:
        """A digest of the address, and of the headers and query that may choose a model there, without credentials."""
        named = {**self._headers, **self._url.query}
        choices = {name: value for name, value in named.items() if not _CREDENTIAL_NAME.search(name)}
        return digest([str(self._url.with_user(None).with_query(None)), choices])

    def _headers_with(self, key: str) -> dict[str, str]:
        key = _header_value(key, "The API key")
        return {self._key_header: f"Bearer {key}" if self._key_header == "authorization" else key, **self._headers}

    async def exchange(self, body: bytes, reader: Reader, patience: float) -> AssistantMessage:
        """The complete reply, as `reader` reads it. `patience` is the longest silence, in seconds."""
        headers = self._headers if self._get_key is None else self._headers_with(await self._fetch_key(self._get_key))
        response = None
        error: ModelError
        try:
            try:
                with Watchdog(self, patience) as watchdog:
                    response = await watchdog.pool.post(self._url, body, headers, self._proxy)
                    try:
                        await receive(response, reader, watchdog)
                    finally:
                        _hang_up(response)
            except (aiohttp.ClientError, TimeoutError):
                if not reader.complete:
                    raise
            if response and reader.request.output is not None:
                self.software = response.headers.get("server", "")
            if reader.complete:
                return reader.message()
            error = NetworkError("The connection ended before the reply was complete.")
        except failures.Reported as reported:
            assert response is not None
            error = failures.classify(reported.body, response.status, response.headers)
        except (aiohttp.ClientError, TimeoutError) as cause:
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


def _hang_up(response: aiohttp.ClientResponse) -> None:
    if connection := response.connection:  # a body that came to its end has already given it back to the pool
        if connection.transport:
            connection.transport.abort()  # closing TLS politely would wait for the server
        response.close()


def _network_error(cause: Exception, patience: float) -> ModelError:
    if isinstance(cause, aiohttp.ConnectionTimeoutError):
        return ModelTimeout("The connection could not be opened in time.")
    if isinstance(cause, Stalled):
        return ModelTimeout(f"The provider sent nothing for {STALL * patience:g} seconds but keep-alive pings.")
    if isinstance(cause, TimeoutError):
        return ModelTimeout(f"The provider sent nothing for {patience:g} seconds.")
    if isinstance(cause, aiohttp.ClientConnectorError) and isinstance(cause.__cause__, ConnectionRefusedError):
        return NetworkError(f"Cannot connect to {cause.host}:{cause.port}: connection refused. Is the server running?")
    lasting = isinstance(cause, aiohttp.ClientConnectorCertificateError) or getattr(cause, "status", 0) in (403, 407)
    return NetworkError(f"{type(cause).__name__}: {cause}".replace(" ssl:default", ""), transient=not lasting)


def _header_value(value: str, what: str) -> str:
    if not isinstance(value, str) or not (value.strip().isascii() and value.strip().isprintable()):
        raise UsageError(f"{what} must be one line of ASCII text.")
    return value.strip()
