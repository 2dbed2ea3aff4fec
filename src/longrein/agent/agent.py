"""Agent: the settings of a reason-act loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Unpack, cast

from longrein import _langchain, _workers, models
from longrein.agent.loop import Loop
from longrein.agent.output import OutputType
from longrein.control.cache import Cache, cache_of
from longrein.errors import ToolError, UsageError
from longrein.messages import Pending
from longrein.runs.delegation import RunnerTool
from longrein.runs.execution import Execution
from longrein.runs.options import RunnerOptions
from longrein.runs.result import Output
from longrein.runs.runner import Runner
from longrein.threads.turn import Turn
from longrein.tools.toolbox import SEARCH_ABOVE, Toolbox, ToolLike

if TYPE_CHECKING:
    from typing_extensions import TypeForm

ModelLike = str | models.Model | _langchain.Runnable | Callable[..., Any]
Instructions = str | Callable[[Any], str | Awaitable[str]]


class Agent(Runner[Output]):
    """Asks its model, runs the tools that the model calls, and repeats until the model answers.

    `model` is a name such as "openai:gpt-5", a Model, a LangChain chat model or a function of the messages. An invalid
    answer goes back to the model `max_repairs` times. Past `history_tokens`, old messages are summarised. Past
    `search_above` tools, the model searches for those of toolsets.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        name: str = "agent",
        instructions: Instructions = "",
        tools: Iterable[ToolLike] = (),
        output: TypeForm[Output] = str,  # type: ignore[assignment]
        max_steps: int = 50,
        max_repairs: int = 2,
        history_tokens: int | None = None,
        summarize: bool = True,
        search_above: int = SEARCH_ABOVE,
        cache: bool | Cache | None = None,
        **options: Unpack[RunnerOptions],
    ) -> None:
        super().__init__(name=name, **options)
        self.cache = cache_of(cache)
        if not isinstance(instructions, str) and not callable(instructions):
            raise UsageError(f"instructions= is text or a function of the context, not {instructions!r:.80}.")
        if max_steps < 1:
            raise UsageError(f"max_steps= must be 1 or more, not {max_steps}.")
        self.model = models.resolve(model)
        self.instructions, self.max_steps, self.max_repairs = instructions, max_steps, max_repairs
        self.history_tokens, self.summarize = history_tokens, summarize
        self._tools = Toolbox(tools, search_above)
        self._output = None if cast(object, output) in (None, str) else OutputType(output)

    @property
    def tools(self) -> Toolbox:
        """Its tools, which can be changed at any time."""
        return self._tools

    def _advance(self, run: Execution) -> Awaitable[str]:
        return Loop(self, run).run_to_answer()

    async def _check_pending(self, pending: Pending, edit: str | None) -> None:
        if not pending.via and not pending.is_call:
            return await super()._check_pending(pending, edit)
        name = pending.via[0] if pending.via else pending.name
        if (tool := (await self.tools.offer()).get(name)) is None:
            raise UsageError(f"{self.name} no longer has the tool {name!r}. Add it again, or deny {pending.id!r}.")
        if pending.via:
            await tool.check_pending(pending.replace(via=pending.via[1:]), edit)
        elif pending.call and edit is not None:
            try:
                tool.validate(pending.call.replace(arguments=edit))
            except ToolError as error:
                raise UsageError(f"The edit of {name} was refused. {error.message}") from None

    async def _delegate_of(self, turn: Turn, via: str) -> tuple[Runner[Any], str]:
        if isinstance(tool := (await self.tools.offer()).get(via), RunnerTool):
            return tool.runner, tool.runner.name
        return await super()._delegate_of(turn, via)

    def _count_tools(self) -> int:
        return len(self.tools)

    def _parse(self, text: str) -> Output:
        return cast(Output, self._output.parse(text) if self._output else text)

    async def aclose(self) -> None:
        await super().aclose()
        await self.tools.aclose()
        await self.model.aclose()
        if self.cache:
            self.cache.clear()
        _workers.shared.release()
