"""JSON ReAct: tool calls for models that only write text. Tools go in the prompt, and the reply is a JSON object."""

from abc import ABC, abstractmethod

from longrein.errors import InvalidOutput, UsageError
from longrein.messages import AssistantMessage, Usage
from longrein.models.base import Listener, Model, ModelInfo, Request
from longrein.models.react.prompt import Chat, repair
from longrein.models.react.reader import Malformed, Reader


class TextModel(ABC):
    """Makes a whole Model of something that only continues a chat."""

    def __init__(self, info: ModelInfo, repairs: int) -> None:
        if repairs < 0:
            raise UsageError(f"repairs must be 0 or more, not {repairs}.")
        self.info = info.replace(native_tools=False)
        self._origin = f"react {info.provider}:{info.name}"
        self._repairs = repairs

    @abstractmethod
    async def _write(self, chat: Request, request: Request, listener: Listener) -> AssistantMessage:
        """The next message of `chat`, which is `request` put into words: no tools, calls or results are left in it."""

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        chat = Chat.of(request, self._origin)
        reader = Reader(request, listener)
        usage = Usage()
        failures = 0
        while True:
            written = await self._write(chat, request, reader)
            usage += written.usage
            try:
                reply = reader.read(written, last_chance=failures == self._repairs)
            except Malformed as fault:
                failures += 1
                error = InvalidOutput(f"The model's reply is not valid JSON ReAct: {fault}.", text=written.text)
                if failures > self._repairs:
                    raise error from None
                reader.retry(error, failures, 0)
                await listener.ready()
                chat = repair(chat, written.text, str(fault))
            else:
                return reply.replace(usage=usage, model=written.model or self.info.name, origin=self._origin)

    async def aclose(self) -> None:  # noqa: B027 - not every model holds something
        pass

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.info.name!r})"


class ReAct(TextModel):
    """Switches a model from native tool calls to JSON ReAct. A malformed reply goes back up to `repairs` times."""

    def __init__(self, model: Model, *, repairs: int = 2) -> None:
        if not isinstance(model, Model):
            raise UsageError(f"ReAct wraps a Model, such as OpenAIChat(...), not a {type(model).__name__}.")
        super().__init__(model.info, repairs)
        self.model = model

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        """The wrapped model's reply, read as a step."""
        if not self.model.info.native_tools:  # it speaks ReAct already
            return await self.model.reply(request, listener)
        return await super().reply(request, listener)

    async def _write(self, chat: Request, request: Request, listener: Listener) -> AssistantMessage:
        return await self.model.reply(chat, listener)

    async def aclose(self) -> None:
        """Closes the wrapped model."""
        await self.model.aclose()
