import asyncio
import contextlib
import time

import pytest

from longrein import Agent, RunContext, ToolError, tool
from longrein.errors import NotCompleted, Released
from longrein.models import OpenAIChat
from longrein.testing import Scripted, call
from tests.servers import Server, chat_reply, chunk, stream
from tests.support import Latch, outcomes, texts, until


def quick() -> str:
    return "quick result"


async def test_a_cancel_closes_the_stream_and_the_next_turn_knows_what_was_said(store):
    words = [chunk(f"w{n} ") for n in range(10)]
    async with Server(stream(*words, then="hang"), chat_reply("You stopped me.")) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url, api_key="k"), store=store)
        run = agent.start("Talk.", thread="t")
        seen = "".join(event.text for event in await until(run, "text", 10))
        await run.cancel("too long")
        await server.client_left.wait()
        result = await run
        assert (result.status, result.text, result.reason) == ("cancelled", seen, "too long")
        with pytest.raises(NotCompleted, match="too long"):
            _ = result.output
        assert [event.reason for event in await until(run, "cancelled")] == ["too long"]
        await Agent(agent.model, store=store).run("What happened?", thread="t")
    sent = server.body["messages"]
    assert (sent[1]["role"], sent[1]["content"]) == ("assistant", seen)
    assert "cancelled at this point. Reason: too long" in str(sent[2:])


async def test_a_finished_result_stays_and_a_tool_cut_short_has_an_unknown_outcome(store):
    model = Scripted([call("quick"), call("wait")], "ok")
    agent = Agent(model, tools=[quick, Latch().wait], store=store)
    run = agent.start("go", thread="t")
    await until(run, "tool_result")
    await run.cancel(grace=0.01)
    await agent.run("What happened?", thread="t")
    seen = model.requests[1].messages
    assert (outcomes(seen), seen[2].text) == (["ok", "unknown"], "quick result")
    assert "outcome unknown" in seen[3].text


async def test_started_tools_get_their_grace_and_can_see_the_cancel(store):
    def careful(ctx: RunContext) -> str:
        while not ctx.cancelled:
            time.sleep(0.001)
        return "tidied up"

    model = Scripted([call("careful"), call("careful")])
    agent = Agent(model, tools=[careful], store=store)
    run = agent.start("go", thread="t")
    await until(run, "tool_start")
    assert await agent.cancel("t", grace=60) == "stopped"
    assert texts((await run).messages[2:4]) == ["tidied up"] * 2
    assert len(model.requests) == 1


async def test_no_tool_starts_after_a_cancel_is_posted(store):
    latch = Latch()

    async def cancel_then_call(request):
        assert await asyncio.to_thread(Agent(Scripted(), store=store).sync.cancel, "t", wait=False) == "stopping"
        return call("wait")

    result = await Agent(Scripted(cancel_then_call), tools=[latch.wait], store=store).run("go", thread="t")
    assert (result.status, latch.calls) == ("cancelled", 0)


async def test_a_second_cancel_can_shorten_the_grace_and_the_first_reason_stands():
    latch = Latch()
    agent = Agent(Scripted(call("wait")), tools=[latch.wait])
    run = agent.start("go", thread="t")
    await latch.entered.wait()
    assert await agent.cancel("t", "first", grace=600, wait=False) == "stopping"
    await run.cancel("second", grace=0)
    assert (await run).reason == "first"


async def test_a_tool_that_ignores_the_cancel_is_left_behind():
    release = asyncio.Event()

    async def stubborn() -> str:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await release.wait()
        return "late"

    agent = Agent(Scripted(call("stubborn"), "ok"), tools=[stubborn])
    run = agent.start("go", thread="t")
    await until(run, "tool_start")
    await run.cancel(grace=0)
    release.set()
    assert outcomes((await agent.run("and?", thread="t")).messages) == ["unknown"]


@pytest.mark.parametrize("how", ["run", "await", "iterate"])
async def test_cancelling_the_caller_cancels_the_run_and_still_propagates(store, how):
    latch = Latch()
    agent = Agent(Scripted(["Starting.", call("wait")]), tools=[latch.wait], store=store)

    async def caller():
        if how == "iterate":
            return [event async for event in agent.start("go", thread="t")]
        return await (agent.run if how == "run" else agent.start)("go", thread="t")

    task = asyncio.create_task(caller())
    await latch.entered.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await agent.status("t")).status == "cancelled"
    assert outcomes(await agent.history("t")) == ["unknown"]


@pytest.mark.parametrize("how", ["cancel", "timeout", "break"])
async def test_a_cancel_in_the_body_of_the_loop_over_events_cancels_the_run_too(how):
    latch, inside = Latch(), asyncio.Event()
    run = Agent(Scripted(call("wait"), "ok"), tools=[latch.wait]).start("go")

    async def reader():
        async with asyncio.timeout(None) as timeout:
            async for event in run:
                if event.type == "tool_start":
                    inside.set()
                    if how == "break":
                        break
                    timeout.reschedule(0 if how == "timeout" else None)
                    await asyncio.Event().wait()

    task = asyncio.create_task(reader())
    await inside.wait()
    if how == "cancel":
        task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    if how == "break":
        latch.opened.set()
    assert (await run).status == ("completed" if how == "break" else "cancelled")


async def test_a_timeout_around_a_run_is_a_timeout_error():
    agent = Agent(Scripted(call("wait")), tools=[Latch().wait])
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.02):
            await agent.run("go", thread="t")
    assert (await agent.status("t")).status == "cancelled"


