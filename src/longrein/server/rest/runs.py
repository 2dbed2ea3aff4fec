"""Starting, resuming, steering and cancelling."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from longrein.events import RunStarted
from longrein.messages import Image, Pending, Usage
from longrein.runs import Run, Runner
from longrein.runs.claim import IfBusy, IfPaused
from longrein.server.operations import Body, Call, Operations
from longrein.server.refusals import Refusal
from longrein.server.service import MOST_WAITING, with_code
from longrein.server.streams import EventStream, follow, messages
from longrein.server.tails import Tail
from longrein.threads.edits import DEFAULT_GRACE, Stopped
from longrein.threads.store import ALL

api = Operations()

Reply = Literal["accepted", "stream", "result"]


class Accepted(Struct):
    thread: str
    after: int


class Outcome(Struct):
    thread: str
    status: Literal["completed", "cancelled", "paused", "failed"]
    text: str
    reason: str
    pending: tuple[Pending, ...]
    usage: Usage
    outputs: dict[str, str]


class NewRun(Body):
    prompt: str | list[str | Image]
    runner: str | None = None
    thread: str | None = None
    history: list[dict[str, Any]] | None = None
    user: str | None = None
    if_busy: IfBusy = "refuse"
    if_paused: IfPaused = "raise"
    reply: Reply = "accepted"


@api.add("POST /api/runs", "run", {Accepted: 202}, header="Idempotency-Key")
async def start_run(call: Call, body: NewRun) -> Accepted | Outcome | EventStream:
    """Starts a run, which goes on if the client disconnects."""
    service, user = call.service, call.caller.acting_for(body.user)
    if body.if_busy == "interrupt" or body.if_paused == "deny":
        call.caller.require("cancel")
    if body.history:  # it could hold system messages, and results that no tool gave
        call.caller.require("edit")
    runner = await service.runner_for(call.caller, body.runner, body.thread)
    if body.reply == "stream":
        service.streams.check(call.caller.user)
    run = service.start(
        call.caller,
        runner,
        body.prompt,
        thread=body.thread,
        history=body.history,
        user=user,
        key=call.request.headers.get("idempotency-key"),
        if_busy=body.if_busy,
        if_paused=body.if_paused,
    )
    starts = (event async for event in run.watch() if isinstance(event, RunStarted))  # denials may come first
    if not (started := await anext(starts, None)):  # it was refused, or cancelled in line
        await run
        return await _outcome(call, runner, run)
    if body.reply == "stream":
        return _stream(call, Tail.of_run(runner.store, run.thread, runner.name, started.seq - 1), started.run)
    return Accepted(run.thread, started.seq - 1) if body.reply == "accepted" else await _outcome(call, runner, run)


class Decisions(Body):
    approve: tuple[str, ...] = ()
    deny: tuple[str, ...] | dict[str, str] = ()
    edit: dict[str, Any] | None = None
    answer: dict[str, Any] | None = None
    step: bool = False
    reply: Reply = "accepted"


@api.add("POST /api/threads/{thread}/resume", "run", {Accepted: 202})
async def resume_run(call: Call, body: Decisions) -> Accepted | Outcome | EventStream:
    """Goes on with the thread's newest run, with any decisions on what it waits for."""
    caller, (runner, info) = call.caller, await call.thread()
    if body.approve or body.deny or body.edit or body.answer:
        caller.require("approve")
    if body.edit:
        caller.require("edit")
    if body.step:
        caller.require("debug")
    with_code(runner, info)
    tail = None
    if body.reply == "stream":
        call.service.streams.check(caller.user)
        tail = await Tail.at_end(runner.store, info)
    decisions = {name: getattr(body, name) for name in ("approve", "deny", "edit", "answer", "step")}
    await (run := call.service.resume(caller, runner, info.id, **decisions)).accepted()
    if tail:
        tail.expire_all()
        return _stream(call, tail, info.run)
    return Accepted(run.thread, info.length) if body.reply == "accepted" else await _outcome(call, runner, run)


def _stream(call: Call, tail: Tail, run: str) -> EventStream:
    return EventStream(call.service, call.caller.user, messages(tail, follow(tail, call.service.closed, run=run)))


async def _outcome(call: Call, runner: Runner[Any], run: Run[Any]) -> Outcome:
    await call.service.ended(run)
    try:
        it = await run
    except Exception:
        if (state := await runner.status(run.thread)).status != "failed":  # it is, or will be, another server's
            raise
        return Outcome(run.thread, "failed", "", state.reason, (), state.usage, {})
    return Outcome(it.thread, it.status, it.text, it.reason, it.pending, it.usage, it.outputs)


class Steering(Body):
    message: str | list[str | Image]


class Steered(Struct):
    running: bool


@api.add("POST /api/threads/{thread}/steer", "steer")
async def steer_run(call: Call, body: Steering) -> Steered:
    """Adds a message that the model sees at its next step, or in the thread's next run."""
    runner, info = await call.thread()
    if info.parent:  # it would not pass the interceptors of the runner that the user talks to
        call.caller.require("edit")
    # Those on their way are counted before the inbox is read, so that none is missed as it moves there.
    with call.service.steering.hold(call.caller.user and info.id) as ahead:
        page = await runner.store.read(info.id, after=ALL)
        if call.caller.user and page and ahead + len(page.inbox) >= MOST_WAITING:
            raise Refusal(429, f"This thread has {MOST_WAITING} steering messages waiting, which is the limit.")
        return Steered(await runner.steer(info.id, body.message, user=call.caller.user))


class Cancelling(Body):
    reason: Annotated[str, Meta(max_length=1000)] = ""
    grace: Annotated[float, Meta(ge=0, le=3600)] = DEFAULT_GRACE
    wait: bool = True


class Cancellation(Struct):
    status: Stopped


@api.add("POST /api/threads/{thread}/cancel", "cancel")
async def cancel_run(call: Call, body: Cancelling) -> Cancellation:
    """Cancels the thread's run, in whichever process it is."""
    runner, info = await call.thread()
    # The model reads the reason, and no interceptor does. It is dropped, since a cancel must never be refused.
    screened = type(runner) is Runner or runner.interceptors.at.get("run_start")
    reason = "" if screened and "edit" not in call.caller.can else body.reason
    return Cancellation(await runner.cancel(info.id, reason, grace=body.grace, wait=body.wait, user=call.caller.user))
