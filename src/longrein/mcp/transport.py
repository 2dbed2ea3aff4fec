"""How to reach a server: a command or a URL, checked once and opened for each connection."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from longrein import _workers
from longrein.errors import UsageError

_URL = re.compile(r"https?://([^/\s]*@)?([\w.-]+|\[[\da-f:.]+\])(:\d{0,5})?([/?#]|$)", re.I)
_STDERR_BYTES = 32_768
_EVENT_BYTES = 64 * 2**20  # the SDK's 1 MB is less than a screenshot


class Stdio:
    def __init__(self, command: str, args: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
        # The SDK adds PATH, HOME and a few like them to `env`, and nothing else of ours.
        self._parameters = StdioServerParameters(command=command, args=list(args), env=dict(env), cwd=cwd)
        self.stderr = b""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self.stderr = b""
        source, sink = os.pipe()
        drained = _workers.shared.run(self._drain, source)
        try:
            with open(sink, "w") as errlog:
                async with stdio_client(self._parameters, errlog) as streams:
                    yield streams
        finally:
            await asyncio.wait([drained], timeout=0.5)  # a child of the server may still hold the pipe

    def _drain(self, source: int) -> None:
        with open(source, "rb") as pipe:
            while chunk := pipe.read1():
                self.stderr = (self.stderr + chunk)[-_STDERR_BYTES:]


class BadStatus(httpx2.RequestError):
    """The SDK reports every status in the same words, but keeps a RequestError as the cause."""

    def __init__(self, response: httpx2.Response) -> None:
        hint = ". Check the credentials in its headers" if response.status_code in (401, 403) else ""
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}{hint}")
        self.refused = response.status_code < 500


class Http:
    stderr = b""

    def __init__(self, name: str, url: str, headers: Mapping[str, str], sse: bool) -> None:
        if not isinstance(url, str) or not _URL.match(url):
            raise UsageError(f"The url of the MCP server {name!r} must start with http:// or https:// and a host.")
        self._url, self._sse = url, sse
        self._headers = {header: value.strip() for header, value in headers.items()}
        for header, value in self._headers.items():
            if not re.fullmatch(r"[\w.-]+", header, re.ASCII):  # it is not shown, as it may be "Name: secret"
                raise UsageError(f"A header's name for the MCP server {name!r} has a space, a colon or the like.")
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"The {header} header of the MCP server {name!r} must be one line of plain ASCII.")

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        if self._sse:
            async with sse_client(self._url, self._headers, max_sse_event_size=_EVENT_BYTES) as streams:
                yield streams
            return
        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(None, connect=30),  # a call takes as long as its tool's timeout allows
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [_check]},
            ) as http,
            streamable_http_client(
                self._url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


async def _check(response: httpx2.Response) -> None:
    request, status = response.request, response.status_code
    if request.method != "POST":
        return
    if status == 400 and "mcp-session-id" in request.headers:
        response.status_code = 404  # many servers answer 400 for a session that they lost, where the protocol says 404
    # An older server may answer the version probe with a 500, and the SDK then tries the older handshake.
    elif status in (401, 403, 429) or (status >= 500 and request.headers.get("mcp-method") != "server/discover"):
        raise BadStatus(response)
