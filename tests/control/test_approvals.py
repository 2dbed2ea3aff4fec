import asyncio
import io

import pydantic
import pytest

from longrein import Agent, Interceptor, Paused, Runner, ToolError, tool
from longrein.errors import UsageError
from longrein.testing import Scripted, call
from tests.support import Latch, outcomes, texts


class Shop:
    def __init__(self, store=None):
        self.store, self.done = store, []

    def look(self) -> str:
        self.done.append("look")
        return "seen"

    def refund(self, amount: int) -> str:
        self.done.append(amount)
        return f"refunded {amount}"

    def agent(self, *amounts, approval=True, **options):
        """Each call makes another object, as another process would."""

        def think(request):
            if len(request.messages) > 1:
                return "done"
            return [call("look"), *(call("refund", amount=amount) for amount in amounts or [10])]

        tools = [self.look, tool(self.refund, approval=approval)]
        return Agent(Scripted(think, repeat=True), tools=tools, store=self.store, **options)


@pytest.fixture
def shop(store):
    return Shop(store)


async def test_a_call_pauses_the_run_and_is_approved_elsewhere(shop):
    tasks = asyncio.all_tasks()
    result = await shop.agent().run("go", thread="t")
    assert (result.status, [(call.name, call.args) for call in result.pending]) == (
        "paused",
        [("refund", {"amount": 10})],
    )
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == tasks
    with pytest.raises(Paused) as raised:
        _ = result.output
    assert (raised.value.thread, raised.value.pending) == ("t", result.pending)
    assert [info.id for info in await Runner(store=shop.store).threads(status="paused")] == ["t"]

    result = await shop.agent().resume("t", approve=[call.id for call in result.pending], by="ops")
    assert (texts(result.messages[2:]), shop.done) == (["seen", "refunded 10", "done"], ["look", 10])
    assert [(e.approved, e.by) async for e in shop.agent().events("t") if e.type == "decided"] == [(True, "ops")]


async def test_each_decision_binds_to_one_call_and_the_rest_stay_pending(shop):
    first, second, third = (await shop.agent(1, 2, 3).run("go", thread="t")).pending
    result = await shop.agent().resume("t", deny={first.id: "too small"}, edit={third.id: {"amount": 30}})
    assert (result.pending, shop.done) == ((second,), ["look", 30])
    assert (await shop.agent().resume("t")).pending == (second,)
    result = await shop.agent().resume("t", approve=second)
    assert outcomes(result.messages) == ["ok", "denied", "ok", "ok"]
    assert "too small" in result.messages[3].text


async def test_approval_can_depend_on_the_validated_arguments():
    shop = Shop()
    result = await shop.agent("500", 5, approval=lambda args: args["amount"] > 100).run("go")
    assert ([call.args for call in result.pending], sorted(map(str, shop.done))) == ([{"amount": 500}], ["5", "look"])
    assert (await shop.agent(approval=lambda args: args["typo"]).run("go")).status == "paused"


async def test_people_who_approve_at_once_run_the_tool_once(shop):
    pending = (await shop.agent().run("go", thread="t")).pending
    results = await asyncio.gather(*(shop.agent().resume("t", approve=pending, by=name) for name in "abcd"))
    assert ({result.output for result in results}, shop.done) == ({"done"}, ["look", 10])
    with pytest.raises(UsageError, match="already approved by"):
        await shop.agent().resume("t", deny=pending)


async def test_people_who_approve_different_calls_at_once_are_both_heard(shop):
    pending = (await shop.agent(1, 2).run("go", thread="t")).pending
    await asyncio.gather(*(shop.agent().resume("t", approve=call) for call in pending))
    assert ((await shop.agent().status("t")).status, sorted(shop.done[1:])) == ("completed", [1, 2])


async def test_a_resume_that_cannot_work_changes_nothing(shop):
    agent = shop.agent()
    (pending,) = (await agent.run("go", thread="t")).pending
    before, toolless = await agent.status("t"), Agent(Scripted("fine"), store=shop.store)
    for attempt, complaint in (
        (lambda: agent.resume("t", approve=["typo"]), "not pending"),
        (lambda: agent.resume("t", approve=True), "ids of pending calls"),
        (lambda: agent.resume("t", approve=pending, deny=pending), "both"),
        (lambda: agent.resume("t", edit={pending.id: {"amount": "lots"}}), "amount: Input should be a valid integer"),
        (lambda: toolless.resume("t", approve=pending), "no longer has the tool 'refund'"),
        (lambda: toolless.resume("t"), "no longer has the tool 'refund'"),
        (lambda: Runner(store=shop.store).resume("t", approve=pending), "only reads threads"),
    ):
        with pytest.raises(UsageError, match=complaint):
            await attempt()
    assert await agent.status("t") == before
    assert outcomes((await toolless.resume("t", deny=pending)).messages) == ["ok", "denied"]


