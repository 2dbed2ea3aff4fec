"""The life of a run, written once for every runner: take the thread, follow the course, and write the end."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING

from longrein.errors import LeaseLost, LimitExceeded, LongreinError, Released, StoreError, ThreadBusy
from longrein.events import Cancelled, RunEnded, RunReleased
from longrein.runs import callers, course
from longrein.runs.claim import Resume, Start
from longrein.runs.result import Result, ending
from longrein.runs.scope import Measure, category_of
from longrein.threads.ids import is_generated
from longrein.threads.reading import Reading

if TYPE_CHECKING:
    from longrein.runs.execution import Execution


async def live(run: Execution, intent: Start | Resume) -> None:
    """It leaves `run.result` or `run.error` set."""
    reading = None
    with Measure(run, "runs", run.runner.name) as measure:
        try:
            if run.ahead and isinstance(intent, Start) and run.user in (None, run.ahead.user):
                await _queue_behind(run, run.ahead, intent)
            if run.runner._adopt and not run.parent:
                await run.runner._adopt(run.thread)
            run.ahead, reading = None, run.home._readings.take(run.thread)
            if run.stopping:  # cancelled before its first step: record the prompt if that needs no waiting
                if not isinstance(intent, Start):
                    raise asyncio.CancelledError
                intent.if_busy = "refuse"
            run.turn = await intent.claim(run, reading)
            if run.metered:  # after a crash, it has spent more than its parent's journal says
                run.on_spending()
            if run.holding:
                await _work(run, intent)
        except asyncio.CancelledError:
            if not run.stopping:
                run.stopping, run.reason, run.inherited = True, "its task was cancelled", bool(run.parent)
        except BaseException as error:
            if run.holding or not (run.stopping and isinstance(error, ThreadBusy)):
                run.error = run.error or error
        run.interrupts.close()
        if run.remote and reading and run.stopping:
            await run.remote.leave(run, reading)
        if run.holding and (run.children or not run.journal.whole):
            await _write_end(run)
        conclude(run, reading)
        measure.error = category_of(run.error) if run.error else ""
        measure.outcome = None if run.error else run.result.usage


async def _queue_behind(run: Execution, ahead: Execution, intent: Start) -> None:
    """Keeps one runner's messages to a thread in the order that they were sent."""
    if callers.inside(run.thread):
        raise ThreadBusy(f"Thread {run.thread!r} is held by the run that this one was started from.")
    if intent.if_busy == "wait" and not intent.key and not run.stopping and ahead.loop.is_running():
        await ahead.settled()
        run.wait_for(None)
        await ahead.finished()


async def _work(run: Execution, intent: Start | Resume) -> None:
    """Follows the course, within the limits on runs. One that waits for a slot has its prompt stored already."""
    gate = deadline = None
    if not run.within("concurrent_runs", delegated=True) and (run.parent or not run.via):
        run.check()
        if not (gate := run.runner._gates.runs).try_enter():
            await gate.enter()
    if seconds := run.runner.limits.seconds:
        error = LimitExceeded(f"The run reached its limit of seconds={seconds}.", limit="seconds")
        deadline = run.loop.call_later(seconds, run.stop, error.message, 0, error)
    try:
        await course.follow(run, intent)
    finally:
        if gate:
            gate.leave()
        if deadline:
            deadline.cancel()


async def _write_end(run: Execution) -> None:
    """For a run that was cancelled or failed. Its children end first."""
    journal, error = run.journal, run.error
    try:
        while run.children:
            child = next(iter(run.children.values()))
            child.stop(run.reason, 0, run.handing_over, inherited=True)
            with contextlib.suppress(asyncio.CancelledError):
                await child.finished()
        if journal.ending:  # only the loop's shutdown interrupts the last write
            await journal.settle()
        if run.turn.end is None and not (isinstance(error, LeaseLost) and not run.inherited):
            if error:
                passing = isinstance(error, StoreError) or getattr(error, "transient", False)
                lets_go = isinstance(error, Released) or run.inherited or (passing and run.retried_elsewhere)
                journal.add(RunReleased(ending(error).error) if lets_go else ending(error))
            else:
                journal.add(Cancelled(run.reason, run.inherited))
                journal.add(RunEnded("cancelled"))
            await journal.settle()
    except Exception as failure:
        run.error = error or failure
    finally:
        journal.close()


def conclude(run: Execution, reading: Reading | None) -> None:
    """Reads the result from the journal. `reading` is None if the run never got as far as its thread."""
    if reading and hasattr(run, "turn"):
        turn, whole = run.turn, not run.holding or run.journal.whole
        if run.holding and whole and turn.end and turn.end.status != "failed":
            run.error = None  # it came too late to stop the run
        if not run.error:
            try:
                run.result = result = Result.of(run.thread, reading.transcript, turn, run.runner._parse)
                if run.accepted and result.status == "completed" and run.accepted[0] == result.text:
                    result.output = run.accepted[1]
            except LongreinError as error:
                run.error = error
        if isinstance(run.error, LongreinError) and run.error.thread is None:
            run.error.path, run.error.thread, run.error.step = run.path, run.thread, turn.steps or None
        # Most unnamed threads end with their first run, which is quick to read again if not.
        if whole and (len(reading.transcript.turns) > 1 or not (run.parent or is_generated(run.thread))):
            run.home._readings.put(reading)
    elif not run.error:
        run.result = Result.never_started(run.thread, run.reason, run.runner._parse)
    if run.error:
        run.count("errors", category_of(run.error))
    run.runner.metrics.add("statuses", "failed" if run.error else run.result.status)
