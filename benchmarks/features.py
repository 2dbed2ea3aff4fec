"""CPU time of each feature through each interface, at one size and at ten times that size.

    python benchmarks/features.py
    python benchmarks/features.py --cases turn team --interfaces async http

Each cell has a new process that runs Longrein, and its CPU alone is counted: not the scripted provider's, a database's,
Temporal's, an MCP server's, or that of the client of a server or worker. A figure is the median of at least --rounds
runs, each with its answer checked, after one that pays for imports and connections. It needs Linux, PostgreSQL's
programs and `temporal` for the cells that use them, and no key or network.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

from features_app import add
from features_interfaces import INTERFACES, Sample, Setup
from features_script import Script
from harness import BENCHMARKS, print_table
from places import throwaway

from longrein import Agent
from longrein.testing import Scripted, call
from longrein.threads import open_store
from longrein.threads.store import Page
from tests.temporal.service import DevServer

TOO_FAST = 1.2  # times the growth of the job
ENOUGH_SECONDS, MOST_ROUNDS = 0.3, 15  # quick cells get more rounds
NOTES = """
Milliseconds of CPU for one run, small / large. `!` marks a cost that grew over {growth:.0%} more than its job.
Threads are in memory unless the row names a store, and a worker's are always in PostgreSQL.
A step is a tool call, and every run ends with one more request for its answer.
The command line and the server always stream the model's replies, and the others only in the rows that say so.
A stream has a word or 20 characters of arguments in each event, and 20 events in each write.
A cold thread is one that the process has never read."""
CLI_NOTE = """\
The command line is a new process for each run. Its cells count from the loading of the agent's file to the exit hooks,
so they include what a first run imports and connects. Add {start_up:,.0f} ms for the rest: starting Python, importing
Longrein, loading the agent and exiting. That is the median; an agent that imports LangGraph or MCP takes longer."""


class Case(NamedTuple):
    label: str
    sizes: tuple[int, int]
    script: Callable[[int], Script]
    runner: str = "plain"
    store: str = "memory"
    streamed: bool = False
    cold: bool = False
    #: Why an interface cannot take it.
    cannot: Mapping[str, str] = {}

    def on(self, label: str, **changes: object) -> "Case":
        return self._replace(label=label, **changes)


def one_call(tool: str) -> Callable[[int], Script]:
    return lambda size: Script(steps=1, tool=tool, size=size)


def at_once(tool: str) -> Callable[[int], Script]:
    return lambda width: Script(steps=1, tool=tool, width=width)


BYTES, CALLS = (100_000, 1_000_000), (6, 64)
TURN = Case("Turn of 1 / 10 steps", (1, 10), lambda n: Script(steps=n))
ARGUMENTS = Case("Streamed arguments, 100 KB / 1 MB", BYTES, one_call("write"), streamed=True)
THREAD = Case("", (200, 2000), lambda n: Script(steps=1, turns=n), store="sqlite")
WARM, COLD = THREAD._replace(cannot={"cli": "always cold"}), THREAD._replace(cold=True)
NO_SQLITE = {"worker": "no SQLite"}
CASES = {
    "turn": TURN,
    "result": Case("Tool result, 100 KB / 1 MB", BYTES, one_call("read")),
    "arguments": ARGUMENTS,
    "text": Case("Streamed text, 2,000 / 20,000 words", (2000, 20_000), lambda n: Script(words=n), streamed=True),
    "parallel": Case("6 / 64 parallel calls, async tool", CALLS, at_once("add")),
    "parallel-sync": Case("6 / 64 parallel calls, sync tool", CALLS, at_once("blocking")),
    "images": Case(
        "1 / 10 images of 300 KB in a prompt", (1, 10), lambda n: Script(images=n), cannot={"cli": "text only"}
    ),
    "tool-images": Case("1 / 10 images of 300 KB from a tool", (1, 10), one_call("photos")),
    "warm": WARM.on("Thread of 200 / 2,000 turns, SQLite, warm", cannot={**WARM.cannot, **NO_SQLITE}),
    "cold": COLD.on("Thread of 200 / 2,000 turns, SQLite, cold", cannot=NO_SQLITE),
    "warm-postgres": WARM.on("Thread of 200 / 2,000 turns, PostgreSQL, warm", store="postgres"),
    "cold-postgres": COLD.on("Thread of 200 / 2,000 turns, PostgreSQL, cold", store="postgres"),
    "nesting": Case("Agents as tools, 3 / 30 deep", (3, 30), one_call("deeper"), "nested"),
    "output": Case("Structured output, 100 / 1,000 items", (100, 1000), lambda n: Script(items=n), "typed"),
    "approval": Case("Pause, approve 6 / 64 calls, resume, SQLite", CALLS, at_once("pay"), store="sqlite"),
    "hooks": TURN.on("Hooks at every point, 1 / 10 steps", runner="hooked"),
    "team": Case("Team of 10 / 100, a step each", (10, 100), lambda n: Script(steps=1, members=n), "team"),
    "openapi": TURN.on("OpenAPI tool, 1 / 10 steps", runner="openapi"),
    "mcp": Case("MCP tool, 1 / 10 steps", (1, 10), lambda n: Script(steps=n, tool="plain__echo"), "mcp"),
    "langgraph": TURN.on("LangGraph graph with ChatOpenAI, 1 / 10 steps", runner="graph"),
    "anthropic": TURN.on("Anthropic, 1 / 10 steps", runner="anthropic"),
    "anthropic-arguments": ARGUMENTS.on("Anthropic, streamed arguments, 100 KB / 1 MB", runner="anthropic"),
    "responses": TURN.on("Responses, 1 / 10 steps", runner="responses"),
    "responses-arguments": ARGUMENTS.on("Responses, streamed arguments, 100 KB / 1 MB", runner="responses"),
    "sqlite": TURN.on("SQLite, 1 / 10 steps", store="sqlite", cannot=NO_SQLITE),
    "postgres": TURN.on("PostgreSQL, 1 / 10 steps", store="postgres"),
}


class Bench(ExitStack):
    """The servers, stores and long threads that cells share. Each is made when the first cell needs it."""

    def __init__(self, rounds: int) -> None:
        super().__init__()
        self._rounds, self._journals = rounds, dict[int, Page]()
        self._store = cache(lambda kind: None if kind == "memory" else self.enter_context(throwaway(kind)))
        self.start_ups: list[float] = []

    def start_provider(self) -> None:
        command = [sys.executable, BENCHMARKS / "features_provider.py"]
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(process.kill)
        if not (url := process.stdout.readline().strip()):
            raise RuntimeError("The scripted provider did not start.")
        os.environ["FEATURES_PROVIDER"] = url

    @cached_property
    def _folder(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory()))

    @cached_property
    def _temporal(self) -> str:
        return self.enter_context(DevServer()).address

    async def cell(self, case: Case, interface: str) -> str:
        if interface in case.cannot:
            return case.cannot[interface]
        small, large = await self._measure(case, interface)
        too_fast = large / small > TOO_FAST * case.sizes[1] / case.sizes[0]
        return f"{milliseconds(small)} / {milliseconds(large)}{' !' * too_fast}"

    async def _measure(self, case: Case, interface: str) -> list[float]:
        store, temporal = ("postgres", self._temporal) if interface == "worker" else (case.store, "")
        setup = Setup(case.runner, self._store(store), case.streamed, self._folder, temporal)
        threads: dict[int, tuple[str, int]] = {}  # by size: the long thread in use, and its turns

        async def sample(size: int) -> Sample:
            script, thread, turns = case.script(size), None, 0
            if script.turns:
                if case.cold or size not in threads:
                    threads[size] = await self.long_thread(setup.store, script.turns), script.turns
                thread, turns = threads[size]
                threads[size] = thread, turns + 1
            taken = await play(script, thread)
            images = script.size if script.tool == "photos" else script.images
            if taken.answer != script.answer(turns + 1, images, quoted=script.members - 1):
                raise RuntimeError(f"{case.label}, {interface}: a wrong answer to {script}: {taken.answer!r:.500}")
            return taken

        async with INTERFACES[interface](setup) as play:
            if interface != "cli":  # first runs pay for imports and connections, and make a thread warm
                for size in case.sizes if case.script(1).turns else case.sizes[:1]:
                    await sample(size)
            rounds, enough = list[list[Sample]](), time.monotonic() + ENOUGH_SECONDS
            while len(rounds) < self._rounds or (len(rounds) < MOST_ROUNDS and time.monotonic() < enough):
                rounds.append([await sample(size) for size in case.sizes])  # in turns, so that noise hits both
        self.start_ups += [taken.start_up for both in rounds for taken in both if taken.start_up]
        return [median(taken.seconds for taken in samples) for samples in zip(*rounds, strict=True)]

    async def long_thread(self, place: str | None, turns: int) -> str:
        """A new copy of a thread with one call in each turn, which was run once, in memory."""
        if turns not in self._journals:
            model = Scripted(call("add", a=0, b=1000), Script().answer(), repeat=True)
            async with Agent(model, tools=[add]) as agent:
                for _ in range(turns):
                    await agent.run(str(Script(steps=1)), thread="long")
                    model.requests.clear()
                self._journals[turns] = await agent.store.read("long")
        page, store = self._journals[turns], open_store(place)
        await store.append(page.info.replace(id=(thread := uuid4().hex)), page.entries)
        await store.aclose()
        return thread


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.00995 else 0}f}"


async def run(cases: list[str], interfaces: list[str], rounds: int) -> None:
    rows = []
    with Bench(rounds) as bench:
        bench.start_provider()
        for case in map(CASES.__getitem__, cases):
            rows.append([case.label, *[await bench.cell(case, interface) for interface in interfaces]])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    print_table(["Case", *interfaces], rows)
    print(NOTES.format(growth=TOO_FAST - 1))
    if bench.start_ups:
        print(CLI_NOTE.format(start_up=median(bench.start_ups) * 1000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, names in {"--cases": [*CASES], "--interfaces": [*INTERFACES]}.items():
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    asyncio.run(run(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
