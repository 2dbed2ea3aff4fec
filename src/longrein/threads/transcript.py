"""Reads any prefix of a journal as a history that every provider accepts.

A cancel, a failure and a crash are one case here: a run that stopped with a reply or some calls unfinished. They stay
open for a resume, and are closed when the history is shown or the next run starts.
"""

from collections.abc import Callable, Iterable
from typing import Any

from longrein import _json
from longrein.errors import StoreError, UsageError
from longrein.events import (
    Aside,
    Cancelled,
    ChildEnded,
    ChildStarted,
    Compacted,
    Decided,
    Decision,
    Event,
    Forked,
    Held,
    MemberChanged,
    MessageAdded,
    Planned,
    ReasoningDelta,
    Retry,
    RunEnded,
    RunReleased,
    RunResumed,
    RunStarted,
    Saved,
    StepStarted,
    TextDelta,
    ToolResult,
    ToolsFound,
    ToolStarted,
)
from longrein.messages import AssistantMessage, Message, Spend, SystemMessage, ToolCall, ToolMessage, UserMessage
from longrein.plans import MemberState
from longrein.threads.encoding import ENTRY
from longrein.threads.turn import Turn

NOT_STARTED = "Not started: the run stopped before this call, so it had no effect."
INTERRUPTED = "Interrupted, outcome unknown: this call started, and may or may not have taken effect."

MOST_FOUND = 80
_BOOKKEEPING = frozenset([Cancelled, RunEnded, RunReleased, RunResumed, Forked, Saved])


def notice(text: str) -> UserMessage:
    return UserMessage(f"[{text}]", notice=True)


def denial(call: ToolCall, decision: Decided) -> ToolMessage:
    reason = f" Reason: {decision.reason}" if decision.reason else ""
    return ToolMessage(f"Denied: this call was not approved, so it did not run.{reason}", call.id, call.name, "denied")


def read_entry(body: bytes, seq: int, text: list[str], reasoning: list[str]) -> Event:
    """`text` and `reasoning` are the deltas before it, which a streamed reply does not store again."""
    try:
        event = _json.decode(body, ENTRY)
    except ValueError as error:
        raise StoreError(f"Entry {seq} of the thread is damaged, or from a newer Longrein: {error}") from None
    if type(event) is Decision and event.streamed:
        event.message = event.message.replace(text="".join(text), reasoning="".join(reasoning))
    event.seq = seq
    return event


