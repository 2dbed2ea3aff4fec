"""One run as its thread's journal tells it, across all of its resumes."""

import msgspec

from longrein.events import Cancelled, Decided, RunEnded, RunStarted
from longrein.messages import Pending, Spend, Usage
from longrein.plans import MemberState, Plan


class Turn(msgspec.Struct, gc=False):
    start: RunStarted
    #: Where its prompt is in the thread's messages, and where its messages end once another run has begun.
    prompt: int
    last: int | None = None
    end: RunEnded | None = None
    cancel: Cancelled | None = None

    steps: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()
    cost: float = 0.0
    #: What each child had used when it was last booked, and the sum of those.
    children: dict[str, Spend] = {}
    delegated: Spend = Spend()

    #: All that it, or a run below it, has waited on, and the decisions, by id.
    asked: dict[str, Pending] = {}
    decided: dict[str, Decided] = {}
    #: Those of `asked` that keep a call from running, by the call's id and then their own.
    holds: dict[str, dict[str, Pending]] = {}

    #: A team's newest plan, and the states of its members.
    plan: Plan | None = None
    ready_made: tuple[str, ...] = ()
    members: dict[str, MemberState] = {}
    #: How many replies it has had, and had when that plan was made. A late steering message starts another round.
    replies: int = 0
    planned_after: int = 0

    @property
    def open_plan(self) -> Plan | None:
        """The plan, until it has led to an answer."""
        return self.plan if self.planned_after == self.replies else None

    @property
    def round(self) -> str:
        return f"{self.start.run}.{self.replies}" if self.replies else self.start.run

    @property
    def pending(self) -> tuple[Pending, ...]:
        return self.end.pending if self.end and self.last is None else ()

    def undecided(self) -> list[Pending]:
        """Its own, without those of the runs below it."""
        return [item for item in self.asked.values() if not item.via and item.id not in self.decided]

    def ask(self, *items: Pending) -> None:
        for item in items:
            self.asked[item.id] = item
            if item.call and item.is_call:
                self.holds.setdefault(item.call.id, {})[item.id] = item

    def holds_on(self, call_id: str) -> list[Pending]:
        return list(self.holds[call_id].values()) if call_id in self.holds else []

    def verdict_on(self, call_id: str) -> Decided | None:
        holds = self.holds_on(call_id)
        return self.decided.get(holds[-1].id) if holds else None

    def book(self, child: str, spend: Spend) -> None:
        self.delegated += spend - self.children.get(child, Spend())
        self.children[child] = spend

    def spend(self) -> Spend:
        return Spend(self.usage, self.steps, self.tool_calls, self.cost) + self.delegated
