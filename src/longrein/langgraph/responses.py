"""Whether a state's `structured_response` answers this prompt, or was only handed on from an earlier one."""

from collections.abc import Container
from enum import Enum
from typing import Any

from langgraph.types import Command

from longrein.langgraph.memory import ROUND, Memory
from longrein.langgraph.state import mark, written
from longrein.tools.invoke import to_content

RESPONSE = "structured_response"
#: The note that a node has written one in this round.
RESPONDED = f"{ROUND}responded"


class Responses:
    def __init__(self, memory: Memory, channels: Container[str]) -> None:
        self._memory, self._has_one = memory, RESPONSE in channels
        #: The outermost graph's state after its last step.
        self.state: Any = None
        self._inner: dict[str, tuple[Any, Any]] = {}  # by task: the state and the response that a node was given
        self._graphs: set[str] = set()  # the nodes that have run a graph

    @property
    def fresh(self) -> Any:
        return _response(self.state) if self._memory.get(RESPONDED) else None

    def updated(self, updates: dict[str, Any]) -> None:
        """Takes a part of the outermost graph's `updates` stream."""
        replayed = "__metadata__" in updates
        for node, update in updates.items():
            copied = replayed or node in self._graphs
            if self._has_one and _wrote(update, self.state, _response(self.state), copied):
                self._memory.set(RESPONDED, 1)

    def node_began(self, node: str, task: str, given: Any) -> None:
        if self._has_one and (outer := node.rpartition("/")[0]):
            self._graphs.add(outer)
            self._inner[task] = given, _response(given)

    def node_ended(self, node: str, task: str, output: Any) -> None:
        """Only from inside a subgraph can it be seen that it gave the last answer again."""
        began = self._inner.pop(task, None)
        wrote = began and _wrote(output, *began, copied=node in self._graphs)
        if wrote and _same(_response(output), _response(self.state)):
            self._memory.set(RESPONDED, 1)


def _wrote(update: Any, state: Any, old: Any, copied: bool) -> bool:
    """With `copied`, what the node hands on may have been through a checkpoint."""
    if (new := _response(update)) is None:
        return False
    if new is old and not isinstance(new, str | int | Enum):  # those are one object, however often they are made
        return False
    if new is old or (copied and _same(new, old)):  # it is handed on if the state's messages are too
        return {*map(mark, written(state))}.isdisjoint(map(mark, written(update)))
    return True


def _same(one: Any, other: Any) -> bool:
    return to_content(one) == to_content(other)


def _response(value: Any) -> Any:
    """The one in a state, or in what a node returned."""
    if isinstance(value, list | tuple):
        return next((found for item in value if (found := _response(item)) is not None), None)
    if isinstance(value, Command):
        return _response(value.update)
    return value.get(RESPONSE) if isinstance(value, dict) else getattr(value, RESPONSE, None)
