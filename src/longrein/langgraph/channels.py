"""Copies of a graph with other channels: to keep `instructions=` first, and to have whole values in checkpoints."""

import copy
from collections.abc import Callable
from typing import Any

from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.pregel import Pregel

INSTRUCTIONS = "longrein-instructions"

Channel = Any  # or a managed value


def leading(messages: Any) -> list[Any]:
    """The instructions, if the messages begin with them."""
    return [m for m in messages[:1] if getattr(m, "id", None) == INSTRUCTIONS] if isinstance(messages, list) else []


def keeping_instructions(name: str, channel: Channel) -> Channel:
    """The instructions stay first among the messages, though the graph trims or summarises them."""
    if name != "messages":
        return channel
    channel = copy.copy(channel)
    if isinstance(channel, BinaryOperatorAggregate):
        channel.operator = _keeping(channel.operator)
    elif isinstance(channel, DeltaChannel):
        channel.reducer = _keeping(channel.reducer)
    return channel


def _keeping(reducer: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def reduce(old: Any, update: Any) -> Any:
        head, new = leading(old), reducer(old, update)
        if not head or leading(new) or not isinstance(new, list):
            return new
        return [*head, *(message for message in new if not leading([message]))]

    return reduce


class _WholeDelta(DeltaChannel[Any]):
    def checkpoint(self) -> Any:
        return self.get()


class _WholeTranscript(TranscriptChannel):
    def from_checkpoint(self, checkpoint: Any) -> Any:
        return super().from_checkpoint(checkpoint if isinstance(checkpoint, list) else [])


def whole_values(name: str, channel: Channel) -> Channel:
    """For `JournalSaver`. Two kinds of channel leave their values to a checkpointer; here none does."""
    if isinstance(channel, DeltaChannel):
        return _WholeDelta(channel.reducer, channel.typ)
    return _WholeTranscript(channel.typ) if isinstance(channel, TranscriptChannel) else channel


def with_channels(graph: Pregel[Any], change: Callable[[str, Channel], Channel]) -> Pregel[Any]:
    """A copy of the graph and its subgraphs."""
    twin = copy.copy(graph)
    twin.channels = {name: change(name, channel) for name, channel in graph.channels.items()}
    twin.nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node.bound, Pregel):
            inner = with_channels(node.bound, change)
            twin.nodes[name] = node.copy({"bound": inner, "subgraphs": [inner]})
    return twin
