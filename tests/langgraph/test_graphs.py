"""What is particular to graphs. tests/runs/test_every_runner.py has what they share with agents and teams."""

import asyncio
import copy
import json
import operator
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import longrein
from longrein import Agent, Breakpoint, Interceptor, Limits
from longrein.errors import LimitExceeded, ThreadError, ThreadNotFound, UsageError
from longrein.langgraph import GraphAgent, as_node, to_langchain_tools
from longrein.testing import Scripted, call
from tests.graphs import ADD, REFUND, Shop, calls, model_at, plain_graph, prebuilt_graph, says, sent
from tests.servers import Server
from tests.support import Latch, everything_stored, outcomes, texts, until

both = pytest.mark.parametrize("build", [plain_graph, prebuilt_graph])


@pytest.fixture
async def server():
    async with Server() as server:
        yield server


def chain(*nodes, state=MessagesState, **options):
    named = [(f"n{at}", node) for at, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(**options)


def side_by_side(**nodes):
    builder = StateGraph(MessagesState)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


def asking(server):
    async def ask(state):
        return {"messages": [await model_at(server).ainvoke(state["messages"])]}

    return ask


def fresh(agent, **options):
    """The same graph and store, with nothing else remembered."""
    return GraphAgent(agent.graph, store=agent.store, **options)


async def test_events_of_a_subgraph(server):
    server.replies = [calls(ADD), says("It is 3.")]
    run = GraphAgent(chain(plain_graph(model_at(server), Shop().tools))).start("Add.")
    events = [event async for event in run]
    assert [e.node for e in events if e.type == "node_start"] == ["n0", "n0/chatbot", "n0/tools", "n0/chatbot"]
    assert [e.node for e in events if e.type == "node_end"] == ["n0/chatbot", "n0/tools", "n0/chatbot", "n0"]
    assert "".join(e.text for e in events if e.type == "text") == "It is 3."
    assert texts((await run).messages) == ["Add.", "", "sum 3", "It is 3."]


@pytest.mark.parametrize("then", ["resume", "ask"])
async def test_a_cancel_inside_a_subgraph(server, then):
    server.replies, shop = [calls(ADD, "slow"), says("Half.")], Shop()
    agent = GraphAgent(chain(prebuilt_graph(model_at(server), shop.tools)))
    await until(run := agent.start("Go.", thread="t"), "tool_result")
    await shop.entered.wait()
    await run.cancel(grace=0)
    result = await (fresh(agent).resume("t") if then == "resume" else fresh(agent).run("Well?", thread="t"))
    assert (outcomes(result.messages), sorted(shop.ran)) == (["ok", "unknown"], ["add", "slow"])
    assert sent(server)[2] == "sum 3" and "outcome unknown" in sent(server)[3]


async def test_a_reply_that_the_graph_does_not_keep(server):
    async def route(state):
        await model_at(server).ainvoke("Which way?")

    server.replies = [says("left", ("Route", {})), says("Hello.")]
    run = GraphAgent(chain(route, asking(server))).start("Hi.")
    heard = [e.text if e.type == "text" else e.type async for e in run if e.type in ("text", "retry")]
    assert heard == ["left", "retry", "Hello."]
    assert (texts((await run).messages), (await run).usage.input_tokens) == (["Hi.", "Hello."], 20)


async def test_each_reply_is_heard_before_the_next_begins(server, tmp_path):
    server.replies = [says("One."), says("Two.")]
    async with GraphAgent(chain(asking(server), asking(server)), store=str(tmp_path / "t.db")) as agent:
        heard = [event.type async for event in agent.start("Hi.")]
    assert heard[1:-1] == ["node_start", "step_start", "text", "decision", "node_end"] * 2


async def test_parallel_agents_keep_their_results_through_a_cancel(server):
    server.replies, shop = [calls(ADD, "slow"), calls(("add", {"a": 4, "b": 4}), "slow"), says("Some.")], Shop()
    worker = prebuilt_graph(model_at(server), shop.tools)
    agent = GraphAgent(side_by_side(left=worker, right=worker))
    results = await until(run := agent.start("Go.", thread="t"), "tool_result", 2)
    await run.cancel(grace=0)
    assert sorted(len(event.path) for event in results) == [1, 3]
    await fresh(agent).run("Well?", thread="t")
    assert "sum 3" in str(sent(server)) and "sum 8" in str(sent(server))


async def test_an_agent_inside_a_tool(server):
    shop = Shop()

    async def delegate() -> str:
        """Asks a colleague."""
        return (await create_agent(model_at(server), shop.tools).ainvoke({"messages": ["Do it."]}))["messages"][-1].text

    server.replies = [calls("delegate"), calls(ADD), says("Inner."), says("Outer.")]
    run = GraphAgent(plain_graph(model_at(server), [delegate])).start("Go.")
    heard = [(e.path, e.text) async for e in run if e.type == "text"]
    assert heard == [(("graph", "tools", "model"), "Inner."), (("graph",), "Outer.")]
    assert (texts((await run).messages), (await run).usage.input_tokens) == (["Go.", "", "Inner.", "Outer."], 40)


@pytest.mark.parametrize(
    "junk",
    [
        lambda state: [ToolMessage("orphan", tool_call_id="nobody")],
        lambda state: [AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "x"}] * 2), HumanMessage("")],
        lambda state: [AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": None}])],
        lambda state: [RemoveMessage(message.id) for message in state["messages"]],
        lambda state: [("system", "Be nice."), ("ai", "a"), ("ai", "a"), {"role": "user", "content": "b"}],
    ],
)
async def test_no_graph_makes_its_thread_unreadable(junk):
    agent = GraphAgent(chain(lambda state: {"messages": junk(state)}, lambda state: {"messages": [("ai", "End.")]}))
    for _ in range(2):
        assert (await fresh(agent).run("Hi.", thread="t")).output == "End."
    follower = Agent(Scripted("Fine."), store=agent.store)
    assert (await follower.run("And you?", thread="t")).output == "Fine."


