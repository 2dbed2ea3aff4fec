"""Takes credentials out of what a server sends back."""

import base64
import html
import json
import os
import re
from collections.abc import Callable, Collection
from functools import lru_cache, partial

REDACTED = "[redacted]"
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_MANY = 16


def scrubber(secrets: Collection[str]) -> Callable[[str], str]:
    """Knows each secret as it is, in base64, and with the escapes of URLs, JSON and HTML."""
    return partial(_scrub, [form for secret in secrets for form in _forms(secret)]) if secrets else str


def _scrub(forms: list[tuple[str, str]], text: str) -> str:
    if len(forms) > _MANY:  # one pass over the text rules out nearly all
        words = " ".join(set(_LONG_WORD.findall(text)))
        forms = [(form, word) for form, word in forms if word in (words if len(word) >= 8 else text)]
    # One by one, since `re` is quick only when a pattern starts with plain text.
    for form, _ in sorted(forms, key=lambda pair: len(pair[0]), reverse=True):
        text = _pattern(form).sub(REDACTED, text)
    return text


@lru_cache(1024)
def _forms(secret: str) -> list[tuple[str, str]]:
    """Each with its longest run of letters and digits, which no escaping changes."""
    encoded = [base64.b64encode(os.fsencode(secret)).decode().rstrip("=")] if len(secret) >= 8 else []
    return [(form, max(re.split(r"[^A-Za-z0-9]", form), key=len)) for form in (secret, *encoded)]


@lru_cache(1024)
def _pattern(form: str) -> re.Pattern[str]:
    return re.compile("".join(map(_spellings, form)))


def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    escaped = json.dumps(char)[1:-1].lstrip("\\") or char
    ways = (
        "".join(f"%(?:25)?{byte:02x}" for byte in os.fsencode(char)),
        rf"\\{{1,8}}(?:u{ord(char):04x}|{re.escape(escaped)})",  # JSON inside JSON doubles its backslashes
        f"&#0*{ord(char)};|&#x0*{ord(char):x};",
        *map(re.escape, (html.escape(char), char, "+" if char == " " else char)),
    )
    return f"(?i:{'|'.join(dict.fromkeys(ways))})"
