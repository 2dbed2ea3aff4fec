"""`longrein apis`: see an API's tools, and try one without a model."""

from __future__ import annotations

import asyncio
import difflib
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from longrein._terminal import harmless
from longrein.cli import options
from longrein.cli.failures import FAILED
from longrein.cli.loading import load_env
from longrein.cli.output import note, say, say_json
from longrein.errors import ToolError, UsageError
from longrein.messages import ToolCall

if TYPE_CHECKING:
    from longrein.apis import Apis
    from longrein.apis.tool import OperationTool


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--search", metavar="WORDS", help="Only what the model would find with these words.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only operations with this tag.")
@click.option("--method", "methods", metavar="METHOD", multiple=True, help="Only operations with this method.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each tool.")
def list_tools(sources: tuple[str, ...], search: str | None, as_json: bool, **filters: tuple[str, ...]) -> None:
    """List the tools of these APIs, or of agents_map.yaml. A SOURCE is an alias, a path, a URL or NAME=SOURCE."""
    from longrein.apis.aliases import NAMES
    from longrein.tools.offer import ToolSearch

    _, tools = load_apis(sources, **{key: given for key, given in filters.items() if given})
    if search is not None:
        by_name = {tool.name: tool for tool in tools}
        tools = [by_name[found.name] for found in ToolSearch(tools).find(search)]
    if not tools:
        note("No tools." if sources else f"No tools. Name a path, a URL or a built-in API: {', '.join(NAMES)}.")
    width = min(max((len(tool.name) for tool in tools), default=0), 40)
    for tool in tools:
        if as_json:
            say_json(_facts(tool))
        else:
            summary = tool.operation.summary or tool.operation.description
            say(f"{tool.name:{width}}  {_route(tool)}  {' '.join(summary[:200].split()):.70}".rstrip())


@click.command()
@click.argument("source")
@click.argument("name", metavar="[TOOL]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print it as one line of JSON.")
def show(source: str, name: str | None, as_json: bool) -> None:
    """Show a tool as the model gets it. With no TOOL, show what the model is told about the API."""
    toolset, tools = load_apis([source])
    if name is None:
        return say_json({"instructions": toolset.instructions()}) if as_json else say(toolset.instructions())
    tool = _find(tools, name)
    if as_json:
        return say_json(_facts(tool) | {"parameters": tool.parameters})
    say(f"{tool.name}  {_route(tool, tool.operation.base_url)}{'  (needs approval)' * bool(tool.approval)}\n")
    say(f"{tool.description}\n\n{json.dumps(tool.parameters, indent=2, ensure_ascii=False)}")


@click.command()
@click.argument("source")
@click.argument("name", metavar="TOOL")
@click.argument("given", nargs=-1, metavar="[NAME=VALUE|JSON]...")
@click.option("--base-url", metavar="URL", help="The API's server, in place of the description's.")
@click.option("--allow-private", is_flag=True, help="Let a public description name private addresses.")
@click.option("--yes", "-y", is_flag=True, help="Send a request that may change something, without asking.")
@options.env_file
def call(source: str, name: str, given: tuple[str, ...], yes: bool, env_file: Path | None, **settings: Any) -> None:
    """Call a tool, and print what the model would read. The status is 1 after an HTTP error."""
    from longrein.runs.asking import at_terminal

    load_env(env_file)
    tool = _find(load_apis([source], **settings)[1], name)
    try:
        args = tool.validate(ToolCall(name, json.dumps(_arguments(given))))
    except ToolError as error:
        raise UsageError(error.message) from None
    if tool.is_write(args) and not yes:
        question = f"{_route(tool, tool.service.base_url(tool.operation))} may change something."
        if not (at_terminal() and click.confirm(harmless(f"{question} Send it?"), err=True)):
            raise UsageError(f"{question} It was not sent. To send it, add --yes.")
    try:
        say(asyncio.run(tool.call(args)))
    except ToolError as error:
        note(f"error: {error.message}")
        sys.exit(FAILED)


def load_apis(sources: Iterable[str], **settings: Any) -> tuple[Apis, list[OperationTool]]:
    """It reads them now, so that a wrong one is refused before a thread begins."""
    from longrein.apis import apis  # after --env-file, since aiohttp reads SSL_CERT_FILE as it is imported

    named = [(source, re.fullmatch(r"([\w-]+)=(.+)", source)) for source in sources]
    places = [{it[1]: it[2]} if it and not Path(source).exists() else source for source, it in named]
    toolset = apis(*places, **settings)
    return toolset, list(asyncio.run(toolset.list_tools()))


def _find(tools: list[OperationTool], name: str) -> OperationTool:
    by_name = {tool.operation.id: tool for tool in tools} | {tool.name: tool for tool in tools}
    if name and name in by_name:
        return by_name[name]
    close = difflib.get_close_matches(name, [tool.name for tool in tools], cutoff=0.4)
    hint = f"The nearest: {', '.join(close)}." if close else "See `longrein apis list`."
    raise UsageError(f"There is no tool {name!r}. {hint}")


def _arguments(given: Iterable[str]) -> dict[str, Any]:
    """A VALUE is text here. The tool reads it as JSON where its schema wants something else."""
    args: dict[str, Any] = {}
    for item in given:
        name, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            try:
                args |= json.loads(item)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"The arguments are not valid JSON: {error}.") from None
        elif equals:
            args[name] = value
        else:
            raise UsageError(f"An argument is NAME=VALUE or a JSON object, not {item!r:.80}.")
    return args


def _route(tool: OperationTool, base_url: str = "") -> str:
    return " ".join(f"{tool.operation.method} {base_url}{tool.operation.path}".split())


def _facts(tool: OperationTool) -> dict[str, Any]:
    operation = tool.operation
    return {
        "name": tool.name,
        "api": tool.service.name,
        "method": operation.method,
        "url": operation.base_url + operation.path,
        "tags": operation.tags,
        "approval": bool(tool.approval),
        "description": tool.description,
    }
