"""Hands all of a runner's events to a function or a file, in order, without ever holding up a run."""

import asyncio
import atexit
import contextvars
import inspect
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from longrein import _json
from longrein._workers import Workers, is_async
from longrein.control.metrics import Metrics
from longrein.errors import UsageError
from longrein.events import Event

log = logging.getLogger("longrein.runs")

SinkLike = Callable[[Event], Any] | str | os.PathLike[str]

BACKLOG = 100_000

_all: "weakref.WeakSet[Sink]" = weakref.WeakSet()


class Sink:
    """An async function is called on the event loop of a run. Anything else has a thread of its own."""

    def __init__(self, target: SinkLike, metrics: Metrics) -> None:
        if not callable(target) and not isinstance(target, str | os.PathLike):
            raise UsageError(f"A sink is a function of an event, or the path of a file, not {target!r:.80}.")
        self._function = target if callable(target) else None
        self._path = None if callable(target) else Path(target).absolute()
        if self._path and not self._path.parent.is_dir():
            raise UsageError(f"The folder of the sink {self._path} does not exist.")
        self._metrics, self._lock = metrics, threading.Lock()
        self._waiting: deque[Event] = deque()
        self._worker = None if self._function and is_async(self._function) else Workers("longrein-sink", most=1)
        self._draining: asyncio.Future[None] | None = None
        _all.add(self)

    def publish(self, events: list[Event]) -> None:
        with self._lock:
            if len(self._waiting) + len(events) > BACKLOG:
                return self._metrics.add("sinks", "dropped", len(events))
            self._waiting += events
            if self._worker and not self._draining:
                self._draining = self._worker.run(self._drain)
            elif not self._draining or (not self._worker and self._draining.done()):  # cancelled with its loop
                # A task from an eager factory would begin here, and wait for the lock.
                self._draining = asyncio.Task(self._drain_async(), context=contextvars.Context())

    async def finish(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._draining and time.monotonic() < deadline and (self._worker or not self._draining.done()):
            await asyncio.sleep(0.002)
        if self._worker:
            self._worker.release()

    def _more(self) -> bool:
        with self._lock:
            if not self._waiting:
                self._draining = None
            return bool(self._waiting)

    def _drain(self) -> None:
        while self._more():
            try:
                if self._function:
                    if inspect.iscoroutine(returned := self._function(self._waiting.popleft())):
                        asyncio.run(returned)
                elif self._path:
                    lines = [_json.encode(self._waiting.popleft()) + b"\n" for _ in range(len(self._waiting))]
                    with open(self._path, "ab", buffering=0, opener=_private) as file:
                        file.write(b"".join(lines))  # in one write, so that other processes' lines stay whole
            except BaseException:  # in this thread, even a cancel or an interrupt is only the sink's own
                self._failed()

    async def _drain_async(self) -> None:
        while self._function and self._more():
            try:
                await self._function(self._waiting.popleft())
            except (Exception, SystemExit):
                self._failed()

    def _failed(self) -> None:
        self._metrics.add("sinks", "errors")
        log.exception("A sink raised")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@atexit.register
def _let_threads_finish() -> None:
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and any(sink._worker and sink._draining for sink in list(_all)):
        time.sleep(0.002)
