"""OpenAI's Chat Completions API, and the servers that imitate it."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

from longrein.messages import AssistantMessage, SystemMessage, ToolMessage, ToolSpec, UserMessage
from longrein.models import native, schemas
from longrein.models.base import Request
from longrein.models.chat_reader import ChatReader
from longrein.models.http import SCHEMA_REJECTED, UNSUPPORTED, HttpModel, Settings
from longrein.models.writer import Item, Writer, call_arguments, call_name, chat_part, content_of

#: Kept with a reply, but strict servers reject them in a request.
_OUTPUT_ONLY = {"annotations", "audio", "citations", "executed_tools", "images", "prefix", "parsed"}
_MISTRAL = re.compile(r"(mis|mix|codes|devs|magis|minis|pix)tral", re.IGNORECASE)
#: Gemini's stand-in for the signature of a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class ChatWriter(Writer):
    def __init__(self, origin: str, concessions: frozenset[str]) -> None:
        super().__init__(origin, concessions)
        if "nine-character ids" in concessions:
            self.valid_id = re.compile(r"[A-Za-z0-9]{9}")

    def system(self, message: SystemMessage) -> None:
        if "one system message" in self.concessions or message.images:
            super().system(message)
        else:
            self.add({"role": "system", "content": message.text})

    def user(self, message: UserMessage) -> None:
        if "alternating roles" in self.concessions and self.last.get("role") == "tool":
            self.add({"role": "assistant", "content": "OK."})
        self._add_turn("user", content_of(message, chat_part))

    def assistant(self, message: AssistantMessage) -> None:
        text = message.text or message.refusal
        if not message.calls and not text.strip():
            return
        if not message.calls and not message.native:
            self._add_turn("assistant", text)
            return
        item: Item = {"role": "assistant", "content": text or None}
        own = message.origin == self.origin
        if message.calls:
            item["tool_calls"] = [
                {
                    **(_UNSIGNED if "signed calls" in self.concessions and call is message.calls[0] else {}),
                    **(self._accepted(call.native) if own and call.native else {}),
                    "id": self.call_id(message, call),
                    "type": "function",
                    "function": {"name": call_name(call), "arguments": call_arguments(call)},
                }
                for call in message.calls
            ]
            if "reasoning with calls" in self.concessions:
                item["reasoning_content"] = message.reasoning or " "
        if isinstance(message.native, dict):
            item |= self._accepted(_echo(message, message.native))
        self.add(item)

    def result(self, message: ToolMessage, call_id: str) -> None:
        self.add({"role": "tool", "tool_call_id": call_id, "content": self.text_alone(message, call_id)})

    def _add_turn(self, role: str, content: str | list[Item]) -> None:
        if "alternating roles" not in self.concessions or self.last.get("role") != role:
            self.add({"role": role, "content": content})
        elif isinstance(content, str) and isinstance(self.last["content"], str):
            self.last["content"] += f"\n\n{content}"
        else:
            both = (self.last["content"], content)
            self.last["content"] = [
                part for each in both for part in ([chat_part(each)] if type(each) is str else each)
            ]

    def _accepted(self, fields: Item) -> Item:
        return {k: v for k, v in fields.items() if k not in _OUTPUT_ONLY and f"no {k}" not in self.concessions}


class OpenAIChat(HttpModel):
    """A model behind Chat Completions: OpenAI's, or with `base_url` that of Ollama, vLLM, Groq and the like."""

    protocol = "chat"
    path = "chat/completions"
    field_names: ClassVar = {name: name for name in ("temperature", "top_p", "stop", "seed")}
    field_names["reasoning"] = "reasoning_effort"
    reader = ChatReader
    writer = ChatWriter
    concessions: ClassVar = {
        "schema": SCHEMA_REJECTED,
        "no stream_options": r"stream_options|include_usage",
        "other max_tokens": rf"^(?=.*({UNSUPPORTED})).*max_completion_tokens",
        "one system message": r"system message must|role 'system'|roles must alternate",
        "alternating roles": r"after role 'tool'|roles must alternate|successive user",
        "nine-character ids": r"length of 9",
        "reasoning with calls": r"reasoning_content.*(must be passed|is missing)|missing.*reasoning_content",
        "signed calls": r"missing a.{0,2}thought_signature",
    }

    def __init__(self, model: str, *, base_url: str | None = None, **settings: Unpack[Settings]) -> None:
        super().__init__(model, base_url=base_url, **settings)
        if _MISTRAL.search(f"{self._host} {model}"):  # its rules follow its tokenizer to any server
            self._conceded |= {"one system message", "alternating roles", "nine-character ids"}

    def _tool(self, tool: ToolSpec, parameters: dict[str, Any]) -> Item:
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def _complete(self, body: Item, request: Request, writer: Writer) -> None:
        body["messages"] = writer.write(request.messages)
        if prompt := writer.system_prompt(request.instructions):
            body["messages"].insert(0, {"role": "system", "content": prompt})
        if "stream" in body and "no stream_options" not in writer.concessions:
            body["stream_options"] = {"include_usage": True}
        if (limit := self._settings.get("max_tokens")) is not None:
            # OpenAI's newer models take only the new name, and other servers may ignore it in silence.
            new_name = self._is_openai() != ("other max_tokens" in writer.concessions)
            body["max_completion_tokens" if new_name else "max_tokens"] = limit
        if schema := self._schema(request, writer, schemas.for_openai):
            body["response_format"] = {"type": "json_schema", "json_schema": schema}

    def _concessions(self, request: Request) -> Mapping[str, str]:
        """A server may reject a field that it wrote itself."""
        echoed: set[str] = set()
        for message in request.messages:
            if isinstance(message, AssistantMessage) and message.origin == self._origin:
                echoed.update(_echo(message, message.native) if isinstance(message.native, dict) else ())
                echoed.update(name for call in message.calls for name in call.native or ())
        words = {f"no {name}": rf"^(?=.*({UNSUPPORTED}|invalid)).*\b{re.escape(name.lower())}\b" for name in echoed}
        return {**self.concessions, **words}


def _echo(message: AssistantMessage, kept: dict[str, Any]) -> Item:
    """The fields that go back to the server that wrote them, with reasoning under the name that it used."""
    fields = dict(kept.get("fields", {}))
    if message.reasoning and (name := kept.get("reasoning_field")):
        if name == "content":
            thinking = {"type": "thinking", "thinking": [chat_part(message.reasoning)]}
            fields[name] = [thinking, chat_part(message.text)] if message.text else [thinking]
        else:
            fields[name] = message.reasoning
    if details := native.unpack(message)[0]:
        fields["reasoning_details"] = details
    return fields
