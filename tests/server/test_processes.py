import asyncio
import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import aiohttp

from longrein import Agent, tool
from longrein.server import Server
from longrein.testing import Scripted, call
from longrein.threads.sqlite import SQLiteStore
from tests.conftest import require
from tests.server import shop
from tests.server.support import SHOP, TOKEN, at, process, read, serving, stored, text_of
from tests.support import eventually


def serve(place, *more):
    return process("serve", f"{SHOP}:agent", f"{SHOP}:team", "--store", place, *more)


def count(events, type):
    return sum(event["type"] == type for event in events)


async def test_servers_on_one_store_act_as_one_and_take_over_once_after_a_kill(place):
    second, third = (serving(Server(shop.make(place), token=TOKEN)) for _ in range(2))
    async with serve(place) as one, second as two, third:
        keyed = {"json": {"prompt": "story", "runner": "agent", "reply": "result"}, "headers": {"Idempotency-Key": "k"}}
        results = await asyncio.gather(*(api.ask("POST", "/api/runs", **keyed) for api in (one, two, one, two)))
        assert count(await two.events(results[0]["thread"]), "run_start") == 1
        await one.run("work never", "cancelled", "accepted")
        await two.run("hi", "cancelled", expect=409)
        assert await two.post(at("cancelled", "/cancel"), grace=0) == {"status": "stopped"}
        await one.run("fail", "failed")

        await one.run("ask work job", "t", "accepted")
        events = []
        with contextlib.suppress(aiohttp.ClientPayloadError):
            async with one.request("GET", at("t", "/events?tree=true")) as response:
                async for event in read(response):
                    events.append(event)
                    if event["type"] == "tool_start" and event["thread"] != "t":
                        await eventually(Path("job.log").exists)
                        one.process.kill()
        events += await two.events("t", tree="true", after=stored(events)[-1]["@"])
        assert events[-1]["status"] == "completed" and "outcome unknown" in text_of(events, "t")
        assert stored(events) == stored(await two.events("t", tree="true"))
        assert count(await two.events("t"), "run_resume") == len(Path("job.log").read_text().split()) == 1
        assert [await two.status(thread) for thread in ("cancelled", "failed")] == ["cancelled", "failed"]


async def test_sigterm_lets_a_started_tool_finish_and_leaves_the_run_for_the_next_server():
    async with serve("threads.db", "--drain", "0", "--grace", "60") as old:
        assert TOKEN not in old.link  # it was set, and this output is no terminal
        await old.run("work job", "t", "accepted")
        await eventually(Path("job.log").exists)
        async with old.request("GET", at("t", "/events?follow=always")) as response:
            old.process.terminate()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                while (health := await old.request("GET", "/api/health")).ok:
                    health.close()
                health.close()
            await asyncio.sleep(0.3)  # for the release, which follows at once
            Path("job").touch()
            events = [event async for event in read(response)]
        await old.process.wait()
    assert [event["type"] for event in events[-3:]] == ["tool_result", "run_release", "status"]
    assert Path("server.log").read_text() == ""
    async with serving(Server(shop.make("threads.db"), token=TOKEN)) as new:
        assert text_of(await new.events("t", after=stored(events)[-1]["@"])) == "Got: worked"
    assert len(Path("job.log").read_text().split()) == 1


async def test_a_draining_server_finishes_its_runs_and_takes_no_more():
    async with serving(server := Server(shop.make(), token=TOKEN, drain=60)) as api:
        await api.run("work job", "t", "accepted")
        draining = asyncio.create_task(server.drain())
        await api.get("/api/me")
        await api.get("/api/health", 503)
        await api.run("hi", expect=503)
        Path("job").touch()
        await draining
        assert await api.status("t") == "completed"


async def crash(thread, **options):
    async with shop.make("threads.db") as agent:
        agent.start(f"work {thread}", thread=thread, **options)
        await eventually(Path(f"{thread}.log").exists)
        await agent.release(grace=0)


async def test_a_server_does_not_recover_a_run_that_it_still_holds(monkeypatch):
    monkeypatch.setattr(SQLiteStore, "renew", lambda self, leases: asyncio.sleep(0))  # as on a starved machine
    async with serving(Server(agent := shop.make("threads.db"), token=TOKEN, drain=0, grace=0)) as api:
        await api.run("work held", "held", "accepted")
        await eventually(Path("held.log").exists)
        with contextlib.closing(sqlite3.connect("threads.db")) as db, db:
            db.execute("update longrein_threads set expires = 0")
        await crash("other")
        assert (await api.events("other"))[-1]["status"] == "completed"  # so a sweep has seen both
        assert await api.status("held") == "crashed" and agent.concurrency()["runs"] == {"active": 1, "waiting": 0}
        Path("held").touch()
        events = await api.events("held")
        assert (text_of(events), count(events, "run_resume")) == ("Got: worked", 0)


