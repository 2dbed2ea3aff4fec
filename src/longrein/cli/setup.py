"""From the options of a command that runs an agent to its Runner."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longrein.agent import Agent
from longrein.cli import stores
from longrein.cli.loading import load_env, load_runner, on_fleet
from longrein.cli.options import SHIPPED_PLAN
from longrein.cli.tools import calculator, clock
from longrein.errors import ThreadNotFound, UsageError
from longrein.models import resolve
from longrein.plans import Plan
from longrein.runs import Runner
from longrein.teams import THREE_STEPS, Team
from longrein.threads import Store, open_store
from longrein.tools import Toolset

#: The name of the built-in agent. Threads record it, which tells them from those of a user's unnamed agent.
OWN_AGENT = "longrein"
OWN_TEAM = "longrein-team"


@dataclass(frozen=True)
class Setup:
    """The options that say which agent runs, where its threads are, and how its runs are shown."""

    agent: str | None
    model: str | None
    base_url: str | None
    api: tuple[str, ...]
    env_file: Path | None
    store: str | None
    as_json: bool
    report: bool
    temporal: str | None
    task_queue: str
    team: bool = False
    plan: str | None = None

    @property
    def model_name(self) -> str | None:
        return self.model or os.environ.get("LONGREIN_MODEL")

    @property
    def options(self) -> dict[str, object]:
        """Those that another command needs to find the same agent and store."""
        names = "agent", "model", "base_url", "api", "env_file", "store", "temporal"
        return {name: getattr(self, name) for name in names} | {"task_queue": self.temporal and self.task_queue}

    def load(self, thread: str | None, *, resuming: bool) -> Runner[Any]:
        """The runner for this thread. If it is refused, nothing has been changed or created."""
        if self.temporal and (not self.agent or self.api or self.plan):
            raise UsageError("Workers run their own code, so --temporal needs --agent, and takes no --api or --plan.")
        load_env(self.env_file)
        runner = self._users_agent(self.agent) if self.agent else self._own_agent(thread, resuming)
        if thread is not None and not runner.store.shared:
            raise UsageError(stores.NO_STORE)
        if resuming:
            stores.require(runner.store)
        return on_fleet(runner, self.temporal, self.task_queue)

    def _users_agent(self, target: str) -> Runner[Any]:
        if self.model or self.base_url:
            raise UsageError("An --agent has its own model, so --model and --base-url do not go with it.")
        runner = load_runner(target, self.store, ("team", "agent") if self.team else ("agent", "team"))
        if self.api:
            if not isinstance(runner, Agent | Team):
                raise UsageError(f"--api adds tools to an Agent or a Team, and this is a {type(runner).__name__}.")
            runner.tools.add(self._apis())
        if self.team and not isinstance(runner, Team):
            raise UsageError(f"{target} is not a Team. Use longrein run for it.")
        if isinstance(runner, Team) and (plan := self._plan()):
            runner.use_planner(plan)
        return runner

    def _own_agent(self, thread: str | None, resuming: bool) -> Runner[Any]:
        store, owner = open_store(stores.place(self.store)), None
        if thread is not None and (resuming or stores.exists(store)):
            owner = asyncio.run(_refuse_foreign(stores.require(store), thread, resuming))
        model = self.model_name
        if resuming and not model:
            raise UsageError("Name the model to go on with: --model PROVIDER:MODEL, or --model local.")
        if self.base_url and not model:
            raise UsageError("--base-url needs a model, such as --model openai:MODEL.")
        try:
            resolved = resolve(model or "local", base_url=self.base_url)
        except UsageError as error:
            if model:
                raise
            raise UsageError(f"Name a model with --model PROVIDER:MODEL or LONGREIN_MODEL. {error.message}") from None
        tools = [self._apis()] if self.api else []
        if not self.team and owner != OWN_TEAM:
            return Agent(resolved, name=OWN_AGENT, tools=[calculator, clock, *tools], store=store)
        team = Team(resolved, name=OWN_TEAM, tools=tools, store=store)
        if plan := self._plan():
            team.max_members = max(team.max_members, len(plan.members))  # the limit is for the model's plans
            team.use_planner(plan)
        return team

    def _apis(self) -> Toolset:
        from longrein.cli.apis import load_apis

        return load_apis(self.api)[0]

    def _plan(self) -> Plan | None:
        return None if self.plan is None else THREE_STEPS if self.plan == SHIPPED_PLAN else Plan.load(self.plan)


async def _refuse_foreign(store: Store, thread: str, must_exist: bool) -> str | None:
    """Returns the name of the built-in runner that the thread belongs to, if there is such a thread."""
    async with Runner[str](store=store) as reader:
        try:
            owner = (await reader.status(thread)).runner
        except ThreadNotFound:
            if must_exist:
                raise
            return None
    if owner not in (OWN_AGENT, OWN_TEAM):
        raise UsageError(f"Thread {thread!r} belongs to the agent {owner!r}. Give its code with --agent FILE.py:NAME.")
    return owner
