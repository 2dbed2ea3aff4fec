"""Turns what a provider says about a failure into one of our errors."""

import contextlib
import email.utils
import itertools
import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from longrein import _json
from longrein.errors import (
    AuthError,
    BadRequestError,
    ContextLengthError,
    ModelError,
    ModelTimeout,
    ProviderError,
    RateLimitError,
)

_LONGEST_MESSAGE = 2000
_DEEPEST = 200  # levels of JSON: well short of what Python can walk or encode

# Providers disagree on statuses and codes, so their words count too.
_TOO_LONG = (
    r"context[_ ](length|window|size|limit)|(prompt|input|all messages) (is )?too long|maximum prompt length"
    r"|too many (input )?tokens|input token count.{0,80}exceeds|reduce the length of the messages|request_too_large"
    r"|max(imum)?[_ ]model[_ ]len|exceeded model token limit|range of input length|exceeds? (the )?max(imum)? length"
)
_NO_QUOTA = (
    r"insufficient[_ ](quota|balance|credits|funds)|credit balance|billing_(error|hard_limit|not_active)"
    r"|exceeded your current quota|spend(ing)?[_ ]limit|specified (\w+ )?api usage limits"
)
_BAD_KEY = r"(incorrect|invalid|valid|missing)[_ ](x-)?api[_ -]?key|api[_ ]key[_ ](not valid|invalid|expired)"
#: The status that an error inside a stream would have had.
_STATUS_BY_CODE = {
    r"rate_?limit|too_many_requests|resource_exhausted": 429,
    r"authentication|permission|unauthorized": 401,
    r"timeout": 408,
    r"server_error|overloaded|api_error|unavailable": 500,
    r"invalid|not_found|bad_?request|policy|content_filter|image|mismatch": 400,
}


class Reported(Exception):
    """The provider sent an error. `body` is its bytes or their decoded JSON."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body


def classify(body: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """The error for a failed response, or for an error that came with HTTP 200."""
    if isinstance(body, bytes):
        body = _parsed(body.decode(errors="replace"))
    if is_too_deep(body):
        body = ""
    if isinstance(body, list) and body:
        body = body[0]
    outer = body if isinstance(body, dict) else {"message": body}
    fields = outer["error"] if isinstance(outer.get("error"), dict) else outer
    message = _message(fields)
    codes = " ".join(str(fields.get(name) or "") for name in ("code", "type", "status")).lower()
    words = f"{codes} {message}".lower()
    meant = status if status >= 300 else _status_within(fields, codes)
    retry_after = _retry_after(headers)

    kind: type[ModelError]
    transient = None
    if meant == 402 or (meant < 500 and re.search(_NO_QUOTA, words)) or "insufficient_quota" in codes:
        # Gemini has the same words for its limits per minute, and then says when to come back.
        kind, transient = RateLimitError, "retry in" in words
    elif meant == 429 or (meant == 413 and "rate_limit" in codes):
        kind, transient = RateLimitError, "request too large" not in words
    elif meant in (401, 403, 407) or (meant < 500 and re.search(_BAD_KEY, words)):
        kind = AuthError
    elif meant == 413 or re.search(_TOO_LONG, words):
        kind = ContextLengthError
    elif meant in (408, 504):
        kind = ModelTimeout
    elif meant >= 500 or meant in (409, 425, 498):
        kind, transient = ProviderError, meant != 501
    else:
        kind = BadRequestError
    if 300 <= status < 400:
        message = f"The server redirects to {headers.get('Location')}. If that is right, make it the base_url."
    elif status == 404 and not re.search("model|deployment|item", words):
        message = f"The server has no such path. Is base_url right? Most end in /v1. {message}".strip()
    return kind(
        message or "The provider gave no reason.",
        status=status if status >= 300 else None,
        request_id=str(outer.get("request_id") or "") or None,
        retry_after=retry_after,
        transient={"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient),
    )


def is_too_deep(value: Any) -> bool:
    """Whether decoded JSON is nested so deeply that storing it, or sending it back, could overflow the stack."""
    level = [value]
    for _ in range(_DEEPEST):
        containers = [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]
        if not (level := list(itertools.chain.from_iterable(containers))):
            return False
    return True


def request_id(headers: Mapping[str, str]) -> str | None:
    names = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid", "mistral-correlation-id")
    return next(filter(None, map(headers.get, names)), None)


def redact(error: ModelError, secrets: Iterable[str | None]) -> ModelError:
    """Takes keys out of the error, since providers echo them, and only then cuts it to a readable length."""
    # A short key may also be part of an ordinary word.
    known = sorted(filter(None, secrets), key=len, reverse=True)
    patterns = [re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)" for key in known]
    keys = re.compile("|".join([*patterns, r"\bsk-[\w*-]{8,}"]))
    message = _json.well_formed(keys.sub("[redacted]", error.message))
    error.message = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
    error.args = (error.message,)
    error.request_id = error.request_id and _json.well_formed(keys.sub("[redacted]", error.request_id))[:200]
    return error


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.strip().removeprefix("data:"))
    except (ValueError, RecursionError):
        return " ".join(text.split())


def _message(fields: dict[str, Any]) -> str:
    said = fields.get("message") or fields.get("error") or fields.get("detail")
    if not said and "message" not in fields:
        said = fields
    message = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False) if said else ""
    # A router says only "Provider returned error", and keeps the reason apart.
    upstream = fields["metadata"].get("raw") if isinstance(fields.get("metadata"), dict) else None
    return f"{message}: {upstream}" if upstream else message


def _status_within(fields: dict[str, Any], codes: str) -> int:
    for name in ("status_code", "status", "code"):
        if re.fullmatch(r"[45]\d\d", str(fields.get(name))):
            return int(fields[name])
    return next((status for pattern, status in _STATUS_BY_CODE.items() if re.search(pattern, codes)), 500)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < math.inf:
                return seconds
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return None
