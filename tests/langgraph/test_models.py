import asyncio
import json
import subprocess
import sys
import traceback

import pydantic
import pytest
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI

from longrein import Agent, Image, Limits, Team, errors
from longrein.langgraph.constraints import constraint
from longrein.messages import ToolSpec
from longrein.models import Request
from tests.servers import Server, chat_call, chat_reply, chunk, failure, stream, whole
from tests.support import outcomes, until

KEY = "opensesame123"
ACCESS = {"api_key": KEY, "default_headers": {"Connection": "close"}}  # nothing closes LangChain's pools
PICTURE = Image.from_bytes(b"png", "image/png")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def openai(server, **settings):
    return ChatOpenAI(model="m", base_url=server.url, max_retries=0, **ACCESS, **settings)


def anthropic(server):
    return ChatAnthropic(model="m", base_url=server.url, max_retries=0, **ACCESS)


def says(*words):
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    return stream(chunk("", role="assistant"), *map(chunk, words), chunk(finish="stop"), usage, "[DONE]")


def bodies(server):
    return [request.body for request in server.requests]


def calls_add(arguments='{"a": 1, "b": 2}'):
    return chat_reply(finish="tool_calls", tool_calls=[chat_call("add", arguments)])


def claude(*blocks, stop="end_turn"):
    usage = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 4}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": start}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    return stream(*events, end, {"type": "message_stop"})


THINKS = (
    {"type": "thinking", "thinking": "", "signature": ""},
    {"type": "thinking_delta", "thinking": "I should use the adding tool."},
    {"type": "signature_delta", "signature": "c2ln"},
)
ADDS = (
    {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {}},
    {"type": "input_json_delta", "partial_json": '{"a": 1, "b": 2}'},
)
THREE = {"type": "text", "text": ""}, {"type": "text_delta", "text": "3"}

FORMS = {
    "plain": openai,
    "bind": lambda server: openai(server).bind(seed=1).with_config(tags=["x"]),
    "bind_tools": lambda server: openai(server).bind_tools([add]),
    "retry": lambda server: openai(server).with_retry(),
    "fallbacks": lambda server: openai(server).with_fallbacks([anthropic(server)]),
    "fields": lambda server: openai(server).configurable_fields(seed=ConfigurableField("seed")),
    "init": lambda server: init_chat_model(base_url=server.url, **ACCESS).with_config(
        configurable={"model": "m", "model_provider": "openai"}
    ),
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_model_calls_tools_in_any_wrapper(form):
    async with Server(calls_add(), calls_add('{"a": 3, "b": 4}'), chat_reply("7")) as server:
        result = await Agent(FORMS[form](server), instructions="Be brief.", tools=[add]).run("Sum?")
    assert (result.output, result.usage.input_tokens, result.usage.output_tokens) == ("7", 30, 15)
    assert [tool["function"]["name"] for tool in server.body["tools"]] == ["add"]
    sent = server.body["messages"]
    assert [message["content"] for message in sent] == ["Be brief.", "Sum?", None, "3", None, "7"]
    ids = [sent[n]["tool_calls"][0]["id"] for n in (2, 4)]
    assert ids == [sent[n]["tool_call_id"] for n in (3, 5)] and ids[0] == "call_1" != ids[1]
    assert server.body.get("seed") == (1 if form == "bind" else None)


async def test_it_streams_and_counts():
    async with Server(says("a", "b")) as server:
        run = Agent(openai(server)).start("Hi")
        assert "".join([event.text async for event in run if event.type == "text"]) == "ab"
    assert (await run).usage.total_tokens == 15
    assert server.body["stream_options"] == {"include_usage": True}


async def test_reasoning_goes_back_to_its_provider_alone(tmp_path):
    async with Server(claude(THINKS, ADDS, stop="tool_use"), claude(THREE), chat_reply("Yes")) as server:
        async with Agent(anthropic(server), tools=[add], store=tmp_path / "t.db") as agent:
            run = agent.start("Sum?", thread="t")
            assert [event.text async for event in run if event.type == "reasoning"] == [THINKS[1]["thinking"]]
            assert ((await run).output, (await run).usage.cache_read_tokens) == ("3", 8)
        thought, call = server.body["messages"][1]["content"]
        assert thought == {"type": "thinking", "thinking": THINKS[1]["thinking"], "signature": "c2ln"}
        assert (call["id"], call["input"]) == ("toolu_1", {"a": 1, "b": 2})
        assert server.body["messages"][2]["content"][0]["tool_use_id"] == "toolu_1"
        async with Agent(openai(server), store=tmp_path / "t.db") as agent:
            await agent.run("Sure?", thread="t")
        assert "c2ln" not in json.dumps(server.body) and "should use" not in json.dumps(server.body)


@pytest.mark.parametrize("listening", [True, False])
async def test_arguments_that_were_cut_short_never_run(listening):
    cut = stream(
        chunk(role="assistant", tool_calls=[chat_call("add", '{"a": 1, "b": 2', index=0)]), chunk(finish="stop")
    )
    async with Server(cut, says("Sorry")) as server:
        agent = Agent(openai(server, streaming=True), tools=[add])
        result = await (agent.start if listening else agent.run)("Sum?")
    assert outcomes(result.messages) == ["error"]
    assert server.body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_images_and_structured_output():
    def look():
        return PICTURE

    async with Server(
        chat_reply(tool_calls=[chat_call("look")]), chat_reply("Two"), chat_reply('{"cats": 2}')
    ) as server:
        assert (await Agent(openai(server), tools=[look], output=Seen).run(["Count", PICTURE])).output == Seen(cats=2)
    shown = [message["role"] for message in server.body["messages"] if PICTURE.url in json.dumps(message)]
    assert shown == ["user", "user"]


class Seen(pydantic.BaseModel):
    cats: int


CLOSED = {"type": "object", "properties": {"cats": {"type": "integer"}}, "required": ["cats"]}
CLOSED |= {"title": "Seen", "additionalProperties": False}


@pytest.mark.parametrize("form", [name for name in FORMS if name != "bind_tools"])
async def test_output_binds_an_openai_model(form):
    async with Server(says('{"cats"', ": 2}")) as server:
        assert (await Agent(FORMS[form](server), output=Seen).start("Count")).output == Seen(cats=2)
    assert server.body["response_format"]["json_schema"] == {"name": "output", "schema": CLOSED, "strict": True}


async def test_output_binds_the_responses_protocol():
    text = {"type": "output_text", "text": '{"cats": 2}', "annotations": []}
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [text]}
    async with Server(whole({"id": "r1", "model": "m", "status": "completed", "output": [message]})) as server:
        assert (await Agent(openai(server, use_responses_api=True), output=Seen).run("Count")).output == Seen(cats=2)
    assert server.body["text"]["format"]["schema"] == CLOSED


