"""GraphAgent: a compiled LangGraph graph as a Runner."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from longrein.agent.agent import Instructions
from longrein.errors import ToolError, UsageError
from longrein.events import Event
from longrein.langgraph import adopting
from longrein.langgraph.channels import keeping_instructions, whole_values, with_channels
from longrein.langgraph.memory import Memory
from longrein.langgraph.node import RunnerNode
from longrein.langgraph.rounds import Rounds
from longrein.langgraph.savers import JournalSaver, Saver, awaitable, place
from longrein.langgraph.toolnodes import GraphTool, reach_tool_nodes
from longrein.messages import Message, Pending
from longrein.runs.callers import inside
from longrein.runs.execution import Execution
from longrein.runs.operations import check_ids
from longrein.runs.options import RunnerOptions
from longrein.runs.runner import Runner
from longrein.threads.reading import Reading, look_up
from longrein.threads.state import ThreadState


class GraphAgent(Runner[str]):
    """Runs a compiled graph as it is.

    `input` makes the graph's input from the prompt's text, and `output` makes the answer from its last state. A graph
    with `messages` in its state needs neither. `approval` and `idempotent` name tools of its `ToolNode`s.
    """

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        *,
        name: str = "graph",
        instructions: Instructions = "",
        input: Callable[[str], Any] | None = None,
        output: Callable[[Any], Any] | None = None,
        approval: Iterable[str] = (),
        idempotent: Iterable[str] = (),
        config: RunnableConfig | None = None,
        **options: Unpack[RunnerOptions],
    ) -> None:
        super().__init__(name=name, **options)
        if not isinstance(graph, Pregel):
            raise UsageError(f"GraphAgent takes a compiled graph, such as builder.compile(), not {graph!r:.80}.")
        self.graph, self.instructions, self.input, self.output, self.config = graph, instructions, input, output, config
        self._takes_messages = _takes_messages(graph)
        self._instructed = with_channels(graph, keeping_instructions) if instructions else graph
        self._journalled = with_channels(self._instructed, whole_values)
        if graph.checkpointer is False:
            self._journalled.checkpointer = None
        self._saver: Saver | None = None
        parts = list(_parts(graph))
        self._tools = {
            n: tool for part in parts if isinstance(part, ToolNode) for n, tool in part.tools_by_name.items()
        }
        self._runners = {part.name: part.runner for part in parts if isinstance(part, RunnerNode)}
        self.approval, self.idempotent = self._named("approval", approval), self._named("idempotent", idempotent)
        self._check_settings()
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            self._adopt = self._adopt_thread
        reach_tool_nodes()

    def _named(self, option: str, names: Iterable[str]) -> frozenset[str]:
        given = frozenset([names] if isinstance(names, str) else names)
        if unknown := given - self._tools.keys():
            known = ", ".join(self._tools) or "none"
            raise UsageError(f"{option}= names {min(unknown, key=str)!r}, which no ToolNode has. Their tools: {known}.")
        return given

    def _check_settings(self) -> None:
        if not isinstance(self.instructions, str) and not callable(self.instructions):
            raise UsageError(f"instructions= is text or a function of the context, not {self.instructions!r:.80}.")
        if not all(function is None or callable(function) for function in (self.input, self.output)):
            raise UsageError("input= is a function of the prompt's text, and output= a function of the graph's state.")
        if "messages" not in self.graph.channels and not (self.input and self.output):
            raise UsageError("This graph has no messages in its state, so it needs input= and output= functions.")
        if not self._takes_messages and not self.input:
            raise UsageError("This graph has no messages in its input schema, so it needs an input= function.")
        if not self._takes_messages and self.instructions:
            raise UsageError("This graph's input has no messages for instructions= to join. Add them in input=.")
        if self.limits.concurrent_requests or self.limits.requests_per_minute:
            raise UsageError("A graph makes its own requests, so limit them with its model's rate_limiter=.")
        if {"thread_id", "checkpoint_id"} & (self.config or {}).get("configurable", {}).keys():
            raise UsageError("config= cannot name a thread or a checkpoint. Use run(thread=...) and fork().")

    def _advance(self, run: Execution) -> Awaitable[str]:
        return Rounds(self, run).run_to_answer()

    def _count_tools(self) -> int:
        return len(self._tools)

    async def _check_pending(self, pending: Pending, edit: str | None) -> None:
        if pending.via:
            if runner := self._runners.get(pending.via[0]):
                await runner._check_pending(pending.replace(via=pending.via[1:]), edit)
        elif edit is not None and pending.is_call and pending.call:
            try:
                GraphTool(pending.name, self._tools.get(pending.name)).validate(pending.call.replace(arguments=edit))
            except ToolError as error:
                raise UsageError(f"The edit of {pending.name} was refused. {error.message}") from None
        elif edit is not None and pending.point not in ("interrupt", "run_start", "completion"):
            raise UsageError(f"A graph cannot be edited at {pending.point}. Go on, or cancel the run.")

    async def state(self, thread: str, *, user: str | None = None) -> Any:
        """The graph's state after the thread's last finished step, as LangGraph's `get_state(...).values` gives it."""
        await self._adopt_thread(thread, user)
        await (reading := Reading(self.store, thread)).refresh(user)
        journalled = JournalSaver(Memory.take_from(reading.transcript), lambda work: None)
        graph, saver = await self._with_saver(journalled, child=bool(reading.existing.parent))
        return (await graph.aget_state(place(thread, saver))).values

    async def _with_saver(self, journalled: Saver, child: bool) -> tuple[Pregel[Any], Saver]:
        """The graph to run, and what keeps its state."""
        # A child thread is forked and deleted with its parent, which knows only the journal.
        own = None if child else await self._own_saver()
        return (self._instructed, own) if own else (self._journalled, journalled)

    # A graph's own checkpointer.

    async def _own_saver(self) -> Saver | None:
        if self._saver is None and isinstance(self.graph.checkpointer, BaseCheckpointSaver):
            self._saver = await awaitable(self.graph.checkpointer)
        return self._saver

    async def _adopt_thread(self, thread: str, user: str | None = None) -> None:
        """Tells the journal what the checkpointer alone knows: a whole thread, or turns that were run directly."""
        check_ids(thread, user)
        saver = await self._own_saver()
        if not saver or not (saved := await saver.aget_tuple(place(thread, saver))):
            return
        with self._reading(thread, None) as reading:
            await reading.refresh(None)
            if adopting.wrote(reading, saved.metadata):
                return
        while not await adopting.adopt(Reading(self.store, thread), self._instructed, place(thread, saver), self.name):
            pass

    async def status(self, thread: str, *, user: str | None = None) -> ThreadState:
        await self._adopt_thread(thread, user)
        return await super().status(thread, user=user)

    async def history(self, thread: str, *, user: str | None = None) -> list[Message]:
        await self._adopt_thread(thread, user)
        return await super().history(thread, user=user)

    async def events(
        self, thread: str, *, after: int = 0, follow: bool = True, user: str | None = None
    ) -> AsyncIterator[Event]:
        await self._adopt_thread(thread, user)
        async for event in super().events(thread, after=after, follow=follow, user=user):
            yield event

    async def fork(self, thread: str, *, at: int | None = None, user: str | None = None) -> str:
        if await self._own_saver():
            raise UsageError(
                "A fork would lack what the graph's own checkpointer holds. Compile the graph without one."
            )
        return await super().fork(thread, at=at, user=user)

    async def delete(self, thread: str, *, user: str | None = None) -> bool:
        if not (saver := await self._own_saver()):
            return await super().delete(thread, user=user)
        if type(saver).delete_thread is BaseCheckpointSaver.delete_thread and (
            type(saver).adelete_thread is BaseCheckpointSaver.adelete_thread
        ):
            raise UsageError(f"{type(saver).__name__} cannot delete a thread, so nothing was deleted.")
        await self._adopt_thread(thread, user)
        if not inside(thread) and await look_up(self.store, thread, user):
            await saver.adelete_thread(thread)  # first, or a reader would adopt it again
        if deleted := await super().delete(thread, user=user):
            await saver.adelete_thread(thread)  # what its run wrote before it stopped
        return deleted


def _takes_messages(graph: Pregel[Any, Any, Any, Any]) -> bool:
    """A `StateGraph` drops the keys of an input that its input schema lacks, without a word."""
    builder = getattr(graph, "builder", None)
    return "messages" in (builder.schemas[builder.input_schema] if builder else graph.channels)


def _parts(graph: Pregel[Any, Any, Any, Any]) -> Iterator[Any]:
    for node in graph.nodes.values():
        yield getattr(node.bound, "runnable", node.bound)  # as it was before with_fallbacks()
        for inner in node.subgraphs:
            if isinstance(inner, Pregel):
                yield from _parts(inner)
