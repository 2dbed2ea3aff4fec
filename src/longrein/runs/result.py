"""What a run comes to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, Self

from typing_extensions import TypeVar

from longrein import errors
from longrein.errors import LongreinError, NotCompleted, Paused
from longrein.events import RunEnded
from longrein.messages import AssistantMessage, Message, Pending, Usage
from longrein.threads.transcript import Transcript
from longrein.threads.turn import Turn

Output = TypeVar("Output", default=str)


def ending(error: BaseException) -> RunEnded:
    if isinstance(error, LongreinError):
        return RunEnded("failed", error=error.message, category=error.category, error_type=type(error).__name__)
    return RunEnded("failed", error=f"{type(error).__name__}: {error}", category="other")


def _error_of(turn: Turn) -> LongreinError:
    """The error of a run that failed in another process, as far as its journal tells."""
    assert turn.end
    kind = getattr(errors, turn.end.error_type, None)
    if kind is errors.TeamError:
        return errors.TeamError(turn.end.error, members=dict(turn.members))
    if isinstance(kind, type) and issubclass(kind, LongreinError):
        return kind(turn.end.error)
    return NotCompleted(f"The run failed: {turn.end.error}")


@dataclass(repr=False, eq=False)
class Result(Generic[Output]):
    """What a run came to. A run that fails raises instead."""

    status: Literal["completed", "cancelled", "paused"]
    thread: str
    #: The answer or, after a cancel, what the model had written of its last reply.
    text: str
    #: The thread's whole history, up to the end of this run.
    messages: list[Message]
    #: With that of every run that it delegated to.
    usage: Usage
    #: Why it was cancelled.
    reason: str
    #: What a paused run waits for.
    pending: tuple[Pending, ...]
    #: For a team, the output of each member that completed, by id.
    outputs: dict[str, str]
    _first: int
    _parse: Callable[[str], Output]

    @classmethod
    def of(cls, thread: str, transcript: Transcript, turn: Turn, parse: Callable[[str], Output]) -> Self:
        status = turn.end.status if turn.end else "cancelled"
        if status == "failed":
            raise _error_of(turn)
        messages = transcript.history() if turn.last is None else transcript.messages[: turn.last]
        text = ""
        for message in reversed(messages[turn.prompt :]):
            if isinstance(message, AssistantMessage):
                text = message.text
                break
        reason = turn.cancel.reason if turn.cancel else ""
        usage = turn.spend().usage if turn.children else turn.usage
        outputs = {id: state.output for id, state in turn.members.items() if state.output} if turn.members else {}
        return cls(status, thread, text, messages, usage, reason, turn.pending, outputs, turn.prompt, parse)

    @classmethod
    def never_started(cls, thread: str, reason: str, parse: Callable[[str], Output]) -> Self:
        return cls("cancelled", thread, "", [], Usage(), reason, (), {}, 0, parse)

    @cached_property
    def output(self) -> Output:
        """The answer as text, or as an instance of `output=`. Raises unless the run completed."""
        if self.status == "paused":
            what = ", ".join(item.name or item.point for item in self.pending)
            message = f"Thread {self.thread!r} is paused, waiting on: {what}. Resume it with a decision."
            raise Paused(message, thread=self.thread, pending=self.pending)
        if self.status == "cancelled":
            raise NotCompleted(f"The run was cancelled, so it has no output. {self.reason}".strip())
        return self._parse(self.text)

    @property
    def new_messages(self) -> list[Message]:
        """The messages from this run's prompt on."""
        return self.messages[self._first :]

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, thread={self.thread!r}, text={self.text!r})"
