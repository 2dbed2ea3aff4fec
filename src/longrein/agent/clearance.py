"""What a call passes before its tool may start: validation, interceptors, breakpoints and approval."""

import logging
from collections.abc import Mapping
from typing import Any

from longrein._workers import resolved
from longrein.errors import UsageError
from longrein.events import Decided
from longrein.messages import Pending, ToolCall, ToolMessage
from longrein.runs.execution import Execution
from longrein.runs.pausing import Suspended, edit_text, hold, visit, watched
from longrein.threads.transcript import denial
from longrein.tools import Tool

log = logging.getLogger("longrein.tools")

Cleared = tuple[ToolCall, dict[str, Any]] | ToolMessage

_MOST_ROUNDS = 5
_SCALARS = (bool, int, float, str)


async def clear(run: Execution, tool: Tool, call: ToolCall) -> Cleared:
    """The call in its final form with its validated arguments, or the result that it gets instead.

    Raises ToolError for bad arguments, and Suspended if it has to wait for a person.
    """
    holds = run.turn.holds_on(call.id)
    if holds:
        held: Pending | None = holds[-1]
        # A guard may have been added while the call waited. It can block the call, but not change what was decided on.
        decision = run.turn.decided.get(holds[-1].id)
        edited = any(run.turn.decided[hold.id].edit for hold in holds if hold.id in run.turn.decided)
        if (
            decision
            and decision.approved
            and not edited
            and isinstance(blocked := await _intercept(run, tool, call, tool.validate(call)), ToolMessage)
        ):
            return blocked
    else:
        args = tool.validate(call)
        if not (tool.approval or run.interceptors("before_tool", tool.name) or watched(run, "before_tool")):
            return call, args
        if isinstance(intercepted := await _intercept(run, tool, call, args), ToolMessage):
            return intercepted
        call, args = intercepted
        held = await visit(run, "before_tool", call, call=call) if watched(run, "before_tool") else None
        if not held and not tool.approval:
            return call, args
    for number in range(len(holds), len(holds) + _MOST_ROUNDS):
        approved = False
        if held and held.call:
            decision = run.turn.decided.get(held.id) or await _ask_callback(run, held)
            if not decision.approved:
                return denial(call, decision)
            call, approved = held.call, held.point == "approval"
            if decision.edit is not None:
                # Guards see edited arguments too. If they change them, what was approved is not what would run.
                wanted = call.replace(arguments=decision.edit)
                wanted = _as_validated(wanted, args := tool.validate(wanted))
                if isinstance(intercepted := await _intercept(run, tool, wanted, args), ToolMessage):
                    return intercepted
                call, approved = intercepted[0], approved and intercepted[0].args == wanted.args
        args = tool.validate(call)
        if approved or not await _needs_approval(tool, args):
            return call, args
        held = hold(run, f"{call.id}.{number}" if call.id in run.turn.asked else call.id, "approval", call)
    raise Suspended


async def _intercept(run: Execution, tool: Tool, call: ToolCall, args: dict[str, Any]) -> Cleared:
    call = _as_validated(call, args)
    value: ToolCall | ToolMessage = await run.intercept(run.interceptors("before_tool", tool.name), call, call)
    if isinstance(value, ToolMessage):
        return value
    return (call, args) if value is call else (_as_validated(value, args := tool.validate(value)), args)


def _as_validated(call: ToolCall, args: dict[str, Any]) -> ToolCall:
    """Guards and people must see what the tool will get: `true`, where the model wrote "yes" for a bool."""
    # Written anew, too, so that a repeated key cannot show one value and mean another.
    return call.with_args(_coerced(call.args, args))


def _coerced(given: Any, valid: Any) -> Any:
    if type(given) is type(valid) and type(given) in _SCALARS:
        return given
    if isinstance(given, dict):
        fields = (
            valid if isinstance(valid, dict) else {name: getattr(valid, name, value) for name, value in given.items()}
        )
        return {name: _coerced(value, fields.get(name, value)) for name, value in given.items()}
    if isinstance(given, list) and isinstance(valid, list | tuple) and len(given) == len(valid):
        return list(map(_coerced, given, valid))
    if isinstance(given, list) and isinstance(valid, set | frozenset) and all(type(item) in _SCALARS for item in valid):
        return given if set(given) == valid else sorted(valid, key=repr)
    changed = type(valid) is not type(given) and (type(given), type(valid)) != (int, float)
    return valid if changed and type(valid) in _SCALARS and type(given) in _SCALARS else given


async def _needs_approval(tool: Tool, args: dict[str, Any]) -> bool:
    if not callable(tool.approval):
        return tool.approval
    try:
        return bool(await resolved(tool.approval(dict(args))))
    except Exception:
        log.exception("The approval function of %s raised, so the call needs approval", tool.name)
        return True


async def _ask_callback(run: Execution, pending: Pending) -> Decided:
    callback = next((runner._approve for runner in run.lineage if runner._approve), None)
    if callback is None or pending.point != "approval":
        raise Suspended
    await run.journal.commit()
    run.check()
    answer = await callback(pending)
    if answer is None:
        raise Suspended
    if isinstance(answer, Mapping):
        decision = Decided(pending.id, True, "callback", edit=edit_text(dict(answer)))
    elif isinstance(answer, bool | str):
        decision = Decided(pending.id, answer is True, "callback", reason=answer if isinstance(answer, str) else "")
    else:
        raise UsageError(f"approve= returned {answer!r:.80}. It returns True, False, a reason, arguments or None.")
    run.journal.add(decision)
    return decision
