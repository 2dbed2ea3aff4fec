import json

import pytest

from longrein.errors import ModelError
from longrein.messages import Usage
from longrein.models import OpenAIResponses
from tests.models.support import ask, assert_official, continued, echoed, read, sent
from tests.servers import Server, answering, failure, output_text, responses_reply, stream, whole

SUMMARY = [{"type": "summary_text", "text": "First"}, {"type": "summary_text", "text": "Second"}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "f", "arguments": '{"city": "Oslo"}'}
ITEMS = [REASONING, output_text("Looking.", phase="commentary"), CALL]


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def done(index):
    return event("output_item.done", output_index=index, item=ITEMS[index])


DELTAS = [
    event("reasoning_summary_text.delta", output_index=0, summary_index=0, delta="First"),
    event("reasoning_summary_text.delta", output_index=0, summary_index=1, delta="Second"),
    done(0),
    event("output_text.delta", output_index=1, delta="Look"),
    event("output_text.delta", output_index=1, delta="ing."),
    done(1),
    done(2),
]
FORMS = {
    "whole": responses_reply(*ITEMS),
    "streamed": stream(*DELTAS, event("completed", response={"output": ITEMS})),
    "no final output": stream(*DELTAS, event("completed", response={"output": []})),
    "no deltas": stream(done(0), done(1), done(2), event("completed", response={})),
    "no positions": stream(*(event("output_item.done", item=item) for item in ITEMS), event("completed")),
    "only final output": stream(event("completed", response={"output": ITEMS})),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
async def test_items_go_back_as_they_came_and_their_words_are_stored_once(form):
    reply, body = await echoed(OpenAIResponses, form)
    assert (reply.reasoning, reply.text, reply.calls[0].args) == ("First\n\nSecond", "Looking.", {"city": "Oslo"})
    assert not any(word in json.dumps(reply.native) for word in ("First", "Looking", "Oslo"))
    assert body["input"][1:] == [*ITEMS, {"type": "function_call_output", "call_id": "call_1", "output": "done"}]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert_official(OpenAIResponses, body)


async def test_nothing_of_the_providers_goes_to_another():
    body = json.dumps(await sent(OpenAIResponses, *continued(await read(OpenAIResponses, FORMS["whole"]))))
    assert not any(word in body for word in ("sealed", "First", "fc_1", "call_1"))


@pytest.mark.parametrize("change", [{"text": "Edited"}, {"reasoning": "x"}, {"native": None}, {"calls": ()}])
async def test_an_edited_reply_goes_back_plain(change):
    _, body = await echoed(OpenAIResponses, FORMS["whole"], lambda reply: reply.replace(**change))
    assert body["input"][1] == {"type": "message", "role": "assistant", "content": change.get("text", "Looking.")}
    assert not any("id" in item for item in body["input"])


async def test_reasoning_that_the_server_cannot_decrypt_is_left_out():
    rejection = failure(400, "The encrypted content for item rs_1 could not be verified.")
    async with Server(FORMS["whole"], rejection, answering("ok")) as server:
        model = OpenAIResponses("m", base_url=server.url)
        await ask(model, *continued(await ask(model)))
    assert "sealed" not in json.dumps(server.body)


@pytest.mark.parametrize(("reason", "finish"), [("max_output_tokens", "length"), ("content_filter", "content_filter")])
async def test_an_incomplete_reply_leaves_no_lone_reasoning(reason, finish):
    first = responses_reply(REASONING, status="incomplete", incomplete_details={"reason": reason})
    reply, body = await echoed(OpenAIResponses, first)
    assert (reply.finish, [item["role"] for item in body["input"]]) == (finish, ["user", "user"])


async def test_a_call_cut_short_keeps_what_came():
    events = [
        event("output_item.added", output_index=0, item=CALL | {"arguments": ""}),
        event("function_call_arguments.delta", output_index=0, delta='{"ci'),
        event("incomplete", response={}),
    ]
    reply = await read(OpenAIResponses, stream(*events))
    assert (reply.finish, reply.calls[0].arguments) == ("length", '{"ci')


async def test_a_refusal():
    reply = await read(
        OpenAIResponses, responses_reply(output_text("", content=[{"type": "refusal", "refusal": "No"}]))
    )
    assert (reply.finish, reply.refusal, reply.text) == ("refusal", "No", "")


async def test_an_ordinary_reply():
    usage = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    reply = await read(OpenAIResponses, responses_reply(output_text("a"), CALL, usage=usage, model="m-1"))
    assert (reply.native, reply.usage, reply.model) == (None, Usage(9, 5, 4), "m-1")


@pytest.mark.parametrize(
    ("last", "category"),
    [
        (event("failed", response={"error": {"code": "server_error", "message": "x"}}), "provider"),
        (event("failed", response={"error": {"code": "context_length_exceeded", "message": "x"}}), "context_length"),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "x"}, "rate_limit"),
        ("[DONE]", "network"),
    ],
)
async def test_a_stream_that_fails(last, category):
    with pytest.raises(ModelError) as caught:
        await read(OpenAIResponses, stream(*DELTAS, last))
    assert caught.value.category == category


@pytest.mark.parametrize(("used", "finish", "arguments"), [(8, "stop", "{}"), (9, "length", "")])
async def test_a_reply_called_complete_at_the_token_limit_was_cut(used, finish, arguments):
    async with Server(responses_reply(CALL | {"arguments": ""}, usage={"output_tokens": used})) as server:
        reply = await ask(OpenAIResponses("m", base_url=server.url, max_tokens=9))
    assert (reply.finish, reply.calls[0].arguments) == (finish, arguments)


@pytest.mark.parametrize("software", ["llama.cpp", "other"])
async def test_llama_cpp_gets_the_schema_in_the_field_that_it_reads(software):
    async with Server(whole({"output": [output_text("{}")]}, server=software)) as server:
        model = OpenAIResponses("m", base_url=server.url)
        for _ in range(2):
            await ask(model, output={"type": "object", "properties": {}})
    assert ("response_format" in server.body) == (software == "llama.cpp")
