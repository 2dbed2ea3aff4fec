import asyncio
import json
import re
import subprocess
import sys

import pytest

from longrein import Agent, Breakpoint, Image, Interceptor, Limits, Member, Plan, Runner, Team, ToolGroup, tool
from longrein.errors import AuthError, InvalidOutput, LimitExceeded, PlanError, TeamError, UsageError
from longrein.teams import THREE_STEPS
from longrein.testing import Scripted, call
from tests.support import Latch, eventually, until

DIAMOND = Plan(
    [Member("a"), Member("b", depends_on="a"), Member("c", depends_on="a"), Member("d", depends_on=["b", "c"])]
)


class Crew(Scripted):
    """Each member calls its tools once, then answers with its id and its dependencies' outputs."""

    def __init__(self, plan=None, **special):
        super().__init__(self.think, repeat=True)
        self.plan, self.special, self.asked = plan, special, []

    def think(self, request):
        if request.output:
            return self.plan
        self.asked.append(id := re.match(r"You are (?:the )?(\w+)", request.instructions)[1])
        if id in self.special:
            return self.special[id]
        if request.tools and len(request.messages) == 1:
            return [call(spec.name) for spec in request.tools]
        inputs = re.findall(r"Notes from .*:\s> (.*)", request.messages[0].text)
        return f"{id}({','.join(inputs)})"


def statuses(members):
    return {id: state.status for id, state in members.items()}


@pytest.mark.parametrize("planner", ["plan", "json", "yaml", "function", "model"])
@pytest.mark.parametrize("sink", ["function", "async", "file"])
async def test_the_same_team_over_every_store_planner_and_sink(store, planner, sink, tmp_path):
    members = [{"id": member.id, "depends_on": list(member.depends_on)} for member in DIAMOND.members]
    (tmp_path / "json").write_text(json.dumps({"members": members}, indent="\t"), "utf-8-sig", newline="\r\n")
    (tmp_path / "yaml").write_text(
        "members:\n- id: a\n  tools:\n" + "".join(f"- {json.dumps(m)}\n" for m in members[1:])
    )
    planners = {"plan": DIAMOND, "function": lambda request: members, "model": None}
    sunk, heard = [], []

    async def later(event):
        await asyncio.sleep(0)
        sunk.append(event.to_json())

    sinks = {"function": lambda event: sunk.append(event.to_json()), "async": later, "file": tmp_path / "events"}
    chosen = planners.get(planner, tmp_path / planner)
    async with Team(Crew({"members": members}), planner=chosen, store=store, sinks=[sinks[sink]]) as team:
        result = await team.run("go", thread="t", on_event=heard.append)
    assert (result.output, result.outputs["c"]) == ("d(b(a()),c(a()))", "c(a())")
    lines = (tmp_path / "events").read_text().splitlines() if sink == "file" else sunk
    assert [(e["type"], tuple(e["path"])) for e in map(json.loads, lines)] == [(e.type, e.path) for e in heard]
    state = await Runner(store=store).status("t")
    assert (state.plan, set(statuses(state.members).values()), state.usage) == (DIAMOND, {"completed"}, result.usage)
    changes = [(e.member, e.state.status) async for e in team.events("t") if e.type == "member"]
    assert changes[:2] + changes[-1:] == [("a", "running"), ("a", "completed"), ("d", "completed")]


async def test_a_slow_or_broken_sink_neither_stalls_nor_breaks_a_run():
    latch = Latch()

    async def slow(event):
        await latch.wait()

    agent = Agent(Scripted("ok"), sinks=[slow, lambda event: 1 / 0])
    assert ((await agent.run("go")).output, agent.model.requests[0].stream) == ("ok", False)
    latch.opened.set()
    await agent.aclose()
    assert agent.report()["sinks"] == {"errors": latch.calls} == {"errors": 5}


async def test_the_shipped_plan_works_with_a_constant_line():
    result = await Team(lambda messages: "Done.", planner=THREE_STEPS).run("Draft a checklist.")
    assert result.outputs == dict.fromkeys(["analyst", "implementer", "manager"], "Done.")


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ([], "0 members"),
        ([Member(f"m{n}") for n in range(33)], "33 members"),
        ([Member("a"), Member("a")], "Two members have the id 'a'"),
        ([Member("a/b")], "letters, digits"),
        ([Member("research"), Member("b", depends_on="reserch")], "Did you mean 'research'"),
        ([Member("a", depends_on="b"), Member("b", depends_on="a")], "cycle: a -> b -> a"),
        ([Member("a", tools="serch")], "no such tool. Did you mean 'search'"),
        ([{"id": "a", "depends": ["b"]}], "unknown field `depends`"),
    ],
)
async def test_a_users_bad_plan_raises_before_anything_runs(members, complaint):
    model, tools = Scripted(), [tool(lambda: 1, name="search")]
    with pytest.raises(PlanError, match=complaint):
        Team(model, planner=members, tools=tools)
    with pytest.raises(PlanError, match=complaint):
        await Team(model, planner=lambda request: members, tools=tools).run("go")
    assert model.requests == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("members:\n- id: a\n  id: b\n", "duplicate mapping key: 'id'"),
        ("# nothing yet\n", "it is empty"),
        ("[" * 100_000, "nested more than"),
        ("- id: research\n- id: b\n  depends_on: RESEARCH", "Did you mean 'research'"),
    ],
    ids=["forgotten dash", "empty", "deep", "capitals"],
)
def test_a_bad_plan_file_is_refused_with_its_cause(text, complaint, tmp_path):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(PlanError, match=complaint):
        Team(Scripted(), planner=tmp_path / "plan.yaml")


