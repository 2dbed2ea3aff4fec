"""What goes in `native`: a provider's parts in order, with positions in place of their words, and unknown fields."""

import itertools
import zlib
from typing import Any

from longrein.messages import AssistantMessage
from longrein.models.reader import string

Part = dict[str, Any]


class Packer:
    """Swaps the words in a reply's parts for their positions. Give it the parts in order."""

    def __init__(self, text: list[str], reasoning: list[str]) -> None:
        self._sources = {"$text": "".join(text), "$reasoning": "".join(reasoning)}
        self._cursors = dict.fromkeys(self._sources, 0)

    def text(self, part: Part, field: str) -> Part:
        return self._swap(part, field, "$text")

    def reasoning(self, part: Part, field: str) -> Part:
        return self._swap(part, field, "$reasoning")

    def _swap(self, part: Part, field: str, source: str) -> Part:
        if not (words := string(part.get(field))):
            return part
        if (start := self._sources[source].find(words, self._cursors[source])) < 0:
            self._cursors[source] = len(self._sources[source])  # or each later part could search all of it again
            return part
        end = self._cursors[source] = start + len(words)
        return {**part, field: {source: [start, end]}}

    def pack(self, parts: list[Part]) -> dict[str, Any]:
        return {"parts": parts, "checksums": [_checksum(words) for words in self._sources.values()]}


def unpack(message: AssistantMessage) -> tuple[list[Part], bool]:
    """The parts with their words back, and whether they still say what the message does.

    There are no parts once the reasoning has been edited, because its signatures would not hold.
    """
    native = message.native
    if not isinstance(native, dict) or "parts" not in native:
        return [], False
    text_checksum, reasoning_checksum = native["checksums"]
    if reasoning_checksum != _checksum(message.reasoning):
        return [], False
    sources = {"$text": message.text, "$reasoning": message.reasoning}
    parts = [{name: _fill(value, sources) for name, value in part.items()} for part in native["parts"]]
    return parts, text_checksum == _checksum(message.text)


def _fill(value: Any, sources: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_fill(item, sources) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [(source, [int(start), int(end)])] if source in sources:
            return sources[source][start:end]
    return {name: _fill(item, sources) for name, item in value.items()}


def keep_unknown(kept: dict[str, list[Any]], delta: Part, known: set[str]) -> None:
    for name, value in delta.items():
        if name not in known and value not in (None, "", [], {}):
            kept.setdefault(name, []).append(value)


def join_unknown(kept: dict[str, list[Any]]) -> Part | None:
    return {name: _joined(values) for name, values in kept.items()} if kept else None


def _joined(values: list[Any]) -> Any:
    """A field that we don't know may come once, in every chunk, or in pieces."""
    last = next((value for value in reversed(values) if value is not None), None)
    alike: list[Any] = [value for value in values if type(value) is type(last)]
    if all(value == last for value in alike):
        return last
    if isinstance(last, dict):
        fields: dict[str, list[Any]] = {}
        for name, value in itertools.chain.from_iterable(map(dict.items, alike)):
            fields.setdefault(name, []).append(value)
        return join_unknown(fields)
    if isinstance(last, list):
        return list(itertools.chain.from_iterable(alike))
    return "".join(alike) if isinstance(last, str) else last


def _checksum(words: str) -> int:
    return zlib.crc32(words.encode(errors="surrogatepass"))
