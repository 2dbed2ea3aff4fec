"""Many runs at once, mixed with faults and cancels, to show that nothing grows and nothing is printed.

    python benchmarks/soak.py [--runs 100000] [--postgres URL]

The runs (soak_mix.py) go in rounds, in a process with warnings on, against a provider in another (soak_provider.py).
Each round ends with a sample, once its runs are over. The exit status is 1 if a run ends as it should not, if a figure
grows after the warm-up, or if anything reaches that process's stderr.
"""

import argparse
import asyncio
import gc
import logging
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import psutil
import pydantic
from soak_mix import Mix, is_unplanned
from soak_provider import serve

PATIENCE = 90  # seconds, past which a run hangs


class Sample(NamedTuple):
    rss_mb: int
    blocks: int  # of Python's allocator, which has the strings and numbers that the collector does not track
    objects: int
    tasks: int
    threads: int
    descriptors: int


# Which threads the memory store holds is a matter of chance, and so is how far the allocator and the pools were pushed.
# RSS includes what the C allocator has freed and keeps, so `blocks` is the finer test.
SLACK = Sample(rss_mb=24, blocks=8000, objects=2000, tasks=0, threads=12, descriptors=2)


def sample() -> Sample:
    gc.collect()
    blocks = sys.getallocatedblocks()
    objects, process = gc.get_objects(), psutil.Process()
    tasks = sum(type(each) is asyncio.Task for each in objects)  # of every loop, and finished ones too
    descriptors = getattr(process, "num_handles" if sys.platform == "win32" else "num_fds")()
    return Sample(process.memory_info().rss >> 20, blocks, len(objects), tasks, process.num_threads(), descriptors)


def growth(samples: list[Sample], runs: int) -> list[str]:
    """A figure grew if all of its last third is above all of its first third."""
    third = max(1, len(samples) // 3)
    leeway = 1 if runs >= 20_000 else 3  # after a shorter warm-up, bounded tables such as the metrics are still filling
    complaints = []
    for name, slack, values in zip(Sample._fields, SLACK, zip(*samples, strict=True), strict=True):
        early, late = max(values[:third]), min(values[-third:])
        if late > early + leeway * slack:
            complaints.append(f"{name} grew from {early:,} to {late:,}")
    return complaints


def whereabouts(task: "asyncio.Task[Any]") -> str:
    steps = []
    waiting: Any = task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        steps.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
        waiting = waiting.cr_await
    return f"{task.get_name()}, cancelled {task.cancelling()} times: {' > '.join(steps)}"


async def measure(options: argparse.Namespace) -> list[str]:
    places = {"sqlite": str(options.folder / "soak.db")} | ({"postgres": options.postgres} if options.postgres else {})
    keep = min(1000, options.runs // 20)  # the default, unless the warm-up is too short to reach it
    mix = Mix(options.provider, places, options.seed, keep)
    counts: Counter[str] = Counter()
    complaints: list[str] = []
    hung: list[object] = []

    async def play(runs: range) -> Sample:
        numbers = iter(runs)

        async def caller() -> None:
            for number in numbers:
                playing = asyncio.create_task(mix.play(number), name=f"run {number}")
                if not (await asyncio.wait([playing], timeout=PATIENCE))[0]:
                    hung.append(playing)
                    continue
                labels, complaint = playing.result()
                counts.update(labels)
                if complaint:
                    complaints.append(complaint)

        await asyncio.gather(*(caller() for _ in range(options.at_once)))
        deadline = time.monotonic() + PATIENCE
        while mix.busy() and not hung and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if hung or mix.busy():
            print(
                "FAILED: a run hangs. These tasks are left:",
                *map(whereabouts, asyncio.all_tasks()),
                sep="\n",
                flush=True,
            )
            os._exit(1)  # an orderly exit would wait for them
        async with aiohttp.request("DELETE", f"{options.provider}/idle", raise_for_status=True):
            pass
        await asyncio.sleep(0.2)  # for each loop to see them close
        taken = sample()
        print(*(f"{value:>12,}" for value in (runs.stop, *taken)), flush=True)
        return taken

    print(*(f"{name:>12}" for name in ("runs", *Sample._fields)))
    # pydantic caches 16,384 short strings from JSON. Tool arguments alone would take some 50,000 runs to fill that.
    strings = pydantic.TypeAdapter(str)
    for n in range(100_000):
        strings.validate_json(f'"filler {n}"')
    began, warm = time.monotonic(), options.runs // 4
    ends = [warm + (options.runs - warm) * n // (options.samples - 1) for n in range(options.samples)]
    samples = [await play(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)]
    await mix.aclose()

    print(f"\n{options.runs:,} runs in {time.monotonic() - began:.0f} s, with {time.process_time():.0f} s of CPU")
    for group in sorted({label.split()[0] for label in counts}):
        parts = [f"{label.partition(' ')[2]} {n:,}" for label, n in counts.most_common() if label.startswith(group)]
        print(f"{group}: {', '.join(parts)}")
    return complaints + growth(samples, options.runs)


def supervise() -> int:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as sock, tempfile.TemporaryDirectory() as folder:
        provider = multiprocessing.Process(target=serve, args=(sock,))
        provider.start()
        try:
            where = ["--provider", f"http://127.0.0.1:{sock.getsockname()[1]}", "--folder", folder]
            command = [sys.executable, "-W", "always", __file__, *sys.argv[1:], *where]
            measured = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        finally:
            provider.kill()
            provider.join()
    if measured.stderr:
        print(f"FAILED: {len(measured.stderr):,} characters reached stderr:\n{measured.stderr[:20_000]}")
    failed = bool(measured.returncode or measured.stderr)
    print("The soak failed." if failed else "Nothing grew, every run ended as expected, and stderr is empty.")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000, help="the first quarter is the warm-up")
    parser.add_argument("--at-once", type=int, default=200)
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", metavar="URL", help="a scratch database, to use beside memory and SQLite")
    parser.add_argument("--provider", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.provider:
        return supervise()
    logging.basicConfig()
    logging.root.handlers[0].addFilter(is_unplanned)
    complaints = asyncio.run(measure(options))
    for complaint in complaints[-30:]:
        print(f"FAILED: {complaint}")
    if len(complaints) > 30:
        print(f"FAILED: and {len(complaints) - 30:,} more")
    return bool(complaints)


if __name__ == "__main__":
    sys.exit(main())
