"""What happens around every runner's body: the hooks at its start, error and completion, steering, and its end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from longrein.errors import InterceptorError, LeaseLost, StoreError
from longrein.events import MessageAdded, RunEnded
from longrein.messages import AssistantMessage, Pending, UserMessage
from longrein.runs.pausing import Suspended, place_of, revisit, visit, watched
from longrein.runs.scope import Scope
from longrein.threads import inbox
from longrein.threads.transcript import notice

if TYPE_CHECKING:
    from longrein.runs.claim import Resume, Start
    from longrein.runs.execution import Execution


async def follow(run: Execution, intent: Start | Resume) -> None:
    """Returns once the run's end, completed or paused, is durable."""
    turn = run.turn
    if intent.opened and watched(run, "run_start"):
        prompt = run.transcript.messages[turn.prompt]
        await visit(run, "run_start", prompt, prompt.text)
    elif not intent.opened:
        await revisit(run)
    while True:
        run.check()
        try:
            end = await _to_completion(run)
        except Suspended:
            run.check()
            end = RunEnded("paused", pending=_pending(run))

        def still_holds(end: RunEnded = end) -> bool:
            """A steering message that arrives as the run completes keeps it going. A cancel beats a pause."""
            return not run.stopping if end.pending else not steered(run)

        if await run.interrupts.put_off(run.journal.commit(end, only_if=still_holds)):
            return


def _pending(run: Execution) -> tuple[Pending, ...]:
    """In the order of the model's calls, whichever got there first."""
    order = {call.id: index for index, call in enumerate(run.transcript.calls)}
    placed = [(order.get(item.call.id, 0) if item.call else 0, item) for item in run.turn.undecided()]
    placed += [(order.get(child, 0), item) for child, items in run.waiting_below.items() for item in items]
    return tuple(item for _, item in sorted(placed, key=lambda pair: pair[0]))


async def _to_completion(run: Execution) -> RunEnded:
    try:
        halt_at_breakpoint(run)
        answer = await run.runner._advance(run)
    except (LeaseLost, StoreError):
        raise
    except Exception as error:
        answer = await _recover(run, error)
    # After a pause here, the answer is the one that was shown, as intercepted and perhaps as edited.
    if run.turn.asked and (held := run.turn.asked.get(place_of(run, "completion"))):
        decided = run.turn.decided[held.id]
        answer = held.text if decided.edit is None else decided.edit
    else:
        if chain := run.interceptors("completion"):
            answer = await run.intercept(chain, answer)
            _check_answer(run, answer)
        if watched(run, "completion") and await visit(run, "completion", answer, answer):
            raise Suspended
    reply = run.transcript.reply
    return RunEnded("completed", None if reply and reply.text == answer else answer)


async def _recover(run: Execution, error: Exception) -> str:
    """The answer that an error interceptor gives in place of the failure."""
    if run.stopping:
        raise error
    value = await run.intercept(chain, error) if (chain := run.interceptors("error")) else error
    if watched(run, "error") and await visit(run, "error", error, f"{type(error).__name__}: {error}"):
        raise Suspended
    if not isinstance(value, AssistantMessage):
        raise value
    _check_answer(run, value.text)
    run.journal.add_reply(value.replace(calls=()))
    return value.text


def _check_answer(run: Execution, answer: str) -> None:
    try:
        run.runner._parse(answer)
    except ValueError as problem:
        raise InterceptorError(f"An interceptor gave an answer that does not fit output=: {problem}") from None


def halt_at_breakpoint(run: Execution) -> None:
    """A call that is held waits by itself, beside those that may go on."""
    if run.turn.asked and any(pending.is_breakpoint and not pending.is_call for pending in run.turn.undecided()):
        raise Suspended


def steered(run: Execution) -> bool:
    return bool(run.journal.reading.posts) and any(isinstance(post, inbox.Steer) for post in run.journal.untaken())


async def take_steers(run: Execution) -> None:
    """Moves steering messages from the inbox into the history."""
    takes = 0
    for post in run.journal.untaken():
        takes += 1
        if isinstance(post, inbox.Steer):
            run.journal.add(MessageAdded(await admitted(run, post)), takes)
            takes = 0
    await run.journal.commit()


async def admitted(scope: Scope, steer: inbox.Steer) -> UserMessage:
    """A sender without the agent's code could not run its interceptors, so they run now."""
    try:
        return steer.message if steer.screened else await scope.screen_steer(steer.message)
    except InterceptorError as error:
        return notice(f"A steering message was withheld. {error.message}")
