"""Where approvals, forks, cancels, deletes and nesting meet."""

import asyncio
import contextlib
import math

import pytest

from longrein import Agent, Breakpoint, Interceptor, Limits, LongreinError, RunContext, Runner, ToolError, tool
from longrein.errors import ThreadError, ThreadNotFound, UsageError
from longrein.testing import Scripted, call
from tests.support import Latch


class Shop:
    def __init__(self, store=None):
        self.store, self.done = store, []

    def email(self) -> str:
        self.done.append("email")
        return "sent"

    def refund(self, amount: int) -> str:
        self.done.append(amount)
        return f"refunded {amount}"

    def agent(self, approval=True, **options):
        def think(request):
            return "done" if len(request.messages) > 1 else [call("email"), call("refund", amount=10)]

        tools = [self.email, tool(self.refund, approval=approval)]
        return Agent(Scripted(think, repeat=True), tools=tools, store=self.store, **options)


def boss(*tools, calls=("ask",), **options):
    def think(request):
        if len(request.messages) > 1:
            return request.messages[-1].text
        return [call(name, request="do it") for name in calls]

    return Agent(Scripted(think, repeat=True), name="boss", tools=tools, **options)


async def test_a_fork_does_not_spend_one_approval_twice(store):
    agent = (shop := Shop(store)).agent()
    paused = await agent.run("go", thread="t", user="ann")
    await agent.resume("t", approve=paused.pending, by="finance")
    (seq,) = [event.seq async for event in agent.events("t", user="ann") if event.type == "decided"]
    await agent.resume(await agent.fork("t", at=seq, user="ann"), user="ann")
    assert shop.done == ["email", 10]


async def test_an_approval_that_says_false_does_not_approve():
    agent = (shop := Shop()).agent()
    (pending,) = (await agent.run("go", thread="t")).pending
    with pytest.raises(UsageError):
        await agent.resume("t", approve={pending.id: False})
    assert shop.done == ["email"]


async def test_a_decider_who_is_not_text_does_not_damage_the_thread(store):
    shop = Shop(store)
    paused = await shop.agent().run("go", thread="t")
    with pytest.raises(UsageError):
        await shop.agent().resume("t", approve=paused.pending, by=42)
    assert (await Runner(store=store).history("t"))[0].text == "go"


async def test_an_odd_cancel_does_not_damage_the_thread(store):
    latch = Latch()
    run = Agent(Scripted(call("wait"), "done"), tools=[latch.wait], store=store).start("go", thread="t")
    await latch.entered.wait()
    with pytest.raises(UsageError):
        await Runner(store=store).cancel("t", None, wait=False)
    await Runner(store=store).cancel("t", wait=False, grace=math.inf)
    latch.opened.set()
    assert ((await run).status, (await Runner(store=store).history("t"))[2].text) == ("cancelled", "opened")


async def test_an_interceptors_odd_result_does_not_damage_the_thread(store):
    def look() -> dict:
        return {"card": 4242}

    redact = Interceptor("after_tool", lambda result, ctx: result.replace(content={"card": None}))
    agent = Agent(Scripted(call("look"), "done"), tools=[look], interceptors=[redact], store=store)
    with pytest.raises(UsageError, match="cannot be stored"):
        await agent.run("go", thread="t")
    assert (await Runner(store=store).history("t"))[0].text == "go"


async def test_a_guard_sees_nested_arguments_as_the_tool_will():
    deleted = []

    def remove(ids: list[int]) -> str:
        deleted.extend(ids)
        return "gone"

    def guard(call, ctx):
        if 1 in call.args["ids"]:
            raise ToolError("Account 1 is protected.")

    model = Scripted(call("remove", ids=["1"]), "done")
    await Agent(model, tools=[remove], interceptors=[Interceptor("before_tool", guard)]).run("go")
    assert deleted == []


async def test_a_thread_does_not_inherit_the_user_of_a_deleted_one(store):
    agent = Agent(Scripted("ok", repeat=True), store=store)
    await agent.run("hello", thread="t", user="ann")
    await Runner(store=store).delete("t")
    await agent.run("the operator's secret", thread="t")
    assert (await agent.status("t")).user is None


