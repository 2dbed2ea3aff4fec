"""What a conversation is made of. All of it is immutable, and goes to JSON and back whole."""

import mimetypes
import operator
import os
import random
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec

from longrein import _json
from longrein.errors import UsageError


class Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Immutable, so never part of a cycle, so the garbage collector need not look at it."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)


class Image(Value, frozen=True):
    """An image for a prompt or a tool's result: an `http(s):` URL that the provider fetches, or a `data:` URL."""

    url: str

    def __post_init__(self) -> None:
        if not self.url.startswith(("https://", "http://", "data:")):
            raise UsageError(f"{self.url[:80]!r} is not an http(s) or data URL. For a file, use Image.from_file().")

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Self:
        """`media_type` is such as "image/png"."""
        return cls(f"data:{media_type};base64,{b2a_base64(data, newline=False).decode()}")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the file now. Its name's ending tells its type."""
        file = Path(path)
        media_type = "image/webp" if file.suffix.lower() == ".webp" else mimetypes.guess_type(file.name)[0]
        if not media_type or not media_type.startswith("image/"):
            raise UsageError(f"{file} is not named like an image. Use Image.from_bytes(data, media_type).")
        return cls.from_bytes(file.read_bytes(), media_type)

    def __repr__(self) -> str:
        return f"Image({self.url[:60]!r}{'...' if len(self.url) > 60 else ''})"


Content = str | tuple[str | Image, ...]


