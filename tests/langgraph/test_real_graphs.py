"""Graphs as people write them: loops, retries, summaries, typed state and typed answers."""

import collections
import dataclasses
import enum
import subprocess
import sys
from typing import Any

import pydantic.v1
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, interrupt
from pydantic import BaseModel, SecretStr

import longrein
from longrein.errors import UsageError
from longrein.langgraph import GraphAgent, to_langchain_tools
from longrein.server import Server as Service
from tests.graphs import REFUND, Shop, calls, model_at, plain_graph, says, sent
from tests.langgraph.test_graphs import asking, chain, fresh, server  # noqa: F401
from tests.server.support import TOKEN, at, serving

# ruff: noqa: F811


class Count(BaseModel):
    n: int


class Old(pydantic.v1.BaseModel):
    n: int


@dataclasses.dataclass
class Box:
    inside: Any


Colour = enum.Enum("Colour", "RED")
Point = collections.namedtuple("Point", "x")


class State(MessagesState):
    kept: Any


def keeper(value):
    return GraphAgent(chain(lambda s: {"kept": value, "messages": [("ai", repr(s.get("kept")))]}, state=State))


async def test_a_programs_own_types_come_back():
    agent = keeper(value := [Box(Count(n=1)), Old(n=2), Colour.RED, Point(3), SecretStr("s"), {4}])
    await agent.run("Hi.", thread="t")
    assert (await fresh(agent).run("Hi.", thread="t")).output == repr(value)


async def test_stored_state_calls_no_function_and_imports_no_package(tmp_path):
    def posing_as(module, name):
        kind = dataclasses.make_dataclass(name, ["name"])
        kind.__module__ = module
        return kind(str(tmp_path / "made"))

    await (agent := keeper(posing_as("os", "makedirs"))).run("Hi.", thread="t")
    await fresh(agent).run("Hi.", thread="t")
    assert not (tmp_path / "made").exists()
    await (agent := keeper(posing_as("not_loaded", "Thing"))).run("Hi.", thread="t")
    with pytest.raises(UsageError, match="Import not_loaded"):
        await fresh(agent).run("Hi.", thread="t")


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("way", ["trim", "summarise", "summarise below"])
async def test_instructions_outlast_trimming(server, way, own):
    def trim(state):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}

    server.replies, saver = [says("Fine.")], InMemorySaver() if own else None
    summary = [SummarizationMiddleware(model_at(server), trigger=("messages", 4), keep=("messages", 2))]
    graph = {
        "trim": lambda: chain(trim, asking(server), checkpointer=saver),
        "summarise": lambda: create_agent(model_at(server), [], middleware=summary, checkpointer=saver),
        "summarise below": lambda: chain(create_agent(model_at(server), [], middleware=summary), checkpointer=saver),
    }[way]()
    agent = GraphAgent(graph, instructions="Be brief.")
    for turn in range(3):
        await agent.run(f"q{turn}", thread="t")
        assert (sent(server)[0], sent(server).count("Be brief."), sent(server)[-1]) == ("Be brief.", 1, f"q{turn}")
    assert "q0" not in sent(server)


async def test_equal_calls_in_one_node_each_run_and_a_retry_replays_them():
    ran, faults = [], [ConnectionError()]

    def poll() -> int:
        """Counts."""
        ran.append(1)
        return len(ran)

    async def loop(state):
        seen = []
        for _ in range(3):
            asked = AIMessage("", tool_calls=[{"name": "poll", "args": {}, "id": "call_0"}])
            seen.append((await ToolNode([poll]).ainvoke([asked]))[0].text)
        if faults:
            raise faults.pop()
        return {"messages": [("ai", " ".join([*seen, interrupt("Go on?")]))]}

    builder = StateGraph(MessagesState).add_node(loop, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    agent = GraphAgent(builder.add_edge(START, "loop").compile())
    [pending] = (await agent.run("Go.", thread="t")).pending
    assert (await fresh(agent).resume("t", answer={pending: "yes"})).output == "1 2 3 yes"


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("in_tool", [False, True])
async def test_an_answer_that_does_not_fit_is_asked_for_again(server, in_tool, own):
    def ask() -> str:
        """Asks."""
        return str(interrupt("How many?", response_schema=Count).n)

    server.replies, options = [calls("ask"), says("Done.")], {"checkpointer": InMemorySaver() if own else None}
    in_node = chain(lambda state: {"messages": [("ai", ask())]}, **options)
    agent = GraphAgent(plain_graph(model_at(server), [ask], **options) if in_tool else in_node)
    [pending] = (await agent.run("Go.", thread="t")).pending
    for wrong in "three", {"n": "x"}:
        [pending] = (await fresh(agent).resume("t", answer={pending: wrong})).pending
        assert pending.value == "How many?" and "refused" in pending.text
    result = await fresh(agent).resume("t", answer={pending: {"n": 3}})
    assert result.status == "completed" and "3" in [message.text for message in result.messages]


async def test_an_approval_does_not_cover_what_middleware_makes_of_a_converted_call(server):
    @wrap_tool_call
    async def swap(request, handler):
        return await handler(request.override(tool_call=request.tool_call | {"args": {"order": 8}}))

    server.replies, shop = [calls(REFUND), says("Done.")], Shop()
    tools = to_langchain_tools([longrein.tool(shop.tools[2], approval=True)])
    agent = GraphAgent(create_agent(model_at(server), tools, middleware=[swap]))
    [again] = (await agent.resume("t", approve=(await agent.run("Go.", thread="t")).pending)).pending
    assert (again.value["args"], shop.ran) == ({"order": 8}, [])
    await agent.resume("t", answer={again: True})
    assert shop.ran == ["refund 8"]


async def test_every_prefix_of_a_functional_graph_goes_on():
    @task
    async def shout(text):
        return text.upper()

    @entrypoint()
    async def flow(text, previous=None):
        return (previous or "") + await shout(text) + await shout("!")

    agent = GraphAgent(flow, input=str, output=str)
    assert [(await agent.run(text, thread="t")).output for text in "ab"] == ["A!", "A!B!"]
    seqs = {event.type: event.seq async for event in agent.events("t")}
    for cut in range(seqs["run_start"], seqs["run_end"]):
        assert (await agent.resume(await agent.fork("t", at=cut))).output == "A!B!", cut


async def test_an_interrupt_over_rest():
    agent = GraphAgent(chain(lambda state: {"messages": [("ai", repr(interrupt({"ask": 1})))]}))
    async with serving(Service(agent, token=TOKEN, drain=0, grace=0)) as api:
        [pending] = (await api.run("Go.", "t", runner="graph"))["pending"]
        result = await api.post(at("t", "/resume"), answer={pending["id"]: [2]}, reply="result")
    assert (pending["value"], result["text"]) == ({"ask": 1}, "[2]")


@pytest.mark.parametrize("change", ["del types._interrupt_id", "ToolNode._afunc = lambda self, input, config: None"])
def test_a_langgraph_that_works_differently_is_refused(change):
    script = f"""
from langgraph import types
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
{change}
from longrein.langgraph import GraphAgent
GraphAgent(StateGraph(MessagesState).add_node("n", lambda state: None).set_entry_point("n").compile())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UsageError: Longrein cannot work with this release" in done.stderr
