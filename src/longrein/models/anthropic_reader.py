"""Reads replies of Anthropic's Messages API. A paused turn and its continuations make one message."""

import contextlib
from typing import Any

import msgspec
from msgspec import field

from longrein import _json
from longrein.errors import ProviderError
from longrein.messages import AssistantMessage, Finish, ToolCall, Usage
from longrein.models.failures import Reported
from longrein.models.native import Packer, Part
from longrein.models.reader import Reader, arguments_text, count, string

_FINISHES: dict[str, Finish] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: dict[str, Any] | None = None
    content_block: Part | None = None
    message: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


_WHOLE = msgspec.json.Decoder(dict[str, Any])


class _Block:
    def __init__(self, start: Part) -> None:
        self.fields = {name: value for name, value in start.items() if value is not None}
        self.pieces: dict[str, list[str]] = {}

    def whole(self) -> Part:
        return self.fields | {name: self.fields.get(name, "") + "".join(each) for name, each in self.pieces.items()}


class AnthropicReader(Reader):
    decoder = msgspec.json.Decoder(_Event)

    paused: bool = False
    _blocks: list[_Block] = field(default_factory=list)
    _open: dict[int, _Block] = field(default_factory=dict)
    _counts: dict[str, Any] = field(default_factory=dict)
    _earlier_usage: Usage = Usage()
    _container: str | None = None

    def resume(self) -> None:
        """Gets ready for the continuation of a paused turn."""
        self.paused = self.complete = self.ended = False
        self._earlier_usage, self._counts, self._open = self.usage, {}, {}

    def read_whole(self, body: bytes) -> None:
        message = self.decode(body, _WHOLE)
        if not isinstance(message.get("content"), list):
            raise Reported(body)
        self._read_message(message)
        self.complete = True

    def read_event(self, event: _Event) -> None:
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            self._read_delta(event.index, event.delta)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "message_start":
            self._read_message(event.message)
        elif kind == "message_delta":
            self._read_status(event.delta or {}, event.usage)
        elif kind == "message_stop":
            self.complete = self.ended = True
        elif event.error:
            raise Reported({"error": event.error})

    def _read_message(self, message: dict[str, Any]) -> None:
        self.model = string(message.get("model")) or self.model
        for index, block in enumerate(message.get("content") or ()):
            self._start(index, block)
        self._read_status(message, message.get("usage"))

    def _start(self, index: int, block: Part) -> None:
        self._open[index] = _Block(block)
        self._blocks.append(self._open[index])
        self.other_pieces += 1
        if block["type"] == "text":
            self.say(block.get("text"))
        elif block["type"] == "thinking":
            self.think(block.get("thinking"))

    def _read_delta(self, index: int, delta: dict[str, Any]) -> None:
        block = self._open[index]
        self.other_pieces += 1
        kind = delta.pop("type", None)
        if kind == "text_delta":
            self.say(delta["text"])
        elif kind == "thinking_delta":
            self.think(delta["thinking"])
        elif kind == "citations_delta":
            block.fields.setdefault("citations", []).append(delta.pop("citation"))
        for name, value in delta.items():  # every other delta names the field that it adds to
            if isinstance(value, str):
                block.pieces.setdefault(name, []).append(value)
            elif value is not None and kind != "thinking_delta":
                block.fields[name] = value

    def _read_status(self, status: dict[str, Any], usage: dict[str, Any] | None) -> None:
        counts = self._counts
        counts.update((name, n) for name, n in (usage or {}).items() if n)
        read, written = count(counts.get("cache_read_input_tokens")), count(counts.get("cache_creation_input_tokens"))
        thinking = count(counts.get("output_tokens_details", {}).get("thinking_tokens"))
        sent = count(counts.get("input_tokens")) + read + written
        self.usage = self._earlier_usage + Usage(sent, count(counts.get("output_tokens")), read, written, thinking)
        self._container = (status.get("container") or {}).get("id") or self._container
        if reason := status.get("stop_reason"):
            if reason == "schema_enforcement_failed":
                raise ProviderError("The provider could not hold the model to the schema, and discarded its reply.")
            self.finish, self.paused, self.complete = _FINISHES.get(reason, "stop"), reason == "pause_turn", True
            if reason == "refusal":
                self.refusal = string((status.get("stop_details") or {}).get("explanation"))

    def message(self) -> AssistantMessage:
        packer = Packer(self.text, self.reasoning)
        calls, parts = [], []
        for block in self._blocks:
            part = block.whole()
            streamed = part.pop("partial_json", "")
            if part["type"] == "tool_use":
                given = arguments_text(part.pop("input", None) or None)  # a stream opens with a placeholder of {}
                name, provider_id = string(part.pop("name", "")), string(part.pop("id", ""))
                calls.append(ToolCall(name, string(streamed) or given, provider_id=provider_id))
                if part.get("caller") == {"type": "direct"}:
                    del part["caller"]
            elif part["type"] == "text":
                part = packer.text(part, "text")
            elif part["type"] == "thinking":
                part = packer.reasoning(part, "thinking")
            elif streamed:
                with contextlib.suppress(ValueError):  # cut short, and then it is never sent back
                    part["input"] = _json.decode(streamed)
            parts.append(part)
        after_text = parts[1:] if parts and parts[0].keys() == {"type", "text"} else parts
        if not self._container and all(part == {"type": "tool_use"} for part in after_text):
            return self.build(calls, None)
        return self.build(calls, packer.pack(parts) | ({"container": self._container} if self._container else {}))
