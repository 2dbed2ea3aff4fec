"""A place in a tree of journals, which can be named in a few characters and read on from.

A cursor is the root's position, then that of each child that may still grow: `12,5:3,5.2:7`. A child is named by the
`seq` of its first `child_start`. A position is the number of entries passed, and `+N` if N events of the next are too.
"""

import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from math import inf, nextafter
from typing import Self

from longrein.errors import UsageError
from longrein.events import (
    ChildEnded,
    ChildStarted,
    Decision,
    Event,
    ReasoningDelta,
    Retry,
    RunResumed,
    RunStarted,
    TextDelta,
    as_heard,
)
from longrein.threads import Page, Store, ThreadInfo
from longrein.threads.reading import Reading, not_found
from longrein.threads.store import UNFINISHED
from longrein.threads.transcript import read_entry

_PAGE_ENTRIES, _PAGE_BYTES = 500, 1 << 18

Positions = Mapping[str, tuple[int, int]]

# In a query, an unescaped + reads as a space.
_PART = re.compile(r"(?:([0-9]{1,9}(?:\.[0-9]+)*):)?([0-9]{1,9})(?:[+ ]([0-9]))?")


def _parse_cursor(cursor: str) -> Positions:
    parts = [_PART.fullmatch(part) for part in (cursor or "0").split(",")]
    if not all(parts):
        raise UsageError(f"{cursor!r:.80} is not the id of an event.")
    return {part[1] or "": (int(part[2]), int(part[3] or 0)) for part in parts if part}


async def _before_run(store: Store, info: ThreadInfo, seq: int) -> int:
    await (reading := Reading(store, info.id)).skip_runs_before(min(seq, info.length))
    return reading.transcript.length


