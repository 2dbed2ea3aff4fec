"""What happens in a run. Listeners hear these, and a thread's journal is a list of them."""

from typing import Any, ClassVar, Literal

import msgspec

from longrein import _json
from longrein.messages import AssistantMessage, Message, Pending, Spend, ToolCall, ToolMessage, Usage, UserMessage
from longrein.plans import MemberState, Plan


class _Event(msgspec.Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, tag_field="type", gc=False):
    #: The names of the runners from the outermost down to the one that emitted this.
    path: tuple[str, ...] = ()
    thread: str = ""
    #: Its place in the thread's journal, from 1. It is 0 on an event that is heard before it is written.
    seq: int = 0
    #: Seconds since the epoch. It is 0 on a live delta.
    at: float = 0.0

    def to_json(self) -> str:
        return _json.encode(self).decode()


class RunStarted(_Event, tag="run_start"):
    """A run begins, and adds its prompt to the thread."""

    type: ClassVar[Literal["run_start"]] = "run_start"
    run: str
    #: What the run adds to the thread. The prompt is last.
    messages: tuple[Message, ...]
    #: Digests of `key=` and of the input that came with it.
    key: str = ""
    fingerprint: str = ""
    had_context: bool = False


class RunResumed(_Event, tag="run_resume"):
    """A run goes on after a crash, a failure, a cancel or a pause."""

    type: ClassVar[Literal["run_resume"]] = "run_resume"
    run: str
    #: A worker took the run from the queue, so nothing had gone wrong.
    queued: bool = False


class StepStarted(_Event, tag="step_start"):
    """The model is about to be asked. Steps count from 1 in each run."""

    type: ClassVar[Literal["step_start"]] = "step_start"
    step: int


class TextDelta(_Event, tag="text"):
    """A piece of the reply's text."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


class ReasoningDelta(_Event, tag="reasoning"):
    """A piece of the model's reasoning."""

    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str


class Decision(_Event, tag="decision"):
    """The model's whole reply in one step."""

    type: ClassVar[Literal["decision"]] = "decision"
    message: AssistantMessage
    #: US dollars, counted only under a cost limit.
    cost: float = 0.0
    #: Whether the entries before it hold its text and reasoning, which are then not stored again.
    streamed: bool = False

    @property
    def thought(self) -> str:
        return self.message.reasoning

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return self.message.calls

    @property
    def answer(self) -> str | None:
        """Its text, if it is whole and has no calls."""
        return None if self.message.calls or self.message.finish != "stop" else self.message.text


class IntermediateAnswer(_Event, tag="intermediate_answer"):
    """Text that came with calls. It follows its Decision, and is not stored apart from it."""

    type: ClassVar[Literal["intermediate_answer"]] = "intermediate_answer"
    text: str


class ToolStarted(_Event, tag="tool_start"):
    """The start of a call is durable, and its tool runs."""

    type: ClassVar[Literal["tool_start"]] = "tool_start"
    call: ToolCall


class ToolResult(_Event, tag="tool_result"):
    """A call's result is durable."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    message: ToolMessage


class Retry(_Event, tag="retry"):
    """Something is tried again: the call `call_id`, or else the model, whose deltas in this step are now void."""

    type: ClassVar[Literal["retry"]] = "retry"
    reason: str
    attempt: int = 1
    delay: float = 0.0
    category: str = ""
    call_id: str = ""


class MessageAdded(_Event, tag="message"):
    """A steering message, or a notice from Longrein to the model."""

    type: ClassVar[Literal["message"]] = "message"
    message: UserMessage


class Compacted(_Event, tag="compacted"):
    """From here on the model sees `summary`, if any, in place of the thread's first `cut` messages."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    cut: int
    summary: str = ""
    usage: Usage = Usage()
    cost: float = 0.0


class ToolsFound(_Event, tag="tools_found"):
    """A search made these tools callable on this thread."""

    type: ClassVar[Literal["tools_found"]] = "tools_found"
    names: tuple[str, ...]


class Held(_Event, tag="pending"):
    """A call needs approval, or a pausing breakpoint was hit."""

    type: ClassVar[Literal["pending"]] = "pending"
    pending: Pending


class Decided(_Event, tag="decided"):
    """Someone approved, edited or denied what was pending."""

    type: ClassVar[Literal["decided"]] = "decided"
    #: That of the Pending.
    id: str
    approved: bool
    by: str
    reason: str = ""
    #: The arguments as JSON, or the text, that replace those of the Pending.
    edit: str | None = None


