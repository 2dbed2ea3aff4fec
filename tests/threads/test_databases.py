"""What real databases do to a store: races, foreign files, full disks, outages and locks."""

import asyncio
import contextlib
import logging
import random
import shutil
import sqlite3
import traceback
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from longrein import Agent, LongreinError, Runner
from longrein.errors import StoreError
from longrein.testing import Scripted, call
from longrein.threads import ThreadInfo, open_store
from tests.threads.worker import Worker


def connect(place):
    if "://" in str(place):
        import psycopg

        return closing(psycopg.connect(place, autocommit=True))
    return closing(sqlite3.connect(place, isolation_level=None))


def execute(place, sql):
    with connect(place) as db:
        cursor = db.execute(sql)
        return cursor.fetchall() if cursor.description else None


def expire_leases(place):
    execute(place, "update longrein_threads set expires = 0")


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def agent_around(action, place):
    """Calls `action` as its one tool, and then answers."""

    async def act() -> str:
        await asyncio.to_thread(action)
        return "acted"

    return Agent(Scripted(call("act"), "Done."), tools=[act], store=place)


async def test_several_processes_create_the_tables_at_once(place):
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(place, f"t{n}", "Hello.", gated=True)) for n in range(5)]
        for worker in workers:
            worker.until("waiting")
        for worker in workers:
            worker.go_on()

        assert [worker.finish()["text"] for worker in workers] == ["Heard: Hello."] * 5
    assert execute(place, "select version from longrein_format") == [(1,)]
    assert len(await Runner(store=place).threads(status="completed")) == 5


async def test_a_newer_format_is_refused_and_left_untouched(place, tmp_path):
    async with Agent(Scripted("Hi."), store=place) as agent:
        await agent.run("Hello.")
    execute(place, "update longrein_format set version = 2")

    def contents():
        return execute(place, "select * from longrein_threads, longrein_entries order by seq"), files(tmp_path)

    before = contents()
    with pytest.raises(StoreError, match=r"has format 2.*Upgrade"):
        await agent.run("Hello again.")
    assert contents() == before


def another_programs_database(path):
    execute(path, "create table notes (text)")


def another_programs_database_after_its_crash(path):
    with connect(live := path.with_name("live")) as db:
        db.executescript("pragma journal_mode = wal; create table notes (text); insert into notes values ('mine')")
        for suffix in "", "-wal":
            shutil.copy(f"{live}{suffix}", f"{path}{suffix}")


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda path: path.write_text("Dear diary,\n" * 500), id="text"),
        pytest.param(lambda path: path.write_text("\n"), id="one byte"),
        another_programs_database,
        another_programs_database_after_its_crash,
    ],
)
async def test_a_foreign_file_is_refused_and_left_untouched(tmp_path, make):
    make(path := tmp_path / "theirs.db")
    before = files(tmp_path)

    with pytest.raises(StoreError, match="is not a Longrein store"):
        await Agent(Scripted("Hi."), store=path).run("Hello.")

    assert files(tmp_path) == before


@pytest.mark.parametrize("name", [".", "missing/threads.db"])
async def test_a_path_that_cannot_be_a_file_is_named_in_the_error(tmp_path, name):
    with pytest.raises(StoreError, match=tmp_path.name):
        await Runner(store=tmp_path / name).threads()


async def test_a_file_that_cannot_grow_fails_the_run_and_damages_nothing(tmp_path):
    place = str(tmp_path / "threads.db")
    with Worker(place, "t", "Hello.", "call dump", largest_file=500_000) as worker:
        error = worker.finish()

    assert error["name"] == "StoreError"
    assert place in error["text"]
    assert execute(place, "pragma integrity_check") == [("ok",)]
    expire_leases(place)
    result = await Agent(Scripted("Done."), store=place).resume("t")
    assert [message.text for message in result.messages[:3]] == ["Hello.", "Heard: Hello.", "call dump"]
    assert (result.messages[4].outcome, result.output) == ("unknown", "Done.")


FILL_THE_DISK = """
create function full_disk() returns trigger language plpgsql
    as $$ begin raise disk_full using message = 'No space left on device'; end $$;
create trigger full_disk before insert on longrein_entries execute function full_disk()"""


async def test_a_full_postgres_fails_the_run_and_damages_nothing(postgres_url):
    agent = agent_around(lambda: execute(postgres_url, FILL_THE_DISK), postgres_url)

    with pytest.raises(StoreError, match="No space left"):
        await agent.run("Go.", thread="t")

    execute(postgres_url, "drop function full_disk cascade")
    expire_leases(postgres_url)
    result = await agent.resume("t")
    assert (result.messages[2].outcome, result.output) == ("unknown", "Done.")


async def test_a_run_rides_through_a_restart_of_postgres(postgres, postgres_url):
    def restart():
        postgres.stop()
        postgres.start()

    await agent_around(restart, postgres_url).run("Go.", thread="t")

    history = await Runner(store=postgres_url).history("t")
    assert [message.text for message in history] == ["Go.", "", "acted", "Done."]


async def test_a_long_outage_fails_the_run_and_it_can_be_resumed(postgres, postgres_url, monkeypatch):
    agent = agent_around(postgres.stop, postgres_url)
    monkeypatch.setattr(agent.store, "patience", 0.1)
    try:
        with pytest.raises(StoreError, match=r"Could not use PostgreSQL at 127\.0\.0\.1"):
            await agent.run("Go.", thread="t")
    finally:
        postgres.start()

    expire_leases(postgres_url)
    result = await agent.resume("t")
    assert (result.messages[2].outcome, result.output) == ("unknown", "Done.")


