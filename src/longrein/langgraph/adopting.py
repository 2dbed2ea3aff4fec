"""Brings into a thread's journal what was done on a graph's own checkpointer without the `GraphAgent`."""

import contextlib
from time import time
from typing import Any

from langchain_core import messages as lc
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from msgspec.structs import replace

from longrein.errors import UsageError
from longrein.events import Event, RunEnded, RunStarted, Saved, ToolResult
from longrein.langgraph import catching_up
from longrein.langgraph.interrupts import questions
from longrein.langgraph.memory import PROGRESS, Memory
from longrein.langgraph.messages import from_langchain
from longrein.langgraph.state import result_for
from longrein.messages import Message, new_id
from longrein.threads import ids
from longrein.threads.encoding import ENTRY, encode_checked
from longrein.threads.reading import Reading
from longrein.threads.store import ThreadInfo
from longrein.threads.transcript import Transcript, notice

#: The keys in a checkpoint's metadata for the thread's user, and for the run that wrote the checkpoint.
OWNER, WRITER = "longrein_user", "longrein_run"


def wrote(reading: Reading, metadata: Any) -> bool:
    """Whether a run in this journal wrote the checkpoint."""
    return any(turn.start.run == (metadata or {}).get(WRITER) for turn in reversed(reading.transcript.turns))


async def adopt(reading: Reading, graph: Pregel[Any], place: RunnableConfig, runner: str) -> None:
    """Appends one run, with the messages that the journal lacks and what the graph waits on. It uses up `reading`."""
    await reading.refresh(None)  # first, so that the append is refused if a run begins meanwhile
    state = await graph.aget_state(place)
    if wrote(reading, state.metadata) or (reading.info and reading.info.status in ("running", "queued")):
        return
    transcript, memory = reading.transcript, Memory.take_from(reading.transcript)
    held = state.values.get("messages", []) if isinstance(state.values, dict) else []
    news, progress = catching_up.unheard(transcript, memory, held), memory.get(PROGRESS)
    if progress and not news and bool(progress["ended"]) != bool(state.next):
        return
    run, messages = new_id(), _well_formed(from_langchain(news)) or [notice("The graph was run by itself here.")]
    events: list[Event] = [*_results(transcript, news), RunStarted(run, tuple(messages))]
    for event in events:
        transcript.apply(event)
    info = reading.info or _new_thread(reading.thread, state.metadata or {}, messages)
    pending = tuple(questions(state.interrupts, (runner,), info.user))
    end = RunEnded("paused" if pending else "cancelled" if state.next else "completed", pending=pending)
    events += [Saved(PROGRESS, [{"run": run, "told": len(transcript.messages), "ended": int(not state.next)}]), end]
    info = info.replace(run=run, runner=runner, status=end.status, lease="")
    info = info.replace(length=info.length + len(events), updated=time())
    entries = [encode_checked(replace(event, at=info.updated), ENTRY) for event in events]
    await reading.store.append(info, entries)  # or another just did


def _new_thread(thread: str, metadata: Any, messages: list[Message]) -> ThreadInfo:
    # Its user is never whoever asks first, or one could read another's thread by knowing its id.
    owner = metadata.get(OWNER) or metadata.get("user_id")
    title = ids.title(next((message.text for message in messages if message.role == "user"), ""))
    return ThreadInfo(thread, time(), user=str(owner) if owner else None, title=title)


def _results(transcript: Transcript, news: list[lc.BaseMessage]) -> list[ToolResult]:
    """Those of the calls that the journal left open."""
    waiting = {call.provider_id or call.id: call for call in transcript.calls if call.id not in transcript.results}
    results = []
    for message in news:
        if not isinstance(message, lc.ToolMessage):
            break
        if call := waiting.pop(message.tool_call_id, None):
            results.append(ToolResult(result_for(call, message)))
    return results


def _well_formed(messages: list[Message]) -> list[Message]:
    """Without the results that follow no call, and with one for each call that the conversation went past."""
    transcript = Transcript()
    for message in messages:
        with contextlib.suppress(UsageError):
            transcript.started = {call.id: call for call in transcript.calls}
            transcript._add(message)
    return [*transcript.messages, *transcript.results.values()]
