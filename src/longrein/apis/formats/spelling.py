"""YAML reads a bare `1.10` or `007` as a number. Where a description says that it is text, it keeps its spelling."""

import re
from contextlib import suppress
from typing import Any

from longrein import _documents
from longrein.apis.formats.pasting import JSON_START
from longrein.apis.formats.values import mapping, sequence

_KEYS = "enum", "const", "default"
_STRING_TYPES = "string", ["string"], ["string", "null"], ["null", "string"]
# One pattern for each key, since `re` is quick only when a pattern starts with plain text.
_VALUES = [re.compile(key + r":(?:\s*+\[[^\]]*|(?:\s*+(?:- |#).*)+|.*)") for key in _KEYS]
_UNLIKE_JSON = re.compile(
    r"(?<=[\s\[,])(?!(?:0|-?[1-9]\d*)(?:\.0|\.\d{0,3}[1-9])?(?![^\s,}]))"
    r"(?:[-+]?(?:0[xob][\da-fA-F]++|(?:\d[\d_]*+\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?)|True|TRUE|False|FALSE)(?![^\s,}])"
)


def parse(content: str) -> Any:
    """The parser keeps no spellings, so a file that has such values is read again with a letter before each."""
    value, marked = _documents.parse(content), content
    if JSON_START.match(content):
        return value
    for pattern in _VALUES:
        marked = pattern.sub(lambda found: _UNLIKE_JSON.sub(r"x\g<0>", found[0]), marked)
    texts = _texts(value) if marked != content else []
    if any(isinstance(one, int | float) for node in texts for key in _KEYS for one in sequence(node.get(key))):
        with suppress(_documents.Malformed):  # as with `!!float x1.10`
            for node, twin in zip(texts, _texts(_documents.parse(marked)), strict=False):
                node |= {key: _spelled(node[key], twin.get(key)) for key in _KEYS if key in node}
    return value


def _texts(root: Any) -> list[dict[str, Any]]:
    """The schemas of strings, and the variables of servers."""
    found: list[dict[str, Any]] = []
    pending: list[Any] = [[root]]
    for node in pending:
        if type(node) is dict:
            if node.get("type") in _STRING_TYPES:
                found.append(node)
            elif "variables" in node and "url" in node:
                found += map(mapping, mapping(node["variables"]).values())
            node = node.values()
        for item in node:  # this loop sees every value of the file, and a comprehension takes twice as long
            if type(item) is dict or type(item) is list:
                pending.append(item)
    return found


def _spelled(value: Any, marked: Any) -> Any:
    if isinstance(value, list):
        return list(map(_spelled, value, sequence(marked)))
    return marked[1:] if isinstance(value, int | float) and isinstance(marked, str) else value
