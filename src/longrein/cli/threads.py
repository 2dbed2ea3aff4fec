"""The `longrein threads` commands that work on one thread, and start no run."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from longrein.cli import options
from longrein.cli.failures import FAILED
from longrein.cli.listing import fields
from longrein.cli.loading import load_reader
from longrein.cli.output import say, say_json, say_json_lines
from longrein.errors import UsageError

if TYPE_CHECKING:
    from longrein.events import Event
    from longrein.runs import Runner
    from longrein.threads.state import ThreadState

T = TypeVar("T")


@click.command()
@click.argument("thread")
@options.reading
@click.option("--json", "as_json", is_flag=True, help="Print the status and what is pending as JSON.")
def show(thread: str, as_json: bool, **where: Any) -> None:
    """Show a thread's transcript, its status and what it waits for."""
    from longrein.cli.transcript import transcript

    if as_json:
        say_json(fields(_on(where, lambda runner: runner.status(thread))))
    else:
        say(transcript(*_on(where, lambda runner: _so_far(runner, thread))))


@click.command()
@click.argument("thread")
@options.reading
@click.option("--events", is_flag=True, help="Print the events instead, one on each line.")
def export(thread: str, events: bool, **where: Any) -> None:
    """Print a thread's history as JSON. It can be read back with longrein.from_json."""
    if events:
        say_json_lines(_on(where, lambda runner: _so_far(runner, thread))[1])
    else:
        say_json(_on(where, lambda runner: runner.history(thread)))


@click.command()
@click.argument("thread")
@options.reading
@click.option("--reason", default="", help="Why. The model sees it on the next turn.")
@click.option("--grace", default=5.0, metavar="SECONDS", help="How long started tools get to finish. Default: 5.")
def cancel(thread: str, reason: str, grace: float, **where: Any) -> None:
    """Stop a thread's run, in whichever process it is. A paused or crashed one is ended too."""
    if not 0 <= grace < math.inf:
        raise UsageError("--grace must be a number of seconds, 0 or more.")

    async def stop(runner: Runner[Any]) -> str:
        if (outcome := await runner.cancel(thread, reason, grace=grace)) == "not_running":
            await runner.status(thread)  # raises for a mistyped id
        return outcome

    say(outcome := _on(where, stop))
    raise click.exceptions.Exit(FAILED if outcome == "stopping" else 0)


@click.command()
@click.argument("thread")
@options.reading
@click.option("--at", type=int, metavar="SEQ", help="The last entry to copy, as numbered by show. Default: all.")
def fork(thread: str, at: int | None, **where: Any) -> None:
    """Copy a thread, and print the copy's id."""
    say(_on(where, lambda runner: runner.fork(thread, at=at)))


@click.command()
@click.argument("thread")
@options.reading
def delete(thread: str, **where: Any) -> None:
    """Remove a thread and its child threads for good. Its run is stopped first."""
    from longrein.threads.reading import not_found

    if not _on(where, lambda runner: runner.delete(thread)):
        raise not_found(thread)
    say("deleted")


def _on(where: dict[str, Any], work: Callable[[Runner[Any]], Awaitable[T]]) -> T:
    runner = load_reader(**where)  # first, since the user's file may run a loop of its own

    async def work_and_close() -> T:
        async with runner:
            return await work(runner)

    return asyncio.run(work_and_close())


async def _so_far(runner: Runner[Any], thread: str) -> tuple[ThreadState, list[Event]]:
    """The thread as it is now."""
    state = await runner.status(thread)
    return state, [event async for event in runner.events(thread, follow=False) if event.seq <= state.length]