async def test_a_deleted_child_is_not_begun_again(store):
    shop = Shop()
    agent = boss(shop.agent().as_tool("ask", "Asks."), store=store)
    paused = await agent.run("go", thread="t")
    (child,) = await agent.threads(parent="t")
    with pytest.raises(UsageError):
        await agent.delete(child.id)
    await agent.resume("t", approve=paused.pending)
    assert shop.done.count("email") == 1


async def test_a_childs_undecided_call_stays_pending_where_its_tool_is_missing(store):
    def pay(request: str) -> str:
        return "paid"

    pay, ask = tool(pay, approval=True), Shop().agent().as_tool("ask", "Asks.")
    mine, childs = (await boss(pay, ask, calls=("pay", "ask"), store=store).run("go", thread="t")).pending
    with pytest.raises(UsageError, match="no longer has the tool 'ask'"):
        await boss(pay, store=store).resume("t", approve=mine)
    assert (await Runner(store=store).status("t")).pending == (mine, childs)


async def test_a_cancel_stops_a_run_that_was_just_started_on_a_paused_thread(store):
    agent = Shop(store).agent()
    await agent.run("go", thread="t")
    run = agent.start("never mind", thread="t", if_paused="deny")
    assert await agent.cancel("t") == "stopped"
    assert (await run).status == "cancelled"


async def test_leaving_its_block_cancels_the_run():
    run = Agent(Scripted("word " * 10_000, delay=0.01)).start("go")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.02), run:
            async for _ in run:
                await asyncio.sleep(1)  # such as a send to a slow client
    assert (await run).status == "cancelled"


async def test_a_cancel_and_resume_does_not_get_past_a_pausing_breakpoint():
    latch, shop = Latch(), Shop()

    async def risky(shot):
        await latch.wait()
        return bool(shot.value.calls)

    agent = shop.agent(approval=False, breakpoints=[Breakpoint("after_model", when=risky, pause=True)])
    run = agent.start("go", thread="t")
    await latch.entered.wait()
    await run.cancel()
    latch.opened.set()
    assert ((await agent.resume("t")).status, shop.done) == ("paused", [])


async def test_a_run_cancelled_at_once_still_pauses_at_its_start_when_resumed():
    agent = Agent(Scripted("done"), breakpoints=[Breakpoint("run_start", pause=True)])
    await agent.start("go", thread="t").cancel()
    assert (await agent.resume("t")).status == "paused"


async def test_a_tool_can_run_its_own_agent_with_one_tool_slot():
    async def research() -> str:
        return (await agent.run("inner")).text

    def look() -> str:
        return "seen"

    def think(request):
        return (
            "done" if len(request.messages) > 1 else call("look" if request.messages[0].text == "inner" else "research")
        )

    agent = Agent(Scripted(think, repeat=True), tools=[research, look], limits=Limits(concurrent_tools=1))
    assert (await agent.run("outer")).output == "done"


async def test_agents_that_delegate_to_each_other_do_not_deadlock_on_run_slots():
    async def think(request):
        await asyncio.sleep(0.01)
        return call("ask", request="inner") if request.messages[-1].text == "outer" else "done"

    a, b = (Agent(Scripted(think, repeat=True), name=name, limits=Limits(concurrent_runs=1)) for name in "ab")
    a.tools.add(b.as_tool("ask", "Asks."))
    b.tools.add(a.as_tool("ask", "Asks."))
    assert [result.output for result in await asyncio.gather(a.run("outer"), b.run("outer"))] == ["done"] * 2


async def test_a_cached_delegation_to_itself_reaches_the_depth_limit():
    agent = boss()
    agent.tools.add(agent.as_tool("ask", "Asks.", cache=True))
    with pytest.raises(LongreinError):
        await agent.run("go")


async def test_a_tool_cannot_delete_its_own_thread(store):
    async def forget_me(ctx: RunContext) -> str:
        await agent.delete(ctx.thread)
        return "forgotten"

    agent = Agent(Scripted(call("forget_me"), "done"), tools=[forget_me], store=store)
    assert "Delete it afterwards" in (await agent.run("my secret", thread="t")).messages[2].text