def extend(value, updates):
    return [*value, *(item for update in updates for item in update)]


class Rich(TypedDict):
    messages: Annotated[list, TranscriptChannel]
    log: Annotated[list, operator.add]
    delta: Annotated[list, DeltaChannel(extend)]
    notes: dict
    other: Any


@pytest.mark.parametrize("nested", [False, True])
async def test_other_keys_are_remembered_in_linear_space(nested):
    odd = [1, 1.0, True, (1, 2), {3}, b"x", {"$": None}, {1: 2}, 2**63]

    def note(state):
        turn, notes = len(state["log"]), state.get("notes", {})
        assert repr(state.get("other", odd)) == repr(odd) and len(state["delta"]) == len(notes) == turn
        assert len(state["messages"]) == 2 * turn + 1
        notes[f"k{turn}"] = "n" * 300  # in place
        return {"log": ["l" * 300], "delta": ["d" * 300], "notes": notes, "other": odd, "messages": [("ai", "ok")]}

    class Notes(TypedDict):
        notes: dict

    inner = [chain(lambda state: {"notes": state["notes"]}, state=Notes)] * nested
    agent, sizes = GraphAgent(chain(note, *inner, state=Rich)), []
    for turn in range(30):
        await (agent if turn % 3 else fresh(agent)).run("Hi.", thread="t")
        sizes.append(len(await everything_stored(agent.store)))
    assert sizes[29] - sizes[19] < 1.1 * (sizes[11] - sizes[1])


async def test_a_message_edited_in_place_is_remembered(server):
    def redact(state):
        state["messages"][0].content = "[gone]"
        return {"messages": state["messages"][:1]}

    server.replies = [says("Fine.")]
    await (agent := GraphAgent(chain(asking(server), redact))).run("Secret.", thread="t")
    await fresh(agent).run("Again.", thread="t")
    assert sent(server) == ["[gone]", "Fine.", "Again."]


@both
async def test_instructions_stay_first_and_can_change(server, build):
    server.replies = [says("Fine.")]
    await (agent := GraphAgent(build(model_at(server), []))).run("One.", thread="t")
    for text in "Be brief.", "Be brief.", "Be long.":
        await fresh(agent, instructions=text).run("More.", thread="t")
        assert sent(server)[:2] == [text, "One."] and str(sent(server)).count("Be ") == 1


async def test_other_states_and_context():
    class Count(TypedDict):
        word: str
        total: Annotated[int, operator.add]

    def count(state, runtime: Runtime):
        return {"total": len(state["word"]) * runtime.context}

    graph = chain(count, state=Count)
    agent = GraphAgent(graph, input=lambda text: {"word": text}, output=lambda state: state["total"])
    assert [(await agent.run(word, thread="t", context=2)).output for word in ("abc", "de")] == ["6", "10"]
    with pytest.raises(UsageError, match="history"):
        await agent.run("a", history=[{"role": "user", "content": "b"}], context=1)
    with pytest.raises(UsageError, match="input= and output="):
        GraphAgent(graph)


