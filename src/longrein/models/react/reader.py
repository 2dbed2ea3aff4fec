"""Reads what a model wrote as the reply that a model with native tool calls would have given."""

import contextlib
import json
import re
from collections.abc import Collection
from typing import Any

from longrein.errors import InvalidOutput, ModelError
from longrein.messages import AssistantMessage, ToolCall, ToolSpec
from longrein.models.base import Listener, ModelInfo, Request
from longrein.models.failures import is_too_deep
from longrein.models.react.prompt import as_object, dumps
from longrein.models.react.scanner import KEYS, Scanner

_decode = json.JSONDecoder(strict=False).decode  # models put real line breaks in strings
_OPENINGS = tuple(f'{fence}{{"{key}"' for fence in ("", "```", "```json") for key in KEYS)
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)


class Malformed(Exception):
    """Says what is wrong with a reply, in words for the model."""


class Reader(Listener):
    """Listens to the model's raw text, and tells `listener` the thought and the answer in it."""

    def __init__(self, request: Request, listener: Listener) -> None:
        self._tools = request.tools
        self._output_keys = None if request.output is None else request.output.get("properties", {}).keys()
        self._plain = not request.tools and request.output is None
        self._listener, self._aloud = listener, request.stream
        self._retries = 0
        self._reset()

    def _reset(self) -> None:
        self._told_text: list[str] = []
        self._told_reasoning: list[str] = []
        self._held: list[str] | None = []  # plain text that may yet turn out to be a step
        self._opening = self._gap = ""
        self._scanner = Scanner(self._tell_thought, self._tell_text, self._output_keys)

    def text(self, delta: str) -> None:
        if not self._plain:
            self._scanner.feed(delta)
        elif self._held is None:
            self._tell_text(delta)
        else:
            self._held.append(delta)
            self._opening = (self._opening + "".join(delta.split()).lower())[:20]
            if not any(self._opening.startswith(known) or known.startswith(self._opening) for known in _OPENINGS):
                self._tell_text("".join(self._held))
                self._held = None

    def reasoning(self, delta: str) -> None:
        if delta:
            self._gap = "\n\n"
            self._tell_reasoning(delta)

    def retry(self, error: ModelError, attempt: int, delay: float) -> None:
        self._reset()
        self._retries += 1  # the model's own retries and our repairs count as one series
        self._listener.retry(error, self._retries, delay)

    async def ready(self) -> None:
        await self._listener.ready()

    def served_by(self, info: ModelInfo) -> None:
        self._listener.served_by(info.replace(native_tools=False))

    def read(self, written: AssistantMessage, *, last_chance: bool) -> AssistantMessage:
        """The reply, of which the listener has by then heard exactly the text and reasoning. Raises Malformed."""
        reply = self._read_plain(written.text) if self._plain else self._read_json(written, last_chance)
        if written.reasoning:
            reasoning = "\n\n".join(filter(None, (written.reasoning, reply.reasoning)))
            reply = reply.replace(reasoning=reasoning, native=len(written.reasoning) + 2)
        if self._aloud:
            told_reasoning, told_text = "".join(self._told_reasoning), "".join(self._told_text)
            if not (reply.reasoning.startswith(told_reasoning) and reply.text.startswith(told_text)):
                self.retry(InvalidOutput("The whole reply reads differently from its beginning."), 0, 0)
                told_reasoning = told_text = ""
            self._tell_reasoning(reply.reasoning[len(told_reasoning) :])
            self._tell_text(reply.text[len(told_text) :])
        return reply.replace(finish=written.finish, refusal=written.refusal)

    def _read_plain(self, text: str) -> AssistantMessage:
        """Nobody asked for a step, so only a reply that is clearly one, and nothing else, is read as one."""
        try:
            step = _loads(_FENCE.sub("", text.strip()))
            if isinstance(step, dict) and step.keys() <= KEYS and (len(step) > 1 or _names_tool(step.get("action"))):
                return self._read_step(step)
        except (ValueError, Malformed):
            pass
        return AssistantMessage(text)

    def _read_json(self, written: AssistantMessage, last_chance: bool) -> AssistantMessage:
        thought: list[str] = []
        answer: list[str] = []
        scanner = Scanner(thought.append, answer.append, self._output_keys)
        scanner.feed(written.text)
        is_list = written.text.lstrip().removeprefix("```").removeprefix("json").lstrip().startswith("[")
        if self._output_keys is not None and is_list and '"action"' not in written.text:
            return AssistantMessage(written.text)  # a list as the output, whose items are not candidates for it
        try:
            return self._read_objects(scanner, "".join(answer))
        except Malformed:
            cut_call = written.finish == "length" and "action" in scanner.open_keys and not answer
            if written.finish != "stop" and (last_chance or not cut_call):
                declined = written.finish == "refusal" and "{" not in written.text
                return AssistantMessage(written.text if declined else "".join(answer), "".join(thought))
            if not self._tools:  # the agent checks the output, and knows best what to ask for
                return AssistantMessage("".join(answer) or written.text, "".join(thought))
            raise

    def _read_objects(self, scanner: Scanner, answer: str) -> AssistantMessage:
        outputs = []
        fault = 'it holds no JSON object with an "action" or an "answer"'
        for source in scanner.objects:
            try:
                value = _loads(source)
            except ValueError as error:
                fault = f"its JSON is invalid ({error})"
                if any(f'"{key}"' in source for key in KEYS):
                    raise Malformed(fault) from None
                continue
            if self._is_step(value):
                return self._read_step(value, answer)
            if self._output_keys is not None and (value.keys() != {"tool", "query"} or "tool" in self._output_keys):
                outputs.append(source)
        if scanner.open_keys and not (outputs and KEYS.isdisjoint(scanner.open_keys)):
            raise Malformed("it ends before its JSON object does")
        if not outputs:
            raise Malformed(fault)
        return AssistantMessage(max(outputs, key=len))

    def _is_step(self, value: dict[str, Any]) -> bool:
        """Tells a step from a structured output that stands alone, and may have keys of the same names."""
        own: Collection[str] = self._output_keys or ()
        answer = value.get("answer")
        return (
            any(key in value and key not in own for key in KEYS)
            or (bool(self._tools) and _names_tool(value.get("action")))
            or (value.keys() <= KEYS and isinstance(answer, dict) and any(key in own for key in answer))
        )

    def _read_step(self, step: dict[str, Any], answer_as_written: str = "") -> AssistantMessage:
        action, answer = step.get("action"), step.get("answer")
        calls = tuple(filter(None, map(self._read_call, action if isinstance(action, list) else [action])))
        if isinstance(answer, dict | list):
            if calls and not answer:
                answer = None
            elif _same_json(answer_as_written, answer):  # as it was streamed
                answer = answer_as_written
        text = _as_text(answer)
        if not calls and not text.strip():
            raise Malformed('it has neither an "action" nor an "answer"')
        return AssistantMessage(text, _as_text(step.get("thought")), calls)

    def _read_call(self, action: Any) -> ToolCall | None:
        name = action.get("tool") if isinstance(action, dict) else action
        tool = next((tool for tool in self._tools if tool.name == name), None)
        complete = not isinstance(action, dict) or "tool" in action or not action
        if tool is None and complete and (not name or str(name).lower() in ("none", "null")):
            return None
        # Arguments under another key must not pass for no arguments.
        if not _names_tool(action) or ("query" not in action and len(action) > 1):
            raise Malformed('"action" must be an object with the keys "tool" and "query"')
        return ToolCall(action["tool"], dumps(_arguments(action.get("query"), tool)))

    def _tell_thought(self, delta: str) -> None:
        self._tell_reasoning(self._gap + delta)
        self._gap = ""

    def _tell_reasoning(self, delta: str) -> None:
        if delta and self._aloud:
            self._told_reasoning.append(delta)
            self._listener.reasoning(delta)

    def _tell_text(self, delta: str) -> None:
        if delta and self._aloud:
            self._told_text.append(delta)
            self._listener.text(delta)


