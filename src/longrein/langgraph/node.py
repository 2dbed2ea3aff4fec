"""A runner as a node in someone's graph."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from langchain_core import messages as lc
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    var_child_runnable_config,
)
from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.types import interrupt

from longrein.errors import ThreadNotFound, UsageError
from longrein.langgraph.interrupts import decisions, waiting
from longrein.langgraph.messages import from_langchain
from longrein.langgraph.state import as_messages
from longrein.langgraph.toolnodes import CONFIG_KEY, GraphCalls
from longrein.messages import Message, Pending, UserMessage, new_id
from longrein.runs.delegation import delegate
from longrein.runs.pausing import Suspended
from longrein.runs.result import Result
from longrein.runs.run import Run
from longrein.runs.runner import Runner
from longrein.threads import ids
from longrein.threads.transcript import notice


def as_node(runner: Runner[Any]) -> "RunnerNode":
    """A node that gives the state's `messages` to an agent or team, and adds its answer to them."""
    if not isinstance(runner, Runner):
        raise UsageError(f"as_node takes an Agent, a Team or another Runner, not {runner!r:.80}.")
    return RunnerNode(runner)


class RunnerNode(Runnable[Any, dict[str, Any]]):
    """Each task of the node has one run, named for it, so a task that LangGraph runs again goes on with that run."""

    def __init__(self, runner: Runner[Any]) -> None:
        self.runner, self.name = runner, runner.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> dict[str, Any]:
        with ThreadPoolExecutor(1) as pool:  # this thread may be running a loop, as a notebook's is
            return pool.submit(contextvars.copy_context().run, asyncio.run, self.ainvoke(input, config)).result()

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> dict[str, Any]:
        config = ensure_config(config)
        theirs = input.get("messages") if isinstance(input, dict) else getattr(input, "messages", None)
        if not (history := from_langchain(as_messages(theirs or []))):
            raise UsageError(f"The node {self.name} needs a state with at least one message under 'messages'.")
        prompt = history.pop() if isinstance(history[-1], UserMessage) else notice("It is your turn.")
        assert isinstance(prompt, UserMessage)
        given = config.get("configurable", {})
        task = ids.digest(given.get("checkpoint_ns") or new_id(), len(history), prompt.text)
        answer = lc.AIMessage("", id=f"longrein-{task}", name=self.name if self.runner.name.isidentifier() else None)
        # The runner's own LangChain models and tools are its business, and not the graph's to hear a second time.
        outer = var_child_runnable_config.set(None)
        try:
            calls = given.get(CONFIG_KEY)
            if calls and calls.run.loop is asyncio.get_running_loop():
                answer.content = (await self._delegate(calls, task, prompt, history)).text
            else:
                await self._run(config, task, prompt, history, answer)
        finally:
            var_child_runnable_config.reset(outer)
        return {"messages": [answer]}

    async def _delegate(self, calls: GraphCalls, task: str, prompt: UserMessage, history: list[Message]) -> Result[Any]:
        """Inside a GraphAgent it is a sub-agent like any other, with its events, approvals, hooks and limits."""
        calls.run.begin_graceful()
        try:
            result = await delegate(
                calls.run, self.runner, task, prompt, self.runner.name, history=history, force=True, here=True
            )
        except Suspended:
            calls.paused = True
            raise waiting() from None
        finally:
            calls.run.end_graceful()
        result.output  # noqa: B018 - raises unless the run completed
        return result

    async def _run(
        self, config: RunnableConfig, task: str, prompt: UserMessage, history: list[Message], answer: lc.AIMessage
    ) -> None:
        runner, thread = self.runner, f"lr_{ids.digest(self.name, None, task)}"  # the thread of a run with this key
        context = getattr(config.get("configurable", {}).get(CONFIG_KEY_RUNTIME), "context", None)
        try:
            events = [event async for event in runner.events(thread, follow=False)]
        except ThreadNotFound:
            events = []
        # LangGraph hands out answers in the order of the questions, so the earlier ones are asked again.
        pauses = [event.pending for event in events if event.type == "run_end" and event.pending]
        decided = [_decide(config, pending) for pending in pauses]
        if not events:
            run = runner.start(prompt, history=history, key=task, context=context)
        else:
            paused = (await runner.status(thread)).status == "paused"
            run = runner.resume(thread, context=context, **(decided[-1] if paused else {}))
        while (result := await _relay(run, config, answer)).pending:
            run = runner.resume(thread, context=context, **_decide(config, result.pending))


async def _relay(run: Run[Any], config: RunnableConfig, answer: lc.AIMessage) -> Result[Any]:
    """Streams the run's text as a chat model would, which is how LangGraph's `messages` mode gets it."""
    (heard,) = await get_async_callback_manager_for_config(config).on_chat_model_start({"name": answer.name}, [[]])
    try:
        path = None
        async for event in run:
            path = path or event.path
            if event.type == "text" and event.path == path:
                chunk = ChatGenerationChunk(
                    message=lc.AIMessageChunk(content=event.text, id=answer.id, name=answer.name)
                )
                await heard.on_llm_new_token(event.text, chunk=chunk)
        result = await run
        if not result.pending:
            result.output  # noqa: B018 - raises unless the run completed
            answer.content = result.text
    except BaseException as error:
        await run.cancel("the graph stopped", grace=0)
        await heard.on_llm_error(error)
        raise
    await heard.on_llm_end(LLMResult(generations=[[] if result.pending else [ChatGeneration(message=answer)]]))
    return result


def _decide(config: RunnableConfig, pending: tuple[Pending, ...]) -> dict[str, Any]:
    """The arguments of `resume`, from one interrupt for each thing that the run waits on."""
    inner = var_child_runnable_config.set(config)
    try:
        return decisions((item, interrupt(_question(item))) for item in pending)
    finally:
        var_child_runnable_config.reset(inner)


def _question(item: Pending) -> Any:
    if item.point == "interrupt":
        return item.value
    return {"point": item.point, "name": item.name, "args": item.args, "text": item.text, "path": [*item.path]}