class Usage(Value, frozen=True):
    """`input_tokens` includes the cached ones, and `output_tokens` the reasoning, for every provider."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Spend(Value, frozen=True):
    """What counts against a run's limits. `cost` is counted only under a cost limit."""

    usage: Usage = Usage()
    steps: int = 0
    tool_calls: int = 0
    cost: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*map(operator.add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(*map(operator.sub, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


_ALPHANUMERIC = bytes.maketrans(b"+/", b"xy")
_ids = random.Random()  # our own, so that a program's random.seed() cannot make ids repeat
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def new_id() -> str:
    """Unique, but no secret. Nine letters and digits is the one form of call id that every provider accepts."""
    return b2a_base64(_ids.getrandbits(72).to_bytes(9))[:9].translate(_ALPHANUMERIC).decode()


class ToolSpec(Value, frozen=True):
    """A tool as the model sees it. `parameters` is the JSON Schema of an object."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Value, frozen=True):
    """A model's request to run a tool. `arguments` is the JSON text as the model wrote it, valid or not."""

    name: str
    arguments: str = "{}"
    id: str = msgspec.field(default_factory=new_id)
    #: What the provider called it, which may be missing or reused. Only that provider sees it again.
    provider_id: str = ""
    #: Whatever else that provider needs back with this call.
    native: Any = None

    @property
    def args(self) -> dict[str, Any]:
        """The arguments as a dict. Raises ValueError if they are not a JSON object."""
        return _json.decode(self.arguments.strip() or "{}", _OBJECT)

    def with_args(self, args: Mapping[str, Any]) -> Self:
        """A copy with these arguments."""
        return self.replace(arguments=_json.encode(dict(args)).decode())


Point = Literal["run_start", "before_model", "after_model", "before_tool", "after_tool", "error", "completion"]


class Pending(Value, frozen=True):
    """What a paused run waits on: a call that needs approval, a breakpoint, or a graph's interrupt."""

    id: str
    point: Literal["approval", "interrupt", "node"] | Point
    call: ToolCall | None = None
    #: At a breakpoint, the text of the prompt, reply, result, error or answer.
    text: str = ""
    path: tuple[str, ...] = ()
    user: str | None = None
    #: The tools or members through which it was delegated, from the paused thread down.
    via: tuple[str, ...] = ()
    #: What a graph passed to `interrupt()`, as JSON values.
    value: Any = None

    def __hash__(self) -> int:
        return hash(self.id)  # it is a key in `answer=`, and its value may be a dict

    @property
    def is_call(self) -> bool:
        """Whether it is a call that has not run, and so can be denied."""
        return self.point in ("approval", "before_tool")

    @property
    def is_breakpoint(self) -> bool:
        """Whether a plain resume passes it."""
        return self.point not in ("approval", "interrupt")

    @property
    def name(self) -> str:
        """The name of the call's tool."""
        return self.call.name if self.call else ""

    @property
    def arguments(self) -> str:
        return self.call.arguments if self.call else "{}"

    @property
    def args(self) -> dict[str, Any]:
        """The call's arguments."""
        return self.call.args if self.call else {}


class _Message(Value, frozen=True, tag_field="role"):
    pass


class _WithContent(_Message, frozen=True):
    content: Content

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "\n".join(part for part in content if isinstance(part, str))

    def with_text(self, text: str) -> Self:
        """A copy with other text and the same images."""
        if text == self.text:
            return self
        return self.replace(content=(text, *self.images) if self.images else text, native=None)

    @property
    def images(self) -> tuple[Image, ...]:
        return () if isinstance(self.content, str) else tuple(p for p in self.content if isinstance(p, Image))


class SystemMessage(_WithContent, frozen=True, tag="system"):
    """Instructions that are part of a history."""

    role: ClassVar[Literal["system"]] = "system"
    #: What another framework holds in this message besides, such as its id.
    native: Any = None


class UserMessage(_WithContent, frozen=True, tag="user"):
    """A prompt, a steering message or a notice."""

    role: ClassVar[Literal["user"]] = "user"
    #: Written by Longrein, not by the user: word of a cancel, a request for repair, a summary.
    notice: bool = False
    #: What another framework holds in this message besides, such as its id.
    native: Any = None


Finish = Literal["stop", "length", "refusal", "content_filter", "interrupted"]


class AssistantMessage(_Message, frozen=True, tag="assistant"):
    """A model's reply: text, calls or both."""

    role: ClassVar[Literal["assistant"]] = "assistant"
    text: str = msgspec.field(default="", name="content")
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    #: "stop" is a reply that the model ended by itself, with or without calls.
    finish: Finish = "stop"
    #: The provider's words on a refusal or a filter.
    refusal: str = ""
    usage: Usage = Usage()
    model: str = ""
    #: The protocol and host that wrote it. Reasoning, `native` and providers' call ids go back there alone.
    origin: str = ""
    #: Signatures, encrypted blocks, unknown fields and their order. It holds no second copy of the fields above.
    native: Any = None

    @property
    def content(self) -> str:
        return self.text

    def with_text(self, text: str) -> Self:
        """A copy with other text, and without the provider's own blocks."""
        return self if text == self.text else self.replace(text=text, native=None)


Outcome = Literal["ok", "error", "unknown", "not_started", "denied", "withheld"]


class ToolMessage(_WithContent, frozen=True, tag="tool"):
    """The result of the call with id `call_id`."""

    role: ClassVar[Literal["tool"]] = "tool"
    call_id: str = ""
    name: str = ""
    outcome: Outcome = "ok"
    #: What another framework holds in this message besides, such as an artifact.
    native: Any = None


#: Any message. `role` tells them apart.
Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage
Prompt = str | Image | Sequence[str | Image] | UserMessage
History = Iterable[Message | Mapping[str, Any]]

_OBJECT = msgspec.json.Decoder(dict[str, Any])


def to_prompt(prompt: Prompt) -> UserMessage:
    if isinstance(prompt, str):
        message = UserMessage(prompt)
    elif isinstance(prompt, UserMessage):
        message = prompt
    elif isinstance(prompt, Image):
        message = UserMessage((prompt,))
    elif isinstance(prompt, list | tuple) and all(isinstance(part, str | Image) for part in prompt):
        message = UserMessage(tuple(prompt))
    else:
        raise UsageError(f"A prompt is text, an Image or a list of both, not {prompt!r:.80}. Messages go in history=.")
    if not message.text.strip() and not message.images:
        raise UsageError("The prompt is empty.")
    return message


def to_json(messages: Iterable[Message]) -> str:
    """A history as JSON text, which `from_json` reads."""
    return _json.encode(list(messages)).decode()


def from_json(text: str | bytes) -> list[Message]:
    """Reads what `to_json` wrote, or an array of messages in the Chat Completions form."""
    try:
        items = _json.decode(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The history is not valid JSON: {error}") from None
    if not isinstance(items, list):
        raise UsageError("The history must be a JSON array of messages.")
    return to_messages(items)


def to_messages(history: History) -> list[Message]:
    """Reads our messages, their JSON form, and plain dicts in the Chat Completions form."""
    if isinstance(history, str | bytes | Mapping):
        raise UsageError("A history is a list of messages. For JSON text, use longrein.from_json().")
    messages: list[Message] = []
    for index, item in enumerate(history):
        try:
            messages.append(item if isinstance(item, Message) else msgspec.convert(_our_form(item), Message))
        except KeyError as error:
            raise UsageError(f"history[{index}] is not a message: it has no {error}.") from None
        except (ValueError, TypeError, AttributeError) as error:
            problem = error if isinstance(item, Mapping) else f"it is a {type(item).__name__}, not a dict"
            if type(item).__module__.startswith("langchain_core."):
                problem = "it is LangChain's. Convert the history with longrein.langgraph.from_langchain()."
            raise UsageError(f"history[{index}] is not a message: {problem}") from None
    return messages


def _our_form(item: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in item.items() if value is not None}
    if fields["role"] == "developer":
        fields["role"] = "system"
    if isinstance(content := fields.get("content"), list | tuple):
        parts = [_our_part(part) for part in content]
        fields["content"] = "".join(parts) if fields["role"] == "assistant" else parts
    if "tool_call_id" in fields:
        fields["call_id"] = fields["tool_call_id"]
    if "tool_calls" in fields:
        fields["calls"] = [{"id": call["id"], **call["function"]} for call in fields["tool_calls"]]
    if "function_call" in fields:
        raise ValueError("function_call is not supported; use tool_calls")
    if "content" not in item and "calls" not in fields and not fields.keys() <= _ASSISTANT_KEYS:
        raise KeyError("content")
    return fields


_ASSISTANT_KEYS = {"role", *AssistantMessage.__struct_encode_fields__}


def _our_part(part: Any) -> Any:
    if not isinstance(part, Mapping) or "type" not in part:
        return part
    if part["type"] == "text":
        return part["text"]
    if part["type"] == "image_url":
        return {"url": part["image_url"]["url"]}
    raise ValueError(f"a content part of type {part['type']!r} is not supported")
