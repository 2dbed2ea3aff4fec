"""Runs whose work is done elsewhere. This process writes their start, hands them to an executor, and watches."""

from __future__ import annotations

import asyncio
import contextlib
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from longrein.errors import FleetError, LeaseLost, Released, StoreError, ThreadNotFound
from longrein.events import ChildEnded, ChildStarted, Event, RunStarted, as_heard
from longrein.runs.result import ending
from longrein.threads import edits, watch
from longrein.threads.ids import digest
from longrein.threads.journal import Journal
from longrein.threads.reading import Reading
from longrein.threads.store import UNHELD, ThreadInfo
from longrein.threads.turn import Turn

if TYPE_CHECKING:
    from longrein.runs.execution import Execution
    from longrein.runs.runner import Runner

#: A run that no worker holds is submitted again after this many seconds, then after twice as many, up to the most.
_REMIND, _MOST = 2.0, 300.0


class Job(msgspec.Struct, frozen=True):
    """Names alone. All that the work needs is in the journal."""

    #: The same from a start or resume until the end or pause that follows it.
    id: str
    thread: str
    #: The root runner's name, and the tools or members that lead from it to this thread's runner.
    runner: str
    via: tuple[str, ...] = ()
    stream: bool = False
    step: bool = False


class Executor(Protocol):
    #: How many levels of delegation it spreads over its workers. Deeper ones run beside their parents.
    depth: int

    async def connect(self) -> object:
        """Raises if the settings are wrong. It is called before a run is written."""

    async def submit(self, job: Job) -> bool:
        """Sees to it that some worker takes the run. To submit a job again does nothing. False if it is done."""


def _job(reading: Reading, runner: str, via: tuple[str, ...] = (), stream: bool = True, step: bool = False) -> Job:
    info = reading.existing
    return Job(digest(info.id, info.created, reading.transcript.began), info.id, runner, via, stream, step)


async def resubmit(runner: Runner[Any], thread: str) -> None:
    """For supervisors: a client may have died after it wrote a run, and before it handed it over."""
    await (reading := Reading(runner.store, thread)).refresh(None)
    if runner.executor and reading.info and reading.info.status in UNHELD:
        await runner.executor.submit(_job(reading, runner.name))


class Remote:
    _handed_off = False

    def __init__(self, run: Execution, executor: Executor) -> None:
        self._executor, self._work = executor, (run.home.name, run.via, run.stream, run.stepping)
        self._submitted = self._done = -1  # the journal's length when the job was last submitted, and was found done
        self._due, self._interval = 0.0, _REMIND

    async def queue(self, journal: Journal, info: ThreadInfo, events: list[Event], takes: int) -> bool:
        await self._executor.connect()
        written = await journal.open(info, events, takes, queue=True)
        self._handed_off |= written
        return written

    async def submit(self, reading: Reading) -> None:
        """Again from time to time, for a job may be lost, or be done by a worker that could not find the thread."""
        if (length := reading.existing.length) == self._done:
            error = FleetError(f"A worker did not find thread {reading.thread!r}. Do the workers use the same store?")
            await edits.end(reading.store, reading.existing, ending(error))  # so that a resume makes a new job
            raise error
        if length != self._submitted or monotonic() >= self._due:
            if not await self._executor.submit(_job(reading, *self._work)):
                self._done = length  # which is an error only if the next reading shows no more
            self._interval = min(2 * self._interval, _MOST) if length == self._submitted else _REMIND
            self._submitted, self._due = length, monotonic() + self._interval

    def patience(self, info: ThreadInfo) -> float | None:
        """How long to wait for the thread to change before the next `submit`."""
        return None if info.status == "running" else 0 if info.length == self._done else self._due - monotonic()

    async def leave(self, run: Execution, reading: Reading) -> None:
        """The watcher was stopped. That cancels the work, unless only this process is going away."""
        if not (self._handed_off or run.parent) or not hasattr(run, "turn") or reading.info is None:
            return
        with contextlib.suppress(asyncio.CancelledError):  # the interrupt for this very stop may still be due
            await asyncio.sleep(0)
        if run.grace is None or isinstance(run.error, Released | LeaseLost | StoreError):
            run.error = run.error or Released(f"The run on thread {run.thread!r} goes on elsewhere.")
            if self._submitted < 0 and not run.parent:  # or nobody would ever hear of it
                with contextlib.suppress(FleetError, TimeoutError, asyncio.CancelledError):
                    await asyncio.wait_for(self.submit(reading), edits.DEFAULT_GRACE)
            return
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await edits.cancel(reading.store, reading.info, run.reason, run.grace, inherited=run.inherited)
                return await run.relay(await reading.refresh(None), run.turn)


class Relay:
    """Tells a run's listeners what another process writes to its thread, and to the threads below it."""

    def __init__(self, run: Execution, thread: str, path: tuple[str, ...]) -> None:
        self._run, self._thread, self._path = run, thread, path
        self._children: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}

    async def tell(self, entries: list[Event], turn: Turn | None = None) -> None:
        for entry in entries:
            if turn and isinstance(entry, RunStarted) and entry.run != turn.start.run:
                return
            if isinstance(entry, ChildEnded) and (following := self._children.pop(entry.child, None)):
                following[1].set()
                await following[0]
            self._run.publish(as_heard(entry, self._path, self._thread))
            if isinstance(entry, ChildStarted) and entry.child not in self._children:
                wake = asyncio.Event()
                self._children[entry.child] = asyncio.create_task(self._follow(entry, wake)), wake

    async def _follow(self, started: ChildStarted, wake: asyncio.Event) -> None:
        reading = Reading(self._run.home.store, f"{self._thread}/{started.child}")
        below = Relay(self._run, reading.thread, (*self._path, started.runner))
        changed = watch.Watch(reading.store, reading.thread, 0, wake.set)
        try:
            with contextlib.suppress(StoreError, ThreadNotFound):
                while True:
                    last = started.child not in self._children
                    wake.clear()
                    entries = await reading.refresh(None)
                    await below.tell([entry for entry in entries if entry.seq > started.after])
                    if last:
                        return
                    changed.version = reading.info.version if reading.info else 0
                    await wake.wait()
        finally:
            changed.close()
            below.close()

    def close(self) -> None:
        for task, _ in self._children.values():
            task.cancel()
