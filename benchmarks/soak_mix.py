"""The runs of the soak: what each seeded case does, and how it may end."""

import asyncio
import contextlib
import logging
import random
import re
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from soak_provider import Script

from longrein import Agent, Result, Runner, Team, tool
from longrein.errors import LongreinError
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses
from longrein.threads import MemoryStore

CALLING_THREADS = 24
PROTOCOLS = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic}
ERRORS = {
    "400": "BadRequestError",
    "429": "RateLimitError",
    "500": "ProviderError",
    "event": "ProviderError",
    "cut": "NetworkError",
    "stall": "ModelTimeout",
}


async def quick(request: str) -> str:
    return request * 20


def blocking(request: str) -> str:
    return request


async def failing(request: str) -> str:
    raise RuntimeError(request)


def blocking_failing(request: str) -> str:
    raise RuntimeError(request)


@tool(timeout=0.01)
async def slow(request: str) -> None:
    await asyncio.Event().wait()


@tool(timeout=0.005)
def blocking_slow(request: str) -> None:
    time.sleep(0.02)


@tool(approval=True)
async def guarded(request: str) -> str:
    return "Done."


async def endless(request: str) -> None:
    await asyncio.Event().wait()


COMMON = {"quick": 10, "blocking": 5, "failing": 1, "blocking_failing": 1, "slow": 1, "blocking_slow": 1}
TOOLS: list[Any] = [quick, blocking, failing, blocking_failing, slow, blocking_slow, guarded, endless]


def is_unplanned(record: logging.LogRecord) -> bool:
    """Longrein logs failures that no caller gets. Those that the soak causes stay off stderr, and no others."""
    text = record.getMessage()
    if re.match(r"(The run on thread|The delegation to|Member) \S+ failed: ", text) and isinstance(record.args, tuple):
        return type(record.args[-1]).__name__ not in {*ERRORS.values(), "TeamError"}
    return not re.match(r"Tool (blocking_)?(failing raised|slow timed out)", text)


@dataclass
class Case:
    runner: Runner[Any]
    script: Script
    dice: random.Random
    blocking_callers: ThreadPoolExecutor

    def moment(self) -> float:
        """Seconds until a cancel. The spread is wide, so that some land at each point of a run on any machine."""
        return 0.5 * self.dice.random() ** 3

    async def in_thread(self, work: Callable[[], Result[Any]]) -> Result[Any]:
        return await asyncio.get_running_loop().run_in_executor(self.blocking_callers, work)


# The ways to drive a run. Those that give up its result return a word in its place.
Driver = Callable[[Case], Awaitable[Result[Any] | str]]


async def awaited(case: Case) -> Result[Any]:
    return await case.runner.run(case.script.prompt)


async def iterated(case: Case) -> Result[Any]:
    run = case.runner.start(case.script.prompt)
    async for _ in run:
        pass
    return await run


async def listened(case: Case) -> Result[Any]:
    return await case.runner.run(case.script.prompt, on_event=lambda event: None, key=str(case.script.number))


async def named_and_deleted(case: Case) -> Result[Any]:
    thread = f"thread-{case.script.number}"
    try:
        await case.runner.run(case.script.prompt, thread=thread, user=thread)
        return await case.runner.run(case.script.prompt, thread=thread, user=thread)
    finally:
        await case.runner.delete(thread)


async def sync_run(case: Case) -> Result[Any]:
    return await case.in_thread(lambda: case.runner.sync.run(case.script.prompt))


async def sync_iterated(case: Case) -> Result[Any]:
    def work() -> Result[Any]:
        run = case.runner.sync.start(case.script.prompt)
        list(run)
        return run.result()

    return await case.in_thread(work)


async def own_loop(case: Case) -> Result[Any]:
    return await case.in_thread(lambda: asyncio.run(iterated(case)))


async def run_cancel(case: Case) -> Result[Any]:
    run = case.runner.start(case.script.prompt)
    await asyncio.sleep(case.moment())
    await run.cancel("soak", grace=case.dice.choice([0, 0.02]))
    return await run


async def sync_cancel(case: Case) -> Result[Any]:
    def work() -> Result[Any]:
        run = case.runner.sync.start(case.script.prompt)
        time.sleep(case.moment() / 4)
        run.cancel("soak", grace=0)
        return run.result()

    return await case.in_thread(work)


async def task_cancel(case: Case) -> Result[Any] | str:
    task = asyncio.create_task(case.dice.choice([awaited, iterated])(case))
    await asyncio.wait([task], timeout=case.moment())
    task.cancel()
    await asyncio.wait([task])
    return "cancelled" if task.cancelled() else task.result()


async def timeout(case: Case) -> Result[Any] | str:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(case.moment()):
            return await case.dice.choice([awaited, iterated])(case)
    return "cancelled"


async def abandoned(case: Case) -> str:
    async for event in case.runner.start(case.script.prompt):
        if event.type == "step_start":
            break
    return "left"


async def unawaited(case: Case) -> str:
    case.runner.start(case.script.prompt)
    return "left"


