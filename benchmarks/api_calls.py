"""CPU time of an API's tools at growing sizes: responses, parallel calls and operations.

    python benchmarks/api_calls.py

Calls are set beside bare aiohttp requests for the same bytes. The server is in this process, so its share is in both.
"""

import asyncio
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from longrein import Agent
from longrein.apis import Api
from longrein.messages import ToolCall
from longrein.testing import Scripted

SHAPE = {"name": "shape", "in": "query", "schema": {"type": "string"}}


def description(operations):
    paths = {f"/items{n}": {"get": {"operationId": f"items{n}", "parameters": [SHAPE]}} for n in range(operations)}
    return json.dumps({"openapi": "3.1.0", "paths": paths})


def rows(size):
    return [{"id": n, "text": "word " * 20} for n in range(size // 125)]


BODIES = {"small": json.dumps({"items": rows(700)})}
for mb in 1, 10:
    BODIES[f"{mb} MB list"] = json.dumps({"items": rows(mb * 10**6)})
    BODIES[f"{mb} MB nested"] = json.dumps({"pages": [[rows(10_000)] * 10] * 10 * mb})
    BODIES[f"{mb} MB text"] = "word " * 200_000 * mb


async def serve(request):
    return web.json_response(text=BODIES[request.query["shape"]] if request.query else description(1))


async def milliseconds(work, rounds):
    await work()
    began = time.process_time()
    for _ in range(rounds):
        await work()
    return (time.process_time() - began) / rounds * 1000


async def calls(server, session):
    [tool] = await Api(str(server.make_url("/openapi.json")), auth=lambda user: f"the-key-of-{user}").list_tools()

    async def bare(shape):
        async with session.get(server.make_url("/items0"), params={"shape": shape}) as response:
            await response.read()

    async def called(shape, user="one"):
        assert "word" in await tool.call(tool.validate(ToolCall(tool.name, json.dumps({"shape": shape}))), user)

    async def compare(label, shape, together=1):
        def work(call):
            return asyncio.gather(*(call(shape) for _ in range(together)))

        rounds = max(300 // together, 3) if shape == "small" else 3
        floor, ours = [await milliseconds(partial(work, call), rounds) for call in (bare, called)]
        print(f"{label:>30}: aiohttp {floor:7.2f} ms, tool {ours:7.2f} ms")

    for shape in BODIES:
        await compare(shape, shape)
    for together in 64, 640:
        await compare(f"{together} small at once", "small", together)
    for user in range(1000):
        await called("small", f"{user:04}x{user * 7919:012}")
    for shape in "small", "1 MB list", "10 MB list":
        await compare(f"{shape}, after 1,000 users", shape)


async def first_request(path):
    await Agent(Scripted("Done."), tools=[Api(path)]).run("Hello")


async def main():
    app = web.Application()
    app.router.add_get("/{any}", serve)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        await calls(server, session)
    with tempfile.TemporaryDirectory() as folder:
        for operations in 500, 5000:
            (path := Path(folder, "api.json")).write_text(description(operations))
            took = await milliseconds(partial(first_request, path), 3)
            print(f"{operations:>19,} operations: {took:.1f} ms to the first model request")


if __name__ == "__main__":
    asyncio.run(main())
