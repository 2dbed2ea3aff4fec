"""Runs the calls of one reply, side by side."""

import difflib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from longrein import _json
from longrein.agent.clearance import clear
from longrein.control.cache import Cache, Entry
from longrein.control.hooks import Interceptor
from longrein.errors import ToolError
from longrein.events import MessageAdded, ToolResult, ToolStarted
from longrein.messages import AssistantMessage, ToolCall, ToolMessage, ToolSpec
from longrein.runs.execution import Execution
from longrein.runs.pausing import Suspended, visit, watched
from longrein.runs.scope import Measure
from longrein.runs.tasks import side_by_side
from longrein.threads.ids import digest
from longrein.threads.transcript import INTERRUPTED, denial, notice
from longrein.tools import RunContext, Tool
from longrein.tools.invoke import cut, invoke, result_of
from longrein.tools.offer import Offer

WITHHELD = "The tool ran, and its result was withheld."

_REPEATS = 3


class Calls:
    def __init__(self, run: Execution) -> None:
        self.run, self.journal, self.transcript = run, run.journal, run.transcript
        self._seen: dict[tuple[str, str], tuple[object, int]] = {}

    async def run_all(self, reply: AssistantMessage, offer: Offer) -> None:
        """Raises Suspended, once the others have finished, if any call has to wait."""
        results = self.transcript.results
        self.run.check_budgets(for_model=False)
        await side_by_side(
            partial(self._run_one, reply, offer), [call for call in reply.calls if call.id not in results]
        )
        self.run.check()
        if self.transcript.calls:
            raise Suspended
        if (repeated := self._repeated(reply)) and not self.run.turn.undecided():
            text = f"You keep calling {', '.join(repeated)} with the same arguments and getting the same result."
            self.journal.add(MessageAdded(notice(f"{text} Use that result, or try something else.")))
        await self.journal.commit()

    def refuse_unoffered(self, reply: AssistantMessage, offered: Sequence[ToolSpec]) -> None:
        """A tool that was kept from the model cannot be called by guessing its name."""
        names = [spec.name for spec in offered]
        for call in reply.calls:
            if call.name not in names:
                self._finish(result_of(call, f"Error: {_unknown(call.name, names)}", "error"))

    async def _run_one(self, reply: AssistantMessage, offer: Offer, call: ToolCall) -> None:
        run, tool = self.run, offer.get(call.name)
        try:
            if started := self.transcript.started.get(call.id):
                if not tool or not (tool.idempotent or tool.delegates):
                    return self._finish(result_of(call, INTERRUPTED, "unknown"))
                call, args = started, tool.validate(started)
            elif reply.finish == "length" and call is reply.calls[-1]:
                raise ToolError("Your reply was cut off at the token limit inside this call, so it did not run.")
            elif tool is None:
                if (verdict := run.turn.verdict_on(call.id)) and not verdict.approved:
                    return self._finish(denial(call, verdict))
                raise ToolError(_unknown(call.name, offer.by_name))
            elif isinstance(cleared := await clear(run, tool, call), ToolMessage):
                return self._finish(cut(cleared, tool.max_chars))
            else:
                call, args = cleared
            await (self._through(tool.cache, tool, call, args) if tool.cache else self._start(tool, call, args))
        except ToolError as error:
            self._finish(result_of(call, f"Error: {error.message}", "error"))
        except Suspended:
            return

    async def _through(self, cache: Cache, tool: Tool, call: ToolCall, args: dict[str, Any]) -> None:
        async def make() -> tuple[None, Entry | None]:
            changed: list[int] = []
            result = await self._start(tool, call, args, changed)
            return None, Entry(key, result, tuple(changed)) if result.outcome == "ok" else None

        run, after = self.run, self.run.interceptors("after_tool", tool.name)
        # Where only the context tells users apart, nothing is shared beyond the thread.
        owner = run.user, run.thread if run.user is None and run.context is not None and tool.uses_context else None
        depth = len(run.path) if tool.delegates else 0  # or a delegation to itself would wait for itself
        key = digest(owner, depth, tool.name, [hook.name for hook in after], _json.canonical(call.args))
        entry = await cache.get_or_make(key, make)
        run.count("cache", "tool_hits" if entry else "tool_misses")
        if entry:
            result = entry.value.replace(call_id=call.id)
            result = await run.intercept(after, result, call, list(entry.changed_by))
            await self._deliver(call, result)

    async def _start(
        self, tool: Tool, call: ToolCall, args: dict[str, Any], changed: list[int] | None = None
    ) -> ToolMessage:
        run = self.run
        # Work that a tool waits for must not wait for that tool's slot.
        gate = None if tool.delegates or run.within("concurrent_tools", delegated=False) else run.runner._gates.tools
        if gate and not gate.try_enter():
            await gate.enter()
        run.begin_graceful()
        try:
            again = call.id in self.transcript.started and not tool.delegates
            started = ToolStarted(call.replace(native=None) if call.native else call)
            if not await self.journal.commit(started, only_if=lambda: not run.stopping):
                raise Suspended
            with Measure(run, "tools", tool.name, call) as measure:
                result = await invoke(tool, call, args, RunContext(run, call), self.journal.note, in_doubt=again)
                if result.outcome != "ok":
                    measure.error = "timeout" if result.outcome == "unknown" else "tool"
                    run.count("errors", measure.error)
                after = run.interceptors("after_tool", tool.name)
                measure.outcome = None if after else result
            if after:
                result = await self._screen(after, call, result, changed)
            await self._deliver(call, result := cut(result, tool.max_chars))
            return result
        finally:
            run.end_graceful()
            if gate:
                gate.leave()

    async def _screen(
        self, chain: Sequence[Interceptor], call: ToolCall, result: ToolMessage, changed: list[int] | None
    ) -> ToolMessage:
        try:
            screened: ToolMessage = await self.run.intercept(chain, result, call, changed)
            return screened
        except BaseException:
            self._finish(result_of(call, WITHHELD, "withheld"))
            raise

    async def _deliver(self, call: ToolCall, result: ToolMessage) -> None:
        self._finish(result)
        if watched(self.run, "after_tool"):
            await visit(self.run, "after_tool", result, result.text, call)

    def _finish(self, result: ToolMessage) -> None:
        self.journal.add(ToolResult(result))
        if self.transcript.calls:  # others are still going, and this result should not wait for them
            self.journal.write_now()

    def _repeated(self, reply: AssistantMessage) -> list[str]:
        """The tools of this step's calls that have had the same arguments and result in too many steps."""
        step, repeated = {}, []
        for call, result in zip(reply.calls, self.transcript.messages[-len(reply.calls) :], strict=True):
            step[call.name, "".join(call.arguments.split())] = result.content
        for key, content in step.items():
            last, count = self._seen.get(key, (None, 0))
            self._seen[key] = content, (count := count + 1 if last == content else 1)
            if count >= _REPEATS and key[0] not in repeated:
                repeated.append(key[0])
        return repeated


def _unknown(name: str, names: Collection[str]) -> str:
    if not names:
        return f"There is no tool named {name!r}, and no other tool either."
    nearest = ", ".join(difflib.get_close_matches(name[:100], names, n=20, cutoff=0))
    return f"There is no tool named {name!r}. The {'nearest ' if len(names) > 20 else ''}tools are: {nearest}."
