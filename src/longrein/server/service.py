"""What every protocol shares: the runners and their threads, who may use them, and how many runs may be going."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

from starlette.requests import Request

from longrein.errors import LongreinError, Released, UsageError
from longrein.messages import Prompt
from longrein.runs import Run, Runner
from longrein.runs.options import RunOptions
from longrein.server.access import Access, Action, Caller
from longrein.server.limits import Slots, check_new_thread
from longrein.server.refusals import Refusal, log
from longrein.threads import ThreadInfo
from longrein.threads.ids import LONGEST_NAME, check_name
from longrein.threads.reading import look_up, not_found
from longrein.threads.store import ALL

MOST_WAITING = 20


class _Going(NamedTuple):
    runner: Runner[Any]
    keeper: asyncio.Task[None]


class Service:
    def __init__(
        self, runners: Sequence[Runner[Any]], access: Access, max_runs: int, max_user_runs: int, max_user_threads: int
    ) -> None:
        if min(max_runs, max_user_runs, max_user_threads) < 1:
            raise UsageError("max_runs=, max_user_runs= and max_user_threads= must be 1 or more.")
        if not runners or not all(isinstance(runner, Runner) for runner in runners):
            raise UsageError(f"A server takes one or more agents, teams or other runners, not {runners!r:.80}.")
        #: Those that have code behind them. A bare Runner only brings its store.
        self.runners: dict[str, Runner[Any]] = {}
        for runner in runners:
            if type(runner) is not Runner and self.runners.setdefault(runner.name, runner) is not runner:
                raise UsageError(f"Two runners are named {runner.name!r}. Give each its own name=.")
        #: One for each store.
        self.readers = [Runner[str](store=store) for store in {id(r.store): r.store for r in runners}.values()]
        self.access, self._max_user_threads = access, max_user_threads
        self.runs = Slots("runs", max_runs, max_user_runs)
        self.streams = Slots("streams", 5 * max_runs, 5 * max_user_runs)
        #: The steering messages on their way to each thread's inbox.
        self.steering = Slots("steering messages that wait on one thread", ALL, MOST_WAITING)
        self.draining = False
        #: Set once the runs have ended or been let go, when streams should close.
        self.closed = asyncio.Event()
        self._going: dict[Run[Any], _Going] = {}

    async def authorize(self, request: Request, action: Action | None) -> Caller:
        caller = await self.access.identify(request)
        if action:
            caller.require(action)
        return caller

    def runner(self, name: str | None) -> Runner[Any]:
        """The name may be left out where there is no choice."""
        if name is None and len(self.runners) == 1:
            return next(iter(self.runners.values()))
        if name is None or name not in self.runners:
            problem = "Name a runner" if name is None else f"There is no runner {name[:100]!r}"
            raise Refusal(400 if name is None else 404, f"{problem}. Served here: {', '.join(self.runners) or 'none'}.")
        return self.runners[name]

    async def look_up(self, thread: str, user: str | None) -> tuple[Runner[Any], ThreadInfo] | None:
        """The thread, with the runner that can go on with it, or else a bare one on its store."""
        check_name("A thread's id", thread, 4 * LONGEST_NAME)
        for reader in self.readers:
            if info := await look_up(reader.store, thread, user):
                runner = self.runners.get(info.runner)
                return runner if runner and runner.store is reader.store and not info.parent else reader, info
        return None

    async def find(self, thread: str, user: str | None) -> tuple[Runner[Any], ThreadInfo]:
        if found := await self.look_up(thread, user):
            return found
        raise not_found(thread)

    async def runner_for(self, caller: Caller, name: str | None, thread: str | None) -> Runner[Any]:
        """The runner for a new message: the one that is named, or else the thread's own."""
        if thread is None or (found := await self.look_up(thread, None)) is None:
            await self.check_new_thread(caller)
            return self.runner(name)
        own, info = found
        if caller.user not in (None, info.user):
            raise not_found(thread)
        runner = with_code(own, info) if name is None or info.parent else self.runner(name)
        if runner.store is not own.store:
            raise Refusal(409, f"Thread {thread!r} belongs to {info.runner!r}, which has another store.")
        if runner is not own:  # a fork could then resume an earlier run, out from under its own runner's hooks
            caller.require("edit")
        return runner

    async def check_new_thread(self, caller: Caller) -> None:
        if caller.user:
            await check_new_thread(self.readers, caller.user, self._max_user_threads)

    def start(self, caller: Caller, runner: Runner[Any], prompt: Prompt, **options: Unpack[RunOptions]) -> Run[Any]:
        """Another first message may have taken the thread's id since `runner_for` looked, so this checks again."""
        if len(self.readers) > 1 and (thread := options.get("thread")):
            for run, going in self._going.items():
                if run.thread == thread and going.runner.store is not runner.store:
                    raise Refusal(409, f"Thread {thread!r} belongs to a runner that has another store.")
        options["take_over"] = "edit" in caller.can
        return self._launch(caller.user, runner, lambda: runner.start(prompt, **options))

    def resume(self, caller: Caller, runner: Runner[Any], thread: str, **options: Any) -> Run[Any]:
        options |= {"by": caller.name, "vet": caller.vet, "user": caller.user}
        return self._launch(caller.user, runner, lambda: runner.resume(thread, **options))

    def recover(self, user: str | None, runner: Runner[Any], thread: str, **options: Any) -> Run[Any]:
        return self._launch(user, runner, lambda: runner.recover(thread, **options))

    def _launch(self, user: str | None, runner: Runner[Any], begin: Callable[[], Run[Any]]) -> Run[Any]:
        """Calls `begin` if there is room. The run counts until it ends, and does not depend on the request's task."""
        self.check_open()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.runs.hold(user))
            run = begin()
            self._going[run] = _Going(runner, asyncio.create_task(self._keep(run, stack.pop_all())))
        return run

    async def ended(self, run: Run[Any]) -> None:
        """Unlike awaiting the run itself, cancelling this leaves it going."""
        if going := self._going.get(run):
            await asyncio.wait([going.keeper])

    def busy_threads(self) -> set[str]:
        return {run.thread for run in self._going}

    def check_open(self) -> None:
        if self.draining:
            raise Refusal(503, "This server is shutting down.")

    async def drain(self, patience: float, grace: float) -> None:
        self.draining = True
        if self._going:
            await asyncio.wait([going.keeper for going in self._going.values()], timeout=patience)
        await asyncio.gather(*(runner.release(grace=grace) for runner in self.runners.values()))
        self.closed.set()

    async def _keep(self, run: Run[Any], slot: contextlib.ExitStack) -> None:
        try:
            with slot, contextlib.suppress(Released):
                await run
        except Exception as error:
            with contextlib.suppress(Exception):  # a run that was refused is its client's mistake
                await run.accepted()
                trace = None if isinstance(error, LongreinError) else error
                log.warning("The run on thread %r stopped: %s", run.thread, error, exc_info=trace)
        finally:
            del self._going[run]


def with_code(runner: Runner[Any], info: ThreadInfo) -> Runner[Any]:
    if info.parent:
        raise Refusal(409, f"Thread {info.id!r} works for {info.parent!r}. Use that one.")
    if type(runner) is Runner:
        raise Refusal(409, f"Thread {info.id!r} belongs to {info.runner!r}, whose code this server does not have.")
    return runner
