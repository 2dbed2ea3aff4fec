"""Reads Chat Completions replies, as OpenAI and the many servers that imitate it write them."""

import re
from typing import Any

import msgspec
from msgspec import field

from longrein.errors import ProviderError
from longrein.messages import AssistantMessage, Finish, ToolCall, Usage
from longrein.models.chat_calls import Calls
from longrein.models.chat_shapes import Arguments, Chunk, PlainReply, Text, Token
from longrein.models.failures import Reported
from longrein.models.native import Packer, Part, join_unknown, keep_unknown
from longrein.models.reader import Reader, count

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_USUAL = {"role", "content", "tool_calls"}
#: Fields that are read here, or that describe one chunk. Any other is kept.
_KNOWN = {*_USUAL, "refusal", "function_call", "reasoning_details", *_REASONING_FIELDS}
_KNOWN |= {"index", "channel", "token_id", "logprobs"}

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
    "safety": "content_filter",
    "recitation": "content_filter",
    "prohibited_content": "content_filter",
    "refusal": "refusal",
}
_FAILED = re.compile("error|abort|insufficient_system_resource|malformed_function_call")

_PLAIN = set(Text.__struct_fields__)
_TEXT = msgspec.json.Decoder(Token[Text])
_ARGUMENTS = msgspec.json.Decoder(Token[Arguments])
_PLAIN_REPLY = msgspec.json.Decoder(PlainReply)


