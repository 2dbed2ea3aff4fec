"""What the protocols share: a run that lasts only while its client waits, and what that client may say and be told."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import groupby
from typing import Any, Self

import anyio

from longrein.errors import LeaseLost, Released
from longrein.events import Event, ReasoningDelta, TextDelta
from longrein.messages import AssistantMessage, Content, Message, Pending, UserMessage
from longrein.runs import Result, Run, Runner
from longrein.server.refusals import Refusal
from longrein.server.service import Service
from longrein.server.streams import HEARTBEAT_SECONDS

#: A start, resume or recovery by the service, which lacks only its `on_event=`.
Begin = Callable[..., Run[Any]]

GONE = "the client went away"
_BATCH_SECONDS = 0.02  # as often as a screen is drawn; a write for each delta of a fast model costs more than the run


class Attended:
    """Leaving `async with` cancels the run, with the usual grace for tools that have started."""

    #: Whether any tool has started, in the run or below it.
    acted = False

    def __init__(self, service: Service, begin: Begin) -> None:
        self._heard, self._news = list[Event](), asyncio.Event()
        self.run = begin(on_event=self._hear)
        self._ended = asyncio.create_task(service.ended(self.run))
        self._ended.add_done_callback(lambda _: self._news.set())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):  # the MCP SDK cancels again at every await
            if not self.run.done:
                await self.run.cancel(GONE)
            await self._ended

    async def batches(self) -> AsyncIterator[list[Event]]:
        """The events since the last batch, with deltas joined. An empty one says that it is time for a heartbeat."""
        clock = asyncio.get_running_loop().time
        due = clock() + HEARTBEAT_SECONDS
        while self._heard or not self._ended.done():
            if clock() >= due:  # even while events come, since the client may be told none of them
                due = clock() + HEARTBEAT_SECONDS
                yield []
            elif self._heard:
                heard, self._heard = self._heard, []
                yield _joined(heard)
                await asyncio.wait([self._ended], timeout=_BATCH_SECONDS)
            else:
                self._news.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._news.wait()

    async def result(self) -> Result[Any]:
        try:
            return await self.run
        except (Released, LeaseLost):
            raise Refusal(503, f"This server let go of the run on thread {self.run.thread!r}.") from None

    def _hear(self, event: Event) -> None:
        self.acted = self.acted or event.type == "tool_start"
        self._heard.append(event)
        self._news.set()


def _joined(events: list[Event]) -> list[Event]:
    joined: list[Event] = []
    for (kind, thread), group in groupby(events, lambda event: (type(event), event.thread)):
        if kind is TextDelta or kind is ReasoningDelta:
            joined.append(kind("".join(delta.text for delta in group), thread=thread))  # type: ignore[union-attr]
        else:
            joined += group
    return joined


def reviews_answer(runner: Runner[Any]) -> bool:
    """Whether an interceptor or a person gets to change the answer, so that no client may see it before then."""
    pausing = [hook for hook in runner.breakpoints if hook.pause and hook.point in ("after_model", "completion")]
    return any(hook.enabled for hook in (*runner.interceptors.at.get("completion", ()), *pausing))


def untrusted(said: Iterable[tuple[str, Content]]) -> list[Message]:
    """A history from a client's roles and contents.

    Its system messages become the user's, so they cannot outrank the runner's instructions and the run-start
    interceptors see them. Its tool results are left out: no tool of ours is known to have given them.
    """
    history: list[Message] = []
    for role, content in said:
        message = UserMessage(content)
        if role == "assistant" and message.text.strip():
            history.append(AssistantMessage(message.text))
        elif role in ("user", "system", "developer") and (message.text.strip() or message.images):
            history.append(message)
    return history


def waiting_on(thread: str, pending: Iterable[Pending]) -> str:
    words = {"approval": "approval of {}", "interrupt": "the answer to an interrupt"}
    what = dict.fromkeys(words.get(it.point, "a breakpoint").format(it.name) for it in pending)
    return (
        f"The run on thread {thread} is paused, waiting on {' and '.join(what)}. "
        "That cannot be decided from here: a person decides in Longrein's inspector or command line."
    )