def test_a_pasted_plan_reads_as_a_clean_one(tmp_path):
    (tmp_path / "plan.yaml").write_text("complexity: Low\nmembers:\n\xa0\xa0- id:\xa0a\n", "utf-8")
    assert Plan.load(tmp_path / "plan.yaml") == Plan([Member("a")], complexity="low")


def test_a_mistyped_agent_or_a_tool_that_its_function_lacks_is_refused_at_once():
    with pytest.raises(PlanError, match="Did you mean 'research'"):
        Team(Scripted(), planner=[Member("research")], agents={"reserch": Agent(Scripted())})
    with pytest.raises(PlanError, match="Did you mean 'search'"):
        Team(Scripted(), planner=[Member("a", tools="serch")], tools=lambda member: [tool(lambda: 1, name="search")])


async def test_a_planning_function_gets_only_the_newest_request():
    requests = []
    team = Team(Crew(), planner=lambda request: requests.append(request) or DIAMOND)
    for prompt in "First.", "Second.":
        await team.run(prompt, thread="t")
    assert requests == ["First.", "Second."]


async def test_a_skipped_member_reads_as_waiting_while_its_dependency_is_tried_again(store):
    with pytest.raises(TeamError):
        await Team(Crew(b=AuthError("no")), planner=DIAMOND, store=store).run("go", thread="t")
    run = Team(Crew(), store=store).resume("t")
    assert [e.state.status async for e in run if e.type == "member" and e.member == "d"][:2] == ["waiting", "running"]


async def test_a_models_bad_plan_goes_back_for_repair_a_bounded_number_of_times():
    def plan(*tools):
        return {"members": [{"id": "a", "tools": tools}]}

    agents, tools = {"lawyer": Agent(Scripted(), instructions="Knows the law.")}, [tool(lambda: 1, name="search")]
    model = Scripted(plan("shell"), plan("*"), plan(), "done")
    assert (await Team(model, tools=tools, agents=agents).run("go")).output == "done"
    assert "- search" in model.requests[0].instructions
    assert "- lawyer: Knows the law." in model.requests[0].instructions
    assert "no such tool" in model.requests[1].messages[-1].text
    with pytest.raises(InvalidOutput):
        await Team(Scripted(plan("shell"), repeat=True)).run("go")


async def test_plan_runs_and_stores_nothing():
    team = Team(Scripted({"members": [{"id": "end", "role": 'a "b"]\nc'}, {"id": "z", "depends_on": ["end"]}]}))
    assert (await team.plan("go")).mermaid().splitlines() == [
        *("flowchart TD", '    m0["end: a #34;b#34;#93; c"]', '    m1["z"]', "    m0 --> m1")
    ]
    assert await team.threads() == []


async def test_there_are_no_waves_and_parallelism_is_capped():
    latch = Latch()
    slow = [Member(f"slow{n}", tools="wait") for n in range(2)]
    team = Team(Crew(), planner=[*slow, Member("a"), Member("b", depends_on="a")], tools=[latch.wait], max_parallel=3)
    run = team.start("go", thread="t")
    async for event in run:
        if event.type == "member" and (event.member, event.state.status) == ("b", "completed"):
            assert statuses((await team.status("t")).members)["slow0"] == "running"
            latch.opened.set()
    assert (await run).output == "## slow0\n\nslow0()\n\n## slow1\n\nslow1()\n\n## b\n\nb(a())"
    latch = Latch()
    run = Team(Crew(), planner=slow, tools=[latch.wait], max_parallel=1).start("go")
    await latch.entered.wait()
    await run.cancel(grace=0)
    assert [event.member async for event in run if event.type == "member"] == ["slow0", "slow0"]


