"""From typed functions to routes and to their OpenAPI description, so that the two cannot differ."""

import inspect
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar, get_args, get_type_hints
from urllib.parse import unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from longrein import _json
from longrein.runs import Runner
from longrein.server.access import Action, Caller
from longrein.server.guard import body_of
from longrein.server.refusals import Failure, decoding, json_response
from longrein.server.service import Service
from longrein.server.streams import EventStream
from longrein.threads import ThreadInfo

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt field is refused: ignoring `"denny"` would resume a run."""


@dataclass
class Call:
    service: Service
    caller: Caller
    request: Request

    def param(self, name: str) -> str:
        return unquote(self.request.path_params[name])

    async def thread(self) -> tuple[Runner[Any], ThreadInfo]:
        id = self.param("thread")
        return await self.service.find(
            self.request.query_params.get("thread", id) if id == "-" else id, self.caller.user
        )


@dataclass
class Operation:
    method: str
    path: str
    action: Action | None
    handler: Callable[..., Awaitable[Any]]
    #: By the type of what the handler returns. The rest are 200.
    statuses: dict[type, int]
    header: str

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler)
        self.query, self.body = hints.get("query"), hints.get("body")
        self.gives = get_args(hints["return"]) or (hints["return"],)
        self._decoder = msgspec.json.Decoder(self.body or Any)

    async def answer(self, service: Service, request: Request) -> Response:
        call, given = Call(service, await service.authorize(request, self.action), request), {}
        with decoding():
            if self.query:
                given["query"] = msgspec.convert(dict(request.query_params), self.query, strict=False)
            if self.body:
                given["body"] = _json.decode(await body_of(request) or b"{}", self._decoder)
        value = await self.handler(call, **given)
        return value if isinstance(value, Response) else json_response(value, self.statuses.get(type(value), 200))


class Operations(list[Operation]):
    def add(
        self, line: str, action: Action | None, statuses: dict[type, int] | None = None, header: str = ""
    ) -> Callable[[Handler], Handler]:
        """The handler takes a Call, and a `query` or a `body` of the type that it names."""

        def register(handler: Handler) -> Handler:
            method, path = line.split()
            self.append(Operation(method, path, action, handler, statuses or {}, header))
            return handler

        return register


def routes(operations: Sequence[Operation], service: Service) -> list[Route]:
    by_path = defaultdict[str, dict[str, Operation]](dict)
    for operation in operations:
        by_path[operation.path][operation.method] = operation

    def route(path: str, methods: dict[str, Operation]) -> Route:
        async def endpoint(request: Request) -> Response:
            return await methods["GET" if request.method == "HEAD" else request.method].answer(service, request)

        return Route(path, endpoint, methods=list(methods))

    return [route(path, methods) for path, methods in by_path.items()]


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    types = [kind for it in operations for kind in (it.query, it.body, *it.gives) if kind not in (None, EventStream)]
    _, schemas = msgspec.json.schema_components([Failure, *types], ref_template="#/components/schemas/{name}")

    def content(kind: type) -> dict[str, Any]:
        if kind is EventStream:
            return {"text/event-stream": {"schema": {}}}
        return {"application/json": {"schema": {"$ref": f"#/components/schemas/{kind.__name__}"}}}

    health = {"operationId": "health", "security": [], "responses": {"200": {"description": "It takes new runs."}}}
    paths = defaultdict[str, dict[str, Any]](dict, {"/api/health": {"get": health}})
    for it in operations:
        text = {"type": "string", "minLength": 1}
        names = re.findall(r"{(\w+)}", it.path)
        parameters = [{"name": name, "in": "path", "required": True, "schema": text} for name in names]
        for name, schema in schemas[it.query.__name__]["properties"].items() if it.query else ():
            parameters.append({"name": name, "in": "query", "schema": schema})
        if it.header:
            parameters.append({"name": it.header, "in": "header", "schema": text})
        responses = {codes: {"description": "An error.", "content": content(Failure)} for codes in ("4XX", "5XX")}
        for kind in it.gives:
            response = responses.setdefault(str(it.statuses.get(kind, 200)), {"description": "Success.", "content": {}})
            response["content"] |= content(kind)  # type: ignore[operator]
        paths[it.path][it.method.lower()] = {
            "operationId": it.handler.__name__,
            "description": f"{inspect.getdoc(it.handler)}" + (f" Needs `{it.action}`." if it.action else ""),
            "parameters": parameters,
            "responses": responses,
        } | ({"requestBody": {"content": content(it.body)}} if it.body else {})
    return {
        "openapi": "3.1.0",
        "info": {"title": "Longrein", "version": version("longrein")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }
