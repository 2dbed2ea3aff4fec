"""`longrein serve`, `longrein ui` and `longrein mcp`."""

import asyncio
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from longrein.cli import options
from longrein.cli.loading import load_function, load_reader, load_runners, on_fleet
from longrein.errors import UsageError


@click.command()
@options.targets
@options.store
@options.temporal
@options.env_file
@options.address
@options.auth
@click.option("--max-runs", type=click.IntRange(1), metavar="N", help="Runs at once.  [default: 1000]")
@click.option("--max-user-runs", type=click.IntRange(1), metavar="N", help="The same for an end user.  [default: 20]")
@click.option("--max-user-threads", type=click.IntRange(1), metavar="N", help="Their threads a day.  [default: 1000]")
@click.option("--max-body", type=click.IntRange(1), metavar="BYTES", help="The largest request.  [default: 10 MiB]")
@click.option("--drain", type=click.FloatRange(0, 86400), metavar="SECONDS", help="For runs at SIGTERM.  [default: 15]")
@click.option("--grace", type=click.FloatRange(0, 86400), metavar="SECONDS", help="Then for tools.  [default: 10]")
def serve(targets: tuple[str, ...], store: str | None, env_file: Path | None, **given: Any) -> None:
    """Serve agents and teams over HTTP, with the inspector. The token is LONGREIN_TOKEN, or else is made for you."""
    fleet = given.pop("temporal"), given.pop("task_queue")
    _listen([on_fleet(runner, *fleet) for runner in load_runners(targets, store, env_file)], **given)


@click.command()
@options.store
@options.address
def ui(store: str | None, **given: Any) -> None:
    """Open a store in the inspector, without the code of its agents."""
    _listen([load_reader(store)], **given)


@click.command()
@options.targets
@click.option("--describe", multiple=True, metavar="NAME=TEXT", help="What the calling model is told of a runner.")
@options.store
@options.env_file
@click.option("--http", is_flag=True, help="Serve streamable HTTP at /mcp, and the inspector, in place of stdio.")
@options.address
@options.auth
def mcp(
    targets: tuple[str, ...],
    describe: tuple[str, ...],
    store: str | None,
    env_file: Path | None,
    http: bool,
    **web: Any,
) -> None:
    """Offer agents and teams as the tools of an MCP server."""
    if not find_spec("mcp"):
        raise UsageError('This command needs more packages: pip install "longrein[mcp]"')
    if not http and any(click.get_current_context().get_parameter_source(it) != ParameterSource.DEFAULT for it in web):
        raise UsageError("--host, --port, --allow-host, --allow-origin and --auth need --http.")
    if unfit := [item for item in describe if "=" not in item]:
        raise UsageError(f"--describe takes NAME=TEXT, not {unfit[0]!r:.80}.")
    descriptions = dict(item.split("=", 1) for item in describe)
    load = partial(load_runners, targets, store, env_file)
    if http:
        return _listen(load(), descriptions=descriptions, **web)
    # From before the user's code loads until exit, whatever it or its child processes print goes to standard error.
    with open(os.dup(1), "w", encoding="utf-8", newline="\n") as wire:
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        from longrein.server.protocols.mcp import serve_stdio

        asyncio.run(serve_stdio(load(), descriptions, wire))


def _listen(
    runners: list[Any], host: str, port: int, hosts: tuple[str, ...], auth: str | None = None, **given: Any
) -> None:
    from longrein.server import Server

    settings = {name: value for name, value in given.items() if value is not None}
    hook = load_function(auth, "auth") if auth else None
    Server(*runners, auth=hook, hosts=[*hosts, f"[{host}]" if ":" in host else host], **settings).serve(host, port)