async def test_a_deleted_fork_does_not_start_again():
    agent = Agent(Scripted("ok", repeat=True))
    copy = await agent.fork((await agent.run("go")).thread)
    await agent.delete(copy)
    with pytest.raises(ThreadNotFound):
        await agent.run("more", thread=copy)


async def test_a_call_id_that_is_used_again_does_not_reuse_its_approval():
    shop, steps = Shop(), iter([10, 9999])

    def same_id(reply, ctx):
        return reply.replace(calls=tuple(each.replace(id="refund-1") for each in reply.calls))

    model = Scripted(*(call("refund", amount=amount) for amount in steps), "done")
    agent = Agent(model, tools=[tool(shop.refund, approval=True)], interceptors=[Interceptor("after_model", same_id)])
    paused = await agent.run("go", thread="t")
    result = await agent.resume("t", approve=paused.pending)
    assert (result.status, shop.done) == ("paused", [10])


async def test_delete_with_a_message_waiting_leaves_nothing(store):
    latch = Latch()
    child = Agent(Scripted(call("wait"), "done", repeat=True), tools=[latch.wait])

    def think(request):
        return call("ask", request="secret") if request.messages[-1].role == "user" else "done"

    agent = Agent(Scripted(think, repeat=True), tools=[child.as_tool("ask", "Asks.")], store=store)
    runs = [agent.start(text, thread="t") for text in ("one", "two")]
    await latch.entered.wait()
    assert await agent.delete("t")
    latch.opened.set()
    await asyncio.gather(*(run.result() for run in runs), return_exceptions=True)
    assert (await agent.threads(), await agent.threads(parent="t")) == ([], [])


async def test_a_guard_that_is_added_during_a_pause_holds():
    def frozen(call, ctx):
        raise ToolError("Refunds are frozen.")

    agent = (shop := Shop()).agent()
    paused = await agent.run("go", thread="t")
    agent.interceptors.add(Interceptor("before_tool", frozen))
    await agent.resume("t", approve=paused.pending)
    assert shop.done == ["email"]


async def test_a_cancel_stops_a_resume_that_was_just_begun(store):
    agent = Agent(Scripted("done"), breakpoints=[Breakpoint("completion", pause=True)], store=store)
    await agent.run("go", thread="t")
    run = agent.resume("t")
    assert await agent.cancel("t") == "stopped"
    await run
    assert (await agent.status("t")).status == "cancelled"


async def test_a_model_that_numbers_its_calls_from_zero_does_not_reuse_an_approval():
    shop = Shop()

    class Mine(Scripted):
        async def reply(self, request, listener):
            reply = await super().reply(request, listener)
            return reply.replace(calls=tuple(each.replace(id="call_0") for each in reply.calls))

    model = Mine(call("refund", amount=10), call("refund", amount=9999), "done")
    agent = Agent(model, tools=[tool(shop.refund, approval=True)])
    result = await agent.resume("t", approve=(await agent.run("go", thread="t")).pending)
    assert (result.status, shop.done) == ("paused", [10])


async def test_a_misspelt_keyword_gets_the_right_one():
    with pytest.raises(UsageError, match=r"Agent has no option 'instruction'.+Did you mean instructions="):
        Agent(Scripted(), instruction="Be brief.")
    with pytest.raises(UsageError, match=r"A run has no option 'thread_id'.+Did you mean thread="):
        await Agent(Scripted()).run("go", thread_id="t")


async def test_a_start_can_refuse_to_take_over_another_runners_thread(store):
    first, second = (Agent(Scripted("ok", repeat=True), name=name, store=store) for name in ("first", "second"))
    await first.run("go", thread="t", take_over=False)
    with pytest.raises(ThreadError, match="belongs to 'first'"):
        await second.run("go", thread="t", take_over=False)
    assert len((await second.run("go", thread="t")).messages) == 4
    with pytest.raises(ThreadError, match="belongs to 'second'"):
        await first.run("go", thread="t", take_over=False)
