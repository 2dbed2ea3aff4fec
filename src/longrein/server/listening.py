"""A Server in a process of its own."""

import asyncio
import contextlib
import socket
import sys
from typing import TYPE_CHECKING
from urllib.parse import quote

import uvicorn

from longrein._terminal import harmless
from longrein.errors import UsageError

if TYPE_CHECKING:
    from longrein.server.app import Server

_BACKLOG = 4096


class _Draining(uvicorn.Server):
    app: "Server"

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for connections before it ends the lifespan, and streams close only once the runs have drained.
        draining = asyncio.create_task(self.app.drain())
        await super().shutdown(sockets)
        draining.cancel()


def serve(app: "Server", host: str, port: int) -> None:
    _allow_many_connections()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = str(error.strerror or error).partition(" (while")[0]
        raise UsageError(f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
        name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host) or (f"[{host}]" if ":" in host else host)
        link = f"http://{name}:{listener.getsockname()[1]}/"
        if app.token and (app.service.access.generated or sys.stdout.isatty()):  # one that was set stays out of logs
            link += f"#token={quote(app.token, '')}"
        print(harmless(f"Serving {', '.join(app.service.runners) or 'the store'} at {link}"), flush=True)
        patience = int(app.drain_seconds + app.grace_seconds) + 3  # then a client that has stopped reading is cut off
        config = uvicorn.Config(
            app, log_config=None, access_log=False, backlog=_BACKLOG, ws="none", timeout_graceful_shutdown=patience
        )
        server = _Draining(config)
        server.app = app
        server.run([listener])


def _allow_many_connections() -> None:
    """Each run takes a socket to its client and one to its model, and many systems start with 1,024 or 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
