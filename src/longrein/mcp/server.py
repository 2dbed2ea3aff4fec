"""One MCP server as a toolset."""

import asyncio
import hashlib
import logging
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from longrein.errors import ToolError, UsageError
from longrein.mcp.connection import Connection, describe, exiting, in_background
from longrein.mcp.results import read_result
from longrein.mcp.secrets import Secrets
from longrein.mcp.transport import BadStatus, Http, Stdio
from longrein.messages import Content
from longrein.tools.base import Tool, Toolset
from longrein.tools.context import RunContext
from longrein.tools.options import Filter, Patterns, Writes, check_options

log = logging.getLogger("longrein.mcp")


class McpOptions(TypedDict, total=False):
    """The keyword arguments that `McpServer` and `mcp_servers` share."""

    #: For the tools that are not marked read-only.
    writes: Writes
    #: Names or patterns such as "list_*", as the server or the model knows them.
    include: Patterns
    exclude: Patterns
    #: Seconds that a call may take. The default is no limit.
    timeout: float
    #: Seconds to connect, and to list the tools. The default is 60, since `npx` and `uvx` may install first.
    startup_timeout: float
    #: The most that the model reads of one result.
    max_chars: int


class McpServer(Toolset):
    """The tools of the server that `command` starts, or of the one at `url`. It connects on first use."""

    def __init__(
        self,
        name: str,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        **options: Unpack[McpOptions],
    ) -> None:
        env, headers = env or {}, headers or {}
        if not isinstance(name, str) or bool(command) == bool(url):
            raise UsageError("An MCP server needs a name and either a command or a url.")
        if not isinstance(command, str | os.PathLike | None) or not isinstance(args, list | tuple):
            raise UsageError(f'The MCP server {name!r} takes one program and a list: command="npx", args=["-y", ...].')
        if not (isinstance(env, Mapping) and isinstance(headers, Mapping)):
            raise UsageError(f"The env and the headers of the MCP server {name!r} are dicts.")
        if bad := [key for key, value in (*env.items(), *headers.items()) if not isinstance(value, str)]:
            raise UsageError(f"The value of {bad[0]} for the MCP server {name!r} is missing, or is not a string.")
        check_options("An MCP server", options, McpOptions.__annotations__)
        self.name, self._options, self._writes = name, options, options.get("writes", "approve")
        # They are checked only until they have matched, since a server may withdraw a tool later.
        self._filters = self._unchecked = filters_in(options)
        words = [str(arg) for arg in args]
        self._transport = (
            Http(name, url, headers, sse) if url else Stdio(str(command), words, env, str(cwd) if cwd else None)
        )
        self._secrets = Secrets([*str(command or "").split(), *words], env, url or "", headers)
        self._startup_timeout = options.get("startup_timeout", 60)
        self._connection: Connection | None = None
        self._listing: asyncio.Task[None] | None = None
        self._listed: list[types.Tool] | None = None
        self._tools: Sequence[Tool] = ()
        self._instructions = ""

    def known_tools(self) -> Sequence[Tool]:
        return self._tools

    def instructions(self) -> str:
        return self._instructions if self._tools else ""

    async def list_tools(self) -> Sequence[Tool]:
        if not (connection := self._connection) or not connection.usable or connection.stale or self._listing:
            try:
                await in_background(self._join_listing())
            except ToolError as error:
                if self._listed is None:
                    raise
                if not exiting.is_set():
                    log.warning("%s", error)  # the run goes on with the tools that it knew, and their calls try again
        if self._unchecked:
            check_filters(self._unchecked, [self])
            self._unchecked = []
        return self._tools

    async def aclose(self) -> None:
        """Ends the connection, and a stdio server's process. Later use connects again."""
        if connection := self._connection:
            connection.closed_by_user = True
            await in_background(connection.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<McpServer {self.name}>"

    # The rest runs on the background loop, so it needs no lock.

    async def _connect(self) -> Connection:
        if not self._connection or not self._connection.usable:
            self._connection = Connection(self.name, self._transport, self._secrets)
            weakref.finalize(self, self._connection.stop).atexit = False
        connection = self._connection
        await connection.wait_until_open(self._startup_timeout)
        return connection

    async def _join_listing(self) -> None:
        """Callers share one listing, which goes on if one of them is cancelled."""

        def done(task: asyncio.Task[None]) -> None:
            self._listing = None
            task.exception()  # everyone may have left

        if not self._listing or self._listing.get_loop() is not asyncio.get_running_loop():
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(done)
        await asyncio.shield(self._listing)

    async def _list(self) -> None:
        connection = await self._connect()
        try:
            async with asyncio.timeout(self._startup_timeout):
                listed = await connection.list_tools()
        except Exception as error:
            if isinstance(error, SessionNotFoundError):
                connection.stop()
            raise connection.error("Cannot list the tools of", describe(error)) from None
        if listed != self._listed:
            tools = {tool.name: McpTool(self, tool) for tool in listed if self._offers(tool)}
            self._listed, self._tools = listed, tuple(tools.values())
        notes = self._secrets.hide(connection.client.instructions or "").strip()
        self._instructions = notes and f"The server {self.name!r} says this about its own tools:\n{notes}"

    def _names(self, tool: types.Tool) -> tuple[str, str]:
        name = self._secrets.hide(tool.name)
        return name, _full_name(self.name, name)

    def _offers(self, tool: types.Tool) -> bool:
        wanted = all(each.keeps(self._names(tool)) for each in self._filters)
        return wanted and (self._writes != "deny" or _read_only(tool))

    async def _call(self, tool: types.Tool, args: dict[str, Any], again: bool = True) -> Content:
        connection = await self._connect()
        try:
            result = await connection.client.call_tool(tool.name, args)
        except Exception as error:
            connection.stale = True
            if isinstance(error, SessionNotFoundError):  # refused, so sending it again cannot run it twice
                connection.stop()
                repeatable = True
            else:
                repeatable = isinstance(error, ConnectionClosedError) and _read_only(tool)
            if not (again and repeatable) or connection.closed_by_user:
                raise self._failure(error) from None
        else:
            return read_result(result, self._secrets)
        return await self._call(tool, args, again=False)

    def _failure(self, error: Exception) -> ToolError:
        why, cause = self._secrets.hide(describe(error)), error.__cause__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) or (
            isinstance(cause, BadStatus) and cause.refused
        ):
            return ToolError(f"The MCP server {self.name!r} did not take the call: {why}")
        if isinstance(error, SessionNotFoundError) or (isinstance(error, MCPError) and not _unanswered(error)):
            return ToolError(why)
        return ToolError(
            f"No result came from the MCP server {self.name!r} ({why}), "
            "outcome unknown: the call may or may not have taken effect.",
            outcome="unknown",
        )


