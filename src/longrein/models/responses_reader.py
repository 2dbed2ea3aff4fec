"""Reads replies of the Responses API."""

from typing import Any

import msgspec

from longrein.errors import ProviderError
from longrein.messages import AssistantMessage, ToolCall, Usage
from longrein.models.failures import Reported
from longrein.models.native import Packer, Part
from longrein.models.reader import Reader, arguments_text, count, string

_BETWEEN_THOUGHTS = "\n\n"
_THOUGHT_DELTAS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta", "response.reasoning.delta"}
_LAST_EVENTS = {"response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done"}
_PINGS = {"", "ping", "keepalive", "response.queued", "response.in_progress"}
_MOST_CATCH_UPS = 50  # in mid-stream: each reads all the items so far
_ORDINARY_FIELDS = {"type", "id", "status", "role", "content"}


class _Response(msgspec.Struct):
    output: list[Part] | None = None
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None
    model: str | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    # Items are matched by position, because some gateways change their ids from one event to the next.
    output_index: int | None = None
    summary_index: int | None = None
    content_index: int | None = None
    item: Part | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_WHOLE = msgspec.json.Decoder(_Response)


class ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)

    #: The token limit, for a server that may call a reply complete although it stopped there, as llama.cpp does.
    silent_limit: int | None = None
    _items: dict[int, Part] = msgspec.field(default_factory=dict)
    _arguments: dict[int, list[str]] = msgspec.field(default_factory=dict)
    _position: int = 0  # of the item in progress, for servers that give no output_index
    _thought: object = None
    _catch_ups: int = 0

    def read_whole(self, body: bytes) -> None:
        response = self.decode(body, _WHOLE)
        if response.output is None and not response.error:
            raise Reported(body)
        self._read_response(response, response.status or "completed")

    def read_event(self, event: _Event) -> None:
        kind = event.type
        if kind == "response.output_text.delta":
            return self.say(event.delta)
        self.other_pieces += kind not in _PINGS  # the provider's own tools can work for long without a word
        if kind in _THOUGHT_DELTAS and event.delta:
            thought = (event.output_index, event.summary_index, event.content_index)
            if thought != self._thought and self.reasoning:
                self.think(_BETWEEN_THOUGHTS)
            self._thought = thought
            self.think(event.delta)
        elif kind == "response.function_call_arguments.delta":
            self._arguments.setdefault(self._place(event), []).append(event.delta or "")
        elif kind == "response.output_item.added" and event.item:
            self._position = len(self._items)
            self._items[self._place(event)] = event.item
        elif kind == "response.output_item.done" and event.item:
            self._items[self._place(event)] = event.item
            self._position = len(self._items)
            if event.item.get("type") in ("message", "reasoning") and self._catch_ups < _MOST_CATCH_UPS:
                self._catch_ups += 1
                self._catch_up()
        elif kind in _LAST_EVENTS and not self.ended:
            response = event.response or _Response()
            self._read_response(response, response.status or kind.removeprefix("response."))
        elif kind == "error" or event.error:
            raise Reported({"error": event.error or {"code": event.code, "message": event.message}})

    def _place(self, event: _Event) -> int:
        return self._position if event.output_index is None else event.output_index

    def _read_response(self, response: _Response, status: str) -> None:
        if response.error:
            raise Reported({"error": response.error})
        if status in ("failed", "cancelled", "queued", "in_progress"):
            raise ProviderError(f"The response's status is {status!r}.", transient=status in ("failed", "cancelled"))
        if response.output and len(response.output) >= len(self._items):  # some servers leave it out of a stream
            self._items = dict(enumerate(response.output))
        self._catch_up()
        if status == "incomplete":
            filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
            self.finish = "content_filter" if filtered else "length"
        self.refusal = "".join(part.get("refusal") or "" for part in self._parts("message", "content"))
        self.model = response.model or self.model
        usage = response.usage or {}
        sent, written = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
        details = sent.get("cached_tokens"), sent.get("cache_write_tokens"), written.get("reasoning_tokens")
        self.usage = Usage(*map(count, (usage.get("input_tokens"), usage.get("output_tokens"), *details)))
        if self.finish == "stop" and self.usage.output_tokens == self.silent_limit:
            self.finish = "length"
        self.complete = self.ended = True

    def _parts(self, kind: str, *fields: str) -> list[Part]:
        items = [item for item in self._items.values() if item.get("type") == kind]
        return [part for item in items for field in fields for part in item.get(field) or ()]

    def _catch_up(self) -> None:
        """Reports the words that came in an item but not as deltas."""
        thoughts = [part["text"] for part in self._parts("reasoning", "content", "summary") if part.get("text")]
        text = "".join(part.get("text") or "" for part in self._parts("message", "content"))
        for whole, pieces, report in [
            (_BETWEEN_THOUGHTS.join(thoughts), self.reasoning, self.think),
            (text, self.text, self.say),
        ]:
            if whole.startswith(heard := "".join(pieces)):
                report(whole[len(heard) :])

    def message(self) -> AssistantMessage:
        packer = Packer(self.text, self.reasoning)
        calls, parts = [], []
        for position, item in self._items.items():
            part = _without_nulls(item)
            if part.get("type") == "function_call":
                arguments = arguments_text(part.pop("arguments", "")) or "".join(self._arguments.get(position, ()))
                name, provider_id = string(part.pop("name", "")), string(part.pop("call_id", ""))
                calls.append(ToolCall(name, arguments, provider_id=provider_id))
            elif part.get("type") == "message":
                part["content"] = [packer.text(_without_nulls(p), "text") for p in part.get("content", ())]
            elif part.get("type") == "reasoning":
                for field in ("content", "summary"):
                    if field in part:
                        part[field] = [packer.reasoning(thought, "text") for thought in part[field]]
            parts.append(part)
        ordinary = self.refusal or all(_is_ordinary(part, first=part is parts[0]) for part in parts)
        return self.build(calls, None if ordinary else packer.pack(parts))


def _without_nulls(part: Part) -> Part:
    """Servers write nulls that they reject in a request. Logprobs would be a second copy of the text."""
    return {name: value for name, value in part.items() if value is not None and name != "logprobs"}


def _is_ordinary(part: Part, first: bool) -> bool:
    """Whether the message's text and calls say all there is to say."""
    if not _ORDINARY_FIELDS.issuperset(part):
        return False
    if part.get("type") == "message":
        return first and not any(piece.get("annotations") for piece in part["content"])
    return part.get("type") == "function_call"
