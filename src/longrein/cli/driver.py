"""Takes runs to their end: shows them, asks about what they wait for, and says how to go on if nobody can answer.

The event loop runs only inside `wait`. So Ctrl-C cancels the work that is waited for, and questions can simply block.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TextIO

import click

from longrein.cli.display import show
from longrein.cli.failures import PAUSED
from longrein.cli.output import command, note, say_json
from longrein.cli.setup import Setup
from longrein.cli.transcript import pending_lines
from longrein.cli.tree import Progress
from longrein.errors import Paused, TeamError, ThreadNotFound, UsageError
from longrein.messages import Pending, Prompt
from longrein.runs import Result, Run, Runner, asking
from longrein.teams import Team
from longrein.threads.state import ThreadState


class Driver:
    def __init__(self, runner: Runner[Any], loop: asyncio.Runner, out: TextIO, setup: Setup) -> None:
        self.runner, self.wait, self.out, self.setup = runner, loop.run, out, setup
        info = getattr(getattr(runner, "model", None), "info", None)
        self._cold_model: str | None = info.name if info and info.provider == "local" else None

    def state(self, thread: str) -> ThreadState | None:
        with contextlib.suppress(ThreadNotFound):
            return self.wait(self.runner.status(thread))
        return None

    def send(self, prompt: Prompt, thread: str) -> None:
        """Answers a message, once the thread's last run is out of the way."""
        self.settle(thread)
        self._finish(self._show(lambda: self.runner.start(prompt, thread=thread)))

    def settle(self, thread: str) -> None:
        state = self.state(thread)
        if state and state.pending:
            if not asking.at_terminal():
                note("The thread takes no new message until its run has ended.")
            self.resume(thread, **self.ask(thread, state.pending))
        elif state and state.status == "running":
            note("Another run holds the thread. A new message waits for it to end.")

    def resume(self, thread: str, *, step: bool = False, by: str | None = None, **decisions: Any) -> None:
        result = self._show(lambda: self.runner.resume(thread, step=step, by=by, **decisions), resumed=thread)
        if step and result.pending:
            raise _paused(thread, result.pending)
        self._finish(result, by)

    def ask(self, thread: str, pending: Sequence[Pending]) -> dict[str, Any]:
        """The decisions of the person at the terminal. Raises Paused if there is none, or if they leave."""
        if asking.at_terminal():
            try:
                return asking.ask(pending)
            except EOFError:
                note("")
        raise _paused(thread, pending)

    def _finish(self, result: Result[Any], by: str | None = None) -> None:
        while result.pending:
            decisions = self.ask(result.thread, result.pending)
            result = self._show(partial(self.runner.resume, result.thread, by=by, **decisions), result.thread)

    def _show(self, begin: Callable[[], Run[Any]], resumed: str | None = None) -> Result[Any]:
        async def begin_and_show() -> Result[Any]:
            return await show(begin(), self.out, as_json=self.setup.as_json, team=team)

        team = None
        if isinstance(self.runner, Team):
            state = self.state(resumed) if resumed else None
            team = Progress(state.plan, state.members) if state else Progress(None, {})
        self.warn_of_cold_model()
        return self.wait(begin_and_show())

    def warn_of_cold_model(self) -> None:
        if self._cold_model and sys.stderr.isatty():  # else nothing would show for many seconds
            note(f"Starting {self._cold_model} on this machine...")
        self._cold_model = None


@contextlib.contextmanager
def driving(thread: str | None, *, resuming: bool = False, **given: Any) -> Iterator[Driver]:
    """`given` holds the fields of Setup."""
    setup = Setup(**given)
    out, report = sys.stdout, setup.report
    # What an agent's own code prints is no part of the answer.
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
        runner = setup.load(thread, resuming=resuming)  # first, since the user's file may run a loop of its own
        loop = stack.enter_context(asyncio.Runner())
        try:
            yield Driver(runner, loop, out, setup)
        except Paused as pause:
            note(_how_to_go_on(pause, setup, runner.store.shared))
            raise click.exceptions.Exit(PAUSED) from None
        except TeamError as error:
            if runner.store.shared:
                options = setup.options | {"model": None if setup.agent else setup.model_name or "local"}
                note(f"To run what did not finish: {command('threads resume', str(error.thread), **options)}")
            raise
        except (UsageError, ThreadNotFound):
            report = False  # nothing ran
            raise
        finally:
            loop.run(runner.aclose())
            if report and setup.as_json:
                say_json({"type": "report", **runner.report()}, out)
            elif report:
                note(f"\n{runner.report()}")


def _paused(thread: str, pending: Sequence[Pending]) -> Paused:
    return Paused("The thread is paused.", thread=thread, pending=tuple(pending))


def _how_to_go_on(pause: Paused, setup: Setup, stored: bool) -> str:
    thread, ids = str(pause.thread), [item.id for item in pause.pending]
    lines = [f"Thread {thread} is paused:", *pending_lines(pause.pending)]
    if not stored:
        lines.append("It was kept only in memory, so it ends here. To decide later, use --store.")
    elif all(item.point == "approval" for item in pause.pending):
        lines.append("To decide, run one of:")
        lines += [f"  {command(f'threads {verb}', thread, *ids, **setup.options)}" for verb in ("approve", "deny")]
    elif asked := [item.id for item in pause.pending if item.point == "interrupt"]:
        answering = command("threads resume", thread, **setup.options, id=asked[0], edit="ANSWER")
        lines += ["To answer, run:", f"  {answering}"]
    else:
        lines += ["To go on, run:", f"  {command('threads resume', thread, **setup.options)}"]
    return "\n".join(lines)
