import asyncio
import contextlib
import gc
import json
import logging
import re
import subprocess
import sys
import traceback
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from longrein import Agent
from longrein.errors import ToolError, UsageError
from longrein.mcp import McpServer, mcp_servers
from longrein.messages import Image
from longrein.testing import Scripted, call
from tests.mcp import plain_server

PLAIN, SDK = (str(Path(__file__).with_name(f"{name}_server.py")) for name in ("plain", "sdk"))
SECRET = 'hunter2"/hunter2'


def plain(name="s", **options):
    return McpServer(name, command=sys.executable, args=[PLAIN], **{"writes": "allow"} | options)


async def use(server, tool, /, **args):
    result = await Agent(Scripted(call(f"s__{tool}", **args), "Done."), tools=[server]).run("Go.")
    return result.messages[-2]


async def names(server):
    return [tool.name for tool in await server.list_tools()]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.contextmanager
def serving(transport="http", port=0):
    with subprocess.Popen([sys.executable, SDK, transport, str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def test_every_page_is_listed_under_names_that_providers_accept():
    entry = {"command": sys.executable, "args": [PLAIN]}
    servers = mcp_servers({"mcpServers": dict.fromkeys(["s", "1 é", "1_é"], entry)})
    listed = await names(servers)
    assert len(set(listed)) == 3 * len(plain_server.tools)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in listed)
    assert await servers.list_tools() is await servers.list_tools()
    assert [(await use(servers, name[3:])).text for name in listed[5:8]] == plain_server.READS[5:8]
    await servers.aclose()


async def test_a_write_waits_for_approval_and_a_read_does_not():
    model = Scripted(call("s__echo", text="hi"), call("s__write"), "Done.")
    async with Agent(model, tools=[McpServer("s", command=sys.executable, args=[PLAIN])]) as agent:
        paused = await agent.run("Go.")
        assert [pending.name for pending in paused.pending] == ["s__write"]
        result = await agent.resume(paused.thread, approve=[paused.pending[0].id])
    assert result.messages[-2].text == "write"
    assert "Be kind." in model.requests[0].instructions


async def test_filters():
    async with plain(writes="deny", include=["e*", "s__pid", "write"], exclude="env") as server:
        assert await names(server) == ["s__echo", "s__pid"]
        assert (await use(server, "write")).outcome == "error"


async def test_a_filter_that_matches_nothing_is_an_error():
    async with plain(exclude=["WRITE", "crahs"]) as server:
        for _ in range(2):
            with pytest.raises(UsageError, match=r"exclude='crahs' matches nothing.*crash"):
                await use(server, "crash")
    entry = {"command": sys.executable, "args": [PLAIN], "disabledTools": ["gone"]}
    config = {"mcpServers": {"a": entry, "b": entry}}
    right, wrong = mcp_servers(config, include="a__pid"), mcp_servers(config, include="c__pid")
    async with Agent(Scripted(), tools=[right, wrong]):
        assert await names(right) == ["a__pid"]
        with pytest.raises(UsageError, match="c__pid"):
            await names(wrong)


async def test_a_secret_in_base64_is_hidden():
    async with plain(env={"API_TOKEN": "hunter2-hunter2"}) as server:
        assert (await use(server, "echo", text="aHVudGVyMi1odW50ZXIy")).text == "[redacted]"


async def test_max_chars():
    async with plain(max_chars=60_000) as server:
        assert (await use(server, "echo", text="x" * 55_000)).text == "x" * 55_000


async def test_a_whole_command_line_as_the_command_gets_a_hint():
    with pytest.raises(ToolError, match="arguments go in args") as raised:
        await names(McpServer("s", command="no-such-program --token hunter2"))
    assert "hunter2" not in str(raised.value)


async def test_results():
    def text(words):
        return {"type": "text", "text": words}

    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    cases = [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": []}, "The tool returned nothing."),
        ({"content": [text("a"), image]}, ("a", Image("data:image/png;base64,AAAA"))),
        ({"content": [image | {"mimeType": "image/svg+xml"}]}, "[3 bytes of image/svg+xml]"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "c"}}]}, "[Resource a://b]\nc"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "c"}]}, "[Resource a://b: c]"),
        ({"content": [text("Found.")], "structuredContent": {"n": 1}}, 'Found.\n{"n":1}'),
        ({"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [text("No.")], "isError": True}, "Error: No."),
    ]
    async with plain() as server:
        for result, expected in cases:
            assert (await use(server, "give", result=result)).content == expected
        refused = await use(server, "give", error={"code": -32000, "message": "No."})
        assert (refused.outcome, refused.text) == ("error", "Error: No.")
        assert (await use(server, "give", result={"content": 1})).outcome == "unknown"


async def test_a_new_tool_is_offered_at_the_next_step():
    async with Agent(Scripted(call("s__grow"), call("s__grown"), "Done."), tools=[plain()]) as agent:
        assert (await agent.run("Go.")).messages[-2].text == "grown"


async def test_a_cut_off_call_runs_again_only_if_it_reads(tmp_path):
    async with plain() as server:
        lost = await use(server, "crash", file=str(tmp_path / "writes"))
        assert lost.outcome == "unknown" and "outcome unknown" in lost.text
        assert (await use(server, "peek", file=str(tmp_path / "reads"))).outcome == "ok"
    assert [(tmp_path / name).read_text().count("ran") for name in ("writes", "reads")] == [1, 2]


async def test_a_server_that_died_while_idle_is_started_again():
    async with plain() as server:
        pid = int((await use(server, "pid")).text)
        psutil.Process(pid).kill()
        await until(lambda: not server._connection.usable)
        assert (await use(server, "write")).outcome == "ok"


async def test_a_timeout_reaches_the_server(tmp_path):
    async with plain(timeout=0.2) as server:
        assert (await use(server, "hang", file=str(tmp_path / "f"))).outcome == "unknown"
        await until((tmp_path / "f").exists)


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
async def test_a_server_on_the_sdk(transport, tmp_path):
    with contextlib.nullcontext() if transport == "stdio" else serving(transport) as port:
        url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        entry = {"url": url} if port else {"command": sys.executable, "args": [SDK]}
        server, file = mcp_servers({"servers": {"s": entry}}, writes="allow"), tmp_path / "state"
        async with Agent(Scripted(call("s__wait", file=str(file)), repeat=True), tools=[server]) as agent:
            assert (await use(server, "add", a=1, b=2)).text == "3"
            assert (await use(server, "add", a="x")).outcome == "error"
            assert "Prices are in euros." in server.instructions()
            await use(server, "grow")
            async with asyncio.timeout(10):
                while "s__grown" not in await names(server):
                    await asyncio.sleep(0.01)
            run = agent.start("Go.")
            await until(file.exists)
            await run.cancel(grace=0)
            await until(lambda: file.read_text() == "cancelled")

            run = Agent(Scripted(call("s__wait", file=str(file)), "Done."), tools=[server]).start("Go.")
            await until(lambda: file.read_text() == "started")
            if transport == "stdio":
                await server.aclose()
            else:
                assert (await use(server, "crash")).outcome == "unknown"
            assert (await run).messages[-2].outcome == "unknown"


async def test_an_http_server_goes_and_comes_back(caplog):
    caplog.set_level(logging.DEBUG)
    with serving() as port:
        url = f"http://127.0.0.1:{port}/mcp?api_key=hunter2-url"
        server = McpServer("s", url=url, headers={"Authorization": "Bearer hunter2-header"}, writes="allow")
        assert (await use(server, "header")).text == "[redacted]"
    assert (await use(server, "grow")).outcome == "error"
    with serving(port=port):
        async with server:
            assert (await use(server, "add", a=1, b=2)).text == "3"
    assert "api_key=[redacted]" in caplog.text and "hunter2" not in caplog.text


async def test_http_statuses_and_lost_sessions():
    statuses, calls = [], []

    async def handle(request):
        message = await request.json()
        if message["method"] == "tools/call":
            calls.append(request.headers["mcp-session-id"])
        if statuses and (message["method"] == "tools/call" or statuses[0] == 401):
            return web.Response(status=statuses.pop())
        if "id" not in message:
            return web.Response(status=202)
        reply = {"jsonrpc": "2.0", "id": message["id"], **plain_server.answer(message)}
        return web.json_response(reply, headers={"mcp-session-id": f"after-{len(calls)}"})

    (app := web.Application()).router.add_post("/", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with McpServer("s", url=f"http://127.0.0.1:{runner.addresses[0][1]}/", writes="allow") as server:
        statuses.append(401)
        with pytest.raises(ToolError, match="HTTP 401"):
            await server.list_tools()
        for status, outcome, sent in (404, "ok", 2), (400, "ok", 2), (504, "unknown", 1), (429, "error", 1):
            statuses.append(status)
            before = len(calls)
            assert (await use(server, "write")).outcome == outcome
            assert len(calls) - before == len(set(calls[before:])) == sent
    await runner.cleanup()


async def test_a_server_gets_little_environment_and_its_secrets_stay_hidden(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    env = {
        "API_TOKEN": SECRET,
        "DB": "postgres://me:hunter2pw@db/x",
        "MODE": "production",
        "X": "hunter2a1b2c3d4e5f6g7h8",
    }
    async with plain(env=env) as server:
        seen = (await use(server, "env")).text
    assert json.loads(seen)["MODE"] == "production" and json.loads(seen)["DB"] == "postgres://me:[redacted]@db/x"
    assert "OPENAI_API_KEY" not in seen and "PATH" in seen
    assert "hunter2" not in seen + caplog.text + repr(server)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, sys; sys.exit('noise ' * 50000 + 'bad key ' + os.environ['KEY'])", r"bad key \[redacted\]$"),
        ("import sys; print('waiting', file=sys.stderr); sys.stdin.read()", r"(?s)did not answer in 2 s.*waiting"),
    ],
)
async def test_a_server_that_cannot_start(code, expected):
    server = McpServer("s", command=sys.executable, args=["-c", code], env={"KEY": SECRET}, startup_timeout=2)
    with pytest.raises(ToolError, match=expected) as caught:
        await server.list_tools()
    assert len(str(caught.value)) < 2200 and "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_missing_command(tmp_path):
    with pytest.raises(ToolError, match=r"MCP server 's'.*No such file.*absent"):
        await use(McpServer("s", command=tmp_path / "absent"), "echo")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"url": "localhost"},
        {"command": "x", "writes": "yes"},
        {"command": "x", "env": {"KEY": None}},
        {"url": "http://127.0.0.1", "headers": {"A": "hunter2\nB: c"}},
    ],
)
def test_bad_settings(options):
    with pytest.raises(UsageError) as caught:
        McpServer("s", **options)
    assert "hunter2" not in str(caught.value)


