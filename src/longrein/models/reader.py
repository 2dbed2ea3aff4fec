"""What the three protocols' readers share. A reader takes one reply, whole or as events, and builds its message."""

import json
import re
from abc import abstractmethod
from typing import Any, ClassVar

import msgspec

from longrein import _json
from longrein.messages import AssistantMessage, Finish, ToolCall, Usage
from longrein.models.base import Listener, Request
from longrein.models.failures import is_too_deep
from longrein.models.sse import data_of

_ONE_LINE_OF_DATA = re.compile(rb"(?:event: [\w.]+delta\n)?data: (?=\{)")
_MOST_TOKENS = 2**31


class Reader(msgspec.Struct):
    #: Decodes the data of one event.
    decoder: ClassVar[msgspec.json.Decoder[Any]]

    request: Request
    listener: Listener
    model: str
    origin: str
    text: list[str] = []
    reasoning: list[str] = []
    #: The provider has said that the reply is whole, though its usage may still follow.
    complete: bool = False
    #: Nothing more will follow.
    ended: bool = False
    finish: Finish = "stop"
    refusal: str = ""
    usage: Usage = Usage()
    #: Counts the pieces of the reply that are neither text nor reasoning.
    other_pieces: int = 0
    _half_pairs: dict[str, str] = {}

    @abstractmethod
    def read_whole(self, body: bytes) -> None: ...

    @abstractmethod
    def read_event(self, event: Any) -> None: ...

    @abstractmethod
    def message(self) -> AssistantMessage: ...

    def read_events(self, events: list[bytes]) -> None:
        match, decode, read = _ONE_LINE_OF_DATA.match, self.decoder.decode, self.read_event
        for event in events:
            if head := match(event):  # a short cut, as this loop runs once per token
                try:
                    decoded = decode(event[head.end() :])
                except ValueError:
                    pass
                else:
                    read(decoded)
                    continue
            data = data_of(event)
            if data == b"[DONE]":
                self.read_done()
            elif data:
                read(self.decode(data, self.decoder))

    def progress(self) -> int:
        """Grows with the reply, and not with what only keeps the connection alive."""
        return len(self.text) + len(self.reasoning) + self.other_pieces

    def read_done(self) -> None:
        self.ended = True

    def decode(self, data: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except ValueError:  # msgspec refuses broken Unicode, NaN, and control characters in strings
            value = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
            return msgspec.convert(self._mend(value, ""), decoder.type)

    def _mend(self, value: Any, field: str) -> Any:
        """Holds half of a surrogate pair back for the same field of a later event."""
        if isinstance(value, dict):
            return {_json.well_formed(name): self._mend(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._mend(item, field) for item in value]
        if not isinstance(value, str) or not value:
            return value
        if "\udc00" <= value[0] <= "\udfff":
            value = self._half_pairs.pop(field, "") + value
        if "\ud800" <= value[-1] <= "\udbff":
            value, self._half_pairs[field] = value[:-1], value[-1]
        return _json.well_formed(value)

    def say(self, delta: Any) -> None:
        if delta := string(delta):
            self.text.append(delta)
            self.listener.text(delta)

    def think(self, delta: Any) -> None:
        if delta := string(delta):
            self.reasoning.append(delta)
            self.listener.reasoning(delta)

    def build(self, calls: list[ToolCall], native: Any) -> AssistantMessage:
        if native and is_too_deep(native):
            raise ValueError("it is nested too deeply")
        for call_index, call in enumerate(calls):
            if call.native and is_too_deep(call.native):
                raise ValueError("a call is nested too deeply")
            cut = self.finish != "stop" and call is calls[-1]
            if not cut and not call.arguments.strip():
                calls[call_index] = call.replace(arguments="{}")
        return AssistantMessage(
            "".join(self.text),
            "".join(self.reasoning),
            tuple(calls),
            "refusal" if self.refusal and self.finish == "stop" else self.finish,
            self.refusal,
            self.usage,
            self.model,
            self.origin,
            native,
        )


def string(value: Any) -> str:
    """Text that may be absent or null."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise TypeError(f"a {type(value).__name__} stands where text should")


def arguments_text(arguments: Any) -> str:
    """Some servers send the object where the protocol has its JSON text."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else _json.encode(arguments).decode()


def count(tokens: Any) -> int:
    """A number of tokens that may be absent, null, or an impossible one that stands for "unknown"."""
    return tokens if tokens and 0 < (tokens := int(tokens)) < _MOST_TOKENS else 0
