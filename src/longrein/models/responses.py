"""OpenAI's Responses API, used without state on the server: the thread holds everything, reasoning included."""

from collections.abc import Awaitable
from typing import Any, ClassVar

from longrein.messages import AssistantMessage, Image, SystemMessage, ToolMessage, ToolSpec, UserMessage
from longrein.models import native, schemas
from longrein.models.base import Listener, Request
from longrein.models.http import SCHEMA_REJECTED, UNSUPPORTED, HttpModel
from longrein.models.responses_reader import ResponsesReader
from longrein.models.writer import Item, Writer, call_arguments, call_name, content_of


class ResponsesWriter(Writer):
    def system(self, message: SystemMessage) -> None:
        self.add({"role": "system", "content": content_of(message, _part)})

    def user(self, message: UserMessage) -> None:
        self.add({"role": "user", "content": content_of(message, _part)})

    def assistant(self, message: AssistantMessage) -> None:
        calls = iter(message.calls)
        for item in self._own_items(message) or _plain_items(message):
            if item.get("type") == "function_call":
                call = next(calls)
                item["call_id"] = self.call_id(message, call)
                item |= {"name": call_name(call), "arguments": call_arguments(call)}
            self.add(item)

    def result(self, message: ToolMessage, call_id: str) -> None:
        self.add({"type": "function_call_output", "call_id": call_id, "output": content_of(message, _part)})

    def _own_items(self, message: AssistantMessage) -> list[Item]:
        """The reply as it came, or nothing: reasoning and the items that follow it are valid only together."""
        items, intact = native.unpack(message)
        kinds = [item.get("type") for item in items]
        if not intact or kinds.count("function_call") != len(message.calls) or "plain history" in self.concessions:
            return []
        if message.text and "message" not in kinds:
            return []
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items


class OpenAIResponses(HttpModel):
    """A model behind the Responses API: OpenAI's, or with `base_url` another server's."""

    protocol = "responses"
    path = "responses"
    field_names: ClassVar = {"temperature": "temperature", "top_p": "top_p", "max_tokens": "max_output_tokens"}
    reader = ResponsesReader
    writer = ResponsesWriter
    concessions: ClassVar = {
        "schema": SCHEMA_REJECTED,
        "no include": rf"^(?=.*({UNSUPPORTED})).*(encrypted.content|\binclude\b)",
        "no summary": r"reasoning.summar",
        "plain history": r"encrypted.content.*(verif|decrypt)|item with id.*not found|provided without its required",
    }

    def _attempt(self, request: Request, listener: Listener) -> Awaitable[AssistantMessage]:
        limit = None if self._is_openai() else self._settings.get("max_tokens")
        return self._ask(request, ResponsesReader(request, listener, self.info.name, self._origin, silent_limit=limit))

    def _tool(self, tool: ToolSpec, parameters: dict[str, Any]) -> Item:
        # Strict is this API's default, and would make the model fill in every optional parameter.
        described = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", **described, "strict": False}

    def _complete(self, body: Item, request: Request, writer: Writer) -> None:
        body["store"] = False
        body["input"] = writer.write(request.messages)
        if prompt := writer.system_prompt(request.instructions):
            body["instructions"] = prompt
        if "no include" not in writer.concessions:
            body["include"] = ["reasoning.encrypted_content"]
        if effort := self._settings.get("reasoning"):
            body["reasoning"] = {"effort": effort} | ({} if "no summary" in writer.concessions else {"summary": "auto"})
        if schema := self._schema(request, writer, schemas.for_openai):
            body["text"] = {"format": {"type": "json_schema", **schema}}
            if self._endpoint.software == "llama.cpp":  # it ignores that in silence, but takes this
                body["response_format"] = {"type": "json_schema", "json_schema": schema}


def _plain_items(message: AssistantMessage) -> list[Item]:
    text = message.text or message.refusal
    # The API lets a message go without its type, but llama.cpp does not.
    said: list[Item] = [{"type": "message", "role": "assistant", "content": text}] if text.strip() else []
    return said + [{"type": "function_call"} for _ in message.calls]


def _part(part: str | Image) -> Item:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}