class Cancelled(_Event, tag="cancelled"):
    """The run was asked to stop. Its end follows."""

    type: ClassVar[Literal["cancelled"]] = "cancelled"
    reason: str = ""
    #: It stopped only because the run that it works for did.
    inherited: bool = False


Ending = Literal["completed", "cancelled", "paused", "failed"]


class ChildStarted(_Event, tag="child_start"):
    """A run starts or resumes on the child thread `f"{thread}/{child}"`."""

    type: ClassVar[Literal["child_start"]] = "child_start"
    child: str
    #: Its name in paths.
    runner: str
    #: The length of that thread's journal before now.
    after: int = 0


class ChildEnded(_Event, tag="child_end"):
    """The run on a child thread ended or paused."""

    type: ClassVar[Literal["child_end"]] = "child_end"
    child: str
    status: Ending
    #: All that the child has used, over all of its resumes.
    spend: Spend
    #: What it paused on, which can be decided on from now.
    pending: tuple[Pending, ...] = ()


class Planned(_Event, tag="plan"):
    """A team has its plan."""

    type: ClassVar[Literal["plan"]] = "plan"
    plan: Plan
    #: The members whose places ready-made runners take.
    ready_made: tuple[str, ...] = ()


class MemberChanged(_Event, tag="member"):
    """A member's state changed."""

    type: ClassVar[Literal["member"]] = "member"
    member: str
    state: MemberState


class NodeStarted(_Event, tag="node_start"):
    """A graph's node begins."""

    type: ClassVar[Literal["node_start"]] = "node_start"
    #: The node's name, after those of the nodes that it runs inside: "research/tools".
    node: str


class NodeEnded(_Event, tag="node_end"):
    """A graph's node returned."""

    type: ClassVar[Literal["node_end"]] = "node_end"
    node: str


class Aside(_Event, tag="aside"):
    """Work that is no part of the history. Listeners hear only `event`, with `within` added to its path."""

    type: ClassVar[Literal["aside"]] = "aside"
    within: tuple[str, ...]
    event: StepStarted | Decision | ToolStarted | ToolResult


class Saved(_Event, tag="saved"):
    """What a runner keeps beside the history, such as a change to a graph's state. Listeners never hear it."""

    type: ClassVar[Literal["saved"]] = "saved"
    key: str
    value: Any = None


class Forked(_Event, tag="fork"):
    """The entries before this one are copies of those of thread `source`."""

    type: ClassVar[Literal["fork"]] = "fork"
    source: str


class RunReleased(_Event, tag="run_release"):
    """The process let go of the run without ending it."""

    type: ClassVar[Literal["run_release"]] = "run_release"
    reason: str = ""


class RunEnded(_Event, tag="run_end"):
    """The last entry of a run, until it is resumed."""

    type: ClassVar[Literal["run_end"]] = "run_end"
    status: Ending
    #: The answer, where it is not the model's last reply.
    answer: str | None = None
    error: str = ""
    category: str = ""
    #: The name of the error's class, if it is one of Longrein's.
    error_type: str = ""
    pending: tuple[Pending, ...] = ()


#: Any event. `type` tells them apart.
Event = (
    RunStarted
    | RunResumed
    | StepStarted
    | TextDelta
    | ReasoningDelta
    | Decision
    | IntermediateAnswer
    | ToolStarted
    | ToolResult
    | Retry
    | MessageAdded
    | Compacted
    | ToolsFound
    | Held
    | Decided
    | ChildStarted
    | ChildEnded
    | Cancelled
    | Planned
    | MemberChanged
    | NodeStarted
    | NodeEnded
    | Aside
    | Saved
    | Forked
    | RunReleased
    | RunEnded
)


def as_heard(entry: Event, path: tuple[str, ...], thread: str) -> list[Event]:
    """The events that a listener gets for one journal entry. A reply that came whole is heard as one delta."""
    if type(entry) is Saved:
        return []
    if type(entry) is Aside:
        entry.event.seq, entry.event.at = entry.seq, entry.at
        return as_heard(entry.event, path + entry.within, thread)
    entry.path, entry.thread = path, thread
    if type(entry) is not Decision:
        return [entry]
    reply, events = entry.message, list[Event]()
    where: dict[str, Any] = {"path": path, "thread": thread, "seq": entry.seq, "at": entry.at}
    if reply.reasoning and not entry.streamed:
        events.append(ReasoningDelta(reply.reasoning, **where))
    if reply.text and not entry.streamed:
        events.append(TextDelta(reply.text, **where))
    events.append(entry)
    if reply.calls and reply.text.strip():
        events.append(IntermediateAnswer(reply.text, **where))
    return events
