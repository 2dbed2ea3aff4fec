"""When a stop may cancel a run's task: never in a deciding write, and not while tools have their grace."""

import asyncio
from collections.abc import Awaitable, Callable

#: How long an interrupted task may tidy up. After that, something must have swallowed the cancel, so it is repeated.
REPEAT_SECONDS = 6.0


class Interrupts:
    __slots__ = ("_due", "_graceful", "_tidying", "_timers", "allowed", "task")

    def __init__(self, task: "asyncio.Task[None]") -> None:
        self.task = task
        #: True from the task's first step until it begins to write the run's end.
        self.allowed = False
        self._due = self._tidying = False
        self._graceful = 0
        self._timers: tuple[asyncio.TimerHandle, ...] = ()

    def ask(self, grace: float = 0) -> None:
        """Interrupts the task when the graceful work is done, or else after `grace` seconds."""
        self._due = True
        if not self.allowed or self._tidying:
            return
        if grace > 0 and self._graceful:
            self._call_later(grace, self.ask)
        else:
            self._tidying = True
            self.task.cancel()
            self._call_later(REPEAT_SECONDS, self._repeat)

    def begin_graceful(self) -> None:
        self._graceful += 1

    def end_graceful(self) -> None:
        self._graceful -= 1
        if self._due and not self._graceful:
            self.ask()

    async def put_off(self, write: Awaitable[bool]) -> bool:
        """For a write that decides whether the run begins or ends."""
        was, self.allowed = self.allowed, False
        try:
            return await write
        finally:
            self.allowed = was
            if self._due:
                self.ask()

    def close(self) -> None:
        self.allowed = False
        for timer in self._timers:
            timer.cancel()

    def _repeat(self) -> None:
        self._tidying = False
        self.ask()

    def _call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        self._timers += (self.task.get_loop().call_later(seconds, callback),)
