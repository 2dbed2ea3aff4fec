"""What a client is told when a request fails."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Self

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from longrein import _json, errors

log = logging.getLogger("longrein.server")

_STATUSES: dict[type[Exception], int] = {
    errors.ThreadNotFound: 404,
    errors.Released: 503,
    errors.ThreadError: 409,
    errors.UsageError: 400,
    errors.InterceptorError: 422,
    errors.LongreinError: 502,
}
_KINDS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    413: "TooLarge",
    429: "TooMany",
    503: "Unavailable",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Problem(msgspec.Struct):
    type: str
    message: str


class Failure(msgspec.Struct):
    error: Problem


class Refusal(Exception):
    """An error in words that are fit for the client."""

    def __init__(self, status: int, message: str, kind: str = "", headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.kind = status, message, kind or _KINDS.get(status, "ServerError")
        self.headers = headers or _HEADERS.get(status)

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Whatever the client must not see of the error goes to the log."""
        if isinstance(error, cls):
            return error
        if isinstance(error, HTTPException):
            return cls(error.status_code, error.detail, headers=error.headers)
        if isinstance(error, ClientDisconnect):
            return cls(400, "The request was cut short.")
        if isinstance(error, errors.StoreError):
            log.error("%s", error)
            return cls(503, "The store cannot be used. The server's log says why.", "StoreError")
        if isinstance(error, errors.LongreinError):
            status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            return cls(status, error.message, type(error).__name__)
        log.error("A request failed", exc_info=error)
        return cls(500, "The server failed. Its log says why.")

    def response(self) -> Response:
        return json_response(Failure(Problem(self.kind, self.message)), self.status, self.headers)


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise errors.UsageError(f"The request cannot be read: {error!s:.300}") from None


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_json.encode(value), status, headers, "application/json")
