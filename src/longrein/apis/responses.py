"""A response as the model reads it: compact, bounded, and without credentials."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from http.client import responses as reasons
from typing import Any

import msgspec

from longrein.apis.description import is_binary, is_json
from longrein.apis.network import MAX_RESPONSE_BYTES, Response

# Numbers keep the digits that the API wrote.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_HEADERS = "Link", "Location", "Retry-After", "X-Next-Page", "X-Total-Count", "X-Total-Pages", "Content-Range"
_HEADERS_OF_EMPTY = "ETag", "Last-Modified", "Allow"
_PAGING = re.compile(r"next|cursor|pag(e|ing|ination)|continu|offset|more|total|links?$", re.IGNORECASE)
_STEP = re.compile(r"\[(-?\d{0,9})(:?)(-?\d{0,9})\]|([^.\[\]]+)")
_LONGEST_LINK = 2000
#: Items of a list, characters of a string, and levels to keep. Each is tried until the result fits.
_CUTS = (
    *((items, 2000, 50) for items in (1000, 300, 100, 50, 30)),
    *((items, 500, 50) for items in (20, 15, 10, 7, 5, 3)),
    *((2, 100, levels) for levels in (50, 6, 4, 3, 2, 1)),
)


def render(
    response: Response, scrub: Callable[[str], str], most: int, select: Sequence[str] = (), hint: str = ""
) -> str:
    """At most `most` characters. `hint` tells how to get what was left out of JSON."""
    names = _HEADERS if response.body else (*_HEADERS, *_HEADERS_OF_EMPTY)
    lines = [f"{name}: {_cut(scrub(value), most // 2)}" for name in names if (value := response.headers.get(name))]
    if response.status != 200 or not response.body:
        lines.insert(0, f"HTTP {response.status} {reasons.get(response.status, '')}".rstrip())
    if 300 <= response.status < 400 and "Location" in response.headers:
        lines.append("[The redirect was not followed.]")
    room = max(most - sum(len(line) + 1 for line in lines), 0)
    return _cut("\n".join(filter(None, [*lines, _body(response, scrub, room, select, hint)])), most)


def _body(response: Response, scrub: Callable[[str], str], most: int, select: Sequence[str], hint: str) -> str:
    if response.body is None:
        return f"[The body is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB, so it was not read. Ask for less.]"
    if (text := _text(response, response.body)) is None:
        return f"[{len(response.body):,} bytes of {scrub(response.media_type) or 'binary data':.100}]"
    # Scrubbing comes after escapes are undone, and before anything is cut: part of a secret would not be recognised.
    try:
        value = _decode(text)
        whole = _encode(value)
    except (ValueError, RecursionError):
        return _cut(scrub(text), most)
    text = scrub(whole)
    if len(text) <= most and not select:
        return text
    try:
        return _fitted(value if text == whole else _decode(text), most, select, hint)
    except (ValueError, RecursionError):
        return _cut(text, most)


def _text(response: Response, body: bytes) -> str | None:
    kind = response.media_type
    known = kind.startswith("text/") or kind.endswith("xml") or is_json(kind)
    if not known and (is_binary(kind) or b"\0" in body):
        return None
    try:
        return body.decode(response.charset or "utf-8", "replace" if known else "strict").removeprefix("\ufeff")
    except LookupError:
        return body.decode("utf-8", "replace")
    except ValueError:
        return None


def _encode(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _cut(text: str, most: int) -> str:
    note = f"\n[Cut: the whole has {len(text):,} characters.]"
    return text if len(text) <= most else text[: max(most - len(note), 0)] + note


def _fitted(value: Any, most: int, select: Sequence[str], hint: str) -> str:
    note = ""
    if select:
        paths = [_STEP.findall(path.removeprefix("$").replace("[*]", "")) for path in select]
        found: set[int] = set()
        picked = _picked(value, list(enumerate(paths)), found)
        if missed := [path for number, path in enumerate(select) if number not in found]:
            note = f"\n[Not in the response: {', '.join(missed):.300}]"
        value = picked if found else value
    if len(whole := _encode(value)) + len(note) <= most:
        return whole + note
    note += f"\n[Shortened from {len(whole):,} characters.{hint}]"
    # A single long string, such as a document, gets most of the room before anything else is given up.
    for cut in ((1000, most * 3 // 4, 50), *_CUTS):
        with suppress(StopIteration):
            if len(text := _encode(_shortened(value, *cut, iter(range(most // 2))))) + len(note) <= most:
                return text + note
    return _cut(whole, most)


def _picked(value: Any, paths: list[tuple[int, list[tuple[str, ...]]]], found: set[int]) -> Any:
    """The value with only these paths, and with what leads to the next page. Notes which paths were `found`."""
    if ended := [number for number, path in paths if not path]:
        found.update(ended)
        return value
    if isinstance(value, list):
        wanted: dict[int, list[tuple[int, list[tuple[str, ...]]]]] = {}
        for number, path in paths:
            start, colon, stop, key = path[0]
            first = int(start) if start.strip("-") else None
            last = int(stop) if stop.strip("-") else None if colon or first is None else first + 1 or None
            for index in range(len(value))[first:last]:
                wanted.setdefault(index, []).append((number, path if key else path[1:]))
        if not value:
            found.update(number for number, _ in paths)
        return [_picked(value[index], wanted[index], found) for index in sorted(wanted)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if below := [(number, path[1:]) for number, path in paths if path[0][3] == key]:
            kept[key] = _picked(item, below, found)
        elif _is_paging(key, item) and any(isinstance(value.get(path[0][3]), list | dict) for _, path in paths):
            kept[key] = item
    return kept


def _is_paging(key: str, item: Any) -> bool:
    return bool(_PAGING.search(key) or key == "meta") and len(_encode(item)) <= _LONGEST_LINK


def _shortened(value: Any, items: int, chars: int, levels: int, room: Iterator[int]) -> Any:
    """Raises StopIteration once it has kept more values than there is `room` for."""
    next(room)
    if isinstance(value, str):
        return value if len(value) <= chars else f"{value[:chars]}[{len(value) - chars:,} more characters]"
    if not isinstance(value, list | dict) or not value:
        return value
    if not levels:
        return f"[{len(value):,} {'items' if isinstance(value, list) else 'fields'}]"
    if isinstance(value, list):
        more = [f"[{len(value) - items:,} more items]"] if len(value) > items else []
        return [_shortened(item, items, chars, levels - 1, room) for item in value[:items]] + more
    kept, most_keys = {}, max(items * 5, 60)
    for number, (key, item) in enumerate(value.items()):
        if number < most_keys or number >= len(value) - 10:  # paging comes first or last
            kept[key] = item if _is_paging(key, item) else _shortened(item, items, chars, levels - 1, room)
    return kept | {"...": f"[{len(value) - len(kept):,} more fields]"} if len(kept) < len(value) else kept
