"""Each message that docs/troubleshooting.md quotes is one that the mistake really gives."""

import asyncio
import inspect
import re
import socket
from contextlib import closing
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from longrein import Agent, Interceptor, Limits, server, tool
from longrein.apis import Api
from longrein.errors import InterceptorError
from longrein.mcp import McpServer
from longrein.models import AzureOpenAI, OpenAIChat
from longrein.testing import Scripted, call
from tests.servers import Reply, Server, chat_reply, failure

PAGE = (Path(__file__).parent.parent / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
QUOTED = re.findall(r"^\| `(.*?)` \|", PAGE.split("## By message")[1], re.MULTILINE)


def look() -> str:
    return "Nothing."


def send(connection: socket.socket) -> None: ...


def agent(reply="Hello.", **settings):
    return Agent(Scripted(reply, repeat=True), **settings)


def forget_await():
    with closing(agent().run("Hi.")) as result:
        return result.output


async def ask(reply, **settings):
    async with Server(reply) as provider:
        await Agent(OpenAIChat("m", base_url=provider.url, retries=0, **settings)).run("Hi.")


async def ask_without_a_key():
    async with Server(chat_reply("Hello.")) as provider:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("os.environ", {"AZURE_OPENAI_ENDPOINT": provider.url.replace("http:", "https:")})
            model = AzureOpenAI("m")
        await Agent(model).run("Hi.")


async def ask_a_server_that_is_down():
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        await Agent(OpenAIChat("m", base_url=f"http://127.0.0.1:{idle.getsockname()[1]}", retries=0)).run("Hi.")


async def after_a_pause(act, **options):
    paused = agent(call("look"), tools=[tool(look, approval=True)])
    await paused.run("Hi.", thread="t", **options)
    await act(paused)


async def open_a_text_file():
    Path("notes.txt").write_text("Not a database. " * 100)
    await agent(store="notes.txt").run("Hi.")


async def call_an_api_without_a_server():
    Path("api.json").write_text('{"openapi": "3.1.0", "paths": {"/a": {"get": {"operationId": "a"}}}}')
    model = Scripted(call("a"), lambda request: request.messages[-1].text)
    return (await Agent(model, tools=[Api("api.json")]).run("Hi.")).output


def request_with(**headers):
    client = TestClient(server.Server(agent(), token="a-token"), base_url="http://127.0.0.1")
    return client.get("/api/me", headers=headers).text


# Each raises its message or returns it.
MISTAKES = {
    "'await' outside function": lambda: compile("await agent.run('Hi.')", "app.py", "exec"),
    "'coroutine' object has no attribute 'output'": forget_await,
    "No event loop is running": lambda: agent().start("Hi."),
    'is not "provider:model"': lambda: Agent("gpt-5-mini"),
    "has no option": lambda: agent().run("Hi.", thread_id="t"),
    "cannot be a tool's name": lambda: agent(tools=[lambda: 1]),
    "has a type that JSON cannot carry": lambda: agent(tools=[send]),
    "The script has ... replies, and this is request": lambda: Agent(Scripted()).run("Hi."),
    "There is no API key": ask_without_a_key,
    "HTTP 401": lambda: ask(failure(401, "No key.")),
    "Cannot connect to": ask_a_server_that_is_down,
    "HTTP 404": lambda: ask(Reply([b"Not found"], 404)),
    "Is base_url right?": lambda: ask(Reply([b"<html></html>"], headers={"Content-Type": "text/html"})),
    "The provider sent nothing for": lambda: ask(Reply([], then="hang"), timeout=0.05),
    "The answer was cut off at the token limit": lambda: ask(chat_reply("Once upon", finish="length")),
    "The answer was still invalid after": lambda: agent(output=list[int]).run("Hi."),
    "The model gave no answer in": lambda: agent(call("look"), tools=[look], max_steps=2).run("Hi."),
    "The run has a cost limit, and the price of": lambda: agent(limits=Limits(cost=1)).run("Hi."),
    "is paused": lambda: after_a_pause(lambda paused: paused.run("Well?", thread="t")),
    "is not pending on this thread": lambda: after_a_pause(lambda paused: paused.resume("t", approve=["call_1"])),
    "There is no thread": lambda: after_a_pause(lambda paused: paused.history("t", user="bo"), user="ann"),
    "This run was started with context=": lambda: after_a_pause(lambda paused: paused.resume("t"), context=1),
    "history= begins a new thread": lambda: after_a_pause(
        lambda paused: paused.run("Well?", thread="t", history=[{"role": "user", "content": "Hi."}])
    ),
    "This key was already used": lambda: after_a_pause(lambda paused: paused.run("Well?", key="k"), key="k"),
    "is not a Longrein store": open_a_text_file,
    "not a sqlite:// URL": lambda: agent(store="sqlite:///threads.db"),
    "names no server": call_an_api_without_a_server,
    "Cannot connect to the MCP server": lambda: agent(tools=[McpServer("files", command="./absent")]).run("Hi."),
    "The Host ... is not allowed": lambda: request_with(host="agents.example"),
    "The Origin ... is not allowed": lambda: request_with(origin="https://app.example"),
}


@pytest.mark.parametrize("quoted", QUOTED)
def test_a_mistake_gives_the_quoted_message(quoted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mistake = MISTAKES[quoted]
    try:
        message = mistake()
        if inspect.iscoroutine(message):
            message = asyncio.run(message)
    except Exception as error:
        message = str(error)
    assert re.search(".*".join(map(re.escape, quoted.split("..."))), message)


async def test_an_interceptor_can_make_a_tools_exception_fail_the_run():
    def fail(message, ctx):
        if message.outcome == "error":
            raise RuntimeError(message.text)

    broken = agent(
        call("divide"), tools=[tool(lambda: 1 / 0, name="divide")], interceptors=[Interceptor("after_tool", fail)]
    )
    with pytest.raises(InterceptorError) as raised:
        await broken.run("Hi.")
    assert "ZeroDivisionError" in str(raised.value.__cause__)
