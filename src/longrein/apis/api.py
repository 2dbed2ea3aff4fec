"""`Api` and `apis`: descriptions as a toolset."""

import itertools
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, Unpack

from longrein import _workers
from longrein._connections import http_url
from longrein.apis import sources
from longrein.apis.credentials import Auth
from longrein.apis.description import Operation, Source
from longrein.apis.formats.values import tool_name
from longrein.apis.service import Service
from longrein.apis.sources import NeedsNetwork
from longrein.apis.tool import OperationTool
from longrein.errors import UsageError
from longrein.tools import Toolset
from longrein.tools.options import Filter, Patterns, Writes, check_options

Place = str | os.PathLike[str]
DEFAULT_MAP = "agents_map.yaml"
#: Characters of notes in the instructions: for one API, and for all of one toolset.
MOST_NOTES, MOST_NOTES_IN_ALL = 8_000, 24_000
_FILTERS = "include", "exclude", "tags", "methods"


class ApiOptions(TypedDict, total=False):
    """The keyword arguments of `Api` and `apis`."""

    #: In place of the description's servers.
    base_url: str | None
    #: A credential, or a function of the run's user that gives one.
    auth: Auth | None
    writes: Writes
    #: Keep only the operations with these names or ids, or leave them out.
    include: Patterns
    exclude: Patterns
    #: Keep only the operations with one of these tags, or one of these methods.
    tags: Patterns
    methods: Patterns
    #: Lets a public server point requests at private addresses.
    allow_private: bool
    #: Seconds that one request may take.
    timeout: float
    #: The most that the model reads of one response.
    max_chars: int


class Apis(Toolset):
    """The operations of any number of APIs. Files are read at once, and URLs when the tools are first asked for."""

    #: An agent with such tools is told the date, and has default instructions.
    briefed = True

    def __init__(self, members: Sequence["Source | Apis"], options: ApiOptions) -> None:
        check_options("An API", options, ApiOptions.__annotations__)
        if (base_url := options.get("base_url")) is not None:
            url = http_url(base_url, "base_url=")
            if url.user or url.password or url.query:  # only what is known to be a secret can be kept from the model
                raise UsageError("base_url= takes no password or query. Use auth=Basic(...) or Key(..., query=...).")
        self._members, self._options, self._lock = members, options, threading.Lock()
        self._filters = [Filter(key, given) for key, given in options.items() if key in _FILTERS]
        self._tools: tuple[OperationTool, ...] | None = None
        self._notes = ""
        with suppress(NeedsNetwork):
            self._load(offline=True)

    async def list_tools(self) -> Sequence[OperationTool]:
        return self._tools if self._tools is not None else await _workers.shared.run(self._load, offline=False)

    def known_tools(self) -> Sequence[OperationTool]:
        return self._tools or ()

    def instructions(self) -> str:
        return self._notes

    async def aclose(self) -> None:
        """Closes the connections. Later calls open new ones."""
        for service in {tool.service for tool in self.known_tools()}:
            await service.network.aclose()

    def _load(self, offline: bool) -> tuple[OperationTool, ...]:
        if not self._lock.acquire(blocking=not offline):
            raise NeedsNetwork
        try:
            if self._tools is None:
                tools = _named_apart(self._filtered(list(self._all_tools(offline))))
                self._notes, self._tools = _notes(tools), tools
            return self._tools
        finally:
            self._lock.release()

    def _all_tools(self, offline: bool) -> Iterator[OperationTool]:
        options, seen = self._options, set()
        base_url, auth = options.get("base_url"), options.get("auth")
        allow_private, timeout = options.get("allow_private", False), options.get("timeout", 60)
        writes, max_chars = options.get("writes", "approve"), options.get("max_chars", 20_000)
        count = itertools.count(1)
        for member in self._members:
            if isinstance(member, Apis):
                yield from member._load(offline)
                continue
            found = sources.load(member, allow_private=allow_private, timeout=timeout, offline=offline)
            for source, description, network in found:
                if next(count) > sources.MOST_APIS:
                    raise UsageError(f"These maps list more than {sources.MOST_APIS} APIs.")
                if (description.source, source.name) in seen:
                    continue
                seen.add((description.source, source.name))
                if (auth or base_url) and (len(self._members) > 1 or source is not member):
                    raise UsageError(
                        "auth= and base_url= belong to one API. Give them as apis(Api(source, auth=...), ...)."
                    )
                service = Service(source, description, network, base_url, auth)
                yield from (OperationTool(service, each, writes, max_chars) for each in description.operations)

    def _filtered(self, tools: list[OperationTool]) -> list[OperationTool]:
        for each in self._filters:
            if each.key != "methods":
                each.check(word for tool in tools for word in _matched_by(each.key, tool.operation))
        tools = [t for t in tools if all(each.keeps(_matched_by(each.key, t.operation)) for each in self._filters)]
        # An Api among the members has its own rule. A stricter one from here holds as well.
        if (writes := self._options.get("writes")) in ("approve", "deny"):
            tools = [tool.under(writes) for tool in tools]
        return [tool for tool in tools if not tool.hidden]


