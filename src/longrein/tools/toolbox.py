"""An agent's tools, which may change while it runs."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from longrein import _langchain
from longrein.errors import UsageError
from longrein.tools.base import Tool, Toolset
from longrein.tools.function import tool as to_tool
from longrein.tools.offer import Offer

OneTool = Tool | _langchain.Runnable | Callable[..., Any]
#: What `tools=` lists: a function, a Tool, a LangChain tool or a Toolset.
ToolLike = OneTool | Toolset

SEARCH_ABOVE = 40


class ToolGroup(Toolset):
    """Tools that go together. Unlike those passed one by one, the model searches for these when there are many."""

    def __init__(self, tools: Iterable[OneTool], instructions: str = "") -> None:
        self._tools = tuple(map(_one, tools))
        self._instructions = instructions

    def known_tools(self) -> Sequence[Tool]:
        return self._tools

    def instructions(self) -> str:
        return self._instructions


class Toolbox:
    """`agent.tools`. It is safe to change from any thread, and from inside a tool."""

    _state: tuple[Offer, tuple[Toolset, ...]]

    def __init__(self, tools: Iterable[ToolLike] = (), search_above: int = SEARCH_ABOVE) -> None:
        self._lock, self._search_above = threading.Lock(), search_above
        self.set(tools)

    @property
    def toolsets(self) -> tuple[Toolset, ...]:
        return self._state[1]

    def set(self, tools: Iterable[ToolLike]) -> None:
        """Replaces them all."""
        own, toolsets = _sort(tools)
        with self._lock:
            self._install(own, toolsets)

    def add(self, *tools: ToolLike, replace: bool = False) -> None:
        """A name that is taken is an error, unless `replace`."""
        own, toolsets = _sort(tools)
        replaced = {tool.name for tool in own if replace}
        with self._lock:
            kept = [tool for tool in self._state[0].own if tool.name not in replaced]
            self._install(kept + own, [*self.toolsets, *toolsets])

    def remove(self, tool: str | Tool | Toolset) -> None:
        """Takes a tool, its name or a toolset."""
        with self._lock:
            own = [kept for kept in self._state[0].own if kept.name != (tool.name if isinstance(tool, Tool) else tool)]
            toolsets = [kept for kept in self.toolsets if kept is not tool]
            if len(own) + len(toolsets) == len(self._state[0].own) + len(self.toolsets):
                hint = "It belongs to a toolset, so filter or remove that." if tool in self else "There is none."
                raise UsageError(f"Cannot remove the tool {tool!r}. {hint}")
            self._install(own, toolsets)

    def get(self, name: str) -> Tool | None:
        """The tool of this name, if it is known yet."""
        return self._state[0].by_name.get(name)

    async def offer(self) -> Offer:
        """The tools now, after asking each toolset."""
        offer, toolsets = state = self._state
        if toolsets:
            listed = [await toolset.list_tools() for toolset in toolsets]
            if any(map(operator.is_not, listed, offer.listed)):
                offer = Offer(offer.own, listed, self._search_above)
                with self._lock:
                    if self._state is state:
                        self._state = offer, toolsets
        return offer

    async def aclose(self) -> None:
        for toolset in self.toolsets:
            await toolset.aclose()
        for cache in filter(None, [tool.cache for tool in self]):
            cache.clear()

    def _install(self, own: list[Tool], toolsets: list[Toolset]) -> None:
        offer = Offer(own, [toolset.known_tools() for toolset in toolsets], self._search_above)
        self._state = offer, tuple(toolsets)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._state[0].by_name.values())

    def __len__(self) -> int:
        return len(self._state[0].by_name)

    def __contains__(self, name: object) -> bool:
        return name in self._state[0].by_name

    def __repr__(self) -> str:
        return f"<Toolbox {', '.join(self._state[0].by_name):.200}>"


def _sort(tools: Iterable[ToolLike]) -> tuple[list[Tool], list[Toolset]]:
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise UsageError(f"Tools come in a list, such as tools=[add], not as {tools!r:.80}.")
    own, toolsets = [], []
    for item in tools:
        if not isinstance(item, Tool) and isinstance(item, Toolset):
            toolsets.append(item)
        else:
            own.append(_one(item))
    return own, toolsets


def _one(item: Any) -> Tool:
    return item if isinstance(item, Tool) else to_tool(item)