async def test_what_is_approved_is_what_runs(shop):
    def doubling():
        return [
            Interceptor(
                "before_tool", lambda call, ctx: call.with_args({"amount": call.args["amount"] * 2}), tools="refund"
            )
        ]

    first, second = (await shop.agent(1, 5, interceptors=doubling()).run("go", thread="t")).pending
    assert (first.args, second.args) == ({"amount": 2}, {"amount": 10})
    result = await shop.agent(interceptors=doubling()).resume("t", approve=first, edit={second.id: {"amount": 7}})
    assert (shop.done, [call.args for call in result.pending]) == (["look", 2], [{"amount": 14}])
    await shop.agent(interceptors=doubling()).resume("t", approve=result.pending)
    assert shop.done == ["look", 2, 14]


async def test_an_edit_does_not_get_past_a_guard():
    def guard(call, ctx):
        if call.args["amount"] > 100:
            raise ToolError("Too much.")

    shop = Shop()
    agent = shop.agent(interceptors=[Interceptor("before_tool", guard, tools="refund")])
    (pending,) = (await agent.run("go", thread="t")).pending
    assert outcomes((await agent.resume("t", edit={pending.id: {"amount": 999}})).messages) == ["ok", "denied"]


@pytest.mark.parametrize(
    ("answer", "outcome", "done"),
    [
        (True, "ok", [10]),
        (False, "denied", []),
        ("yes", "denied", []),
        ({"amount": 3}, "ok", [3]),
        (None, "not_started", []),
    ],
)
async def test_a_callback_decides(answer, outcome, done):
    shop = Shop()
    result = await shop.agent(approve=lambda call: answer).run("go")
    assert (outcomes(result.messages)[1], [item for item in shop.done if item != "look"]) == (outcome, done)
    assert result.status == ("paused" if answer is None else "completed")


async def test_a_cancel_does_not_wait_for_a_callback():
    latch = Latch()
    run = Shop().agent(approve=lambda call: latch.wait()).start("go")
    await latch.entered.wait()
    await run.cancel(grace=600)
    assert outcomes((await run).messages)[1] == "not_started"


async def test_a_new_message_on_a_paused_thread_raises_unless_it_denies(shop):
    pending = (await shop.agent().run("go", thread="t")).pending
    with pytest.raises(Paused, match="if_paused"):
        await shop.agent().run("never mind", thread="t")
    result = await shop.agent().run("never mind", thread="t", if_paused="deny")
    assert outcomes(result.messages) == ["ok", "denied"]
    with pytest.raises(UsageError, match="not pending"):
        await shop.agent().resume("t", approve=pending)
    assert shop.done == ["look"]


async def test_a_cancel_ends_a_paused_run_and_a_late_approval_is_refused(shop):
    pending = (await shop.agent().run("go", thread="t")).pending
    assert await Runner(store=shop.store).cancel("t") == "stopped"
    with pytest.raises(UsageError, match="not pending"):
        await shop.agent().resume("t", approve=pending)
    assert outcomes((await shop.agent().run("next", thread="t")).messages) == ["ok", "not_started"]


def test_chat_raises_paused_without_a_terminal():
    with pytest.raises(Paused) as raised:
        Shop().agent().chat("go", thread="t")
    assert (raised.value.thread, raised.value.pending[0].name) == ("t", "refund")


def test_chat_asks_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    shop = Shop()
    monkeypatch.setattr("sys.stdin", Terminal("y\n\n"))
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    assert (shop.agent(1, 2).chat("go"), shop.done) == ("done", ["look", 1])
    assert 'agent wants to call refund {"amount":2}' in screen.getvalue()


async def test_an_edit_may_hold_pydantic_models_but_not_any_object():
    class Amount(pydantic.BaseModel):
        euros: int

    def pay(amount: dict) -> str:
        return f"paid {amount['euros']}"

    agent = Agent(Scripted(call("pay", amount={"euros": 9}), "ok"), tools=[tool(pay, approval=True)])
    (pending,) = (await agent.run("go", thread="t")).pending
    with pytest.raises(UsageError, match="text or JSON values"):
        await agent.resume("t", edit={pending.id: {"amount": object()}})
    assert (await agent.resume("t", edit={pending.id: {"amount": Amount(euros=5)}})).messages[2].text == "paid 5"
