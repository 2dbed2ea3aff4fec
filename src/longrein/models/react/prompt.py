"""Puts a request into words: tools into the system prompt, calls into JSON, and results into user messages."""

import itertools
import json
from typing import Any

from longrein.messages import AssistantMessage, Message, ToolCall, ToolMessage, ToolSpec, UserMessage
from longrein.models.base import Request
from longrein.models.failures import is_too_deep
from longrein.models.writer import parts_of

FORMAT = """\
Reply with one JSON object and nothing else. To use a tool:
{"thought": "what you need next", "action": {"tool": "its name", "query": {"parameter": "value"}}}
"query" holds the tool's arguments. For a tool with one parameter, the bare value will do. \
The result comes in the next message. When you can answer, or need no tool:
{"thought": "what you found", "answer": "your answer to the user"}"""

_OUTPUT = 'The value of "answer" is the JSON object that the final answer must be, not a string.'


class Chat:
    """A run's messages as plain turns. It lives in the request's memo, so that each is rendered once."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._turns: list[Message] = []
        self._rendered = 0
        self._memo: dict[Any, Any] = {}
        self._tools: tuple[ToolSpec, ...] = ()
        self._manual = ""

    @classmethod
    def of(cls, request: Request, origin: str) -> Request:
        key = (cls, origin, bool(request.tools), request.output is None)
        if key not in request.memo:
            request.memo[key] = cls(origin)
        chat: Chat = request.memo[key]
        chat._catch_up(request)
        return Request(tuple(chat._turns), chat._instructions(request), stream=request.stream, memo=chat._memo)

    def _catch_up(self, request: Request) -> None:
        rendered = (render(message, request, self._origin) for message in request.messages[self._rendered :])
        if fresh := list(filter(None, rendered)):
            last = self._turns[-1:]
            joined = _alternating([*last, *fresh])
            if last and joined[0] is not last[0]:  # a turn that was already sent has grown
                self._memo = {}
            self._turns[-1:] = joined
        self._rendered = len(request.messages)

    def _instructions(self, request: Request) -> str:
        if not request.tools:
            return request.instructions
        if request.tools is not self._tools:
            self._tools = request.tools
            self._manual = "\n".join(["You can use these tools:", *map(_describe, request.tools), "", FORMAT])
        parts = (request.instructions, self._manual, "" if request.output is None else _OUTPUT)
        return "\n\n".join(filter(None, parts))


def repair(chat: Request, reply: str, fault: str) -> Request:
    """The chat, continued with a malformed reply and what is wrong with it."""
    said = [AssistantMessage(reply)] if reply.strip() else []
    complaint = UserMessage(f"Your reply could not be used: {fault}. {FORMAT}", notice=True)
    # These turns leave the history again, so no memo may keep them.
    return chat.replace(messages=_alternating([*chat.messages, *said, complaint]), memo={})


def render(message: Message, request: Request, origin: str) -> Message | None:
    if isinstance(message, ToolMessage):
        label = f"Result of {message.name or 'the tool'}"
        if message.outcome != "ok":
            label += f" ({message.outcome.replace('_', ' ')})"
        text = f"{label}: {message.text}"
        return UserMessage((text, *message.images) if message.images else text)
    if not isinstance(message, AssistantMessage):
        return message
    text = message.text or message.refusal
    if not message.calls and not (text and request.tools):
        return AssistantMessage(text) if text else None
    # Reasoning goes back only to the model that wrote it. `native` is where the thought starts in it.
    step: dict[str, Any] = {"thought": message.reasoning[message.native :] if message.origin == origin else ""}
    if actions := [_action(call) for call in message.calls]:
        step["action"] = actions[0] if len(actions) == 1 else actions
    if text:
        step["answer"] = text if request.output is None else as_object(text)
    return AssistantMessage(dumps(step))


def as_object(text: str) -> dict[str, Any] | str:
    """The JSON object that the text holds, or else the text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict) and not is_too_deep(value) else text


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _action(call: ToolCall) -> dict[str, Any]:
    return {"tool": call.name, "query": as_object(call.arguments.strip() or "{}")}


def _describe(tool: ToolSpec) -> str:
    return f"- {tool.name}: {tool.description}\n  Parameters: {dumps(tool.parameters)}"


def _alternating(turns: list[Message]) -> list[Message]:
    """Joins user turns that follow each other, as many chat templates insist that the roles alternate."""
    joined: list[Message] = []
    for kind, group in itertools.groupby(turns, type):
        run: list[Any] = list(group)
        if kind is not UserMessage or len(run) == 1:
            joined += run
        elif any(turn.images for turn in run):
            joined.append(UserMessage(tuple(part for turn in run for part in parts_of(turn))))
        else:
            joined.append(UserMessage("\n\n".join(turn.text for turn in run)))
    return joined
