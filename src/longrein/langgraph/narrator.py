"""Tells the journal what a graph's nodes and models do, in a form that is always a valid history.

A graph may run models side by side, inside tools, or for an answer that it throws away, and a history is one line. So
one model at a time has the floor. Its text streams as the run's, and its reply joins the history once the graph is seen
to use it. All other work is heard as an `Aside`, under the path of its node.
"""

import asyncio
import contextlib
import operator
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import msgspec
from langchain_core import messages as lc

from longrein.errors import LongreinError
from longrein.events import (
    Aside,
    Decision,
    Event,
    MessageAdded,
    NodeEnded,
    ReasoningDelta,
    Retry,
    StepStarted,
    TextDelta,
    ToolResult,
    ToolStarted,
)
from longrein.langgraph.memory import SAID, Memory
from longrein.langgraph.state import as_messages, mark, ours, result_for, written
from longrein.messages import AssistantMessage, ToolCall, Usage, UserMessage, new_id
from longrein.runs.execution import Execution
from longrein.threads.edits import DEFAULT_GRACE


class Speech(msgspec.Struct):
    """One request to a model."""

    within: tuple[str, ...]
    task: str
    provider: str
    model: str
    began: float
    #: Whether the graph tagged it `nostream`.
    quiet: bool = False
    streamed: bool = False
    message: lc.BaseMessage | None = None


