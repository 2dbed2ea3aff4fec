"""Threads in this process's memory."""

import heapq
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import msgspec

from longrein.threads.ids import is_generated
from longrein.threads.store import ALL, Page, Status, ThreadInfo


class _Thread(msgspec.Struct, gc=False):
    info: ThreadInfo
    entries: list[bytes] = []
    inbox: list[bytes] = []


class MemoryStore:
    """Keeps every thread that was given a name. Of the others it keeps the running, the paused and the last `keep`."""

    shared = False

    def __init__(self, keep: int = 1000) -> None:
        self._keep = keep
        self._lock = threading.Lock()
        self._threads: dict[str, _Thread] = {}
        self._droppable: OrderedDict[str, None] = OrderedDict()
        self._children: dict[str, list[str]] = {}
        self._bound: dict[str, str] = {}
        self._keys: dict[str, list[str]] = {}

    async def append(self, info: ThreadInfo, entries: Sequence[bytes], taken: int = 0) -> bool:
        with self._lock:
            if thread := self._threads.get(info.id):
                old = thread.info
                if (old.created, old.posted, old.length) != (info.created, info.posted, info.length - len(entries)):
                    return False
                if old.status == "running" and old.lease != info.lease:
                    return False
                thread.info = info
                thread.entries += entries
                del thread.inbox[:taken]
            elif info.length == len(entries):
                self._threads[info.id] = _Thread(info, list(entries))
                if info.parent:
                    self._children.setdefault(info.parent, []).append(info.id)
            else:
                return False
            self._droppable.pop(info.id, None)
            if info.status not in ("running", "paused", "crashed") and is_generated(info.id):
                self._droppable[info.id] = None
                if len(self._droppable) > self._keep:
                    self._remove(next(iter(self._droppable)))
            return True

    async def read(self, thread: str, after: int = 0, limit: int = ALL) -> Page | None:
        with self._lock:
            found = self._threads.get(thread)
            return Page(found.info, found.entries[after : after + limit], found.inbox[:]) if found else None

    async def post(self, thread: str, item: bytes) -> ThreadInfo | None:
        with self._lock:
            if not (found := self._threads.get(thread)):
                return None
            found.inbox.append(item)
            found.info = found.info.replace(posted=found.info.posted + 1)
            return found.info

    async def renew(self, leases: Mapping[str, str]) -> None:
        """A holder cannot die without this store, so its leases never expire."""

    async def changed(self, versions: Mapping[str, int]) -> Sequence[str]:
        with self._lock:
            return [id for id, seen in versions.items() if not (t := self._threads.get(id)) or t.info.version != seen]

    async def threads(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        parent: str | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 50,
    ) -> Sequence[ThreadInfo]:
        with self._lock:
            ids = self._children.get(parent, ()) if parent else self._threads
            infos = [found.info for id in reversed(ids) if (found := self._threads.get(id))]
        matching = (
            info
            for info in infos
            if info.parent == parent
            and status in (None, info.status)
            and user in (None, info.user)
            and (before is None or (info.created, info.id) < before)
        )
        return heapq.nlargest(limit, matching, key=lambda info: (info.created, info.id))

    async def bind(self, key: str, thread: str) -> str:
        with self._lock:
            if key not in self._bound:
                self._bound[key] = thread
                self._keys.setdefault(thread, []).append(key)
            return self._bound[key]

    async def delete(self, thread: str, erase: bool = True) -> bool:
        with self._lock:
            return self._remove(thread)

    def _remove(self, thread: str) -> bool:
        for child in self._children.pop(thread, ()):
            self._remove(child)
        for key in self._keys.pop(thread, ()):
            del self._bound[key]
        self._droppable.pop(thread, None)
        return self._threads.pop(thread, None) is not None

    async def aclose(self) -> None:
        pass
