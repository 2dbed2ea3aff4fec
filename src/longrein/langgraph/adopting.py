"""Brings into a thread's journal what was done on a graph's own checkpointer without the `GraphAgent`."""

from time import time
from typing import Any

from langchain_core import messages as lc
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from msgspec.structs import replace

from longrein.errors import ThreadError
from longrein.events import Event, RunEnded, RunStarted, Saved, ToolResult
from longrein.langgraph import catching_up
from longrein.langgraph.interrupts import questions
from longrein.langgraph.memory import PROGRESS, Memory
from longrein.langgraph.messages import from_langchain
from longrein.langgraph.responses import RESPONDED
from longrein.langgraph.state import result_for
from longrein.messages import new_id
from longrein.threads import ids
from longrein.threads.encoding import ENTRY, encode_checked
from longrein.threads.reading import Reading
from longrein.threads.store import LIVE, ThreadInfo
from longrein.threads.transcript import Transcript, notice

#: The keys in a checkpoint's metadata for the thread's user, and for the run that wrote the checkpoint.
OWNER, WRITER = "longrein_user", "longrein_run"


def wrote(reading: Reading, metadata: Any) -> bool:
    """Whether a run in this journal wrote the checkpoint."""
    return any(turn.start.run == (metadata or {}).get(WRITER) for turn in reversed(reading.transcript.turns))


async def adopt(reading: Reading, graph: Pregel[Any], place: RunnableConfig, runner: str) -> bool:
    """Appends one run, with the messages that the journal lacks and what the graph waits on. It uses up `reading`.

    False if the thread changed meanwhile, so that nothing was appended.
    """
    await reading.refresh(None)  # first, so that the append is refused if a run begins meanwhile
    state, transcript = await graph.aget_state(place), reading.transcript
    if not state.metadata or wrote(reading, state.metadata):
        return True
    # Its user is never whoever asks first, or one could read another's thread by knowing its id.
    owner = str(state.metadata.get(OWNER) or state.metadata.get("user_id") or "") or None
    info = reading.info or ThreadInfo(reading.thread, time(), user=owner)
    if info.user not in (None, owner) and (owner or info.runner != runner):
        raise ThreadError(f"The graph's checkpointer has another user's thread under the id {info.id!r}.")
    if info.status in LIVE:
        return True
    memory = Memory.take_from(transcript)
    held = state.values.get("messages", []) if isinstance(state.values, dict) else []
    news, progress = catching_up.unheard(transcript, memory, held), memory.get(PROGRESS)
    pending = tuple(questions(state.interrupts, (runner,), info.user))
    asks_anew = any(all(item.id not in turn.asked for turn in transcript.turns) for item in pending)
    if progress and not (news or asks_anew) and bool(progress["ended"]) != bool(state.next):
        return True
    messages = from_langchain(catching_up.joined({}, news)) or [notice("The graph was run by itself here.")]
    events: list[Event] = [*_results(transcript, news), RunStarted(run := new_id(), tuple(messages))]
    for event in events:
        transcript.apply(event)
    if progress and progress["ended"]:  # this is another round
        events.append(Saved(RESPONDED))
    end = RunEnded("paused" if pending else "cancelled" if state.next else "completed", pending=pending)
    events += [Saved(PROGRESS, [{"run": run, "told": len(transcript.messages), "ended": int(not state.next)}]), end]
    title = info.title or ids.title(next((message.text for message in messages if message.role == "user"), ""))
    info = info.replace(run=run, runner=runner, status=end.status, lease="", title=title)
    info = info.replace(length=info.length + len(events), updated=time())
    return await reading.store.append(info, [encode_checked(replace(each, at=info.updated), ENTRY) for each in events])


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