class Api(Apis):
    """One API, from a built-in alias, a path or a URL. `name` selects its credentials and tells its tools apart."""

    def __init__(self, source: Place, *, name: str | None = None, **options: Unpack[ApiOptions]) -> None:
        super().__init__([_source(source, name)], options)


def apis(*sources: Place | Mapping[str, Place] | Apis | Sequence[Place], **options: Unpack[ApiOptions]) -> Apis:
    """Any mix of aliases, paths, URLs, `{name: path_or_url}`, map files and `Api`s. With none, `agents_map.yaml`."""
    if not sources and Path(DEFAULT_MAP).exists():
        sources = (DEFAULT_MAP,)
    return Apis(list(_members(sources)), options)


def _members(items: Iterable[object]) -> Iterator[Source | Apis]:
    for item in items:
        if isinstance(item, Apis):
            yield item
        elif isinstance(item, Mapping):
            yield from (_source(place, name) for name, place in item.items())
        elif isinstance(item, list | tuple):
            yield from _members(item)
        else:
            yield _source(item, None)


def _source(place: object, name: object) -> Source:
    if not isinstance(place, str | os.PathLike) or not place:
        raise UsageError(f"An API is a built-in alias, a path or a URL, not {place!r:.80}.")
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"An API's name is text, not {name!r:.80}.")
    return Source.at(place, name)


def _matched_by(key: str, operation: Operation) -> Sequence[str]:
    return {"tags": operation.tags, "methods": [operation.method]}.get(
        key, [operation.name, operation.id or operation.name]
    )


def _named_apart(tools: list[OperationTool]) -> tuple[OperationTool, ...]:
    """Tools of different APIs that share a name each get their API's name in front."""
    counts = Counter([*(tool.name for tool in tools), "search_tools"])
    taken, named = set(counts), []
    for tool in tools:
        if counts[tool.name] > 1:
            names = (tool_name(f"{tool.service.name}{n if n > 1 else ''}_{tool.name}") for n in itertools.count(1))
            tool = tool.named(next(name for name in names if name not in taken))
            taken.add(tool.name)
        named.append(tool)
    return tuple(named)


def _notes(tools: Sequence[OperationTool]) -> str:
    services = dict.fromkeys(tool.service for tool in tools)
    most = min(MOST_NOTES, MOST_NOTES_IN_ALL // max(len(services), 1))
    sections = []
    for service in services:
        title, notes = " ".join(service.description.title.split()), service.description.notes.strip()
        heading = f"API {service.name:.64}" + (f": {title:.100}" if title and title != service.name else "")
        sections.append(f"{heading}\n{notes[:most]}{' [Cut.]' * (len(notes) > most)}".strip())
    return "\n\n".join(sections)
