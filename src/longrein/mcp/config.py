"""Reads the config files of Claude Desktop, Claude Code, Cursor and VS Code."""

import asyncio
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import msgspec
from dotenv import dotenv_values

from longrein.errors import UsageError
from longrein.mcp.server import McpOptions, McpServer, check_filters, filters_in
from longrein.tools.base import Tool, Toolset
from longrein.tools.options import Filter

_LARGEST = 16 * 2**20
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|(?://|```)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_VARIABLE = re.compile(r"\$\{([^${}]+)\}")
_TYPES = ("stdio", "http", "streamablehttp", "sse")

_Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    """Other keys are the editor's business. So `autoApprove` and its like approve nothing here."""

    type: str | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    headers: dict[str, _Scalar | None] | None = None
    disabled: bool = False
    enabled: bool = True
    disabled_tools: list[str] = []


class McpServers(Toolset):
    """Several servers as one toolset. They start side by side."""

    def __init__(self, servers: Sequence[McpServer], filters: Sequence[Filter] = ()) -> None:
        self.servers, self._unchecked = tuple(servers), filters
        self._joined: tuple[list[Sequence[Tool]], Sequence[Tool]] = [() for _ in servers], ()

    def known_tools(self) -> Sequence[Tool]:
        lists, joined = [server.known_tools() for server in self.servers], self._joined
        if any(map(operator.is_not, lists, joined[0])):
            self._joined = joined = lists, [tool for tools in lists for tool in tools]
        return joined[1]

    async def list_tools(self) -> Sequence[Tool]:
        await asyncio.gather(*(server.list_tools() for server in self.servers))
        check_filters(self._unchecked, self.servers)
        self._unchecked = ()
        return self.known_tools()

    def instructions(self) -> str:
        return "\n\n".join(filter(None, (server.instructions() for server in self.servers)))

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self.servers))

    def __repr__(self) -> str:
        return f"<McpServers {', '.join(server.name for server in self.servers)}>"


def mcp_servers(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    servers: Sequence[str] | None = None,
    inputs: Mapping[str, str] | None = None,
    **options: Unpack[McpOptions],
) -> McpServers:
    """The servers in a config file or its parsed content: all, or those named. `inputs` fills `${input:id}`."""
    if isinstance(config, Mapping):
        source, folder, content = "The MCP config", Path.cwd(), config
    else:
        path = Path(os.path.expanduser(config)).absolute()
        source, content = str(path), _read(path)
        folder = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    entries = _entries(content)
    if not isinstance(entries, Mapping):
        raise UsageError(f'{source} has no "mcpServers" or "servers" object.')
    if missing := [name for name in servers or () if name not in entries]:
        raise UsageError(f"{source} has no server {missing[0]!r}. It has: {', '.join(entries)}.")
    found, filters = [], filters_in(options)
    for name in entries if servers is None else dict.fromkeys(servers):
        try:
            entry = msgspec.convert(entries[name], _Entry, strict=False)
            if entry.enabled and not entry.disabled:
                found.append(server := _server(name, entry, folder, inputs or {}, options))
                # A pattern need match only one server's tools, and an editor keeps the names of tools that are gone.
                server._filters, server._unchecked = [*filters, Filter("exclude", entry.disabled_tools)], []
        except (ValueError, OSError) as error:  # UsageError and msgspec's errors are ValueErrors
            raise UsageError(f"{source}, server {name!r}: {error}") from None
    return McpServers(found, filters)


def _read(path: Path) -> Any:
    """JSON as editors allow it, with comments and trailing commas. A Markdown fence around it counts as a comment."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise ValueError(f"it is larger than {_LARGEST >> 20} MB")
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        if not text.strip():
            raise ValueError("it is empty")
        for pattern in _COMMENT, _TRAILING_COMMA:  # blanked, so that an error's line and column stay true
            text = pattern.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
        return json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"Cannot read the MCP config {path}: {problem}")  # unchained: the error holds the whole file


def _entries(content: Any) -> Any:
    match content:
        case {"mcpServers": entries} | {"servers": entries} | {"mcp": {"servers": entries}} | {"mcp.servers": entries}:
            return entries


def _server(name: str, entry: _Entry, folder: Path, inputs: Mapping[str, str], options: McpOptions) -> McpServer:
    known = {
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
        **{f"input:{key}": value for key, value in inputs.items()},
    }

    def look_up(match: re.Match[str]) -> str:
        variable, has_default, default = match[1].removeprefix("env:").partition(":-")
        value = known.get(match[1], os.environ.get(variable))
        if has_default:
            return value or default
        if value is not None:
            return value
        if variable.startswith("input:"):
            raise UsageError(f"It asks for {match[0]}. Pass inputs={{{variable.removeprefix('input:')!r}: ...}}.")
        raise UsageError(f"It needs the environment variable {variable}, which is not set.")

    def fill(value: _Scalar) -> str:
        return _VARIABLE.sub(look_up, value) if isinstance(value, str) else json.dumps(value)

    def fill_all(values: Mapping[str, _Scalar | None] | None) -> dict[str, str]:
        return {key: fill(value) for key, value in (values or {}).items() if value is not None}

    kind = re.sub(r"[-_ ]", "", entry.type or "").lower()
    if kind and kind not in _TYPES:
        raise UsageError(f'Its type is "stdio", "http" or "sse", not {entry.type!r}.')
    env = {}
    if entry.env_file:
        with (folder / os.path.expanduser(fill(entry.env_file))).open(encoding="utf-8-sig") as file:
            env = {key: value for key, value in dotenv_values(stream=file).items() if value is not None}
    url = fill(entry.url or entry.server_url or "").strip()
    return McpServer(
        name,
        command=os.path.expanduser(fill(entry.command or "").strip()),
        args=[fill(arg) for arg in entry.args or ()],
        env=env | fill_all(entry.env),
        cwd=folder / os.path.expanduser(fill(entry.cwd or "")),
        url=url,
        headers=fill_all(entry.headers),
        sse=kind == "sse" or (not kind and url.partition("?")[0].endswith("/sse")),
        **options,
    )
