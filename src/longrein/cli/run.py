"""`longrein run` and `longrein team`: one prompt, one answer."""

import sys
from typing import Any

import click

from longrein.cli import options
from longrein.cli.output import note, say, say_json
from longrein.errors import UsageError
from longrein.messages import to_prompt
from longrein.threads.ids import new_thread_id

_prompt = click.argument("prompt", callback=lambda _, __, text: sys.stdin.read() if text == "-" else text)


@click.command()
@_prompt
@options.thread
@options.setup
def run(prompt: str, thread: str | None, **setup: Any) -> None:
    """Answer one prompt, showing thoughts and tool calls as they happen.

    A PROMPT of - is read from standard input. The built-in agent has a calculator, a clock and, by default, the
    embedded model.
    """
    _answer(prompt, thread, **setup)


@click.command()
@_prompt
@click.option("--plan", metavar="FILE", help=f"A JSON or YAML plan, or {options.SHIPPED_PLAN} for the one that ships.")
@click.option("--dry-run", is_flag=True, help="Print the plan, as a tree and as Mermaid, and run no member.")
@options.thread
@options.setup
def team(prompt: str, dry_run: bool, thread: str | None, **setup: Any) -> None:
    """Answer one prompt with a team of agents, showing its members as a tree.

    Without --plan, the model writes the plan. A PROMPT of - is read from standard input.
    """
    if not dry_run:
        _answer(prompt, thread, **setup, team=True)
    elif thread is None:
        _show_plan(prompt, **setup)
    else:
        raise UsageError("--dry-run reads and stores no thread, so --thread does not go with it.")


def _answer(prompt: str, thread: str | None, **setup: Any) -> None:
    from longrein.cli.driver import driving

    message = to_prompt(prompt)
    with driving(thread, **setup) as driver:
        if thread is None:
            thread = new_thread_id("run")
            if driver.runner.store.shared:
                note(f"Thread {thread}")
        driver.send(message, thread)


def _show_plan(prompt: str, **setup: Any) -> None:
    from longrein.cli.driver import driving
    from longrein.cli.tree import outline
    from longrein.teams import Team

    with driving(None, **setup, team=True) as driver:
        assert isinstance(driver.runner, Team)
        if driver.runner.planner is None:
            driver.warn_of_cold_model()
        plan = driver.wait(driver.runner.plan(prompt))
        if driver.setup.as_json:
            say_json(plan, driver.out)
        else:
            say(f"{outline(plan)}\n\n```mermaid\n{plan.mermaid()}\n```", driver.out)
