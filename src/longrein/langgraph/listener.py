"""LangChain's callbacks, passed to the narrator from whichever thread a node runs in."""

from time import perf_counter
from typing import Any
from uuid import UUID

from langchain_core import messages as lc
from langchain_core.callbacks import BaseCallbackHandler

from longrein.errors import UsageError
from longrein.events import NodeStarted, ToolStarted
from longrein.langgraph.messages import said
from longrein.langgraph.narrator import Speech
from longrein.langgraph.responses import Responses
from longrein.langgraph.state import nodes_of, written
from longrein.langgraph.toolnodes import CALLS, GraphCalls, in_tool, result_in
from longrein.messages import ToolCall
from longrein.tools.invoke import result_of, to_content


class Listener(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, calls: GraphCalls, responses: Responses) -> None:
        self._responses = responses
        self._calls, self._narrator, self._post = calls, calls.narrator, calls.narrator.post
        self._nodes: dict[UUID, tuple[str, str]] = {}
        self._speeches: dict[UUID, Speech] = {}
        self._tools: dict[UUID, tuple[ToolCall, tuple[str, ...]]] = {}

    # Nodes.

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        tags = more.get("tags") or ()
        if "langsmith:hidden" not in tags and any(tag.startswith("graph:step:") for tag in tags):
            task = _task(more)
            self._nodes[run_id] = node, _ = "/".join(nodes_of(task)), task
            self._post(self._narrator.tell, NodeStarted(node))
            self._post(self._calls.task_began, task)
            self._responses.node_began(node, task, inputs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **more: Any) -> None:
        if node := self._nodes.pop(run_id, None):
            self._post(self._narrator.node_ended, *node, outputs)
            self._responses.node_ended(*node, outputs)

    # Models.

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **more: Any) -> None:
        self._narrator.check_open()
        self._refuse_model_guards()
        self._narrator.check_budgets(for_model=True)
        metadata, quiet = more.get("metadata") or {}, "nostream" in (more.get("tags") or ())
        provider, model = metadata.get("ls_provider", ""), metadata.get("ls_model_name") or "model"
        self._speeches[run_id] = speech = Speech(
            nodes_of(task := _task(more)), task, provider, model, perf_counter(), quiet
        )
        self._post(self._narrator.model_started, speech, quiet or bool(in_tool.get()))

    on_llm_start = on_chat_model_start  # type: ignore[assignment]

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **more: Any) -> None:
        self._narrator.check_open()
        if (speech := self._speeches.get(run_id)) and not speech.quiet:
            text, reasoning = said(chunk.message) if hasattr(chunk, "message") else (token, "")
            if text or reasoning:
                self._post(self._narrator.model_spoke, speech, text, reasoning)

    def on_llm_end(self, response: Any, *, run_id: UUID, **more: Any) -> None:
        if speech := self._speeches.pop(run_id, None):
            first = response.generations[0][0]
            self._post(self._narrator.model_ended, speech, getattr(first, "message", None) or lc.AIMessage(first.text))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if speech := self._speeches.pop(run_id, None):
            self._post(self._narrator.model_ended, speech, None)

    def _refuse_model_guards(self) -> None:
        """A graph makes its own requests, so what would have to stand between it and its model cannot work."""
        run, refuse = self._narrator.run, self._narrator.refuse
        for point in "before_model", "after_model":
            for hook in (*run.interceptors(point), *run.breakpoints(point)):
                advice = "Use LangChain's middleware or, on a runner above the graph, nested=False."
                refuse(UsageError(f"The {point} hook {hook.name} cannot cover a graph's own models. {advice}"))
        if any(runner.limits.cost for runner in run.lineage):
            refuse(UsageError("Limits(cost=) cannot cover a graph's own models. Use Limits(tokens=)."))

    # Tools that a node runs by itself. Those can be recorded, but neither held back nor replayed.

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **more: Any) -> None:
        name = serialized["name"]
        if in_tool.get() == name:
            return
        self._narrator.check_open()
        if self._calls.guarded(name):
            problem = f"A node runs {name} by itself, where approvals and tool hooks cannot reach."
            self._narrator.refuse(UsageError(f"{problem} Run it in a ToolNode that is a node, or is awaited."))
        self._narrator.check_budgets(for_model=False)
        theirs = {"name": name, "args": more.get("inputs") or {"input": input_str}, "id": more.get("tool_call_id")}
        self._post(self._tool_started, run_id, theirs, _task(more))

    def on_tool_end(self, output: Any, *, run_id: UUID, **more: Any) -> None:
        self._post(self._tool_ended, run_id, output)

    on_tool_error = on_tool_end  # type: ignore[assignment]

    def _tool_started(self, run_id: UUID, theirs: dict[str, Any], task: str) -> None:
        narrator = self._narrator
        if not theirs["id"]:  # the node passed only the arguments
            same = (c for c in narrator.transcript.calls if c.name == theirs["name"])
            theirs["id"] = next((c.provider_id for c in same if c.id not in narrator.transcript.started), "")
        self._tools[run_id] = call, within = self._calls.identify(theirs), nodes_of(task)
        narrator.run.begin_graceful()
        narrator.journal.add(narrator.placed(ToolStarted(call), call, within))
        narrator.journal.write_now()

    def _tool_ended(self, run_id: UUID, output: Any) -> None:
        if started := self._tools.pop(run_id, None):
            call, within = started
            if not isinstance(output, BaseException):
                result = result_in(output, call) if any(written(output)) else result_of(call, to_content(output))
                self._calls.finish(f"{CALLS}{run_id}", call, within, result)
            self._narrator.journal.write_now()
            self._narrator.run.end_graceful()


class StreamingListener(Listener):
    """LangChain's models stream for a handler that has these two methods."""

    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_iter = tap_output_aiter


def _task(details: dict[str, Any]) -> str:
    return str((details.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))
