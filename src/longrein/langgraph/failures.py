"""Turns what a LangChain model raises into one of our errors."""

import re
from collections.abc import Iterable, Iterator, Mapping

from langchain_core import exceptions as lc
from pydantic import SecretStr

from longrein import errors
from longrein.models.failures import classify, redact, request_id

_KINDS: dict[type[Exception], type[errors.ModelError]] = {
    lc.ContextOverflowError: errors.ContextLengthError,
    lc.ModelAuthenticationError: errors.AuthError,
    lc.ModelPermissionDeniedError: errors.AuthError,
    lc.ModelRateLimitError: errors.RateLimitError,
    lc.ModelInvalidRequestError: errors.BadRequestError,
    lc.ModelNotFoundError: errors.BadRequestError,
    lc.ModelTimeoutError: errors.ModelTimeout,
    lc.ModelConnectionError: errors.NetworkError,
    lc.IncompleteStreamError: errors.NetworkError,
    lc.ModelRefusalError: errors.Refused,
    lc.ModelAPIError: errors.ProviderError,
}
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)


def to_error(error: Exception, models: Iterable[object]) -> errors.ModelError:
    """It holds none of these models' keys. Raise it `from None`, as the original may."""
    if isinstance(error, errors.ModelError):
        return error
    response, body = getattr(error, "response", None), getattr(error, "body", None)
    headers = getattr(response, "headers", None) or {}
    statuses = getattr(error, "status_code", None), getattr(response, "status_code", None), getattr(error, "code", None)
    status = next((status for status in statuses if isinstance(status, int) and 200 <= status < 600), None)
    if (status or isinstance(body, dict)) and not isinstance(error, lc.ContextOverflowError):
        ours = classify(body or str(error), status or 200, headers)
    else:
        ours = _kind(error)(f"{type(error).__name__}: {error}")
    ours.request_id = ours.request_id or request_id(headers)
    sent = getattr(vars(error).get("request"), "headers", {})  # for a key that a function supplied
    return redact(ours, [key for fields in (sent, *map(vars, models)) for key in _secrets(fields)])


def _kind(error: Exception) -> type[errors.ModelError]:
    for theirs, ours in _KINDS.items():
        if isinstance(error, theirs):
            return ours
    # Each integration brings its own HTTP library, and they agree only on names.
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in names:
        return errors.ModelTimeout
    return errors.NetworkError if re.search("Connect|Transport", names) else errors.ModelError


def _secrets(fields: Mapping[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, SecretStr):
            yield value.get_secret_value()
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value.removeprefix("Bearer ")
        elif isinstance(value, Mapping) and name.endswith(("headers", "kwargs")):
            yield from _secrets(value)
