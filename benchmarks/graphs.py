"""GraphAgent against the same graph run by LangGraph alone: CPU, space, and cancels at random points.

python benchmarks/graphs.py [--rounds 15] [--cancels 1000]
"""

import argparse
import asyncio
import gc
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from harness import print_table, scripted_server
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from workloads import verify

from longrein.langgraph import GraphAgent


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def state_graph(model: Any, tools: list[Any]) -> Any:
    bound = model.bind_tools(tools)

    async def chatbot(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await bound.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(chatbot).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "chatbot").add_conditional_edges("chatbot", tools_condition).add_edge("tools", "chatbot")
    return builder.compile()


def nested(model: Any, tools: list[Any]) -> Any:
    return StateGraph(MessagesState).add_node("inner", create_agent(model, tools)).add_edge(START, "inner").compile()


BUILDERS = {"StateGraph": state_graph, "create_agent": create_agent}
#: Conversations in a round, turns in each, tool calls in a turn, and words in an answer.
SHAPES = {
    "one call, 20 words": (4, 1, 1, 20),
    "no call, 1 word": (8, 1, 0, 1),
    "20 calls": (1, 1, 20, 20),
    "2,000 words": (1, 1, 0, 2000),
    "20-turn chat": (1, 20, 1, 20),
}


async def directly(graph: Any, turns: int, calls: int, words: int) -> None:
    """With no checkpointer, which is LangGraph at its cheapest: the caller carries the messages."""
    messages: list[Any] = []
    for turn in range(turns):
        given, pieces = {"messages": [*messages, f"calls={calls} words={words}"]}, []
        async for mode, part in graph.astream(given, stream_mode=["messages", "values"]):
            if mode == "values":
                messages = part["messages"]
            elif isinstance(part[0], AIMessageChunk):
                pieces.append(part[0].content)
        verify("".join(pieces), words, turn + 1)


async def checkpointed(graph: Any, turns: int, calls: int, words: int) -> None:
    config = {"configurable": {"thread_id": str(time.time_ns())}}
    for turn in range(turns):
        parts = graph.astream({"messages": [f"calls={calls} words={words}"]}, config, stream_mode="messages")
        verify("".join([part.content async for part, _ in parts if isinstance(part, AIMessageChunk)]), words, turn + 1)


async def wrapped(agent: GraphAgent, turns: int, calls: int, words: int) -> None:
    thread = None
    for turn in range(turns):
        run = agent.start(f"calls={calls} words={words}", thread=thread)
        verify("".join([event.text async for event in run if event.type == "text"]), words, turn + 1)
        thread = run.thread


async def cpu_ms(ways: list[tuple[Callable[..., Awaitable[None]], Any]], count: int, *shape: int) -> list[list[float]]:
    """For each conversation, its time in each way. They follow one another in a new order each time, so that a change
    in the machine's speed falls on all alike. The first warms up, and is left out."""
    dice, times = random.Random(1), [[0.0] * len(ways) for _ in range(count + 1)]
    for each in times:
        for at in dice.sample(range(len(ways)), len(ways)):
            (work, subject), began = ways[at], time.process_time()
            await work(subject, *shape)
            each[at] = (time.process_time() - began) * 1000
    return times[1:]


async def compare_cpu(model: ChatOpenAI, folder: Path, rounds: int) -> None:
    rows = []
    for name, build in BUILDERS.items():
        graph = build(model, [add])
        async with (
            GraphAgent(graph) as agent,
            GraphAgent(graph, store=str(folder / f"{name}.db")) as stored,
            AsyncSqliteSaver.from_conn_string(str(folder / f"{name}-own.db")) as saver,
        ):
            own = graph.copy({"checkpointer": saver})
            ways = [(directly, graph), (wrapped, agent), (wrapped, stored), (checkpointed, own)]
            for label, (count, *shape) in SHAPES.items():
                times = await cpu_ms(ways, count * rounds, *shape)
                more = [f"{statistics.median(each[at] / each[0] for each in times) - 1:+.0%}" for at in (1, 2, 3)]
                rows.append([f"{name}, {label}", statistics.median(each[0] for each in times), *more])
    print_table(["Streamed", "LangGraph, CPU ms", "GraphAgent", "GraphAgent on SQLite", "LangGraph on SQLite"], rows)


