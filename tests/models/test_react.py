import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from longrein import Agent, AssistantMessage, Image, SystemMessage, ToolCall, ToolMessage, Usage, UserMessage
from longrein.errors import InvalidOutput, NetworkError, UsageError
from longrein.messages import ToolSpec
from longrein.models import FunctionModel, Listener, ModelInfo, ReAct, Request
from longrein.testing import Scripted
from tests.models import support
from tests.models.support import Heard


def spec(name, **parameters):
    return ToolSpec(name, f"Does {name}.", {"type": "object", "properties": parameters, "required": list(parameters)})


TOOLS = (
    spec("search", text={"type": "string"}),
    spec("add", a={"type": "integer"}, b={"type": "integer"}),
    spec("now"),
    spec("total", numbers={"type": "array"}),
    ToolSpec(
        "save",
        "",
        {
            "type": "object",
            "properties": {"note": {"anyOf": [{"$ref": "#/$defs/Note"}, {"type": "null"}]}},
            "required": ["note"],
            "$defs": {"Note": {"type": "object"}},
        },
    ),
    spec("file", note={"type": "object"}),
)
DONE = '{"thought": "Easy.", "action": null, "answer": "Done."}'


class Writer:
    """Streams its replies in pieces of `size` characters."""

    info = ModelInfo("test", "writer")

    def __init__(self, *replies, size=1):
        self.replies, self.size, self.requests = list(replies), size, []

    async def reply(self, request, listener):
        self.requests.append(request)
        reply = self.replies.pop(0)
        reply = AssistantMessage(reply, usage=Usage(10, 1)) if isinstance(reply, str) else reply
        if request.stream:
            listener.reasoning(reply.reasoning)
            for start in range(0, len(reply.text), self.size):
                listener.text(reply.text[start : start + self.size])
        return reply

    async def aclose(self):
        pass


async def ask(*replies, size=1, tools=TOOLS, **fields):
    heard = Heard()
    reply = await support.ask(ReAct(Writer(*replies, size=size)), heard=heard, tools=tools, stream=True, **fields)
    return reply, heard


@pytest.mark.parametrize(
    "text",
    [
        DONE,
        f"```json\n{DONE}\n```",
        f'Sure {{name}}, "here" {{"a": 1}} 1 < 2:\n{DONE}\nAnything else?',
        f'{DONE}\nResult: 4\n{{"thought": "More.", "answer": "Made up."}}',
        f'<think>Maybe {{"answer": "draft"}} <b></think>{DONE}',
        '{\n  "answer" : "Done.",\n  "thought" : "Easy.", "mood": {"answer": "no"}\n}',
        '{"thought": "Easy.", "action": {}, "answer": "Done."}',
        '{"thought": "Easy.", "action": {"tool": "", "query": ""}, "answer": "Done."}',
        '{"thought": "Easy.", "action": "None", "answer": "Done."}',
    ],
)
@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_an_answer_is_found_and_streamed(text, size):
    reply, heard = await ask(text, size=size)
    assert (reply.text, reply.reasoning, reply.calls, heard.attempts) == ("Done.", "Easy.", (), [])
    assert size > 1 or heard.texts == list("Done.")


@given(st.text(), st.text().filter(str.strip), st.booleans(), st.integers(1, 20))
async def test_any_text_streams_exactly(thought, answer, in_ascii, size):
    reply, heard = await ask(json.dumps({"thought": thought, "answer": answer}, ensure_ascii=in_ascii), size=size)
    assert (reply.reasoning, reply.text, heard.attempts) == (thought, answer, [])


PIECES = ["{", "}", "[", "]", '"', ":", ",", "\\", "\\ud83d", '"answer"', '"thought"', '"action"', '"tool"', '"x"', "1"]


@given(
    st.lists(st.sampled_from([*PIECES, '{"answer":', DONE])), st.sampled_from([(), TOOLS]), st.sampled_from([None, {}])
)
async def test_no_reply_breaks_the_reader(pieces, tools, output):
    await ask("".join(pieces), DONE, tools=tools, output=output)


async def test_long_replies_take_linear_time():  # anything worse would not finish
    reply, _ = await ask("{ " * 100_000 + json.dumps({"answer": "a\n" * 100_000}), size=3)
    assert len(reply.text) == 200_000


@pytest.mark.parametrize(
    ("answer", "text"), [('"a\nb"', "a\nb"), ("0", "0"), ("false", "false"), ('[1,"a"]', '[1,"a"]'), ("{ }", "{ }")]
)
async def test_an_answer_of_any_type_is_text(answer, text):
    reply, heard = await ask(f'{{"answer": {answer}}}')
    assert (reply.text, heard.attempts) == (text, [])


