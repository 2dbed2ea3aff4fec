"""A LangChain chat model as a Model."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import urlsplit

from langchain_core import messages as lc
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from longrein.errors import BadRequestError, ModelError, UsageError
from longrein.langgraph.constraints import constraint
from longrein.langgraph.failures import to_error
from longrein.langgraph.messages import calls_of, from_langchain, said, to_langchain, whole
from longrein.messages import AssistantMessage, Message, ToolCall, ToolMessage, ToolSpec, UserMessage, new_id
from longrein.models import Listener, Model, ModelInfo, ReAct, Request
from longrein.models.base import digest
from longrein.models.writer import Writer, call_arguments, call_name, parts_of

_ADDRESS_FIELDS = ("azure_endpoint", "openai_api_base", "anthropic_api_url", "base_url", "api_base", "endpoint")


def adapt(model: Runnable[Any, Any]) -> Model:
    adapted = LangChainModel(model)
    return adapted if all(chat.calls_tools() for chat in adapted.chats) else ReAct(adapted)


@dataclass
class Attempt:
    """What passes through LangChain's wrappers in place of a prompt."""

    request: Request
    listener: Listener
    #: The failure that cut short a reply which the listener had begun to hear.
    broken: ModelError | None = None
    restarts: int = 0
    #: Whether a request has been sent for it.
    sent: bool = False


class LangChainModel:
    """The user's retries, fallbacks and bindings stay as they are, around a `Chat` in place of each chat model."""

    def __init__(self, model: Runnable[Any, Any]) -> None:
        self.chats: list[Chat] = []
        self._bindings: list[str] = []
        self._runnable = self._rebuild(model)
        infos = [chat.info for chat in self.chats]
        self.info = infos[0].varied_by([info.replace(route="") for info in infos], self._bindings)
        self.info = self.info.replace(route=digest([info.route for info in infos]))

    def _rebuild(self, model: Any) -> Runnable[Any, Any]:
        if isinstance(model, BaseChatModel):
            self.chats.append(Chat(model))
            return self.chats[-1]
        if isinstance(model, RunnableWithFallbacks):
            first, *others = map(self._rebuild, model.runnables)
            return model.model_copy(update={"runnable": first, "fallbacks": others})
        if isinstance(model, RunnableBindingBase):
            self._bindings.append(repr(model.kwargs))
            return model.model_copy(update={"bound": self._rebuild(model.bound)})
        if isinstance(model, DynamicRunnable):
            return self._rebuild(model.prepare()[0])
        if type(model).__name__ == "_ConfigurableModel":  # from init_chat_model, in a package that we do not need
            if "model" not in model._default_config:
                raise UsageError(
                    'This configurable model names no model. Use .with_config(configurable={"model": ...}).'
                )
            return self._rebuild(model._model())
        raise UsageError(
            f"A {type(model).__name__} is not a chat model. Pass the model itself: its prompt goes in instructions=, "
            "the type of its answer in output=, and a graph in GraphAgent()."
        )

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        attempt = Attempt(request, listener)
        while True:
            try:
                # An enclosing graph's callbacks would report each token a second time.
                return cast(AssistantMessage, await self._runnable.ainvoke(attempt, {"callbacks": []}))
            except Exception as raised:
                error = to_error(raised, [chat.model for chat in self.chats])
            error.provider = error.provider or self.info.provider
            # The model's own client retries a request, but never a stream that has begun.
            if not (attempt.broken and error.transient) or attempt.restarts:
                raise error

    async def aclose(self) -> None:
        """LangChain shares its connections between models, so they stay open."""

    def __repr__(self) -> str:
        return f"LangChainModel({self.info.name!r})"


