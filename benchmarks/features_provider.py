"""A stand-in provider for features.py: three model protocols and one small API, on a free loopback port that it prints.

The latest prompt is a Script, such as `tool=add steps=2 width=3`: call `add` three times in each of two replies, and
then answer. A request with a wrong or missing tool result is refused, and the answer says what else arrived.
"""

import json
import re
import socket
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import msgspec
import server
from aiohttp import web
from features_script import Script, filler

Json = dict[str, Any]

DELTA = 20  # characters of a call's arguments in one event
BURST = 20  # events in one write to the socket
call_ids = (f"call_{number}" for number in count())


class Call(NamedTuple):
    id: str
    name: str
    arguments: str

    def deltas(self) -> Iterator[str]:
        return (self.arguments[at : at + DELTA] for at in range(0, len(self.arguments), DELTA))


class Reply(NamedTuple):
    text: str
    calls: list[Call]

    def deltas(self) -> list[str]:
        return re.findall(r"\s*\S+", self.text)


class Turn:
    """The turn in progress, as far as a request's history shows it."""

    def __init__(self, history: list[Json]) -> None:
        self.number, self.prompt, self.results, self.images = 0, "", list[str](), 0
        for message in history:
            self._read(message)
        self.script = Script.parse(self.prompt)

    def _read(self, message: Json) -> None:
        """The protocols differ little in where they put a user's text, an image and a result."""
        content = message.get("content", message.get("output")) or []
        parts = [{"text": content}] if isinstance(content, str) else content
        text = "".join(part.get("text", "") for part in parts)
        if message.get("role") == "tool" or message.get("type") in ("tool_result", "function_call_output"):
            self.results.append(text)
        elif message.get("role") == "user" and "=" in text:
            self.number, self.prompt, self.results, self.images = self.number + 1, text, [], 0
        for part in parts:
            self.images += "image" in part.get("type", "")
            if part.get("type") == "tool_result":
                self._read(part)

    def reply(self) -> Reply:
        script, made = self.script, len(self.results)
        for number, found in enumerate(self.results):
            if (expected := self._exchange(number)[1]) not in (None, found):
                raise ValueError(f"Expected the tool result {expected!r:.80}, found {found!r:.200}.")
        if made % script.width:
            raise ValueError(f"{made} results came for calls that were made {script.width} at a time.")
        if made == script.steps * script.width:
            return Reply(script.answer(self.number, self.images, quoted=self.prompt.count(Script.OPENING)), [])
        arguments = [json.dumps(self._exchange(made + number)[0]) for number in range(script.width)]
        return Reply("", [Call(next(call_ids), script.tool, each) for each in arguments])

    def _exchange(self, number: int) -> tuple[Json, str | None]:
        """The arguments of the turn's call with this number, and the text of its right result."""
        script, size = self.script, self.script.size
        match script.tool:
            case "read":
                return {"size": size}, filler(size)
            case "write":
                return {"text": filler(size)}, str(size)
            case "plain__echo":
                return {"text": str(number)}, str(number)
            case "photos":
                return {"count": size}, None  # the answer counts them
            case "deeper":
                below = Script(tool="deeper", steps=int(size > 1), size=size - 1)
                return {"request": str(below)}, below.answer()
        return {"a": number, "b": server.ADDEND}, str(number + server.ADDEND)


