"""OpenAI's Chat Completions. Each request brings its own history, and runs on a thread of its own."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from time import time
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from longrein import _json
from longrein.errors import ContextLengthError, RateLimitError, Refused, StoreError, Truncated
from longrein.messages import Content, Image, Usage
from longrein.runs import Runner
from longrein.server.access import Caller
from longrein.server.guard import body_of
from longrein.server.protocols.attended import GONE, Attended, reviews_answer, untrusted, waiting_on
from longrein.server.protocols.drafts import Delta, Draft
from longrein.server.refusals import Refusal, decoding, json_response, log
from longrein.server.service import Service
from longrein.server.streams import HEARTBEAT, EventStream, data, while_connected
from longrein.threads import edits
from longrein.threads.reading import look_up


class Text(Struct, tag="text"):
    text: str


class Link(Struct):
    url: str


class Picture(Struct, tag="image_url"):
    image_url: Link


class Declined(Struct, tag="refusal"):
    text: str = msgspec.field(name="refusal")


class Said(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Text | Picture | Declined] | None = None


class Asking(Struct):
    messages: list[Said]
    model: str | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    store: bool | None = None
    user: str | None = None


#: Parameters that promise a reply of another form, each with the values that promise nothing.
_HARMLESS: dict[str, list[Any]] = {
    "n": [1],
    "stop": ["", []],
    "logprobs": [False],
    "modalities": [["text"]],
    "audio": [],
    "tool_choice": ["auto", "none"],
    "function_call": ["auto", "none"],
    "response_format": [{"type": "text"}],
}
_KNOWN_ERRORS: dict[type, tuple[int, str]] = {
    ContextLengthError: (400, "context_length_exceeded"),
    Refused: (400, "content_filter"),
    RateLimitError: (429, "rate_limit_exceeded"),
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def routes(service: Service) -> list[Route]:
    since = int(time())

    def model(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": since, "owned_by": "longrein"}

    async def models(caller: Caller, request: Request) -> Response:
        if name := request.path_params.get("model"):
            return json_response(model(_runner(service, unquote(name)).name))
        return json_response({"object": "list", "data": [model(name) for name in service.runners]})

    async def complete(caller: Caller, request: Request) -> Response:
        return await Completion(service, caller, await body_of(request)).respond(request)

    def route(method: str, path: str, handler: Callable[[Caller, Request], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> ASGIApp:
            return partial(answer, request)

        async def answer(request: Request, scope: Scope, receive: Receive, send: Send) -> None:
            try:  # around the sending too, since a stream can be refused up to its first chunk
                await (await handler(await service.authorize(request, "run"), request))(scope, receive, send)
            except Exception as error:
                refusal = Refusal.of(error)
                await json_response(_failure(refusal), refusal.status, refusal.headers)(scope, receive, send)

        return Route(path, endpoint, methods=[method])

    return [
        route("GET", "/v1/models", models),
        route("GET", "/v1/models/{model}", models),
        route("POST", "/v1/chat/completions", complete),
    ]


class Completion:
    def __init__(self, service: Service, caller: Caller, body: bytes) -> None:
        with decoding():
            given = _json.decode(body)
            self._asking = asking = msgspec.convert(given, Asking)
        self._service, self._caller, self._runner = service, caller, _runner(service, asking.model)
        self._ignored = _ignored(given, self._runner)
        said = [(message.role, _content(message)) for message in asking.messages]
        last = max((at for at, (role, _) in enumerate(said) if role not in ("system", "developer")), default=None)
        if last is None or said[last][0] != "user":
            raise Refusal(400, "messages must end with the user's message.")
        self._prompt, self._history = said.pop(last)[1], untrusted(said)

    async def respond(self, request: Request) -> Response:
        headers = {"x-longrein-ignored": ", ".join(self._ignored)} if self._ignored else {}
        if not self._asking.stream:
            return json_response(await while_connected(request.receive, self._whole()), headers=headers)
        response = EventStream(self._service, self._caller.user, self._chunks())
        response.headers.update(headers)
        return response

    async def _whole(self) -> dict[str, Any]:
        content = "".join([delta.get("content", "") async for delta in self._deltas()])
        choice = {"message": {"role": "assistant", "content": content, "refusal": None}, "finish_reason": self._finish}
        return self._envelope("chat.completion", choice) | {"usage": _counts(self._usage)}

    async def _chunks(self) -> AsyncGenerator[bytes]:
        def chunk(delta: Delta, finish: str | None = None) -> bytes:
            return data(self._envelope("chat.completion.chunk", {"delta": delta, "finish_reason": finish}))

        async with contextlib.aclosing(self._deltas()) as deltas:
            yield chunk(await anext(deltas))  # an error up to here still gets its own status
            try:
                async for delta in deltas:
                    yield chunk(delta) if delta else HEARTBEAT
            except Exception as error:
                yield data(_failure(Refusal.of(error)))
                return
        last = chunk({}, self._finish)
        if (self._asking.stream_options or {}).get("include_usage"):
            last += data(self._envelope("chat.completion.chunk") | {"usage": _counts(self._usage)})
        yield last + b"data: [DONE]\n\n"

    async def _deltas(self) -> AsyncGenerator[Delta]:
        """The life of the run. The first delta comes once it has begun, and an empty one is a heartbeat."""
        service, caller, runner = self._service, self._caller, self._runner
        user = caller.user or self._asking.user or None
        draft, begun = Draft(runner, bool(self._asking.stream)), False
        await service.check_new_thread(caller)
        attended = Attended(
            service, partial(service.start, caller, runner, self._prompt, history=self._history, user=user)
        )
        self._thread, self._created = attended.run.thread, int(time())
        try:
            async with attended:
                async for events in attended.batches():
                    if not begun or not events:
                        yield {} if begun else {"role": "assistant", "content": ""}
                    begun = True
                    for delta in draft.hear(event for event in events if event.thread == self._thread):
                        yield delta
                rest = draft.rest(await self._answer(attended))
        except Exception as error:
            refusal = Refusal.of(error)
            status, kind = _KNOWN_ERRORS.get(type(error), (refusal.status, refusal.kind))
            # OpenAI's clients repeat a failed request by themselves, and its tools would run again.
            raise Refusal(status, refusal.message, kind, {"x-should-retry": "false"}) from None
        finally:
            await asyncio.shield(self._tidy(keep=attended.acted or bool(self._asking.store)))
        if rest or not begun:
            yield {"content": rest}

    async def _answer(self, attended: Attended) -> str:
        try:
            result = await attended.result()
        except Truncated as cut:
            if reviews_answer(self._runner):
                raise
            self._finish, self._usage = "length", (await self._runner.status(self._thread)).usage
            return cut.text
        if result.status == "paused":
            raise Refusal(409, waiting_on(result.thread, result.pending), "run_paused")
        if result.status == "cancelled":
            raise Refusal(409, f"The run was cancelled. {result.reason}".strip(), "run_cancelled")
        self._finish, self._usage = "stop", result.usage
        return result.text

    async def _tidy(self, keep: bool) -> None:
        """The client has the conversation, and to keep every request would store it again at each turn."""
        store = self._runner.store
        try:
            if not (info := await look_up(store, self._thread, None)) or info.status == "paused":
                return
            if not keep:
                await edits.delete(store, info, erase=False)  # which would rewrite a SQLite file for each request
            elif info.status == "crashed":  # this server let go of it, and no other should go on for nobody
                await self._runner.cancel(info.id, GONE)
        except StoreError as error:
            log.warning("Thread %r was left in the store: %s", self._thread, error)

    def _envelope(self, kind: str, *choices: dict[str, Any]) -> dict[str, Any]:
        about = {"id": f"chatcmpl-{self._thread}", "object": kind, "created": self._created, "model": self._runner.name}
        return about | {"choices": [{"index": 0, "logprobs": None, **choice} for choice in choices]}


def _runner(service: Service, name: str | None) -> Runner[Any]:
    try:
        return service.runner(name)
    except Refusal as refusal:
        raise Refusal(refusal.status, refusal.message, "model_not_found") from None


def _ignored(given: dict[str, Any], runner: Runner[Any]) -> list[str]:
    """Front ends send sampling settings whatever the model, so those are only reported. A promise is refused."""
    others = {
        name: value for name, value in given.items() if value is not None and name not in Asking.__struct_fields__
    }
    if getattr(runner, "_output", None) and others.get("response_format") == {"type": "json_object"}:
        del others["response_format"]
    for name, harmless in _HARMLESS.items():
        if name in others and others.pop(name) not in harmless:
            message = f"{name} cannot be honoured as given: {runner.name} runs its own tools and gives one answer."
            raise Refusal(400, message, "unsupported_parameter")
    return [name for name in others if re.fullmatch(r"[a-z_]{1,40}", name)][:50]


def _content(message: Said) -> Content:
    if not isinstance(message.content, list):
        return message.content or ""
    return tuple(Image(part.image_url.url) if isinstance(part, Picture) else part.text for part in message.content)


def _counts(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _failure(refusal: Refusal) -> dict[str, Any]:
    kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
    return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.kind}}
