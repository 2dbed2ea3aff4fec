"""A graph's tool calls, under the rules of an agent's: cleared, journalled as started, and never run twice."""

import asyncio
import dataclasses
import functools
import inspect
import itertools
import zlib
from collections.abc import Callable, Collection, Coroutine
from contextvars import ContextVar
from typing import Any

from langchain_core import messages as lc
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.runtime import RunControl
from langgraph.types import _interrupt_id

from longrein.agent.calls import WITHHELD
from longrein.agent.clearance import clear
from longrein.errors import ToolError
from longrein.events import ToolResult, ToolStarted
from longrein.langgraph.finishing import TIDY_SECONDS, finishing
from longrein.langgraph.interrupts import Interrupts, waiting
from longrein.langgraph.memory import ROUND
from longrein.langgraph.messages import to_langchain
from longrein.langgraph.narrator import Narrator
from longrein.langgraph.releases import unsupported
from longrein.langgraph.state import nodes_of, result_for, written
from longrein.messages import ToolCall, ToolMessage, new_id
from longrein.runs import course
from longrein.runs.pausing import Suspended, visit, watched
from longrein.runs.scope import Measure
from longrein.threads.ids import digest
from longrein.threads.transcript import INTERRUPTED
from longrein.tools import RunContext, Tool
from longrein.tools.invoke import doubted, result_of, to_content

#: Where a graph's config holds its `GraphCalls`. LangGraph keeps keys that begin like this out of checkpoints.
CONFIG_KEY = "__longrein"
CALLS = f"{ROUND}call/"

#: The name of the `ToolNode` tool that the current task works for.
in_tool: ContextVar[str] = ContextVar("longrein_graph_tool", default="")
#: The call that the current task works for, if a person has approved it.
approved: ContextVar[ToolCall | None] = ContextVar("longrein_graph_approval", default=None)

_TOOL_POINTS: Any = ("before_tool", "after_tool")

Proceed = Callable[[Any, Any], Coroutine[Any, Any, Any]]


class GraphTool(Tool):
    """Stands for a graph's tool where calls are cleared."""

    def __init__(self, name: str, tool: Any, approval: bool = False) -> None:
        original = getattr(tool, "original", None)  # ours, if `to_langchain_tools` made this one from it
        self.name, self._tool, self._ours = name, tool, original if isinstance(original, Tool) else None
        self.approval = approval or (self._ours.approval if self._ours else False)

    @property
    def parameters(self) -> dict[str, Any]:
        raise NotImplementedError

    def validate(self, call: ToolCall) -> dict[str, Any]:
        """With the types that the tool will get, which is what a guard has to see."""
        if self._ours:
            return self._ours.validate(call)
        args = super().validate(call)
        if self._tool is None or isinstance(schema := self._tool.tool_call_schema, dict):
            return args
        try:
            return {name: value for name, value in schema.model_validate(args) if name in args}
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from None

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> Any:
        raise NotImplementedError


