"""Tells whoever watches a thread that it changed, and keeps this process's leases alive.

A change made in this process is announced at once. For the rest, one background thread polls each shared store with
one query, however many threads are watched. It is not the runs' own event loop, so a tool that blocks that loop does
not cost its run the lease.
"""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from longrein._workers import BackgroundLoop
from longrein.threads.store import LEASE_SECONDS, Page, Store

log = logging.getLogger("longrein.threads")

POLL_SECONDS = 0.05
_RENEW_SECONDS = LEASE_SECONDS / 4

_lock = threading.Lock()
_watches: dict[int, dict[str, list["Watch"]]] = {}  # by the id of the store, then by thread
_polled: set[int] = set()
_poller = BackgroundLoop("longrein-watch")


class Watch:
    """Calls `on_change`, on the loop that made it, when the thread may no longer be at `version`.

    If it has `on_page`, that is called instead with what a run in this process has just appended, which saves a read.
    """

    __slots__ = ("_loop", "_on_change", "_store", "_thread", "lease", "on_page", "peers", "version")

    def __init__(self, store: Store, thread: str, version: int, on_change: Callable[[], object], lease: str = ""):
        self.version, self.lease = version, lease
        self.on_page: Callable[[Page], object] | None = None
        self._store, self._thread, self._on_change = store, thread, on_change
        self._loop = asyncio.get_running_loop()
        with _lock:
            #: All the watches of its thread.
            self.peers = _watches.setdefault(id(store), {}).setdefault(thread, [])
            self.peers.append(self)
            if store.shared and id(store) not in _polled:
                _polled.add(id(store))
                _poller.spawn(_poll(store))

    def close(self) -> None:
        with _lock:
            if self in self.peers:
                self.peers.remove(self)
                threads = _watches.get(id(self._store), {})
                if not self.peers and threads.get(self._thread) is self.peers:  # not so after a fork
                    del threads[self._thread]
                    if not threads:
                        del _watches[id(self._store)]

    def wake(self, page: Page | None = None) -> None:
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(partial(self.on_page, page) if page and self.on_page else self._on_change)


def announce(store: Store, thread: str, but: Watch | None = None, page: Page | None = None) -> None:
    if threads := _watches.get(id(store)):
        for watch in tuple(threads.get(thread, ())):
            if watch is not but:
                watch.wake(page)


async def until_changed(store: Store, thread: str, version: int) -> None:
    changed = asyncio.Event()
    with contextlib.closing(Watch(store, thread, version, changed.set)):
        if not await store.changed({thread: version}):  # it may have changed before the watch began
            await changed.wait()


async def _poll(store: Store) -> None:
    renewed = time.monotonic()
    while True:
        await asyncio.sleep(POLL_SECONDS)
        with _lock:
            watches = [watch for some in _watches.get(id(store), {}).values() for watch in some]
            if not watches:
                _polled.discard(id(store))
                return
        try:
            if time.monotonic() - renewed > _RENEW_SECONDS:
                renewed = time.monotonic()
                for watch in watches:
                    if watch._loop.is_closed():  # its run can never go on, so let the lease lapse
                        watch.close()
                await store.renew({watch._thread: watch.lease for watch in watches if watch.lease})
            watches.sort(key=lambda watch: -watch.version)  # so that each thread is asked about by its oldest version
            for thread in await store.changed({watch._thread: watch.version for watch in watches}):
                announce(store, thread)
        except Exception as error:
            log.warning("Could not poll the store: %s", error)
            await asyncio.sleep(_RENEW_SECONDS / 2)


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _watches.clear()
    _polled.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
