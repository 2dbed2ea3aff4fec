"""Listing, searching, reading, forking and deleting threads."""

import asyncio
import contextlib
import time
from typing import Annotated, Any

from msgspec import Meta, Struct

from longrein.errors import LongreinError, UsageError
from longrein.messages import AssistantMessage, Message, Pending, Usage
from longrein.plans import MemberState, Plan
from longrein.runs import Runner
from longrein.server.operations import Body, Call, Operations
from longrein.threads import Status, ThreadInfo
from longrein.threads.reading import not_found
from longrein.threads.store import ALL
from longrein.threads.transcript import Transcript

api = Operations()

Seq = Annotated[int, Meta(ge=1, le=ALL)]

_SEARCH_SECONDS = 1.0


class Thread(Struct):
    id: str
    status: Status
    title: str
    runner: str
    user: str | None
    parent: str | None
    created: float
    updated: float
    length: int
    run: str


class Listing(Struct):
    q: Annotated[str, Meta(max_length=200)] = ""
    status: Status | None = None
    user: str | None = None
    parent: str | None = None
    after: Annotated[str, Meta(pattern=r"^[^\x00]*$")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Threads(Struct):
    threads: list[Thread]
    next: str | None


@api.add("GET /api/threads", "read")
async def list_threads(call: Call, query: Listing) -> Threads:
    """One page, newest first. A search reads for a second at most, so its page may be short and yet not the last."""
    user, words, after = call.caller.acting_for(query.user), query.q.strip().casefold(), query.after
    found, size, deadline = list[Thread](), 200 if words else query.limit + 1, time.monotonic() + _SEARCH_SECONDS
    while True:
        batch = [
            (reader, info)
            for reader in call.service.readers
            for info in await reader.threads(
                status=query.status, user=user, parent=query.parent, after=after, limit=size
            )
        ]
        batch.sort(key=lambda pair: (pair[1].created, pair[1].id), reverse=True)
        for reader, info in batch[:size]:
            if len(found) == query.limit or (after != query.after and time.monotonic() > deadline):
                return Threads(found, after)
            if not words or await _mentions(reader, info, words):
                found.append(Thread(**_fields(info, Thread)))
            after = info.cursor
        if len(batch) < size:
            return Threads(found, None)


async def _mentions(reader: Runner[Any], info: ThreadInfo, words: str) -> bool:
    texts = [info.id, info.title, info.user or ""]
    if not any(words in text.casefold() for text in texts):
        await asyncio.sleep(0)  # a store in memory never lets other requests in
        with contextlib.suppress(LongreinError):  # one that was deleted just now, or is damaged, spoils no search
            for message in (await _transcript(reader, info, ALL)).history(live=True):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                texts += [message.text, *(f"{call.name} {call.arguments}" for call in calls)]
    return any(words in text.casefold() for text in texts)


def _fields(info: ThreadInfo, shape: type[Struct]) -> dict[str, Any]:
    return {name: getattr(info, name) for name in shape.__struct_fields__ if hasattr(info, name)}


async def _transcript(reader: Runner[Any], info: ThreadInfo, length: int) -> Transcript:
    if (page := await reader.store.read(info.id, 0, length)) is None or page.info.created != info.created:
        raise not_found(info.id)
    (transcript := Transcript()).load(page.entries)
    return transcript


class ThreadDetail(Thread):
    steps: int
    usage: Usage
    reason: str
    pending: tuple[Pending, ...]
    plan: Plan | None
    members: dict[str, MemberState]
    runnable: bool


@api.add("GET /api/threads/{thread}", "read")
async def get_thread(call: Call) -> ThreadDetail:
    """Where the thread and its newest run stand."""
    runner, info = await call.thread()
    state = await runner.status(info.id, user=call.caller.user)
    return ThreadDetail(**_fields(state, ThreadDetail), runnable=type(runner) is not Runner)


class Messages(Struct):
    messages: list[Message]


@api.add("GET /api/threads/{thread}/history", "read")
async def get_history(call: Call) -> Messages:
    """The whole conversation."""
    runner, info = await call.thread()
    return Messages(await runner.history(info.id, user=call.caller.user))


class Moment(Struct):
    at: Seq | None = None


@api.add("GET /api/threads/{thread}/window", "debug")
async def get_window(call: Call, query: Moment) -> Messages:
    """The history as the model saw it at an entry, after any compaction and edits."""
    runner, info = await call.thread()
    if query.at and query.at > info.length:
        raise UsageError(f"at must be from 1 to {info.length}, the length of the thread, not {query.at}.")
    return Messages((await _transcript(runner, info, query.at or ALL)).window)


class Forking(Body):
    at: Seq | None = None


class Copy(Struct):
    thread: str


@api.add("POST /api/threads/{thread}/fork", "fork", {Copy: 201})
async def fork_thread(call: Call, body: Forking) -> Copy:
    """Copies the thread, up to and with the entry `at`."""
    runner, info = await call.thread()
    if info.parent:  # the copy would be a root, out from under its parent's interceptors and limits
        call.caller.require("edit")
    with call.service.runs.hold(call.caller.user):  # or any number at once could pass the check
        await call.service.check_new_thread(call.caller)
        return Copy(await runner.fork(info.id, at=body.at, user=call.caller.user))


class Deleted(Struct):
    deleted: bool


@api.add("DELETE /api/threads/{thread}", "delete")
async def delete_thread(call: Call) -> Deleted:
    """Cancels the thread's run, then removes it and its children for good."""
    runner, info = await call.thread()
    return Deleted(await runner.delete(info.id, user=call.caller.user))