@pytest.mark.parametrize(
    ("tool", "query", "arguments"),
    [
        ("search", "cats", {"text": "cats"}),
        ("search", "", {"text": ""}),
        ("search", {"text": "cats"}, {"text": "cats"}),
        ("search", '{"text": "cats"}', {"text": "cats"}),
        ("search", '{"a": 1}', {"text": '{"a": 1}'}),
        ("search", {"wrong": "cats"}, {"wrong": "cats"}),
        ("search", None, {}),
        ("total", [1, 2], {"numbers": [1, 2]}),
        ("add", {"a": 1, "b": 2}, {"a": 1, "b": 2}),
        ("add", '{"a": 1, "b": 2}', {"a": 1, "b": 2}),
        ("add", "1, 2", "1, 2"),
        ("now", "", {}),
        ("now", "the time", {}),
        ("save", {"title": "x"}, {"note": {"title": "x"}}),
        ("save", {"note": {"title": "x"}}, {"note": {"title": "x"}}),
        ("save", {"note": None}, {"note": None}),
        ("save", {"note": "x"}, {"note": {"note": "x"}}),
        ("file", {}, {"note": {}}),
        ("unknown", {"a": 1}, {"a": 1}),
    ],
)
async def test_a_query_becomes_arguments(tool, query, arguments):
    reply, _ = await ask(json.dumps({"thought": "Hm.", "action": {"tool": tool, "query": query}, "answer": "Wait."}))
    [call] = reply.calls
    assert (call.name, json.loads(call.arguments), reply.text) == (tool, arguments, "Wait.")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "It is four.",
        '{"thought": "Only that."}',
        "{'answer': 'x'}",
        '{"answer": "x",}',
        '{"answer": "Half',
        '{"action": "search"}',
        '{"action": {"name": "search"}, "answer": "x"}',
        '{"action": {"tool": "now", "arguments": {"zone": "UTC"}}}',
        '{"action": {"tool": "search", "query": {"answer": "inner"}',
        '{"answer": ' + "[" * 100_000 + "]" * 100_000 + "}",
    ],
    ids=lambda text: text[:40],
)
async def test_a_malformed_reply_is_repaired(text):
    reply, heard = await ask(text, DONE, size=50)
    assert (reply.text, reply.calls, reply.usage, heard.attempts) == ("Done.", (), Usage(20, 2), [1])


async def test_repairs_are_bounded():
    writer = Writer("one", "two", "three", DONE)
    with pytest.raises(InvalidOutput) as caught:
        await ReAct(writer).reply(Request([UserMessage("Go.")], tools=TOOLS), Listener())
    assert caught.value.text == "three"
    assert [message.role for message in writer.requests[-1].messages] == ["user", *["assistant", "user"] * 2]
    assert "no JSON object" in writer.requests[-1].messages[-1].text


async def test_a_cut_action_is_never_a_call():
    whole = '{"thought": "Hm.", "action": {"tool": "add", "query": {"a": 1, "b": 234}}}'
    for end in range(whole.index("{", 1), len(whole)):
        cut = AssistantMessage(whole[:end], finish="length")
        reply, heard = await ask(cut, cut, cut)
        assert (reply.calls, reply.finish, reply.text, heard.attempts) == ((), "length", "", [1, 2])


async def test_a_cut_answer_says_so():
    reply, _ = await ask(AssistantMessage('{"thought": "Hm.", "answer": "It is \\u00', finish="length"))
    assert (reply.text, reply.finish) == ("It is ", "length")


async def test_a_refusal_is_not_repaired():
    reply, _ = await ask(AssistantMessage("I cannot.", finish="refusal", refusal="Policy."))
    assert (reply.text, reply.finish, reply.refusal) == ("I cannot.", "refusal", "Policy.")


async def test_deltas_that_turn_out_wrong_are_voided():
    reply, heard = await ask('{"answer": "first", "answer": "second"}')
    assert (reply.text, heard.attempts) == ("second", [1])


async def test_the_models_own_retry_starts_the_reading_again():
    class Flaky(Writer):
        async def reply(self, request, listener):
            listener.text('{"answer": "Lost')
            listener.retry(NetworkError("Cut."), 1, 0)
            return await super().reply(request, listener)

    heard = Heard()
    await ReAct(Flaky(DONE)).reply(Request([UserMessage("Go.")], tools=TOOLS, stream=True), heard)
    assert (heard.texts, heard.attempts) == (list("Done."), [1])


@pytest.mark.parametrize(
    "text",
    ["Hello {there}.", '{"answer": 42}', '{"thought": "x", "score": 1}', f"An example: {DONE}", "```py\n1\n```", ""],
)
async def test_without_tools_plain_text_is_the_answer(text):
    reply, heard = await ask(text, tools=())
    assert (reply.text, heard.attempts) == (text, [])


async def test_plain_text_streams():
    assert (await ask("Hello", tools=()))[1].texts == list("Hello")