async def test_a_structured_response_is_the_answer(server):
    class Total(BaseModel):
        amount: int

    server.replies = [calls(("Total", {"amount": 3}))]
    agent = GraphAgent(create_agent(model_at(server), [], response_format=ToolStrategy(Total)))
    assert (await agent.run("Add.")).output == '{"amount":3}'

    class State(MessagesState):
        structured_response: Any

    above = GraphAgent(chain(agent.graph, state=State))
    assert [(await above.run("Add.", thread="t")).output for _ in range(2)] == ['{"amount":3}'] * 2


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("value", [{"n": 1}, 7])
@pytest.mark.parametrize("shape", ["flat", "whole state", "handed on", "asked below", "written below"])
async def test_only_this_turns_structured_response_is_the_answer(own, value, shape):
    class State(MessagesState):
        structured_response: Any

    def reply(state):
        counted = {"structured_response": copy.copy(value)} if "count" in state["messages"][-1].text else {}
        return {"messages": [("ai", "Prose.")], **counted}

    def check(state):
        return {"messages": [("ai", interrupt("Sure?"))]} if "ask" in state["messages"][-2].text else {}

    def below(*nodes):
        return chain(*nodes, state=State)

    nodes = {
        "flat": [reply, check],
        "whole state": [reply, lambda state: state, check],
        "handed on": [reply, below(lambda state: None), check],
        "asked below": [reply, below(below(check))],
        "written below": [below(below(reply), check)],
    }[shape]
    agent = GraphAgent(chain(*nodes, state=State, checkpointer=InMemorySaver() if own else None))
    structured = json.dumps(value, separators=(",", ":"))
    answers = [(await agent.run(prompt, thread="t")).output for prompt in ("count", "chat", "count", "count")]
    assert answers == [structured, "Prose.", structured, structured]
    for prompt, answer in ("count and ask", structured), ("ask", "yes"):
        [pending] = (await agent.run(prompt, thread="t")).pending
        assert (await fresh(agent).resume("t", answer={pending: "yes"})).output == answer


async def test_each_interrupt_is_answered_separately():
    def asker(name):
        return lambda state: {"messages": [("ai", f"{name}={interrupt({'who': name})!r}")]}

    agent = GraphAgent(side_by_side(a=asker("a"), b=chain(asker("b"))))
    a, b = sorted((await agent.run("Go.", thread="t")).pending, key=lambda item: item.text)
    assert (a.point, a.value) == ("interrupt", {"who": "a"})
    with pytest.raises(UsageError, match="takes an answer"):
        await agent.resume("t", approve=[a])
    assert (await fresh(agent).resume("t", answer={b.id: None})).pending == (a,)
    assert (await fresh(agent).resume("t")).pending == (a,)
    result = await fresh(agent).resume("t", answer={a.id: "42"})
    assert sorted(texts(result.messages)) == ["Go.", "a='42'", "b=None"]


async def test_an_answer_never_reaches_the_next_question():
    reached, hang = asyncio.Event(), [True]

    async def twice(state):
        first = interrupt("first?")
        reached.set()
        if hang:
            await asyncio.sleep(hang.pop() * 60)
        return {"messages": [("ai", f"{first} {interrupt('second?')}")]}

    agent = GraphAgent(chain(twice))
    run = agent.resume("t", answer={(await agent.run("Go.", thread="t")).pending[0]: "A"})
    await reached.wait()
    await run.cancel()
    [second] = (await fresh(agent).resume("t")).pending
    assert (second.text, (await agent.resume("t", answer={second: "B"})).output) == ("second?", "A B")


@both
async def test_interrupts_in_tools_and_replay_of_their_neighbours(server, build):
    def confirm(what: str) -> str:
        """Asks."""
        return f"{what}: {interrupt(what)}"

    server.replies, shop = [calls(("confirm", {"what": "x"}), ADD, ("confirm", {"what": "y"})), says("Done.")], Shop()
    agent = GraphAgent(build(model_at(server), [confirm, *shop.tools]))
    x, y = sorted((await agent.run("Go.", thread="t")).pending, key=lambda item: item.text)
    assert (await fresh(agent).resume("t", answer={y: "no"})).pending == (x,)
    assert (await fresh(agent).resume("t", answer={x: "yes"})).output == "Done."
    assert (sent(server)[2:], shop.ran) == (["x: yes", "sum 3", "y: no"], ["add"])


