import asyncio
import json
import signal
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.cli.support import COMMAND, SHOP, STORE, Terminal, json_lines, longrein, posix_only, refusal, stored

APP = """
import os
from longrein import Agent
from longrein.testing import Scripted, call
from neighbour import add

print("loading")
agent = Agent(Scripted(["Adding.", call("add", a=2, b=3)], "It is 5."), tools=[add], verbose=True)
echo = Agent(lambda messages: messages[-1]["content"])
greeting = Agent(lambda _: os.environ["GREETING"])
endless = Agent(Scripted("word " * 100_000, delay=0.01))
failing = Agent(lambda _: 1 / 0)
careless = Agent(lambda _: "", instructions=lambda context: context.name)
"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "neighbour.py").write_text("def add(a: int, b: int):\n    return a + b\n")
    (tmp_path / "broken.py").write_text("\nraise KeyError('\\x1b[2J')\n")
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    (tmp_path / "bad.env").write_text("A=1\n\nKEY: secret\n")
    (tmp_path / "wide.env").write_text("A=1\n", encoding="utf-16")


def in_terminal(*arguments):
    with Terminal(*arguments) as terminal:
        terminal.wait()
    return terminal.text.splitlines()


STEPS = ["loading", "Adding.", '-> add {"a":2,"b":3}', "<- add: 5"]


@pytest.mark.parametrize("agent", ["app.py:agent", "app.py", "app:agent"])
def test_a_pipe_gets_only_the_answer(agent):
    done = longrein("run", "Add.", "--agent", agent)
    assert (done.returncode, done.stdout, done.stderr.splitlines()) == (0, "It is 5.\n", STEPS)


@posix_only
def test_a_terminal_shows_the_steps_and_the_answer_once():
    assert in_terminal("run", "Add.", "--agent", "app.py") == [*STEPS, "It is 5."]


@posix_only
def test_text_cannot_drive_the_terminal():
    text = "[red]a\x1b[2J\x9b"
    assert in_terminal("run", text, "--agent", "app.py:echo")[-1] == r"[red]a\x1b[2J\x9b"
    lines = in_terminal("run", text, "--agent", "app.py:echo", "--json")[1:]
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert [event["text"] for event in map(json.loads, lines) if event["type"] == "text"] == [text]


def test_events_as_json_lines():
    types = [
        json.loads(line)["type"] for line in longrein("run", "Add.", "--agent", "app.py", "--json").stdout.splitlines()
    ]
    assert (types[0], types[-1]) == ("run_start", "run_end")
    assert {"text", "decision", "tool_start", "tool_result"} <= set(types)


def test_the_prompt_from_standard_input():
    assert longrein("run", "-", "--agent", "app.py:echo", stdin="Grüße\nall").stdout == "Grüße\nall\n"


def test_pipes_are_utf8_whatever_the_system_prefers(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as on Windows
    assert longrein("run", "-", "--agent", "app.py:echo", stdin="\ufeffGrüße 東京").stdout == "Grüße 東京\n"


def test_a_traceback_on_request(monkeypatch):
    monkeypatch.setenv("LONGREIN_TRACEBACK", "1")
    done = longrein("run", "Hi.", "--agent", "broken.py")
    assert (done.returncode, 'broken.py", line 2, in <module>' in done.stderr) == (2, True)


def test_an_env_file_yields_to_the_environment(tmp_path, monkeypatch):
    (tmp_path / "keys").write_bytes('\ufeffexport GREETING="Grüß dich" # hello\r\n'.encode())
    arguments = "run", "Hi.", "--agent", "app.py:greeting", "--env-file", "keys"
    assert longrein(*arguments).stdout == "Grüß dich\n"
    monkeypatch.setenv("GREETING", "Hello")
    assert longrein(*arguments).stdout == "Hello\n"


async def test_its_own_agent_uses_the_calculator_on_any_server(monkeypatch):
    async def complete(request):
        body = await request.json()
        assert body["model"] == "tiny"
        assert [tool["function"]["name"] for tool in body["tools"]] == ["calculator", "clock"]
        call = {"index": 0, "id": "1", "function": {"name": "calculator", "arguments": '{"expression": "6 * 7"}'}}
        last = body["messages"][-1]
        delta = {"content": last["content"]} if last["role"] == "tool" else {"tool_calls": [call]}
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    monkeypatch.setenv("LONGREIN_MODEL", "openai:tiny")
    async with TestServer(app) as server:
        options = "--base-url", str(server.make_url("/v1")), *STORE
        done = await asyncio.to_thread(longrein, "run", "6 times 7?", "--thread", "t", *options)
        assert done.stdout == "42\n", done.stderr

        monkeypatch.delenv("LONGREIN_MODEL")
        cut = stored("fork", "t", at=1)
        assert "--model" in refusal("threads", "resume", cut, *options)
        done = await asyncio.to_thread(longrein, "threads", "resume", cut, "--model", "openai:tiny", *options)
        assert done.stdout == "42\n", done.stderr


def test_a_stored_thread_goes_on():
    thread = longrein("run", "one", *SHOP).stderr.removeprefix("Thread ").strip()
    assert longrein("run", "recall", *SHOP, "--thread", thread).stdout == "one\n"


def test_which_store_is_used(folder, monkeypatch):
    def stores_after(*options):
        assert longrein("run", "Hi.", *options).returncode == 0
        return {file.stem for file in folder.glob("*.db")}

    monkeypatch.setenv("LONGREIN_STORE", "variable.db")
    assert stores_after(*SHOP, "--store", "option.db") == {"option"}
    assert stores_after(*SHOP) == {"option", "shop"}
    assert stores_after("--agent", "shop.py:forgetful") == {"option", "shop", "variable"}


def test_the_built_in_agent_stays_off_other_agents_threads(begin):
    begin("Hi.", agent="unnamed")
    before = stored("status", "t")
    assert "belongs to the agent 'agent'" in refusal("run", "Hi.", *STORE, "--thread", "t", "--model", "openai:x")
    assert stored("status", "t") == before


def test_the_report():
    done = longrein("run", "Hi.", "--agent", "shop.py:forgetful", "--report")
    assert (done.stdout, "completed 1" in done.stderr) == ("heard <Hi.>\n", True)
    last = json_lines(longrein("run", "fail", *SHOP, "--report", "--json"))[-1]
    assert (last["type"], last["statuses"]) == ("report", {"failed": 1})


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "Missing argument"),
        ([" "], 2, "The prompt is empty"),
        (["Hi.", "--modle", "x"], 2, "--model"),
        (["Hi.", "--model", "gpt"], 2, "provider:model"),
        (["Hi.", "--base-url", "http://127.0.0.1:1"], 2, "needs a model"),
        (["Hi.", "--env-file", "absent"], 2, "Cannot read absent"),
        (["Hi.", "--env-file", "bad.env"], 2, "Line 3 of bad.env is not NAME=value"),
        (["Hi.", "--env-file", "wide.env"], 2, "not UTF-8"),
        (["Hi.", "--agent", "absent.py"], 2, "no file absent.py"),
        (["Hi.", "--agent", "absent:agent"], 2, "No module named 'absent'"),
        (["Hi.", "--agent", "broken.py"], 2, "broken.py, line 2"),
        (["Hi.", "--agent", "script.py"], 2, "SystemExit: 0"),
        (["Hi.", "--agent", "app.py:agnet"], 2, "Its agents: agent, echo"),
        (["Hi.", "--agent", "app.py:add"], 2, "is a function, not an agent"),
        (["Hi.", "--agent", "app.py", "--model", "openai:x"], 2, "has its own model"),
        (["Hi.", "--agent", "app.py", "--thread", "t"], 2, "--store"),
        (["Hi.", "--agent", "app.py", "--store", "mysql://db"], 2, "not a mysql:// URL"),
        (["Hi.", "--agent", "app.py", "--store", "app.py", "--thread", "t"], 1, "not a Longrein store"),
        (["Hi.", "--agent", "app.py:failing"], 1, "ZeroDivisionError"),
        (["Hi.", "--agent", "app.py:careless"], 1, "app.py, line 13"),
    ],
)
def test_a_mistake_gets_one_line(arguments, status, words):
    done = longrein("run", *arguments)
    [line] = done.stderr.removeprefix("loading\n").splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert line.startswith("error: ")
    assert line.isprintable()
    assert words in line


@posix_only
@pytest.mark.parametrize(("stop", "status"), [("interrupt", 130), ("close", 1)])
def test_stopping_midway_is_quiet(stop, status):
    command = [*COMMAND, "run", "Go.", "--agent", "app.py:endless", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT) if stop == "interrupt" else process.stdout.close()
        assert (process.stderr.read().strip(), process.wait()) == ("loading", status)
