"""The shapes that Chat Completions replies are decoded into.

`Chunk` takes anything. The other public ones take only what nearly all traffic is, which can be read much faster.
"""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from longrein.models.chat_calls import LONGEST_NAME

Delta = TypeVar("Delta")


class Choice(Struct, gc=False):
    index: int | None = 0
    delta: dict[str, Any] | None = None  # a dict, to see the fields that we don't know
    message: dict[str, Any] | None = None
    finish_reason: str | None = None
    error: Any = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    x_groq: dict[str, Any] | None = None
    model: str | None = None
    error: Any = None
    message: Any = None  # an error without its envelope


class Text(Struct, gc=False, forbid_unknown_fields=True):
    content: str = ""
    role: str | None = None


class _MoreArguments(Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: None = None


class _MoreOfACall(Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _MoreArguments
    id: None = None
    type: str | None = None


class Arguments(Struct, gc=False, forbid_unknown_fields=True):
    tool_calls: tuple[_MoreOfACall]
    content: None = None
    role: str | None = None


class _TokenChoice(Struct, Generic[Delta], gc=False):
    delta: Delta
    index: Literal[0] | None = 0
    finish_reason: None = None
    error: None = None


class Token(Struct, Generic[Delta], gc=False):
    """A chunk that has nothing to read but a piece of `Text` or of `Arguments`."""

    choices: tuple[_TokenChoice[Delta]]
    usage: None = None
    x_groq: None = None
    error: None = None


class _Function(Struct, gc=False):
    name: Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)]
    arguments: str


class _Call(Struct, gc=False, forbid_unknown_fields=True):
    id: str
    function: _Function
    type: str = ""
    index: int = 0


class _Message(Struct, gc=False, forbid_unknown_fields=True):
    role: str = ""
    content: str | None = None
    tool_calls: tuple[_Call, ...] | None = None
    refusal: None = None
    annotations: tuple[()] = ()


class _FinishedChoice(Struct, gc=False):
    message: _Message
    finish_reason: Literal["stop", "tool_calls"]
    index: Literal[0] = 0
    error: None = None


class PlainReply(Struct, gc=False):
    """A whole reply that the model ended by itself, with nothing in it but text and calls."""

    choices: tuple[_FinishedChoice]
    usage: dict[str, Any]
    model: str = ""
    error: None = None
