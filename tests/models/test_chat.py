import json

import pytest

from longrein.errors import BadRequestError, NetworkError, ProviderError
from longrein.messages import (
    AssistantMessage,
    Image,
    SystemMessage,
    ToolCall,
    ToolMessage,
    ToolSpec,
    Usage,
    UserMessage,
)
from longrein.models import OpenAIChat
from tests.models.support import Heard, ask, continued, echoed, read, sent
from tests.servers import Reply, Server, chat_call, chat_reply, chunk, failure, stream, whole

STOP = chunk(finish="stop")
A, B = '{"a": 1}', '{"b": 2}'


def piece(index=None, id=None, name=None, arguments=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


TWO_CALLS = {
    "interleaved": [(0, "x", "f", ""), (1, "y", "g", '{"b"'), (0, None, None, A), (1, None, None, ": 2}")],
    "no index": [(None, "x", "f", '{"a"'), (None, None, None, ": 1}"), (None, "y", "g", B)],
    "one index": [(0, "x", "f", A), (0, "y", "g", ""), (0, "", "", B)],
    "no ids": [(0, "", "f", A), (1, "", "g", B)],
    "neither": [(None, None, "f", A), (None, None, "g", B)],
    "one id": [(0, "x", "f", ""), (1, "x", "g", ""), (0, "x", None, A), (1, "x", None, B)],
    "index counts chunks": [(0, "x", "f", '{"a"'), (1, None, None, ": 1}"), (2, "y", "g", ""), (3, None, None, B)],
    "ids rotate": [(0, "x", "f", '{"a"'), (0, "z", None, ": 1}"), (1, "y", "g", B)],
    "name repeats": [(0, "x", "f", '{"a"'), (0, "x", "f", ": 1}"), (1, "y", "g", B)],
    "name comes late": [(0, "x", None, A), (0, None, "f", ""), (1, "y", None, ""), (1, None, "g", B)],
    "placeholder": [(0, "x", "f", "{}"), (0, None, None, A), (1, "y", "g", B)],
    "sent twice": [(0, "x", "f", A), (0, "x", "f", A), (1, "y", "g", B)],
    "objects": [(0, "x", "f", {"a": 1}), (1, "y", "g", {"b": 2})],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_calls_come_out_whole_and_separate(pieces):
    reply = await read(OpenAIChat, stream(*(piece(*each) for each in pieces), STOP))
    assert [(call.name, call.args) for call in reply.calls] == [("f", {"a": 1}), ("g", {"b": 2})]


async def test_two_calls_of_one_tool_with_nothing_to_tell_them_apart():
    pieces = [piece(0, "", "f", '{"a": '), piece(0, "", "f", "{}}"), piece(0, "", "f", B)]
    reply = await read(OpenAIChat, stream(*pieces, STOP))
    assert [call.args for call in reply.calls] == [{"a": {}}, {"b": 2}]


async def test_a_name_in_pieces():
    reply = stream(piece(0, "x", "get_"), piece(0, None, "time"), STOP)
    assert (await read(OpenAIChat, reply, tools=(ToolSpec("get_time", "", {}),))).calls[0].name == "get_time"


@pytest.mark.parametrize("ids", [("", ""), ("same", "same")])
async def test_each_call_gets_one_id_for_itself_and_its_result(ids):
    reply, body = await echoed(OpenAIChat, chat_reply(tool_calls=[chat_call("f", "", id) for id in ids]))
    call_ids = [call["id"] for call in body["messages"][1]["tool_calls"]]
    assert call_ids == [result["tool_call_id"] for result in body["messages"][2:]]
    assert call_ids == [ids[0] or reply.calls[0].id, reply.calls[1].id]
    assert [call.arguments for call in reply.calls] == ["{}", "{}"]


@pytest.mark.parametrize(("arguments", "finish"), [('{"a": 1', "tool_calls"), ('{"a": 1', "length"), ("", "length")])
async def test_cut_arguments_are_not_repaired_and_the_thread_stays_usable(arguments, finish):
    reply, body = await echoed(OpenAIChat, stream(piece(0, "x", "f", arguments), chunk(finish=finish)))
    assert reply.calls[0].arguments == arguments
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 1000])
async def test_odd_streams(newline, size):
    events = [
        b"\xef\xbb\xbf: comment\n\n",
        {"choices": None},
        {"choices": []},
        {"choices": [{"index": 0}]},
        {"choices": [{"index": 1, "delta": {"content": "other"}}]},
        'data:{"choices":\ndata: [{"delta": {"content": "é😀\u2028"}}]}\nid: 1\n\n'.encode(),
        b"event: ping\ndata: alive\n\n\n",
        b"data: " + json.dumps(STOP).encode(),
    ]
    data = b"".join(stream(*events).pieces).replace(b"\n", newline)
    reply = await read(OpenAIChat, Reply([data[i : i + size] for i in range(0, len(data), size)]))
    assert reply.text == "é😀\u2028"


