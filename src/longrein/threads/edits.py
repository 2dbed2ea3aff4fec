"""What can be done to a thread from outside its run: cancel, fork and delete."""

import asyncio
import contextlib
from time import time
from typing import Literal

from msgspec.structs import replace

from longrein import _json
from longrein.errors import ThreadBusy, UsageError
from longrein.events import Cancelled, Forked, RunEnded
from longrein.threads import inbox, watch
from longrein.threads.ids import new_thread_id
from longrein.threads.reading import look_up, not_found, until_released
from longrein.threads.store import ALL, LEASE_SECONDS, UNFINISHED, Store, ThreadInfo
from longrein.threads.transcript import Transcript

DEFAULT_GRACE = 5.0
DELETING = "the thread is being deleted"

Stopped = Literal["stopped", "stopping", "not_running"]


def check_cancel(reason: str, grace: float) -> None:
    if not isinstance(reason, str) or not isinstance(grace, int | float):
        raise UsageError(f"A cancel takes its reason as text and its grace in seconds, not {reason!r} and {grace!r}.")


async def cancel(
    store: Store, info: ThreadInfo | None, reason: str, grace: float, wait: bool = True, inherited: bool = False
) -> Stopped:
    """Cancels the run that `info` shows, and no later one."""
    check_cancel(reason, grace)
    if info is None or info.status not in UNFINISHED:
        return "not_running"
    run, grace = info.run, min(grace, 1e9)  # JSON has no infinity
    with contextlib.suppress(TimeoutError):
        # Long enough for the grace to pass, or for a dead holder's lease to expire.
        async with asyncio.timeout(grace + LEASE_SECONDS + 1):
            while info and info.run == run and info.status in UNFINISHED:
                if info.status == "running":
                    await inbox.send(store, info.id, inbox.Cancel(info.length, reason, grace, inherited))
                    if not wait:
                        return "stopping"
                    info = await until_released(store, info)
                elif await _abandon(store, info, reason, inherited):
                    break
                else:
                    info = await look_up(store, info.id, None)
            return "stopped"
    return "stopping"


async def delete(store: Store, info: ThreadInfo | None, erase: bool = True) -> bool:
    if info is None:
        return False
    if info.parent:  # its parent would take it for one that had not begun
        raise UsageError(f"Thread {info.id!r} works for {info.parent!r}, and is deleted with that one.")
    if await cancel(store, info, DELETING, 0) == "stopping":
        raise ThreadBusy(f"Thread {info.id!r} was not deleted, because its run did not stop.")
    deleted = await store.delete(info.id, erase)
    watch.announce(store, info.id)
    return deleted


async def _abandon(store: Store, info: ThreadInfo, reason: str, inherited: bool) -> bool:
    """Ends a run that nobody holds as cancelled."""
    if ended := await end(store, info, Cancelled(reason, inherited), RunEnded("cancelled")):
        await abandon_children(store, info.id, reason)
    return ended


async def end(store: Store, info: ThreadInfo, *events: Cancelled | RunEnded) -> bool:
    """Writes the end of a run that nobody holds. False if the thread changed since `info` was read."""
    last = events[-1]
    assert isinstance(last, RunEnded)
    now = round(time(), 3)
    entries = [_json.encode(replace(event, at=now)) for event in events]
    ended = info.replace(status=last.status, length=info.length + len(entries), updated=now, lease="")
    if written := await store.append(ended, entries):
        watch.announce(store, info.id)
    return written


async def abandon_children(store: Store, thread: str, reason: str) -> None:
    """One may still be running: on another worker, or under a dead process's lease."""
    unfinished = [child for child in await store.threads(parent=thread, limit=ALL) if child.status in UNFINISHED]
    await asyncio.gather(*(cancel(store, child, reason, DEFAULT_GRACE, inherited=True) for child in unfinished))


async def fork(store: Store, thread: str, at: int | None, user: str | None) -> str:
    await _copy(store, thread, copy := new_thread_id("fork"), None, at, user)
    return copy


async def _copy(store: Store, thread: str, copy: str, parent: str | None, at: int | None, user: str | None) -> None:
    page = await store.read(thread)
    if page is None or user not in (None, page.info.user):
        raise not_found(thread)
    if at is not None and not 1 <= at <= page.info.length:
        raise UsageError(f"at= must be from 1 to {page.info.length}, the length of thread {thread!r}, not {at}.")
    entries = [*page.entries[:at], _json.encode(Forked(thread, at=round(time(), 3)))]
    (transcript := Transcript()).load(entries)
    turn, now = transcript.turns[-1], time()
    # A delegation that is open at the cut goes on in the copy of its child, so the child repeats nothing.
    for child in {child for earlier in transcript.turns for child in earlier.children}:
        if await look_up(store, f"{thread}/{child}", None):
            await _copy(store, f"{thread}/{child}", f"{copy}/{child}", copy, None, None)
    status = turn.end.status if turn.end else "idle"
    changes = {"created": now, "updated": now, "length": len(entries), "posted": 0, "lease": "", "parent": parent}
    await store.append(page.info.replace(id=copy, status=status, run=turn.start.run, **changes), entries)
