"""The CPU time of the commands that read a store, at the usual size and at ten times that.

python benchmarks/commands.py [--threads 10000] [--turns 200] [--rounds 3]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from longrein import Agent, tool
from longrein.models import Request
from longrein.testing import Scripted, call

COMMANDS = (
    "--help",
    "run --help",
    "threads list",
    "threads list --limit 1000000",
    "threads list --limit 1000000 --json",
    "threads show long",
    "threads export long",
    "threads export long --events",
    "threads show large",
    "threads export large",
    "threads fork long",
)


@tool(max_chars=10**7)
def read(size: int) -> str:
    return "Grüße aus dem Archiv\n" * (size // 21)


def reply(request: Request) -> object:
    last = request.messages[-1]
    return call("read", size=int(last.text)) if last.text.isdecimal() else "Done."


async def fill(store: Path, threads: int, turns: int, megabytes: int) -> None:
    async with Agent(Scripted(reply, repeat=True), tools=[read], store=store) as agent:
        for thread, size, times in ("long", 1000, turns), ("large", 10**6, megabytes):
            for _ in range(times):
                await agent.run(str(size), thread=thread)
        for begun in range(0, threads, 100):
            await asyncio.gather(*(agent.run("Hi.") for _ in range(min(100, threads - begun))))


def cpu_seconds(command: str, store: Path) -> float:
    before, env = os.times(), os.environ | {"LONGREIN_STORE": str(store)}
    subprocess.run([sys.executable, "-m", "longrein", *command.split()], env=env, capture_output=True, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=200, help="Of the thread `long`. `large` has one 1 MB result.")
    parser.add_argument("--rounds", type=int, default=3, help="The least time is shown.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stores = {scale: Path(folder, f"{scale}.db") for scale in (1, 10)}
        for scale, store in stores.items():
            asyncio.run(fill(store, scale * given.threads, scale * given.turns, scale))
        print("| Command | Usual size, s | Ten times, s |\n|---|---:|---:|")
        for command in COMMANDS:
            least = [min(cpu_seconds(command, store) for _ in range(given.rounds)) for store in stores.values()]
            print(f"| `{command}` | {least[0]:.2f} | {least[1]:.2f} |", flush=True)
