"""One connection, from its opening to its end.

The SDK's client must be entered and left by one task. So each connection has a task of its own, on a background loop
that outlives the loops and threads of its callers.
"""

import asyncio
import atexit
import contextlib
import contextvars
import logging
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Self, TypeVar

import anyio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from pydantic import ValidationError

from longrein._workers import BackgroundLoop
from longrein.errors import ToolError
from longrein.mcp.secrets import Secrets
from longrein.mcp.transport import Http, Stdio

T = TypeVar("T")

_STDERR_CHARS = 2000
_background = BackgroundLoop("longrein-mcp")
_open: set["Connection"] = set()
exiting = threading.Event()


async def in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs it on the connections' loop. Cancelling the caller cancels it, and the SDK then tells the server."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, _background.loop))


class Connection:
    """Made and used on the background loop. Only `stale`, `usable` and `stop` are for other threads."""

    client: Client

    def __init__(self, name: str, transport: Stdio | Http, secrets: Secrets) -> None:
        if exiting.is_set():
            raise ToolError(f"The MCP server {name!r} was closed, since the program is ending.")
        self._name, self._transport, self._secrets = name, transport, secrets
        #: Whether the server's tools may differ from the last listing.
        self.stale = True
        self.closed_by_user = self._stopped = False
        self._loop, self._scope = asyncio.get_running_loop(), anyio.CancelScope()
        self._ready = asyncio.Event()
        self._listener: asyncio.Task[None] | None = None
        self._failure = "it closed the connection"
        self._task = asyncio.create_task(self._live(), context=contextvars.Context())
        _open.add(self)

    @property
    def usable(self) -> bool:
        return not self._stopped and self._loop is _background.loop  # after a fork, it is the parent's

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._loop.call_soon_threadsafe(self._scope.cancel)

    async def aclose(self) -> None:
        if self._loop is _background.loop:
            self.stop()
            await asyncio.wait([self._task])

    async def wait_until_open(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self._ready.wait()
        except TimeoutError:
            self._failure = f"it did not answer in {timeout:g} s (startup_timeout)"
            await self.aclose()
        if self._stopped:
            await self.aclose()
            raise self.error("Cannot connect to", self._failure)

    def error(self, what: str, why: str) -> ToolError:
        stderr = self._secrets.hide(self._transport.stderr.decode(errors="replace")).strip()[-_STDERR_CHARS:]
        message = self._secrets.hide(f"{what} the MCP server {self._name!r}: {why.rstrip('.')}.")
        return ToolError(f"{message} The end of its stderr:\n{stderr}" if stderr else message)

    async def list_tools(self) -> list[types.Tool]:
        if not (capability := self.client.server_capabilities.tools):
            self.stale = False
            return []
        if capability.list_changed and (not self._listener or self._listener.done()):
            listening = asyncio.Event()
            self._listener = asyncio.create_task(self._listen(listening))
            await listening.wait()
        self.stale = False  # first, so that a change during the listing is not missed
        tools: list[types.Tool] = []
        cursors: set[str | None] = set()
        cursor = None
        try:
            while cursor not in cursors:
                cursors.add(cursor)
                page = await self.client.list_tools(cursor=cursor)
                tools += page.tools
                cursor = page.next_cursor or None
        except BaseException:
            self.stale = True
            raise
        return tools

    async def _listen(self, listening: asyncio.Event) -> None:
        """Newer servers announce changes only to a subscriber. `_Watched` sees the announcements of all."""
        try:
            with contextlib.suppress(ListenNotSupportedError, MCPError, SubscriptionLost):
                async with self.client.listen(tools_list_changed=True) as changes:
                    listening.set()
                    with contextlib.suppress(SubscriptionLost):
                        async for _ in changes:
                            pass
                    self.stale = True
        finally:
            listening.set()

    async def _live(self) -> None:
        try:
            async with self._transport.open() as (incoming, outgoing):
                _filter_logs()
                streams: Any = _Watched(incoming, self), outgoing
                # A result that misses its schema is still the result of a call that ran.
                client = Client(contextlib.nullcontext(streams), cache=None, validate_tool_results=False)
                with self._scope:
                    async with client as self.client:
                        self._ready.set()
                        await anyio.sleep_forever()
        except Exception as error:
            self._failure = describe(error)
        finally:
            self._stopped = True
            if self._listener:
                self._listener.cancel()
            self._ready.set()
            _open.discard(self)


class _Watched:
    """The incoming stream. It notes a list change ahead of the result that follows it, and a server's end when idle."""

    def __init__(self, stream: Any, connection: Connection) -> None:
        self._stream, self._connection = stream, connection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connection.stop()
        await self._stream.aclose()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        if (
            not isinstance(item, Exception)
            and getattr(item.message, "method", "") == "notifications/tools/list_changed"
        ):
            self._connection.stale = True
        return item


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, MCPError) and error.__cause__:
        return describe(error.__cause__)
    # These two quote clipped input, in which a secret would not be recognised.
    if isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
        return "a message could not be parsed"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its reply is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    if isinstance(error, FileNotFoundError) and " " in str(error.filename):
        return f"{error}. If that is a command line, its arguments go in args"
    return str(error) or type(error).__name__


def _filter_logs() -> None:
    """The SDK and its HTTP client log URLs and whole messages. A filter on a parent logger would not see those."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("mcp", "client", "httpx2", "httpcore2"):
            logging.getLogger(name).addFilter(_hide_secrets)


def _hide_secrets(record: logging.LogRecord) -> bool:
    if _background.is_current:
        message = record.getMessage()
        if record.exc_info and record.exc_info[1]:
            message += f": {describe(record.exc_info[1])}"
        for connection in _open:
            message = connection._secrets.hide(message)
        record.msg, record.args, record.exc_info = message, (), None
    return True


@atexit.register
def _close_all() -> None:
    exiting.set()

    async def close() -> None:
        for connection in _open:
            connection.closed_by_user = True
        await asyncio.gather(*(connection.aclose() for connection in _open))

    if _background.started:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close(), _background.loop).result(timeout=10)
