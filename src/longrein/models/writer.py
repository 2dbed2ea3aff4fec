"""What the three protocols' writers share. A writer encodes a growing history, each message once."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from longrein import _json
from longrein.messages import AssistantMessage, Image, Message, SystemMessage, ToolCall, ToolMessage, UserMessage

Item = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Writer(ABC):
    #: The call ids that this protocol accepts.
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, origin: str, concessions: frozenset[str]) -> None:
        self.origin, self.concessions = origin, concessions
        #: The newest item stays unencoded, so that the next one can still be merged into it.
        self.last: Item = {}
        self._encoded: list[msgspec.Raw] = []
        self._written = 0
        self._opening: list[str] = []
        self._images: list[str | Image] = []
        self._used_ids: set[str] = set()
        self._ids_awaiting_results: dict[str, list[str]] = {}

    @abstractmethod
    def user(self, message: UserMessage) -> None: ...

    @abstractmethod
    def assistant(self, message: AssistantMessage) -> None: ...

    @abstractmethod
    def result(self, message: ToolMessage, call_id: str) -> None: ...

    def system(self, message: SystemMessage) -> None:
        """A system message in the middle of the conversation, for servers that take one only at the start."""
        self.user(UserMessage((f"<system>\n{message.text}\n</system>", *message.images)))

    def write(self, messages: Sequence[Message]) -> list[Any]:
        """The items for `messages`, which begin with those of the previous call."""
        for message in messages[self._written :]:
            if self._images and not isinstance(message, ToolMessage):
                self._show_images()
            self._write(message)
            self._written += 1
        if self._images:
            self._show_images()
        return [*self._encoded, self.last] if self.last else []

    def _write(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            if message.origin != self.origin and (message.reasoning or message.native):
                message = message.replace(reasoning="", native=None)
            self.assistant(message)
        elif isinstance(message, ToolMessage):
            ids = self._ids_awaiting_results.get(message.call_id)
            self.result(message, ids.pop(0) if ids else message.call_id)
        elif not (message.content.strip() if isinstance(message.content, str) else parts_of(message)):
            pass
        elif isinstance(message, UserMessage):
            self.user(message)
        elif self.last or message.images:
            self.system(message)
        else:
            self._opening.append(message.text)

    def text_alone(self, message: ToolMessage, call_id: str) -> str:
        """For a protocol whose results cannot carry images. They follow the last result, as a user message."""
        if not (images := message.images):
            return message.text
        self._images += [f"The images from call {call_id} of {message.name or 'the tool'}:", *images]
        return message.text or "The images follow."

    def _show_images(self) -> None:
        parts, self._images = tuple(self._images), []
        self.user(UserMessage(parts))

    def system_prompt(self, instructions: str) -> str:
        """The instructions and the system messages that open the history, as one."""
        if not self._opening:
            return "" if instructions.isspace() else instructions
        return "\n\n".join(filter(str.strip, [instructions, *self._opening]))

    def add(self, item: Item) -> None:
        if self.last:
            self._encoded.append(msgspec.Raw(encode(self.last)))
        self.last = item

    def call_id(self, message: AssistantMessage, call: ToolCall) -> str:
        """The id for this call and its result: the provider's own if it can be, and never one already used."""
        chosen = call.provider_id if message.origin == self.origin else ""
        if not chosen or chosen in self._used_ids:
            chosen = call.id
            while chosen in self._used_ids or not self.valid_id.fullmatch(chosen):
                chosen = hashlib.sha256(f"{chosen!r}{len(self._used_ids)}".encode()).hexdigest()[:9]
        self._used_ids.add(chosen)
        self._ids_awaiting_results.setdefault(call.id, []).append(chosen)
        return chosen


def parts_of(message: SystemMessage | UserMessage | ToolMessage) -> list[str | Image]:
    """The content without blank text, which providers reject."""
    parts = (message.content,) if isinstance(message.content, str) else message.content
    return [part for part in parts if isinstance(part, Image) or part.strip()]


def content_of(message: Message, form: Callable[[str | Image], Item]) -> Any:
    """The message's text or, if it has images, a list of its parts in the protocol's `form`."""
    if isinstance(message.content, str) or isinstance(message, AssistantMessage):
        return message.content
    return list(map(form, parts_of(message))) if message.images else message.text


def chat_part(part: str | Image) -> Item:
    """In the form of Chat Completions, which model functions get too."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.url}}


def call_name(call: ToolCall) -> str:
    """A model can invent a name that its own provider then rejects in the history."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:128] or "unnamed"


def call_input(call: ToolCall) -> dict[str, Any]:
    try:
        return call.args
    except (ValueError, RecursionError):
        return {}


def call_arguments(call: ToolCall) -> str:
    return call.arguments if call_input(call) else "{}"


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_well_formed(value))


def _well_formed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_well_formed(name): _well_formed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_well_formed(item) for item in value]
    return _json.well_formed(value) if isinstance(value, str) else value