def event(type: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (type.encode(), msgspec.json.encode({"type": type, **fields}))


class Chat:
    @staticmethod
    def whole(reply: Reply) -> Json:
        calls = [Chat._call(call) for call in reply.calls]
        message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return {"id": "0", "model": "scripted", "choices": [choice], "usage": server.USAGE}

    @staticmethod
    def stream(reply: Reply) -> Iterator[bytes]:
        yield server.delta(role="assistant")
        yield from (server.delta(content=word) for word in reply.deltas())
        for index, call in enumerate(reply.calls):
            yield server.delta(tool_calls=[{"index": index, **Chat._call(call._replace(arguments=""))}])
            for delta in call.deltas():
                yield server.delta(tool_calls=[{"index": index, "function": {"arguments": delta}}])
        yield server.delta("tool_calls" if reply.calls else "stop")
        yield server.event(choices=[], usage=server.USAGE) + b"data: [DONE]\n\n"

    @staticmethod
    def _call(call: Call) -> Json:
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


class Messages:
    @staticmethod
    def whole(reply: Reply) -> Json:
        uses = [Messages._use(call, json.loads(call.arguments)) for call in reply.calls]
        content = uses or [{"type": "text", "text": reply.text}]
        return {"role": "assistant", "content": content, "stop_reason": "tool_use" if uses else "end_turn"}

    @staticmethod
    def stream(reply: Reply) -> Iterator[bytes]:
        blocks = [(Messages._use(call, {}), "input_json_delta", "partial_json", call) for call in reply.calls]
        yield event("message_start", message={"role": "assistant", "content": []})
        for index, (block, kind, field, source) in enumerate(
            blocks or [({"type": "text", "text": ""}, "text_delta", "text", reply)]
        ):
            yield event("content_block_start", index=index, content_block=block)
            for delta in source.deltas():
                yield event("content_block_delta", index=index, delta={"type": kind, field: delta})
            yield event("content_block_stop", index=index)
        yield event("message_delta", delta={"stop_reason": "tool_use" if reply.calls else "end_turn"})
        yield event("message_stop")

    @staticmethod
    def _use(call: Call, input: Json) -> Json:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": input}


class Responses:
    @staticmethod
    def whole(reply: Reply) -> Json:
        calls = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.calls
        ]
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
        return {"status": "completed", "output": calls or [message]}

    @staticmethod
    def stream(reply: Reply) -> Iterator[bytes]:
        response = Responses.whole(reply)
        kind, empty = (
            ("function_call_arguments", {"arguments": ""}) if reply.calls else ("output_text", {"content": []})
        )
        for index, (item, source) in enumerate(zip(response["output"], reply.calls or [reply], strict=True)):
            yield event("response.output_item.added", output_index=index, item=item | empty)
            yield from (event(f"response.{kind}.delta", output_index=index, delta=delta) for delta in source.deltas())
            yield event("response.output_item.done", output_index=index, item=item)
        yield event("response.completed", response=response)


PROTOCOLS = {"completions": Chat, "messages": Messages, "responses": Responses}


async def answer(http: web.Request) -> web.StreamResponse:
    body, protocol = msgspec.json.decode(await http.read()), PROTOCOLS[http.url.name]
    try:
        reply = Turn(body.get("messages") or body["input"]).reply()
    except ValueError as error:
        return web.json_response({"error": {"message": str(error)}}, status=400)
    if not body.get("stream"):
        return web.json_response(protocol.whole(reply))
    response, events = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), protocol.stream(reply)
    await response.prepare(http)
    while burst := b"".join(islice(events, BURST)):
        await response.write(burst)
    return response


async def describe(http: web.Request) -> web.Response:
    numbers = [{"name": name, "in": "query", "required": True, "schema": {"type": "integer"}} for name in "ab"]
    paths = {"/add": {"get": {"operationId": "add", "parameters": numbers}}}
    return web.json_response({"openapi": "3.1.0", "paths": paths})


async def add(http: web.Request) -> web.Response:
    return web.json_response(int(http.query["a"]) + int(http.query["b"]))


def main() -> None:
    app = web.Application(client_max_size=256 * 2**20)
    app.add_routes([web.post("/v1/{path:.*}", answer), web.get("/openapi.json", describe), web.get("/add", add)])
    with socket.create_server(("127.0.0.1", 0), backlog=server.BACKLOG) as sock:
        print(f"http://127.0.0.1:{sock.getsockname()[1]}", flush=True)
        web.run_app(app, sock=sock, backlog=server.BACKLOG, access_log=None, print=None)


if __name__ == "__main__":
    main()
