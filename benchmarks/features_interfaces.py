"""The five ways in. Each starts Longrein in a process of its own, and gives each run's answer and CPU seconds."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import aiohttp
import features_app
from features_script import Script
from fleet_workers import Workers

from longrein.runs import Runner

LONGREIN = [sys.executable, "-m", "longrein"]
TOKEN = "a-token-for-this-benchmark-alone"
PAUSED = 3  # the command's exit status


class Setup(NamedTuple):
    runner: str
    store: str | None
    #: Whether the caller reads the run's events as they come.
    streamed: bool
    folder: Path
    temporal: str

    @property
    def target(self) -> str:
        return f"{features_app.__file__}:{self.runner}"

    @property
    def store_option(self) -> list[str]:
        return ["--store", self.store] if self.store else []

    def build(self) -> Runner[Any]:
        runner = features_app.BUILDERS[self.runner]()
        runner.use_store(self.store)
        return runner


class Sample(NamedTuple):
    answer: str
    seconds: float
    #: What the command line spent besides, to start and to exit.
    start_up: float = 0


Play = Callable[[Script, str | None], Awaitable[Sample]]


def prompt_of(script: Script) -> Any:
    return [str(script), *map(features_app.picture, range(script.images))] if script.images else str(script)


async def ask(runner: Runner[Any], streamed: bool, prompt: Any, thread: str | None) -> str:
    if streamed:
        return "".join([event.text async for event in runner.start(prompt, thread=thread) if event.type == "text"])
    result = await runner.run(prompt, thread=thread)
    if result.pending:
        result = await runner.resume(result.thread, approve=[call.id for call in result.pending])
    return result.text


# In the process of the async or the sync column.

_built = cache(Setup.build)
_loop = asyncio.Runner()


def _play_async(setup: Setup, script: Script, thread: str | None) -> Sample:
    async def timed() -> Sample:
        runner, prompt, began = _built(setup), prompt_of(script), time.process_time()
        return Sample(await ask(runner, setup.streamed, prompt, thread), time.process_time() - began)

    return _loop.run(timed())


def _play_sync(setup: Setup, script: Script, thread: str | None) -> Sample:
    runner, prompt, began = _built(setup).sync, prompt_of(script), time.process_time()
    if setup.streamed:
        answer = "".join([event.text for event in runner.start(prompt, thread=thread) if event.type == "text"])
    else:
        result = runner.run(prompt, thread=thread)
        if result.pending:
            result = runner.resume(result.thread, approve=[call.id for call in result.pending])
        answer = result.text
    return Sample(answer, time.process_time() - began)


def _close(setup: Setup) -> None:
    with _loop:
        _loop.run(_built(setup).aclose())


@asynccontextmanager
async def library(play: Callable[..., Sample], setup: Setup) -> AsyncIterator[Play]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        in_process = partial(asyncio.get_running_loop().run_in_executor, process)
        yield partial(in_process, play, setup)
        await in_process(_close, setup)


@asynccontextmanager
async def command_line(setup: Setup) -> AsyncIterator[Play]:
    clock = setup.folder / "clock"

    def command(*arguments: str) -> tuple[int, Sample]:
        line = [*LONGREIN, *arguments, "--agent", setup.target, *setup.store_option]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        environment = os.environ | {"FEATURES_CLOCK": str(clock)}
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
        if done.returncode not in (0, PAUSED):
            raise RuntimeError(done.stderr[-2000:])
        whole, seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, float(clock.read_text())
        return done.returncode, Sample(done.stdout.removesuffix("\n"), seconds, whole - seconds)

    async def play(script: Script, thread: str | None) -> Sample:
        thread = thread or uuid4().hex
        status, first = command("run", str(script), *(["--thread", thread] if setup.store else []))
        if status != PAUSED:
            return first
        _, second = command("threads", "approve", thread, "--all")
        return second._replace(seconds=first.seconds + second.seconds)

    yield play


def clocked(pid: int, answer: Callable[[Script, str | None], Awaitable[str]], tail: float) -> Play:
    """Reads another process's CPU clock, as Linux allows. `tail` is the seconds that it gets to tidy up after a run."""
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock := ctypes.c_int())):
        raise RuntimeError(f"The CPU clock of process {pid} cannot be read.")

    async def play(script: Script, thread: str | None) -> Sample:
        began = time.clock_gettime(clock.value)
        text = await answer(script, thread)
        await asyncio.sleep(tail)
        return Sample(text, time.clock_gettime(clock.value) - began)

    return play


@asynccontextmanager
async def http_server(setup: Setup) -> AsyncIterator[Play]:
    async def answer(script: Script, thread: str | None) -> str:
        images = [{"url": features_app.picture(number).url} for number in range(script.images)]
        body = {"prompt": [str(script), *images] if images else str(script), "thread": thread}
        if setup.streamed:
            lines = (await post("runs", **body, reply="stream")).split("\n")
            events = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
            return "".join(event["text"] for event in events if event["type"] == "text")
        result = json.loads(await post("runs", **body, reply="result"))
        if ids := [call["id"] for call in result.get("pending", ())]:
            result = json.loads(await post(f"threads/{result['thread']}/resume", approve=ids, reply="result"))
        return result["text"] if result["status"] == "completed" else str(result)

    async def post(path: str, **body: object) -> str:
        async with session.post(f"{url}/api/{path}", json=body, raise_for_status=True) as response:
            return await response.text()

    line = [*LONGREIN, "serve", setup.target, "--port", "0", *setup.store_option]
    log, environment = setup.folder / "server.log", os.environ | {"LONGREIN_TOKEN": TOKEN}
    with log.open("wb") as file, subprocess.Popen(line, stdout=file, stderr=file, env=environment) as process:
        try:
            while not (found := re.search(r"(http://127\.0\.0\.1:\d+)\D", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"The server did not start: {log.read_text()}")
                await asyncio.sleep(0.02)
            url = found[1]
            async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
                yield clocked(process.pid, answer, tail=0.005)
        finally:
            process.kill()


@asynccontextmanager
async def worker(setup: Setup) -> AsyncIterator[Play]:
    from longrein.temporal import Temporal, remote

    assert setup.store
    queue = uuid4().hex
    with Workers([setup.target, "--task-queue", queue], setup.temporal, setup.store, setup.folder) as workers:
        pid = await workers.add()
        async with remote(setup.build(), Temporal(setup.temporal, task_queue=queue)) as client:
            yield clocked(pid, lambda script, thread: ask(client, setup.streamed, prompt_of(script), thread), tail=0.03)


INTERFACES = {
    "async": partial(library, _play_async),
    "sync": partial(library, _play_sync),
    "cli": command_line,
    "http": http_server,
    "worker": worker,
}
