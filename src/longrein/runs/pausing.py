"""Stopping a run for a person: breakpoints, approvals, and the decisions that let it go on."""

from __future__ import annotations

import getpass
import logging
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from longrein import _json
from longrein.control.hooks import Snapshot
from longrein.errors import UsageError
from longrein.events import Decided, Decision, Held, RunStarted, ToolResult
from longrein.messages import Pending, Point, ToolCall
from longrein.threads.turn import Turn

if TYPE_CHECKING:
    from longrein.runs.execution import Execution

log = logging.getLogger("longrein.hooks")

Ids = str | Pending | Iterable[str | Pending]


class Suspended(BaseException):
    """The work stays open for a resume, because the run pauses or stops. No `except Exception` should swallow it."""


def watched(run: Execution, point: Point) -> bool:
    """A quick test that spares most runs a `visit`."""
    if run.stepping:
        return True
    for runner in run.lineage:  # noqa: SIM110 - a generator would cost more than the test
        if point in runner.breakpoints.at:
            return True
    return False


async def visit(
    run: Execution, point: Point, value: Any, text: str = "", call: ToolCall | None = None
) -> Pending | None:
    """Shows the value to the breakpoints at a point. If one pauses, the run is held there.

    A place is visited once: on a resume, its earlier hold comes back and nothing is shown again.
    """
    turn = run.turn
    id = f"{call.id}.{point}" if call else place_of(run, point)
    if id in turn.asked:
        return turn.asked[id]
    pause, history = run.stepping and point != "error", None
    for breakpoint in run.breakpoints(point, call.name if call else ""):
        history = history or run.transcript.freeze()
        snapshot = Snapshot(point, value, history, run.path, run.thread, run.user, turn.steps)
        if breakpoint.pause:
            try:
                if breakpoint.when and not await breakpoint.when(snapshot):
                    continue
            except Exception:
                log.exception("The condition of breakpoint %s raised, so the run pauses", breakpoint.name)
            pause = True
        if breakpoint.handler:
            if run.hits is None:
                run.hits = deque()
            run.home._observers.submit(run.hits, breakpoint, snapshot, matched=breakpoint.pause)
    return hold(run, id, point, call, text) if pause else None


def place_of(run: Execution, point: Point) -> str:
    """The id of a hold at this point now. It is the same after a resume, but each error is a new one."""
    turn = run.turn
    return f"{turn.start.run}.{turn.steps}.{len(turn.asked if point == 'error' else run.transcript.messages)}.{point}"


async def revisit(run: Execution) -> None:
    """On a resume: the run may have stopped after it recorded a value, and before the breakpoints there saw it."""
    newest = run.transcript.newest
    if isinstance(newest, RunStarted):
        await visit(run, "run_start", newest.messages[-1], newest.messages[-1].text)
    elif isinstance(newest, Decision):
        await visit(run, "after_model", newest.message, newest.message.text)
    elif isinstance(newest, ToolResult):
        result = newest.message
        await visit(run, "after_tool", result, result.text, ToolCall(result.name, id=result.call_id))


def hold(run: Execution, id: str, point: Any, call: ToolCall | None, text: str = "") -> Pending:
    pending = Pending(id, point, call and call.replace(native=None), text, run.path, run.user)
    run.journal.add(Held(pending))
    return pending


def decisions_from(
    approve: Ids,
    deny: Ids | Mapping[str, str],
    edit: Mapping[str, Any] | None,
    by: str | None,
    answer: Mapping[str, Any] | None = None,
) -> dict[str, Decided]:
    """An edit approves the call as edited. An answer to an interrupt is kept as an edit, in JSON."""
    if isinstance(approve, Mapping):
        raise UsageError("approve= takes the ids of pending calls, not a mapping. Use deny= for the others.")
    approved, denied = _ids(approve), _ids(deny)
    edits = dict(zip(_ids(edit), edit.values(), strict=True)) if edit else {}
    if answer is not None:
        if not isinstance(answer, Mapping):
            raise UsageError(f"answer= maps the ids of pending interrupts to their answers, not {answer!r:.80}.")
        edits |= {id: _as_json(value) for id, value in zip(_ids(answer), answer.values(), strict=True)}
    if both := set(denied) & {*approved, *edits}:
        raise UsageError(f"{both.pop()!r} is both approved and denied.")
    if not approved and not denied and not edits:
        return {}
    by = by or local_user()
    reasons = dict(zip(denied, deny.values(), strict=True)) if isinstance(deny, Mapping) else {}
    decisions = {id: Decided(id, True, by) for id in approved}
    decisions |= {id: Decided(id, False, by, reason=str(reasons.get(id) or "")) for id in denied}
    return decisions | {id: Decided(id, True, by, edit=edit_text(value)) for id, value in edits.items()}


def edit_text(value: Any) -> str:
    return value if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    from pydantic_core import to_jsonable_python

    try:
        return _json.encode(msgspec.to_builtins(value, enc_hook=to_jsonable_python)).decode()
    except (TypeError, ValueError) as error:
        raise UsageError(f"An edit or answer must be text or JSON values: {error}.") from None


def local_user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "unknown"


def _ids(given: Ids) -> list[str]:
    if not isinstance(given, Iterable | Pending):
        raise UsageError(f"approve= and deny= take the ids of pending calls, not {given!r}.")
    items = [given] if isinstance(given, str | Pending) else given
    return [item.id if isinstance(item, Pending) else item for item in items]


def new_decisions(turn: Turn, decisions: Mapping[str, Decided]) -> list[Decided]:
    """Those that the journal lacks. To repeat a decision is harmless, and to contradict one is an error."""
    new = []
    for id, decision in decisions.items():
        pending = turn.asked.get(id)
        if earlier := turn.decided.get(id):
            if (earlier.approved, earlier.edit) != (decision.approved, decision.edit):
                verdict = "denied" if not earlier.approved else "approved" if earlier.edit is None else "edited"
                raise UsageError(f"{id!r} was already {verdict} by {earlier.by}.")
        elif pending is None or turn.last is not None or (turn.end and turn.end.status in ("completed", "cancelled")):
            waiting = ", ".join(item.id for item in turn.pending) or "none"
            raise UsageError(f"{id!r} is not pending on this thread. Pending: {waiting}.")
        elif pending.point == "interrupt" and decision.edit is None:
            raise UsageError(f"An interrupt takes an answer, not a verdict: resume(answer={{{id!r}: ...}}).")
        elif not decision.approved and not pending.is_call:
            raise UsageError(f"A breakpoint at {pending.point} cannot be denied. Edit it, go on, or cancel the run.")
        elif decision.edit is not None and pending.point == "error":
            raise UsageError("An error cannot be edited. Resume to try again, or cancel the run.")
        else:
            new.append(decision)
    return new