async def test_a_megabyte_in_one_line_and_in_many():
    text = "x" * 1_000_000
    pieces = [piece(0, "x", "f", '{"a": "'), *[piece(0, arguments="y" * 1000)] * 1000, piece(0, arguments='"}')]
    reply, body = await echoed(OpenAIChat, stream(chunk(text), *pieces, STOP))
    assert (reply.text, len(reply.calls[0].args["a"]), body["messages"][1]["content"]) == (text, 1_000_000, text)


async def test_a_surrogate_pair_split_across_deltas():
    reply = await read(OpenAIChat, stream(chunk("a\ud83d"), chunk("\ude00b"), chunk("\udc00"), STOP))
    assert reply.text == "a😀b\ufffd"


@pytest.mark.parametrize(
    "reply",
    [
        stream(chunk("a")),
        stream(chunk("a"), then="drop"),
        stream(chunk("a"), b'data: {"cho'),
        stream("[DONE]"),
        stream(),
    ],
)
async def test_a_stream_that_just_stops_is_an_error(reply):
    with pytest.raises(NetworkError):
        await read(OpenAIChat, reply)


@pytest.mark.parametrize(
    "reply",
    [stream(chunk("a"), "[DONE]"), stream(chunk("a"), STOP, then="drop"), stream(chunk("a"), "[DONE]", then="hang")],
)
async def test_either_sign_of_the_end_is_enough(reply):
    assert (await read(OpenAIChat, reply)).text == "a"


@pytest.mark.parametrize(
    "error", [{"error": {"type": "server_error"}}, chunk(finish="error"), b"event: error\ndata: busy\n\n"]
)
async def test_an_error_in_the_stream_voids_the_attempt(error):
    heard = Heard()
    async with Server(stream(chunk("lost"), error), stream(chunk("kept"), STOP)) as server:
        reply = await ask(OpenAIChat("m", base_url=server.url), heard=heard, stream=True)
    assert reply.text == "kept"
    assert [type(error) for error, *_ in heard.retries] == [ProviderError]


@pytest.mark.parametrize(
    ("reply", "finish", "refusal"),
    [
        (stream(chunk(refusal="No"), chunk(refusal="."), STOP), "refusal", "No."),
        (chat_reply("a", "content_filter"), "content_filter", ""),
        (stream(chunk("a", "length"), STOP), "length", ""),
    ],
)
async def test_what_is_not_an_answer(reply, finish, refusal):
    message = await read(OpenAIChat, reply)
    assert (message.finish, message.refusal) == (finish, refusal)


async def test_usage_includes_reasoning_that_was_counted_apart():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 17, "prompt_cache_hit_tokens": 4}
    usage["completion_tokens_details"] = {"reasoning_tokens": 5}
    reply = await read(OpenAIChat, stream(chunk("a", "stop"), {"x_groq": {"usage": usage}}))
    assert (reply.usage, reply.native) == (Usage(10, 7, 4, 0, 5), None)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_and_unknown_fields_go_back_only_to_their_maker(field):
    call = chat_call("f", id="theirs", extra_content={"signature": "s1"})
    reply, body = await echoed(
        OpenAIChat,
        stream(
            chunk(channel="analysis", seal="ab", **{field: "I "}),
            chunk(seal="cd", annotations=[{"url": "u"}], **{field: "think"}),
            chunk(tool_calls=[call], finish="tool_calls"),
        ),
    )
    expected = {"role": "assistant", "content": None, field: "I think", "seal": "abcd", "tool_calls": [call]}
    assert body["messages"][1] == expected
    assert reply.native["fields"]["annotations"] == [{"url": "u"}]
    elsewhere = await sent(OpenAIChat, *continued(reply))
    assert elsewhere["messages"][1]["tool_calls"] == [chat_call("f", id=reply.calls[0].id)]


async def test_reasoning_details_are_joined_and_kept_in_order():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "xyz"}
    details = [text | {"text": "I "}, text | {"text": "think"}, text | {"signature": "s"}, sealed, sealed]
    first = stream(*(chunk(reasoning_details=[detail]) for detail in details), chunk("a", "stop"))
    reply, body = await echoed(OpenAIChat, first)
    assert (reply.reasoning, "think" in json.dumps(reply.native)) == ("I think", False)
    assert body["messages"][1]["reasoning_details"] == [text | {"text": "I think", "signature": "s"}, sealed, sealed]