class Tail:
    """One thread of the tree. It holds a page of entries and the text of one reply, however far behind it is."""

    def __init__(
        self,
        store: Store,
        thread: str,
        path: tuple[str, ...],
        seen: Positions,
        tree: bool,
        key: str = "",
        after: int = 0,
    ) -> None:
        self.store, self.thread = store, thread
        self.info: ThreadInfo | None = None
        self._stale, self._limit = True, 8
        self._offered: Page | None = None
        self._path, self._seen, self._tree, self._key = path, seen, tree, key
        self._position = seen.get(key, (after, 0))
        self._read = 0
        self._ahead: list[Event] = []  # newest first
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._children: dict[str, Tail] = {}

    @classmethod
    def of_run(cls, store: Store, thread: str, runner: str, after: int) -> Self:
        """The tree from the `run_start` that follows these entries, which nothing earlier bears on."""
        tail = cls(store, thread, (runner,), {}, True, after=after)
        tail._read = after
        return tail

    @classmethod
    async def from_cursor(cls, store: Store, info: ThreadInfo, cursor: str, tree: bool) -> Self:
        """It reads again only the runs around the cursor, and older ones whose children the cursor names."""
        tail = cls(store, info.id, (info.runner,), seen := _parse_cursor(cursor), tree)
        tail.info = info  # so that a new thread with the same id, maybe another user's, is never read in its place
        oldest = min([tail._position[0] + 1, *(int(key.partition(".")[0]) for key in seen if key)])
        tail._read = await _before_run(store, info, oldest)
        return tail

    @classmethod
    async def at_end(cls, store: Store, info: ThreadInfo) -> Self:
        """The tree from what is stored now, in each child too."""
        tail = cls.of_run(store, info.id, info.runner, await _before_run(store, info, info.length))
        async for _ in tail.advance():
            pass
        return tail

    def expire(self, appended: Page | None = None) -> None:
        """Notes that there may be entries that it has not read."""
        self._offered, self._stale = None if self._stale else appended, True

    def expire_all(self) -> None:
        for tail in self.family():
            tail.expire()

    @property
    def cursor(self) -> str:
        entries, events = self._position
        own = f"{self._key}:{entries}" if self._key else str(entries)
        own += f"+{events}" if events else ""
        return ",".join([own, *(child.cursor for child in self._children.values())]) if self._children else own

    def family(self) -> Iterator["Tail"]:
        yield self
        for child in self._children.values():
            yield from child.family()

    async def advance(self, until: float = inf) -> AsyncGenerator[Event]:
        """The stored events that it has not passed. At each, `cursor` names the place just after it."""
        while (self._ahead or await self._fill()) and self._ahead[-1].at <= until:
            entry = self._ahead.pop()
            if self._children and entry.seq > self._position[0]:
                async for event in self._leading_up_to(entry):
                    yield event
            if self._tree:
                self._note_children(entry)
            if entry.seq > self._position[0]:
                events = as_heard(entry, self._path, self.thread)
                for index in range(self._position[1], len(events)):
                    self._position = (entry.seq, 0) if index == len(events) - 1 else (entry.seq - 1, index + 1)
                    yield events[index]
                self._position = entry.seq, 0
        for child in self._children.values():
            async for event in child.advance(until):
                yield event

    async def _leading_up_to(self, entry: Event) -> AsyncGenerator[Event]:
        """The children's events that belong before this entry. Clocks decide only their order, never their delivery."""
        if type(entry) is ChildEnded and entry.child in self._children:
            # Any other ending may be followed by a resume, whose events belong after its own child_start.
            children, until = [self._children[entry.child]], inf if entry.status == "completed" else entry.at
        elif type(entry) in (RunStarted, RunResumed):
            children, until = list(self._children.values()), nextafter(entry.at, 0)
        else:
            return
        for child in children:
            child.expire_all()
            async for event in child.advance(until):
                yield event

    def _note_children(self, entry: Event) -> None:
        passed = entry.seq <= self._position[0]  # then a child that the cursor leaves out was passed whole
        if type(entry) is ChildStarted:
            if entry.child not in self._children:
                key, thread = f"{self._key}.{entry.seq}".lstrip("."), f"{self.thread}/{entry.child}"
                child = Tail(self.store, thread, (*self._path, entry.runner), self._seen, True, key, entry.after)
                self._children[entry.child] = child
            self._children[entry.child].expire()
        elif type(entry) is ChildEnded and entry.child in self._children:
            if entry.status == "completed" or (passed and self._children[entry.child]._key not in self._seen):
                del self._children[entry.child]
        elif type(entry) is RunStarted and passed:
            self._children = {name: child for name, child in self._children.items() if child._key in self._seen}
        elif type(entry) is RunStarted:  # no earlier run can be resumed now
            self._children = {name: child for name, child in self._children.items() if child._has_more()}

    def _has_more(self) -> bool:
        return any(it._stale or it._ahead or not it.info or it.info.status in UNFINISHED for it in self.family())

    async def _fill(self) -> bool:
        if not self._stale:
            return False
        page, self._offered, self._stale = self._offered, None, False
        if page is None or page.info.length - len(page.entries) != self._read:
            page = await self.store.read(self.thread, self._read, self._limit)
        if self._key and (page is None or not self.thread.startswith(f"{page.info.parent}/")):
            return False  # it is about to begin, or its id was taken by a thread that is no part of this tree
        if page is None or (self.info and page.info.created != self.info.created):
            raise not_found(self.thread)
        if self._position[0] > page.info.length:
            raise UsageError(f"Thread {self.thread!r} has {page.info.length} entries, not {self._position[0]}.")
        self.info = page.info
        self._ahead = [self._decode(body) for body in page.entries][::-1]
        if self._read < page.info.length:
            self.expire()
            fitting = _PAGE_BYTES * len(page.entries) // sum(map(len, page.entries))
            self._limit = max(1, min(fitting, 4 * self._limit, _PAGE_ENTRIES))
        return bool(self._ahead)

    def _decode(self, body: bytes) -> Event:
        self._read += 1
        entry = read_entry(body, self._read, self._text, self._reasoning)
        if type(entry) is TextDelta:
            self._text.append(entry.text)
        elif type(entry) is ReasoningDelta:
            self._reasoning.append(entry.text)
        elif type(entry) in (Decision, RunStarted) or (type(entry) is Retry and not entry.call_id):
            self._text, self._reasoning = [], []
        return entry
