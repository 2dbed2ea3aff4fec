"""The `longrein threads` commands that go on with a run, and so need its agent."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from longrein.cli import options
from longrein.cli.output import note
from longrein.errors import UsageError
from longrein.messages import Pending

if TYPE_CHECKING:
    from longrein.cli.driver import Driver

_ids = click.argument("ids", nargs=-1, metavar="[ID]...")
_all = click.option("--all", "every", is_flag=True, help="Every call that is pending now, and none that comes later.")
_by = click.option("--by", metavar="NAME", help="Who decided, for the journal. Default: your login.")


@click.command()
@click.argument("thread")
@click.option("--step", is_flag=True, help="Pause again at the next point.")
@click.option("--edit", metavar="VALUE", help="Replace the text, or the call's arguments, at the breakpoint.")
@click.option("--id", "edited_id", metavar="ID", help="The breakpoint to edit, if there are several.")
@_by
@options.setup
def resume(thread: str, step: bool, edit: str | None, edited_id: str | None, by: str | None, **setup: Any) -> None:
    """Go on after a crash, a failure, a cancel or a breakpoint."""
    from longrein.runs.asking import at_terminal

    if edited_id is not None and edit is None:
        raise UsageError("--id goes with --edit.")
    with _resuming(thread, setup) as (driver, pending):
        edits = {} if edit is None else {_breakpoint(pending, edited_id): edit}
        calls = [item for item in pending if item.is_call and item.id not in edits]
        decisions = driver.ask(thread, calls) if calls and at_terminal() else {}
        driver.resume(thread, step=step, by=by, edit=edits, **decisions)


@click.command()
@click.argument("thread")
@_ids
@_all
@click.option("--edit", metavar="JSON", help="Replace all of the arguments of the one call that is named.")
@_by
@options.setup
def approve(thread: str, ids: tuple[str, ...], every: bool, edit: str | None, by: str | None, **setup: Any) -> None:
    """Let pending calls run, and go on with the run. With no ID, on a terminal, it asks about each."""
    from longrein.runs.asking import at_terminal

    if edit is not None and len(ids) != 1:
        raise UsageError("--edit changes one call. Name it by its id.")
    with _resuming(thread, setup) as (driver, pending):
        if pending and not ids and not every and at_terminal():
            driver.resume(thread, by=by, **driver.ask(thread, pending))
        else:
            chosen = _choose(pending, ids, every)
            driver.resume(thread, by=by, approve=chosen, edit={} if edit is None else {chosen[0]: edit})


@click.command()
@click.argument("thread")
@_ids
@_all
@click.option("--reason", default="", help="Why. The model sees it.")
@_by
@options.setup
def deny(thread: str, ids: tuple[str, ...], every: bool, reason: str, by: str | None, **setup: Any) -> None:
    """Refuse pending calls, and go on with the run."""
    with _resuming(thread, setup) as (driver, pending):
        driver.resume(thread, by=by, deny=dict.fromkeys(_choose(pending, ids, every), reason))


@contextlib.contextmanager
def _resuming(thread: str, setup: dict[str, Any]) -> Iterator[tuple[Driver, tuple[Pending, ...]]]:
    from longrein.cli.driver import driving

    with driving(thread, resuming=True, **setup) as driver:
        state = driver.wait(driver.runner.status(thread))
        if state.parent:
            raise UsageError(f"Thread {thread!r} works for {state.parent!r}. Resume or decide on that one.")
        yield driver, state.pending


def _breakpoint(pending: tuple[Pending, ...], wanted: str | None) -> str:
    ids = [item.id for item in pending if item.point != "approval"]
    if not ids:
        raise UsageError("The thread is at no breakpoint. To edit a call that needs approval, use approve --edit.")
    if wanted not in ids and (wanted is not None or len(ids) > 1):
        raise UsageError(f"Say which breakpoint to edit with --id: {', '.join(ids)}.")
    return wanted or ids[0]


def _choose(pending: tuple[Pending, ...], named: tuple[str, ...], every: bool) -> tuple[str, ...]:
    """Always ids, so that a decision cannot reach a call that became pending in the meantime."""
    from longrein.cli.transcript import pending_lines

    calls = [item for item in pending if item.is_call]
    if named and every:
        raise UsageError("Name the calls or use --all, not both.")
    if not named and not calls:
        raise UsageError("No call is pending on this thread.")
    if not named and not every:
        waiting = ", ".join(f"{item.id} ({item.name})" for item in calls)
        raise UsageError(f"Name the calls, or use --all. Pending: {waiting}.")
    chosen = named or tuple(item.id for item in calls)
    if every:
        note("\n".join(["Deciding on:", *pending_lines(calls)]))
    return chosen
