"""MCP: each runner is one tool. The caller is a model, so it gets no way to approve, and only its own threads."""

import asyncio
import contextvars
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types as types
import msgspec
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from longrein._json import well_formed
from longrein.errors import Paused, UsageError
from longrein.runs import Result, Runner
from longrein.runs.options import RunOptions
from longrein.server.access import OPERATOR, Access, Caller
from longrein.server.protocols import check_descriptions
from longrein.server.protocols.attended import Attended, waiting_on
from longrein.server.refusals import Refusal
from longrein.server.service import Service
from longrein.threads.reading import not_found

_CALLER = "longrein.caller"
_MOST_STDIO_RUNS = 1000
_TAKES = {
    "message": "The whole task or question. The agent sees nothing else of your conversation. "
    "Leave it out, with a thread, to get the outcome of that thread's last message.",
    "thread": "The thread of an earlier result, to follow up on it. Leave it out to start afresh.",
}
_GIVES = {
    "status": {"enum": ["completed", "paused", "cancelled", "failed"]},
    "text": {"type": "string", "description": "The answer if it completed, or else why there is none."},
    "thread": {"type": "string"},
}


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    message: str | None = None
    thread: str | None = None


class Tools:
    def __init__(self, service: Service, descriptions: Mapping[str, str]) -> None:
        self._service, self._descriptions = service, descriptions
        self._runners: dict[str, Runner[Any]] = {}
        for name, runner in service.runners.items():
            if (other := self._runners.setdefault(re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64], runner)) is not runner:
                raise UsageError(f"{other.name!r} and {name!r} would be one tool. Give each a name= in ASCII.")
        self.server: Server[Any] = Server(
            "longrein", version=version("longrein"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def _list(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        takes = {name: {"type": "string", "description": text} for name, text in _TAKES.items()}
        tools = [
            types.Tool(
                name=name,
                description=self._descriptions.get(runner.name) or f"Gives a task to the agent {runner.name}.",
                input_schema={"type": "object", "properties": takes, "additionalProperties": False},
                output_schema={"type": "object", "properties": _GIVES, "required": ["status", "text"]},
            )
            for name, runner in self._runners.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (runner := self._runners.get(call.name)):
            raise MCPError(
                types.INVALID_PARAMS, f"There is no tool {call.name!r:.80}. Here: {', '.join(self._runners)}."
            )
        caller: Caller = context.request.scope[_CALLER] if context.request else OPERATOR
        thread = None
        try:
            asked = _read(call.arguments)
            if asked.thread:
                if (await self._service.find(asked.thread, caller.name))[0] is not runner:
                    raise not_found(asked.thread)
                thread = asked.thread
            else:
                await self._service.check_new_thread(caller)
            if thread and not asked.message:  # this never revives a paused run, and to stop waiting cancels nothing
                caller.require("read")
                await self._service.ended(run := self._service.recover(caller.user, runner, thread))
                return _outcome(await run)
            options: RunOptions = {"thread": thread, "user": caller.name, "if_busy": "refuse"}
            begin = partial(self._service.start, caller, runner, asked.message or "", **options)
            async with Attended(self._service, begin) as attended:
                beats = 0
                async for events in attended.batches():
                    thread = attended.run.thread
                    doing = [f"Calling {event.call.name}" for event in events if event.type == "tool_start"]
                    for words in doing if events else ["Working"]:  # progress keeps a client from timing out
                        await context.session.report_progress(beats := beats + 1, message=words)
                return _outcome(await attended.result())
        except Paused as paused:
            return _report(
                "paused", f"The message was not delivered. {waiting_on(str(thread), paused.pending)}", thread
            )
        except Exception as error:
            return _report("failed", Refusal.of(error).message, thread)


def _read(arguments: object) -> Arguments:
    try:
        return msgspec.convert(arguments or {}, Arguments)
    except ValueError as error:
        raise UsageError(f"The arguments are message and thread, both text: {error!s:.200}") from None


def _outcome(result: Result[Any]) -> types.CallToolResult:
    text = result.text
    if result.status == "paused":
        advice = "Tell the user. Once it is decided, call again with this thread and no message."
        text = f"{waiting_on(result.thread, result.pending)} {advice}"
    elif result.status == "cancelled":
        text = f"The run was cancelled, and may have done part of the task. {result.reason}".strip()
    return _report(result.status, text, result.thread)


def _report(status: str, text: str, thread: str | None) -> types.CallToolResult:
    """Many clients show their model only `content`, so the thread is there too."""
    text = well_formed(text)
    return types.CallToolResult(
        content=[types.TextContent(text=part) for part in ([text, f"thread: {thread}"] if thread else [text])],
        structured_content={"status": status, "text": text} | ({"thread": thread} if thread else {}),
        is_error=status != "completed",
    )


class Http:
    """Streamable HTTP, behind the app's own checks. It starts on demand, as a mounted app may hear of no startup."""

    def __init__(self, service: Service, descriptions: Mapping[str, str]) -> None:
        self._service, self._server = service, Tools(service, descriptions).server
        self._life: asyncio.Task[None] | None = None

    async def handle(self, caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        if self._service.closed.is_set():
            self._service.check_open()
        if not self._life or self._life.done():
            # Older clients cancel by a notification, which finds its request only within a session.
            self._manager = StreamableHTTPSessionManager(self._server, max_request_body_size=sys.maxsize)
            self._ready = asyncio.Event()
            self._life = asyncio.create_task(self._live(), context=contextvars.Context())
        await self._ready.wait()
        owner = AuthenticatedUser(AccessToken(token="", client_id=caller.name, scopes=[]))  # of the session
        sessions = 0  # the SDK has only a limit on all of them, which one end user could fill
        if caller.user and "mcp-session-id" not in Headers(scope=scope):
            sessions = sum(it["client_id"] == caller.name for it in self._manager._session_owners.values())
        with self._service.streams.hold(caller.user, sessions):
            await self._manager.handle_request({**scope, "user": owner, _CALLER: caller}, receive, send)

    async def _live(self) -> None:
        async with self._manager.run():
            self._ready.set()
            await self._service.closed.wait()


async def serve_stdio(runners: Sequence[Runner[Any]], descriptions: Mapping[str, str], wire: TextIO) -> None:
    """Serves until standard input ends or a signal comes, and then cancels the runs that are going."""
    service = Service(runners, Access(None, lambda request: None), _MOST_STDIO_RUNS, 1, 1)  # it has no end users
    check_descriptions(service, descriptions)
    server = Tools(service, descriptions).server

    async def serve() -> None:
        async with stdio_server(stdout=anyio.wrap_file(wire)) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number))
    serving, signalled = asyncio.create_task(serve()), asyncio.create_task(signals.get())
    await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    service.draining = True
    for runner in runners:
        await runner.aclose()
    if signalled.done():  # a thread is blocked on standard input, so an ordinary exit would wait for ever
        signal.signal(signalled.result(), signal.SIG_DFL)
        signal.raise_signal(signalled.result())
    await serving