class ChatReader(Reader):
    decoder = msgspec.json.Decoder(Chunk)

    _calls: Calls = field(default_factory=Calls)
    _plain_calls: list[ToolCall] | None = None
    _details: list[Part] = field(default_factory=list)
    _unknown: dict[str, list[Any]] = field(default_factory=dict)
    _refusal: list[str] = field(default_factory=list)
    _reasoning_field: str = ""
    _started: bool = False
    _in_plain_text: bool = False
    _in_arguments: bool = False

    def read_whole(self, body: bytes) -> None:
        try:
            reply = _PLAIN_REPLY.decode(body)
        except ValueError:
            return self._read_any_whole(body)
        said = reply.choices[0].message
        self.say(said.content)
        self.usage, self.model = _usage(reply.usage), reply.model or self.model
        calls = said.tool_calls or ()
        self._plain_calls = [ToolCall(c.function.name, c.function.arguments, provider_id=c.id) for c in calls]
        self.complete = True

    def _read_any_whole(self, body: bytes) -> None:
        chunk = self.decode(body, self.decoder)
        for choice in chunk.choices or ():
            if choice.message is not None:
                choice.delta = None  # Perplexity sends an empty one beside it
        self.read_event(chunk)
        if not self._started and not self.complete:
            raise Reported(body)
        self.complete = True

    def read_events(self, events: list[bytes]) -> None:
        """Nearly every event holds one token and nothing else, and runs of those take a short cut."""
        decode, tokens = _TEXT.decode, list[str]()
        for event in events:
            if self._in_plain_text:
                try:
                    if token := decode(event.removeprefix(b"data: ")).choices[0].delta.content:
                        tokens.append(token)
                        continue
                except ValueError:
                    self._in_plain_text = False
            elif self._in_arguments and self._read_arguments(event):
                continue
            if tokens:
                tokens = self._say_all(tokens)
            super().read_events([event])
        if tokens:
            self._say_all(tokens)

    def _read_arguments(self, event: bytes) -> bool:
        try:
            [call] = _ARGUMENTS.decode(event.removeprefix(b"data: ")).choices[0].delta.tool_calls
        except ValueError:
            return False
        extended = self._calls.extend(call.index, call.function.arguments)
        self.other_pieces += extended
        return extended

    def _say_all(self, tokens: list[str]) -> list[str]:
        self.text += tokens
        self.listener.burst(tokens)
        return []

    def read_done(self) -> None:
        self.ended = True
        self.complete |= self._started  # some servers never give a finish_reason

    def read_event(self, event: Chunk) -> None:
        if event.error:
            raise Reported({"error": event.error})
        if event.model:
            self.model = event.model
        if usage := event.usage or (event.x_groq and event.x_groq.get("usage")):
            self.usage = _usage(usage)
        if event.choices is None:
            if event.message:
                raise Reported({"message": event.message})
            return
        for choice in event.choices:
            if choice.index:
                continue
            if delta := choice.delta:
                self._started = True
                self._in_plain_text = not event.usage and "content" in delta and delta.keys() <= _PLAIN
                self._in_arguments = not event.usage and bool(delta.get("tool_calls"))
                self._read_delta(delta, whole=False)
            elif choice.message is not None and not self._started:  # later in a stream, it repeats the deltas
                self._started = True
                self._read_delta(choice.message, whole=True)
            if choice.error:
                raise Reported({"error": choice.error})
            if choice.finish_reason:
                self._read_finish(choice.finish_reason.lower())

    def _read_finish(self, reason: str) -> None:
        if _FAILED.search(reason):
            raise ProviderError(f"The provider gave up on the reply: its finish_reason is {reason!r}.")
        self.finish = _FINISHES.get(reason.partition(":")[0], self.finish)
        self.complete = True

    def _read_delta(self, delta: dict[str, Any], whole: bool) -> None:
        if not _USUAL.issuperset(delta):
            self._read_unusual(delta, whole)
        content = delta.get("content")
        if isinstance(content, str):
            self.say(content)
        elif content:
            self._read_parts(content)
        for call in delta.get("tool_calls") or ():
            self.other_pieces += self._calls.read(call, whole, self.request.tools)

    def _read_unusual(self, delta: dict[str, Any], whole: bool) -> None:
        thought = None
        for name in _REASONING_FIELDS:  # a server that has two of them says the same in both
            if type(delta.get(name)) is str and (thought := delta[name]):
                self._reasoning_field = name
                self.think(thought)
                break
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail, heard=bool(thought))
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        if (legacy := delta.get("function_call")) and not delta.get("tool_calls") and any(legacy.values()):
            self._calls.read({"function": legacy}, whole, self.request.tools)
        keep_unknown(self._unknown, delta, _KNOWN)
        if not thought:
            self.other_pieces += any(map(delta.get, delta.keys() - _USUAL))

    def _read_parts(self, parts: list[Part]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                self._reasoning_field = "content"
                thinking = part.get("thinking") or ""
                self.think(thinking if isinstance(thinking, str) else "".join(p.get("text", "") for p in thinking))
            elif part.get("type") == "refusal":
                self._refusal.append(part["refusal"])
            else:
                self.say(part.get("text"))

    def _read_detail(self, detail: Part, heard: bool) -> None:
        """One of OpenRouter's reasoning blocks, or a piece of one."""
        if not heard:
            self.think(detail.get("text") or detail.get("summary"))
        last = self._details[-1] if self._details else {}
        same_block = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not last or not same_block or "data" in detail or (last.get("signature") and detail.get("text")):
            self._details.append(last := {})
        for name, value in detail.items():
            if name in ("text", "summary"):
                last.setdefault(name, []).append(value or "")
            elif value or (name not in last and value is not None):
                last[name] = value

    def message(self) -> AssistantMessage:
        if self._plain_calls is not None:
            return self.build(self._plain_calls, None)
        self.refusal = "".join(self._refusal)
        native: dict[str, Any] = {}
        if self._details:
            packer = Packer(self.text, self.reasoning)
            details = [d | {name: "".join(d[name]) for name in ("text", "summary") if name in d} for d in self._details]
            native = packer.pack([packer.reasoning(packer.reasoning(d, "text"), "summary") for d in details])
        if self._reasoning_field:
            native["reasoning_field"] = self._reasoning_field
        if self._unknown:
            native["fields"] = join_unknown(self._unknown)
        return self.build(self._calls.finished(), native or None)


def _usage(usage: dict[str, Any]) -> Usage:
    prompt, completion = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    sent, written = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    reasoning = count(written.get("reasoning_tokens"))
    if reasoning and usage.get("total_tokens") == prompt + completion + reasoning:  # xAI counts it apart
        completion += reasoning
    cached = count(sent.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"))
    return Usage(prompt, completion, cached, count(sent.get("cache_write_tokens")), reasoning)
