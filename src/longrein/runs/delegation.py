"""One run working for another, on a child thread."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from longrein.errors import LimitExceeded, LongreinError, StoreError, ToolError
from longrein.events import ChildEnded, ChildStarted
from longrein.messages import Message, Pending, Prompt, ToolCall, to_prompt
from longrein.runs.claim import Resume, Start
from longrein.runs.execution import Execution
from longrein.runs.pausing import Suspended
from longrein.runs.result import Result
from longrein.threads.edits import DEFAULT_GRACE
from longrein.threads.reading import look_up
from longrein.tools.base import Tool, ToolOptions
from longrein.tools.context import RunContext

if TYPE_CHECKING:
    from longrein.runs.runner import Runner

log = logging.getLogger("longrein.tools")


async def delegate(
    parent: Execution,
    runner: Runner[Any],
    child: str,
    prompt: Prompt,
    via: str,
    *,
    name: str = "",
    force: bool = False,
    here: bool = False,
    history: Sequence[Message] = (),
) -> Result[Any]:
    """Starts or resumes the parent's child thread named `child`, and waits for it.

    It raises the child's failure, or Suspended if the child pauses or stops with its parent. `via` is how the parent's
    runner finds this runner again, to check a decision on one of its pending calls. `name` stands for the runner's
    in paths. With `force`, it goes on even with a child that was itself cancelled. With `here`, no executor gets it.
    """
    if parent.stopping:
        raise Suspended
    _check_depth(parent, runner)
    resume = Resume(inherited=parent.turn.decided, force=force) if child in parent.turn.children else None
    thread = f"{parent.thread}/{child}"
    before = await look_up(parent.home.store, thread, None) if resume else None
    await parent.journal.commit(ChildStarted(child, name or runner.name, before.length if before else 0))
    if parent.stopping:
        raise Suspended
    start = Start(to_prompt(prompt), list(history), "wait", may_create=True, unless_begun=resume)
    run = Execution(
        runner,
        thread,
        start,
        user=parent.user,
        stream=parent.stream,
        above=parent,
        name=name,
        via=via,
        here=here or not _can_spread(parent, runner),
    )
    run.owned = True
    parent.children[child] = run
    run.when_done = lambda: _book(parent, child, run, via)
    try:
        await run.finished()
    except asyncio.CancelledError:
        run.stop(parent.reason or "its delegation was interrupted", 0, parent.handing_over, inherited=True)
        raise
    if run.error is None and run.result.status == "paused":
        raise Suspended
    if parent.stopping and (run.error is parent.error if run.error else run.result.status == "cancelled"):
        raise Suspended
    return run.outcome()


def _check_depth(parent: Execution, runner: Runner[Any]) -> None:
    for depth, above in enumerate(parent.ancestry, 1):
        if depth > above.runner.limits.depth:
            # Were this only a failed delegation, a model that keeps delegating would try every branch of the tree.
            message = f"Delegation nested deeper than {depth - 1}: {'/'.join(parent.path)}/{runner.name}."
            above.stop("", DEFAULT_GRACE, LimitExceeded(message, limit="depth"))
            raise Suspended


def _can_spread(parent: Execution, runner: Runner[Any]) -> bool:
    """A budget and the depth of a recursion are counted in one process, so those runs stay together."""
    if parent.executor is None or len(parent.via) >= parent.executor.depth:
        return False
    if parent.parent or runner in parent.lineage:  # below a run that had to stay, all stay
        return False
    return not any(above.limits.budgeted for above in parent.lineage)


def _book(parent: Execution, child: str, run: Execution, via: str) -> None:
    if parent.children.get(child) is run:
        del parent.children[child]
    if parent.executor and isinstance(run.error, StoreError):  # the child has not failed: the fleet retries them both
        parent.stop("", DEFAULT_GRACE, run.error)
        run.error = parent.handing_over or run.error
    if hasattr(run, "turn") and not (run.error and run.error is parent.handing_over):
        pending = () if run.error else tuple(item.replace(via=(via, *item.via)) for item in run.result.pending)
        if pending:
            parent.waiting_below[child] = pending
        parent.journal.add(ChildEnded(child, "failed" if run.error else run.result.status, run.turn.spend(), pending))


class RunnerTool(Tool):
    """What `as_tool` returns."""

    delegates = True

    def __init__(self, runner: Runner[Any], name: str, description: str, **options: Unpack[ToolOptions]) -> None:
        super().__init__(name, description, **options)
        self.runner = runner

    @property
    def parameters(self) -> dict[str, Any]:
        request = {"type": "string", "description": "The whole task. The agent sees nothing else of this conversation."}
        return {"type": "object", "properties": {"request": request}, "required": ["request"]}

    def validate(self, call: ToolCall) -> dict[str, Any]:
        request = super().validate(call).get("request")
        if not isinstance(request, str) or not request.strip():
            raise ToolError("Invalid arguments: request: give the task as text.")
        return {"request": request}

    async def check_pending(self, pending: Pending, edit: str | None) -> None:
        await self.runner._check_pending(pending, edit)

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> str:
        assert ctx.call and isinstance(ctx._run, Execution)
        try:
            result = await delegate(ctx._run, self.runner, ctx.call.id, args["request"], via=self.name)
        except LongreinError as error:
            log.warning("The delegation to %s failed: %s", self.runner.name, error)
            raise ToolError(f"{self.runner.name} failed, and may have done part of the task: {error.message}") from None
        if result.status == "cancelled":
            reason = f" Reason: {result.reason}" if result.reason else ""
            raise ToolError(f"{self.runner.name} was cancelled, and may have done part of the task.{reason}")
        return result.text
