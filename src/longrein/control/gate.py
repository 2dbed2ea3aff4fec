"""Caps on how much goes on at once and per minute. Unlike asyncio's own, they span event loops and threads."""

import asyncio
import contextlib
import threading
import time
from collections import deque


class Gate:
    """Lets in `most` at a time, in order of arrival. With None it only counts."""

    __slots__ = ("_line", "_lock", "_most", "active")

    def __init__(self, most: int | None) -> None:
        self._most, self.active = most or 2**62, 0
        self._lock = threading.Lock()
        self._line: dict[asyncio.Future[None], None] = {}

    @property
    def waiting(self) -> int:
        return len(self._line)

    def try_enter(self) -> bool:
        with self._lock:
            if self.active < self._most:
                self.active += 1
                return True
            return False

    async def enter(self) -> None:
        with self._lock:
            if self.active < self._most:
                self.active += 1
                return
            self._line[turn := asyncio.get_running_loop().create_future()] = None
        try:
            await turn
        except asyncio.CancelledError:
            with self._lock:
                admitted = self._line.pop(turn, True)
            if admitted:
                self.leave()
            raise

    def leave(self) -> None:
        with self._lock:
            while self._line:  # the slot passes straight to the next in line
                del self._line[turn := next(iter(self._line))]
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    turn.get_loop().call_soon_threadsafe(_admit, turn)
                    return
            self.active -= 1


def _admit(turn: "asyncio.Future[None]") -> None:
    if not turn.done():
        turn.set_result(None)


class Rate:
    """At most `most` in any sixty seconds."""

    def __init__(self, most: int) -> None:
        self._times: deque[float] = deque(maxlen=most)
        self._line = Gate(1)

    @property
    def waiting(self) -> int:
        return self._line.active + self._line.waiting

    async def enter(self) -> None:
        await self._line.enter()
        try:
            while len(self._times) == self._times.maxlen and (wait := self._times[0] + 60 - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._times.append(time.monotonic())
        finally:
            self._line.leave()
