"""AG-UI: a request is a new message on a thread, or the answers to its interrupts."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec
from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from longrein.errors import UsageError
from longrein.messages import Content, Image
from longrein.runs import Runner
from longrein.runs.options import RunOptions
from longrein.server.access import Caller
from longrein.server.guard import body_of
from longrein.server.protocols.agui_events import Narrator
from longrein.server.protocols.attended import Attended, Begin, reviews_answer, untrusted
from longrein.server.refusals import Refusal
from longrein.server.service import Service
from longrein.server.streams import HEARTBEAT, EventStream
from longrein.threads.reading import Reading
from longrein.threads.turn import Turn

_ABANDONED = "the user abandoned it"
_encode = EventEncoder().encode


class Verdict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt `editedArgs` is refused: ignoring it would run the call unedited."""

    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str = ""


async def answer(service: Service, caller: Caller, request: Request) -> Response:
    try:
        asked = ag.RunAgentInput.model_validate_json(await body_of(request))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise UsageError(f"The request is not a RunAgentInput: {where:.100}: {first['msg']:.200}") from None
    name = request.path_params.get("runner")
    runner = await service.runner_for(caller, name and unquote(name), asked.thread_id)
    service.check_open()
    service.runs.check(caller.user)
    return EventStream(service, caller.user, _chunks(service, caller, runner, asked))


async def _chunks(
    service: Service, caller: Caller, runner: Runner[Any], asked: ag.RunAgentInput
) -> AsyncGenerator[bytes]:
    narrator = Narrator(asked, reviews_answer(runner), may_edit="edit" in caller.can)

    def told() -> bytes:
        return "".join(map(_encode, narrator.take())).encode() or HEARTBEAT

    try:
        async with Attended(service, await _intent(service, caller, runner, asked)) as attended:
            async for events in attended.batches():
                for event in events:
                    narrator.hear(event)
                yield told()
            narrator.finish(await attended.result())
    except Exception as error:
        refusal = Refusal.of(error)
        narrator.fail(refusal.message, refusal.kind)
    yield told()


async def _intent(service: Service, caller: Caller, runner: Runner[Any], asked: ag.RunAgentInput) -> Begin:
    thread, said = asked.thread_id, [message for message in asked.messages if not message.subagent_run_id]
    last = said[-1] if said and said[-1].role == "user" else None
    if entries := asked.resume:
        resolves = any(entry.status == "resolved" for entry in entries)
        turn = await _turn(caller, runner, thread)
        current = _answered(turn, entries)
        if resolves and (current or "approve" in caller.can):
            caller.require("approve")
            return partial(service.resume, caller, runner, thread, **_decisions(turn, entries))
        if current:
            caller.require("cancel")
            await runner.cancel(thread, _ABANDONED, user=caller.user)
        if resolves or last is None:
            return partial(service.recover, caller.user, runner, thread)  # which only tells what came of the run
    if last is None:
        raise UsageError("messages must end with the user's message, unless resume answers interrupts.")
    found = await service.look_up(thread, caller.user)
    if found and found[1].status == "paused":
        waiting = ", ".join(item.id for item in (await runner.status(thread)).pending)
        raise Refusal(409, f"The thread has open interrupts, which resume must answer: {waiting}.", "Paused")
    roles = "system", "developer", "user", "assistant"
    history = None if found else untrusted((it.role, _content(it.content)) for it in said[:-1] if it.role in roles)
    options: RunOptions = {"thread": thread, "history": history, "user": caller.user, "if_busy": "refuse"}
    return partial(service.start, caller, runner, _content(last.content), **options)


async def _turn(caller: Caller, runner: Runner[Any], thread: str) -> Turn:
    await (reading := Reading(runner.store, thread)).refresh(caller.user)
    if reading.existing.runner != runner.name:
        raise Refusal(409, f"The run on thread {thread!r} is {reading.existing.runner!r}'s. Resume it there.")
    return reading.transcript.turns[-1]


def _answered(turn: Turn, entries: list[ag.ResumeEntry]) -> bool:
    """Whether these answer the open interrupts, and not earlier ones."""
    pending, answered = [item.id for item in turn.pending], {entry.interrupt_id for entry in entries}
    current = not answered.isdisjoint(pending)
    if len(answered) < len(entries) or (current and not answered.issuperset(pending)):
        raise UsageError(f"resume must answer each open interrupt once: {', '.join(pending)}.")
    return current


def _decisions(turn: Turn, entries: list[ag.ResumeEntry]) -> dict[str, Any]:
    approve, deny, edit, answers, pending = [], {}, {}, {}, {item.id for item in turn.pending}
    for entry in (entry for entry in entries if entry.status == "resolved" or entry.interrupt_id in pending):
        id, verdict = entry.interrupt_id, Verdict(False, reason=_ABANDONED)
        if entry.status == "resolved":
            if id in turn.asked and turn.asked[id].point == "interrupt":
                answers[id] = entry.payload
                continue
            try:
                verdict = msgspec.convert(entry.payload, Verdict)
            except ValueError as error:
                raise UsageError(
                    f"The payload for {id!r:.80} does not fit its responseSchema: {error!s:.200}"
                ) from None
        if not verdict.approved:
            deny[id] = verdict.reason
        elif verdict.edited_args is None:
            approve.append(id)
        else:
            edit[id] = verdict.edited_args
    return {"approve": approve, "deny": deny, "edit": edit, "answer": answers}


def _content(content: Any) -> Content:
    return tuple(map(_part, content)) if isinstance(content, list) else content or ""


def _part(part: ag.ContentPart) -> str | Image:
    if isinstance(part, ag.TextPart):
        return part.text
    if isinstance(part, ag.ImagePart) and isinstance(source := part.source, ag.DataSource):
        return Image(f"data:{source.mime_type};base64,{source.value}")
    if isinstance(part, ag.ImagePart) and isinstance(part.source, ag.UrlSource):
        return Image(part.source.value)
    raise UsageError(f"A message can hold text, and images as data or URLs, but not this {part.type}.")
