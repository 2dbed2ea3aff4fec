"""The conformance suite of the Store protocol. Each check is an async function of a store, which need not be empty."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from longrein import _json
from longrein.messages import new_id
from longrein.threads.store import ALL, LEASE_SECONDS, Page, Store, ThreadInfo

Check = Callable[[Store], Coroutine[Any, Any, None]]

#: Async functions of an empty store. Each raises AssertionError if the store breaks the protocol.
STORE_CHECKS: list[Check] = []


def _check(check: Check) -> Check:
    STORE_CHECKS.append(check)
    return check


async def _create(store: Store, **fields: Any) -> ThreadInfo:
    info = ThreadInfo(f"check-{new_id()}", time.time(), status="running", length=1, lease="a").replace(**fields)
    assert await store.append(info, [b"1"]), "a new thread was refused"
    return info


async def _read(store: Store, info: ThreadInfo, after: int = 0) -> Page:
    page = await store.read(info.id, after)
    assert page, "the thread is gone"
    return page


@_check
async def keeps_entries_and_info_exactly(store: Store) -> None:
    info = await _create(store, id=f'it\'s "é" %s ?; {new_id()}', user="ü'ser", runner="r", title="😀", run="r1")
    entries = [_json.encode("NUL \0, lone \ud800, 😀"), _json.encode("x" * 2_000_000)]
    info = info.replace(length=3, status="completed", updated=time.time(), run="r2", runner="s")
    assert await store.append(info, entries)
    page = await _read(store, info)
    assert (page.info, list(page.entries), list(page.inbox)) == (info, [b"1", *entries], [])
    assert list((await _read(store, info, 2)).entries) == entries[1:]
    assert not (await _read(store, info, ALL)).entries
    assert await store.read(info.id, 1, 1) == page.replace(entries=page.entries[1:2]), "limit was ignored"
    assert await store.read("no such thread") is None


@_check
async def refuses_an_append_that_expects_another_state(store: Store) -> None:
    info = await _create(store)
    right = info.replace(length=2)
    for change in {"length": 1}, {"length": 3}, {"created": 1.0}, {"posted": 1}, {"lease": "b"}, {"id": new_id()}:
        assert not await store.append(right.replace(**change), [b"2"]), f"accepted despite {change}"
    page = await _read(store, info)
    assert (page.info, list(page.entries)) == (info, [b"1"])
    assert await store.append(right.replace(status="paused"), [b"2"])
    assert await store.append(info.replace(length=3, lease="b"), [b"3"]), "an ended thread is free"


@_check
async def lets_one_of_many_writers_win_from_any_loop(store: Store) -> None:
    new = ThreadInfo(f"check-{new_id()}", time.time(), status="completed")
    for length in 1, 2:
        claims = [store.append(new.replace(length=length, lease=f"{n}"), [b"%d" % n]) for n in range(8)]
        won = await asyncio.gather(*claims[:4], *(asyncio.to_thread(asyncio.run, claim) for claim in claims[4:]))
        assert won.count(True) == 1
        assert (await _read(store, new)).entries[-1] == b"%d" % won.index(True)


@_check
async def keeps_posts_in_order_until_they_are_taken(store: Store) -> None:
    info = await _create(store)
    for count, item in enumerate([b'"a"', b'"b"', b'"b"'], 1):
        assert await store.post(info.id, item) == info.replace(posted=count)
    assert not await store.append(info.replace(length=2), [b"2"], taken=1), "the writer had not seen the posts"
    assert await store.append(info.replace(length=2, posted=3), [b"2"], taken=2)
    await store.post(info.id, b'"c"')
    assert list((await _read(store, info)).inbox) == [b'"b"', b'"c"']
    assert await store.post("no such thread", b"1") is None


@_check
async def reports_what_changed(store: Store) -> None:
    same, appended, posted, deleted = infos = [await _create(store) for _ in range(4)]
    await store.append(appended.replace(length=2), [b"2"])
    await store.post(posted.id, b"1")
    await store.delete(deleted.id, False)
    assert set(await store.changed({info.id: info.version for info in infos})) == {i.id for i in infos if i != same}


@_check
async def expires_a_lease_that_is_not_renewed(store: Store) -> None:
    if not store.shared:
        return
    user = new_id()
    alive, dead = await _create(store, user=user), await _create(store, user=user)
    for _ in range(5):
        await asyncio.sleep(LEASE_SECONDS * 0.22)
        await store.renew({alive.id: "a", dead.id: "not its token"})
    assert [(await _read(store, info)).info.status for info in (alive, dead)] == ["running", "crashed"]
    assert [info.id for info in await store.threads(status="crashed", user=user)] == [dead.id]
    assert [info.id for info in await store.threads(status="running", user=user)] == [alive.id]
    assert list(await store.changed({alive.id: 1, dead.id: 1})) == [dead.id]
    assert not await store.append(alive.replace(length=2, lease="b"), [b"2"])
    assert await store.append(dead.replace(length=2, lease="b"), [b"2"])
    assert not await store.append(dead.replace(length=3), [b"3"]), "the old holder is fenced off"


@_check
async def frees_a_thread_that_its_holder_lets_go_of(store: Store) -> None:
    info = await _create(store, user=new_id(), status="crashed")
    assert list(await store.threads(status="crashed", user=info.user)) == [info]
    assert await store.append(info.replace(length=2, status="queued", lease="b"), [b"2"])
    assert await store.append(info.replace(length=3, status="running", lease="c"), [b"3"])


@_check
async def lists_newest_first_in_pages(store: Store) -> None:
    user = new_id()
    made = [
        await _create(store, id=f"{user}-{n}", created=1e9 + n // 2, user=user, status="paused" if n % 3 else "failed")
        for n in range(7)
    ][::-1]
    child = await _create(store, user=user, parent=made[0].id)
    await _create(store, user=new_id())
    assert list(await store.threads(user=user, limit=4)) == made[:4]
    assert list(await store.threads(user=user, before=(made[3].created, made[3].id))) == made[4:]
    assert list(await store.threads(user=user, status="failed")) == made[::3]
    assert list(await store.threads(parent=made[0].id)) == [child]


@_check
async def binds_a_key_once(store: Store) -> None:
    key = new_id()
    bound = await asyncio.gather(*(store.bind(key, f"check-{n}") for n in range(4)))
    assert len(set(bound)) == 1
    assert await store.bind(key, "another") == bound[0]


@_check
async def deletes_a_thread_with_all_that_belongs_to_it(store: Store) -> None:
    root, other, key = await _create(store), await _create(store), new_id()
    child = await _create(store, parent=root.id)
    grandchild = await _create(store, parent=child.id)
    await store.post(root.id, b"1")
    await store.bind(key, root.id)
    assert await store.delete(root.id)
    assert not await store.delete(root.id)
    assert [await store.read(info.id) for info in (root, child, grandchild)] == [None] * 3
    assert not await store.append(root.replace(length=2, posted=1), [b"2"]), "its writer brought it back"
    assert await store.bind(key, other.id) == other.id
    again = await _create(store, id=root.id)
    await store.post(root.id, b"2")
    page = await _read(store, again)
    assert (list(page.entries), list(page.inbox)) == ([b"1"], [b"2"])
    assert (await _read(store, other)).info == other


@_check
async def works_after_it_is_closed(store: Store) -> None:
    info = await _create(store)
    await store.aclose()
    assert (await _read(store, info)).info == info
