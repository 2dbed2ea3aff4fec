"""A real model in this process, with no key and no server."""

import importlib.util
import logging
import os

from longrein import _workers
from longrein.errors import UsageError
from longrein.messages import AssistantMessage
from longrein.models.base import Listener, ModelInfo, Request
from longrein.models.local import guidance
from longrein.models.local.engine import Engine, GrammarError
from longrein.models.react import TextModel

log = logging.getLogger("longrein.models")

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class Local(TextModel):
    """A Hugging Face model id, or a folder of safetensors weights. It is downloaded and loaded on first use.

    `quantization` is one of mistralrs's names, such as "Q8_0" or "Q4K", or None for the weights as they are.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT,
        *,
        quantization: str | None = "Q8_0",
        temperature: float = 0.0,
        max_tokens: int = 2048,
        repairs: int = 2,
    ) -> None:
        if not all(map(importlib.util.find_spec, ("mistralrs", "huggingface_hub"))):
            raise UsageError('The embedded model is not installed. Run: pip install "longrein[local]"')
        if max_tokens < 1 or temperature < 0:
            raise UsageError("max_tokens must be 1 or more, and temperature 0 or more.")
        super().__init__(ModelInfo("local", os.fspath(model)).varied_by(quantization, temperature, max_tokens), repairs)
        self._quantization, self._temperature, self._max_tokens = quantization, temperature, max_tokens
        self._engine: Engine | None = None

    async def load(self) -> None:
        """Downloads and loads the model now, so that the first request does not have to."""
        await self._loaded()

    async def aclose(self) -> None:
        """Lets go of the weights. The next request loads them again."""
        self._engine = None

    async def _loaded(self) -> Engine:
        engine = self._engine = self._engine or Engine.shared(self.info.name, self._quantization)
        if not engine.loaded:
            await _workers.shared.run(engine.load)
        return engine

    async def _write(self, chat: Request, request: Request, listener: Listener) -> AssistantMessage:
        engine = await self._loaded()
        settings = {
            "messages": guidance.messages(chat, request),
            "temperature": self._temperature,
            "max_tokens": self._max_tokens,
        }
        if not chat.stream:
            listener = Listener()
        try:
            return await engine.generate(settings, guidance.grammar(request), listener)
        except GrammarError as error:
            log.warning("The engine cannot follow a schema, so any JSON object may take its place: %s", error)
            return await engine.generate(settings, guidance.grammar(request, schemas=False), listener)
