"""Reads a source, in whichever format its content shows, into a Description. All of it blocks."""

import re
from collections.abc import Iterator
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from longrein import _documents
from longrein.apis.description import Description, Fetch, Source, is_url, without_keys
from longrein.apis.formats import agents_json, agents_txt, pasting, spelling
from longrein.apis.formats.openapi import OpenApi
from longrein.apis.formats.references import EXTERNAL, References
from longrein.apis.formats.values import mapping, shorten, text
from longrein.errors import UsageError

_WEB_PAGE = re.compile(r"\s*<(!doctype )?html", re.I)
_STRUCTURED = re.compile(r"""\A\s*\{|^["']?(?:openapi|swagger|base_url)["']?:""", re.M)


def load(
    source: str | PathLike[str], data: bytes | None = None, *, fetch: Fetch | None = None
) -> Description | list[Source]:
    """Reads the file at a path, or `data` as it came from the URL `source`. A map file gives its entries.

    `fetch` gets the URLs that `$ref`s name. Raises UsageError for whatever cannot be read.
    """
    source = fspath(source)
    if data is None:
        data = _documents.read(Path(source))
    try:
        return _read(pasting.cleaned(_documents.decode(data)), source, fetch)
    except ValueError as error:  # UsageError is one, and urllib raises them for malformed URLs
        raise UsageError(shorten(without_keys(f"{source} cannot be read: {str(error).rstrip('.')}."), 2000)) from None


def _read(content: str, source: str, fetch: Fetch | None) -> Description | list[Source]:
    name = PurePosixPath(urlsplit(source).path).stem or "api" if is_url(source) else Path(source).stem
    if _WEB_PAGE.match(content) and not agents_txt.BASE_URL.search(content):
        raise UsageError("it is a web page, and not OpenAPI itself. FastAPI, for one, serves that at /openapi.json")
    try:
        root = spelling.parse(content)
    except _documents.Malformed:
        is_prose = agents_txt.BASE_URL.search(content) and not _STRUCTURED.search(content)
        root = content if is_prose else spelling.parse(content.replace("\xa0", " "))
    if mapping(root).keys() & {"openapi", "swagger"}:
        references = References(root, source)
        if EXTERNAL.search(content):
            references.gather(fetch)
        return OpenApi(root, source, references).read(name)
    if mapping(root).keys() & {"base_url", "endpoints"}:
        return agents_json.read(root, source, name)
    content = content.replace("\xa0", " ")  # the two formats left are typed or pasted by people
    if base := agents_txt.BASE_URL.search(content):
        return agents_txt.read(content, base[1], source, name)
    if not isinstance(root, list | None):
        raise UsageError("it is not OpenAPI, Swagger 2, agents.json, agents.txt (with a 'Base URL:' line) or a map")
    if not content.strip() and "map" not in name.lower():
        raise UsageError("it is empty")
    if is_url(source):  # a map names APIs, and names select credentials
        raise UsageError("it is a map, and a map must be a local file")
    items = [item for item in _documents.parse(content) or () if item is not None]
    return [entry for item in items for entry in _entries(item, str(Path(source).parent))]


def _entries(item: Any, folder: str) -> Iterator[Source]:
    for name, place in item.items() if isinstance(item, dict) else [(None, item)]:
        if not isinstance(place, str) or not place.strip():
            raise UsageError(f"a map's item is an alias, a path, a URL or `name: path_or_url`, not {text(item)[:80]}")
        yield Source.at(place.strip(), name, folder)
