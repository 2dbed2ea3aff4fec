"""Whatever a model sends, only our own errors come out, and in linear time."""

import json
import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longrein.errors import ProviderError
from longrein.messages import AssistantMessage
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses, ReAct
from longrein.models.sse import EventStream
from tests.models import fuzzing, test_anthropic, test_react, test_responses
from tests.models.support import echoed, every_protocol, read
from tests.models.test_chat import STOP, piece
from tests.models.test_responses import event
from tests.servers import Reply, anthropic_reply, chat_call, chat_reply, chunk, output_text, stream

DETAIL = {"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "s"}
CHAT = {"reasoning": "Hm", "reasoning_details": [DETAIL], "seal": {"a": "b"}, "tool_calls": [chat_call("f", mark=[1])]}
CALL = [piece(1, "y", "g", ""), piece(1, arguments='{"a":'), piece(1, arguments="1}")]
SAMPLES = {
    "chat plain": (OpenAIChat, chat_reply("a", tool_calls=[chat_call("f")])),
    "chat whole": (OpenAIChat, chat_reply("a", **CHAT)),
    "chat streamed": (OpenAIChat, stream(chunk("a"), chunk("b"), chunk(**CHAT), *CALL, STOP)),
    "responses whole": (OpenAIResponses, test_responses.FORMS["whole"]),
    "responses streamed": (OpenAIResponses, test_responses.FORMS["no final output"]),
    "anthropic whole": (Anthropic, anthropic_reply(*test_anthropic.BLOCKS)),
    "anthropic streamed": (Anthropic, stream(*test_anthropic.events(*test_anthropic.BLOCKS))),
}
STEPS = [
    '{"thought": "Hm\\n", "action": {"tool": "add", "query": {"a": 1, "b": [2]}}, "answer": "Wait."}',
    '{"thought": "Hm", "action": [{"tool": "search", "query": "x"}, {"tool": "save", "query": {"note": {}}}]}',
    '```json\n{"thought": "\\ud83d\\ude00", "answer": {"total": 3}}',
]


@pytest.mark.parametrize(("kind", "reply"), SAMPLES.values(), ids=SAMPLES)
async def test_a_damaged_reply(kind, reply):
    assert 0 < await fuzzing.try_damaged(kind, b"".join(reply.pieces), times=200) < 200


def damaged_react(random):
    """A model that writes a damaged step, and the request for it."""
    text = fuzzing.damaged(random, random.choice(STEPS).encode()).decode(errors="replace")
    written = AssistantMessage(text, finish=random.choice(["stop", "stop", "length", "refusal"]))
    model = ReAct(test_react.Writer(written, test_react.DONE, size=random.choice([1, 9, 9999])), repairs=0)
    output = random.choice([None, {"properties": {"total": {}}}, {"properties": {"answer": {}}}])
    return model, {"tools": random.choice([(), test_react.TOOLS]), "output": output, "stream": True}


async def test_a_damaged_react_step():
    random = Random(0)
    cases = (damaged_react(random) for _ in range(600))
    assert 0 < sum([await fuzzing.check(model, **request) for model, request in cases]) < 600


@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"a", b"data: 1"])).map(b"".join), st.randoms())
def test_events_do_not_depend_on_how_their_bytes_arrive(data, random):
    parser = EventStream()
    events = [event for piece in fuzzing.split(random, data, 6) for event in parser.feed(piece)]
    assert [*events, parser.rest()] == re.sub(rb"\r\n?", b"\n", data).split(b"\n\n")


@every_protocol
async def test_a_reply_too_deep_to_store_is_an_error(kind):
    deep = json.loads('{"a":' * 500 + "1" + "}" * 500)
    forms = {
        OpenAIChat: chat_reply("a", deep=deep),
        OpenAIResponses: test_responses.responses_reply(output_text("a", deep=deep)),
        Anthropic: anthropic_reply({"type": "other", "deep": deep}),
    }
    with pytest.raises(ProviderError, match="nested too deeply"):
        await read(kind, forms[kind])


async def test_arguments_too_deep_to_send_back_leave_the_thread_usable():
    call = test_anthropic.CALL | {"input": '{"a":' * 500 + "1" + "}" * 500}
    _, body = await echoed(Anthropic, stream(*test_anthropic.events(call)))
    assert body["messages"][1]["content"][0]["input"] == {}


def many_calls(n):
    return [*(piece(i, f"id{i}", "f", "{}") for i in range(n)), STOP]


def an_index_that_counts_chunks(n):
    return [
        piece(0, "x", "f", '{"a": [{}'),
        *(piece(i, arguments=f', {{"b": "{"c" * 300}"}}') for i in range(1, n)),
        STOP,
    ]


def an_unknown_field_in_pieces(n):
    return [*(chunk(audio={"data": f"{i:300}"}) for i in range(n)), STOP]


def many_messages(n):
    items = (event("output_item.done", output_index=i, item=output_text("a")) for i in range(n))
    return [*items, event("completed")]


LONG = {many_calls: OpenAIChat, an_index_that_counts_chunks: OpenAIChat, an_unknown_field_in_pieces: OpenAIChat}
LONG[many_messages] = OpenAIResponses


@pytest.mark.parametrize("events", LONG)
async def test_long_streams_take_linear_time(events):  # anything worse would take minutes
    reply = await read(LONG[events], Reply([b"".join(stream(*events(30_000)).pieces)]))
    assert reply.finish == "stop"
