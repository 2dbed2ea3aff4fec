"""Follows `$ref`s, within a file and across files."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

from longrein import _documents
from longrein.apis.description import Fetch, is_url
from longrein.apis.formats import pasting, spelling
from longrein.apis.formats.values import mapping, text
from longrein.errors import UsageError

MAX_FILES = 2000
_LONGEST_CHAIN = 100
EXTERNAL = re.compile(r"""\$ref["']?\s*:\s*["']?[^#\s"']""")
_UNUSED = {"example", "examples", "default", "enum", "const", "responses", "callbacks"}
_NAMED = {"properties", "paths", "securitySchemes"}


class References:
    def __init__(self, root: dict[str, Any], source: str) -> None:
        self._source = source
        self._files: dict[str, Any] = {"": root, source: root}
        self._anchors: dict[str, dict[str, Any]] = {}
        self._targets: dict[str, Any] = {}

    def gather(self, fetch: Fetch | None) -> None:
        """Reads the files that requests depend on, and makes each `$ref` on the way absolute."""
        root, seen, size = self._files[""], set(), 0
        used = {"paths": root.get("paths"), "securitySchemes": mapping(root.get("components")).get("securitySchemes")}
        pending: list[tuple[Any, str, bool]] = [(used, self._source, False)]
        while pending:
            node, base, holds_names = pending.pop()
            if not isinstance(node, dict | list) or id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, list):
                pending += [(item, base, False) for item in node]
                continue
            if isinstance(reference := node.get("$ref"), str):
                address, _, pointer = reference.partition("#")
                file = _locate(address, base)
                if file not in self._files:
                    data = _read(file, fetch)
                    if (size := size + len(data)) > _documents.MAX_BYTES or len(self._files) > MAX_FILES:
                        raise UsageError(f"it refers to more than {MAX_FILES} files or {_documents.MAX_BYTES >> 20} MB")
                    try:
                        self._files[file] = spelling.parse(pasting.cleaned(_documents.decode(data)))
                    except UsageError as error:
                        raise UsageError(f"in {file}, {error}") from None
                node["$ref"] = f"{file}#{pointer}"
                pending.append((self.target(node["$ref"]), file, holds_names))
            pending += [
                (value, base, not holds_names and key in _NAMED)
                for key, value in node.items()
                if holds_names or not (key in _UNUSED or key.startswith("x-"))
            ]

    def target(self, reference: str) -> Any:
        """None if there is nothing there."""
        if reference not in self._targets:
            self._targets[reference] = self._look_up(reference)
        return self._targets[reference]

    def _look_up(self, reference: str) -> Any:
        file, mark, pointer = reference.rpartition("#")
        if not mark:
            return None
        node = self._files.get(file)
        if pointer and not pointer.startswith("/"):
            if file not in self._anchors:
                self._anchors[file] = _anchors(node)
            return self._anchors[file].get(pointer)
        for step in unquote(pointer).split("/")[1:]:
            if isinstance(node, list) and step.isdecimal() and len(step) < 10 and int(step) < len(node):
                node = node[int(step)]
            else:
                node = mapping(node).get(step.replace("~1", "/").replace("~0", "~"))
        return node

    def follow(self, node: Any) -> dict[str, Any]:
        """The object that a chain of references ends in. Keys beside a `$ref` win."""
        node, steps = mapping(node), 0
        while isinstance(reference := node.get("$ref"), str):
            if (steps := steps + 1) > _LONGEST_CHAIN or not isinstance(target := self.target(reference), dict):
                raise UsageError(f"the $ref {reference!r} leads nowhere")
            node = target | {key: value for key, value in node.items() if key != "$ref"}
        return mapping(node)


def _locate(address: str, base: str) -> str:
    if not address:
        return base
    if is_url(base):
        if not is_url(url := urljoin(base, address)):
            raise UsageError(f"a description from a URL may refer only to http(s) URLs, not to {address!r}")
        return url
    if is_url(address):
        return address
    if (parts := urlsplit(address)).netloc or parts.scheme not in ("", "file"):
        raise UsageError(f"the $ref {address!r} is neither a path nor an http(s) URL")
    return os.path.realpath(Path(base).parent / url2pathname(parts.path))


def _read(file: str, fetch: Fetch | None) -> bytes:
    if not is_url(file):
        if not os.path.isfile(file):
            raise UsageError(f"it refers to {file:.500}, which is not a file")
        return _documents.read(Path(file))
    if fetch is None:
        raise UsageError(f"it refers to {file}, and URLs are not fetched here")
    return fetch(file)


def _anchors(file: Any) -> dict[str, Any]:
    schemas = mapping(mapping(file).get("components")).get("schemas") or mapping(file).get("$defs")
    return {text(mapping(node).get("$anchor")): node for node in (*mapping(schemas).values(), file)}