async def compare_space(model: ChatOpenAI, folder: Path) -> None:
    async with AsyncSqliteSaver.from_conn_string(str(folder / "theirs.db")) as saver:
        graph = create_agent(model, [add], checkpointer=saver)
        for _ in range(60):
            await graph.ainvoke({"messages": ["calls=1 words=200"]}, {"configurable": {"thread_id": "t"}})
    for turns in 60, 120:
        async with GraphAgent(create_agent(model, [add]), store=str(folder / f"ours{turns}.db")) as agent:
            await wrapped(agent, turns, 1, 200)
    labels = {"theirs": "SQLite checkpointer, 60", "ours60": "GraphAgent, 60", "ours120": "GraphAgent, 120"}
    sizes = [
        [label, sum(f.stat().st_size for f in folder.glob(f"{name}.db*")) / 1000] for name, label in labels.items()
    ]
    print_table(["Turns of chat", "KB on disk"], sizes)


class Worker(BaseChatModel):
    """Talks, calls three tools, does both again, and answers. It keeps the messages of its last request."""

    seen: list[Any]

    @property
    def _llm_type(self) -> str:
        return "worker"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    async def _astream(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        self.seen[:] = messages
        done = sum(isinstance(message, ToolMessage) for message in messages)
        for word in range(4):
            await asyncio.sleep(0.0005)
            yield ChatGenerationChunk(message=AIMessageChunk(content=f"<{len(messages)}.{word}>"))
        if done < 6 and messages[-1].text != "What happened?":
            calls = [{"name": "work", "args": {"job": done + at}, "id": f"call_{at}"} for at in range(3)]
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_calls=calls))


def is_valid(messages: list[Any]) -> bool:
    waiting: list[Any] = []
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        elif waiting or isinstance(message, ToolMessage):
            return False
        elif isinstance(message, AIMessage):
            waiting = [call["id"] for call in message.tool_calls]
    return not waiting


async def cancel_at_random(count: int, store: str | None) -> Counter[str]:
    """A result is finished once the tool's own function has returned it."""
    tally, dice, model = Counter[str](), random.Random(1), Worker(seen=[])
    started, finished = list[int](), list[str]()

    async def work(job: int) -> str:
        """Does a job."""
        started.append(job)
        await asyncio.sleep(dice.random() * 0.008)
        finished.append(f"job {job} done")
        return finished[-1]

    agents = [GraphAgent(build(model, [work]), store=store) for build in (*BUILDERS.values(), nested)]
    for number in range(count):
        agent = agents[number % len(agents)]
        if number % 50 < len(agents):  # the cancels are spread over however long a run takes just now
            began = time.perf_counter()
            await agent.start("Work.")
            span = time.perf_counter() - began
        started.clear()
        finished.clear()
        run = agent.start("Work.")
        await asyncio.sleep(dice.random() * span)
        await run.cancel(grace=dice.choice([0, 0, 0.003, 1]))
        tally[(await run).status] += 1
        heard, kept = [event.text async for event in run if event.type == "text"], finished[:]
        if dice.random() < 0.3:
            heard = []  # a resume drops an unfinished reply
            await agent.resume(run.thread)
        await agent.start("What happened?", thread=run.thread)
        told = " ".join(message.text for message in model.seen)
        tally["invalid histories"] += not is_valid(model.seen)
        tally["finished results"] += len(kept)
        tally["lost or doubled results"] += sum(told.count(result) != 1 for result in kept)
        tally["lost or doubled words"] += sum(told.count(word) != 1 for word in heard)
        tally["tools run twice"] += len(started) - len(set(started))
    for agent in agents:
        await agent.aclose()
    return tally


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="0 leaves out CPU and space")
    parser.add_argument("--cancels", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.rounds:
            gc.freeze()
            with scripted_server() as url:
                model = ChatOpenAI(model="scripted", base_url=url, api_key="unused")
                await compare_cpu(model, Path(name), options.rounds)
                await compare_space(model, Path(name))
        if options.cancels:
            tally = await cancel_at_random(options.cancels, f"{name}/cancels.db")
            print_table([f"{options.cancels:,} cancels", "Count"], [[what, str(n)] for what, n in tally.items()])
            sys.exit(any(n for what, n in tally.items() if what.startswith(("invalid", "lost", "tools"))))


if __name__ == "__main__":
    asyncio.run(main())