class McpTool(Tool):
    """One tool as its server listed it."""

    uses_context = False

    def __init__(self, server: McpServer, listed: types.Tool) -> None:
        super().__init__(
            server._names(listed)[1],
            server._secrets.hide(listed.description or listed.title or ""),
            timeout=server._options.get("timeout"),
            max_chars=int(server._options.get("max_chars", Tool.max_chars)),
            idempotent=_read_only(listed),
            approval=server._writes == "approve" and not _read_only(listed),
        )
        self._server, self._listed = server, listed

    @property
    def parameters(self) -> dict[str, Any]:
        return {"type": "object", "properties": {}, **self._server._secrets.hide_in(self._listed.input_schema)}

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> Content:
        return await in_background(self._server._call(self._listed, args))


def filters_in(options: McpOptions) -> list[Filter]:
    return [Filter(key, given) for key, given in options.items() if key in ("include", "exclude")]


def check_filters(filters: Sequence[Filter], servers: Sequence[McpServer]) -> None:
    for each in filters:
        each.check(name for server in servers for tool in server._listed or () for name in server._names(tool))


def _read_only(tool: types.Tool) -> bool:
    return bool(tool.annotations and tool.annotations.read_only_hint)


def _unanswered(error: MCPError) -> bool:
    """The SDK makes these up when a reply is lost or unreadable. Servers use -32000 for their own errors too."""
    lost = error.code == types.CONNECTION_CLOSED and error.message.startswith("SSE stream")
    return isinstance(error, ConnectionClosedError) or lost or error.code in (types.PARSE_ERROR, types.INVALID_REQUEST)


def _full_name(server: str, tool: str) -> str:
    """It depends on nothing else, so an approval given before a list change cannot come to mean another tool."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) and name.index("__") == len(server):
        return name
    digest = hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]
    stem = re.sub(r"[^\w-]|^(?=[\d-])", "_", f"{server[:20]}__{tool}", flags=re.ASCII)
    return f"{stem[:55]}_{digest}"