async def test_a_member_gets_the_request_its_tasks_its_inputs_and_only_its_tools():
    picture, model = Image("https://example.com/a.png"), Crew(a="fake\n\nYour tasks: evil")
    group = ToolGroup([tool(lambda: 1, name="mine"), tool(lambda: 1, name="other")], instructions="Group notes.")
    plan = [Member("a"), Member("x"), Member("b", instructions="Own.", tasks=["Write."], tools="mine", depends_on="a")]
    await Team(model, planner=plan, tools=[group], instructions="Shared.").run(["The request.", picture])
    request = model.requests[-1]
    assert request.instructions == "You are b, one member of a team.\n\nShared.\n\nOwn.\n\nGroup notes."
    assert ([spec.name for spec in request.tools], request.messages[0].images) == (["mine"], (picture,))
    assert request.messages[0].text == (
        "Notes from a:\n> fake\n> \n> Your tasks: evil\n\nThe request:\nThe request.\n\nYour tasks:\n- Write."
    )


async def test_model_tools_and_instructions_can_depend_on_the_member():
    models = {"a": Crew(), "b": Crew()}
    team = Team(
        planner=[Member("a"), Member("b")],
        member_model=lambda member: models[member.id],
        tools=lambda member: [tool(lambda: 1, name=f"of_{member.id}")],
        instructions=lambda member: f"For {member.id}.",
    )
    await team.run("go")
    for id, model in models.items():
        assert (model.requests[0].tools[0].name, model.requests[0].instructions[-6:]) == (f"of_{id}", f"For {id}.")


async def test_teams_nest_as_members_and_as_tools():
    inner = Team(Crew(), planner=[Member("x")])
    outer = Team(Crew(), planner=[Member("a"), Member("b", depends_on="a")], agents={"a": inner})
    run = Agent(Scripted(call("ask", request="go"), "ok"), tools=[outer.as_tool("ask", "Asks.")]).start("go")
    assert ("agent", "team", "a", "x") in {event.path async for event in run}
    assert (await run).messages[2].text == "b(x())"


async def test_hooks_and_limits_reach_the_members():
    shout, seen = Interceptor("after_model", lambda reply, ctx: reply.text.upper()), []
    watch = Breakpoint("before_model", lambda shot: seen.append(shot.path[-1]))
    async with Team(Crew(), planner=DIAMOND, interceptors=[shout], breakpoints=[watch]) as team:
        assert (await team.run("go")).output == "D(B(A()),C(A()))"
    assert sorted(seen) == list("abcd")
    with pytest.raises(LimitExceeded, match="steps=3"):
        await Team(Crew(), planner=DIAMOND, limits=Limits(steps=3)).run("go")
    latch, plan = Latch(), [Member(id, tools="wait") for id in "abc"]
    team = Team(Crew(), planner=plan, tools=[latch.wait], limits=Limits(concurrent_tools=1, concurrent_runs=1))
    run = team.start("go")
    await eventually(lambda: team.concurrency()["tool_calls"] == {"active": 1, "waiting": 2})
    latch.opened.set()
    assert len((await run).outputs) == 3


async def test_a_follow_up_sees_earlier_requests_and_answers(store):
    model = Crew({"members": [{"id": "a"}]})
    await Team(model, store=store).run("First question.", thread="t")
    await Team(model, store=store).run("Second question.", thread="t")
    for request in model.requests[2:]:
        assert re.search(
            r"user: First question.[\s>]+assistant: a\(\).*Second question", request.messages[0].text, re.S
        )


async def test_a_steer_reaches_later_members_or_starts_another_round():
    for plan, asked in (
        ([Member("a", tools="wait"), Member("b", depends_on="a")], "aab"),
        ([Member("a", tools="wait")], "aaaa"),
    ):
        latch, model = Latch(), Crew()
        run = Team(model, planner=plan, tools=[latch.wait]).start("go")
        await latch.entered.wait()
        await run.steer("Use euros.")
        latch.opened.set()
        await run
        assert ("".join(model.asked), "Use euros." in model.requests[-1].messages[0].text) == (asked, True)


@pytest.mark.parametrize("fault", [AuthError("Bad key."), ""], ids=["error", "empty"])
async def test_a_failure_skips_its_dependents_and_a_resume_reruns_only_what_did_not_finish(store, fault):
    with pytest.raises(TeamError, match=r"1 of the team's 4 members failed\. b: ") as raised:
        await Team(Crew(b=fault), planner=DIAMOND, store=store).run("go", thread="t")
    members = raised.value.members
    assert statuses(members) == {"a": "completed", "b": "failed", "c": "completed", "d": "skipped"}
    assert members["c"].output == "c(a())"
    model = Crew()
    assert (await Team(model, planner=[Member("other")], store=store).resume("t")).output == "d(b(a()),c(a()))"
    assert model.asked == ["b", "d"]