class Transcript:
    def __init__(self) -> None:
        self.length = 0
        #: The entry that last set the thread running after an end, or with a new message.
        self.began = 0
        #: The last thing that the run did, as against stopping or resuming.
        self.newest: Event | None = None
        self.turns: list[Turn] = []
        self.keyed: dict[str, Turn] = {}
        #: The settled history. Once `freeze` has shared the list, it only grows: an edit makes a new one.
        self.messages: list[Message] = []
        self._frozen = False
        self._window: list[Message] | None = None  # after a cut, once it has been asked for
        #: Where models keep their encoding of the window.
        self.memo: dict[Any, Any] = {}
        self.compacted: Compacted | None = None
        #: The newest reply's calls, until all of them have results.
        self.calls: tuple[ToolCall, ...] = ()
        self._unanswered: set[str] = set()
        self.started: dict[str, ToolCall] = {}
        self.results: dict[str, ToolMessage] = {}
        #: The tools that searches found, oldest first.
        self.found: dict[str, None] = {}
        #: The deltas of a reply that is not complete.
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.saved: list[Saved] = []

    def load(self, entries: Iterable[bytes]) -> list[Event]:
        """Reads the next stored entries."""
        events = []
        for body in entries:
            event = read_entry(body, self.length + 1, self.text, self.reasoning)
            self.length += 1
            self.apply(event)
            events.append(event)
        return events

    def apply(self, event: Event) -> None:
        if type(event) not in _BOOKKEEPING:
            self.newest = event
        if type(event) is TextDelta:
            self.text.append(event.text)
        elif type(event) is StepStarted:
            self.turns[-1].steps = event.step
        elif type(event) is Decision:
            turn = self.turns[-1]
            turn.usage += event.message.usage
            turn.cost += event.cost
            turn.replies += 1
            turn.tool_calls += len(event.message.calls)
            self.text, self.reasoning = [], []
            self._add(event.message)
        elif type(event) is ToolStarted:
            self.started[event.call.id] = event.call
        elif type(event) is ToolResult or type(event) is MessageAdded:
            self._add(event.message)
        elif type(event) is RunStarted:
            self._start(event)
        elif type(event) is RunEnded:
            self._end(event)
        elif type(event) is ReasoningDelta:
            self.reasoning.append(event.text)
        elif type(event) is Retry and not event.call_id:
            self.text, self.reasoning = [], []
        elif type(event) is Cancelled:
            self.turns[-1].cancel = event
        elif type(event) is RunResumed:
            if self.turns[-1].end:
                self.began = event.seq
            self.turns[-1].end = self.turns[-1].cancel = None
        elif type(event) is Compacted:
            self.turns[-1].usage += event.usage
            self.turns[-1].cost += event.cost
            self.compacted, self._window, self.memo = event, None, {}
        elif type(event) is ToolsFound:
            self.found = dict.fromkeys(list(dict.fromkeys([*self.found, *event.names]))[-MOST_FOUND:])
        elif type(event) is Held:
            self.turns[-1].ask(event.pending)
        elif type(event) is Decided:
            self._decide(event)
        elif type(event) is Forked:
            self._revoke_approvals()
        elif type(event) is ChildStarted:
            self.turns[-1].children.setdefault(event.child, Spend())
        elif type(event) is ChildEnded:
            self.turns[-1].book(event.child, event.spend)
            self.turns[-1].ask(*event.pending)
        elif type(event) is Planned:
            turn = self.turns[-1]
            turn.plan, turn.planned_after = event.plan, turn.replies
            turn.ready_made, turn.members = event.ready_made, {m.id: MemberState() for m in event.plan.members}
        elif type(event) is MemberChanged:
            self.turns[-1].members[event.member] = event.state
        elif type(event) is Saved:
            self.saved.append(event)
        elif type(event) is Aside and type(event.event) is Decision:
            self.turns[-1].usage += event.event.message.usage
            self.turns[-1].tool_calls += len(event.event.calls)
        elif type(event) is Aside and type(event.event) is StepStarted:
            self.turns[-1].steps = event.event.step

    @property
    def reply(self) -> AssistantMessage | None:
        """The newest message, if it is the model's."""
        newest = self.messages[-1]
        return newest if isinstance(newest, AssistantMessage) else None

    def history(self, *, live: bool = False) -> list[Message]:
        """The whole history, with what is unfinished closed. For a `live` run, nothing is said of a stop."""
        return self.messages + self._unfinished() + ([] if live else self._word_of_stop())

    def freeze(self) -> Callable[[], list[Message]]:
        """The live history as it is now, for the price of a copy only if it is asked for."""
        messages, count, unfinished, self._frozen = self.messages, len(self.messages), self._unfinished(), True
        return lambda: messages[:count] + unfinished

    def _end(self, event: RunEnded) -> None:
        turn = self.turns[-1]
        turn.end = event
        if event.pending:
            turn.ask(*event.pending)
        if event.answer is not None and self.reply and not self.calls:
            self._rewrite(-1, event.answer)
        elif event.answer is not None:
            self._add(AssistantMessage(event.answer))

    def _decide(self, event: Decided) -> None:
        turn = self.turns[-1]
        turn.decided[event.id] = event
        held = turn.asked[event.id]
        if event.edit is None or held.via:
            return
        if held.point == "run_start":
            self._rewrite(turn.prompt, event.edit)
        elif held.point == "before_model" or (held.point == "after_model" and self.reply):
            self._rewrite(-1, event.edit)
        elif held.point == "after_model":  # its calls were all refused, so their results follow it
            self._rewrite(max(at for at, each in enumerate(self.messages) if each.role == "assistant"), event.edit)
        elif held.point == "after_tool" and held.call and held.call.id in self.results:
            self.results[held.call.id] = self.results[held.call.id].with_text(event.edit)
        elif held.point == "after_tool" and held.call:
            ids = [getattr(message, "call_id", None) for message in self.messages]
            self._rewrite(ids.index(held.call.id), event.edit)

    def _revoke_approvals(self) -> None:
        """An approval is for one run of a call, which the original thread has had or will have."""
        turn = self.turns[-1]
        unstarted = {call.id for call in self.calls} - self.started.keys() - self.results.keys()
        latest = {held.call.id: held for held in turn.asked.values() if held.call and held.point == "approval"}
        for call_id, held in latest.items():
            if (held.via or call_id in unstarted) and held.id in turn.decided and turn.decided[held.id].approved:
                del turn.decided[held.id]

    def _rewrite(self, index: int, text: str) -> None:
        if index != -1 or not self.reply:  # no request has had the newest reply in it
            self.memo = {}
        if self._frozen:
            self.messages, self._frozen = self.messages[:], False
        self.messages[index], self._window = self.messages[index].with_text(text), None

    def _add(self, message: Message) -> None:
        if not isinstance(message, ToolMessage):
            self._close_calls()
            self._settle([message])
            if isinstance(message, AssistantMessage):
                self.calls, self._unanswered = message.calls, {call.id for call in message.calls}
        elif not self.calls or message.call_id not in self._unanswered:
            raise UsageError(f"The tool result for {message.call_id!r} does not follow a call with that id.")
        else:
            self._unanswered.remove(message.call_id)
            self.results[message.call_id] = message
            if len(self.results) == len(self.calls):
                self._close_calls()

    def _settle(self, messages: list[Message]) -> None:
        self.messages += messages
        if self._window:
            self._window += messages

    def _close_calls(self) -> None:
        if self.calls:
            self._settle(self._results())
            self.calls, self.started, self.results = (), {}, {}

    def _results(self) -> list[Message]:
        return [self.results.get(call.id) or self._missing_result(call) for call in self.calls]

    def _missing_result(self, call: ToolCall) -> ToolMessage:
        if call.id in self.started:
            return ToolMessage(INTERRUPTED, call.id, call.name, "unknown")
        if self.turns and (decision := self.turns[-1].verdict_on(call.id)) and not decision.approved:
            return denial(call, decision)
        return ToolMessage(NOT_STARTED, call.id, call.name, "not_started")

    def _unfinished(self) -> list[Message]:
        if self.text:
            return [AssistantMessage("".join(self.text), "".join(self.reasoning), finish="interrupted")]
        return self._results()

    def _word_of_stop(self) -> list[Message]:
        if not self.turns:
            return []
        turn = self.turns[-1]
        if turn.cancel:
            reason = f" Reason: {turn.cancel.reason}" if turn.cancel.reason else ""
            return [notice(f"The run was cancelled at this point.{reason}")]
        if turn.end is None:
            return [notice("The run was interrupted at this point.")]
        if turn.end.status == "failed" and (self.text or self.calls):
            return [notice("The run failed at this point.")]
        return []

    def _start(self, event: RunStarted) -> None:
        if self.turns:
            self._settle(self._unfinished() + self._word_of_stop())
            self.calls, self.started, self.results, self.text, self.reasoning = (), {}, {}, [], []
            self.turns[-1].last = len(self.messages)
        for message in event.messages:
            self.started = {call.id: call for call in self.calls}  # for all we know, a given history's calls ran
            self._add(message)
        self.began = event.seq
        self.turns.append(turn := Turn(event, len(self.messages) - 1))
        if event.key:
            self.keyed[event.key] = turn

    @property
    def window(self) -> list[Message]:
        """What the model sees. System messages, and the prompt of a run that a cut falls in, outlive the cut."""
        if not self._window and (compacted := self.compacted) and compacted.cut:
            cut, summary = compacted.cut, compacted.summary
            kept: list[Message] = [message for message in self.messages[:cut] if isinstance(message, SystemMessage)]
            kept.append(
                notice(f"Summary of the earlier conversation:\n{summary}" if summary else "Earlier messages left out.")
            )
            kept += [self.messages[turn.prompt] for turn in self.turns if turn.prompt < cut < (turn.last or cut + 1)]
            self._window = kept + self.messages[cut:]
        return self._window or self.messages
