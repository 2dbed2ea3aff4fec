"""OpenAPI's ways to write a value as text: `style` and `explode`, for each place that a value can go."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from longrein import _json
from longrein.apis.description import is_json

Escape = Callable[[str], str]
Pairs = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


def escape(text: str) -> str:
    return quote(text, safe="")


def escape_cookie(text: str) -> str:
    """Only what a cookie cannot hold."""
    return quote(text, safe="!#$%&'()*+/:<=>?@[]^`{|}")


def escape_keeping_reserved(text: str) -> str:
    """`allowReserved`, but for the characters that would end the value or change its meaning."""
    return quote(_LONE_PERCENT.sub("%25", text), safe="%:/?@!$'()*,;")


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):  # JSON Schema counts 5.0 as an integer, and few servers read 1e-07
        return str(int(value)) if value.is_integer() else format(Decimal(repr(value)), "f")
    return "" if value is None else _json.encode(value).decode()


def as_media(value: Any, media_type: str) -> str:
    return _json.encode(value).decode() if is_json(media_type) else text_of(value)


def joined(name: str, value: Any, style: str, explode: bool, escape: Escape) -> str:
    """The value as one piece of text, for a path or a header."""
    if style == "matrix":
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs(name, value, "form", explode))
    first = "." if style == "label" else ""
    between = (first or ",") if explode else ","
    if style in _DELIMITERS:
        between = escape(_DELIMITERS[style])
    if explode and isinstance(value, dict):
        return first + between.join(f"{escape(key)}={escape(text_of(item))}" for key, item in value.items())
    return first + between.join(escape(text_of(item)) for item in _flat(value))


def pairs(name: str, value: Any, style: str, explode: bool, escape_value: Escape = escape) -> Pairs:
    """The value as escaped names and values, for a query, a form or cookies."""
    if style == "deepObject":
        found = list(_bracketed(name, value))
    elif not explode:
        between = escape(_DELIMITERS[style]) if style in _DELIMITERS else ","
        return [(escape(name), between.join(escape_value(text_of(item)) for item in _flat(value)))]
    else:
        fields = value if isinstance(value, dict) else {name: value}
        found = [(key, item) for key, held in fields.items() for item in each(held)]
    return [(escape(key), escape_value(text_of(item))) for key, item in found]


def each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat(value: Any) -> list[Any]:
    return [part for pair in value.items() for part in pair] if isinstance(value, dict) else each(value)


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """OpenAPI defines one level of an object. Deeper values and arrays go as Stripe, Rails and PHP read them."""
    if not isinstance(value, dict | list):
        yield name, value
    elif not value:
        yield name, ""
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