def test_loops_and_threads_share_one_process():
    server = plain()

    async def from_threads():
        return await asyncio.gather(*(asyncio.to_thread(asyncio.run, use(server, "pid")) for _ in range(6)))

    results = [*asyncio.run(from_threads()), asyncio.run(use(server, "pid"))]
    results.append(Agent(Scripted(call("s__pid"), "Done."), tools=[server]).sync.run("Go.").messages[-2])
    (pid,) = {int(result.text) for result in results}
    asyncio.run(server.aclose())
    assert not psutil.pid_exists(pid)


async def test_a_forgotten_server_ends():
    pid = int((await use(plain(), "pid")).text)
    await until(lambda: gc.collect() >= 0 and not psutil.pid_exists(pid))


def test_nothing_is_left_at_exit(tmp_path):
    code = f"""
import sys
from longrein import Agent
from longrein.mcp import McpServer
from longrein.testing import Scripted, call
server = McpServer("s", command=sys.executable, args=[{PLAIN!r}, "--stubborn"], writes="allow")
print(Agent(Scripted(call("s__pid"), "Done."), tools=[server]).sync.run("Go.").messages[-2].text)
agent = Agent(Scripted(call("s__hang", file="cancelled"), "Done."), tools=[server])
next(event for event in agent.sync.start("Go.") if event.type == "tool_start")
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert not psutil.pid_exists(int(done.stdout))


def test_the_example_runs(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "mcp_tools.py"
    done = subprocess.run([sys.executable, "-W", "error", example], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Waiting for approval: notes__add_note" in done.stdout and "Buy milk" in done.stdout
