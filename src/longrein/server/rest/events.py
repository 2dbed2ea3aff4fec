"""A thread's events, stored and live."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from longrein.control.prices import price
from longrein.events import Decision, Event
from longrein.server.operations import Call, Operations
from longrein.server.streams import EventStream, follow, messages
from longrein.server.tails import Tail

api = Operations()

E = TypeVar("E", bound=Event | None)


class _Reading(Struct):
    after: str = ""
    tree: bool = False
    cost: bool = False


class Paging(_Reading):
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000


class Journal(Struct):
    events: list[Event]
    cursor: str
    more: bool


@api.add("GET /api/threads/{thread}/journal", "read")
async def get_journal(call: Call, query: Paging) -> Journal:
    """The stored events. With `more`, ask again after `cursor`."""
    tail, events = await _tail(call, query.after, query.tree), list[Event]()
    async with contextlib.aclosing(_priced(call, tail.advance()) if query.cost else tail.advance()) as stored:
        async for event in stored:
            events.append(event)
            if len(events) == query.limit:
                break
    return Journal(events, tail.cursor, len(events) == query.limit)


class Following(_Reading):
    follow: Literal["run", "always"] = "run"


@api.add("GET /api/threads/{thread}/events", "read", header="Last-Event-ID")
async def follow_events(call: Call, query: Following) -> EventStream:
    """The events past `Last-Event-ID` or `after`, and new ones as they are stored."""
    tail = await _tail(call, call.request.headers.get("last-event-id") or query.after, query.tree)
    events = follow(tail, call.service.closed, always=(always := query.follow == "always"))
    chunks = messages(tail, _priced(call, events) if query.cost else events, always)
    return EventStream(call.service, call.caller.user, chunks)


async def _tail(call: Call, cursor: str, tree: bool) -> Tail:
    runner, info = await call.thread()
    return await Tail.from_cursor(runner.store, info, cursor, tree)


async def _priced(call: Call, events: AsyncGenerator[E]) -> AsyncGenerator[E]:
    own = {model: both for runner in call.service.runners.values() for model, both in runner.limits.prices.items()}
    unpriced = {""}
    async with contextlib.aclosing(events):
        async for event in events:
            if isinstance(event, Decision) and not event.cost and (reply := event.message).model not in unpriced:
                if (cost := price("", reply.model, reply.usage, own)) is None:
                    unpriced.add(reply.model)
                event.cost = cost or 0.0
            yield event
