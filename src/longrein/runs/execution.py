"""A run in this process: its state, and how others stop it and wait for it. Its task runs `life.live`."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from longrein.control.observers import Line
from longrein.errors import LeaseLost, Released, StoreError, ThreadBusy, UsageError
from longrein.events import Event, ToolsFound
from longrein.messages import Pending
from longrein.runs import callers, life
from longrein.runs.claim import Resume, Start
from longrein.runs.feed import Feed, OnEvent
from longrein.runs.interrupts import Interrupts
from longrein.runs.printer import Printer
from longrein.runs.remote import Executor, Relay, Remote
from longrein.runs.result import Result
from longrein.runs.scope import Scope
from longrein.runs.tasks import Waiters, wake
from longrein.threads import edits
from longrein.threads.journal import Journal
from longrein.threads.store import ThreadInfo
from longrein.threads.turn import Turn

if TYPE_CHECKING:
    from longrein.runs.runner import Runner

log = logging.getLogger("longrein.runs")

INTERRUPTED = "the caller was interrupted"


class Execution(Scope):
    """One stretch of a run in this process, from a start or a resume to an end. It lives on one event loop."""

    journal: Journal
    turn: Turn
    result: Result[Any]

    error: BaseException | None = None
    reason = ""
    waiting = holding = done = False
    #: Whether anyone awaits or iterates it, and so will hear of its failure.
    owned = False
    #: The thread's info, while this only watches a run that is held elsewhere.
    joined: ThreadInfo | None = None
    #: An answer's text and its validated value, so that the user's validators run once.
    accepted: tuple[str, Any] | None = None
    hits: Line | None = None
    when_done: Callable[[], None] | None = None

    #: Set by a stop. None where only its task was cancelled, as when the loop ends.
    grace: float | None = None
    inherited = False
    #: Whether to let go of the run, and not to fail it, after an error that may pass.
    retried_elsewhere = False

    _relay: Relay | None = None

    def __init__(
        self,
        runner: Runner[Any],
        thread: str,
        intent: Start | Resume,
        *,
        stream: bool,
        user: str | None = None,
        context: Any = None,
        on_event: OnEvent | None = None,
        stepping: bool = False,
        above: Scope | None = None,
        name: str = "",
        via: str = "",
        executor: Executor | None = None,
        here: bool = True,
    ) -> None:
        """With an `executor`, children go to it, and so does this run unless `here`.

        `above` is its parent, or stands in for a parent that runs in another process.
        """
        try:
            self.loop = asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("No event loop is running. In blocking code, use agent.sync.") from None
        super().__init__(runner, thread, user, context, above, name, via)
        listeners = [on_event] if on_event else []
        if runner.verbose:
            listeners.append(Printer(sys.stdout))
        self.keyed = isinstance(intent, Start) and bool(intent.key)
        parent = above if isinstance(above, Execution) else None
        self.parent: Execution | None = parent
        self.caller = callers.current()
        self.metered: bool = bool(parent and (parent.metered or parent.runner.limits.budgeted))
        self.stream = stream or bool(listeners)
        self.stepping: bool = parent.stepping if parent else stepping
        self.executor: Executor | None = parent.executor if parent else executor
        self.remote = Remote(self, self.executor) if self.executor and not here else None
        self.children: dict[str, Execution] = {}
        self.waiting_below: dict[str, tuple[Pending, ...]] = {}  # by child
        # Those of a runner above hear the parent's events already, and a remote run's hear it on its worker.
        sinks = () if self.remote or (parent and runner in parent.lineage) else runner._sinks
        self.feed: Feed = Feed((*sinks, parent.feed) if parent else sinks, listeners)
        self.listened: bool = self.stream or bool(sinks) or bool(parent and parent.listened)
        self.publish: Callable[[list[Event]], None] = self.feed.publish
        self._until_settled: Waiters = []
        self._until_finished: Waiters = []
        #: The runner's run before this one on the same thread, until this one's turn comes.
        self.ahead: Execution | None = runner._live.add(self)
        # Not through the loop's task factory, which may be eager and begin the run before `start` has returned.
        self.interrupts = Interrupts(asyncio.Task(self._live(intent), loop=self.loop))
        self.interrupts.task.add_done_callback(self._never_began)

    # For the runner's body.

    def check(self) -> None:
        """Raises if the run is stopping, so that nothing new starts."""
        if self.stopping:
            raise asyncio.CancelledError

    def begin_graceful(self) -> None:
        """Until the matching `end_graceful`, a cancel waits out its grace before it interrupts the body."""
        self.interrupts.begin_graceful()

    def end_graceful(self) -> None:
        self.interrupts.end_graceful()

    def reveal(self, names: list[str]) -> None:
        self.journal.add(ToolsFound(tuple(names)))

    @property
    def ancestry(self) -> Iterator[Execution]:
        """This run, then each that it works for."""
        run: Execution | None = self
        while run:
            yield run
            run = run.parent

    def within(self, limit: str, delegated: bool) -> bool:
        """Whether a run that waits for this one holds a slot under such a limit. This one then shares that slot.

        With `delegated` false, a run that only delegated holds none.
        """
        run = self
        while run.caller and not run.caller.done:
            if getattr(run.caller.runner.limits, limit) and (delegated or run.parent is None):
                return True
            run = run.caller
        return False

    def on_spending(self) -> None:
        """Keeps the runs above up to date, so that a budget is checked without a walk through all of their children."""
        if self.metered and self.parent:
            self.parent.turn.book(self.thread[len(self.parent.thread) + 1 :], self.turn.spend())
            self.parent.on_spending()

    def check_budgets(self, for_model: bool) -> None:
        if self.parent or self.runner.limits.budgeted:
            for run in self.ancestry:
                if run.runner.limits.budgeted:
                    run.runner.limits.check(run.turn.spend(), for_model)

    # For whoever waits for it or stops it.

    def stop(self, reason: str, grace: float = 0, error: BaseException | None = None, inherited: bool = False) -> None:
        """The first reason stands. A later call can only shorten the grace."""
        if self.done:
            return
        if not self.stopping:
            self.stopping, self.reason, self.error, self.inherited = True, reason, self.error or error, inherited
            self.handing_over = self.error if isinstance(self.error, Released | LeaseLost | StoreError) else None
        self.grace = grace if self.grace is None else min(grace, self.grace)
        for child in self.children.values():
            child.stop(self.reason, grace, self.handing_over, inherited=True)
        self.interrupts.ask(grace)

    async def cancel(self, reason: str, grace: float, wait: bool = True) -> None:
        """From any loop. It does not wait when called from inside the run, which would be waiting for itself."""
        edits.check_cancel(reason, grace)
        if asyncio.get_running_loop() is self.loop:
            self.stop(reason, grace)
        elif not self.done:
            self.loop.call_soon_threadsafe(self.stop, reason, grace)
        if wait and not callers.inside(self.thread) and self.loop not in callers.blocked_loops.get():
            await self.finished()

    async def on_owner_cancelled(self) -> None:
        await self.cancel(INTERRUPTED, 0)

    async def settled(self) -> None:
        """Waits until its thread exists: it holds the thread, waits for it, or has ended."""
        if not (self.done or self.holding or self.waiting):
            await self._wait(self._until_settled, self.settled)

    async def finished(self) -> None:
        if not self.done:
            await self._wait(self._until_finished, self.finished)

    def _wait(self, waiters: Waiters, on_own_loop: Callable[[], Any]) -> asyncio.Future[None]:
        if asyncio.get_running_loop() is not self.loop:
            if self.loop in callers.blocked_loops.get():
                raise ThreadBusy(
                    f"A run on thread {self.thread!r} needs the event loop that this call blocks. Use await."
                )
            return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_own_loop(), self.loop))
        waiters.append(waiter := self.loop.create_future())
        return waiter

    def outcome(self) -> Result[Any]:
        if self.error:
            raise self.error
        return self.result

    # For the claim and the journal.

    def wait_for(self, holder: ThreadInfo | None) -> None:
        """Notes that another run holds the thread. With `holder`, that run is the one that this one joins."""
        self.waiting, self.joined = True, holder
        wake(self._until_settled)

    async def relay(self, entries: list[Event], turn: Turn) -> None:
        if self.listened:
            self._relay = self._relay or Relay(self, self.thread, self.path)
            await self._relay.tell(entries, turn)

    def hold(self, journal: Journal) -> None:
        self.journal, self.transcript, self.holding, self.joined = journal, journal.transcript, True, None
        wake(self._until_settled)

    def on_failure(self, error: Exception) -> None:
        self.stop("", 0 if isinstance(error, LeaseLost) else edits.DEFAULT_GRACE, error)

    # Its task.

    async def _live(self, intent: Start | Resume) -> None:
        self.interrupts.task.remove_done_callback(self._never_began)
        self.interrupts.allowed = True
        callers.work_for(self)
        try:
            await life.live(self, intent)
        except Exception as error:
            self.error = error
        self._finish()

    def _never_began(self, task: asyncio.Task[None]) -> None:
        life.conclude(self, None)
        self._finish()

    def _finish(self) -> None:
        self.done, self.caller, self.ahead = True, None, None
        self.runner._live.remove(self)
        if self.error and not self.owned and not isinstance(self.error, Released):
            log.error("The run on thread %s failed: %s", self.thread, self.error)
        if self.when_done:
            self.when_done()
        if self._relay:
            self._relay.close()
        self.when_done = self._relay = None
        self.feed.close()
        wake(self._until_settled + self._until_finished)
