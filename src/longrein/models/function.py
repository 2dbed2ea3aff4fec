"""A plain function as a model."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from longrein._workers import as_async
from longrein.errors import ModelError, UsageError
from longrein.messages import AssistantMessage, new_id
from longrein.models.base import Listener, ModelInfo, Request
from longrein.models.react import TextModel
from longrein.models.writer import chat_part, content_of

ChatFunction = Callable[[list[dict[str, Any]]], str | Awaitable[str]]


class FunctionModel(TextModel):
    """A function, sync or async, that takes `[{"role": ..., "content": ...}]` and returns the next message's text."""

    def __init__(self, function: ChatFunction, *, repairs: int = 2) -> None:
        if not callable(function):
            raise UsageError(f"FunctionModel takes a function of messages, not a {type(function).__name__}.")
        named: Any = function if hasattr(function, "__qualname__") else type(function)
        info = ModelInfo("function", named.__name__).varied_by(named.__module__, named.__qualname__)
        if getattr(sys.modules.get(named.__module__), named.__qualname__, None) is not function:
            info = info.replace(route=new_id())  # closures, methods and partials can differ under one name
        super().__init__(info, repairs)
        self._call = as_async(function)

    async def _write(self, chat: Request, request: Request, listener: Listener) -> AssistantMessage:
        # New dicts every time, as the function may keep or change them.
        messages = [{"role": message.role, "content": content_of(message, chat_part)} for message in chat.messages]
        if chat.instructions:
            messages.insert(0, {"role": "system", "content": chat.instructions})
        try:
            text = await self._call(messages)
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"The model function {self.info.name} raised {type(error).__name__}: {error}") from error
        if not isinstance(text, str):
            raise ModelError(f"The model function {self.info.name} must return a string, not {type(text).__name__}.")
        return AssistantMessage(text)
