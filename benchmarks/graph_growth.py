"""How CPU and stored bytes grow with ten times the input, for graphs and for LangChain's models and tools.

python benchmarks/graph_growth.py [WORD]

The model is in the process and costs almost nothing, so the figures hold LangGraph's work and Longrein's alone.
The Agent has the same LangChain model and tool, and no subgraphs. It cuts a long result, which a graph does not.
"""

import asyncio
import gc
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from graphs import state_graph
from harness import print_table
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from longrein import Agent, Runner
from longrein.langgraph import GraphAgent
from longrein.messages import new_id


class Caller(BaseChatModel):
    """The prompt says how many calls to make, and how many characters each gives."""

    @property
    def _llm_type(self) -> str:
        return "caller"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def _generate(self, messages: list[Any], *args: Any, **kwargs: Any) -> ChatResult:
        count, size = (0, 0) if isinstance(messages[-1], ToolMessage) else map(int, messages[-1].text.split())
        calls = [{"name": "read", "args": {"size": size}, "id": new_id()} for _ in range(count)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))])

    async def _agenerate(self, messages: list[Any], *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate(messages)


@tool
async def read(size: int) -> str:
    """Reads."""
    return "x" * size


def nested(depth: int) -> Any:
    graph = state_graph(Caller(), [read])
    for _ in range(depth):
        graph = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner").compile()
    return graph


async def bare(graph: Any, threads: dict[str, list[Any]], prompt: str, thread: str) -> None:
    threads[thread] = (await graph.ainvoke({"messages": [*threads.get(thread, []), prompt]}))["messages"]


async def cpu_ms(ways: list[Callable[..., Any]], turns: int, prompt: str) -> list[float]:
    """The median over the last tenth of a thread's turns, or over five threads of one. The ways take turns."""
    times: list[list[float]] = [[] for _ in ways]
    for thread in ["t"] * turns if turns > 1 else "abcdt":
        for send, spent in zip(ways, times, strict=True):
            began = time.process_time()
            await send(prompt, thread=thread)
            spent.append((time.process_time() - began) * 1000)
    return [statistics.median(spent[-max(5, turns // 10) :]) for spent in times]


async def stored_kb(runner: Runner[str]) -> float:
    page = await runner.store.read("t")
    assert page and (await runner.history("t"))[-1].text == "Done."
    return sum(map(len, page.entries)) / 1000


#: Turns, calls in each, characters in each result, and levels of subgraphs.
CASES = {
    "100 KB result": (1, 1, 100_000, 0),
    "1 MB result": (1, 1, 1_000_000, 0),
    "10 MB result": (1, 1, 10_000_000, 0),
    "64 calls": (1, 64, 10, 0),
    "640 calls": (1, 640, 10, 0),
    "2 levels": (1, 1, 10, 2),
    "20 levels": (1, 1, 10, 20),
    "200 turns": (200, 0, 0, 0),
    "2,000 turns": (2000, 0, 0, 0),
}


async def main() -> None:
    rows = []
    gc.freeze()
    for label, (turns, calls, size, depth) in CASES.items():
        if sys.argv[1:] and sys.argv[1] not in label:
            continue
        graph = nested(depth)
        runners = GraphAgent(graph, instructions="Be brief."), Agent(Caller(), tools=[read])
        times = await cpu_ms([partial(bare, graph, {}), *(runner.run for runner in runners)], turns, f"{calls} {size}")
        rows.append([label, *times, *[await stored_kb(runner) for runner in runners]])
    print_table(["Case", "LangGraph, CPU ms a turn", "GraphAgent", "Agent", "GraphAgent, KB", "Agent, KB"], rows)


if __name__ == "__main__":
    asyncio.run(main())
