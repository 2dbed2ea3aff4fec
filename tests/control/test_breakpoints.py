import threading

import pytest

from longrein import Agent, AssistantMessage, Breakpoint, Interceptor, Limits, Runner
from longrein.errors import AuthError, UsageError
from longrein.testing import Scripted, call
from tests.support import eventually, outcomes, texts


def add(a: int, b: int) -> int:
    return a + b


def think(request):
    last = request.messages[-1]
    return f"It is {last.text}." if last.role == "tool" else [f"On {last.text}.", call("add", a=1, b=2)]


def adder(*breakpoints, **options):
    return Agent(Scripted(think, repeat=True), tools=[add], breakpoints=breakpoints, **options)


async def test_handlers_run_beside_the_run_and_are_capped():
    release, seen = threading.Event(), []

    def blocked(snapshot):
        release.wait(20)
        seen.append((snapshot.point, snapshot.step, len(snapshot.history)))

    points = "run_start", "before_model", "after_model", "completion"
    agent = adder(*(Breakpoint(point, blocked) for point in points), limits=Limits(breakpoints=2))
    assert (await agent.run("go")).output == "It is 3."
    assert (seen, agent.concurrency()["breakpoints"]) == ([], {"active": 2, "waiting": 4})
    release.set()
    await agent.aclose()
    assert sorted(seen)[2:] == [
        ("before_model", 0, 1),
        ("before_model", 1, 3),
        ("completion", 2, 4),
        ("run_start", 0, 1),
    ]


async def test_the_backlog_is_bounded_and_drops_are_counted():
    release = threading.Event()
    agent = adder(Breakpoint("completion", lambda snapshot: release.wait(20)), limits=Limits(backlog=3))
    for _ in range(10):
        await agent.run("go")
    assert agent.report()["breakpoints"] == {"dropped": 7}
    release.set()
    await eventually(lambda: agent.concurrency()["breakpoints"] == {"active": 0, "waiting": 0})


async def test_a_handler_can_neither_change_nor_break_the_run(caplog):
    async def vandal(snapshot):
        snapshot.value.tools[0].parameters.clear()
        snapshot.value.memo["x"] = 1
        snapshot.history.clear()
        raise RuntimeError("broken")

    async with adder(Breakpoint("before_model", vandal)) as agent:
        assert len((await agent.run("go")).messages) == 4
    request = agent.model.requests[-1]
    assert (request.tools[0].parameters["type"], "x" in request.memo) == ("object", False)
    assert "RuntimeError: broken" in caplog.text


async def test_conditions_and_switches():
    seen = []
    watch = Breakpoint("after_model", lambda shot: seen.append(shot.value.text), when=lambda shot: not shot.value.calls)
    async with adder(watch, Breakpoint("before_tool", pause=True, when=lambda shot: shot.value.args["a"] > 5)) as agent:
        await agent.run("go")
        watch.enabled = False
        await agent.run("go")
    assert seen == ["It is 3."]


@pytest.mark.parametrize(
    ("point", "shown", "edit", "history"),
    [
        ("run_start", "go", "new", ["new", "On new.", "3", "It is 3."]),
        ("before_model", "go", "new", ["new", "On new.", "3", "It is 3."]),
        ("after_model", "On go.", "new", ["go", "new", "3", "It is 3."]),
        ("before_tool", "", {"a": 5, "b": 5}, ["go", "On go.", "10", "It is 10."]),
        ("after_tool", "3", "new", ["go", "On go.", "new", "It is new."]),
        ("completion", "It is 3.", "new", ["go", "On go.", "3", "new"]),
    ],
)
async def test_a_pause_is_inspected_edited_and_continued_elsewhere(store, point, shown, edit, history):
    first = adder(Breakpoint(point, pause=True), store=store)
    assert (await first.run("go", thread="t")).status == "paused"
    (pending,) = (await Runner(store=store).status("t")).pending
    assert (pending.point, pending.text) == (point, shown)
    second = adder(store=store)
    result = await second.resume("t", edit={pending.id: edit})
    assert (result.output, texts(result.messages)) == (history[-1], history)
    assert len(first.model.requests) + len(second.model.requests) == 2
    assert await Runner(store=store).history("t") == result.messages


@pytest.mark.parametrize(
    ("point", "pauses"), [("run_start", 1), ("before_model", 2), ("after_tool", 1), ("completion", 1)]
)
async def test_continuing_does_not_hit_the_same_place_again(point, pauses):
    signed = Interceptor("completion", lambda answer, ctx: f"{answer} Bye.")
    agent = adder(Breakpoint(point, pause=True), interceptors=[signed])
    result = await agent.run("go", thread="t")
    for _ in range(pauses):
        assert result.status == "paused"
        result = await agent.resume("t")
    assert result.output == "It is 3. Bye."


async def test_stepping_stops_at_every_point(store):
    result = await adder(Breakpoint("run_start", pause=True), store=store).run("go", thread="t")
    points = []
    while (result := await adder(store=store).resume("t", step=True)).pending:
        points.append(result.pending[0].point)
    assert points == [
        "before_model",
        "after_model",
        "before_tool",
        "after_tool",
        "before_model",
        "after_model",
        "completion",
    ]
    assert texts(result.messages) == ["go", "On go.", "3", "It is 3."]


async def test_an_edit_of_a_reply_whose_calls_were_refused_changes_the_reply():
    hide = Interceptor("before_model", lambda request, ctx: request.replace(tools=()))
    agent = adder(Breakpoint("after_model", pause=True, when=lambda shot: shot.step == 1), interceptors=[hide])
    (pending,) = (await agent.run("go", thread="t")).pending
    _, reply, refusal, _ = texts((await agent.resume("t", edit={pending.id: "new"})).messages)
    assert (reply, refusal[:24]) == ("new", "Error: There is no tool ")


async def test_only_a_call_that_has_not_run_can_be_denied():
    agent = adder(
        Breakpoint("after_model", pause=True, when=lambda s: s.step == 1), Breakpoint("before_tool", pause=True)
    )
    result = await agent.run("go", thread="t")
    with pytest.raises(UsageError, match="cannot be denied"):
        await agent.resume("t", deny=result.pending)
    result = await agent.resume("t")
    assert outcomes((await agent.resume("t", deny=result.pending)).messages) == ["denied"]


async def test_a_pause_on_error_lets_the_cause_be_fixed():
    model = Scripted(AuthError("Bad key."), AuthError("Still bad."), AssistantMessage("ok"))
    agent = Agent(model, breakpoints=[Breakpoint("error", pause=True)])
    assert (await agent.run("go", thread="t")).pending[0].text == "AuthError: Bad key."
    assert (await agent.resume("t")).pending[0].text == "AuthError: Still bad."
    assert (await agent.resume("t")).output == "ok"
