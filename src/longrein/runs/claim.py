"""How a run gets its thread: by starting a turn, by resuming one, or by joining one that is under way."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from time import time
from typing import TYPE_CHECKING, Literal

import msgspec

from longrein.errors import KeyConflict, Paused, ThreadBusy, ThreadError, UsageError
from longrein.events import Decided, Decision, Event, Retry, RunResumed, RunStarted
from longrein.messages import AssistantMessage, Message, Pending, UserMessage, new_id
from longrein.runs.course import admitted
from longrein.runs.pausing import local_user, new_decisions
from longrein.threads import edits, ids, inbox
from longrein.threads.journal import Journal
from longrein.threads.reading import Reading, not_found, until_moved, until_released
from longrein.threads.store import UNHELD, ThreadInfo
from longrein.threads.turn import Turn

if TYPE_CHECKING:
    from longrein.runs.execution import Execution

IfBusy = Literal["wait", "refuse", "interrupt"]
IfPaused = Literal["raise", "deny"]
Vet = Callable[[Pending, Decided], None]

_SUPERSEDED = "a new message arrived"


class Start(msgspec.Struct, gc=False):
    prompt: UserMessage
    history: list[Message]
    if_busy: IfBusy
    #: False if the thread's id says that it exists already.
    may_create: bool
    if_paused: IfPaused = "raise"
    take_over: bool = True
    key: str = ""
    fingerprint: str = ""
    #: What to do instead if the thread exists. A child thread holds one run.
    unless_begun: Resume | None = None
    #: Whether the id was made just now, so that no thread can have it.
    unused: bool = False

    opened: bool = False
    screened: bool = False
    reply: AssistantMessage | None = None

    async def claim(self, run: Execution, reading: Reading) -> Turn:
        """Returns the run's turn. `run.holding` is set if there is work to do on it."""
        if self.key and await reading.store.bind(self.key, run.thread) != run.thread:
            raise KeyConflict("This key was already used on another thread.")
        known = self.unused or self._worth_a_guess(run, reading)
        while True:
            if not known:
                await reading.refresh(run.user)
            known, info = False, reading.info
            if info and self.unless_begun:
                return await self.unless_begun.claim(run, reading)
            if turn := reading.transcript.keyed.get(self.key):
                if turn.start.fingerprint != self.fingerprint:
                    raise KeyConflict("This key was already used with other input.")
                await _replay(run, reading, turn)
                return await Resume(turn, revive=("failed",)).claim(run, reading)
            if info is None and not self.may_create:
                raise not_found(run.thread)
            if info and info.parent:
                raise UsageError(f"Thread {run.thread!r} works for {info.parent!r}. Send the message there.")
            if info and not self.take_over and info.runner != run.runner.name:
                raise ThreadError(f"Thread {run.thread!r} belongs to {info.runner!r}.")
            if info and self.history:
                raise UsageError(f"history= begins a new thread, and thread {run.thread!r} has a history already.")
            if info and _is_taken(run, info):
                await self._wait(run, reading, info)
            elif await self._open(run, reading):
                self.opened, turn = True, reading.transcript.turns[-1]
                return turn if run.holding else await Resume(turn, revive=()).claim(run, reading)

    def _worth_a_guess(self, run: Execution, reading: Reading) -> bool:
        """Usually the last reading still holds, or the thread is new, and the store refuses the write if not.

        The user's own functions are never run on a guess.
        """
        if self.key or self.history or self.unless_begun or run.runner.context or run.interceptors("run_start"):
            return False
        if info := reading.info:
            return (info.status, info.parent, info.user, info.runner) == ("completed", None, run.user, run.runner.name)
        return self.may_create

    async def _wait(self, run: Execution, reading: Reading, info: ThreadInfo) -> None:
        if self.if_busy == "refuse":
            raise ThreadBusy(f"Thread {run.thread!r} is busy with another run.")
        if self.if_busy == "interrupt":
            await edits.cancel(reading.store, info, _SUPERSEDED, edits.DEFAULT_GRACE, wait=False)
        run.wait_for(None)
        if run.remote and info.status != "running":
            await run.remote.submit(reading)
            await _until_moved(run, reading)
        else:
            await until_released(reading.store, info)

    async def _open(self, run: Execution, reading: Reading) -> bool:
        info, events = reading.info, list[Event]()
        last = reading.transcript.turns[-1] if info else None
        if last and last.pending:
            if self.if_paused == "raise":
                advice = "Resume it with a decision, or pass if_paused='deny'."
                raise Paused(f"Thread {run.thread!r} is paused. {advice}", thread=run.thread, pending=last.pending)
            events += [Decided(item.id, False, run.user or local_user(), _SUPERSEDED) for item in last.pending]
        await _prepare(run, reading, needs_context=False)
        if not self.screened and run.interceptors("run_start"):
            self.history = [(await run.screen(m))[0] if isinstance(m, UserMessage) else m for m in self.history]
            (self.prompt, self.reply), self.screened = await run.screen(self.prompt), True
        steers = [await admitted(run, post) for post in reading.posts if isinstance(post, inbox.Steer)]
        messages = (*self.history, *steers, self.prompt)
        events.append(started := RunStarted(new_id(), messages, self.key, self.fingerprint, run.context is not None))
        if self.reply:  # with the prompt, so that no crash in between lets the model answer instead
            events.append(Decision(self.reply.replace(calls=())))
        if info is None:
            parent = run.parent.thread if run.parent else None
            info = ThreadInfo(run.thread, time(), user=run.user, parent=parent, title=ids.title(self.prompt.text))
        elif last and last.children and info.status != "completed":
            await edits.abandon_children(reading.store, run.thread, _SUPERSEDED)
        return await _take_lease(run, reading, info, started.run, events, takes=len(reading.posts))