class Chat(Runnable[Attempt, AssistantMessage]):
    """One chat model. It has its own encoding of the history, so a fallback never gets another's reasoning."""

    def __init__(self, model: BaseChatModel) -> None:
        if getattr(model, "stream_usage", False) is None:  # or budgets would count nothing on another base_url
            model = model.model_copy(update={"stream_usage": True})
        knows_its_end = type(model)._requires_finish_signal is not BaseChatModel._requires_finish_signal
        if knows_its_end and model.require_finish_signal is None:  # or there, half an answer would pass as whole
            model = model.model_copy(update={"require_finish_signal": True})
        self.model = model
        described = model._get_ls_params()
        name = described.get("ls_model_name") or type(model).__name__
        address = next(filter(None, (getattr(model, field, None) for field in _ADDRESS_FIELDS)), "")
        self.info = ModelInfo(described.get("ls_provider") or "langchain", name, route=digest(str(address)))
        self.info = self.info.varied_by(repr(described), repr(model._identifying_params))
        self._origin = f"langchain {self.info.provider}:{urlsplit(str(address)).netloc.rpartition('@')[2]}"
        self._bound: tuple[tuple[ToolSpec, ...], Runnable[Any, Any]] = (), model
        self._rejected: object = None  # the last output schema that its server would not take

    def calls_tools(self) -> bool:
        overridden = type(self.model).bind_tools is not BaseChatModel.bind_tools
        return overridden and (self.model.profile or {}).get("tool_calling") is not False

    def invoke(self, input: Attempt, config: RunnableConfig | None = None, **kwargs: Any) -> AssistantMessage:
        raise TypeError("A Chat is only awaited.")

    async def ainvoke(self, input: Attempt, config: RunnableConfig | None = None, **kwargs: Any) -> AssistantMessage:
        request, listener = input.request, input.listener
        if input.broken:
            input.restarts += 1
            listener.retry(input.broken, input.restarts, 0)
            input.broken = None
        listener.served_by(self.info)
        writer = request.memo.get(self) or request.memo.setdefault(self, ChatWriter(self._origin))
        messages = writer.write(request.messages)
        if prompt := writer.system_prompt(request.instructions):
            messages.insert(0, lc.SystemMessage(prompt))
        model = self._with_tools(request.tools)
        if kwargs.get("tools") and isinstance(model, RunnableBinding):  # those that the user bound stay on offer
            names = {spec.name for spec in request.tools}
            others = [tool for tool in kwargs["tools"] if _tool_name(tool) not in names]
            kwargs["tools"] = [*model.kwargs.get("tools", ()), *others]
        theirs = await self._ask(model, messages, config, input, kwargs)
        for call in calls_of(theirs):
            call["id"] = call["id"] or new_id()
        [reply] = from_langchain([theirs])
        if not isinstance(reply, AssistantMessage):
            raise ModelError(f"The model replied with a {type(theirs).__name__}, not an AIMessage.")
        return reply.replace(model=reply.model or self.info.name, origin=self._origin)

    async def _ask(self, model: Any, messages: list[Any], config: Any, attempt: Attempt, kwargs: dict[str, Any]) -> Any:
        """A server that rejects the schema is asked again without it, since the instructions describe it too."""

        async def ask(**bound: Any) -> Any:
            if attempt.sent:
                await attempt.listener.ready()
            attempt.sent = True
            # A model that streams inside ainvoke would hand back cut arguments as whole ones.
            if attempt.request.stream or getattr(self.model, "streaming", False):
                return await self._hear(model.astream(messages, config, **kwargs | bound), attempt)
            return await model.ainvoke(messages, config, **kwargs | bound)

        request = attempt.request
        if request.output is self._rejected or not (bound := constraint(self.model, request, kwargs)):
            return await ask()
        try:
            return await ask(**bound)
        except Exception as raised:
            error = to_error(raised, [self.model])
            if not isinstance(error, BadRequestError) or error.status is None:  # or some of it may have been heard
                raise
        reply, self._rejected = await ask(), request.output
        return reply

    async def _hear(self, stream: Any, attempt: Attempt) -> lc.BaseMessage:
        chunks = []
        try:
            async with contextlib.aclosing(stream):
                async for chunk in stream:
                    chunks.append(chunk)
                    if attempt.request.stream:
                        text, reasoning = said(chunk)
                        if reasoning:
                            attempt.listener.reasoning(reasoning)
                        if text:
                            attempt.listener.text(text)
        except Exception as error:
            attempt.broken = to_error(error, [self.model]) if chunks else None
            raise
        return whole(chunks[0] + chunks[1:] if len(chunks) > 1 else chunks[0])

    def _with_tools(self, tools: tuple[ToolSpec, ...]) -> Runnable[Any, Any]:
        if not tools:
            return self.model
        known, bound = self._bound
        if known is not tools:
            bound = self.model.bind_tools([{"type": "function", "function": _function(spec)} for spec in tools])
            self._bound = tools, bound
        return bound


def _function(spec: ToolSpec) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | spec.parameters
    return {"name": spec.name, "description": spec.description, "parameters": parameters}


def _tool_name(tool: Any) -> object:
    return tool.get("function", tool).get("name") if isinstance(tool, dict) else None


class ChatWriter(Writer):
    """The history as LangChain messages that every provider accepts."""

    def __init__(self, origin: str) -> None:
        super().__init__(origin, frozenset())
        self._messages: list[lc.BaseMessage] = []

    def write(self, messages: Sequence[Message]) -> list[Any]:
        super().write(messages)
        return list(self._messages)

    def user(self, message: UserMessage) -> None:
        self._add(message.replace(content=tuple(parts_of(message))) if message.images else message)

    def assistant(self, message: AssistantMessage) -> None:
        text = message.text or message.refusal
        calls = [ToolCall(call_name(call), call_arguments(call), self.call_id(message, call)) for call in message.calls]
        if calls or text.strip():
            self._add(message.replace(text=text, calls=tuple(calls)))

    def result(self, message: ToolMessage, call_id: str) -> None:
        if message.images:  # which not every provider takes in a result
            message = message.replace(content=self.text_alone(message, call_id))
        self._add(message.replace(call_id=call_id, content=message.content or ""))

    def _add(self, message: Message) -> None:
        self._messages += to_langchain([message])
        self.last = {"role": message.role}
