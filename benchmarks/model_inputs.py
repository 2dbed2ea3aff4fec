"""CPU of whole runs with large inputs on each protocol, at full size and at a tenth.

    python benchmarks/model_inputs.py [CASE ...]

A server in another process plays the model, and its CPU is not counted. Work that is linear grows at most tenfold.
Where every step sends the whole history again, the bytes sent grow faster than that, and their growth is shown too.
"""

import asyncio
import functools
import json
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import aiohttp
from aiohttp import web

from longrein import Agent, AssistantMessage, Image, UserMessage, tool
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses, ReAct

Calls = list[tuple[str, str]]

MODELS = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic, "react": OpenAIChat}
#: Each case's full size.
CASES = {"arguments": 1_000_000, "result": 1_000_000, "images": 50, "calls": 640, "history": 2000, "turns": 2000}
DELTA = 8  # characters


async def save(text: str) -> int:
    return len(text)


@tool(max_chars=2_000_000)
async def read(size: int) -> str:
    return 'a "line"\n' * (size // 9)


async def look(size: int) -> Image:
    return Image.from_bytes(bytes(size), "image/png")


def script(case: str, size: int, step: int) -> Calls:
    """The calls of this step. With none, the model answers."""
    if case == "images":
        return [("look", '{"size": 100000}')] if step < size else []
    if step or case in ("history", "turns"):
        return []
    if case == "arguments":
        return [("save", json.dumps({"text": 'if (a) { b("c") }\n' * (size // 21)}))]
    return [("read", '{"size": 10000}')] * size if case == "calls" else [("read", f'{{"size": {size}}}')]


def pieces(text: str) -> list[str]:
    return [text[start : start + DELTA] for start in range(0, len(text), DELTA)]


def chat(calls: Calls, text: str = "Done.") -> Iterator[Any]:
    deltas: list[Any] = [] if calls else [{"content": piece} for piece in pieces(text)]
    for index, (name, arguments) in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, "id": f"call_{index}", "function": {"name": name}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(arguments)]
    yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


def react(calls: Calls) -> Iterator[Any]:
    actions = [{"tool": name, "query": json.loads(arguments)} for name, arguments in calls]
    return chat([], json.dumps({"thought": "So.", "action": actions} if calls else {"answer": "Done."}))


def responses(calls: Calls) -> Iterator[Any]:
    items = [] if calls else [{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}]
    for index, (name, arguments) in enumerate(calls):
        item = {"type": "function_call", "call_id": f"call_{index}", "name": name}
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        for piece in pieces(arguments):
            yield {"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece}
        items.append(item | {"arguments": arguments})
        yield {"type": "response.output_item.done", "output_index": index, "item": items[-1]}
    yield {"type": "response.completed", "response": {"output": items}}


def anthropic(calls: Calls) -> Iterator[Any]:
    if not calls:
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Done."}}
    for index, (name, arguments) in enumerate(calls):
        block = {"type": "tool_use", "id": f"call_{index}", "name": name, "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for piece in pieces(arguments):
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "message_stop"}


def as_event(data: dict[str, Any]) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


@functools.lru_cache(2)
def reply(protocol: str, calls: tuple[tuple[str, str], ...]) -> bytes:
    events = {"chat": chat, "responses": responses, "anthropic": anthropic, "react": react}[protocol](list(calls))
    return "".join(map(as_event, events)).encode()


def serve() -> None:
    steps, received = Counter[str](), Counter[str]()

    async def answer(request: web.Request) -> web.Response:
        run = request.match_info["run"]
        protocol, case, size, _ = run.split("-")
        async for data in request.content.iter_any():
            received[run] += len(data)
        steps[run] += 1
        return web.Response(body=reply(protocol, tuple(script(case, int(size), steps[run] - 1))))

    async def count(request: web.Request) -> web.Response:
        return web.json_response(received[request.match_info["run"]])

    app = web.Application()
    app.add_routes([web.post("/{run}/{path:.*}", answer), web.get("/{run}", count)])
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


async def measure(server: str, protocol: str, case: str, size: int, attempt: int) -> tuple[float, int]:
    """Seconds of CPU, and bytes sent."""
    url = f"{server}/{protocol}-{case}-{size}-{attempt}"
    model = MODELS[protocol]("m", base_url=url, retries=0)
    history = [UserMessage("word " * 40), AssistantMessage("word " * 100)] * size if case == "history" else []
    async with Agent(ReAct(model) if protocol == "react" else model, tools=[save, read, look], max_steps=99) as agent:
        before = time.process_time()
        for _ in range(size if case == "turns" else 1):
            result = await agent.start("word " * 40, thread="t", history=history or None)
        seconds = time.process_time() - before
    outcomes = [message.outcome for message in result.messages if message.role == "tool"]
    assert result.output == "Done." and outcomes == ["ok"] * sum(len(script(case, size, n)) for n in range(99))
    async with aiohttp.request("GET", url) as response:
        return seconds, await response.json()


async def main(server: str, cases: list[str]) -> None:
    print(f"{'case':10}{'size':>8} {'protocol':10}{'tenth ms':>9}{'full ms':>9}{'CPU':>7}{'bytes':>7}")
    for case in cases:
        for protocol in MODELS:
            sizes = CASES[case] // 10, CASES[case]
            small, full = [min([await measure(server, protocol, case, n, i) for i in range(2)]) for n in sizes]
            growth = f"{full[0] / small[0]:6.1f}x{full[1] / small[1]:6.1f}x"
            print(f"{case:10}{sizes[1]:8} {protocol:10}{small[0] * 1000:9.1f}{full[0] * 1000:9.1f}{growth}", flush=True)


if __name__ == "__main__" and sys.argv[1:] == ["--serve"]:
    serve()
elif __name__ == "__main__":
    with subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE, text=True) as child:
        try:
            asyncio.run(main(child.stdout.readline().strip(), sys.argv[1:] or list(CASES)))
        finally:
            child.terminate()
