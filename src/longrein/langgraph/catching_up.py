"""What a graph's state lacks of its thread's history, and the other way round.

LangGraph keeps nothing of a step that did not finish, and the journal keeps all of it. So after a cancel, a failure or
a crash, the graph's next input carries the partial text, the finished results and word of the stop.
"""

from collections import Counter
from typing import Any

from langchain_core import messages as lc

from longrein.langgraph.channels import INSTRUCTIONS
from longrein.langgraph.memory import SAID, Memory
from longrein.langgraph.messages import calls_of, plain, to_langchain
from longrein.langgraph.state import as_messages, mark
from longrein.langgraph.toolnodes import CALLS
from longrein.messages import AssistantMessage, Message, ToolMessage, UserMessage
from longrein.threads.transcript import INTERRUPTED, Transcript

_MOST_CHARS = 2000


def missing(transcript: Transcript, memory: Memory, told: int, state: list[Any]) -> list[lc.BaseMessage]:
    """The messages that bring `state` up to date and leave it valid. It has had those before number `told`."""
    news = _numbered(transcript, told)
    if len(news) > 1:
        has, marks = {mark(message) for message in as_messages(state)}, _marks(memory)
        shared = [at for at, m in enumerate(news[:-1], 1) if m.id in has or marks.get(told + at - 1) in has]
        news = news[shared[-1] :] if shared else news
        if asides := _asides(memory, state):
            news.insert(-1, lc.HumanMessage(asides))
    elif state and news and getattr(state[-1], "id", None) == news[0].id:
        return []
    return joined(unanswered(state), news)


def steers(transcript: Transcript, memory: Memory, told: int, state: list[Any]) -> list[lc.BaseMessage]:
    """The steering messages that a graph in mid-round has not been given."""
    has, marks = {getattr(message, "id", None) for message in state}, _marks(memory)
    numbered = enumerate(zip(transcript.messages[told:], _numbered(transcript, told), strict=True), told)
    return [m for at, (our, m) in numbered if isinstance(our, UserMessage) and at not in marks and m.id not in has]


def unheard(transcript: Transcript, memory: Memory, state: Any) -> list[lc.BaseMessage]:
    """The messages of `state` that the history lacks, because the graph was run or updated by itself."""
    numbers = {message.id: at for at, message in enumerate(_numbered(transcript, 0))} | memory.under(SAID)
    theirs = [message for message in as_messages(state) if message.id != INSTRUCTIONS]
    shared = max((at for at, message in enumerate(theirs) if message.id in numbers), default=-1)
    # Past the last id that both know, such as among results, a message is known by its words.
    since = transcript.messages[numbers[theirs[shared].id] + 1 if shared >= 0 else 0 :]
    had, news = Counter((m.role, m.text) for m in (*since, *transcript.results.values())), []
    for message in theirs[shared + 1 :]:
        read = plain(message)
        had[read.role, read.text] -= 1
        if had[read.role, read.text] < 0:
            news.append(message)
    return news


def unanswered(state: list[Any]) -> dict[str, str]:
    """The names, by id, of the calls at the end of these messages that have no result."""
    answered = set()
    for item in reversed(state):
        if not isinstance(message := next(as_messages([item]), None), lc.ToolMessage):
            return {id: name for id, name in _calls(message).items() if id not in answered}
        answered.add(message.tool_call_id)
    return {}


def _calls(message: lc.BaseMessage | None) -> dict[str, str]:
    return {call["id"]: call["name"] for call in calls_of(message) if call["id"]} if message else {}


def _marks(memory: Memory) -> dict[int, str]:
    return {number: mark for mark, number in memory.under(SAID).items()}


def _numbered(transcript: Transcript, first: int) -> list[lc.BaseMessage]:
    """The history from there on, with the call ids that the graph knows, and message ids that never change."""
    messages: list[Message] = []
    ids: dict[str, str] = {}
    for message in transcript.messages[first:]:
        if isinstance(message, AssistantMessage) and message.calls:
            ids |= {call.id: call.provider_id or call.id for call in message.calls}
            message = message.replace(calls=tuple(call.replace(id=ids[call.id]) for call in message.calls))
        elif isinstance(message, ToolMessage):
            message = message.replace(call_id=ids.get(message.call_id, message.call_id))
        messages.append(message)
    theirs = to_langchain(messages)
    for number, converted in enumerate(theirs, first):
        converted.id = converted.id or f"{transcript.turns[0].start.run}-{number}"
    return theirs


def joined(waiting: dict[str, str], news: list[lc.BaseMessage]) -> list[lc.BaseMessage]:
    """Without the results that follow no call, and with one for each call that the conversation goes past."""
    valid: list[lc.BaseMessage] = []
    for message in news:
        if not isinstance(message, lc.ToolMessage):
            valid += to_langchain([ToolMessage(INTERRUPTED, id, name, "unknown") for id, name in waiting.items()])
            valid.append(message)
            waiting = _calls(message)
        elif waiting.pop(message.tool_call_id, None) is not None:
            valid.append(message)
    return valid


def _asides(memory: Memory, state: list[Any]) -> str:
    """Word of the results that came outside the history, in a parallel branch or inside a tool, and went no further."""
    has = {getattr(message, "id", None) for message in state}
    lines = [
        f"{call['name']}({call['arguments']}) gave: {call['aside'][:_MOST_CHARS]}"
        for call in memory.under(CALLS).values()
        if "aside" in call and getattr(call["output"], "id", "") not in has
    ]
    return "[Before the stop, these calls had also finished.\n{}]".format("\n".join(lines)) if lines else ""
