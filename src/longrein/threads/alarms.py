"""Calls back after one fixed delay. Most alarms are called off within microseconds, so a loop's all share one timer."""

import asyncio
import weakref
from collections.abc import Callable
from contextvars import Context, copy_context
from itertools import takewhile

DELAY = 0.1


class Alarms:
    def __init__(self) -> None:
        self._due: dict[Callable[[], None], tuple[float, Context]] = {}  # soonest first
        self._timed = False

    @staticmethod
    def of(loop: asyncio.AbstractEventLoop) -> "Alarms":
        return _by_loop.get(loop) or _by_loop.setdefault(loop, Alarms())

    def set(self, callback: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        self._due[callback] = loop.time() + DELAY, copy_context()
        if not self._timed:
            self._ring(loop, 0)

    def call_off(self, callback: Callable[[], None]) -> None:
        self._due.pop(callback, None)

    def _ring(self, loop: asyncio.AbstractEventLoop, set_for: float) -> None:
        now = max(loop.time(), set_for)  # a clock that rounds, as uvloop's does, may read less
        for callback, (_, context) in list(takewhile(lambda item: item[1][0] <= now, self._due.items())):
            del self._due[callback]
            loop.call_soon(callback, context=context)
        self._timed = bool(self._due)
        if self._timed:
            soonest, _ = next(iter(self._due.values()))
            loop.call_at(soonest, self._ring, loop, soonest, context=Context())


_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Alarms] = weakref.WeakKeyDictionary()
