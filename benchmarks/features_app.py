"""The runners that features.py times. `features_app.py:NAME` builds one, and imports only what that one needs.

FEATURES_PROVIDER is the provider's address. If FEATURES_CLOCK names a file, the process writes there the CPU seconds
between the building of its runner and its exit.
"""

import atexit
import os
import random
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, get_args

from features_script import Script, filler

from longrein import Agent, Image, models, tool
from longrein.runs import Runner

IMAGE_BYTES = 300_000
MOST = 10_000_000  # for limits that a case must not meet
BUILDERS: dict[str, Callable[[], Runner[Any]]] = {}


async def add(a: int, b: int) -> int:
    return a + b


def blocking(a: int, b: int) -> int:
    return a + b


@tool(max_chars=MOST)
async def read(size: int) -> str:
    return filler(size)


async def write(text: str) -> int:
    return len(text)


async def photos(count: int) -> list[Image]:
    return [picture(number) for number in range(count)]


@cache
def picture(number: int) -> Image:
    return Image.from_bytes(random.Random(number).randbytes(IMAGE_BYTES), "image/png")


TOOLS = [add, blocking, read, write, photos, tool(add, name="pay", approval=True)]


def address(path: str) -> str:
    return os.environ["FEATURES_PROVIDER"] + path


def model(protocol: str = "OpenAIChat") -> models.Model:
    return getattr(models, protocol)("scripted", base_url=address("/v1"), api_key="unused")


def builder(build: Callable[[], Runner[Any]]) -> None:
    BUILDERS[build.__name__.removeprefix("_")] = build


@builder
def _plain() -> Runner[Any]:
    return Agent(model(), tools=TOOLS)


@builder
def _anthropic() -> Runner[Any]:
    return Agent(model("Anthropic"), tools=TOOLS)


@builder
def _responses() -> Runner[Any]:
    return Agent(model("OpenAIResponses"), tools=TOOLS)


@builder
def _nested() -> Runner[Any]:
    from longrein import Limits

    shared, limits = model(), Limits(depth=MOST)
    agent = Agent(shared, limits=limits)
    for level in range(30):
        agent = Agent(shared, name=f"level{level}", tools=[agent.as_tool("deeper", "Goes on.")], limits=limits)
    return agent


@builder
def _typed() -> Runner[Any]:
    from pydantic import BaseModel

    class Item(BaseModel):
        id: int
        name: str
        price: float
        tags: list[str]

    class Order(BaseModel):
        items: list[Item]

    return Agent(model(), output=Order)


@builder
def _hooked() -> Runner[Any]:
    """An interceptor and a breakpoint at every point. The tool's result is wrong until one more has mended it."""
    from longrein import Breakpoint, Interceptor
    from longrein.messages import Point

    async def look(*_: object) -> None:
        pass

    async def negated(a: int, b: int) -> int:
        return -(a + b)

    async def mend(result: Any, ctx: object) -> str:
        return result.text.removeprefix("-")

    return Agent(
        model(),
        tools=[tool(negated, name="add")],
        interceptors=[Interceptor("after_tool", mend), *(Interceptor(p, look, name=p) for p in get_args(Point))],
        breakpoints=[Breakpoint(point, look, name=point) for point in get_args(Point)],
    )


@builder
def _team() -> Runner[Any]:
    from longrein import Member, Plan, Team

    async def plan(request: str) -> Plan:
        ids = [f"m{number}" for number in range(1, Script.parse(request).members)]
        return Plan([*(Member(id, tools=["add"]) for id in ids), Member("writer", tools=["add"], depends_on=ids)])

    return Team(model(), planner=plan, tools=[add], max_members=MOST)


@builder
def _openapi() -> Runner[Any]:
    from longrein.apis import Api

    return Agent(model(), tools=[Api(address("/openapi.json"))])


@builder
def _mcp() -> Runner[Any]:
    from longrein.mcp import McpServer

    program = Path(__file__).parents[1] / "tests" / "mcp" / "plain_server.py"
    return Agent(model(), tools=[McpServer("plain", command=sys.executable, args=[program])])


@builder
def _graph() -> Runner[Any]:
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    from longrein.langgraph import GraphAgent

    chat = ChatOpenAI(model="scripted", base_url=address("/v1"), api_key="unused")
    return GraphAgent(create_agent(chat, [StructuredTool.from_function(coroutine=add, description="Adds.")]))


@cache
def __getattr__(name: str) -> Runner[Any]:
    if name not in BUILDERS:
        raise AttributeError(name)
    runner, built = BUILDERS[name](), time.process_time()
    if clock := os.environ.get("FEATURES_CLOCK"):
        atexit.register(lambda: Path(clock).write_text(str(time.process_time() - built)))
    return runner
