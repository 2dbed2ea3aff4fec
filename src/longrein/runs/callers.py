"""Which runs the current task works for, so that nothing ever waits for itself."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longrein.runs.execution import Execution

# Weakly, since timers and pooled connections keep the context that they were made in.
_current: ContextVar[Callable[[], Execution | None]] = ContextVar("longrein_run", default=lambda: None)

#: The event loops that cannot turn until this task is done, because a blocking call on each waits for it.
blocked_loops: ContextVar[tuple[asyncio.AbstractEventLoop, ...]] = ContextVar("longrein_blocked", default=())


def work_for(run: Execution) -> None:
    _current.set(weakref.ref(run))


def current() -> Execution | None:
    return _current.get()()


def inside(thread: str) -> bool:
    """Whether the current task works, at any depth, for a run that holds this thread."""
    run = current()
    while run and not run.done:
        if run.thread == thread and run.holding:
            return True
        run = run.caller
    return False