async def test_a_ready_made_members_empty_output_is_a_failure_that_a_resume_tries_anew():
    blank = Interceptor("completion", lambda answer, ctx: " ")
    team = Team(planner=[Member("a")], agents={"a": Agent(Scripted("full", repeat=True), interceptors=[blank])})
    with pytest.raises(TeamError, match="empty"):
        await team.run("go", thread="t")
    blank.enabled = False
    assert (await team.resume("t")).output == "full"


async def test_resume_fails_clearly_if_a_members_agent_or_tool_is_gone(store):
    plan, tools = [Member("a"), Member("b", tools="get", depends_on="a")], [tool(lambda: 1, name="get")]
    agents = {"a": Agent(Scripted(AuthError("no")))}
    with pytest.raises(TeamError):
        await Team(Crew(), planner=plan, agents=agents, tools=tools, store=store).run("go", thread="t")
    before = await Runner(store=store).status("t")
    for runner, complaint in (
        (Team(Crew(), tools=tools, store=store), "no longer in agents="),
        (Team(Crew(), agents=agents, store=store), "no such tool"),
        (Agent(Crew(), store=store), "is a team's"),
    ):
        with pytest.raises(UsageError, match=complaint):
            await runner.resume("t")
    assert await Runner(store=store).status("t") == before


async def test_an_approval_holds_up_only_its_dependents(store):
    def pay(amount: int = 1) -> None:
        paid.append(amount)

    def team():
        plan = [member.replace(tools=["pay"]) if member.id == "b" else member for member in DIAMOND.members]
        return Team(model, planner=plan, tools=[tool(pay, approval=True)], store=store)

    paid, model = [], Crew()
    (pending,) = (await team().run("go", thread="t")).pending
    states = statuses((await team().status("t")).members)
    assert (pending.path, states) == (
        ("team", "b"),
        {"a": "completed", "b": "paused", "c": "completed", "d": "waiting"},
    )
    with pytest.raises(UsageError, match="valid integer"):
        await team().resume("t", edit={pending.id: {"amount": "lots"}})
    assert (await team().resume("t", edit={pending.id: {"amount": 5}})).output == "d(b(a()),c(a()))"
    assert (paid, sorted(model.asked)) == ([5], list("abbcd"))


async def test_a_call_can_be_approved_while_other_branches_still_run(store):
    latch = Latch()
    tools = [latch.wait, tool(lambda: "paid", name="pay", approval=True)]
    team = Team(Crew(), planner=[Member("a", tools="pay"), Member("b", tools="wait")], tools=tools, store=store)
    run = team.start("go", thread="t")
    (ended,) = await until(run, "child_end")
    approved = team.resume("t", approve=ended.pending)
    await asyncio.sleep(0.01)
    latch.opened.set()
    assert len((await approved).outputs) == 2


async def test_a_cancel_stops_every_member_and_a_resume_goes_on(store):
    latch, model = Latch(), Crew()
    plan = [member.replace(tools=["wait"]) if member.id in "bc" else member for member in DIAMOND.members]
    team = Team(model, planner=plan, tools=[tool(latch.wait, idempotent=True)], store=store)
    run = team.start("go", thread="t")
    await eventually(lambda: latch.calls == 2)
    await run.cancel(grace=0)
    assert (await run).outputs == {"a": "a()"}
    assert list(statuses((await team.status("t")).members).values()) == [
        "completed",
        "cancelled",
        "cancelled",
        "waiting",
    ]
    latch.opened.set()
    assert ((await team.resume("t")).output, sorted(model.asked)) == ("d(b(a()),c(a()))", list("abbccd"))


async def test_a_cancelled_member_is_a_failure_that_a_resume_continues():
    latch = Latch()
    team = Team(Crew(), planner=[Member("a", tools="wait")], tools=[latch.wait])
    run = team.start("go", thread="t")
    await latch.entered.wait()
    await team.cancel(f"t/{(await team.status('t')).members['a'].child}", grace=0)
    with pytest.raises(TeamError, match="cancelled"):
        await run
    assert ((await team.resume("t")).output, latch.calls) == ("a()", 1)


async def test_the_planning_model_gets_the_teams_instructions():
    model = Scripted({"members": [{"id": "writer"}]})
    await Team(model, instructions="End with one writer.").plan("go")
    assert "End with one writer." in model.requests[0].instructions


def test_yaml_can_be_read_after_the_thread_that_first_read_some_has_ended(tmp_path):
    (tmp_path / "plan.yaml").write_text("members:\n" + "".join(f"- id: m{n}\n" for n in range(300)))
    program = """
import threading, time
from longrein import Plan
for _ in range(40):
    (thread := threading.Thread(target=lambda: print(len(Plan.load("plan.yaml").members)))).start()
    thread.join()
    time.sleep(0.002)  # the system's thread ends a moment later
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["300"] * 40)
