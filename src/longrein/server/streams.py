"""Following a tree of threads, and sending what happens as server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from functools import partial
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from longrein import _json
from longrein.errors import ThreadNotFound
from longrein.events import Event, RunEnded, RunStarted
from longrein.server.service import Service
from longrein.server.tails import Tail
from longrein.threads import Page
from longrein.threads.store import GOING, UNFINISHED
from longrein.threads.watch import Watch

T = TypeVar("T")

HEARTBEAT_SECONDS = 15.0
_CRASHED_POLL_SECONDS = 0.25
_CHUNK_BYTES = 1 << 16
HEARTBEAT = b":\n\n"


def data(value: object) -> bytes:
    """One message of an event stream."""
    return b"data: %b\n\n" % _json.encode(value)


async def follow(
    root: Tail, closed: asyncio.Event, *, always: bool = False, run: str = ""
) -> AsyncGenerator[Event | None]:
    """The tree's events as they are stored, with None whenever it has caught up, and now and then while it waits.

    It ends once the thread's run is over, unless `always`; where a run other than `run` begins; and in any case when
    the server has closed.
    """
    wake, loop = asyncio.Event(), asyncio.get_running_loop()
    watches: dict[Tail, Watch] = {}

    def changed(tail: Tail, appended: Page | None = None) -> None:
        tail.expire(appended)
        wake.set()

    closing = asyncio.ensure_future(closed.wait())
    closing.add_done_callback(lambda _: changed(root))
    try:
        while True:
            last = closing.done()
            wake.clear()
            async for event in root.advance():
                if run and type(event) is RunStarted and event.thread == root.thread and event.run != run:
                    return
                yield event
            yield None
            assert root.info
            if last or not (always or root.info.status in GOING):
                return
            # The store reports a crashed or missing thread at every poll, so those are looked at on a slower timer.
            going = root.info.status in GOING
            tails = {root, *(it for it in root.family() if (it.info.status in UNFINISHED if it.info else going))}
            live = {tail: tail.info for tail in tails if tail.info and tail.info.status != "crashed"}
            for tail in watches.keys() - live.keys():
                watches.pop(tail).close()
            for tail, info in live.items():
                if tail not in watches:
                    watches[tail] = Watch(tail.store, tail.thread, info.version, partial(changed, tail))
                    watches[tail].on_page = partial(changed, tail)
                    changed(tail)  # it may have changed before the watch began
                watches[tail].version = info.version
            timer = loop.call_later(HEARTBEAT_SECONDS if len(live) == len(tails) else _CRASHED_POLL_SECONDS, wake.set)
            await wake.wait()
            timer.cancel()
            for tail in tails - live.keys():
                tail.expire()
    finally:
        closing.cancel()
        for watch in watches.values():
            watch.close()


async def messages(root: Tail, events: AsyncGenerator[Event | None], always: bool = False) -> AsyncGenerator[bytes]:
    """What `follow` gives, as the chunks of an event stream."""

    def word(kind: str, status: str) -> bytes:
        return data({"type": kind, "thread": root.thread, "status": status})

    chunk, status, loop = bytearray(), "", asyncio.get_running_loop()
    sent, ended, caught_up = loop.time(), "idle", False
    async with contextlib.aclosing(events):
        try:
            async for event in events:
                caught_up = event is None
                if event:
                    chunk += b"id: %b\n%b" % (root.cursor.encode(), data(event))
                    ended = event.status if type(event) is RunEnded and event.thread == root.thread else ended
                elif root.info and root.info.status != status:
                    chunk += word("status", status := root.info.status)
                elif not chunk and loop.time() - sent > HEARTBEAT_SECONDS - 1:
                    chunk += HEARTBEAT
                if chunk and (caught_up or len(chunk) > _CHUNK_BYTES):
                    yield bytes(chunk)
                    chunk, sent = bytearray(), loop.time()
            status = status if caught_up else ended  # if it stopped short of a later run
        except ThreadNotFound:
            status, always = "deleted", False
    if not always and status not in GOING:
        chunk += word("end", status)
    yield bytes(chunk)


class EventStream(Response):
    """It takes the next chunk only when the last is sent, and closes `chunks` as soon as the client has gone."""

    media_type = "text/event-stream"

    def __init__(self, service: Service, user: str | None, chunks: AsyncGenerator[bytes]) -> None:
        self._slots, self._user, self._chunks = service.streams, user, chunks
        self.init_headers({"x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._slots.hold(self._user), contextlib.suppress(ClientDisconnect):
            await while_connected(receive, self._send(send))

    async def _send(self, send: Send) -> None:
        async with contextlib.aclosing(self._chunks):
            first = await anext(self._chunks, b"")  # an error up to here still gets its own status
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Cancels the work, and raises ClientDisconnect, as soon as the client has gone."""
    working, leaving = asyncio.ensure_future(work), asyncio.create_task(_until_disconnected(receive))
    leaving.add_done_callback(lambda _: working.cancel())
    try:
        await asyncio.wait([working])
    finally:
        leaving.cancel()
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