class Resume(msgspec.Struct):
    #: The default is the thread's newest.
    turn: Turn | None = None
    #: The endings that it goes on from. A crashed run always goes on.
    revive: tuple[str, ...] = ("failed", "cancelled", "paused")
    decisions: Mapping[str, Decided] = {}
    #: For a child, its parent's decisions. Those on its own pending calls apply.
    inherited: Mapping[str, Decided] | None = None
    #: Whether a child goes on even if it was itself cancelled.
    force: bool = False
    by: str | None = None
    vet: Vet | None = None

    opened: bool = False

    async def claim(self, run: Execution, reading: Reading) -> Turn:
        if self.turn is None:
            await reading.refresh(run.user)
        if reading.existing.parent and len(run.path) == 1:
            raise UsageError(f"Thread {run.thread!r} works for {reading.existing.parent!r}. Resume that one.")
        transcript, revive = reading.transcript, self.revive
        turn = self.turn or transcript.turns[-1]
        while (info := reading.info) and reading.transcript is transcript:
            new = self._new_decisions(turn)
            if turn is not transcript.turns[-1] or (turn.end and not new and not self._revives(turn, revive)):
                return turn
            if _is_taken(run, info):
                # Whoever holds it may be alive. Then this run only watches, and that run's end is final.
                revive, run.turn = (), turn
                run.check()
                if run.remote and info.status != "running":
                    await run.remote.submit(reading)
                run.wait_for(info)
                await _until_moved(run, reading)
            elif await self._open(run, reading, turn, new):
                if run.holding:
                    return turn
                revive, run.turn = (), turn
                continue
            await run.relay(await reading.refresh(run.user), turn)
        raise not_found(run.thread)

    def _new_decisions(self, turn: Turn) -> list[Decided]:
        if self.inherited is None:
            return new_decisions(turn, self.decisions)
        if turn.cancel and not turn.cancel.inherited:
            return []
        mine = [decision for id, decision in self.inherited.items() if id in turn.asked and id not in turn.decided]
        return [msgspec.structs.replace(decision, path=(), thread="", seq=0) for decision in mine]

    def _revives(self, turn: Turn, revive: tuple[str, ...]) -> bool:
        assert turn.end
        if self.inherited is not None and turn.cancel:
            return turn.cancel.inherited or self.force
        if self.decisions and turn.end.status in ("cancelled", "paused"):
            return False  # an approval that is sent twice must not undo a cancel, or pass a later breakpoint
        return turn.end.status in revive

    async def _open(self, run: Execution, reading: Reading, turn: Turn, new: list[Decided]) -> bool:
        if self.inherited is None:
            decided = {decision.id: decision for decision in new}
            for item in turn.pending:
                # A plain resume passes every breakpoint. One with decisions passes no call that it does not name.
                if item.id not in decided and item.is_breakpoint and not (item.is_call and self.decisions):
                    decided[item.id] = Decided(item.id, True, self.by or local_user())
            new = list(decided.values())
            if self.vet:
                for decision in new:
                    self.vet(turn.asked[decision.id], decision)
            for id in dict.fromkeys([*decided, *(item.id for item in turn.pending)]):
                if id not in decided or decided[id].approved:
                    await run.runner._check_pending(turn.asked[id], decided[id].edit if id in decided else None)
        await run.runner._check_resume(turn)
        await _prepare(run, reading, needs_context=turn.start.had_context)
        events: list[Event] = [RunResumed(turn.start.run, reading.existing.status == "queued"), *new]
        if reading.transcript.text or reading.transcript.reasoning:
            events.append(Retry("the reply was interrupted"))
        return await _take_lease(run, reading, reading.existing, turn.start.run, events)


def _is_taken(run: Execution, info: ThreadInfo) -> bool:
    """Where there is a fleet, it looks after the runs that no worker holds just now."""
    return info.status == "running" or (run.remote is not None and info.status in UNHELD)


async def _until_moved(run: Execution, reading: Reading) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(run.remote.patience(reading.existing) if run.remote else None):
            await until_moved(reading.store, reading.existing)


async def _prepare(run: Execution, reading: Reading, needs_context: bool) -> None:
    """The last step before the lease is taken, so a failure here changes nothing."""
    run.transcript = reading.transcript
    if reading.info:
        run.user = reading.info.user
    if run.context is None and (needs_context or run.runner.context):
        await run.load_context(needs_context)


async def _take_lease(
    run: Execution, reading: Reading, info: ThreadInfo, id: str, events: list[Event], takes: int = 0
) -> bool:
    journal = Journal(reading, run)
    info = info.replace(run=id, lease=new_id(), runner=run.runner.name)
    if run.remote:
        return await run.interrupts.put_off(run.remote.queue(journal, info, events, takes))
    if taken := await run.interrupts.put_off(journal.open(info, events, takes)):
        run.hold(journal)
    return taken


async def _replay(run: Execution, reading: Reading, turn: Turn) -> None:
    """Tells the run's listeners what the turn has done so far."""
    if run.listened:
        await (again := Reading(reading.store, reading.thread)).skip_runs_before(turn.start.seq)
        entries = await again.refresh(None)
        await run.relay([entry for entry in entries if turn.start.seq <= entry.seq <= reading.transcript.length], turn)