@pytest.mark.parametrize("tools", [[], [add]])
async def test_output_binds_claudes_protocol_on_other_servers_only_without_tools(tools):
    async with Server(claude(({"type": "text", "text": ""}, {"type": "text_delta", "text": '{"cats": 2}'}))) as server:
        assert (await Agent(anthropic(server), tools=tools, output=Seen).start("Count")).output == Seen(cats=2)
    assert server.body.get("output_config") == (
        None if tools else {"format": {"type": "json_schema", "schema": CLOSED}}
    )


async def test_a_format_on_the_model_stays():
    config = {"format": {"type": "json_schema", "schema": CLOSED | {"title": "Mine"}}}
    async with Server(claude(({"type": "text", "text": ""}, {"type": "text_delta", "text": '{"cats": 2}'}))) as server:
        await Agent(anthropic(server).model_copy(update={"output_config": config}), output=Seen).start("Count")
    assert server.body["output_config"] == config


def test_output_binds_the_providers_own_servers_beside_tools():
    request = Request([], tools=(ToolSpec("add", "", {}),), output=CLOSED)  # which is never sent
    assert "output_config" in constraint(
        ChatAnthropic(model="m", base_url="https://api.anthropic.com", **ACCESS), request, {}
    )
    assert "extra_body" in constraint(
        ChatOpenAI(model="m", base_url="https://api.openai.com/v1", **ACCESS), request, {}
    )


async def test_on_other_servers_output_binds_only_a_repair_where_there_are_tools():
    async with Server(calls_add(), chat_reply("Three"), chat_reply('{"cats": 3}')) as server:
        agent = Agent(openai(server, extra_body={"top_k": 1}), tools=[add], output=Seen)
        assert (await agent.run("Count")).output == Seen(cats=3)
    assert [("response_format" in body, body["top_k"]) for body in bodies(server)] == [
        (False, 1),
        (False, 1),
        (True, 1),
    ]


async def test_a_bound_reply_that_was_cut_short_or_a_schema_that_is_rejected():
    async with Server(chat_reply('{"ca', finish="length")) as server:
        agent = Agent(openai(server), output=Seen)
        with pytest.raises(errors.Truncated):
            await agent.run("Count")
        server.replies = [failure(400, "response_format is unavailable"), chat_reply('{"cats": 2}')]
        assert [(await agent.run("Count")).output.cats for _ in range(2)] == [2, 2]
    assert ["response_format" in body for body in bodies(server)] == [True, True, False, False]


