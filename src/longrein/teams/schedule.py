"""Runs a plan. Each member starts the moment that its own dependencies finish."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from longrein.control.gate import Gate
from longrein.errors import LimitExceeded, LongreinError, TeamError
from longrein.events import MemberChanged
from longrein.plans import Member, MemberState, Plan
from longrein.runs import course
from longrein.runs.delegation import delegate
from longrein.runs.execution import Execution
from longrein.runs.pausing import Suspended
from longrein.runs.result import ending
from longrein.runs.tasks import side_by_side
from longrein.teams import briefs
from longrein.tools.offer import Offer

if TYPE_CHECKING:
    from longrein.teams.team import Team

log = logging.getLogger("longrein.runs")

_EMPTY = "Its output was empty."


class Schedule:
    def __init__(self, team: Team, run: Execution, plan: Plan, offer: Offer) -> None:
        self._team, self._run, self._plan, self._offer = team, run, plan, offer
        self._states = run.turn.members
        self._settled = {member.id: asyncio.Event() for member in plan.members}
        self._gate = Gate(team.max_parallel)
        self._request = briefs.request(run.transcript)
        self._errors: list[Exception] = []

    async def run_to_answer(self) -> str:
        for id, state in self._states.items():
            if state.status == "skipped":  # what it was skipped for is about to be tried again
                self._set(id, state.replace(status="waiting"))
        try:
            await side_by_side(self._attend, self._plan.members)
        finally:
            for id, state in self._states.items():
                if state.status == "running":
                    self._set(id, state.replace(status="cancelled"))
        self._run.check()
        if self._run.waiting_below:
            raise Suspended
        if failed := [
            f"{id}: {state.error.removesuffix('.')}." for id, state in self._states.items() if state.status == "failed"
        ]:
            cause = self._errors[0] if self._errors else None
            if isinstance(cause, LimitExceeded):  # if the budget was the team's, say so
                self._run.check_budgets(for_model=True)
            message = f"{len(failed)} of the team's {len(self._states)} members failed. {' '.join(failed[:5])}"
            raise TeamError(message, members=dict(self._states)) from cause
        return briefs.answer(self._plan, {id: state.output for id, state in self._states.items()})

    async def _attend(self, member: Member) -> None:
        state = self._states[member.id]
        try:
            for id in member.depends_on:
                await self._settled[id].wait()
            before = {self._states[id].status for id in member.depends_on}
            if state.status == "completed" or self._run.stopping:
                return
            if before <= {"completed"}:
                await self._gate.enter()
                try:
                    await self._work(member, state)
                finally:
                    self._gate.leave()
            else:
                self._set(member.id, state.replace(status="skipped" if before & {"failed", "skipped"} else "waiting"))
        finally:
            self._settled[member.id].set()

    async def _work(self, member: Member, before: MemberState) -> None:
        run = self._run
        if course.steered(run):
            await course.take_steers(run)
            self._request = briefs.request(run.transcript)
        if run.stopping:
            return
        # A child that answered with nothing would only give that answer again.
        child = before.child + "'" * (before.error == _EMPTY) or f"{run.turn.round}.{member.id}"
        self._set(member.id, state := MemberState("running", child=child))
        prompt = briefs.brief(member, self._request, {id: self._states[id].output for id in member.depends_on})
        run.begin_graceful()
        try:
            runner = await self._team._runner_for(member, self._offer)
            result = await delegate(
                run, runner, child, prompt, member.id, name=member.id, force=before.status == "failed"
            )
            if result.status == "cancelled":
                state = state.replace(status="failed", error=f"It was cancelled. {result.reason}".strip())
            elif result.text.strip():
                state = state.replace(status="completed", output=result.text)
            else:
                state = state.replace(status="failed", error=_EMPTY)
        except Suspended:
            state = state.replace(status="paused" if child in run.waiting_below else "cancelled")
        except Exception as error:
            if not isinstance(error, LongreinError):  # the team's error tells the rest, but has only one traceback
                log.warning("Member %s failed", member.id, exc_info=True)
            state = state.replace(status="failed", error=ending(error).error)
            self._errors.append(error)
        finally:
            self._set(member.id, state)
            run.end_graceful()

    def _set(self, id: str, state: MemberState) -> None:
        if state != self._states[id]:
            self._run.journal.add(MemberChanged(id, state))
