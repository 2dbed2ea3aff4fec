"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

#: What --plan calls THREE_STEPS.
SHIPPED_PLAN = "three-steps"

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


targets = click.argument("targets", nargs=-1, required=True, metavar="FILE.py:NAME...")
store = click.option("--store", metavar="FILE|URL", help="A SQLite file or a postgresql:// URL. Or set LONGREIN_STORE.")
thread = click.option("--thread", metavar="THREAD", help="Go on with this thread in the store, or begin it.")
env_file = click.option("--env-file", type=Path, metavar="FILE", help="Read variables, such as keys, from it.")
auth = click.option("--auth", metavar="FILE.py:NAME", help="A function that names the user behind a request.")

temporal = _together(
    click.option("--temporal", metavar="ADDRESS", help="The Temporal service of the workers, as HOST:PORT."),
    click.option("--task-queue", default="longrein", metavar="NAME", help="Their task queue."),
)

#: The arguments of `load_reader`.
reading = _together(
    store, click.option("--agent", metavar="FILE.py:NAME", help="Your own agent, to use its store."), env_file
)

#: The fields of Setup.
setup = _together(
    click.option("--agent", metavar="FILE.py:NAME", help="Your own agent, in place of the built-in one."),
    click.option(
        "--model",
        "-m",
        metavar="PROVIDER:MODEL",
        help="The built-in agent's model, such as openai:MODEL, or local for the embedded one. Or set LONGREIN_MODEL.",
    ),
    click.option("--base-url", metavar="URL", help="The address of the model's server."),
    click.option(
        "--api",
        multiple=True,
        metavar="SOURCE",
        help="Add an API's operations as tools: an alias, a path, a URL or NAME=SOURCE. It may be repeated.",
    ),
    env_file,
    store,
    temporal,
    click.option("--json", "as_json", is_flag=True, help="Print every event as a line of JSON."),
    click.option("--report", is_flag=True, help="Print counts, latencies, tokens and cost at the end."),
)

address = _together(
    click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on."),
    click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one."),
    click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="A name that clients reach it by."),
    click.option("--allow-origin", "origins", multiple=True, metavar="URL", help="A site whose pages may call it."),
)
