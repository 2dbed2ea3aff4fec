"""The caller's handle on a run."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Generator
from typing import Any, Generic, Self

from longrein.events import Event
from longrein.messages import Prompt
from longrein.runs.execution import INTERRUPTED, Execution
from longrein.runs.result import Output, Result
from longrein.threads import edits


class Run(Generic[Output]):
    """Iterate it for its events, await it for its result, or leave it running.

    Cancelling a task while it awaits or iterates the run cancels the run too, and so does leaving `async with`.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    @property
    def thread(self) -> str:
        """Its thread's id, which is known at once."""
        return self._execution.thread

    @property
    def done(self) -> bool:
        """Whether it has ended, in any way."""
        return self._execution.done

    def __aiter__(self) -> AsyncIterator[Event]:
        execution = self._execution
        execution.owned = True
        events = execution.feed.read(execution)
        # A cancel in the body of the loop never reaches the iterator, but drops it.
        if not execution.done and (task := asyncio.current_task()):
            on_drop = weakref.finalize(events, _stop_if_cancelled, execution, task, task.cancelling())
            on_drop.atexit = False
            # Or a traceback that holds the iterator would keep the run for good.
            execution.interrupts.task.add_done_callback(lambda _: on_drop.detach())
        return events

    def watch(self) -> AsyncIterator[Event]:
        """Its events, for an onlooker: to be cancelled meanwhile leaves the run going, and a failure does not raise."""
        return self._execution.feed.read()

    async def accepted(self) -> None:
        """Waits until it holds its thread or waits for it, and raises if it was refused before either."""
        await (execution := self._execution).settled()
        if not (execution.holding or execution.waiting):
            execution.outcome()

    def __await__(self) -> Generator[Any, None, Result[Output]]:
        return self.result().__await__()

    async def result(self) -> Result[Output]:
        """Waits for the end, and for the listeners to have heard it. A failure raises."""
        execution = self._execution
        execution.owned = True
        try:
            await execution.finished()
            if execution.feed.listening and asyncio.current_task() not in execution.feed.listening:
                await asyncio.wait(execution.feed.listening)
        except asyncio.CancelledError:
            await execution.on_owner_cancelled()
            raise
        return execution.outcome()

    async def cancel(self, reason: str = "", *, grace: float = edits.DEFAULT_GRACE) -> None:
        """Stops the model at once, gives started tools `grace` seconds, and returns when the run has ended."""
        execution = self._execution
        if execution.keyed:  # the run that is meant may be one that this is about to join
            await execution.settled()
        if execution.joined and not execution.done:
            await edits.cancel(execution.home.store, execution.joined, reason, grace)
            await execution.finished()
        await execution.cancel(reason, grace)

    async def steer(self, message: Prompt) -> bool:
        """Adds a message that the model sees at its next step. False if that will be in the thread's next run."""
        execution = self._execution
        return await execution.runner.steer(execution.thread, message, user=execution.user, context=execution.context)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._execution.on_owner_cancelled()


def _stop_if_cancelled(execution: Execution, task: "asyncio.Task[Any]", cancels_before: int) -> None:
    if task.cancelling() > cancels_before and not execution.done and not execution.loop.is_closed():
        execution.loop.call_soon_threadsafe(execution.stop, INTERRUPTED)
