import asyncio
import tracemalloc
from pathlib import Path

from longrein import Agent
from longrein.server import Server
from longrein.testing import Scripted
from longrein.threads.memory import MemoryStore
from tests.server import shop
from tests.server.support import TOKEN, at, read, serving, stored, text_of
from tests.support import eventually


def by_thread(events):
    threads = {}
    for event in stored(events):
        threads.setdefault(event["thread"], []).append({k: v for k, v in event.items() if k != "@"})
    return threads


async def test_a_stream_goes_on_exactly_from_every_id_in_a_tree(api):
    (pending,) = (await api.run("ask refund 1", "t"))["pending"]
    await api.post(at("t", "/resume"), approve=[pending["id"]], reply="result")
    await api.run("ask refund 2", "t")
    await api.post(at("t", "/cancel"))
    await api.run("ask hello", "t")
    whole = stored(await api.events("t", tree="true"))
    assert len({event["@"] for event in whole}) == len(whole)
    for thread, events in by_thread(whole).items():
        alone = stored(await api.events(thread))
        assert [(e["type"], e["seq"]) for e in events] == [(e["type"], e["seq"]) for e in alone]
    assert len(by_thread(whole)) == 4
    for index, event in enumerate(whole):
        rest = await api.stream("GET", at("t", "/events?tree=true"), headers={"Last-Event-ID": event["@"]})
        assert stored(rest) == whole[index + 1 :]


async def test_a_client_that_keeps_dropping_gets_all_of_a_live_team(store):
    async with serving(Server(shop.make_team(store), token=TOKEN)) as api:
        await api.run("go", "t", "accepted", runner="team")
        events, last = [], ""
        while not events or events[-1]["type"] != "end":
            async with api.request("GET", at("t", "/events?tree=true"), headers={"Last-Event-ID": last}) as response:
                async for event in read(response):
                    events.append(event)
                    last = event["@"] or last
                    if event["@"] and len(events) % 3 == 0:
                        break
                response.close()
        assert by_thread(events) == by_thread((await api.get(at("t", "/journal"), tree="true"))["events"])
        assert [text_of(events, thread) for thread in by_thread(events)] == [shop.STORY] * 4
        for thread in list(by_thread(events))[1:]:
            own = [i for i, e in enumerate(events) if e["thread"] == thread]
            start, end = [i for i, e in enumerate(events) if thread == f"t/{e.get('child')}"]
            assert start < own[0] < own[-1] < end


async def test_the_runs_after_an_accepted_one_replay_no_earlier_child(api):
    await api.run("ask fail", "t")
    after = (await api.run("hi", "t", "accepted"))["after"]
    assert list(by_thread(await api.events("t", tree="true", after=after))) == ["t"]


async def test_a_message_that_denies_a_pause_gets_the_reply_that_it_asks_for(api):
    await api.run("refund 1", "t")
    after = (await api.run("refund 2", "t", "accepted", 202, if_paused="deny"))["after"]
    assert (await api.events("t", after=after))[0]["type"] == "run_start"
    body = {"prompt": "hi", "thread": "t", "if_paused": "deny", "reply": "stream"}
    assert text_of(await api.stream("POST", "/api/runs", json=body)) == "Echo: hi"
    await api.run("refund 3", "t")
    assert (await api.run("fail", "t", if_paused="deny"))["status"] == "failed"


async def test_ids_do_not_name_the_finished_children_of_earlier_runs(api):
    for prompt in "ask fail", "ask fail", "hi":
        await api.run(prompt, "t")
    last = stored(await api.events("t", tree="true"))[-1]
    assert last["@"] == str(last["seq"])


async def test_going_on_from_an_id_reads_no_earlier_run(api, monkeypatch):
    async def counted(self, *args, **options):
        page = await read_page(self, *args, **options)
        entries.extend(page.entries)
        return page

    for _ in range(60):
        await api.run("hi", "t")
    (pending,) = (await api.run("refund 1", "t"))["pending"]
    entries, read_page, length = [], MemoryStore.read, (await api.get(at("t")))["length"]
    monkeypatch.setattr(MemoryStore, "read", counted)
    decision = next(event for event in await api.events("t", after=length - 3) if event["type"] == "decision")
    assert decision["message"]["content"] == "Asking first."
    resumed = await api.stream("POST", at("t", "/resume"), json={"approve": [pending["id"]], "reply": "stream"})
    assert text_of(resumed) == "Got: refunded 1"
    assert len(entries) < length


async def test_a_run_outlives_its_connection(api):
    for reply in "stream", "result":
        body = {"prompt": f"work {reply}", "runner": "agent", "thread": reply, "reply": reply}
        asking = asyncio.create_task(api.stream("POST", "/api/runs", json=body))
        await eventually(Path(f"{reply}.log").exists)
        asking.cancel()
        await asyncio.wait([asking])
        assert await api.status(reply) == "running"
        Path(reply).touch()
        assert text_of(await api.events(reply)) == "Got: worked"


async def test_the_journal_is_paged_and_then_followed_until_the_thread_is_deleted(api):
    await api.run("ask hello", "t")
    events, page = [], {"cursor": "", "more": True}
    while page["more"]:
        page = await api.get(at("t", "/journal"), tree="true", limit=2, after=page["cursor"])
        events += page["events"]
    assert by_thread(events) == by_thread(await api.events("t", tree="true"))
    query = {"tree": "true", "follow": "always", "after": page["cursor"]}
    async with api.request("GET", at("t", "/events"), params=query) as response:
        stream = read(response)
        assert (await anext(stream))["status"] == "completed"
        await api.run("again", "t")
        later = [await anext(stream)]
        while later[-1]["type"] != "run_end":
            later.append(await anext(stream))
        await api.ask("DELETE", at("t"))
        assert (text_of(later), [event async for event in stream][-1]["status"]) == ("Echo: again", "deleted")


async def test_an_id_from_nowhere_is_refused(api):
    await api.run("hi", "t")
    for after in "x", "-1", "999999999", "1,.:1":
        await api.get(at("t", "/events"), 400, after=after)


async def test_a_crowd_of_runs_and_followers_loses_nothing(store):
    async with serving(Server(shop.make(store), token=TOKEN)) as api:
        await api.run("story", "t", "accepted")
        runs = [api.stream("POST", "/api/runs", json={"prompt": "story", "reply": "stream"}) for _ in range(50)]
        streams = await asyncio.gather(*runs, *(api.events("t") for _ in range(50)))
        assert {(text_of(events), events[-1]["status"]) for events in streams} == {(shop.STORY, "completed")}


async def test_readers_that_stop_reading_do_not_hold_the_thread_in_memory():
    agent = Agent(Scripted("ok", repeat=True), store="threads.db")
    for _ in range(60):
        await agent.run("x" * 500_000, thread="t")
    async with serving(Server(agent, token=TOKEN)) as api:
        tracemalloc.start()
        try:
            responses = [await api.request("GET", at("t", "/events")) for _ in range(4)]
            await api.get("/api/threads")
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        for response in responses:
            response.close()
    assert held < 30_000_000  # the size of one copy
