"""Our tools as LangChain's."""

import json
import threading
from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.runtime import get_runtime
from langgraph.types import interrupt
from pydantic import PrivateAttr

from longrein.agent import Agent
from longrein.langgraph.interrupts import decisions
from longrein.langgraph.messages import to_langchain
from longrein.langgraph.toolnodes import CONFIG_KEY, approved, in_tool
from longrein.messages import AssistantMessage, Pending, ToolCall, ToolMessage
from longrein.models import Listener, ModelInfo, Request
from longrein.runs.delegation import RunnerTool
from longrein.runs.sync import _Blocking
from longrein.threads.ids import digest
from longrein.tools import Tool, Toolbox, ToolLike

_NOBODY_TO_ASK = "It needs a person's approval, which can be asked for only by a tool call inside a graph."
_asking = threading.Lock()


def to_langchain_tools(tools: Iterable[ToolLike]) -> list[BaseTool]:
    """LangChain's form of anything that `tools=` takes. It blocks while a toolset lists its tools."""
    box = Toolbox(tools)
    if box.toolsets:
        _Blocking(box).offer()
    return [ExportedTool.of(tool) for tool in box]


class _Caller:
    """A model that calls one tool, with the prompt as its arguments."""

    info = ModelInfo("longrein", "caller")

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        if len(request.messages) > 1:
            return AssistantMessage("Done.")
        return AssistantMessage(calls=(ToolCall(request.tools[0].name, request.messages[0].text),))

    async def aclose(self) -> None:
        pass


class ExportedTool(BaseTool):
    """Each call is a short run of an agent, so validation, approval, timeouts, retries and caches hold as they are."""

    _agent: Agent[str] = PrivateAttr()

    @classmethod
    def of(cls, tool: Tool) -> "ExportedTool":
        schema = {"type": "object", "properties": {}} | tool.parameters
        exported = cls(name=tool.name, description=tool.description, args_schema=schema, handle_tool_error=True)
        above = tool.runner.store if isinstance(tool, RunnerTool) else None
        exported._agent = Agent(_Caller(), name="langchain", tools=[tool], store=above)
        return exported

    @property
    def original(self) -> Tool:
        return next(iter(self._agent.tools))

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """As keywords, an argument named `config` or `self` would collide with LangChain's own."""
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, args: dict[str, Any], call_id: str | None) -> Any:
        return _Blocking(self)._call(self._arun, args, call_id)

    async def _arun(self, args: dict[str, Any], call_id: str | None) -> Any:
        settings, prompt = ensure_config().get("configurable", {}), json.dumps(args, default=str)
        task = settings.get("checkpoint_ns")  # names the node's task, and is the same when the node runs again
        user = settings[CONFIG_KEY].run.user if CONFIG_KEY in settings else settings.get("user_id")
        options: dict[str, Any] = {"context": get_runtime().context if task else None, "user": user}
        may_ask = task and call_id and (self.original.approval or self.original.delegates)
        key = digest(str(settings.get("thread_id")), task, call_id, prompt) if may_ask else None
        result = await self._agent.run(prompt, key=key, **options)
        while result.pending:
            if not key and not all(item.is_call for item in result.pending):
                raise ToolException(_NOBODY_TO_ASK)
            answers = [(item, _ask(item, key, settings) if key else _NOBODY_TO_ASK) for item in result.pending]
            result = await self._agent.resume(result.thread, **decisions(answers), **options)
        outcome = next((message for message in result.messages if isinstance(message, ToolMessage)), None)
        if outcome is None or outcome.outcome != "ok":
            raise ToolException(outcome.text if outcome else "The call was cancelled before it started.")
        [theirs] = to_langchain([outcome])
        return theirs.model_copy(update={"tool_call_id": call_id}) if call_id else theirs.content


def _ask(item: Pending, key: str, settings: dict[str, Any]) -> Any:
    """An answer must name its question.

    LangGraph pairs them by order, and a ToolNode's calls run side by side, so a bare True could approve another call.
    """
    id = f"approval-{digest(key, item.id if item.via else '', item.name, item.arguments)[:12]}"
    question = {"approval": id, "tool": item.name, "args": item.args, "resume_with": {id: True}}
    if item.point == "interrupt":
        question = {"approval": id, "tool": item.name, "question": item.value}
    if in_tool.get() == item.name and not item.via:  # a GraphAgent gives each call interrupts of its own
        if (call := approved.get()) and call.args == item.args:  # unless middleware has changed them since
            return True
        answer = interrupt(question)
        return answer.get(id, answer) if isinstance(answer, dict) else answer
    with _asking:
        while True:
            for answer in settings[CONFIG_KEY_SCRATCHPAD].resume:  # with those that other calls have drawn
                if isinstance(answer, dict) and id in answer:
                    return answer[id]
            interrupt(question)