@contextlib.asynccontextmanager
async def losing_commits(port):
    """A proxy that hangs up in place of confirming a commit, while `lose` is set. Losing one clears it."""
    lose, relays = asyncio.Event(), []

    async def relay(source, sink):
        with closing(sink), contextlib.suppress(ConnectionError):
            while data := await source.read(1 << 16):
                committed = (b"COMMIT\0" in data or b"INSERT 0" in data) and data.endswith(b"Z\0\0\0\5I")
                if committed and lose.is_set():
                    return lose.clear()
                sink.write(data)

    async def serve(client_says, client):
        server_says, server = await asyncio.open_connection("127.0.0.1", port)
        relays.append(asyncio.gather(relay(client_says, server), relay(server_says, client)))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        yield proxy.sockets[0].getsockname()[1], lose
        await asyncio.gather(*relays)


async def test_a_write_whose_confirmation_is_lost_happens_once(postgres, postgres_url):
    async with losing_commits(postgres.port) as (port, lose):
        store = open_store(postgres_url.replace(f":{postgres.port}/", f":{port}/"))
        info = ThreadInfo("t", 1.0, status="completed", length=1)
        await store.threads()
        for write in (
            lambda: store.append(info, [b"1"]),
            lambda: store.append(info.replace(length=2), [b"2"]),
            lambda: store.post("t", b"3"),
        ):
            lose.set()
            assert await write()
            assert not lose.is_set()
        page = await store.read("t")
        await store.aclose()

    assert (page.entries, page.inbox) == ([b"1", b"2"], [b"3"])


async def test_one_of_many_writers_wins_where_the_server_defaults_to_serializable(postgres_url):
    store = open_store(f"{postgres_url}%20-cdefault_transaction_isolation%3Dserializable")
    for length in range(1, 20):
        info = ThreadInfo("t", 1.0, status="completed", length=length)
        won = await asyncio.gather(*(store.append(info.replace(run=str(n)), [b"%d" % n]) for n in range(8)))
        assert sum(won) == 1
    assert len((await store.read("t")).entries) == 19
    await store.aclose()


async def test_a_journal_with_a_missing_entry_is_refused(place):
    async with Agent(Scripted("Hi."), store=place) as agent:
        await agent.run("Hello.", thread="t")
    with connect(place) as db:
        db.execute("delete from longrein_entries where seq = 2")
    with pytest.raises(StoreError, match="entries are missing"):
        await agent.history("t")


async def test_a_locked_database_holds_up_the_run_but_not_the_loop(place):
    agent = Agent(Scripted("Hi."), store=place)
    await agent.threads()
    with connect(place) as db:
        db.execute("begin; lock longrein_threads" if "://" in place else "begin immediate")
        run = agent.start("Hello.")

        unstored = await Agent(Scripted("word " * 20, delay=0.01)).run("Go.")

        assert unstored.status == "completed"
        assert not run.done
    assert (await run).output == "Hi."


def is_on_disk(text, path):
    return any(text.encode() in content for content in files(Path(path).parent).values())


async def test_deleted_text_is_gone_from_the_file_and_its_log(tmp_path):
    """Threads that share pages, deleted one by one, make SQLite move rows and leave copies of them behind."""
    dice, path = random.Random(1), tmp_path / "threads.db"
    threads, runner = [f"secret-{n:02}" for n in range(60)], Runner(store=path)

    def append(thread, length):
        entry = f"{thread} ".encode() * dice.choice([3, 10, 30, 100, 600])
        return runner.store.append(ThreadInfo(thread, 1.0, length=length, title=thread), [entry])

    for length in range(1, 31):
        assert all(await asyncio.gather(*(append(thread, length) for thread in dice.sample(threads, len(threads)))))

    for thread in dice.sample(threads, len(threads)):
        assert is_on_disk(thread, path)
        assert await runner.delete(thread)
        assert not is_on_disk(thread, path)


async def test_delete_says_so_when_a_reader_keeps_the_text_in_the_log(tmp_path, monkeypatch):
    agent = Agent(Scripted("Noted."), store=(path := tmp_path / "threads.db"))
    await agent.run("my secret", thread="t")
    monkeypatch.setattr(agent.store, "patience", 0)
    with connect(path) as reader:
        reader.executescript("begin; select count(*) from longrein_entries")

        with pytest.raises(StoreError, match="deleted, but an open reader"):
            await agent.delete("t")

    assert not await agent.threads()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://nobody:open-sesame@{address}/postgres",
        "postgresql://nobody:open%2Fsesame@{address}/postgres",
        "postgresql://nobody@{address}/postgres?password=open-sesame",
        "postgresql://nobody:open%zzsesame@{address}/postgres",
        "postgresql://nobody:open-sesame@{address}/postgres?no_such_option=1",
        "postgresql+psycopg://nobody:open-sesame@{address}/postgres",
        # In these, an unescaped character makes a part of the password read as something else.
        "postgresql://127.0.0.1:open/sesame@{address}/postgres",
        "postgresql://nobody:open@{address}/sesame@{address}/postgres",
    ],
)
async def test_a_password_is_in_no_error_log_or_repr(postgres, url, caplog):
    caplog.set_level(logging.DEBUG)
    shown = []

    with pytest.raises(LongreinError) as raised:
        agent = Agent(Scripted("Hi."), store=url.format(address=f"127.0.0.1:{postgres.port}"))
        shown += repr(agent), repr(agent.store)
        await agent.run("Hello.")

    shown += *traceback.format_exception(raised.value), repr(raised.value), caplog.text
    assert not [text for text in shown if "sesame" in text]
