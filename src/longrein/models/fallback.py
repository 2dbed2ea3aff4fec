"""Several models as one: the next takes over when a provider stays down."""

import logging
import time
from collections.abc import Callable
from typing import Any

from longrein import models
from longrein.errors import ModelError, RateLimitError
from longrein.messages import AssistantMessage
from longrein.models.base import Listener, Model, Request, digest

log = logging.getLogger("longrein.models")


class Fallback:
    """A model is down once its own retries or its quota are used up. It is then tried last for `rest` seconds."""

    def __init__(
        self, first: str | Model | Callable[..., Any], *others: str | Model | Callable[..., Any], rest: float = 30
    ):
        self.models = [models.resolve(model) for model in (first, *others)]
        infos = [model.info for model in self.models]
        self.info = infos[0].varied_by([info.replace(route="") for info in infos])
        self.info = self.info.replace(route=digest([info.route for info in infos]))
        self._rest = rest
        self._down_until = [0.0] * len(self.models)

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        """The reply of the first model that is not down."""
        now = time.monotonic()
        order = sorted(range(len(self.models)), key=lambda index: self._down_until[index] > now)
        for attempt, index in enumerate(order, 1):
            listener.served_by(self.models[index].info)
            try:
                return await self.models[index].reply(request, listener)
            except ModelError as error:
                if not error.transient and not isinstance(error, RateLimitError):
                    raise
                self._down_until[index] = time.monotonic() + self._rest
                if attempt == len(order):
                    raise
                log.warning("Falling back from %s: %s", self.models[index].info.name, error)
                listener.retry(error, attempt, 0)
            await listener.ready()
        raise AssertionError("unreachable")

    async def aclose(self) -> None:
        """Closes every model."""
        for model in self.models:
            await model.aclose()
