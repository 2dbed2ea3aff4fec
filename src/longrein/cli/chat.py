"""`longrein chat`: a conversation on one thread."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from longrein.cli import options
from longrein.cli.failures import FAILED, complain
from longrein.cli.output import command, note
from longrein.errors import Paused
from longrein.threads.ids import new_thread_id

if TYPE_CHECKING:
    from longrein.cli.driver import Driver


@click.command()
@options.thread
@options.setup
def chat(thread: str | None, **setup: Any) -> None:
    """Talk with an agent. Ctrl-C cancels a turn, and Ctrl-D leaves. From a pipe, each line is a message."""
    from longrein.cli.driver import driving
    from longrein.runs.asking import at_terminal

    with driving(thread, **setup) as driver:
        thread = new_thread_id("chat") if thread is None else thread
        # Read now, so that a bad id or store is refused before anyone types.
        earlier = driver.wait(driver.runner.history(thread)) if driver.state(thread) else []
        failures = 0
        if at_terminal():
            _talk(driver, thread, [m.text for m in earlier if m.role == "user" and not m.notice])
        else:
            failures = sum(
                not _attempt(partial(driver.send, line.strip(), thread)) for line in sys.stdin if line.strip()
            )
        if driver.runner.store.shared and driver.state(thread):
            note(f"To go on: {command('chat', thread=thread, **driver.setup.options)}")
    raise click.exceptions.Exit(FAILED if failures else 0)


def _talk(driver: Driver, thread: str, earlier_prompts: list[str]) -> None:
    from longrein.cli.editor import Editor

    def take_turn(turn: Callable[[], None]) -> None:
        try:
            _attempt(turn)
        except KeyboardInterrupt:
            if (state := driver.state(thread)) and state.pending:  # at a question, no run is going to be interrupted
                driver.wait(driver.runner.cancel(thread, "the caller was interrupted"))
            note("\ncancelled")

    editor = Editor(earlier_prompts)
    where = f"Thread {thread}" if driver.runner.store.shared else "This chat is not stored"
    note(f"{where}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
    take_turn(partial(driver.settle, thread))
    while (message := driver.wait(editor.read())) is not None:
        take_turn(partial(driver.send, message, thread))


def _attempt(turn: Callable[[], None]) -> bool:
    """A turn that fails does not end the chat."""
    try:
        turn()
    except (Paused, BrokenPipeError):
        raise
    except Exception as error:
        complain(error)
        return False
    return True
