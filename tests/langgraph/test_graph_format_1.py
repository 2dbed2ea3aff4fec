"""graphs-1.db was written by the first release, and every later one must go on with it. Never regenerate it.

Its threads came from `build`, with the instructions "Be brief.": "chat" was sent "Add." and "Thanks.", and "asked" and
"confirm" were sent "Publish." and "Confirm.".
"""

import operator
import shutil
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from longrein.langgraph import GraphAgent
from tests.support import texts

NOTES = {"day": date(2020, 1, 2), "pair": (1.5, True), "raw": b"\0"}


class State(MessagesState):
    steps: Annotated[int, operator.add]
    notes: dict


def build(ran, seen):
    def add(a: int, b: int) -> int:
        """Adds."""
        ran.append("add")
        return a + b

    def confirm() -> str:
        """Asks."""
        return interrupt("Sure?")

    def reply(state):
        seen.append(state)
        said = state["messages"][-1].text
        calls = [{"name": "add", "args": {"a": 1, "b": 2}, "id": "c1"}, {"name": "confirm", "args": {}, "id": "c2"}]
        calls = calls[: {"Add.": 1, "Confirm.": 2}.get(said, 0)]
        text = f"Published to {interrupt({'ask': 'where'})}." if said == "Publish." else f"Heard {said}"
        return {"messages": [AIMessage(text, tool_calls=calls)], "notes": state.get("notes") or NOTES}

    inner = StateGraph(State).add_node(reply).add_node(ToolNode([add, confirm])).add_edge(START, "reply")
    inner = inner.add_conditional_edges("reply", tools_condition).add_edge("tools", "reply").compile()
    steps = [("inner", inner), ("count", lambda state: {"steps": 1})]
    return StateGraph(State).add_sequence(steps).add_edge(START, "inner").compile()


@pytest.fixture
async def old(tmp_path):
    store, ran, seen = shutil.copy(Path(__file__).with_name("graphs-1.db"), tmp_path), [], []
    async with GraphAgent(build(ran, seen), instructions="Be brief.", store=store) as agent:
        yield agent, ran, seen


async def test_a_finished_chat_goes_on(old):
    agent, ran, seen = old
    said = ["Add.", "Heard Add.", "3", "Heard 3", "Thanks.", "Heard Thanks."]
    assert texts(await agent.history("chat")) == said
    assert (await agent.run("More.", thread="chat")).output == "Heard More."
    [state] = seen
    assert [message.text for message in state["messages"]] == ["Be brief.", *said, "More."]
    assert state["messages"][2].tool_calls[0]["id"] == state["messages"][3].tool_call_id == "c1"
    assert (state["steps"], repr(state["notes"]), ran) == (3, repr(NOTES), [])


async def test_an_interrupt_in_a_node_is_answered(old):
    agent, _, _ = old
    [pending] = (await agent.status("asked")).pending
    assert pending.value == {"ask": "where"}
    assert (await agent.resume("asked", answer={pending.id: "the blog"})).output == "Published to the blog."


async def test_an_interrupt_in_a_tool_is_answered_and_its_neighbour_replayed(old):
    agent, ran, _ = old
    [pending] = (await agent.status("confirm")).pending
    result = await agent.resume("confirm", answer={pending.id: "yes"})
    assert (texts(result.messages), ran) == (["Confirm.", "Heard Confirm.", "3", "yes", "Heard yes"], [])
