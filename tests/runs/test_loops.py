"""Runs on event loops that differ from the usual one, and what a run leaves behind."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from longrein import Agent
from longrein.errors import AuthError
from longrein.testing import Scripted, call
from longrein.threads.alarms import Alarms
from tests.support import eventually, texts


def add(a: int, b: int) -> int:
    return a + b


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
async def test_a_loop_that_starts_its_tasks_eagerly(store):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    helper = Agent(Scripted(call("add", a=1, b=2), "3"), name="helper", tools=[add]).as_tool("helper", "Adds.")
    model, heard, sunk = Scripted([call("helper", request="add"), call("add", a=2, b=2)], "done"), [], []

    async def sink(event):
        sunk.append(event)

    async with Agent(model, tools=[helper, add], store=store, sinks=[sink]) as agent:
        result = await agent.run("go", on_event=heard.append)
    assert (texts(result.messages), heard[-1].type, sunk) == (["go", "", "3", "4", "done"], "run_end", heard)


def test_a_clock_in_whole_milliseconds_does_not_make_the_loop_spin():
    class Rounding(asyncio.SelectorEventLoop):
        """As on uvloop, a timer fires when the clock reads a hair less than the time that it was set for."""

        now, timers = 0.0, 0

        def time(self):
            return self.now

        def call_at(self, when, callback, *args, context=None):
            self.now, self.timers = when - 1e-12, self.timers + 1
            assert self.timers == 1
            return self.call_soon(callback, *args, context=context)

    with contextlib.closing(Rounding()) as loop:
        loop.set_exception_handler(lambda loop, problem: loop.stop())
        Alarms.of(loop).set(loop.stop, loop)
        loop.run_forever()
        assert loop.timers == 1


async def test_a_failed_run_is_freed_though_its_traceback_holds_its_iterator():
    class Context:
        pass

    async def read(context):
        events = aiter(Agent(Scripted(AuthError("Bad key."))).start("go", context=context))
        with contextlib.suppress(AuthError):
            async for _ in events:
                pass
        return weakref.ref(context)

    left = await read(Context())
    await eventually(lambda: gc.collect() >= 0 and left() is None)