async def test_thinking_in_the_content_goes_back_in_the_content():
    content = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "a"}]
    reply, body = await echoed(OpenAIChat, chat_reply(content))
    assert (reply.reasoning, reply.text, body["messages"][1]["content"]) == ("Hm", "a", content)


async def test_a_server_that_rejects_its_own_field_is_not_sent_it_again():
    rejection = failure(400, "'messages.1' : property 'reasoning' is unsupported")
    async with Server(chat_reply("a", reasoning="Hm"), rejection, chat_reply("b")) as server:
        model = OpenAIChat("m", base_url=server.url, retries=0)
        history = continued(await ask(model))
        await ask(model, *history)
        await ask(model, *history)
    assert ["reasoning" in request.body["messages"][1] for request in server.requests[1:]] == [True, False, False]


HISTORY = [
    UserMessage("Hi"),
    AssistantMessage(calls=(ToolCall("f", id="call_from_elsewhere"),)),
    ToolMessage("1", "call_from_elsewhere"),
    SystemMessage("Be brief."),
    UserMessage("And?"),
]


@pytest.mark.parametrize(
    ("complaint", "before", "after"),
    [
        ("Unrecognized request argument: stream_options", "stream_options", None),
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", None, "max_completion_tokens"),
        ("System message must be at the beginning.", None, "<system>"),
        ("The `reasoning_content` in the thinking mode must be passed back to the API.", None, "reasoning_content"),
        ("Function call is missing a thought_signature in functionCall parts.", None, "thought_signature"),
        ("Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.", "call_from_elsewhere", None),
    ],
)
async def test_a_rejection_that_names_something_optional_is_met(complaint, before, after):
    async with Server(failure(400, complaint), chat_reply("a")) as server:
        await ask(OpenAIChat("m", base_url=server.url, retries=0, max_tokens=9), *HISTORY, stream=True)
    assert [(before or after) in json.dumps(request.body) for request in server.requests] == [bool(before), bool(after)]


async def test_a_concession_is_made_once():
    async with Server(failure(400, "stream_options is unknown")) as server:
        with pytest.raises(BadRequestError):
            await ask(OpenAIChat("m", base_url=server.url), stream=True)
    assert len(server.requests) == 2


async def test_mistral_gets_the_order_and_ids_that_it_demands():
    messages = (await sent(OpenAIChat, *HISTORY, name="mistral-small"))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert len(messages[2]["tool_call_id"]) == 9


async def test_images_in_results_follow_the_last_result():
    calls, image = (ToolCall("f"), ToolCall("g")), Image.from_bytes(b"png", "image/png")
    results = [ToolMessage((image,), calls[0].id), ToolMessage("2", calls[1].id)]
    messages = (await sent(OpenAIChat, UserMessage("Hi"), AssistantMessage(calls=calls), *results))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1] == {"type": "image_url", "image_url": {"url": image.url}}


async def test_a_whole_reply_with_a_delta_beside_its_message():
    choice = {"message": {"content": "a"}, "delta": {"role": "assistant", "content": ""}, "finish_reason": "stop"}
    assert (await read(OpenAIChat, whole({"choices": [choice]}))).text == "a"


async def test_a_whole_reply_may_be_padded():
    assert (await read(OpenAIChat, Reply([b"\n \n", b" ", *chat_reply("a").pieces]))).text == "a"


@pytest.mark.parametrize("reply", [whole({"choices": []}), whole({"choices": "x"}), stream(chunk(tool_calls=[1]))])
async def test_a_reply_of_the_wrong_shape(reply):
    with pytest.raises(ProviderError):
        await read(OpenAIChat, reply)


@pytest.mark.parametrize("arguments", [A, " "])
async def test_a_plain_reply_reads_the_same_as_one_with_an_empty_unknown_field(arguments):
    fields = {"tool_calls": [chat_call("f", arguments)], "refusal": None, "annotations": []}
    async with Server(chat_reply("a", **fields), chat_reply("a", unknown=None, **fields)) as server:
        model = OpenAIChat("m", base_url=server.url)
        plain, other = await ask(model), await ask(model)
    assert plain == other.replace(calls=(other.calls[0].replace(id=plain.calls[0].id),))


@pytest.mark.parametrize("name", ["", "f" * 300])
async def test_a_call_with_an_odd_name_reads_the_same_in_a_plain_reply(name):
    calls = [chat_call(name, "")]
    plain, other = [await read(OpenAIChat, chat_reply("a", tool_calls=calls, **more)) for more in ({}, {"b": None})]
    assert [call.name for call in plain.calls] == [call.name for call in other.calls]
