"""Anthropic's Messages API."""

import base64
import re
import urllib.parse
from typing import Any, ClassVar, Unpack

from yarl import URL

from longrein.messages import AssistantMessage, Image, ToolCall, ToolMessage, ToolSpec, UserMessage
from longrein.models import native, schemas
from longrein.models.anthropic_reader import AnthropicReader
from longrein.models.base import Listener, Request
from longrein.models.failures import is_too_deep
from longrein.models.http import SCHEMA_REJECTED, UNSUPPORTED, HttpModel, Settings
from longrein.models.providers import ANTHROPIC
from longrein.models.writer import Item, Writer, call_input, call_name, content_of, parts_of

DEFAULT_MAX_TOKENS = 16_000
LONGEST_WHOLE_REPLY = 21_333  # tokens: ten minutes' worth, beyond which Anthropic asks for streaming
MOST_CONTINUATIONS = 10

_OWN_HOST = "api.anthropic.com"
_CACHED = {"type": "ephemeral"}
_THINKING = ("thinking", "redacted_thinking")


class AnthropicWriter(Writer):
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def __init__(self, origin: str, concessions: frozenset[str]) -> None:
        super().__init__(origin, concessions)
        self.called: dict[str, None] = {}
        #: Where the server runs code for the turn in progress.
        self.container: str | None = None

    def user(self, message: UserMessage) -> None:
        self.container = None
        self._add_blocks("user", [_block(part) for part in parts_of(message)])

    def assistant(self, message: AssistantMessage) -> None:
        blocks, calls = [], iter(message.calls)
        for block in self._blocks(message):
            if block["type"] == "tool_use":
                call = next(calls)
                block |= {"id": self.call_id(message, call), "name": call_name(call), "input": _input(call)}
                self.called[block["name"]] = None
            if block["type"] != "text" or block.get("text", "").strip():
                blocks.append(block)
        while blocks and blocks[-1]["type"] in _THINKING:  # a message may not end with it
            blocks.pop()
        if blocks:
            if not self.last:
                self.user(UserMessage("(The conversation begins.)"))
            self._add_blocks("assistant", blocks)
        if isinstance(message.native, dict):
            self.container = message.native.get("container", self.container)

    def result(self, message: ToolMessage, call_id: str) -> None:
        block: Item = {"type": "tool_result", "tool_use_id": call_id}
        if parts_of(message):
            block["content"] = content_of(message, _block)
        if message.outcome != "ok":
            block = {"content": "The tool failed.", **block, "is_error": True}  # an error may not be empty
        self._add_blocks("user", [block])

    def _blocks(self, message: AssistantMessage) -> list[Item]:
        blocks, intact = ([], False) if "plain history" in self.concessions else native.unpack(message)
        # A reply that was cut may end in unsigned thinking, or in a server tool's call without its result.
        if intact and message.finish == "stop" and sum(b["type"] == "tool_use" for b in blocks) == len(message.calls):
            return blocks
        signed = [b for b in blocks if b["type"] in _THINKING and (b.get("signature") or b.get("data"))]
        return [*signed, _block(message.text), *({"type": "tool_use"} for _ in message.calls)]

    def _add_blocks(self, role: str, blocks: list[Item]) -> None:
        if self.last.get("role") == role:
            self.last["content"] += blocks
        else:
            self.add({"role": role, "content": blocks})


class Anthropic(HttpModel):
    """A Claude model. `cache=False` turns prompt caching off."""

    protocol = "anthropic"
    path = "v1/messages"
    providers = (ANTHROPIC,)
    key_header, token_variable = "x-api-key", "ANTHROPIC_AUTH_TOKEN"
    field_names: ClassVar = {"temperature": "temperature", "top_p": "top_p", "stop": "stop_sequences"}
    no_calls: ClassVar = {"type": "none"}
    reader = AnthropicReader
    writer = AnthropicWriter
    concessions: ClassVar = {
        "schema": rf"{SCHEMA_REJECTED}|schema is too complex|output_config: extra",
        "no automatic caching": rf"^(?=.*({UNSUPPORTED}|maximum of)).*cache_control",
        "plain history": r"invalid .?(signature|data).? in|thinking.*cannot be modified",
    }

    def __init__(
        self, model: str, *, base_url: str | None = None, cache: bool = True, **settings: Unpack[Settings]
    ) -> None:
        super().__init__(model, base_url=base_url, **settings)
        self._caches = cache
        self._must_stream = self._fields["max_tokens"] > LONGEST_WHOLE_REPLY

    async def _attempt(self, request: Request, listener: Listener) -> AssistantMessage:
        reader = AnthropicReader(request, listener, self.info.name, self._origin)
        reply = await self._ask(request, reader)
        for _ in range(MOST_CONTINUATIONS):
            if not reader.paused:
                break
            reader.resume()
            reply = await self._ask(request.replace(messages=[*request.messages, reply], memo={}), reader)
        return reply.replace(finish="length") if reader.paused else reply

    def _own_fields(self) -> Item:
        fields = super()._own_fields()
        reasoning, budget = self._settings.get("reasoning"), 0
        if reasoning in ("none", 0):
            fields["thinking"] = {"type": "disabled"}
        elif isinstance(reasoning, int):
            fields["thinking"] = {"type": "enabled", "budget_tokens": (budget := reasoning)}
        elif reasoning:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
            fields["output_config"] = {"effort": reasoning}
        return {"max_tokens": self._settings.get("max_tokens") or DEFAULT_MAX_TOKENS + budget, **fields}

    def _own_headers(self) -> dict[str, str]:
        # The newer version rejects sampling settings, and other servers may not know it.
        newest = self._host == _OWN_HOST and not {*self._fields, *self._extra} & {"temperature", "top_p", "top_k"}
        return {"anthropic-version": "2026-10-21" if newest else "2023-06-01"}

    def _url(self, base: URL) -> URL:
        return super()._url(base.with_path(base.path.removesuffix("/v1"), keep_query=True))

    def _calls_despite_schema(self) -> bool:
        return self._host == _OWN_HOST

    def _tool(self, tool: ToolSpec, parameters: dict[str, Any]) -> Item:
        return {"name": tool.name, "description": tool.description, "input_schema": parameters}

    def _complete(self, body: Item, request: Request, writer: Writer) -> None:
        assert isinstance(writer, AnthropicWriter)
        body["messages"] = writer.write(request.messages)
        # One mark follows the end of the conversation. The other lets new threads share the tools and instructions.
        if self._caches and "no automatic caching" not in writer.concessions:
            body["cache_control"] = _CACHED
        if prompt := writer.system_prompt(request.instructions):
            mark = self._extra.get("cache_control") or _CACHED  # their lifetimes must agree
            body["system"] = [_block(prompt) | ({"cache_control": mark} if self._caches else {})]
        if writer.container:
            body["container"] = writer.container
        if schema := self._schema(request, writer, schemas.for_anthropic):
            output_format = {"type": "json_schema", "schema": schema}
            body["output_config"] = {**body.get("output_config", {}), "format": output_format}
        if writer.called and not request.tools and not self._extra.get("tools"):
            # Some hosts reject a history with calls unless the request has tools.
            body["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in writer.called]
            body["tool_choice"] = self.no_calls


def _input(call: ToolCall) -> Item:
    arguments = call_input(call)
    return {} if is_too_deep(arguments) else arguments


def _block(part: str | Image) -> Item:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not part.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    header, _, data = part.url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(urllib.parse.unquote_to_bytes(data)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": header.partition(";")[0], "data": data}}
