"""What a runner can do with threads that needs no model and no tools."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import get_args

from longrein.errors import UsageError
from longrein.events import Event
from longrein.messages import Message
from longrein.runs.callers import inside
from longrein.runs.live import Executions
from longrein.runs.remote import Executor
from longrein.threads import edits, ids
from longrein.threads.opening import StoreLike, open_store
from longrein.threads.reading import Reading, Readings, look_up, replay
from longrein.threads.state import ThreadState
from longrein.threads.store import GOING, LIVE, Status, ThreadInfo


class ThreadOperations:
    def __init__(self, store: StoreLike) -> None:
        self._live = Executions()
        #: Where its runs do their work, if not in this process.
        self.executor: Executor | None = None
        self.use_store(store)

    @property
    def _going(self) -> tuple[Status, ...]:
        """The statuses of a run that goes on by itself. A fleet takes a crashed one over."""
        return GOING if self.executor else LIVE

    def use_store(self, store: StoreLike) -> None:
        """Keeps its threads in another store from now on. Those in the old one stay there."""
        if self._live.all():
            raise UsageError("The store cannot be changed while runs are going.")
        self.store = open_store(store)
        self._readings = Readings(self.store)

    async def cancel(
        self,
        thread: str,
        reason: str = "",
        *,
        grace: float = edits.DEFAULT_GRACE,
        wait: bool = True,
        user: str | None = None,
    ) -> edits.Stopped:
        """Cancels the thread's current run, in whichever process it is. A paused or crashed one is ended too."""
        check_ids(thread, user)
        wait = wait and not inside(thread)
        for execution in self._live.on(thread):
            if execution.holding and user in (None, execution.user):
                await execution.cancel(reason, grace, wait)
                if not execution.done:
                    return "stopping"
                if execution.error or execution.result.status != "paused":
                    return "stopped"
        # One that was only just started has yet to write its first entry, so the store does not show it.
        starting = [run for run in self._live.on(thread)[:1] if not run.waiting and user in (None, run.user)]
        for run in starting:
            await run.cancel(reason, grace, wait=False)
        stopped = await edits.cancel(self.store, await look_up(self.store, thread, user), reason, grace, wait)
        for run in starting:
            await run.cancel(reason, grace, wait)
            if (info := await look_up(self.store, thread, user)) and info.status == "paused":
                await edits.cancel(self.store, info, reason, grace)
            stopped = "stopped" if run.done and stopped != "stopping" else "stopping"
        return stopped

    async def status(self, thread: str, *, user: str | None = None) -> ThreadState:
        """Where the thread stands: its info, and its newest run's usage, pending decisions and plan."""
        with self._reading(thread, user) as reading:
            await reading.refresh(user)
            return ThreadState.of(reading)

    async def history(self, thread: str, *, user: str | None = None) -> list[Message]:
        """All of its messages. A call that has no result reads as not started, or as of unknown outcome."""
        with self._reading(thread, user) as reading:
            await reading.refresh(user)
            return reading.transcript.history(live=reading.existing.status in LIVE)

    async def events(
        self, thread: str, *, after: int = 0, follow: bool = True, user: str | None = None
    ) -> AsyncIterator[Event]:
        """Replays the thread's events past the one whose `seq` is `after`, then follows it while it is running."""
        check_ids(thread, user)
        await self._live.settled(thread)
        async for event in replay(self.store, thread, after, user, self._going if follow else ()):
            yield event

    async def threads(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        parent: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[ThreadInfo]:
        """One page of the store's threads, newest first. `after` is the `cursor` of the last one on the page before."""
        if status is not None and status not in get_args(Status):
            raise UsageError(f"status= is one of {', '.join(get_args(Status))}, not {status!r}.")
        if limit < 1:
            raise UsageError(f"limit= must be 1 or more, not {limit}.")
        check_ids(parent or "any", user)
        before = None if after is None else ThreadInfo.position(after)
        return list(await self.store.threads(status=status, user=user, parent=parent, before=before, limit=limit))

    async def fork(self, thread: str, *, at: int | None = None, user: str | None = None) -> str:
        """Copies the thread, up to and with the event whose `seq` is `at`, and returns the copy's id."""
        check_ids(thread, user)
        return await edits.fork(self.store, thread, at, user)

    async def delete(self, thread: str, *, user: str | None = None) -> bool:
        """Cancels the thread's run, then removes it and its children for good. False if there was no such thread."""
        check_ids(thread, user)
        if inside(thread):
            raise UsageError(f"Thread {thread!r} cannot be deleted from inside its own run. Delete it afterwards.")
        for queued in self._live.on(thread)[::-1]:  # or they would begin it anew
            if user in (None, queued.user):
                await queued.cancel(edits.DELETING, 0)
        deleted = await edits.delete(self.store, await look_up(self.store, thread, user))
        self._readings.forget(thread)
        return deleted

    @contextlib.contextmanager
    def _reading(self, thread: str, user: str | None) -> Iterator[Reading]:
        check_ids(thread, user)
        yield (reading := self._readings.take(thread))
        self._readings.put(reading)


def check_ids(thread: str, user: str | None) -> None:
    ids.check_name("A thread's id", thread, longest=4 * ids.LONGEST_NAME)  # a child's id holds its ancestors'
    if user is not None:
        ids.check_name("user=", user)