class GraphCalls:
    """The `ToolNode` calls of one run. Each has a note, under a key that stays the same when its node runs again."""

    def __init__(self, narrator: Narrator, approval: Collection[str], idempotent: Collection[str]) -> None:
        self.narrator, self.run, self.memory = narrator, narrator.run, narrator.memory
        self.approval, self._idempotent = approval, idempotent
        self.control, self.interrupts = RunControl(), Interrupts(self.run, self.memory)
        #: Whether a task stopped to wait for a person.
        self.paused = False
        self._going: dict[str, asyncio.Task[Any]] = {}
        self._taken: set[str] = set()  # the ids in the history that a call has claimed
        # By task and key, the calls since the task last began. A node that loops may make equal ones.
        self._made: dict[str, dict[str, list[Any]]] = {}

    def guarded(self, name: str) -> bool:
        run = self.run
        hooks = (find(point, name) for find in (run.interceptors, run.breakpoints) for point in _TOOL_POINTS)
        return name in self.approval or any(hooks)

    def restart(self) -> None:
        """Before each stream of the graph."""
        self.control, self.paused = RunControl(), False
        self._made.clear()

    def task_began(self, task: str) -> None:
        """For the first time, or for another attempt."""
        self._made.pop(_task_of(task), None)

    async def settle(self) -> None:
        """A `ToolNode` returns at the first call that raises, and leaves the others going."""
        while self._going:
            await asyncio.wait(self._going.values())

    async def abandon(self) -> None:
        if tasks := list(self._going.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=TIDY_SECONDS)

    async def call(self, tool: Any, theirs: Any, runtime: Any, proceed: Proceed) -> Any:
        space = runtime.config["configurable"].get("checkpoint_ns", "")
        key = CALLS + digest(space, theirs["id"], theirs["name"], repr(theirs["args"]))
        equal = self._made.setdefault(_task_of(space), {}).setdefault(key, [])
        number = next((at for at, other in enumerate(equal) if other is theirs), len(equal))
        equal[number : number + 1] = [theirs]
        key += f".{number}" if number else ""
        while earlier := self._going.get(key):  # the node is being retried
            await asyncio.wait([earlier])
        task = asyncio.current_task()
        assert task
        self._going[key] = task
        try:
            return await self._call(key, nodes_of(space), tool, theirs, runtime, proceed)
        except Suspended:
            self.paused = True
            raise waiting() from None
        finally:
            del self._going[key]

    def identify(self, theirs: Any, id: str = "") -> ToolCall:
        """Our form of the call, with the id that it has in the history if it is there."""
        found = [] if id or in_tool.get() else self.narrator.open_call(theirs["id"], theirs["name"])
        id = id or next((call.id for call in found if call.id not in self._taken), None) or new_id()
        self._taken.add(id)
        return ToolCall(theirs["name"], str(to_content(theirs["args"])), id, theirs["id"] or "")

    async def _call(
        self, key: str, within: tuple[str, ...], tool: Any, theirs: Any, runtime: Any, proceed: Proceed
    ) -> Any:
        self.narrator.check_open()
        run, note = self.run, self.memory.get(key) or {}
        call = self.identify(theirs, note.get("id", ""))
        if note.get("asked") and not any(id in run.turn.decided for id in note["asked"]):
            raise Suspended
        if "output" in note:
            output = note["output"]
        elif note.get("running") and call.name not in self._idempotent:
            output = self.finish(key, call, within, result_of(call, INTERRUPTED, "unknown"))
        elif isinstance(cleared := await self._clear(key, call, tool, note), ToolMessage):
            output = self.finish(key, call, within, cleared)
        else:
            theirs = theirs if cleared is call else {**theirs, "args": cleared.args}
            output = await self._start(key, within, cleared, lambda: proceed(theirs, self._own(runtime, key)))
        await run.journal.commit()
        if watched(run, "after_tool"):
            result = result_in(output, call)
            held = await visit(run, "after_tool", result, result.text, call)
            if held and held.id not in run.turn.decided:
                raise Suspended
        if len(within) == 1 and course.steered(run):
            self.control.request_drain()
        return output

    async def _clear(self, key: str, call: ToolCall, tool: Any, note: dict[str, Any]) -> ToolCall | ToolMessage:
        self.narrator.check_budgets(for_model=False)
        if "arguments" in note:  # it was cleared before, and started like this
            return call if note["arguments"] == call.arguments else call.replace(arguments=note["arguments"])
        tool = GraphTool(call.name, tool, call.name in self.approval)
        if not (tool.approval or self.run.stepping or self.guarded(call.name) or self.run.turn.holds_on(call.id)):
            return call
        self.memory.set(key, {"id": call.id})
        try:
            cleared = await clear(self.run, tool, call)
        except ToolError as error:
            return result_of(call, f"Error: {error.message}", "error")
        return cleared if isinstance(cleared, ToolMessage) else cleared[0]

    async def _start(
        self, key: str, within: tuple[str, ...], call: ToolCall, proceed: Callable[[], Coroutine[Any, Any, Any]]
    ) -> Any:
        run, note = self.run, {"id": call.id, "name": call.name, "arguments": call.arguments}
        in_doubt = (self.memory.get(key) or {}).get("running")
        gate = None if in_tool.get() or run.within("concurrent_tools", delegated=False) else run.runner._gates.tools
        if gate and not gate.try_enter():
            await gate.enter()
        run.begin_graceful()
        token = in_tool.set(call.name)
        approved.set(call if any(held.point == "approval" for held in run.turn.holds_on(call.id)) else None)
        try:
            self.memory.set(key, note | {"running": True})
            started = self.narrator.placed(ToolStarted(call), call, within)
            if not await run.journal.commit(started, only_if=lambda: not run.stopping):
                self.memory.set(key, {"id": call.id})
                raise Suspended
            with Measure(run, "tools", call.name, call) as measure:
                try:
                    output = await finishing(proceed())
                except GraphInterrupt as stop:
                    self.memory.set(key, note | {"asked": self.interrupts.ask(stop.args[0])})
                    raise
                except Exception:  # whether it is tried again is the graph's to say
                    self.memory.set(key, note)
                    raise
                result = result_in(output, call)
                measure.error = "" if result.outcome == "ok" else "tool"
            final = doubted(result) if in_doubt else result
            if chain := run.interceptors("after_tool", call.name):
                try:
                    final = await run.intercept(chain, final, call)
                except BaseException:
                    self.finish(key, call, within, result_of(call, WITHHELD, "withheld"))
                    raise
            if final != result:
                result, told = final, _theirs(final, call)
                for message in written(output):
                    if getattr(message, "tool_call_id", None) == call.provider_id:
                        vars(message).update(content=told.content, status=told.status, artifact=None)
            return self.finish(key, call, within, result, output)
        finally:
            in_tool.reset(token)
            run.end_graceful()
            if gate:
                gate.leave()

    def finish(self, key: str, call: ToolCall, within: tuple[str, ...], result: ToolMessage, output: Any = None) -> Any:
        """Records the result, and returns it as the graph gets it."""
        output = _theirs(result, call) if output is None else output
        if isinstance(output, lc.BaseMessage) and not output.id:
            output.id = f"{call.id}-result"  # given one later, it would be stored twice
        if not self.narrator.closed:
            entry = self.narrator.placed(ToolResult(result), call, within)
            note = {"id": call.id, "name": call.name, "arguments": call.arguments, "output": output}
            try:
                self.memory.set(key, note | ({} if type(entry) is ToolResult else {"aside": result.text}))
            finally:
                self.run.journal.add(entry)
        return output

    def _own(self, runtime: Any, key: str) -> Any:
        """Gives the call interrupts and subgraphs of its own. LangGraph counts those by task, in order of arrival."""
        given = runtime.config["configurable"]
        if CONFIG_KEY_SCRATCHPAD not in given:
            return runtime
        space = f"{given['checkpoint_ns']}|{zlib.crc32(key.encode())}"
        ids = (self.interrupts.standing(_interrupt_id(space, number)) for number in itertools.count())
        answers = [self.interrupts.answer(id) for id in itertools.takewhile(self.run.turn.decided.__contains__, ids)]
        counters = {name: itertools.count().__next__ for name in ("interrupt_counter", "subgraph_counter")}
        own = {
            "checkpoint_ns": space,
            CONFIG_KEY_SCRATCHPAD: dataclasses.replace(given[CONFIG_KEY_SCRATCHPAD], resume=answers, **counters),
            CONFIG_KEY_SEND: lambda writes: given[CONFIG_KEY_SEND]([item for item in writes if item[0] != RESUME]),
        }
        return dataclasses.replace(runtime, config={**runtime.config, "configurable": given | own})