async def test_a_run_cancelled_at_once_keeps_its_prompt(store):
    model = Scripted()
    agent = Agent(model, store=store)
    await agent.start("first", thread="a").cancel()
    agent.start("second", thread="b")
    assert await agent.cancel("b") == "stopped"
    assert [(await agent.history(thread))[0].text for thread in "ab"] == ["first", "second"]


async def test_cancel_is_idempotent_and_never_hits_a_later_run(store):
    latch = Latch()
    agent, elsewhere = (
        Agent(Scripted(call("wait"), call("wait"), "done"), tools=[latch.wait], store=store) for _ in "ab"
    )
    first = agent.start("one", thread="t")
    await latch.entered.wait()
    second = agent.start("two", thread="t")
    # The long grace keeps the first run going until every one of these has found it.
    assert await asyncio.gather(*(elsewhere.cancel("t", grace=600, wait=False) for _ in range(3))) == ["stopping"] * 3
    assert await elsewhere.cancel("t", grace=0) == "stopped"
    await until(second, "tool_start")
    await first.cancel(grace=0)
    latch.opened.set()
    assert [(await first).status, (await second).status] == ["cancelled", "completed"]
    assert [await agent.cancel("t"), await agent.cancel("no such thread")] == ["not_running"] * 2


async def test_resume_after_a_cancel_repeats_only_what_is_idempotent(store):
    safe, risky = Latch(), Latch()
    tools = [tool(safe.wait, name="safe", idempotent=True), tool(risky.wait, name="risky")]
    agent = Agent(Scripted([call("safe"), call("risky")], "done"), tools=tools, store=store)
    agent.start("go", thread="t")
    await risky.entered.wait()
    await Agent(Scripted(), store=store).cancel("t", grace=0)
    safe.opened.set()
    result = await agent.resume("t")
    assert (outcomes(result.messages), safe.calls, risky.calls) == (["ok", "unknown"], 2, 1)


@pytest.mark.parametrize("timeout", [None, 0.01], ids=["resumed", "timed out"])
async def test_a_failed_second_try_leaves_the_outcome_unknown(timeout):
    latch = Latch()

    @tool(idempotent=True, timeout=timeout)
    async def pay() -> str:
        if latch.calls:
            raise ToolError("In progress.")
        return await latch.wait()

    agent = Agent(Scripted(call("pay"), "done"), tools=[pay])
    run = agent.start("go", thread="t")
    await latch.entered.wait()
    if timeout is None:
        await run.cancel(grace=0)
    result = (await agent.resume("t")).messages[2]
    assert (result.outcome, result.text.splitlines()[1]) == ("unknown", "Error: In progress.")


async def test_a_cancel_that_the_model_swallows_is_repeated(monkeypatch):
    monkeypatch.setattr("longrein.runs.interrupts.REPEAT_SECONDS", 0.01)
    latch = Latch()

    async def stubborn(messages):
        for _ in range(2):
            with contextlib.suppress(asyncio.CancelledError):
                await latch.wait()
        return await latch.wait()

    run = Agent(stubborn).start("go")
    await latch.entered.wait()
    async with asyncio.timeout(20):
        await run.cancel()
    assert ((await run).status, latch.calls) == ("cancelled", 3)


async def test_a_tool_can_cancel_its_own_run():
    async def give_up(ctx: RunContext) -> str:
        return await agent.cancel(ctx.thread, "enough")

    agent = Agent(Scripted(call("give_up")), tools=[give_up])
    result = await agent.run("go")
    assert (result.status, result.messages[2].text) == ("cancelled", "stopping")


def test_a_run_left_going_when_its_loop_ends_keeps_its_text(place):
    agent = Agent(Scripted("word " * 1000, delay=0.001), store=place)

    async def main():
        return await until(agent.start("Talk.", thread="t"), "text", 3)

    seen = "".join(event.text for event in asyncio.run(main()))
    assert agent.sync.status("t").status == "cancelled"
    assert agent.sync.history("t")[1].text.startswith(seen)


async def test_a_released_run_finishes_its_tool_and_is_recovered_elsewhere_at_once(store):
    async def work(ctx: RunContext) -> str:
        return f"{await latch.wait()}, cancelled={ctx.cancelled}"

    def parent(reply, childs_reply):
        child = Agent(Scripted(childs_reply), tools=[work])
        return Agent(Scripted(reply), tools=[child.as_tool("ask", "Asks.")], store=store)

    latch, first = Latch(), parent(call("ask", request="go"), call("work"))
    run = first.start("go", thread="t")
    await latch.entered.wait()
    releasing = asyncio.create_task(first.release(grace=60))
    await asyncio.sleep(0.01)
    latch.opened.set()
    await releasing
    with pytest.raises(Released):
        await run
    (child,) = await first.threads(parent="t", status="crashed")
    assert [info.id for info in await first.threads(status="crashed")] == ["t"]
    assert (await parent("done", "child done").recover("t")).output == "done"
    assert texts((await first.history(child.id))[2:]) == ["opened, cancelled=False", "child done"]


async def test_recover_does_not_revive_a_cancelled_run():
    agent = Agent(Scripted())
    await agent.start("go", thread="t").cancel()
    assert ((await agent.recover("t")).status, agent.model.requests) == ("cancelled", [])