async def test_langchains_own_approvals(server):
    server.replies, shop = [calls(REFUND), says("Done.")], Shop()
    middleware = [HumanInTheLoopMiddleware({"refund": True})]
    agent = GraphAgent(create_agent(model_at(server), shop.tools, middleware=middleware))
    [pending] = (await agent.run("Go.", thread="t")).pending
    assert (pending.value["action_requests"][0]["name"], shop.ran) == ("refund", [])
    result = await fresh(agent).resume("t", answer={pending.id: {"decisions": [{"type": "approve"}]}})
    assert texts(result.messages) == ["Go.", "", "refunded 7", "Done."]


async def test_a_converted_tool_still_needs_approval(server):
    server.replies, shop = [calls(REFUND), says("Done.")], Shop()
    agent = GraphAgent(plain_graph(model_at(server), to_langchain_tools([longrein.tool(shop.tools[2], approval=True)])))
    [pending] = (await agent.run("Go.", thread="t")).pending
    assert (shop.ran, pending.point, pending.args) == ([], "approval", {"order": 7})
    assert ((await fresh(agent).resume("t", approve=[pending])).output, shop.ran) == ("Done.", ["refund 7"])


async def test_interrupt_before_holds_from_any_point(server):
    server.replies, shop = [calls(ADD)], Shop()
    agent = GraphAgent(plain_graph(model_at(server), shop.tools, interrupt_before=["tools"]))
    [pending] = (await agent.run("Go.", thread="t")).pending
    assert (pending.point, pending.text) == ("node", "tools")
    for at in range(1, min([e.seq async for e in agent.events("t") if e.type == "pending"])):
        assert (await agent.resume(await agent.fork("t", at=at))).status == "paused"
    assert shop.ran == []
    server.replies = [says("Done.")]
    assert ((await agent.resume("t")).output, shop.ran) == ("Done.", ["add"])


@both
async def test_every_prefix_of_a_journal_goes_on(server, build):
    """A fork at an entry is what a crash right after that entry leaves."""

    async def by_history(request):
        done = any(message["role"] == "tool" for message in (await request.json())["messages"])
        return await (says("It is 3.") if done else says("Adding.", ADD))(request)

    server.replies, shop = [by_history], Shop()
    agent = GraphAgent(build(model_at(server), shop.tools))
    await agent.start("Add.", thread="t")
    seqs = {event.type: event.seq async for event in agent.events("t")}
    for at in range(1, seqs["run_end"]):
        shop.ran.clear()
        result = await agent.resume(await agent.fork("t", at=at))
        assert (result.output, sent(server).count("Adding.")) == ("It is 3.", 1), at
        assert outcomes(result.messages)[-1] in ("ok", "unknown"), at
        assert at < seqs["tool_start"] or not shop.ran, at
        await agent.run("Well?", thread=await agent.fork("t", at=at))
        before = sent(server)[: sent(server).index("Well?")]
        assert len(set(before)) == len(before) and before[0] == "Add.", at
        assert at < seqs["tool_result"] or "sum 3" in before, at


async def test_an_idempotent_tool_runs_again_and_a_command_is_replayed(server):
    class State(MessagesState):
        colour: str

    shop = Shop()

    def paint(id: Annotated[str, InjectedToolCallId]) -> Command:
        """Paints."""
        shop.ran.append("paint")
        return Command(update={"colour": "red", "messages": [ToolMessage("painted", tool_call_id=id)]})

    server.replies = [calls("paint", "slow"), says("Done.")]
    agent = GraphAgent(plain_graph(model_at(server), [paint, *shop.tools], State))
    await until(run := agent.start("Go.", thread="t"), "tool_result")
    await run.cancel(grace=0)
    shop.opened.set()
    result = await fresh(agent, idempotent=["slow"], output=lambda state: state["colour"]).resume("t")
    assert (result.output, sorted(shop.ran)) == ("red", ["paint", "slow", "slow"])