async def test_output_binds_any_model_that_has_a_way():
    class Local(FakeListChatModel):
        def with_structured_output(self, schema, *, method):
            return self.bind(format=schema) | str

        def _call(self, *args, format=None, **kwargs):
            return json.dumps({"cats": len(format["properties"])})

        def bind_tools(self, tools):
            return self

    assert (await Agent(Local(responses=[]), output=Seen).run("Count")).output == Seen(cats=1)
    assert (await Agent(FakeListChatModel(responses=['{"cats": 2}']), output=Seen).run("Count")).output == Seen(cats=2)


async def test_models_with_other_settings_are_told_apart():
    async with Server() as server:
        models = [openai(server), openai(server, temperature=1), openai(server, seed=1), openai(server).bind(seed=2)]
        assert len({Agent(model).model.info for model in [*models, openai(server)]}) == 4
        urls = server.url, f"{server.url}/other"
        here, there = (Agent(ChatOpenAI(model="m", base_url=url, **ACCESS)).model.info for url in urls)
        assert here.variant == there.variant and here.route != there.route


async def test_a_cancel_keeps_the_text_and_closes_the_connection():
    async with Server(stream(chunk("Once", role="assistant"), then="hang")) as server:
        run = Agent(openai(server)).start("Tell")
        await until(run, "text")
        await run.cancel()
        assert (await run).text == "Once"
        await server.client_left.wait()


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.with_retry(wait_exponential_jitter=False)])
@pytest.mark.parametrize("then", ["drop", "end"])
async def test_a_broken_stream_starts_again(wrap, then):
    async with Server(stream(chunk("Onc", role="assistant"), then=then, pause=0.01), says("Twice")) as server:
        run = Agent(wrap(openai(server))).start("Tell")
        assert [event.type async for event in run if event.type in ("text", "retry")] == ["text", "retry", "text"]
    assert (await run).output == "Twice"


async def test_each_further_attempt_waits_for_the_rate():
    async with Server(failure(500, "down"), chat_reply("Up")) as server:
        model = openai(server).with_fallbacks([openai(server)])
        run = (agent := Agent(model, limits=Limits(requests_per_minute=1))).start("Hi")
        async with asyncio.timeout(20):
            while not agent.concurrency()["requests"]["waiting"]:
                await asyncio.sleep(0.005)
        await run.cancel()
    assert len(server.requests) == 1


async def test_a_fallback_takes_over():
    async with Server(failure(500, "down")) as down, Server(claude(THREE)) as up:
        assert (await Agent(openai(down).with_fallbacks([anthropic(up)]), tools=[add]).start("Sum?")).output == "3"
    assert up.body["tools"][0]["name"] == "add"


@pytest.mark.parametrize("model", [openai, anthropic])
@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (401, "wrong", errors.AuthError),
        (429, "slow down", errors.RateLimitError),
        (400, "prompt is too long", errors.ContextLengthError),
        (400, "odd", errors.BadRequestError),
        (500, "down", errors.ProviderError),
    ],
)
async def test_errors_are_ours_and_hold_no_key(model, status, words, kind):
    async with Server(failure(status, f"{words} {KEY}")) as server:
        with pytest.raises(kind, match=words) as caught:
            await Agent(model(server)).run("Hi")
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (stream(then="hang"), errors.ModelTimeout),
        (stream(then="drop"), errors.NetworkError),
        (whole({"choices": None}), errors.ModelError),
        (chat_reply("Onc", finish="length"), errors.Truncated),
        (chat_reply(refusal="No."), errors.Refused),
    ],
)
async def test_what_is_no_answer_raises(reply, kind):
    async with Server(reply) as server:
        with pytest.raises(kind):
            await Agent(openai(server, timeout=0.2 if kind is errors.ModelTimeout else 20)).run("Hi")


async def test_a_model_without_tool_calling_speaks_react():
    model = FakeListChatModel(responses=['{"action": {"tool": "add", "query": {"a": 1, "b": 2}}}', '{"answer": "3"}'])
    agent = Agent(model, tools=[add])
    result = await agent.start("Sum?")
    assert (agent.model.info.native_tools, result.output, result.messages[2].text) == (False, "3", "3")


async def test_it_plans_and_works_for_a_team():
    plan = {"members": [{"id": "poet", "role": "poet", "instructions": "Write.", "tools": [], "depends_on": []}]}
    async with Server(chat_reply(json.dumps(plan)), chat_reply("A poem")) as server:
        assert (await Team(openai(server)).run("Write")).outputs == {"poet": "A poem"}


def test_what_is_no_chat_model_is_refused():
    for wrong in FakeListChatModel(responses=["a"]) | str, init_chat_model():
        with pytest.raises(errors.UsageError, match="model"):
            Agent(wrong)


def test_the_core_does_not_load_langchain():
    code = "import sys, longrein; longrein.Agent(repr, tools=[ascii]); assert 'langchain_core' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