def _loads(source: str) -> Any:
    with contextlib.suppress(RecursionError):
        if not is_too_deep(value := _decode(source)):
            return value
    raise ValueError("it is nested too deeply")


def _names_tool(action: Any) -> bool:
    return isinstance(action, dict) and isinstance(action.get("tool"), str)


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def _same_json(source: str, value: Any) -> bool:
    try:
        return bool(json.loads(source) == value)
    except (ValueError, RecursionError):
        return False


def _arguments(query: Any, tool: ToolSpec | None) -> Any:
    """The argument object that `query` stands for. One that stands for none is left for the agent to report."""
    if query is None:
        return {}
    schema = tool.parameters if tool else {}
    parameters, required = schema.get("properties", {}), schema.get("required", [])
    if isinstance(query, str):
        quoted = as_object(query)
        if isinstance(quoted, dict) and quoted and (len(parameters) != 1 or quoted.keys() == parameters.keys()):
            query = quoted
    if len(parameters) != 1:
        return {} if query == "" or (tool and not parameters and not isinstance(query, dict)) else query
    [name] = parameters
    if isinstance(query, dict):
        types = _types(parameters[name], schema)
        if query.keys() == {name}:
            is_value = types - {"null"} == {"object"} and not isinstance(query[name], dict | None)
        else:
            is_value = bool(types & {"object", "any"}) and (bool(query) or name in required)
        if not is_value:
            return query
    return {name: query}


def _types(schema: Any, root: dict[str, Any], depth: int = 8) -> set[str]:
    """The JSON types that a schema allows."""
    if not isinstance(schema, dict) or not depth:
        return {"any"}
    if declared := schema.get("type"):
        return {declared} if isinstance(declared, str) else set(declared)
    if "$ref" in schema:
        return _types(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, depth - 1)
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or [None]
    return {name for option in options for name in _types(option, root, depth - 1)}