def _task_of(space: str) -> str:
    return "|".join(part for part in space.split("|") if not part.isdigit())


def result_in(output: Any, call: ToolCall) -> ToolMessage:
    for message in written(output):
        if isinstance(message, lc.ToolMessage) and message.tool_call_id == call.provider_id:
            return result_for(call, message)
    return result_of(call, "Done.")  # a Command that leaves no message


def _theirs(result: ToolMessage, call: ToolCall) -> Any:
    return to_langchain([result.replace(call_id=call.provider_id)])[0]


@functools.cache
def reach_tool_nodes() -> None:
    """Wraps the one method through which every `ToolNode` runs a call. Outside a `GraphAgent` it changes nothing.

    A copy of the graph with its nodes replaced would miss those that are called from inside a function.
    """
    run_one: Any = getattr(ToolNode, "_arun_one", None)
    caller = getattr(inspect.unwrap(getattr(ToolNode, "_afunc", ToolNode)), "__code__", None)
    if not (run_one and caller and "_arun_one" in caller.co_names and len(inspect.signature(run_one).parameters) == 4):
        raise unsupported("its ToolNode runs calls in another way")

    @functools.wraps(run_one)
    async def _arun_one(node: ToolNode, call: Any, input_type: Any, runtime: Any) -> Any:
        calls = runtime.config.get("configurable", {}).get(CONFIG_KEY)
        if calls is None or calls.run.loop is not asyncio.get_running_loop():
            return await run_one(node, call, input_type, runtime)
        tool = node.tools_by_name.get(call["name"])
        return await calls.call(tool, call, runtime, lambda call, runtime: run_one(node, call, input_type, runtime))

    ToolNode._arun_one = _arun_one  # type: ignore[assignment]
