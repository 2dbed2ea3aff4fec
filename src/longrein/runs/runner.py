"""What every agent, team and graph has in common. A subclass supplies only `_advance`."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Final, Generic, Self, Unpack, cast

from longrein._workers import as_async
from longrein.control import Breakpoint, Hooks, Interceptor, Limits, Metrics, Report
from longrein.control.limits import Gates
from longrein.control.observers import Observers
from longrein.errors import Released, ThreadBusy, UsageError, refuse_unknown
from longrein.messages import Pending, Prompt, to_prompt
from longrein.runs import asking
from longrein.runs.callers import inside
from longrein.runs.claim import Resume, Start, Vet
from longrein.runs.delegation import RunnerTool
from longrein.runs.execution import Execution
from longrein.runs.feed import OnEvent
from longrein.runs.operations import ThreadOperations, check_ids
from longrein.runs.options import RunnerOptions, RunOptions, check_settings, start_of
from longrein.runs.pausing import Ids, decisions_from
from longrein.runs.result import Output, Result
from longrein.runs.run import Run
from longrein.runs.scope import Scope
from longrein.runs.sinks import Sink
from longrein.runs.sync import SyncRunner
from longrein.threads import ids, inbox
from longrein.threads.edits import DEFAULT_GRACE
from longrein.threads.reading import Reading, look_up, not_found
from longrein.threads.turn import Turn
from longrein.tools.base import Tool, ToolOptions


class Runner(ThreadOperations, Generic[Output]):
    """What every agent, team and graph is. By itself it can read, cancel, fork and delete threads."""

    #: For a runner with threads from before Longrein: awaited with a thread's id before that thread is used.
    _adopt: Callable[[str], Awaitable[None]] | None = None

    def __init__(self, *, name: str = "runner", **options: Unpack[RunnerOptions]) -> None:
        if options.keys() - RunnerOptions.__annotations__:
            own = [each for each in inspect.signature(type(self)).parameters if each != "options"]
            refuse_unknown(type(self).__name__, options, [*own, *RunnerOptions.__annotations__])
        ids.check_name("name=", name)
        check_settings(options)
        self.name, self.context, self.verbose = name, options.get("context"), options.get("verbose", False)
        self.interceptors = Hooks(Interceptor, options.get("interceptors", ()))
        self.breakpoints = Hooks(Breakpoint, options.get("breakpoints", ()))
        self.limits: Final = options.get("limits") or Limits()
        self.metrics = Metrics()
        self._approve = as_async(approve) if (approve := options.get("approve")) else None
        self._sinks = tuple(Sink(sink, self.metrics) for sink in options.get("sinks", ()))
        self._gates = Gates(self.limits)
        self._observers = Observers(self.limits.breakpoints, self.limits.backlog, self.metrics)
        super().__init__(options.get("store"))
        self._chat_thread = ids.new_thread_id("chat")
        self._chatting = threading.Lock()

    def _advance(self, run: Execution) -> Awaitable[str]:
        """The body: takes the run from whatever its journal says to its answer, or raises Suspended to pause.

        It is called again if a steering message arrives as it ends.
        """
        raise NotImplementedError

    async def _check_resume(self, turn: Turn) -> None:
        """Raises UsageError if the body could not go on with this run. Nothing has been written yet."""
        if turn.open_plan:
            raise UsageError(f"This thread's run is a team's, and {self.name} is not one.")

    async def _check_pending(self, pending: Pending, edit: str | None) -> None:
        """Raises UsageError if the body could not go on from this, as edited. Nothing has been written yet."""
        if pending.point == "completion" and edit is not None:
            try:
                self._parse(edit)
            except ValueError as problem:
                raise UsageError(f"The edited answer does not fit output=: {problem}") from None

    async def _delegate_of(self, turn: Turn, via: str) -> tuple["Runner[Any]", str]:
        """For a worker: the runner that this run delegated to through `via`, and its name in paths."""
        raise UsageError(f"{self.name} has no {via!r} to delegate to on this worker.")

    def _count_tools(self) -> int:
        return 0

    def _parse(self, text: str) -> Output:
        return cast(Output, text)

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[Output]:
        """Runs until the answer, a pause or a cancel. A failure raises."""
        return await self._start(prompt, options, stream=False).result()

    def start(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Run[Output]:
        """Begins a run that streams its replies, and returns at once."""
        return self._start(prompt, options, stream=True)

    def _start(self, prompt: Prompt, options: RunOptions, stream: bool) -> Run[Output]:
        thread, start = start_of(self.name, prompt, options)
        return self._launch(thread, start, options.get("user"), options.get("context"), options.get("on_event"), stream)

    def resume(
        self,
        thread: str,
        *,
        approve: Ids = (),
        deny: Ids | Mapping[str, str] = (),
        edit: Mapping[str, Any] | None = None,
        answer: Mapping[str, Any] | None = None,
        step: bool = False,
        by: str | None = None,
        vet: Vet | None = None,
        context: Any = None,
        user: str | None = None,
        on_event: OnEvent | None = None,
    ) -> Run[Output]:
        """Goes on with the thread's newest run. If that is still going or is complete, this gives its result.

        It passes the breakpoints that the run waits at, and with `step` pauses at the next point. `by` is who decided.
        `vet` sees each decision just before it is written, the passing of a breakpoint too, and raises to refuse all.
        """
        check_ids(thread, None)
        intent = Resume(decisions=decisions_from(approve, deny, edit, by or user, answer), by=by or user, vet=vet)
        return self._launch(thread, intent, user, context, on_event, True, step)

    def recover(self, thread: str, *, context: Any = None, on_event: OnEvent | None = None) -> Run[Output]:
        """A resume for supervisors: it takes over a crashed run, and never revives one that ended or paused."""
        check_ids(thread, None)
        return self._launch(thread, Resume(revive=()), None, context, on_event, True)

    async def release(self, *, grace: float = DEFAULT_GRACE) -> None:
        """Lets go of this process's runs, once their started tools finish, so that another can `recover` them."""
        await self._stop_all(
            lambda run: Released(f"The run on thread {run.thread!r} was left for another process."), grace
        )

    async def _stop_all(self, error: Callable[[Execution], Released | None], grace: float) -> None:
        runs = [run for run in self._live.all() if not run.parent]
        for run in runs:
            run.loop.call_soon_threadsafe(run.stop, "the runner was closed", grace, error(run))
        for run in runs:
            if not inside(run.thread):
                await run.finished()

    def _launch(
        self,
        thread: str,
        intent: Start | Resume,
        user: str | None,
        context: Any,
        on_event: OnEvent | None,
        stream: bool,
        step: bool = False,
    ) -> Run[Output]:
        if user is not None:
            ids.check_name("user=", user)
        if type(self) is Runner:
            raise UsageError("This runner only reads threads. To run one, use the agent that made it.")
        if self.executor and context is not None:
            raise UsageError(
                "context= cannot reach a worker. Give the runner a context= function that builds it there."
            )
        execution = Execution(
            self,
            thread,
            intent,
            user=user,
            context=context,
            stream=stream,
            on_event=on_event,
            stepping=step,
            executor=self.executor,
            here=False,
        )
        return Run(execution)

    def as_tool(self, name: str, description: str, **options: Unpack[ToolOptions]) -> Tool:
        """A tool that runs this runner on a child thread of the caller's, in the caller's store."""
        return RunnerTool(self, name, description, **options)

    def chat(self, prompt: Prompt, **options: Unpack[RunOptions]) -> str:
        """Blocks, and returns the answer's text. Without `thread=`, it goes on with this object's own conversation."""
        with contextlib.ExitStack() as stack:
            if options.get("thread") is None:
                if not self._chatting.acquire(blocking=False):
                    raise ThreadBusy("chat() is already answering someone. Give each conversation its own thread=.")
                stack.callback(self._chatting.release)
                options["thread"] = self._chat_thread
            result = self.sync.run(prompt, **options)
            same = {name: options.get(name) for name in ("context", "user", "on_event")}
            with contextlib.suppress(EOFError):
                while result.pending and asking.at_terminal():
                    result = self.sync.resume(result.thread, **asking.ask(result.pending), **same)
        result.output  # noqa: B018 - raises unless the run completed
        return result.text

    @cached_property
    def sync(self) -> SyncRunner[Output]:
        """Every operation, blocking."""
        return SyncRunner(self)

    async def steer(self, thread: str, message: Prompt, *, user: str | None = None, context: Any = None) -> bool:
        """Adds a message that the model sees at its next step. False if no run is going, so that it has to wait."""
        check_ids(thread, user)
        post = inbox.Steer(to_prompt(message))
        await self._live.settled(thread)
        if not (info := await look_up(self.store, thread, user)):
            raise not_found(thread)
        scope = Scope(self, thread, info.user, context, None)
        if scope.interceptors("run_start"):  # here, since the inbox is part of the store
            await (reading := Reading(self.store, thread)).refresh(user)
            scope.transcript = reading.transcript
            known = [run.context for run in self._live.on(thread) if run.holding]
            scope.context = known[0] if context is None and known else context
            await scope.load_context(needed=reading.transcript.turns[-1].start.had_context)
            post = inbox.Steer(await scope.screen_steer(post.message), screened=True)
        if not (info := await inbox.send(self.store, thread, post)):
            raise not_found(thread)
        return info.status in self._going

    def report(self) -> Report:
        """Counts, latencies, tokens and cost since this object was made, with those of the runners it delegated to."""
        return self.metrics.report(self.limits.prices)

    def concurrency(self) -> dict[str, Any]:
        """What is active and what waits for a slot, right now, and the number of tools."""
        gates, observers, runs = self._gates, self._observers, self._live.all()
        hooks = [run.gate for run in runs if run.gate]
        throttled = gates.rate.waiting if gates.rate else 0  # they hold a slot already
        figures = {
            "runs": (gates.runs.active, gates.runs.waiting + sum(run.waiting and not run.holding for run in runs)),
            "tool_calls": (gates.tools.active, gates.tools.waiting),
            "requests": (gates.requests.active - throttled, gates.requests.waiting + throttled),
            "interceptors": (sum(gate.active for gate in hooks), sum(gate.waiting for gate in hooks)),
            "breakpoints": (observers.active, observers.unfinished - observers.active),
        }
        counts = {name: {"active": active, "waiting": waiting} for name, (active, waiting) in figures.items()}
        return {**counts, "tools": self._count_tools()}

    async def aclose(self) -> None:
        """Cancels this runner's runs, and frees its connections, caches and threads. It can be used again."""
        await self._stop_all(lambda run: Released("The run goes on elsewhere.") if run.remote else None, DEFAULT_GRACE)
        await self._observers.finish(DEFAULT_GRACE)
        for sink in self._sinks:
            await sink.finish(DEFAULT_GRACE)
        self._readings.clear()
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
