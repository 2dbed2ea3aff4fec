"""Reads the values of a description, any of which may have the wrong type, and makes names from them."""

import hashlib
import html
import json
import re
import unicodedata
from collections.abc import Collection
from typing import Any

Node = dict[str, Any]

_MARKUP = re.compile(r"</?(?:p|a|br|code|em|strong|b|i|ul|ol|li|div|span|pre|h\d)(?: [^<>]{0,300})?/?>")
_LINK = re.compile(r"\[([^\[\]]{1,200})\]\([^()\s]{1,300}\)")


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    """One value where a list belongs reads as a list of it."""
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def flag(value: Any) -> bool:
    """People also write "true" in quotes, and `yes`, which YAML 1.2 reads as text."""
    return value is True or (isinstance(value, str) and value.lower() in ("true", "yes"))


def shorten(words: str, most: int) -> str:
    """Cut after a sentence if that keeps a fair part, else anywhere."""
    if len(words) <= most:
        return words
    end = words.rfind(". ", most // 3, most)
    return words[: end + 1] if end > 0 else words[: most - 1] + "…" if most else ""


def prose(value: Any, most: int) -> str:
    """One line, without the HTML and link targets that would only cost tokens."""
    words = _LINK.sub(r"\1", _MARKUP.sub("", text(value)[: most * 4]))
    return shorten(" ".join(html.unescape(words).split()), most)


def tool_name(words: str) -> str:
    """A name that every provider accepts. A long one ends in a digest, so that it stays distinct."""
    unaccented = unicodedata.normalize("NFKD", words).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_") or f"_{_digest(words)}"
    if name[0] in "-0123456789":
        name = f"_{name}"
    return name if len(name) <= 64 else f"{name[:55]}_{_digest(words)}"


def free_name(words: str, identity: str, taken: Collection[str]) -> str:
    """A clash is settled by what the thing is, not by a count, which an addition would shift."""
    name = tool_name(words)
    if name in taken:
        name = tool_name(f"{words} {identity}")
    while name in taken:
        name = tool_name(f"{words} {_digest(f'{name} {len(taken)}')}")
    return name


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:8]
