"""Client CPU of an MCP call through Longrein and through the bare SDK, on one stdio server."""

import asyncio
import sys
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

from longrein.mcp import McpServer

ARGS = [str(Path(__file__).parents[1] / "tests" / "mcp" / "plain_server.py")]


async def cpu_ms(call, count, *args):
    await call(*args)
    start = time.process_time()
    for _ in range(count):
        await call(*args)
    return (time.process_time() - start) / count * 1000


async def at_once(together, call, *args):
    await asyncio.gather(*(call(*args) for _ in range(together)))


async def main():
    async with (
        McpServer("s", command=sys.executable, args=ARGS, env={"KEY": "a-secret-value"}) as server,
        Client(StdioServerParameters(command=sys.executable, args=ARGS)) as client,
    ):
        echo = (await server.list_tools())[0]
        print(f"unchanged list: {await cpu_ms(server.list_tools, 10_000):.4f} ms")
        for size, together, count in (10, 1, 1000), (10**6, 1, 10), (10**7, 1, 5), (10, 64, 10), (10, 640, 3):
            args = {"text": "x" * size}
            ours, bare = (
                await cpu_ms(at_once, count, together, echo.invoke, args, None),
                await cpu_ms(at_once, count, together, client.call_tool, "echo", args),
            )
            print(f"{together} x {size:,} characters: Longrein {ours:.2f} ms, SDK {bare:.2f} ms")


asyncio.run(main())
