"""The one writer of a thread.

Every append names the length and the inbox count that it expects. So a writer that lost its lease is refused, and so
is one that has not seen a new post: it reads the post, thinks again about what depends on it, and retries.
"""

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Sequence
from time import time
from typing import Protocol

import msgspec
from msgspec.structs import replace

from longrein import _json
from longrein.errors import LeaseLost, StoreError
from longrein.events import (
    Aside,
    ChildEnded,
    Compacted,
    Decision,
    Event,
    ReasoningDelta,
    Retry,
    RunEnded,
    RunReleased,
    StepStarted,
    TextDelta,
    ToolStarted,
    as_heard,
)
from longrein.messages import AssistantMessage
from longrein.threads import inbox, watch
from longrein.threads.alarms import Alarms
from longrein.threads.encoding import ENTRY, encode_checked
from longrein.threads.memory import MemoryStore
from longrein.threads.reading import Reading
from longrein.threads.store import Page, ThreadInfo

_MADE_HERE = frozenset([StepStarted, ToolStarted])  # of values that were checked before
_SPENDING = frozenset([StepStarted, Decision, Compacted, ChildEnded, Aside])


class Holder(Protocol):
    path: tuple[str, ...]
    #: Whether anyone listens.
    listened: bool
    #: Whether what it spends counts against the budget of a run above it.
    metered: bool
    publish: Callable[[list[Event]], None]

    def stop(self, reason: str, grace: float, *, inherited: bool) -> None: ...
    def on_failure(self, error: Exception) -> None: ...
    def on_spending(self) -> None: ...


class _Entry(msgspec.Struct, eq=False, gc=False):
    event: Event
    body: bytes
    #: Whether listeners have heard it already. If not, they do once it is durable.
    heard: bool = False
    #: Asked right before each attempt to write it. Such an entry joins the transcript only once it is written.
    only_if: Callable[[], bool] | None = None
    #: How many posts leave the inbox with it.
    takes: int = 0


def _stamp_and_encode(event: Event) -> bytes:
    event.at = time() // 0.001 / 1000
    if type(event) is Decision and event.streamed:
        event = replace(event, message=event.message.replace(text="", reasoning=""))
    return _json.encode(event) if type(event) in _MADE_HERE else encode_checked(event, ENTRY)


def _after(info: ThreadInfo, last: Event, count: int) -> ThreadInfo:
    """The thread's info after `count` more entries, of which this is the last."""
    status = last.status if type(last) is RunEnded else "crashed" if type(last) is RunReleased else "running"
    return replace(info, status=status, length=info.length + count, updated=last.at)


def _written_first() -> bool:
    """The condition of an entry that must not join the transcript before it is written."""
    return True


