"""Gets one reply: through the interceptors, the cache and the limits to the model, and back."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import io
from collections.abc import Awaitable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from longrein import _json, _workers
from longrein.agent import fitting
from longrein.control.cache import Cache, Entry
from longrein.control.prices import price
from longrein.errors import InterceptorError, ModelError, ReplyError, UsageError
from longrein.events import ReasoningDelta, Retry, TextDelta
from longrein.messages import AssistantMessage, Message, ToolMessage, Usage
from longrein.models.base import Listener, ModelInfo, Request
from longrein.runs.execution import Execution
from longrein.runs.scope import Measure
from longrein.threads.ids import digest
from longrein.tools.briefing import split_date

if TYPE_CHECKING:
    from longrein.agent.agent import Agent

_NO_USAGE = Usage()
_SCREENING_SECONDS = 5  # for the interceptors to pass the text that a cancel left, before the cancel is repeated


class Replies(Listener):
    cost = 0.0
    _skip_to: AssistantMessage | None = None

    def __init__(self, agent: Agent[Any], run: Execution, aloud: bool) -> None:
        self._agent, self._run = agent, run
        self._after = run.interceptors("after_model")
        self._info = agent.model.info
        self._live = aloud and not self._after
        self._held = io.StringIO() if aloud and self._after else None  # text that no interceptor has seen yet

    async def prepare(self, request: Request) -> Request:
        if not (chain := self._run.interceptors("before_model")):
            return request
        value = await self._run.intercept(chain, request)
        self._skip_to = value if isinstance(value, AssistantMessage) else None
        return request if self._skip_to else value

    def get(self, request: Request) -> Awaitable[AssistantMessage]:
        if self._skip_to:
            return self._screen(self._skip_to)
        reply = self._through(self._agent.cache, request) if self._agent.cache else self._ask(request)
        return self._keeping_held_text(reply) if self._held else reply

    async def _through(self, cache: Cache, request: Request) -> AssistantMessage:
        async def make() -> tuple[AssistantMessage, Entry | None]:
            changed: list[int] = []
            reply = await self._ask(request, changed)
            return reply, Entry(key, reply, tuple(changed)) if reply.finish == "stop" else None

        instructions, day = split_date(request.instructions)
        asked = instructions, _history_digest(request), request.tools, request.output
        model, hooks = self._info.replace(route=""), [hook.name for hook in self._after]
        key = digest(self._run.user, model, hooks, request.final, asked)
        found = await cache.get_or_make(key, make, day + self._info.route)
        self._run.count("cache", "model_hits" if isinstance(found, Entry) else "model_misses")
        if not isinstance(found, Entry):
            return found
        assert isinstance(found.value, AssistantMessage)
        return await self._screen(found.value.replace(usage=Usage()), list(found.changed_by))

    async def _ask(self, request: Request, changed: list[int] | None = None) -> AssistantMessage:
        run, gates = self._run, self._agent._gates
        priced = any(runner.limits.cost for runner in run.lineage) if run.parent else run.runner.limits.cost
        if priced:
            await _workers.shared.run(self._price, "", Usage())  # an unknown price fails before anything is spent
        if not gates.requests.try_enter():
            await gates.requests.enter()
        try:
            if gates.rate:
                await gates.rate.enter()
            with Measure(run, "models", self._info.name, request, self._info.provider) as self._measure:
                self._heard = False
                try:
                    reply = await self._agent.model.reply(request, self)
                except ReplyError as error:
                    error.text = "" if self._after else error.text  # no interceptor has seen it
                    raise
                if reply.usage == _NO_USAGE and (priced or any(runner.limits.tokens for runner in run.lineage)):
                    reply = reply.replace(usage=fitting.estimate(request, reply))  # or the budget would never bind
                self._measure.outcome = reply.replace(text="", reasoning="", calls=()) if self._after else reply
        finally:
            gates.requests.leave()
        for runner in run.lineage:
            runner.metrics.bill(self._info.provider, self._info.name, reply.usage)
        if priced:
            self.cost += self._price(reply.model, reply.usage)
        if not self._after:
            return reply
        self._held = self._held and io.StringIO(reply.text)
        return await self._screen(reply, changed)

    def _price(self, model: str, usage: Usage) -> float:
        prices = {name: both for runner in self._run.lineage[::-1] for name, both in runner.limits.prices.items()}
        for name in self._info.name, model:
            if name and (cost := price(self._info.provider, name, usage, prices)) is not None:
                return cost
        raise UsageError(
            f"The run has a cost limit, and the price of {self._info.name} is not known. "
            f"Give it in dollars per million tokens: Limits(prices={{{self._info.name!r}: (input, output)}})."
        )

    async def _screen(self, reply: AssistantMessage, changed: list[int] | None = None) -> AssistantMessage:
        screened: AssistantMessage = await self._run.intercept(self._after, reply, changed=changed)
        return screened

    async def _keeping_held_text(self, reply: Awaitable[AssistantMessage]) -> AssistantMessage:
        try:
            return await reply
        except asyncio.CancelledError:
            if self._held and (text := self._held.getvalue()):
                with contextlib.suppress(InterceptorError, TimeoutError):
                    async with asyncio.timeout(_SCREENING_SECONDS):
                        partial = await self._screen(AssistantMessage(text, finish="interrupted"))
                    self._run.journal.stream(TextDelta, [partial.text])
            raise

    # As the model's listener.

    def text(self, delta: str) -> None:
        self.burst((delta,))

    def burst(self, deltas: Sequence[str]) -> None:
        if not self._heard:
            self._first_delta()
        if self._live:
            self._run.journal.stream(TextDelta, deltas)
        elif self._held:
            self._held.writelines(deltas)

    def reasoning(self, delta: str) -> None:
        if not self._heard:
            self._first_delta()
        if self._live:
            self._run.journal.stream(ReasoningDelta, (delta,))

    def _first_delta(self) -> None:
        self._heard = True
        self._run.record("first_token", self._info.name, perf_counter() - self._measure.began)

    def retry(self, error: ModelError, attempt: int, delay: float) -> None:
        self._held = self._held and io.StringIO()
        self._run.count("retries", error.category)
        self._run.journal.note(Retry(error.message, attempt, delay, error.category))

    async def ready(self) -> None:
        if rate := self._agent._gates.rate:
            await rate.enter()

    def served_by(self, info: ModelInfo) -> None:
        self._info, self._measure.name = info, info.name


def _history_digest(request: Request) -> str:
    """Each message is hashed once, however many requests it is in."""
    hashed, hasher = request.memo.get(_history_digest) or (0, hashlib.blake2b())
    for message in request.messages[hashed:]:
        hasher.update(_json.encode(_gist(message)))
    request.memo[_history_digest] = len(request.messages), hasher
    return hasher.hexdigest()


def _gist(message: Message) -> object:
    """A message without what differs between two runs that go the same way."""
    if isinstance(message, AssistantMessage):
        return message.text, [(call.name, call.arguments) for call in message.calls]
    return (message.name, message.outcome, message.content) if isinstance(message, ToolMessage) else message
