"""Threads as text for a person to read."""

from collections.abc import Iterable, Iterator

from longrein.cli.output import minute
from longrein.cli.tree import standing
from longrein.events import Event
from longrein.messages import Message, Pending
from longrein.runs.asking import describe
from longrein.threads.state import ThreadState

Row = tuple[str, str]  # who or what, and the text

_LABEL_WIDTH = 10


def pending_lines(pending: Iterable[Pending]) -> list[str]:
    return [f"  {item.id}  {describe(item)}" for item in pending]


def transcript(state: ThreadState, events: Iterable[Event]) -> str:
    """Later lines of a text are indented, so that none can pass for an entry or for the status."""
    width = len(str(state.length))
    indent = "\n" + " " * (width + _LABEL_WIDTH + 4)
    lines = []
    for seq, rows in _entries(events):
        for label, text in rows:
            lines.append(f"{seq:>{width}}  {label:<{_LABEL_WIDTH}}  {text}".rstrip().replace("\n", indent))
    return "\n".join([*lines, "", *_standing(state)])


def _standing(state: ThreadState) -> Iterator[str]:
    facts = {
        "thread": state.id,
        "parent": state.parent,
        "agent": state.runner,
        "user": state.user,
        "updated": minute(state.updated),
        "last run": f"steps {state.steps}, tokens {state.usage.input_tokens:,} in, {state.usage.output_tokens:,} out",
        "status": _with_reason(state.status, " ".join(state.reason.split())),
    }
    yield from (f"{name:<{_LABEL_WIDTH}}{value}" for name, value in facts.items() if value)
    if state.plan:
        yield from ("members", *(f"  {line}" for line in standing(state.plan, state.members)))
    if state.pending:
        yield from ("pending", *pending_lines(state.pending))


def _entries(events: Iterable[Event]) -> Iterator[tuple[int, Iterable[Row]]]:
    """Streamed text shows only where no whole reply followed it."""
    partial: list[str] = []
    last = 0
    for event in events:
        if event.type == "text":
            partial.append(event.text)
            last = event.seq
        elif event.type == "decision" or (event.type == "retry" and not event.call_id):
            partial = []
        elif partial and event.type in ("cancelled", "run_end", "run_start", "run_resume"):
            yield last, [("unfinished", "".join(partial))]
            partial = []
        yield event.seq, _event_rows(event)
    if partial:
        yield last, [("unfinished", "".join(partial))]


def _event_rows(event: Event) -> Iterator[Row]:
    if event.type == "run_start":
        for message in event.messages:
            yield from _message_rows(message)
    elif event.type == "decision" or event.type == "tool_result" or event.type == "message":
        yield from _message_rows(event.message)
    elif event.type == "tool_start":
        yield "started", f"{event.call.name} {event.call.arguments}"
    elif event.type == "pending":
        yield "pending", describe(event.pending)
    elif event.type == "decided":
        edit = "" if event.edit is None else f", edited to {event.edit}"
        yield "approved" if event.approved else "denied", _with_reason(f"{event.id} by {event.by}{edit}", event.reason)
    elif event.type == "child_start":
        yield "delegated", f"to {event.runner}, on thread {event.thread}/{event.child}"
    elif event.type == "plan":
        yield "plan", _with_reason(", ".join(member.id for member in event.plan.members), event.plan.summary)
    elif event.type == "member" and event.state.status != "running":  # "delegated" says that
        yield "member", _with_reason(f"{event.member} {event.state.status}", event.state.error or event.state.output)
    elif event.type == "retry":
        yield "retry", event.reason
    elif event.type == "compacted":
        yield "compacted", _with_reason(f"the first {event.cut} messages", event.summary)
    elif event.type == "run_resume" and not event.queued:
        yield "resumed", ""
    elif event.type == "cancelled":
        yield "cancel", event.reason
    elif event.type == "run_end":
        if event.answer is not None:
            yield "answer", event.answer
        yield "end", _with_reason(event.status, event.error)


def _message_rows(message: Message) -> Iterator[Row]:
    if message.role == "assistant":
        texts = ("thinking", message.reasoning), ("assistant", message.text), ("refusal", message.refusal)
        yield from ((label, text) for label, text in texts if text)
        yield from (("call", f"{call.name} {call.arguments}") for call in message.calls)
        return
    text = message.text + " [image]" * len(message.images)
    if message.role == "tool":
        yield "result", f"{message.name}{'' if message.outcome == 'ok' else f' ({message.outcome})'}: {text}"
    else:
        yield "notice" if message.role == "user" and message.notice else message.role, text


def _with_reason(what: str, reason: str) -> str:
    return f"{what}: {reason}" if reason else what
