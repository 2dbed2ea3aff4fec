"""A thread as last read from its store, and a cache of those, so that a turn reads only what is new."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator

from longrein.errors import ThreadNotFound
from longrein.events import Event, RunStarted, as_heard
from longrein.threads import inbox, watch
from longrein.threads.store import ALL, Store, ThreadInfo
from longrein.threads.transcript import Transcript, read_entry


def not_found(thread: str) -> ThreadNotFound:
    return ThreadNotFound(f"There is no thread {thread!r}.")


async def look_up(store: Store, thread: str, user: str | None) -> ThreadInfo | None:
    """A thread's info. To any user but its own, it does not exist."""
    page = await store.read(thread, after=ALL)
    return page.info if page and user in (None, page.info.user) else None


async def until_released(store: Store, info: ThreadInfo) -> ThreadInfo | None:
    """Waits until the lease in `info` no longer holds the thread, and returns the thread's info then."""
    now: ThreadInfo | None = info
    while now and now.status == "running" and now.lease == info.lease:
        await watch.until_changed(store, info.id, now.version)
        now = await look_up(store, info.id, None)
    return now


class Reading:
    __slots__ = ("info", "posts", "size", "store", "thread", "transcript")

    def __init__(self, store: Store, thread: str) -> None:
        self.store, self.thread = store, thread
        self._clear()

    def _clear(self) -> None:
        self.info: ThreadInfo | None = None
        self.transcript = Transcript()
        self.posts: list[inbox.Post] = []
        self.size = 0

    @property
    def existing(self) -> ThreadInfo:
        if self.info is None:
            raise not_found(self.thread)
        return self.info

    async def skip_runs_before(self, seq: int) -> None:
        """Begins at a run that had started by that entry. Nothing earlier bears on its events, only on the history."""
        span = 32
        while span < seq and (page := await self.store.read(self.thread, seq - span, span)):
            for passed, body in enumerate(page.entries, seq - span):
                if type(read_entry(body, passed + 1, [], [])) is RunStarted:
                    self.info, self.transcript.length = page.info, passed
                    return
            span *= 4

    async def refresh(self, user: str | None) -> list[Event]:
        """Catches up with the store, and returns the new entries. Raises if the thread is another user's."""
        page = await self.store.read(self.thread, self.transcript.length)
        if self.info and (page is None or page.info.created != self.info.created):  # it was deleted since
            self._clear()
            return await self.refresh(user)
        if page and user not in (None, page.info.user):
            raise not_found(self.thread)
        if page is None:
            return []
        events = self.transcript.load(page.entries)
        self.info, self.posts = page.info, [inbox.read(item) for item in page.inbox]
        self.size += sum(map(len, page.entries))
        return events


async def until_moved(store: Store, info: ThreadInfo) -> None:
    if info.status == "crashed":  # which a store reports as a change all the time
        await asyncio.sleep(0.25)
    else:
        await watch.until_changed(store, info.id, info.version)


async def replay(
    store: Store, thread: str, after: int, user: str | None, follow: tuple[str, ...]
) -> AsyncIterator[Event]:
    """The thread's events past `after`, and new ones for as long as its status is one of `follow`."""
    await (reading := Reading(store, thread)).skip_runs_before(after)
    while True:
        before = reading.info
        entries = await reading.refresh(user)
        info = reading.info
        if info is None or (before and before.created != info.created):
            raise not_found(thread)
        for entry in entries:
            if entry.seq > after:
                for event in as_heard(entry, (info.runner,), thread):
                    yield event
        if info.status not in follow:
            return
        await until_moved(store, info)


class Readings:
    """The most recently used readings. One is taken out while in use, so no two tasks share it."""

    MOST, MOST_BYTES = 256, 32 << 20

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Reading] = OrderedDict()
        self._size = 0

    def take(self, thread: str) -> Reading:
        with self._lock:
            return self._pop(thread) or Reading(self._store, thread)

    def put(self, reading: Reading) -> None:
        with self._lock:
            self._pop(reading.thread)
            self._kept[reading.thread] = reading
            self._size += reading.size
            while len(self._kept) > self.MOST or (self._size > self.MOST_BYTES and len(self._kept) > 1):
                self._pop(next(iter(self._kept)))

    def forget(self, thread: str) -> None:
        """With its children."""
        with self._lock:
            for id in [id for id in self._kept if id == thread or id.startswith(f"{thread}/")]:
                self._pop(id)

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._size = 0

    def _pop(self, thread: str) -> Reading | None:
        if reading := self._kept.pop(thread, None):
            self._size -= reading.size
        return reading