async def test_a_run_that_cannot_be_resumed_is_tried_once_and_holds_up_no_other(caplog):
    await crash("stuck", context="not stored")
    async with serving(Server(shop.make("threads.db"), token=TOKEN)) as api:
        for thread in "first", "second":
            await crash(thread)
            assert (await api.events(thread))[-1]["status"] == "completed"
        assert await api.status("stuck") == "crashed"
    assert caplog.text.count("'stuck' cannot be resumed here") == 1


async def test_a_run_that_keeps_killing_its_process_fails_and_spares_the_others(caplog):
    @tool(idempotent=True)
    async def fatal() -> str:
        await asyncio.Event().wait()

    async def die(thread, times):
        """Leaves the journal as so many processes would, each killed just after it took the run."""
        for _ in range(times):
            info = (await agent.store.read(thread)).info
            entries = [b'{"type":"run_resume","run":"%b"}' % info.run.encode()]
            assert await agent.store.append(info.replace(length=info.length + 1), entries)

    async with Agent(Scripted(lambda request: call("fatal"), repeat=True), tools=[fatal], store="threads.db") as agent:
        for thread in "killer", "suspect", "other suspect", "drained":
            async for event in agent.start("fatal", thread=thread).watch():
                if event.type == "tool_start":
                    await agent.release(grace=0)
        for _ in range(6):
            await agent.recover("drained").accepted()
            await agent.release(grace=0)
        await die("killer", 5)
        await die("suspect", 4)
        await die("other suspect", 4)

    async with serving(Server(agent, token=TOKEN, drain=0, grace=0)) as api:
        assert (await api.events("killer"))[-1]["status"] == "failed"
        assert "died 5 times" in (await api.get(at("killer")))["reason"] and "'killer' was given up" in caplog.text

        async def running(count):
            while len(threads := (await api.get("/api/threads", status="running"))["threads"]) < count:
                await asyncio.sleep(0.02)
            return {thread["id"] for thread in threads}

        await running(2)
        await asyncio.sleep(0.6)  # for another sweep
        (first,) = await running(2) - {"drained"}
        await api.post(at(first, "/cancel"), grace=0)
        assert await running(2) == {"drained", "suspect", "other suspect"} - {first}
        await api.post(at("killer", "/resume"))
        assert await api.status("killer") == "running"


async def test_ui_offers_what_needs_no_code_with_a_token_of_its_own():
    async with shop.make("threads.db") as agent:
        await agent.run("refund 1", thread="t")
    async with process("ui", "--store", "threads.db", token="") as api:
        assert api.token == Path("state/longrein/server-token").read_text()
        assert await api.get("/api/runners") == {"runners": []}
        assert not (await api.get(at("t")))["runnable"]
        await api.post(at("t", "/resume"), 409)
        await api.run("hi", "t", runner=None, expect=409)
        await api.post(at("t", "/fork"), 201)
        assert await api.post(at("t", "/cancel")) == {"status": "stopped"}
        command = [sys.executable, "-m", "longrein", "ui", "--store", "threads.db", "--port", api.url.split(":")[-1]]
        taken = subprocess.run(command, capture_output=True, text=True)
        assert taken.returncode == 2 and "Cannot listen on 127.0.0.1" in taken.stderr


async def test_schemathesis_finds_no_fault():
    """It pins a version of jsonschema-rs that Longrein cannot use, so it has an environment of its own."""
    require(program := shutil.which("schemathesis", path=Path(sys.prefix, "schemathesis", "bin")), "schemathesis")
    Path("schemathesis.toml").write_text('[parameters]\n"path.thread" = "t"\n"path.runner" = "agent"\n')
    async with process("serve", f"{SHOP}:agent", "--store", "threads.db") as api:
        await api.run("ask refund 1", "t")
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = "--seed 1 --max-examples 15 --phases fuzzing --exclude-operation-id follow_events --no-color"
        skipped = "--exclude-operation-id", "delete_thread"  # so that the others have a thread to work on
        command = "run", f"{api.url}/api/openapi.json", "-H", f"Authorization: Bearer {TOKEN}", *options.split()
        child = await asyncio.create_subprocess_exec(
            program, *command, *skipped, "-c", f"{checks},ignored_auth", stdout=-1
        )
        output = (await child.communicate())[0].decode()
    assert child.returncode == 0, output
    assert "Traceback" not in Path("server.log").read_text()


def test_the_benchmark_runs():
    command = [sys.executable, SHOP.parents[2] / "benchmarks" / "serving.py", "--runs", "20", "--words", "5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
