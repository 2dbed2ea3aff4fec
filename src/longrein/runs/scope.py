"""Who is running, for whom and under whose rules: what hooks, limits and metrics need to know of a run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from longrein._workers import resolved
from longrein.control.gate import Gate
from longrein.control.hooks import Breakpoint, H, Interceptor
from longrein.control.metrics import Metrics
from longrein.errors import InterceptorError, LongreinError, ToolError, UsageError
from longrein.messages import AssistantMessage, Message, Point, ToolCall, ToolMessage, UserMessage
from longrein.models.base import Request
from longrein.threads.transcript import Transcript
from longrein.tools.context import RunContext

if TYPE_CHECKING:
    from longrein.runs.runner import Runner

#: What an interceptor may return in place of the value, and what it may return to skip the guarded action.
_RETURNS: dict[Point, tuple[type, type | tuple[()]]] = {
    "run_start": (UserMessage, AssistantMessage),
    "before_model": (Request, AssistantMessage),
    "after_model": (AssistantMessage, ()),
    "before_tool": (ToolCall, ToolMessage),
    "after_tool": (ToolMessage, ()),
    "error": (Exception, AssistantMessage),
    "completion": (str, ()),
}


class Scope:
    #: Set once the run is asked to stop.
    stopping = False
    #: The error that it stops with, if it is to go on in another process.
    handing_over: BaseException | None = None
    transcript: Transcript
    gate: Gate | None = None

    def __init__(
        self,
        runner: Runner[Any],
        thread: str,
        user: str | None,
        context: Any,
        parent: Scope | None,
        name: str = "",
        via: str = "",
    ) -> None:
        self.runner, self.thread, self.user = runner, thread, user
        self.context: Any = parent.context if parent and not runner.context else context
        self.path: tuple[str, ...] = (*parent.path, name or runner.name) if parent else (runner.name,)
        #: The tools or members through which it was delegated to, from the root.
        self.via: tuple[str, ...] = (*parent.via, via) if parent else ()
        #: The runner at the root, whose store holds the whole tree of threads.
        self.home: Runner[Any] = parent.home if parent else runner
        #: Its runner, then those of the runs above it, each once.
        self.lineage: tuple[Runner[Any], ...] = tuple(dict.fromkeys((runner, *parent.lineage))) if parent else (runner,)

    @property
    def metrics(self) -> Metrics:
        return self.runner.metrics

    def history(self) -> list[Message]:
        return self.transcript.history(live=True)

    def reveal(self, names: list[str]) -> None:
        """Makes these tools callable from the next step on. Outside a run there is no next step."""

    async def load_context(self, needed: bool) -> None:
        if self.context is None and self.runner.context:
            self.context = await resolved(self.runner.context(self.thread, self.user))
        elif self.context is None and needed:
            raise UsageError(
                "This run was started with context=, which is never stored. "
                "Pass it again, or give the runner a context= function that rebuilds it."
            )

    def interceptors(self, point: Point, tool: str = "") -> Sequence[Interceptor]:
        found: tuple[Interceptor, ...] = ()
        for runner in self.lineage:
            if point in runner.interceptors.at:
                found = self._covering(runner.interceptors.at.get(point, ()), runner, tool, found)
        return found

    def breakpoints(self, point: Point, tool: str = "") -> Sequence[Breakpoint]:
        found: tuple[Breakpoint, ...] = ()
        for runner in self.lineage:
            found = self._covering(runner.breakpoints.at.get(point, ()), runner, tool, found)
        return found

    def _covering(self, hooks: Sequence[H], runner: Runner[Any], tool: str, found: tuple[H, ...]) -> tuple[H, ...]:
        for hook in hooks:
            reaches = (hook.nested or runner is self.runner) and (hook.tools is None or tool in hook.tools)
            if hook.enabled and reaches and hook not in found:
                found += (hook,)
        return found

    async def intercept(
        self, chain: Sequence[Interceptor], value: Any, call: ToolCall | None = None, changed: list[int] | None = None
    ) -> Any:
        """The value after the chain, or the first short-circuit.

        The places of those that change the value are added to `changed`, and those already in it are skipped.
        """
        gate = self.gate = self.gate or Gate(self.runner.limits.interceptors)
        ctx = RunContext(self, call)
        for place, interceptor in enumerate(chain):
            if changed and place in changed:
                continue
            if not gate.try_enter():
                await gate.enter()
            began, failed = perf_counter(), True
            try:
                returned = await interceptor.function(value, ctx)
                failed = False
            except (Exception, SystemExit) as error:
                if call and isinstance(error, ToolError):
                    return ToolMessage(f"Error: {error.message}", call.id, call.name, _BLOCKED[interceptor.point])
                # Its message may quote what it was meant to keep out of the journal, so only the cause carries it.
                message = f"The {interceptor.point} interceptor {interceptor.name} raised {type(error).__name__}."
                raise InterceptorError(message) from error
            finally:
                gate.leave()
                self.record("hooks", interceptor.name, perf_counter() - began, failed)
            if returned is not None and returned is not value:
                returned = _in_place_of(value, returned, interceptor)
                if isinstance(returned, _RETURNS[interceptor.point][1]):
                    return returned
                if changed is not None and returned != value:
                    changed.append(place)
                value = returned
        return value

    async def screen(self, message: UserMessage) -> tuple[UserMessage, AssistantMessage | None]:
        """A user's message after every run-start interceptor, and the first reply that one of them gave.

        A reply does not end the chain, since the message is stored all the same and a later one may redact it.
        """
        reply = None
        for interceptor in self.interceptors("run_start"):
            returned = await self.intercept([interceptor], message)
            if isinstance(returned, AssistantMessage):
                reply = reply or returned
            else:
                message = returned
        return message, reply

    async def screen_steer(self, message: UserMessage) -> UserMessage:
        message, reply = await self.screen(message)
        if reply:
            raise InterceptorError(f"An interceptor answered the steering message in the model's place: {reply.text}")
        return message

    def record(self, kind: str, name: str, seconds: float, failed: bool = False) -> None:
        for runner in self.lineage:
            runner.metrics.record(kind, name, seconds, failed)

    def count(self, kind: str, name: str) -> None:
        for runner in self.lineage:
            runner.metrics.add(kind, name)


_BLOCKED: dict[str, Any] = {"before_tool": "denied", "after_tool": "withheld"}


def _in_place_of(value: Any, returned: Any, interceptor: Interceptor) -> Any:
    same, short_circuit = _RETURNS[interceptor.point]
    if isinstance(returned, str) and isinstance(value, UserMessage | AssistantMessage | ToolMessage):
        returned = value.with_text(returned)
    if isinstance(returned, short_circuit):
        return returned.replace(call_id=value.id, name=value.name) if isinstance(returned, ToolMessage) else returned
    if not isinstance(returned, same) or (isinstance(returned, ToolCall) and returned.name != value.name):
        raise InterceptorError(
            f"The {interceptor.point} interceptor {interceptor.name} returned a {type(returned).__name__} "
            f"that cannot stand in for its {type(value).__name__}. To pass, return None."
        )
    if isinstance(returned, ToolCall):
        return value.replace(arguments=returned.arguments)
    if isinstance(returned, ToolMessage):
        return returned.replace(call_id=value.call_id, name=value.name)
    if isinstance(returned, Request) and returned.messages is not value.messages:
        return returned.replace(messages=tuple(returned.messages), memo={})
    if isinstance(returned, AssistantMessage) and returned != value:
        # The provider's own blocks, such as citations, may quote what was just redacted. And the tokens were spent.
        return returned.replace(native=None, usage=value.usage)
    return returned


class Measure:
    """Times a run, a model request or a tool, for the report and for OpenTelemetry."""

    __slots__ = ("_kind", "_scope", "_span", "began", "error", "name", "outcome")

    def __init__(self, scope: Scope, kind: str, name: str, given: Any = None, provider: str = "") -> None:
        self._scope, self._kind, self.name = scope, kind, name
        self.outcome: Any = None
        self.error = ""
        self._span = None
        if "opentelemetry.sdk" in sys.modules:
            from longrein.control.tracing import Span

            self._span = Span(kind, name, scope.thread, provider, given)
        self.began = perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        seconds = perf_counter() - self.began
        if isinstance(error, Exception):
            self.error = category_of(error)
        self._scope.record(self._kind, self.name, seconds, bool(self.error))
        if self._span:
            self._span.end(seconds, self.outcome, self.error)


def category_of(error: BaseException) -> str:
    return error.category if isinstance(error, LongreinError) else "other"
