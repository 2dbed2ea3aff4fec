"""The ASGI app."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from longrein.errors import UsageError
from longrein.runs import Runner
from longrein.server import operations, protocols
from longrein.server.access import Access, Auth
from longrein.server.guard import Guard
from longrein.server.recovery import recover_forever
from longrein.server.refusals import Refusal, json_response
from longrein.server.rest import OPERATIONS
from longrein.server.service import Service

_INSPECTOR = Path(__file__).with_name("inspector")


class Server:
    """An ASGI app for these runners. Run it with `serve`, or mount it and give the outer app its `lifespan`."""

    def __init__(
        self,
        *runners: Runner[Any],
        token: str | None = None,
        auth: Auth | None = None,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
        max_body: int = 10 << 20,
        max_runs: int = 1000,
        max_user_runs: int = 20,
        max_user_threads: int = 1000,
        drain: float = 15,
        grace: float = 10,
        descriptions: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(hosts, str) or isinstance(origins, str):
            raise UsageError("hosts= and origins= take lists, such as hosts=['agents.example.com'].")
        origins = [origin.rstrip("/").lower() for origin in origins]
        if unfit := [origin for origin in origins if "://" not in origin]:
            raise UsageError(f"An origin is a scheme and a host, such as https://app.example.com, not {unfit[0]!r}.")
        self.service = Service(runners, Access(token, auth), max_runs, max_user_runs, max_user_threads)
        #: The seconds that runs get to finish at a shutdown, and then those that started tools get.
        self.drain_seconds, self.grace_seconds = drain, grace
        self._recovery: asyncio.Task[None] | None = None
        self._draining: asyncio.Task[None] | None = None

        routes: list[BaseRoute] = [
            *operations.routes(OPERATIONS, self.service),
            *protocols.routes(self.service, descriptions or {}),
            Route("/api/health", self._health),
            Route("/api/openapi.json", self._describe),
        ]
        files = StaticFiles(directory=_INSPECTOR, html=True)

        async def inspector(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await router.not_found(scope, receive, send)
            if scope["method"] not in ("GET", "HEAD") or "\0" in scope["path"]:
                raise HTTPException(404)
            await files(scope, receive, send)

        router = Router(routes, redirect_slashes=False, default=inspector, lifespan=self.lifespan)
        app: ASGIApp = ExceptionMiddleware(router, {HTTPException: _refuse, Exception: _refuse})
        app = Guard(app, list(hosts), origins, max_body)
        if origins:
            app = CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"])
        self._app = app

    @property
    def token(self) -> str | None:
        """The operator's credential. With `auth=`, there is one only if it was given."""
        return self.service.access.token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._begin()  # a mounted app hears of no startup, unless it is given its lifespan
        await self._app({"app": self, **scope}, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Recovers crashed runs from the start. At the end it drains, and closes the runners."""
        self._begin()
        try:
            yield
        finally:
            await self.drain()
            for runner in *self.service.runners.values(), *self.service.readers:
                await runner.aclose()
            self._recovery = None

    async def drain(self) -> None:
        """Takes no more runs, lets those that are going finish for a while, and leaves the rest to another server."""
        if self._recovery:
            self._recovery.cancel()
        if not self._draining:
            self._draining = asyncio.create_task(self.service.drain(self.drain_seconds, self.grace_seconds))
        await asyncio.shield(self._draining)

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Prints the link, and blocks until SIGTERM or Ctrl-C."""
        from longrein.server.listening import serve

        serve(self, host, port)

    def _begin(self) -> None:
        if not self._recovery or self._recovery.get_loop().is_closed():  # a test client may make a loop per request
            self.service.draining, self.service.closed, self._draining = False, asyncio.Event(), None
            self._recovery = asyncio.create_task(recover_forever(self.service), context=contextvars.Context())

    async def _health(self, request: Request) -> Response:
        self.service.check_open()
        return json_response({"status": "ok"})

    async def _describe(self, request: Request) -> Response:
        return json_response(self._description | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    @cached_property
    def _description(self) -> dict[str, Any]:
        return operations.describe(OPERATIONS)


async def _refuse(request: Request, error: Exception) -> Response:
    return Refusal.of(error).response()
