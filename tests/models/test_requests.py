"""What every protocol's requests have in common."""

import json
from typing import Annotated, Any, Literal, NotRequired

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict

from longrein.errors import UsageError
from longrein.messages import AssistantMessage, Image, SystemMessage, ToolCall, ToolMessage, ToolSpec, UserMessage
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses
from tests.models.support import ask, assert_official, every_protocol, sent
from tests.servers import Server, answering, failure

TOOLS = (ToolSpec("get-time", "Tells the time.", {"type": "object"}),)
PNG, LINK = Image.from_bytes(b"png", "image/png"), Image("https://example.com/a.png")
CALLS = (ToolCall("gone", "[1]", id="a.b"), ToolCall("odd name", '{"a": "\\ud800"}'), ToolCall("f", ""))
AWKWARD = [
    SystemMessage("Opening."),
    AssistantMessage("Welcome."),
    UserMessage(("", "nul\0 lone\ud800", PNG, LINK)),
    UserMessage(" "),
    AssistantMessage(),
    UserMessage("Again"),
    AssistantMessage("Half a", "secret thought", finish="interrupted", origin="elsewhere", native={"x": 1}),
    SystemMessage("Later."),
    UserMessage("Go"),
    AssistantMessage(calls=CALLS),
    ToolMessage("", CALLS[0].id, outcome="error"),
    ToolMessage(("A picture", PNG), CALLS[1].id),
    ToolMessage("", CALLS[2].id),
    UserMessage("Stop", notice=True),
]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=0)


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    default: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    dog: Dog = Field(description="The oldest.")
    note: str | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Counts(BaseModel):
    counts: dict[str, int]


class Anything(BaseModel):
    value: Any


class Sparse(TypedDict):
    name: NotRequired[str]


def bound(body):
    """The format that a request binds, in any protocol."""
    chat = body.get("response_format", {}).get("json_schema")
    return chat or body.get("text", body.get("output_config", {})).get("format")


@every_protocol
@pytest.mark.parametrize("tools", [(), TOOLS])
async def test_an_awkward_history_makes_a_valid_request(kind, tools):
    body = await sent(kind, *AWKWARD, instructions="Be brief.", tools=tools, stream=True)
    text = json.dumps(body)
    assert all(
        json.dumps(part)[1:-1] in text for part in ("Be brief.\n\nOpening.", "nul\0 lone\ufffd", "Half a", "Later.")
    )
    assert not any(part in text for part in ("secret", '"text": ""', '"content": " "', "a.b", "odd name", "[1]"))
    assert text.count("cG5n") == 2


@every_protocol
async def test_the_check_against_official_types_sees_unknown_keys(kind):
    body = await sent(kind)
    body.get("messages", body.get("input"))[0]["surprise"] = 1
    with pytest.raises(AssertionError):
        assert_official(kind, body)


@every_protocol
async def test_a_memo_changes_nothing_and_spares_old_messages(kind):
    memo = {}
    async with Server(answering("ok")) as server:
        model = kind("m", base_url=server.url)
        for end in (3, 6, 9, 13, 14):
            await ask(model, *AWKWARD[:end], memo=memo)
            await ask(model, *AWKWARD[:end])
            assert server.requests[-2].body == server.body
        await ask(model, *[None] * len(AWKWARD), memo=memo)
        assert server.requests[-2].body == server.body


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        (
            OpenAIChat,
            {"temperature": 0, "top_p": 0.5, "stop": "END", "seed": 1},
            {"temperature": 0, "top_p": 0.5, "stop": ["END"], "seed": 1, "max_tokens": 9, "reasoning_effort": "low"},
        ),
        (
            OpenAIResponses,
            {"temperature": 0, "extra": {"reasoning": {"summary": "concise"}, "store": True}},
            {"max_output_tokens": 9, "reasoning": {"effort": "low", "summary": "concise"}, "store": True},
        ),
        (
            Anthropic,
            {"stop": ["END"]},
            {"stop_sequences": ["END"], "max_tokens": 9, "output_config": {"effort": "low"}},
        ),
    ],
)
async def test_settings(kind, settings, expected):
    body = await sent(kind, settings={"max_tokens": 9, "reasoning": "low", **settings})
    assert {name: body[name] for name in expected} == expected


async def test_extra_adds_tools_and_removes_fields():
    extra = {"tools": [{"type": "web_search"}], "include": None}
    body = await sent(OpenAIResponses, tools=TOOLS, settings={"extra": extra})
    assert ([tool["type"] for tool in body["tools"]], "include" in body) == (["function", "web_search"], False)
    assert "parallel_tool_calls" not in await sent(OpenAIChat, settings={"extra": {"parallel_tool_calls": False}})


@every_protocol
@pytest.mark.parametrize(("forced", "listening"), [(None, True), (None, False), (True, False), (False, True)])
async def test_who_decides_to_stream(kind, forced, listening):
    body = await sent(kind, settings={"stream": forced}, stream=listening)
    assert body.get("stream", False) == (listening if forced is None else forced)


@pytest.mark.parametrize(
    "settings",
    [{"temprature": 1}, {"retries": -1}, {"timeout": 0}, {"extra": {"a": object()}}, {"seed": 1}, {"reasoning": True}],
)
def test_wrong_settings(settings):
    with pytest.raises(UsageError):
        Anthropic("m", **settings)


@every_protocol
async def test_a_strict_schema_still_accepts_the_answer(kind):
    schema = Home.model_json_schema()
    form = bound(await sent(kind, output=schema))
    assert form.get("strict", True) and schema == Home.model_json_schema()
    assert not any(word in json.dumps(form) for word in ("oneOf", "discriminator", '"default": 9', "oldest"))
    answer = Home(default=[Cat(kind="cat")], dog=Dog(kind="dog")).model_dump()
    validator = jsonschema.Draft202012Validator(form["schema"])
    assert validator.is_valid(answer) and not validator.is_valid(answer | {"other": 1})


@pytest.mark.parametrize(
    ("type_", "strict", "anthropic"),
    [(Tree, True, False), (Counts, False, False), (Anything, False, False), (Sparse, False, True)],
)
async def test_strictness_never_changes_the_meaning(type_, strict, anthropic):
    schema = TypeAdapter(type_).json_schema()
    form = bound(await sent(OpenAIChat, output=schema))
    assert (form["strict"], form["schema"]["type"]) == (strict, "object")
    assert bool(bound(await sent(Anthropic, output=schema))) == anthropic


@every_protocol
async def test_a_schema_does_not_suppress_calls(kind):
    request = {"tools": TOOLS, "output": Dog.model_json_schema()}
    assert not bound(await sent(kind, **request))
    assert bound(await sent(kind, final=True, **request))
    assert not bound(await sent(kind, final=True, settings={"native_output": False}, **request))


@every_protocol
@pytest.mark.parametrize(
    ("complaint", "tried_again"),
    [("This response_format type is unavailable now", False), ("Invalid schema for response_format: unknown", True)],
)
async def test_a_server_that_rejects_the_schema_is_asked_without(kind, complaint, tried_again):
    async with Server(failure(400, complaint), answering("{}")) as server:
        model, memo = kind("m", base_url=server.url, retries=0), {}
        for each in (memo, memo, {}):
            await ask(model, output=Dog.model_json_schema(), memo=each)
    assert [bool(bound(request.body)) for request in server.requests] == [True, False, False, tried_again]
