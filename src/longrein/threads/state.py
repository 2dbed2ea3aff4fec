"""Where a thread stands."""

from typing import Self

import msgspec

from longrein.messages import Pending, Usage
from longrein.plans import MemberState, Plan
from longrein.threads.reading import Reading
from longrein.threads.store import ThreadInfo


class ThreadState(ThreadInfo, frozen=True):
    """A thread's info, with what its journal says of the newest run."""

    steps: int = 0
    usage: Usage = Usage()
    #: Why it failed or was cancelled.
    reason: str = ""
    pending: tuple[Pending, ...] = ()
    #: For a team. After a crash, a member that was running still reads so.
    plan: Plan | None = None
    members: dict[str, MemberState] = msgspec.field(default_factory=dict)

    @classmethod
    def of(cls, reading: Reading) -> Self:
        info, turn = reading.existing, reading.transcript.turns[-1]
        reason = turn.cancel.reason if turn.cancel else turn.end.error if turn.end else ""
        known = msgspec.structs.asdict(info)
        return cls(
            **known,
            steps=turn.steps,
            usage=turn.spend().usage,
            reason=reason,
            pending=turn.pending,
            plan=turn.plan,
            members=dict(turn.members),
        )