@pytest.mark.parametrize("text", [DONE, f"\n```json\n{DONE}\n```\n"])
async def test_without_tools_a_step_is_still_understood(text):
    reply, heard = await ask(text, tools=())
    assert (reply.text, reply.reasoning, heard.attempts) == ("Done.", "Easy.", [])


@pytest.mark.parametrize("tools", [(), TOOLS])
@pytest.mark.parametrize(
    "output", [{"city": "Rome"}, {"answer": "Rome"}, {"thought": "a", "answer": "b"}, {"action": "go"}]
)
@pytest.mark.parametrize("form", ["%s", "Here:\n```json\n%s\n```", '{"thought": "Hm.", "answer": %s}'])
async def test_structured_output_is_read_inside_a_step_or_alone(tools, output, form):
    schema = {"type": "object", "properties": dict.fromkeys(output, {"type": "string"})}  # noqa: RUF024
    reply, heard = await ask(form % json.dumps(output), tools=tools, output=schema)
    assert (json.loads(reply.text), heard.attempts) == (output, [])


async def test_any_history_becomes_alternating_plain_turns():
    image = Image("https://example.com/a.png")
    calls = ToolCall("search", '{"text": "a"}'), ToolCall("add", '{"a": 1, "b')
    history = [
        SystemMessage("Be kind."),
        UserMessage(("Look.", image)),
        AssistantMessage("Wait.", "Another provider's secret.", calls, origin="elsewhere"),
        ToolMessage("Found.", calls[0].id, "search"),
        ToolMessage("Bad JSON.", calls[1].id, "add", "error"),
        AssistantMessage("It was", finish="interrupted"),
        UserMessage("Cancelled.", notice=True),
        AssistantMessage(finish="interrupted"),
        UserMessage("Again."),
    ]
    writer = Writer(DONE)
    await ReAct(writer).reply(Request(history, "Be brief.", TOOLS), Listener())
    [sent] = writer.requests
    assert sent.tools == ()
    assert sent.instructions.startswith("Be brief.")
    assert "- search: Does search." in sent.instructions
    assert list(sent.messages[:2]) == history[:2]
    assert json.loads(sent.messages[2].text) == {
        "thought": "",
        "action": [{"tool": "search", "query": {"text": "a"}}, {"tool": "add", "query": '{"a": 1, "b'}],
        "answer": "Wait.",
    }
    assert [message.text for message in sent.messages[3:]] == [
        "Result of search: Found.\n\nResult of add (error): Bad JSON.",
        '{"thought": "", "answer": "It was"}',
        "Cancelled.\n\nAgain.",
    ]


async def test_a_memo_is_shared_only_while_the_turns_grow():
    writer, memo = Writer(DONE, "bad", DONE, DONE, DONE), {}
    model, history = ReAct(writer), [UserMessage("One.")]
    for more in ([], [AssistantMessage("A"), UserMessage("Two.")], [UserMessage("Joined to two.")]):
        history = history + more
        await model.reply(Request(history, tools=TOOLS, memo=memo), Listener())
    first, second, repair, third = writer.requests
    assert second.memo is first.memo
    assert repair.memo is not second.memo
    assert third.memo is not second.memo
    assert third.messages[1] is second.messages[1]


async def test_native_reasoning_is_heard_but_not_sent_back():
    writer = Writer(AssistantMessage(DONE, "Deep."), DONE)
    model, heard = ReAct(writer), Heard()
    reply = await model.reply(Request([UserMessage("Go.")], tools=TOOLS, stream=True), heard)
    assert (reply.reasoning, "".join(heard.thoughts), heard.attempts) == ("Deep.\n\nEasy.", reply.reasoning, [])
    await model.reply(Request([UserMessage("Go."), reply, UserMessage("On.")], tools=TOOLS), Listener())
    assert json.loads(writer.requests[1].messages[1].text)["thought"] == "Easy."


async def test_an_agent_runs_on_it():
    class Sum(BaseModel):
        total: int

    def add(a: int, b: int) -> int:
        return a + b

    script = Scripted(
        '{"action": [{"tool": "add", "query": {"a": 1, "b": 2}}, {"tool": "sum", "query": 3}]}',
        '{"answer": {"total": "three"}}',
        '{"answer": {"total": 3}}',
    )
    result = await Agent(ReAct(script), tools=[add], output=Sum).start("Add.")
    assert result.output == Sum(total=3)
    assert [message.outcome for message in result.messages if message.role == "tool"] == ["ok", "error"]


async def test_wrapping_twice_changes_nothing():
    model = ReAct(FunctionModel(lambda _: DONE))
    assert (await model.reply(Request([UserMessage("Go.")], tools=TOOLS), Listener())).text == "Done."


def test_only_a_model_can_be_wrapped():
    with pytest.raises(UsageError, match="wraps a Model"):
        ReAct("openai:x")
