"""A stand-in provider for the soak. It speaks three protocols, and each prompt says what to call and how to fail."""

import asyncio
import contextlib
import json
import re
import socket
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

Json = dict[str, Any]

TOOLS = ["quick", "blocking", "failing", "blocking_failing", "slow", "blocking_slow", "guarded", "endless"]
PLAN = {
    "members": [
        {"id": "left", "tools": TOOLS},
        {"id": "right", "tools": TOOLS},
        {"id": "last", "depends_on": ["left", "right"]},
    ]
}


class Script(NamedTuple):
    """Call those of `calls` that are on offer, then answer."""

    number: int
    calls: tuple[str, ...] = ()
    fault: str = ""
    lasting: bool = False  # the fault hits every attempt, and not only the first
    late: bool = False  # it hits once there are tool results

    @property
    def prompt(self) -> str:
        return f"[[{self.number}|{','.join(self.calls)}|{self.fault}|{self.lasting:d}|{self.late:d}]]"

    @property
    def answer(self) -> str:
        return f"This is the answer to {self.number}."

    @classmethod
    def last_in(cls, text: str) -> "Script":
        number, calls, fault, lasting, late = re.findall(r"\[\[(\d+)\|([\w,]*)\|(\w*)\|(\d)\|(\d)\]\]", text)[-1]
        return cls(int(number), tuple(calls.split(",")), fault, lasting == "1", late == "1")


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


def event(type: str, **fields: object) -> str:
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def pieces(text: str) -> list[str]:
    return [text[start : start + 8] for start in range(0, len(text), 8)]


class Chat:
    error = 'data: {"error": {"type": "server_error", "message": "Try again."}}\n\n'

    def __init__(self, text: str, calls: list[Call]) -> None:
        self.text = text
        self.finish = "tool_calls" if calls else "stop"
        self.calls = [
            {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (id, name, arguments) in enumerate(calls)
        ]

    def whole(self) -> Json:
        message = {"role": "assistant", "content": self.text, "tool_calls": self.calls or None}
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        return {"choices": [{"message": message, "finish_reason": self.finish}], "usage": usage}

    def stream(self) -> Iterator[str]:
        def chunk(finish: str | None = None, **delta: object) -> str:
            return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n"

        yield from (chunk(content=piece) for piece in pieces(self.text))
        yield from (chunk(tool_calls=[call]) for call in self.calls)
        yield chunk(self.finish) + "data: [DONE]\n\n"


class Responses:
    error = event("error", code="server_error", message="Try again.")

    def __init__(self, text: str, calls: list[Call]) -> None:
        self.text = text
        content = [{"type": "output_text", "text": text, "annotations": []}]
        self.items: list[Json] = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
        self.items += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            for id, name, arguments in calls
        ]

    def whole(self) -> Json:
        return {"status": "completed", "output": self.items, "usage": {"input_tokens": 10, "output_tokens": 5}}

    def stream(self) -> Iterator[str]:
        yield event("response.output_item.added", output_index=0, item={**self.items[0], "content": []})
        for piece in pieces(self.text):
            yield event("response.output_text.delta", output_index=0, content_index=0, item_id="msg_1", delta=piece)
        for index, item in enumerate(self.items):
            yield event("response.output_item.done", output_index=index, item=item)
        yield event("response.completed", response=self.whole())


class Messages:
    error = event("error", error={"type": "overloaded_error", "message": "Try again."})

    def __init__(self, text: str, calls: list[Call]) -> None:
        self.text, self.calls = text, calls
        self.stop = "tool_use" if calls else "end_turn"

    def whole(self) -> Json:
        uses = [{"type": "tool_use", "id": id, "name": name, "input": json.loads(raw)} for id, name, raw in self.calls]
        usage = {"input_tokens": 10, "output_tokens": 5}
        return {"content": [{"type": "text", "text": self.text}, *uses], "stop_reason": self.stop, "usage": usage}

    def stream(self) -> Iterator[str]:
        def block(index: int, start: Json, deltas: list[Json]) -> Iterator[str]:
            yield event("content_block_start", index=index, content_block=start)
            yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield event("content_block_stop", index=index)

        yield event("message_start", message={"role": "assistant", "content": []})
        words = [{"type": "text_delta", "text": piece} for piece in pieces(self.text)]
        yield from block(0, {"type": "text", "text": ""}, words)
        for index, (id, name, arguments) in enumerate(self.calls, 1):
            use = {"type": "tool_use", "id": id, "name": name, "input": {}}
            yield from block(index, use, [{"type": "input_json_delta", "partial_json": arguments}])
        yield event("message_delta", delta={"stop_reason": self.stop}) + event("message_stop")


PROTOCOLS: dict[str, type[Chat | Responses | Messages]] = {
    "completions": Chat,
    "responses": Responses,
    "messages": Messages,
}


def serve(sock: socket.socket) -> None:
    failed: Counter[int] = Counter()
    idle: set[web.RequestHandler] = set()

    async def answer(http: web.Request) -> web.StreamResponse:
        raw = await http.text()
        body, script = json.loads(raw), Script.last_in(raw)
        has_results = f"call_{script.number}_" in raw
        offered = {tool.get("function", tool)["name"] for tool in body.get("tools", ())}
        calls = [
            Call(f"call_{script.number}_{index}", name, json.dumps({"request": script.prompt}))
            for index, name in enumerate(script.calls)
            if name in offered and not has_results
        ]
        text = json.dumps(PLAN) if "depends_on" in raw else "Let me look into that." if calls else script.answer
        reply = PROTOCOLS[http.path.rpartition("/")[2]](text, calls)

        due = script.fault and script.late == has_results and (script.lasting or not failed[script.number])
        fault = script.fault if due else ""
        failed[script.number] += bool(fault)
        if fault == "event" and not body.get("stream"):
            fault = "500"
        if fault.isdigit():
            error = {"error": {"message": "Not now."}}
            return web.json_response(error, status=int(fault), headers={"retry-after-ms": "5"})
        if not (fault or body.get("stream")):
            return web.json_response(reply.whole())

        parts = list(reply.stream()) if body.get("stream") else pieces(json.dumps(reply.whole()))
        kind = "text/event-stream" if body.get("stream") else "application/json"
        response = web.StreamResponse(headers={"Content-Type": kind})
        with contextlib.suppress(ConnectionError):  # the run was cancelled
            await response.prepare(http)
            for part in parts[: len(parts) // 2] if fault else parts:
                await response.write(part.encode())
            if fault == "event":
                await response.write(reply.error.encode())
            elif fault == "cut" and http.transport:
                http.transport.close()
            elif fault == "stall":
                await asyncio.Event().wait()
        return response

    @web.middleware
    async def track(request: web.Request, handler: Handler) -> web.StreamResponse:
        idle.discard(request.protocol)
        response = await handler(request)
        idle.add(request.protocol)
        return response

    async def close_idle(http: web.Request) -> web.Response:
        """The client's pool keeps a chance number of these. One that it leaked in mid-reply stays open."""
        while idle:
            idle.pop().force_close()
        return web.Response()

    app = web.Application(middlewares=[track])
    app.router.add_post("/{path:.*}", answer)
    app.router.add_delete("/idle", close_idle)
    web.run_app(app, sock=sock, access_log=None, print=None, handler_cancellation=True, backlog=1024)
