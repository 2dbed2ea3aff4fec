"""The Model protocol: one request in, one reply out."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import msgspec

from longrein.errors import ModelError
from longrein.messages import AssistantMessage, Message, ToolSpec, Value


class ModelInfo(Value, frozen=True):
    """Says which model this is. Only models with equal infos share cached replies."""

    provider: str
    name: str
    #: False for a model that is told about its tools in the prompt (JSON ReAct).
    native_tools: bool = True
    #: Differs between models of one name that would reply differently, as at another temperature.
    variant: str = ""
    #: A digest of where its requests go. It stands apart so that a recording can be replayed anywhere.
    route: str = ""

    def varied_by(self, *settings: object) -> "ModelInfo":
        """A copy whose variant is a digest of these JSON values, and so shows none of them."""
        return self.replace(variant=digest(settings))


def digest(value: object) -> str:
    text = json.dumps(msgspec.to_builtins(value, order="sorted"))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class Request(Value, frozen=True):
    """All that a model is given for one reply."""

    #: A valid history: each call is followed by its result, and the last message is not the model's.
    messages: Sequence[Message]
    instructions: str = ""
    #: The same tuple object from one request to the next, for as long as the tools stay the same.
    tools: tuple[ToolSpec, ...] = ()
    #: The JSON Schema of the final answer, always of an object. `instructions` already describes it.
    output: dict[str, Any] | None = None
    #: Only an answer will do now, so `output` can bind the reply even where a schema suppresses calls.
    final: bool = False
    #: Someone is listening, so stream the reply.
    stream: bool = False
    #: Where a model keeps work, such as encoded messages, under a key of its own. Two requests share a memo
    #: only if the later one's messages begin with all of the earlier one's.
    memo: dict[Any, Any] = msgspec.field(default_factory=dict)


class Listener:
    """Hears a reply as it is written. This one ignores it."""

    def text(self, delta: str) -> None:
        """The next piece of the reply's text."""

    def burst(self, deltas: Sequence[str]) -> None:
        """Several deltas of text that arrived together."""
        for delta in deltas:
            self.text(delta)

    def reasoning(self, delta: str) -> None:
        """The next piece of its reasoning."""

    def retry(self, error: ModelError, attempt: int, delay: float) -> None:
        """What was heard so far is void. Another attempt starts in `delay` seconds."""

    async def ready(self) -> None:
        """Returns when that attempt may start, under the caller's limits."""

    def served_by(self, info: ModelInfo) -> None:
        """A model that stands for several is about to ask this one."""


@runtime_checkable
class Model(Protocol):
    """What an agent needs of a model."""

    @property
    def info(self) -> ModelInfo:
        """Which model this is."""

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        """Returns the whole reply or raises ModelError. The deltas it reports, if any, add up to that reply.

        When the task is cancelled, it stops at once and closes its connection.
        """

    async def aclose(self) -> None:
        """Frees connections and memory. The model can still be used afterwards."""
