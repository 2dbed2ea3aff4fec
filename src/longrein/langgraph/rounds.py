"""Takes a graph from whatever its thread's journal says to an answer."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from langchain_core import messages as lc
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.channels import LastValue
from langgraph.errors import GraphDrained, GraphRecursionError, is_invalid_resume
from langgraph.types import Command, Interrupt, Overwrite
from pydantic import ValidationError

from longrein._workers import resolved
from longrein.errors import LimitExceeded, UsageError
from longrein.langgraph import catching_up
from longrein.langgraph.adopting import OWNER, WRITER
from longrein.langgraph.channels import INSTRUCTIONS, leading
from longrein.langgraph.interrupts import graph_id
from longrein.langgraph.listener import Listener, StreamingListener
from longrein.langgraph.memory import PROGRESS, ROUND, Memory
from longrein.langgraph.narrator import Narrator
from longrein.langgraph.responses import Responses
from longrein.langgraph.savers import JournalSaver, place
from longrein.langgraph.state import as_messages
from longrein.langgraph.toolnodes import CONFIG_KEY, GraphCalls, in_tool
from longrein.messages import UserMessage
from longrein.runs import course
from longrein.runs.execution import Execution
from longrein.runs.pausing import Suspended, hold
from longrein.tools.invoke import to_content
from longrein.tools.signature import problems

if TYPE_CHECKING:
    from longrein.langgraph.graph import GraphAgent

_GIVEN = f"{ROUND}given"  # the note of the answers that this round has sent to its interrupts


class Rounds:
    """A round is the graph from one input to its end. A run has another for a steering message that comes late."""

    def __init__(self, agent: GraphAgent, run: Execution) -> None:
        self.agent, self.run, self.transcript = agent, run, run.transcript
        self.memory = Memory.take_from(run.transcript)
        self.narrator = Narrator(run, self.memory)
        self.calls = GraphCalls(self.narrator, agent.approval, agent.idempotent)
        self._journalled = JournalSaver(self.memory, self.narrator.post)
        self._progress = self.memory.get(PROGRESS) or {"run": "", "told": 0, "ended": True}
        self._responses = Responses(self.memory, agent.graph.channels)

    async def run_to_answer(self) -> str:
        # This run may have been started by another graph's tool, whose callbacks and checkpointer are not for it.
        var_child_runnable_config.set(None)
        in_tool.set("")
        try:
            answer = await self._run_to_answer()
        except GraphRecursionError:
            message = "The graph reached its recursion limit. Raise it with config={'recursion_limit': ...}."
            raise LimitExceeded(message, limit="steps") from None
        finally:
            try:
                await self.calls.abandon()
            finally:
                self.narrator.post(self._journalled.flush)
                self.narrator.close()
        self.memory.leave_with(self.transcript)
        return answer

    async def _run_to_answer(self) -> str:
        run, agent = self.run, self.agent
        self._graph, self._saver = await agent._with_saver(self._journalled, child=bool(run.parent))
        listener = (StreamingListener if run.stream else Listener)(self.calls, self._responses)
        self._place = place(run.thread, self._saver)
        self._config = merge_configs(agent.config, self._place, {"callbacks": [listener]})
        self._config["configurable"] |= {CONFIG_KEY: self.calls} | ({"user_id": run.user} if run.user else {})
        if self._saver is not self._journalled:  # it may outlast our store, and be used without it
            marks = {WRITER: run.turn.start.run} | ({OWNER: run.user} if run.user else {})
            self._config["metadata"] = self._config.get("metadata", {}) | marks
        while True:
            run.check()
            if self._progress["run"] == run.turn.start.run and not self._progress["ended"]:
                await self._go_on()
            elif course.steered(run):
                await course.take_steers(run)
            elif reply := self.transcript.reply:
                return reply.text
            else:
                await self._stream(await self._input(), begins=True)

    async def _stored(self) -> tuple[Any, list[Any]]:
        """The newest checkpoint and its messages, without those of a step that did not finish."""
        if not (saved := await self._saver.aget_tuple(self._place)) or not self.agent._takes_messages:
            return saved, []
        if not isinstance(messages := saved.checkpoint["channel_values"].get("messages"), list):
            messages = (await self._graph.aget_state(merge_configs(self._place, saved.config))).values.get("messages")
        return saved, messages or []

    async def _input(self) -> Any:
        agent, run = self.agent, self.run
        saved, state = await self._stored()
        told = self._progress["told"] if saved else 0  # an in-memory checkpointer forgets
        custom = await resolved(agent.input(self._request())) if agent.input else {}
        if not agent._takes_messages:
            return custom
        if not isinstance(custom, dict):
            raise UsageError(f"For a graph with messages, input= returns a dict, not {custom!r:.80}.")
        messages = catching_up.missing(self.transcript, self.memory, told, state)
        if "messages" in custom:
            messages[-1:] = as_messages(custom["messages"])
        text = await resolved(agent.instructions(run.context)) if callable(agent.instructions) else agent.instructions
        head = [lc.SystemMessage(text, id=INSTRUCTIONS)] if text else []
        had = leading(state)
        whole = [*head, *state[len(had) :], *messages]
        if not state or self._replaces_messages:
            messages = whole
        elif [m.content for m in had] != [m.content for m in head]:
            return custom | {"messages": Overwrite(whole)}
        return custom | {"messages": messages}

    @property
    def _replaces_messages(self) -> bool:
        return isinstance(self._graph.channels["messages"], LastValue)

    def _request(self) -> str:
        """What the user has said in this run that the graph has not been given."""
        turn, messages = self.run.turn, self.transcript.messages
        if not self.agent._takes_messages and len(self.transcript.turns) == 1 and len(turn.start.messages) > 1:
            raise UsageError("This graph's input has no messages, so it cannot be given a history.")
        steers = len(turn.start.messages) - 1 if len(self.transcript.turns) > 1 else 0  # those that waited for it
        first = max(turn.prompt - steers, self._progress["told"])
        said = [message for message in messages[first:] if isinstance(message, UserMessage) and not message.notice]
        if not self.agent._takes_messages and any(message.images for message in said):
            raise UsageError("This graph's input has no messages, so it cannot be given an image.")
        return "\n\n".join(message.text for message in said)

    async def _go_on(self) -> None:
        run, (saved, state) = self.run, await self._stored()
        if saved is None:
            raise UsageError("The graph's checkpointer no longer has this run. Send a new message to go on.")
        if self._graph.interrupt_before_nodes:  # LangGraph takes any resume for leave to pass, even after a crash
            await self._stop_at_node(only_before=True)
        update = None
        if self.agent._takes_messages and not (self.transcript.calls or catching_up.unanswered(state)):
            if course.steered(run) and not self.transcript.reply:
                await course.take_steers(run)
            if steers := catching_up.steers(self.transcript, self.memory, self._progress["told"], state):
                update = {"messages": [*state, *steers] if self._replaces_messages else steers}
        # An answer that is sent twice would also answer its node's next interrupt.
        given = self.memory.get(_GIVEN) or []
        decided = [id for id in run.turn.decided if run.turn.asked[id].point == "interrupt"]
        unsent = [id for id in decided if id not in given and not run.turn.asked[id].via]
        if unsent:
            self.memory.set(_GIVEN, [*given, *unsent])
        answers = {graph_id(id): self.calls.interrupts.answer(id) for id in unsent}
        command: Any = Command(update=update, resume=answers or None) if update or answers else None
        await self._stream(command, begins=False, answered=unsent)

    async def _stream(self, input: Any, begins: bool, answered: Sequence[str] = ()) -> None:
        run, calls = self.run, self.calls
        try:
            interrupts = await self._follow(input, begins)
        except GraphDrained:
            return
        except Exception as error:
            await calls.settle()
            run.check()
            if not (answered and is_invalid_resume(error)):
                raise
            for id in answered:  # LangGraph does not say which; it will ask again for those that it still lacks
                calls.interrupts.refuse(id, problems(error) if isinstance(error, ValidationError) else repr(error))
            return
        await calls.settle()
        run.check()
        if interrupts is None:
            return await self._end()
        if lost := {id for id in interrupts if id in run.turn.decided} - set(answered):
            # The run stopped after these answers were sent and before the graph had stored them.
            return self.memory.set(_GIVEN, [id for id in self.memory.get(_GIVEN) or [] if id not in lost])
        self.narrator.clear_floor()
        if not calls.paused:
            await self._stop_at_node(only_before=False)
        if not run.turn.undecided() and not run.waiting_below:
            raise UsageError("The graph stopped on an interrupt that was answered already.")
        raise Suspended

    async def _follow(self, input: Any, begins: bool) -> list[str] | None:
        """Runs the graph. Returns the ids of the interrupts that it stopped on, or None if it came to its end."""
        run, calls, told = self.run, self.calls, len(self.transcript.messages)
        self._responses.state = None
        calls.restart()
        self.narrator.forget_state()
        asked: list[str] | None = None
        unnoted, stepped = begins or bool(getattr(input, "update", None)), False
        options: dict[str, Any] = {"stream_mode": ["values", "updates"], "durability": "sync", "control": calls.control}
        parts: Any = self._graph.astream(input, self._config, context=run.context, **options)
        async with contextlib.aclosing(parts):
            async for mode, part in parts:
                if unnoted:
                    self._note_input(told, begins)
                unnoted, stepped = False, stepped or mode == "updates"
                if mode == "values" and asked is None:  # after a stop, it shows a step that is not over
                    self._observe(part, given=not (stepped or begins))
                    if self.narrator.behind and not self.transcript.calls and self._goes_on():
                        await run.journal.commit()  # or the next node's text would be heard before this reply
                elif mode == "updates" and "__interrupt__" in part:
                    asked = [*(asked or ()), *self._ask(part["__interrupt__"])]
                elif mode == "updates":
                    self._responses.updated(part)
        if not stepped and (hidden := (await self._graph.aget_state(self._place)).interrupts):
            return self._ask(hidden)  # the stream leaves out those of an edge from START
        return asked

    def _ask(self, interrupts: Sequence[Interrupt]) -> list[str]:
        self.calls.paused |= bool(interrupts)
        return self.calls.interrupts.ask(interrupts)

    def _note_input(self, told: int, begins: bool) -> None:
        self._journalled.flush()  # the input, before the note that the graph has it
        if begins:
            self.memory.drop(ROUND)
        self._note(told, ended=False)

    def _goes_on(self) -> bool:
        state_keys = self._graph.stream_channels_list
        return self._saver is not self._journalled or any(name not in state_keys for name in self._journalled.updated)

    def _observe(self, state: Any, given: bool) -> None:
        """With `given`, no node has added to it, so the history has all of its messages."""
        self._responses.state = state
        if given:
            self.narrator.forget_state()
        if isinstance(state, dict) and isinstance(messages := state.get("messages"), list):
            self.narrator.state_is(messages)

    async def _stop_at_node(self, only_before: bool) -> None:
        """Pauses for `interrupt_before=` and `interrupt_after=`."""
        run, snapshot = self.run, await self._graph.aget_state(self._place)
        id, before = f"{snapshot.config['configurable']['checkpoint_id']}.node", self._graph.interrupt_before_nodes
        if only_before and (id in run.turn.decided or not any(before == "*" or n in before for n in snapshot.next)):
            return
        if id in run.turn.decided:  # a subgraph's next stop, within the same step
            id = f"{id}.{len(run.turn.asked)}"
        if id not in run.turn.asked:
            hold(run, id, "node", None, ", ".join(snapshot.next))
        raise Suspended

    async def _end(self) -> None:
        answer = await resolved((self.agent.output or self._default_answer)(self._responses.state))
        text = str(to_content(answer))
        if self.transcript.calls or not (reply := self.transcript.reply) or reply.text != text:
            self.narrator.answer(text)
        self.narrator.clear_floor()
        self._note(len(self.transcript.messages), ended=True)

    def _default_answer(self, state: Any) -> Any:
        if (structured := self._responses.fresh) is not None:
            return structured
        last = next(as_messages(state.get("messages", [])[-1:]), None)
        return last.text if isinstance(last, lc.AIMessage | lc.ToolMessage) else ""

    def _note(self, told: int, ended: bool) -> None:
        self._progress = {"run": self.run.turn.start.run, "told": told, "ended": ended}
        self.memory.set(PROGRESS, self._progress)
