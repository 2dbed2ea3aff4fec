"""Finds the conversation in what a graph holds, which may be anything."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langchain_core import messages as lc
from langgraph.types import Command

from longrein.langgraph.messages import CLASSES, calls_of, plain, whole
from longrein.messages import AssistantMessage, Message, ToolCall, ToolMessage, new_id
from longrein.threads.ids import digest


def as_messages(items: Any) -> Iterator[lc.BaseMessage]:
    """The items under `messages` that are part of a conversation."""
    for item in items if isinstance(items, list) else [items]:
        with contextlib.suppress(ValueError, NotImplementedError, TypeError, KeyError):
            message = whole(item if isinstance(item, lc.BaseMessage) else lc.convert_to_messages([item])[0])
            if message.type in CLASSES:
                yield message


def written(output: Any) -> Iterator[lc.BaseMessage]:
    """The message objects in what a node or tool returned."""
    if isinstance(output, lc.BaseMessage):
        yield output
    elif isinstance(output, list | tuple):
        for item in output:
            yield from written(item)
    elif isinstance(output, Command):
        yield from written(output.update)
    elif output is not None:
        yield from written(output.get("messages") if isinstance(output, dict) else getattr(output, "messages", None))


def mark(message: lc.BaseMessage) -> str:
    """Its id or, where it has none, what tells it from most others."""
    return message.id or digest(message.type, repr(message.content), repr(getattr(message, "tool_calls", None)))


def ours(theirs: lc.BaseMessage) -> Message:
    """Without LangChain's own fields, which the graph's state has. Approvals bind to call ids, so those are new."""
    message = plain(theirs := whole(theirs))
    if isinstance(message, AssistantMessage) and message.calls:
        pairs = zip(message.calls, calls_of(theirs), strict=True)
        return message.replace(calls=tuple(ToolCall(c.name, c.arguments, new_id(), t["id"] or "") for c, t in pairs))
    return message


def result_for(call: ToolCall, theirs: lc.ToolMessage) -> ToolMessage:
    result = plain(theirs)
    assert isinstance(result, ToolMessage)
    return result.replace(call_id=call.id, name=call.name)


def nodes_of(space: str) -> tuple[str, ...]:
    """The names in a checkpoint namespace, which reads `outer:task|inner:task`."""
    return tuple(part.partition(":")[0] for part in space.split("|") if part and not part.isdigit())
