"""The main flows against a real model server, which LONGREIN_TEST_SERVER names. docs/models.md says how to run them.

They assert only what holds for any model, however small.
"""

import contextlib
import os

import pytest
from pydantic import BaseModel

from longrein import Agent, AssistantMessage, UserMessage
from longrein.errors import ContextLengthError, InvalidOutput, LimitExceeded, Truncated
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses
from tests.support import outcomes, until

URL = os.environ.get("LONGREIN_TEST_SERVER")
NAME = os.environ.get("LONGREIN_TEST_MODEL", "default")
KEY = os.environ.get("LONGREIN_TEST_KEY", "")
WINDOW = int(os.environ.get("LONGREIN_TEST_WINDOW", "1024"))
PROTOCOLS = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic}

pytestmark = [pytest.mark.skipif(not URL, reason="LONGREIN_TEST_SERVER is not set"), pytest.mark.timeout(900)]
both_forms = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

SHORT = "What is the capital of France? Answer in one word."
LONG = "Write a long story about a horse."
SUM = "Use the add tool to add 2 and 3."


class Sum(BaseModel):
    total: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def model(protocol):
    def build(**settings):
        settings = {"temperature": 0, "max_tokens": 200, "retries": 0, **settings}
        return PROTOCOLS[protocol](NAME, base_url=URL, api_key=KEY, **settings)

    return build


class CallsOnce:
    """Makes the server call a tool in its first reply, whether or not the model would have."""

    def __init__(self, model, protocol, stream):
        must_call = {"tool_choice": {"type": "any"} if protocol == "anthropic" else "required"}
        self.first, self.later = model(stream=stream, extra=must_call), model(stream=stream)
        self.info, self.aclose = self.first.info, self.first.aclose

    def reply(self, request, listener):
        return (self.first if len(request.messages) == 1 else self.later).reply(request, listener)


def assert_added(messages):
    [call], result = messages[1].calls, messages[2]
    assert (call.name, result.call_id, result.outcome) == ("add", call.id, "ok")
    assert result.text == str(add(**call.args))


@contextlib.contextmanager
def unless_the_schema_is_ignored(protocol):
    """llama.cpp takes no schema over Anthropic's protocol, which leaves the form of the answer to the model."""
    try:
        yield
    except InvalidOutput:
        if protocol != "anthropic":
            raise
        pytest.xfail("the server does not enforce the schema, and the model does not keep to it")


def overlong_history():
    """About twice the window, at a token a word."""
    return [UserMessage("horse " * (WINDOW // 10)), AssistantMessage("Noted.")] * 20


async def test_a_whole_reply(model):
    result = await Agent(model(), instructions="Be brief.").run(SHORT)
    assert result.output.strip() and result.usage.input_tokens > 10 and result.usage.output_tokens > 0


async def test_a_streamed_reply(model):
    run = Agent(model(), instructions="Be brief.").start(SHORT)
    deltas = [event.text async for event in run if event.type == "text"]
    result = await run
    assert deltas and "".join(deltas) == result.output
    assert result.usage.input_tokens > 10 and result.usage.output_tokens > 0


@both_forms
async def test_a_reply_cut_at_the_token_limit_is_no_answer(model, stream):
    with pytest.raises(Truncated):
        await Agent(model(max_tokens=16, stream=stream)).run(LONG)


@both_forms
async def test_a_tool_call(model, protocol, stream):
    result = await Agent(CallsOnce(model, protocol, stream), tools=[add], max_steps=4).run(SUM)
    assert_added(result.messages)
    assert result.output.strip()


@both_forms
async def test_a_call_cut_at_the_token_limit_does_not_run(model, protocol, stream):
    def add(a: int, b: int, first_reason: str, second_reason: str, third_reason: str, fourth_reason: str) -> int:
        """Add two numbers."""
        return a + b

    def brief(**settings):
        return model(max_tokens=24, **settings)

    agent = Agent(CallsOnce(brief, protocol, stream), tools=[add], max_steps=1)
    with pytest.raises((Truncated, LimitExceeded)):
        await agent.run(SUM, thread="t")
    assert "ok" not in outcomes(await agent.history("t"))


@both_forms
async def test_structured_output(model, protocol, stream):
    with unless_the_schema_is_ignored(protocol):
        result = await Agent(model(stream=stream), output=Sum).run("What is 2 plus 3?")
    assert isinstance(result.output, Sum)


@both_forms
async def test_tools_and_structured_output(model, protocol, stream):
    with unless_the_schema_is_ignored(protocol):
        result = await Agent(CallsOnce(model, protocol, stream), tools=[add], output=Sum, max_steps=6).run(SUM)
    assert_added(result.messages)
    assert isinstance(result.output, Sum)


async def test_a_cancel_in_mid_stream_and_the_next_turn(model):
    agent = Agent(model())
    run = agent.start(LONG, thread="t")
    seen = "".join(event.text for event in await until(run, "text", 3))
    await run.cancel()
    assert (await run).status == "cancelled"
    cut = (await agent.history("t"))[1]
    assert cut.text.startswith(seen) and cut.finish == "interrupted"
    assert (await agent.run(f"Forget the story. {SHORT}", thread="t")).output.strip()


@both_forms
async def test_a_prompt_longer_than_the_window(model, stream):
    with pytest.raises(ContextLengthError):
        await Agent(model(stream=stream)).run("horse " * 2 * WINDOW)


@pytest.mark.parametrize("summarize", [False, True], ids=["cut", "summarised"])
async def test_a_history_longer_than_the_window_is_fitted(model, summarize):
    run = Agent(model(), summarize=summarize).start(SHORT, history=overlong_history())
    cuts = [event async for event in run if event.type == "compacted"]
    assert (await run).output.strip()
    assert cuts and bool(cuts[-1].summary) == summarize