WAITING: dict[Driver, int] = {awaited: 40, iterated: 24, listened: 5, named_and_deleted: 2}
BLOCKING: dict[Driver, int] = {sync_run: 4, sync_iterated: 2, own_loop: 1}
CANCELLING: dict[Driver, int] = {run_cancel: 6, sync_cancel: 1, task_cancel: 4, timeout: 4}
LEAVING: dict[Driver, int] = {abandoned: 3, unawaited: 3}
DRIVERS = WAITING | BLOCKING | CANCELLING | LEAVING
MAY_PAUSE = {awaited, iterated, sync_run, run_cancel}  # a store keeps a paused thread until someone decides


def pick(dice: random.Random, weights: dict[Any, int]) -> Any:
    return dice.choices(list(weights), list(weights.values()))[0]


class Mix:
    def __init__(self, url: str, places: dict[str, str], seed: int, keep: int) -> None:
        self.url, self.seed = url, seed
        # The default store, shared so that it reaches its bound during the warm-up.
        self.stores: dict[str, Any] = {"memory": MemoryStore(keep=keep), **places}
        self.blocking_callers = ThreadPoolExecutor(CALLING_THREADS)
        all_started = threading.Barrier(CALLING_THREADS)  # or the soak's own threads would read as growth
        list(self.blocking_callers.map(lambda _: all_started.wait(), range(CALLING_THREADS)))
        self.runners = {
            (kind, protocol, store): self.build(kind, protocol, self.stores[store])
            for kind in ("agent", "impatient", "team")
            for protocol in PROTOCOLS
            for store in self.stores
        }

    def build(self, kind: str, protocol: str, store: Any) -> Runner[Any]:
        patience = 0.1 if kind == "impatient" else 300
        model = PROTOCOLS[protocol]("soak", base_url=self.url, api_key="soak-key", retries=1, timeout=patience)
        if kind == "team":
            return Team(model, tools=TOOLS, store=store)
        child = Agent(model, name="child", tools=TOOLS)
        return Agent(model, tools=[*TOOLS, child.as_tool("delegate", "Asks another agent.")], store=store)

    def busy(self) -> bool:
        return any(runner.concurrency()["runs"]["active"] for runner in self.runners.values())

    async def play(self, number: int) -> tuple[list[str], str | None]:
        """Returns what to count the run under, and a complaint if it ended as it should not."""
        dice = random.Random(f"{self.seed} {number}")
        driver, protocol = pick(dice, DRIVERS), dice.choice(list(PROTOCOLS))
        store = pick(dice, dict.fromkeys(self.stores, 1) | {"memory": 3})
        kind = pick(dice, {"agent": 92, "team": 3, "impatient": 2, "short-lived": 0 if driver in LEAVING else 3})
        calls = [pick(dice, COMMON) for _ in range(pick(dice, {0: 4, 1: 4, 3: 1}))]
        if kind != "team" and dice.random() < 0.05:
            calls.append("delegate")
        if driver in MAY_PAUSE and dice.random() < 0.06:
            calls.append("guarded")
        fault = dice.choice(["400", "429", "500", "event", "cut"]) if dice.random() < 0.12 else ""
        lasting = fault == "400" or dice.random() < 0.3
        late = bool(calls) and dice.random() < 0.5
        expected = {"completed"}
        if kind == "impatient":
            fault, lasting, late = "stall", True, False
        if fault and lasting:
            expected = {"TeamError" if kind == "team" and late else ERRORS[fault]}
        if driver in CANCELLING:
            expected.add("cancelled")
            if not fault and dice.random() < 0.5:  # nothing but the cancel can end these
                calls, fault = dice.choice([([*calls, "endless"], ""), (calls, "stall")])
                lasting, expected = True, {"cancelled"}
                calls = [name for name in calls if name != "guarded"]
                late = late and bool(calls)
        if driver in LEAVING:
            expected = {"left"}

        if kind == "short-lived":  # built for one run, and never closed
            runner = self.build(kind, protocol, None if store == "memory" else self.stores[store])
        else:
            runner = self.runners[kind, protocol, store]
        case = Case(runner, Script(number, tuple(calls), fault, lasting, late), dice, self.blocking_callers)
        try:
            outcome = detail = await finish(case, await driver(case))
        except LongreinError as error:
            outcome, detail = type(error).__name__, repr(error)
        labels = [f"outcome {outcome}", f"driver {driver.__name__}", f"runner {kind}", f"protocol {protocol}"]
        labels += [f"store {store}", f"fault {fault or 'none'}", *(f"tool {name}" for name in set(calls))]
        return labels, None if outcome in expected else f"{case.script.prompt} {labels[1:5]}: {detail}"

    async def aclose(self) -> None:
        self.blocking_callers.shutdown()
        for runner in self.runners.values():
            await runner.aclose()


async def finish(case: Case, result: Result[Any] | str) -> str:
    if isinstance(result, str):
        return result
    while result.status == "paused":
        edit = {pending.id: {"request": "edited"} for pending in result.pending}
        decision: Any = case.dice.choice([{"approve": result.pending}, {"deny": result.pending}, {"edit": edit}])
        result = await case.runner.resume(result.thread, **decision)
    if result.status == "completed" and result.output != case.script.answer:
        return "wrong answer"
    return result.status