class Journal:
    info: ThreadInfo

    def __init__(self, reading: Reading, holder: Holder) -> None:
        self.reading, self.transcript = reading, reading.transcript
        self._store, self._thread, self._path = reading.store, reading.thread, holder.path
        # Weakly, so that a run is freed as soon as it ends and makes no work for the garbage collector.
        self._holder, self._publish, self._listened = weakref.ref(holder), holder.publish, holder.listened
        self._metered, self._loop = holder.metered, asyncio.get_running_loop()
        self._queue: list[_Entry] = []
        self._waiters: list[tuple[_Entry, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._alarms, self._alarm_set = Alarms.of(self._loop), False
        self._watch: watch.Watch | None = None
        self._stale = False
        self._kind: type[TextDelta | ReasoningDelta] | None = None
        self._deltas: list[str] = []
        self._closed = False
        #: Whether the transcript says exactly what the store does, now that the run has ended.
        self.whole = False

    async def open(self, info: ThreadInfo, events: list[Event], takes: int, queue: bool = False) -> bool:
        """Takes the lease named in `info` and writes the first events, unless the thread changed since it was read.

        With `queue`, it takes no lease and leaves the run for a worker.
        """
        bodies = list(map(_stamp_and_encode, events))
        after = _after(info, events[-1], len(events))
        if not await self._store.append(after := replace(after, status="queued") if queue else after, bodies, takes):
            return False
        self._written([_Entry(event, b"", only_if=_written_first) for event in events], bodies, takes, after)
        if queue:
            return True
        self._watch = watch.Watch(self._store, self._thread, self.info.version, self._on_change, info.lease)
        for post in self.reading.posts:
            self._offer(post)
        return True

    def close(self) -> None:
        """Stops renewing the lease. If the run's end was not written, the thread will read as crashed."""
        self._closed = True
        if self._alarm_set:
            self._call_off_alarm()
        if self._watch:
            self._watch.close()
            self._watch = None

    def stream(self, kind: type[TextDelta | ReasoningDelta], deltas: Sequence[str]) -> None:
        """Tells listeners each delta now, and writes them as one entry within a chunk's time."""
        if self._kind is not kind:
            self._end_chunk()
            self._kind = kind
            self._write_soon()
        self._deltas += deltas
        path, thread = self._path, self._thread
        self._publish([kind(delta, path=path, thread=thread) for delta in deltas])

    def add_reply(self, reply: AssistantMessage, cost: float = 0) -> None:
        """Adds a reply, after making any deltas add up to it."""
        self._end_chunk()
        said, thought = "".join(self.transcript.text), "".join(self.transcript.reasoning)
        if not reply.text.startswith(said) or not reply.reasoning.startswith(thought):
            self.note(Retry("The whole reply differs from what was streamed."))
            said = thought = ""
        if streamed := bool(said or thought):
            if len(reply.reasoning) > len(thought):
                self.stream(ReasoningDelta, [reply.reasoning[len(thought) :]])
            if len(reply.text) > len(said):
                self.stream(TextDelta, [reply.text[len(said) :]])
        self.add(Decision(reply, cost, streamed))

    def note(self, event: Event) -> None:
        """Tells listeners now, and writes it with whatever is written next."""
        self._enqueue(event, True)
        if self._listened:
            self._publish(as_heard(event, self._path, self._thread))

    def add(self, event: Event, takes: int = 0) -> None:
        """Writes it with the next commit, or within a chunk's time, and tells listeners then."""
        self._enqueue(event, takes=takes)
        self._write_soon()

    def write_now(self) -> None:
        self._end_chunk()
        if self._queue:
            self._start_writer()

    async def commit(self, event: Event | None = None, only_if: Callable[[], bool] | None = None) -> bool:
        """Returns when `event` and all before it are durable. False if `only_if` kept the event out.

        Cancelling the caller does not stop the write.
        """
        if self._closed:
            raise LeaseLost("The run has ended.")
        if event:
            self._enqueue(event, only_if=only_if)
        if self._queue and type(self._store) is MemoryStore:  # it never waits, so a task would be wasted
            await self._write()
        elif self._queue:
            self._waiters.append((self._queue[-1], written := self._loop.create_future()))
            self._start_writer()
            await written
        return event is None or event.seq > 0

    async def settle(self) -> None:
        """Waits for all that is queued to be durable, even if the caller is cancelled meanwhile."""
        while self._queue and not self._closed:
            with contextlib.suppress(asyncio.CancelledError):
                await self.commit()

    @property
    def ending(self) -> bool:
        return bool(self._queue) and type(self._queue[-1].event) is RunEnded

    def untaken(self) -> list[inbox.Post]:
        return self.reading.posts[sum(entry.takes for entry in self._queue) :] if self.reading.posts else []

    def _enqueue(
        self, event: Event, heard: bool = False, only_if: Callable[[], bool] | None = None, takes: int = 0
    ) -> None:
        if self._closed:  # a tool that outlived its run
            return
        if self._kind:
            self._end_chunk()
        self._queue.append(_Entry(event, _stamp_and_encode(event), heard, only_if, takes))
        if not only_if:
            self.transcript.apply(event)
            if self._metered and type(event) in _SPENDING and (holder := self._holder()):
                holder.on_spending()

    def _end_chunk(self) -> None:
        if kind := self._kind:
            text, self._kind, self._deltas = "".join(self._deltas), None, []
            self._enqueue(kind(text), heard=True)

    def _write_soon(self) -> None:
        if not self._alarm_set and not self._closed:
            self._alarm_set = True
            self._alarms.set(self._on_alarm, self._loop)

    def _call_off_alarm(self) -> None:
        self._alarm_set = False
        self._alarms.call_off(self._on_alarm)

    def _on_alarm(self) -> None:
        self._call_off_alarm()  # it may have been set anew since it rang
        self.write_now()

    def _on_change(self) -> None:
        self._stale = True
        self._start_writer()

    def _start_writer(self) -> None:
        if not self._writer and not self._closed:
            self._writer = asyncio.Task(self._write(), loop=self._loop)  # never eagerly, before it is noted here
            self._writer.add_done_callback(self._on_writer_done)

    def _on_writer_done(self, writer: "asyncio.Task[None]") -> None:
        self._writer = None
        error = None if writer.cancelled() else writer.exception()  # a closing loop cancels every task
        if isinstance(error, Exception):
            for _, written in self._waiters:
                if not written.done():
                    written.set_exception(error)
            self._waiters.clear()
            if holder := self._holder():
                holder.on_failure(error)
        elif self._waiters or self._stale:
            self._start_writer()

    async def _write(self) -> None:
        while (self._queue or self._stale) and not self._closed:
            try:
                if self._stale:
                    self._stale = False
                    self._catch_up(await self._store.read(self._thread, self.info.length))
                bodies, batch, taken = [], [], 0
                for entry in self._queue:
                    if not entry.only_if or entry.only_if():
                        bodies.append(entry.body)
                        batch.append(entry)
                        taken += entry.takes
                self._queue = batch[:]
                if batch:
                    info = _after(self.info, batch[-1].event, len(batch))
                    if await self._store.append(info, bodies, taken):
                        self._written(batch, bodies, taken, info)
                    else:
                        self._stale = True
            except BaseException:
                self._stale = True  # the append may have landed all the same
                raise
            if self._waiters:
                self._wake_waiters()
                if not self._waiters and not self._stale:
                    return

    def _written(self, batch: list[_Entry], bodies: Sequence[bytes], taken: int, info: ThreadInfo) -> None:
        reading, transcript, own = self.reading, self.transcript, self._watch
        self.info = reading.info = info
        del self._queue[: len(batch)]
        del reading.posts[:taken]
        if self._alarm_set and not self._queue and not self._kind:  # else it would spend a write on the next note
            self._call_off_alarm()
        reading.size += sum(map(len, bodies))
        for entry in batch:
            transcript.length = entry.event.seq = transcript.length + 1
            if entry.only_if:
                transcript.apply(entry.event)
            if self._listened and not entry.heard:
                self._publish(as_heard(entry.event, self._path, self._thread))
        if own:
            own.version = info.length + info.posted
        if batch and (own is None or len(own.peers) > 1):
            watch.announce(self._store, self._thread, own, Page(info, bodies, ()))
        if info.status != "running":
            self.whole = not self._queue
            self.close()
            self._queue.clear()

    def _catch_up(self, page: Page | None) -> None:
        """Takes in new posts, and learns whether an append that seemed to fail had landed."""
        if page is None or page.info.created != self.info.created:
            raise LeaseLost(f"Thread {self._thread!r} was deleted while this run held it.")
        landed = self._queue[: len(page.entries)]
        if page.info.lease != self.info.lease:
            raise LeaseLost(f"Another process took thread {self._thread!r} over, so this run stopped.")
        if [entry.body for entry in landed] != list(page.entries):
            raise StoreError(f"A write to thread {self._thread!r} failed and landed later, so this run stopped.")
        new = page.info.posted - self.info.posted
        lapsed = page.info.status == "crashed" and not (landed and type(landed[-1].event) is RunReleased)
        self._written(landed, page.entries, 0, page.info.replace(status="running") if lapsed else page.info)
        self.reading.posts = [inbox.read(item) for item in page.inbox]
        for post in self.reading.posts[len(page.inbox) - new :]:
            self._offer(post)

    def _offer(self, post: inbox.Post) -> None:
        if isinstance(post, inbox.Cancel) and post.length >= self.transcript.began and (holder := self._holder()):
            holder.stop(post.reason, post.grace, inherited=post.inherited)

    def _wake_waiters(self) -> None:
        queued = set(self._queue)
        for entry, written in self._waiters:
            if entry not in queued and not written.done():
                written.set_result(None)
        self._waiters = [waiter for waiter in self._waiters if waiter[0] in queued]
