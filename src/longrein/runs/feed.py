"""One run's events, for any number of readers, each from the first event and at its own pace."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Protocol

from longrein._workers import resolved
from longrein.events import Event
from longrein.runs.tasks import Waiters, wake

log = logging.getLogger("longrein.runs")

OnEvent = Callable[[Event], Any]

_listening: set["asyncio.Task[None]"] = set()  # the loop holds tasks only weakly


class Owned(Protocol):
    async def on_owner_cancelled(self) -> None: ...
    def outcome(self) -> object: ...


class Outlet(Protocol):
    def publish(self, events: list[Event]) -> None: ...


class Feed:
    __slots__ = ("_events", "_waiting", "closed", "listening", "outlets")

    def __init__(self, outlets: Sequence[Outlet], listeners: Sequence[OnEvent]) -> None:
        self.outlets, self.closed = outlets, False
        self._events: list[Event] = []
        self._waiting: Waiters = []
        self.listening = [asyncio.create_task(self._tell(listener)) for listener in listeners]
        for task in self.listening:
            _listening.add(task)
            task.add_done_callback(_listening.discard)

    def publish(self, events: list[Event]) -> None:
        self._events += events
        if self._waiting:
            wake(self._waiting)
        for outlet in self.outlets:
            outlet.publish(events)

    def close(self) -> None:
        self.closed, self.outlets = True, ()
        if self._waiting:
            wake(self._waiting)

    async def read(self, owned: Owned | None = None) -> AsyncIterator[Event]:
        """A reader that owns the run cancels it by being cancelled, and gets its error after the last event."""
        events, position = self._events, 0
        while True:
            while position < len(events):
                batch = events[position : position + 1000]
                position += len(batch)
                for event in batch:
                    yield event
            if self.closed:
                break
            self._waiting.append(more := asyncio.get_running_loop().create_future())
            try:
                await more
            except asyncio.CancelledError:
                if owned:
                    await owned.on_owner_cancelled()
                raise
        if owned:
            owned.outcome()

    async def _tell(self, listener: OnEvent) -> None:
        async for event in self.read():
            try:
                if (returned := listener(event)) is not None:
                    await resolved(returned)
            except (Exception, SystemExit):
                log.exception("A listener raised on a %s event", event.type)
