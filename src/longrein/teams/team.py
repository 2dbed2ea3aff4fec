"""Team: a runner whose body plans, and then delegates to each member."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Unpack

from longrein import _workers, models
from longrein.agent.agent import Agent, ModelLike
from longrein.control import Limits
from longrein.errors import PlanError, UsageError
from longrein.events import Planned
from longrein.messages import AssistantMessage, Pending, Prompt, UserMessage
from longrein.plans import ALL_TOOLS, Member, Plan, unknown
from longrein.runs import course
from longrein.runs.delegation import delegate
from longrein.runs.execution import Execution
from longrein.runs.options import RunnerOptions
from longrein.runs.runner import Runner
from longrein.teams import briefs, planning
from longrein.teams.schedule import Schedule
from longrein.threads.turn import Turn
from longrein.tools import Tool, Toolbox, ToolLike, Toolset
from longrein.tools.offer import Offer

Planner = Plan | str | os.PathLike[str] | Callable[[str], Any] | None

_PLANNER = "(planner)"  # no member can have this id
_MOST_TOOLS_TOLD = 40


class Team(Runner[str]):
    """Turns a request into a plan, and runs each member of it as soon as that member's dependencies finish.

    Without `planner`, the model writes the plan. `agents` puts ready-made runners in members' places, and the team
    builds the others from `model`, `tools` and `instructions`.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        name: str = "team",
        planner: Planner = None,
        agents: Mapping[str, Runner[Any]] | None = None,
        tools: Iterable[ToolLike] | Callable[[Member], Iterable[ToolLike]] = (),
        instructions: str | Callable[[Member], str | Awaitable[str]] = "",
        member_model: Callable[[Member], ModelLike | Awaitable[ModelLike | None] | None] | None = None,
        max_members: int = 32,
        max_parallel: int = 16,
        max_steps: int = 50,
        max_repairs: int = 2,
        **options: Unpack[RunnerOptions],
    ) -> None:
        super().__init__(name=name, **options)
        if inspect.isfunction(model) and "member" in inspect.signature(model).parameters:
            raise UsageError("A function as the model takes messages. To choose each member's, use member_model=.")
        if isinstance(tools, Tool | Toolset):
            raise UsageError("tools= is a list or a function of the member.")
        if min(max_members, max_parallel) < 1:
            raise UsageError("max_members= and max_parallel= are 1 or more.")
        self.model = None if model is None else models.resolve(model)
        self.agents, self.instructions, self.member_model = dict(agents or {}), instructions, member_model
        self.max_members, self.max_parallel = max_members, max_parallel
        self.max_steps, self.max_repairs = max_steps, max_repairs
        self._tools_for = tools if callable(tools) else None
        self._tools = Toolbox(() if callable(tools) else tools)
        self._models: dict[str, models.Model] = {}
        # Budgets reach a member through its parent. These are the limits that count for each run by itself.
        self._member_limits = Limits(interceptors=self.limits.interceptors, depth=self.limits.depth)
        self.use_planner(planner)
        self._check_agents()

    def _check_agents(self) -> None:
        for id, agent in self.agents.items():
            if not isinstance(agent, Runner):
                raise UsageError(f"agents[{id!r}] must be an Agent, a Team or another Runner, not {agent!r:.80}.")
        places = [member.id for member in self.planner.members] if isinstance(self.planner, Plan) else self.agents
        if faults := unknown(self.agents, places, "agents= has", "member"):  # else the model would take its place
            raise PlanError(" ".join(faults))

    def use_planner(self, planner: Planner) -> None:
        """Plans later requests this way. A run that has its plan keeps it."""
        if planner is None and self.model is None:
            raise UsageError("A team needs a model to write its plan, or planner=.")
        if planner is not None and not callable(planner):
            planner = Plan.load(planner) if isinstance(planner, str | os.PathLike) else Plan.of(planner)
            self._check(planner, _known_names(self._tools))
        self.planner: Plan | Callable[[str], Any] | None = planner

    @property
    def tools(self) -> Toolbox:
        """The tools that members may name."""
        return self._tools

    async def plan(self, prompt: Prompt, *, context: Any = None, user: str | None = None) -> Plan:
        """The plan that it would follow for this prompt. No member runs, and nothing is stored."""
        rehearsal = _Rehearsal(self)
        await rehearsal.run(prompt, context=context, user=user)
        if rehearsal.plan is None:
            raise PlanError("An interceptor answered the prompt, so there is no plan.")
        return rehearsal.plan

    async def _advance(self, run: Execution) -> str:
        if course.steered(run):
            await course.take_steers(run)
        if reply := run.transcript.reply:
            return reply.text
        offer = await self._tools.offer()
        if not (plan := run.turn.open_plan):
            plan = await self._make_plan(run, offer)
            await run.journal.commit(Planned(plan, tuple(m.id for m in plan.members if m.id in self.agents)))
        answer = await Schedule(self, run, plan, offer).run_to_answer()
        run.journal.add_reply(AssistantMessage(answer))
        return answer

    async def _make_plan(self, run: Execution, offer: Offer) -> Plan:
        if self.planner is None:
            request = briefs.request(run.transcript)
            planner = await self._planning_agent(request, offer)
            result = await delegate(
                run, planner, f"{run.turn.round}.{_PLANNER}", request, _PLANNER, force=True, here=True
            )
            return Plan.of(result.output)
        if callable(plan := self.planner):
            plan = Plan.of(await _workers.as_async(plan)(briefs.request(run.transcript, past=False).text))
        self._check(plan, offer.by_name)
        return plan

    async def _planning_agent(self, request: UserMessage, offer: Offer) -> Agent[Any]:
        assert self.model
        told = list(offer.by_name.values())
        if offer.search:  # too many to list, so those that match the request
            told = [*offer.own, *await _workers.shared.run(offer.search.find, request.text, _MOST_TOOLS_TOLD)]
        tools = {tool.name: tool.description for tool in told}
        agents = {
            id: text if isinstance(text := getattr(a, "instructions", ""), str) else "" for id, a in self.agents.items()
        }
        numbered = not self.model.info.native_tools
        output = planning.output_type(
            lambda plan: self._check(plan, offer.by_name), self.max_members, tools, agents, numbered
        )
        shared = self.instructions if isinstance(self.instructions, str) else ""
        instructions = planning.instructions(self.max_members, tools, agents, shared)
        return self._build(self.model, "planner", instructions, (), output)

    def _check(self, plan: Plan, tools: Iterable[str] | None) -> None:
        plan.check(None if tools is None or self._tools_for else list(tools), self.max_members)
        for member in plan.members:
            if member.id not in self.agents and not self.model and not self.member_model:
                raise PlanError(f"{member.id!r} is not in agents=, and the team has no model to build it with.")
            if self._tools_for and member.id not in self.agents and set(member.tools) - {ALL_TOOLS}:
                Plan([member.replace(depends_on=())]).check(_known_names(Toolbox(self._tools_for(member))), 1)

    async def _runner_for(self, member: Member, offer: Offer) -> Runner[Any]:
        if member.id in self.agents:
            return self.agents[member.id]
        model = (self.member_model and await _workers.resolved(self.member_model(member))) or self.model
        if isinstance(model, str):
            model = self._models.get(model) or self._models.setdefault(model, models.resolve(model))
        if not model:
            raise UsageError(f"member_model= gave no model for {member.id!r}, and the team has none of its own.")
        if callable(shared := self.instructions):
            shared = await _workers.resolved(shared(member))
        tools, notes = await self._tools_of(member, offer)
        return self._build(model, member.id, "\n\n".join([briefs.instructions(member, shared), *notes]), tools)

    async def _tools_of(self, member: Member, offer: Offer) -> tuple[list[ToolLike], list[str]]:
        """Its tools, and the notes of the toolsets that they were picked from."""
        toolsets = self._tools.toolsets
        if self._tools_for:
            toolbox = Toolbox(self._tools_for(member))
            offer, toolsets = await toolbox.offer(), toolbox.toolsets
        if ALL_TOOLS in member.tools or (self._tools_for and not member.tools):
            return [*offer.own, *toolsets], []
        if missing := [name for name in member.tools if name not in offer.by_name]:
            raise PlanError(f"{member.id!r} uses {missing[0]!r}, and there is no such tool.")
        tools = [offer.by_name[name] for name in dict.fromkeys(member.tools)]
        used = [toolset for toolset, listed in zip(toolsets, offer.listed, strict=False) if set(tools) & set(listed)]
        return list(tools), [toolset.instructions() for toolset in used]

    def _build(
        self, model: Any, name: str, instructions: str, tools: Iterable[ToolLike], output: Any = str
    ) -> Agent[Any]:
        agent: Agent[Any] = Agent(
            model,
            name=name,
            instructions=instructions,
            tools=tools,
            output=output,
            max_steps=self.max_steps,
            max_repairs=self.max_repairs,
            limits=self._member_limits,
        )
        gates, own = self._gates, agent._gates
        own.tools, own.requests, own.rate = gates.tools, gates.requests, gates.rate
        return agent

    async def _check_resume(self, turn: Turn) -> None:
        offer = await self._tools.offer()
        for member in turn.open_plan.members if turn.open_plan else ():
            if turn.members[member.id].status == "completed":
                continue
            if member.id in turn.ready_made and member.id not in self.agents:
                raise UsageError(f"Member {member.id!r} was a ready-made agent, and is no longer in agents=.")
            if member.id not in self.agents:
                self._check(Plan([member.replace(depends_on=())]), offer.by_name)

    async def _check_pending(self, pending: Pending, edit: str | None) -> None:
        if not pending.via:
            return await super()._check_pending(pending, edit)
        below = pending.replace(via=pending.via[1:])
        if runner := self.agents.get(pending.via[0]):
            await runner._check_pending(below, edit)
        elif not self._tools_for and (below.via or below.is_call):
            stand_in = Agent(
                lambda messages: "", name=pending.via[0], tools=[*(await self._tools.offer()).by_name.values()]
            )
            await stand_in._check_pending(below, edit)

    async def _delegate_of(self, turn: Turn, via: str) -> tuple[Runner[Any], str]:
        for member in turn.open_plan.members if turn.open_plan else ():
            if member.id == via and (via in self.agents or via not in turn.ready_made):
                return await self._runner_for(member, await self._tools.offer()), via
        return await super()._delegate_of(turn, via)

    def _count_tools(self) -> int:
        return len(self._tools)

    async def aclose(self) -> None:
        await super().aclose()
        await self._tools.aclose()
        for model in filter(None, [self.model, *self._models.values()]):
            await model.aclose()


def _known_names(tools: Toolbox) -> list[str] | None:
    """None if there is a toolset, whose tools may not be known yet."""
    return None if tools.toolsets else [tool.name for tool in tools]


class _Rehearsal(Runner[str]):
    """Plans as its team would, under the same interceptors and limits, in memory."""

    plan: Plan | None = None

    def __init__(self, team: Team) -> None:
        super().__init__(name=team.name, context=team.context, interceptors=team.interceptors, limits=team.limits)
        self._team = team

    async def _advance(self, run: Execution) -> str:
        if not run.transcript.reply:
            self.plan = await self._team._make_plan(run, await self._team.tools.offer())
        return ""