async def test_a_failed_second_try_does_not_hide_that_the_first_may_have_worked(server):
    latch = Latch()

    async def pay(id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
        """Pays."""
        if not latch.calls:
            await latch.wait()
        return ToolMessage("A payment is in progress.", tool_call_id=id, status="error")

    server.replies = [calls("pay"), says("I will check.")]
    agent = GraphAgent(plain_graph(model_at(server), [pay]), idempotent=["pay"])
    run = agent.start("Pay.", thread="t")
    await latch.entered.wait()
    await run.cancel(grace=0)
    assert outcomes((await agent.resume("t")).messages) == ["unknown"]
    assert "may or may not have taken effect" in (await agent.state("t"))["messages"][2].content


async def test_blocking_nodes_and_tools_run_by_hand(server):
    shop, model, hold = Shop(), model_at(server), threading.Event()
    add = tool(shop.tools[0])

    async def run_tools(state):
        result = await add.ainvoke(state["messages"][-1].tool_calls[0])
        await asyncio.sleep(0 if hold.is_set() else 60)
        return {"messages": [result]}

    server.replies = [says("Adding now.", ADD)]
    agent = GraphAgent(chain(lambda state: {"messages": [model.invoke(state["messages"])]}, run_tools))
    await until(run := agent.start("Add.", thread="t"), "tool_result")
    assert [event.text for event in await until(run, "text", 2)] == ["Adding", " now."]
    await run.cancel()
    hold.set()
    await agent.run("Well?", thread="t")
    assert sent(server)[:3] == ["Add.", "Adding now.", "sum 3"]
    agent.interceptors.add(Interceptor("before_tool", lambda call, ctx: None))
    with pytest.raises(UsageError, match="runs add by itself"):
        await agent.run("Again.")
    assert shop.ran == ["add", "add"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"approval": ["refnud"]}, "no ToolNode has"),
        ({"limits": Limits(requests_per_minute=5)}, "rate_limiter"),
        ({"limits": Limits(cost=1)}, "cost"),
        ({"interceptors": [Interceptor("before_model", lambda request, ctx: None)]}, "cannot cover"),
        ({"breakpoints": [Breakpoint("after_model", pause=True)]}, "cannot cover"),
        ({"config": {"configurable": {"thread_id": "1"}}}, "thread="),
    ],
)
async def test_a_setting_that_could_not_work_is_refused(server, options, problem):
    with pytest.raises(UsageError, match=problem):
        await GraphAgent(plain_graph(model_at(server), Shop().tools), **options).run("Hi.")
    assert not server.requests


async def test_what_cannot_be_stored_or_never_ends(server):
    with pytest.raises(UsageError, match="'other' cannot be stored"):
        await GraphAgent(chain(lambda state: {"other": threading.Lock()}, state=Rich)).run("Hi.")
    server.replies = [calls(ADD)]
    with pytest.raises(LimitExceeded, match="recursion"):
        await GraphAgent(plain_graph(model_at(server), Shop().tools), config={"recursion_limit": 3}).run("Hi.")


async def test_threads_from_before_go_on(tmp_path):
    def confirm(state):
        return {"messages": [("ai", f"{len(state['messages'])} {interrupt('Sure?')}")]}

    with closing(sqlite3.connect(tmp_path / "own.db", check_same_thread=False)) as connection:
        graph = chain(confirm, checkpointer=SqliteSaver(connection))
        for thread in "done", "waiting", "unwanted":
            graph.invoke({"messages": ["Hi."]}, {"configurable": {"thread_id": thread}})
        graph.invoke(Command(resume="yes"), done := {"configurable": {"thread_id": "done"}})
        agent = GraphAgent(graph)
        assert [event.type async for event in agent.events("done")] == ["run_start", "run_end"]
        [pending] = (await agent.status("waiting")).pending
        assert (await agent.resume("waiting", answer={pending.id: "no"})).output == "1 no"
        result = await agent.resume("done", answer={(await agent.run("More.", thread="done")).pending[0]: "ok"})
        assert texts(result.messages) == texts(graph.get_state(done).values["messages"])
        assert texts(result.messages) == ["Hi.", "1 yes", "More.", "3 ok"]
        assert await agent.delete("unwanted")
        assert not graph.get_state({"configurable": {"thread_id": "unwanted"}}).values


class Bare(TypedDict):
    messages: Annotated[list, operator.add]  # so its messages get no ids


@pytest.mark.parametrize("state", [MessagesState, Bare])
async def test_turns_that_were_run_directly_join_the_history(state):
    graph = chain(lambda state: {"messages": [AIMessage("ok")]}, state=state, checkpointer=InMemorySaver())
    agent, config, said = GraphAgent(graph), {"configurable": {"thread_id": "t"}}, []
    for way in "direct", "direct", "ours", "direct", "direct unread", "ours", "other store", "ours":
        if way.startswith("direct"):
            await graph.ainvoke({"messages": [HumanMessage("Again.")]}, config)
        else:
            await (agent if way == "ours" else GraphAgent(graph)).run("Again.", thread="t")
        said += ["Again.", "ok"]
        if way != "direct unread":
            assert texts(await agent.history("t")) == texts(await agent.history("t")) == said, way
    assert texts(graph.get_state(config).values["messages"]) == said