class Narrator:
    """Its methods run on the run's loop. Other threads reach them through `post`."""

    def __init__(self, run: Execution, memory: Memory) -> None:
        self.run, self.journal, self.transcript, self.memory = run, run.journal, run.transcript, memory
        self.closed = False
        self._thread = threading.get_ident()
        self._floor: Speech | None = None
        # The messages in the outermost state, and their ids or identities.
        self._held: list[Any] | None = None
        self._known: set[object] = set()
        # The history's open calls, and the same by both of their ids.
        self._indexed: tuple[tuple[ToolCall, ...], dict[str, list[ToolCall]]] = (), {}
        self._newest: Event | None = None
        memory.on_change = lambda: self.post(self.save)

    def post(self, work: Callable[..., None], *args: Any) -> None:
        if self.closed:
            return
        if threading.get_ident() != self._thread:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.run.loop.call_soon_threadsafe(self.post, work, *args)
            return
        try:
            work(*args)
        except Exception as error:  # in a callback it would be logged and lost
            self.run.stop("", 0, error)

    def save(self) -> None:
        for entry in self.memory.take():
            self.journal.add(entry)

    @property
    def behind(self) -> bool:
        """Whether listeners have yet to hear a reply, which they do once it is written."""
        return self._newest is not None and not self._newest.seq

    def tell(self, event: Event) -> None:
        """At once, unless that would put it before a reply."""
        (self.journal.add if self.behind else self.journal.note)(event)

    def close(self) -> None:
        if self._floor and self._floor.message:
            self._tell_aside(self._floor)  # its text stays as the unfinished reply
        self.save()
        self.closed = True

    def refuse(self, error: LongreinError) -> None:
        """Fails the run, whatever the graph's own retries and fallbacks make of the error."""
        self.post(self.run.stop, "", DEFAULT_GRACE, error)
        raise error

    def check_open(self) -> None:
        """Stops a blocking node that outlived its run."""
        if self.closed:
            raise asyncio.CancelledError

    def check_budgets(self, for_model: bool) -> None:
        try:
            self.run.check_budgets(for_model)
        except LongreinError as error:
            self.refuse(error)

    # Models.

    def model_started(self, speech: Speech, nested: bool) -> None:
        if not nested and (not self._floor or self._floor.message):
            self.clear_floor()
        if not (nested or self._floor or self.transcript.calls):
            self._floor = speech
            self.journal.note(StepStarted(self.run.turn.steps + 1))
        else:
            self.journal.note(Aside(speech.within, StepStarted(self.run.turn.steps + 1)))

    def model_spoke(self, speech: Speech, text: str, reasoning: str) -> None:
        speech.streamed = True
        if reasoning:
            self._stream(speech, ReasoningDelta, reasoning)
        if text:
            self._stream(speech, TextDelta, text)

    def _stream(self, speech: Speech, kind: type[TextDelta | ReasoningDelta], text: str) -> None:
        if speech is self._floor:
            self.journal.stream(kind, (text,))
        else:
            self.run.publish([kind(text, path=self.run.path + speech.within, thread=self.run.thread)])

    def model_ended(self, speech: Speech, message: lc.BaseMessage | None) -> None:
        self.run.record("models", speech.model, perf_counter() - speech.began, message is None)
        speech.message = message
        if speech is not self._floor and message:
            self._tell_aside(speech)
        elif speech is self._floor and not message:
            self._floor = None  # its text stays, unless the graph tries again

    def clear_floor(self) -> None:
        """Voids the text of a reply that failed, or that the graph did not use."""
        speech, self._floor = self._floor, None
        if self.transcript.text or self.transcript.reasoning:
            self.journal.note(Retry("The graph did not add this reply to its messages."))
        if speech and speech.message:
            self._tell_aside(speech)

    def _tell_aside(self, speech: Speech) -> None:
        assert speech.message
        if isinstance(reply := ours(speech.message), AssistantMessage):
            self._bill(speech, reply.usage)
            self.journal.note(Aside(speech.within, Decision(reply, streamed=speech.streamed or speech.quiet)))

    def _bill(self, speech: Speech, usage: Usage) -> None:
        for runner in self.run.lineage:
            runner.metrics.bill(speech.provider, speech.model, usage)

    # The history.

    def node_ended(self, node: str, task: str, output: Any) -> None:
        if (speech := self._floor) and speech.message and speech.task == task:
            wanted = mark(speech.message)
            for message in written(output):
                if isinstance(message, lc.AIMessage) and mark(message) == wanted:
                    self._add(message)
        self.tell(NodeEnded(node))

    def forget_state(self) -> None:
        self._held = None

    def answer(self, text: str) -> None:
        """Adds an answer that is not the history's last reply: the graph made it, or keeps no messages."""
        self._add(lc.AIMessage(text, id=new_id()))

    def state_is(self, messages: list[Any]) -> None:
        """Adds what is new in the outermost graph's messages since the last call."""
        held, known, self._held = self._held, self._known, messages[:]
        if held is not None and len(held) <= len(messages) and all(map(operator.is_, held, messages)):
            new = [item for item in messages[len(held) :] if _identity(item) not in known]
            known.update(map(_identity, new))
        else:
            new = [] if held is None else [item for item in messages if _identity(item) not in known]
            self._known = set(map(_identity, messages))
        for message in as_messages(new):
            self._add(message)

    def open_call(self, id: str, name: str = "") -> list[ToolCall]:
        """The calls in the history that have this id from their provider, and no result yet."""
        speech = self._floor
        if speech and isinstance(speech.message, lc.AIMessage) and id in (c["id"] for c in speech.message.tool_calls):
            self._add(speech.message)
        return [call for call in self._unanswered(id) if name in ("", call.name)]

    def placed(self, event: ToolStarted | ToolResult, call: ToolCall, within: tuple[str, ...]) -> Any:
        """The event as the journal can take it."""
        return event if self._unanswered(call.id) else Aside(within, event)

    def _unanswered(self, id: str) -> list[ToolCall]:
        calls, index = self._indexed
        if calls is not self.transcript.calls:
            self._indexed = calls, index = self.transcript.calls, {}
            for call in calls:
                for each in {call.id, call.provider_id or call.id}:
                    index.setdefault(each, []).append(call)
        return [call for call in index.get(id, ()) if call.id not in self.transcript.results]

    def _add(self, theirs: lc.BaseMessage) -> None:
        if isinstance(theirs, lc.ToolMessage):
            for call in self.open_call(theirs.tool_call_id)[:1]:
                self.journal.add(ToolResult(result_for(call, theirs)))
            return
        earlier = self.memory.get(key := SAID + mark(theirs))
        if earlier is not None and (theirs.id or earlier == len(self.transcript.messages) - 1):
            return
        if isinstance(message := ours(theirs), AssistantMessage):
            self._add_reply(theirs, message)
        elif isinstance(message, UserMessage) and (message.text or message.images):
            self.clear_floor()
            self.journal.add(MessageAdded(message))
        else:
            return
        self.memory.set(key, len(self.transcript.messages) - 1)

    def _add_reply(self, theirs: lc.BaseMessage, reply: AssistantMessage) -> None:
        speech = self._floor
        if speech and speech.message and (mark(speech.message) == mark(theirs) or speech.message.text == reply.text):
            self._floor = None
            if speech.message is not theirs:
                reply = reply.replace(usage=getattr(ours(speech.message), "usage", Usage()))
            self._bill(speech, reply.usage)
        else:
            self.clear_floor()
            reply = reply.replace(usage=Usage())  # it was counted when a model gave it, if one did
        self.journal.add_reply(reply)
        self._newest = self.transcript.newest


def _identity(item: Any) -> object:
    return getattr(item, "id", None) or id(item)
