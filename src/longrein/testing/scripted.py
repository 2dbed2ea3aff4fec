"""A scripted model, for testing agents without a provider."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_core

from longrein._workers import resolved
from longrein.errors import UsageError
from longrein.messages import AssistantMessage, ToolCall, Usage
from longrein.models.base import Listener, ModelInfo, Request

Line = str | ToolCall | Sequence[str | ToolCall] | AssistantMessage | Exception | Callable[[Request], Any]

_WORDS = re.compile(r"\s*\S+|\s+")


def call(name: str, /, **args: Any) -> ToolCall:
    """A tool call for a script."""
    return ToolCall(name, pydantic_core.to_json(args).decode())


class Scripted:
    """Gives these replies in order, and keeps each request in `requests`.

    A reply is text, a `call(...)`, a list of those, an AssistantMessage, an exception to raise, or a function of the
    request that returns one of these. With `repeat`, the script starts over when it runs out. Text streams word by
    word, `delay` seconds apart. Usage counts words.
    """

    info = ModelInfo("scripted", "scripted")

    def __init__(self, *replies: Line, repeat: bool = False, delay: float = 0) -> None:
        self._replies, self._repeat, self._delay = replies, repeat, delay
        self.requests: list[Request] = []

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        number = len(self.requests)
        self.requests.append(request)
        if number >= len(self._replies) and not (self._repeat and self._replies):
            problem = f"The script has {len(self._replies)} replies, and this is request {number + 1}."
            raise UsageError(f"{problem} Add a reply, or pass repeat=True.")
        line = self._replies[number % len(self._replies)]
        reply = _to_reply(await resolved(line(request)) if callable(line) else line, request)
        for text, tell in (reply.reasoning, listener.reasoning), (reply.text, listener.text):
            for word in _WORDS.findall(text):
                await asyncio.sleep(self._delay)
                if request.stream:
                    tell(word)
        return reply

    async def aclose(self) -> None:
        pass


def _to_reply(line: Any, request: Request) -> AssistantMessage:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, AssistantMessage):
        return line
    if not isinstance(line, str | ToolCall | list | tuple):
        line = pydantic_core.to_json(line).decode()
    parts = [line] if isinstance(line, str | ToolCall) else line
    text = "".join(part for part in parts if isinstance(part, str))
    calls = tuple(ToolCall(part.name, part.arguments) for part in parts if isinstance(part, ToolCall))  # with new ids
    heard = sum(len(message.text.split()) for message in request.messages)
    return AssistantMessage(text, calls=calls, usage=Usage(heard, len(text.split()) + len(calls)), model="scripted")