async def test_a_direct_turn_does_not_end_in_an_earlier_structured_response():
    class State(MessagesState):
        structured_response: Any

    def reply(state):
        return {"structured_response": 7} if len(state["messages"]) == 1 else {"messages": [("ai", interrupt("Sure?"))]}

    agent = GraphAgent(graph := chain(reply, state=State, checkpointer=InMemorySaver()))
    assert (await agent.run("Count.", thread="t")).output == "7"
    await graph.ainvoke({"messages": ["Ask."]}, {"configurable": {"thread_id": "t"}})
    [pending] = (await agent.status("t")).pending
    assert (await agent.resume("t", answer={pending: "yes"})).output == "yes"


@pytest.mark.parametrize("owner", [{"user_id": "ada"}, {}])
async def test_a_thread_of_the_same_id_in_the_store_does_not_open_anothers_checkpoints(owner):
    graph = chain(lambda state: {"messages": [("ai", "ok")]}, checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": ["A secret."]}, config := {"configurable": {"thread_id": "t", **owner}})
    await (other := Agent(Scripted("Hello."))).run("Hi.", thread="t", user="bob")
    agent = GraphAgent(graph, store=other.store)
    for use in agent.history, agent.state, agent.delete, lambda t, user: agent.run("Hi.", thread=t, user=user):
        with pytest.raises(ThreadError, match="another user"):
            await use("t", user="bob")
    assert texts(await other.history("t")) == ["Hi.", "Hello."]
    assert texts(graph.get_state(config).values["messages"]) == ["A secret.", "ok"]


async def test_a_read_during_a_delete_does_not_bring_the_thread_back():
    class Watched(InMemorySaver):
        async def adelete_thread(self, thread):
            with suppress(ThreadNotFound):
                await agent.history(thread)
            await super().adelete_thread(thread)

    agent = GraphAgent(chain(lambda state: None, checkpointer=Watched()))
    await agent.run("A secret.", thread="t", user="ada")
    assert not await agent.delete("t", user="bob")
    assert texts((await agent.state("t"))["messages"]) == ["A secret."]
    assert await agent.delete("t", user="ada")
    assert not await agent.threads()


async def test_a_direct_turn_is_adopted_once_though_others_write_meanwhile():
    class Watched(InMemorySaver):
        async def aget_tuple(self, config):
            await asyncio.sleep(0)
            if meanwhile:
                await meanwhile.pop()()
            return self.get_tuple(config)

    meanwhile, config = [], {"configurable": {"thread_id": "t"}}
    agent = GraphAgent(graph := chain(lambda state: {"messages": [("ai", "ok")]}, checkpointer=Watched()))
    await graph.ainvoke({"messages": ["One."]}, config)
    for history in await asyncio.gather(*(fresh(agent).history("t") for _ in range(3)), agent.history("t")):
        assert texts(history) == ["One.", "ok"]
    await graph.ainvoke({"messages": ["Two."]}, config)
    meanwhile += [lambda: fresh(agent).steer("t", "Psst.")] * 2
    await agent.run("Three.", thread="t")
    assert texts(await agent.history("t")) == ["One.", "ok", "Two.", "ok", "Psst.", "Psst.", "Three.", "ok"]


async def test_a_direct_answer_that_leads_to_another_question():
    def ask(question):
        return lambda state: interrupt(question) and None

    agent = GraphAgent(graph := chain(ask("First?"), ask("Second?"), checkpointer=InMemorySaver()))
    await agent.run("Go.", thread="t")
    await graph.ainvoke(Command(resume="yes"), {"configurable": {"thread_id": "t"}})
    [pending] = (await agent.status("t")).pending
    assert (pending.value, (await agent.status("t")).pending) == ("Second?", (pending,))
    assert (await agent.resume("t", answer={pending: "yes"})).status == "completed"


async def test_a_pause_that_was_answered_directly_is_over(server):
    def confirm() -> str:
        """Asks."""
        return interrupt("Sure?")

    server.replies, config = [calls("confirm", ADD), says("Done.")], {"configurable": {"thread_id": "t"}}
    graph = plain_graph(model_at(server), [confirm, *Shop().tools], checkpointer=InMemorySaver())
    await (agent := GraphAgent(graph, instructions="Be brief.")).run("Go.", thread="t")
    await graph.ainvoke(Command(resume="yes"), config)
    assert (await agent.status("t")).status == "completed"
    assert texts(await agent.history("t")) == ["Go.", "", "yes", "sum 3", "Done."]
    await graph.aupdate_state(config, {"messages": [("ai", "A note.")]}, as_node="chatbot")
    await agent.run("More.", thread="t")
    assert sent(server) == ["Be brief.", *texts(await agent.history("t"))[:-1]]
    assert sent(server)[-3:] == ["Done.", "A note.", "More."]


@pytest.mark.parametrize("way", ["plain", "own", "below"])
async def test_an_interrupt_in_an_entry_edge(way):
    builder = StateGraph(MessagesState).add_node("yes", lambda state: {"messages": [("ai", "Went.")]})
    builder.add_conditional_edges(START, lambda state: interrupt("Go?"), ["yes"])
    graph = builder.compile(InMemorySaver() if way == "own" else None)
    agent = GraphAgent(chain(graph) if way == "below" else graph)
    for _ in range(2):
        [pending] = (await agent.run("Hi.", thread="t")).pending
        assert (await fresh(agent).resume("t", answer={pending: "yes"})).output == "Went."
    assert texts(await agent.history("t")) == texts((await agent.state("t"))["messages"]) == ["Hi.", "Went."] * 2


@pytest.mark.parametrize("own", [False, True])
async def test_the_state_can_be_read_and_nodes_know_the_user(own):
    def note(state, config):
        return {"log": [config["configurable"]["user_id"]], "delta": [1]}

    agent = GraphAgent(chain(note, state=Rich, checkpointer=InMemorySaver() if own else None))
    for _ in range(2):
        await agent.run("Hi.", thread="t", user="ada")
    state = await fresh(agent).state("t", user="ada")
    assert (state["log"], state["delta"], texts(state["messages"])) == (["ada"] * 2, [1, 1], ["Hi."] * 2)
    for thread, user in ("t", "bob"), ("none", None):
        with pytest.raises(ThreadNotFound):
            await agent.state(thread, user=user)


async def test_an_input_schema_without_messages_never_drops_the_prompt():
    class Question(TypedDict):
        question: str

    class State(MessagesState):
        question: str

    builder = StateGraph(State, input_schema=Question).add_node("n", lambda s: {"messages": [("ai", s["question"])]})
    graph, ask = builder.add_edge(START, "n").compile(), lambda text: {"question": text.upper()}
    assert (await GraphAgent(graph, input=ask).run("Why?")).output == "WHY?"
    with pytest.raises(UsageError, match="needs an input="):
        GraphAgent(graph)
    with pytest.raises(UsageError, match="instructions="):
        GraphAgent(graph, input=ask, instructions="Be brief.")


async def test_a_checkpointer_that_outlasts_the_store_keeps_users_apart():
    graph = chain(lambda state: {"messages": [("ai", str(len(state["messages"])))]}, checkpointer=InMemorySaver())
    await GraphAgent(graph).run("Hi.", thread="t", user="ada")
    with pytest.raises(ThreadNotFound):
        await (agent := GraphAgent(graph)).run("Hi.", thread="t", user="bob")
    assert (await agent.run("Hi.", thread="t", user="ada")).output == "3"


@pytest.mark.parametrize("turns", [0, 1, 3])
async def test_a_result_on_its_way_out_survives_a_cancel(server, turns):
    async def quick() -> str:
        """Returns just before the cancel."""
        returned.set()
        return "kept"

    server.replies, returned = [calls("quick"), says(hang=True)], asyncio.Event()
    run = GraphAgent(plain_graph(model_at(server), [quick])).start("Go.")
    await returned.wait()
    for _ in range(turns):
        await asyncio.sleep(0)
    await run.cancel(grace=0)
    assert "kept" in texts((await run).messages)


def test_random_cancels():
    script = Path(__file__).parents[2] / "benchmarks" / "graphs.py"
    done = subprocess.run([sys.executable, script, "--rounds=0", "--cancels=30"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_a_handoff_between_agents(server):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over."""
        messages = [*runtime.state["messages"], ToolMessage("over", tool_call_id=runtime.tool_call_id)]
        return Command(graph=Command.PARENT, goto="second", update={"messages": messages})

    server.replies = [calls("transfer"), says("Second here.")]
    builder = StateGraph(MessagesState).add_node("first", create_agent(model_at(server), [transfer]))
    graph = builder.add_node("second", create_agent(model_at(server), [])).add_edge(START, "first").compile()
    agent = GraphAgent(graph, breakpoints=[Breakpoint("after_tool", pause=True)])
    assert (await agent.run("Go.", thread="t")).status == "paused"
    assert texts((await fresh(agent).resume("t")).messages) == ["Go.", "", "over", "Second here."]
    assert sent(server) == ["Go.", "", "over"]


async def test_a_steering_message_during_the_answer_gets_another_round(server):
    async def slowly(request):
        await run.steer("In euros.")
        return await says("Five dollars.")(request)

    server.replies = [slowly, says("Four euros.")]
    run = GraphAgent(plain_graph(model_at(server), [])).start("How much?")
    assert ((await run).output, sent(server)) == ("Four euros.", ["How much?", "Five dollars.", "In euros."])


async def test_an_interrupt_of_a_graph_that_works_as_a_tool():
    inner = GraphAgent(chain(lambda state: {"messages": [("ai", f"Got {interrupt('Which?')}.")]}))
    model = Scripted(call("ask", request="Choose."), lambda request: request.messages[-1].text)
    outer = Agent(model, tools=[inner.as_tool("ask", "Asks.")])
    [pending] = (await outer.run("Go.", thread="t")).pending
    assert (await outer.resume("t")).pending == (pending,)
    assert (await outer.resume("t", answer={pending: [1]})).output == "Got [1]."


KILLED = """
import os, sys, asyncio
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from longrein.langgraph import GraphAgent

def quick():
    "Finishes."
    print("quick ran", flush=True)
    return "kept"

async def fatal():
    "Takes the process down, once the other's result is stored."
    async for event in agent.events("t"):
        if event.type == "tool_result":
            os.kill(os.getpid(), 9)

calls = [{"name": name, "args": {}, "id": name} for name in ("quick", "fatal")]
steps = [
    ("ask", lambda state: {"messages": [AIMessage("", tool_calls=calls)]}),
    ("tools", ToolNode([quick, fatal])),
    ("tell", lambda state: {"messages": [("ai", " / ".join(m.text for m in state["messages"][2:]))]}),
]
agent = GraphAgent(StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile(), store=sys.argv[1])
print(agent.sync.resume("t").output if sys.argv[2:] else agent.sync.run("Go.", thread="t"))
"""


def test_a_killed_process(tmp_path):
    command = [sys.executable, "-c", KILLED, tmp_path / "threads.db"]
    killed = subprocess.run(command, capture_output=True, text=True)
    assert (killed.returncode, killed.stdout) == (-9, "quick ran\n"), killed.stderr
    assert subprocess.check_output([*command, "resume"], text=True).startswith("kept / Interrupted, outcome unknown")


async def test_a_team_as_a_node(server):
    server.replies = [says("From the member.")]
    team = longrein.Team(model_at(server), planner=longrein.Plan([longrein.Member("only")]))
    parts = chain(as_node(team)).astream({"messages": ["Go."]}, stream_mode="messages")
    assert "".join([chunk.text async for chunk, _ in parts]) == "From the member."


def clerk(shop):
    model = Scripted([call("add", a=1, b=2), call("refund", order=7)], call("refund", order=8), "All done here.")
    return Agent(model, name="clerk", tools=[shop.tools[0], longrein.tool(shop.tools[2], approval=True)])


async def test_as_node_streams_and_interrupts():
    shop, config = Shop(), {"configurable": {"thread_id": "1"}}
    graph = chain(as_node(agent := clerk(shop)), checkpointer=InMemorySaver())
    state = await graph.ainvoke({"messages": ["Hi.", ("ai", "Hello."), "Refund."]}, config)
    assert state["__interrupt__"][0].value["args"] == {"order": 7}
    assert texts(agent.model.requests[0].messages) == ["Hi.", "Hello.", "Refund."]
    state = await asyncio.to_thread(graph.invoke, Command(resume=True), config)
    assert state["__interrupt__"][0].value["args"] == {"order": 8}
    chunks = [chunk.text async for chunk, _ in graph.astream(Command(resume="no"), config, stream_mode="messages")]
    assert (chunks, shop.ran) == (["All", " done", " here."], ["add", "refund 7"])
    assert graph.get_state(config).values["messages"][-1].text == "All done here."


async def test_as_node_inside_a_graph_agent_is_a_sub_agent():
    agent = GraphAgent(chain(as_node(clerk(shop := Shop()))))
    paused = await agent.run("Refund.", thread="t")
    assert (paused.pending[0].point, paused.pending[0].path) == ("approval", ("graph", "clerk"))
    paused = await fresh(agent).resume("t", approve=paused.pending)
    result = await fresh(agent).resume("t", deny=paused.pending)
    assert (texts(result.messages), shop.ran) == (["Refund.", "All done here."], ["add", "refund 7"])


def test_the_example():
    script = Path(__file__).parents[2] / "examples" / "langgraph_cancel.py"
    lines = subprocess.check_output([sys.executable, "-W", "error", script], text=True).splitlines()
    assert "this: Once upon a time a horse walked out on a" in lines[1] and "out of hand" not in lines[1]
    assert "this: 100 / Interrupted, outcome unknown" in lines[3] and "changed my mind" in lines[3]
