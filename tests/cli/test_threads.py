import json
import shlex
import subprocess

import pytest

from longrein import Agent, from_json
from tests.cli.support import COMMAND, SHOP, STORE, json_lines, longrein, refusal, stored


def threads(*arguments):
    done = longrein("threads", *arguments, *STORE)
    assert done.returncode == 0, done.stderr
    return done


def entries(thread):
    transcript = threads("show", thread).stdout.partition("\n\nthread ")[0]
    return [" ".join(line.split()) for line in transcript.splitlines()]


def test_list_filters(begin, monkeypatch):
    begin("Hello there.", "a", user="u1")
    begin("pay 1", "b", user="u1")
    begin("pay 2", "c", user="u2")
    header, *rows = (line.split() for line in threads("list").stdout.splitlines())
    assert header[:2] == ["THREAD", "STATUS"]
    assert [row[:2] for row in rows] == [["c", "paused"], ["b", "paused"], ["a", "completed"]]
    assert rows[-1][-4:] == ["shop", "u1", "Hello", "there."]
    monkeypatch.setenv("LONGREIN_STORE", "shop.db")
    [found] = json_lines(longrein("threads", "list", "--status", "paused", "--user", "u1", "--json"))
    assert (found["id"], found["parent"], "lease" in found) == ("b", None, False)
    assert threads("list", "--status", "failed").stdout == ""


def test_each_page_gives_the_command_for_the_next(begin):
    for thread in "abcd":
        begin("Hi.", thread)
    first = threads("list", "--limit", "2", "--json")
    second = longrein(*shlex.split(first.stderr.removeprefix("Next page: longrein ")))
    assert [[info["id"] for info in json_lines(page)] for page in (first, second)] == [["d", "c"], ["b", "a"]]
    assert second.stderr == ""


def test_the_store_is_found_through_the_agent(begin, folder):
    begin("Hi.", "a")
    begin("Hi.", "b")
    (folder / "loud.py").write_text("import os, shop\nprint('loading')\nagent = shop.make(store=os.environ['PLACE'])")
    (folder / "keys").write_text("PLACE=shop.db")
    where = "--agent", "loud.py", "--env-file", "keys"
    first = longrein("threads", "list", "--limit", "1", "--json", *where)
    second = longrein(*shlex.split(first.stderr.partition("Next page: longrein ")[2]))
    assert [info["id"] for page in (first, second) for info in json_lines(page)] == ["b", "a"]
    assert longrein("threads", "delete", "a", *where).stdout == "deleted\n"


def test_a_shared_store_of_any_kind(place):
    assert longrein("run", "Hi.", *SHOP, "--store", place, "--thread", "t").returncode == 0
    assert [info["id"] for info in json_lines(longrein("threads", "list", "--store", place, "--json"))] == ["t"]


def test_show_gives_what_is_pending_and_leads_to_the_children(begin):
    [id] = begin("ask pay 5")
    shown = threads("show", "t").stdout
    assert shown.endswith(f'status    paused\npending\n  {id}  shop/clerk wants to call pay {{"euros":5}}\n')
    [child] = json_lines(threads("list", "--parent", "t", "--json"))
    assert f"on thread {child['id']}\n" in shown
    assert entries(child["id"])[0] == "1 user pay 5"
    [state] = json_lines(threads("show", "t", "--json"))
    assert (state["status"], [item["id"] for item in state["pending"]]) == ("paused", [id])


def test_fork_at_a_number_from_show(begin):
    begin("one")
    begin("two")
    seq = next(entry.split()[0] for entry in entries("t") if entry.endswith("end completed"))
    copy = threads("fork", "t", "--at", seq).stdout.strip()
    assert [message.text for message in stored("history", copy)] == ["one", "heard <one>"]
    assert threads("delete", "t").stdout == "deleted\n"
    assert [info.id for info in stored("threads")] == [copy]


def test_export_reads_back(begin):
    begin("wait shop.py then Grüße \0\ud800\u2028")
    history = from_json(threads("export", "t").stdout)
    assert history == stored("history", "t")
    assert Agent(lambda messages: str(len(messages))).chat("Count.", history=history) == "5"
    events = json_lines(threads("export", "t", "--events"))
    assert events == [json.loads(event.to_json()) for event in stored("events", "t")]


def test_stored_text_stays_text(begin):
    begin("[red]\x1b[2J\x9b\u202e\nstatus    paused", "t\x9b", user="[/u]\x9b")
    listed, shown = threads("list").stdout, threads("show", "t\x9b").stdout
    assert (listed + shown).replace("\n", "").isprintable()
    assert r"[/u]\x9b" in listed
    assert r"[red]\x1b[2J\x9b\u202e" in shown
    assert [line for line in shown.splitlines() if line.startswith("status")] == ["status    completed"]


def test_show_and_cancel_a_run_in_another_process():
    command = [*COMMAND, "run", "ramble", *SHOP, "--thread", "t", "--json"]
    with (
        open("events", "w") as out,
        subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            while "unfinished  word" not in (shown := longrein("threads", "show", "t", *STORE).stdout):
                assert process.poll() is None
            assert shown.endswith("status    running\n")
            assert threads("cancel", "t", "--reason", "enough").stdout == "stopped\n"
            assert ("enough" in process.stderr.read(), process.wait()) == (True, 1)
        finally:
            process.kill()
    assert [entry.split()[1] for entry in entries("t")] == ["user", "unfinished", "cancel", "end"]
    assert threads("cancel", "t").stdout == "not_running\n"


@pytest.mark.parametrize("arguments", [["list"], ["delete", "t"], ["resume", "t"], ["approve", "t", "x", *SHOP]])
def test_no_store_is_created(folder, arguments):
    assert "There is no store at" in refusal("threads", *arguments, *STORE)
    assert not list(folder.glob("*.db*"))


def test_an_empty_file_stays_empty(folder):
    (folder / "shop.db").touch()
    assert "There is no store at" in refusal("threads", "list", *STORE)
    assert (folder / "shop.db").read_bytes() == b""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["list"], 2, "LONGREIN_STORE"),
        (["list", "--store", "shop.py"], 1, "not a Longrein store"),
        (["list", *STORE, "--status", "asleep"], 2, "'running', 'queued'"),
        (["list", *STORE, "--limit", "0"], 2, "--limit"),
        (["list", *STORE, "--after", "t"], 2, "cursor"),
        (["fork", "t", *STORE, "--at", "99"], 2, "from 1 to"),
        (["cancel", "t", *STORE, "--grace", "nan"], 2, "--grace"),
        *(([name, "absent", *STORE], 1, "no thread 'absent'") for name in ("show", "cancel", "delete", "resume")),
    ],
)
def test_a_mistake_gets_one_line(begin, arguments, status, words):
    begin("Hi.")
    assert words in refusal("threads", *arguments, status=status)
