import asyncio
import contextvars
import datetime
import functools
import sys
import threading
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pydantic
import pytest

from longrein import Agent, AssistantMessage, Image, RunContext, ToolCall, ToolError, Toolset, tool
from longrein._workers import Workers
from longrein.errors import UsageError
from longrein.testing import Scripted, call

if TYPE_CHECKING:
    from decimal import Decimal


async def result_of(function, arguments="{}", name=None, **options):
    agent = Agent(Scripted(), tools=[function])
    reply = AssistantMessage(calls=(ToolCall(name or next(iter(agent.tools)).name, arguments),))
    agent.model = Scripted(reply, "done")
    result = await agent.run("go", **options)
    assert result.output == "done"
    return result.messages[2]


class Address(pydantic.BaseModel):
    city: str


def test_the_schema_comes_from_the_signature_and_docstring():
    def ship(
        to: Address,
        note,
        ctx: RunContext[int],
        speed: "Literal['slow', 'fast']" = "slow",
        boxes: Annotated[int, pydantic.Field(ge=1)] = 1,
    ) -> "Decimal":
        """Ship a parcel.

        It leaves today.

        Args:
            note: Printed on the label.
        """

    made = tool(ship)
    assert (made.name, made.description) == ("ship", "Ship a parcel.\n\nIt leaves today.")
    jsonschema.Draft202012Validator.check_schema(made.parameters)
    assert made.parameters["required"] == ["to", "note"]
    assert made.parameters["properties"] == {
        "to": {"$ref": "#/$defs/Address"},
        "note": {"type": "string", "description": "Printed on the label."},
        "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
        "boxes": {"type": "integer", "minimum": 1, "default": 1},
    }


class Shop:
    def __init__(self, price):
        self.price = price

    def cost(self, count: int) -> int:
        return self.price * count

    @tool(name="get-cost")
    async def named(self, count: int) -> int:
        return self.price * count

    async def __call__(self, count: int) -> int:
        return self.price * count


def times(price: int, count: int, /) -> int:
    return price * count


async def times_later(count: int, price: int) -> int:
    return price * count


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "function",
    [
        Shop(3).cost,
        Shop(3).named,
        Shop(3),
        functools.partial(times, 3),
        functools.partial(times_later, price=3),
        functools.partial(logged(times_later), price=3),
        tool(lambda count: int(count) * 3, name="triple"),
    ],
)
async def test_any_callable_is_a_tool(function):
    assert (await result_of(function, '{"count": 2}')).text == "6"


async def test_the_model_cannot_change_what_a_partial_fixed():
    def read(path: str, root: str, **more: str) -> str:
        return root + path

    confined = functools.partial(read, root="/safe/")
    assert list(tool(confined).parameters["properties"]) == ["path"]
    assert (await result_of(confined, '{"path": "a", "root": "/"}')).outcome == "error"


async def test_arguments_arrive_as_their_types():
    def plan(to: Address, day: datetime.date, schema: str, _private: int = pydantic.Field(5), json=None) -> str:
        return f"{to.city} {day:%A} {schema} {_private} {json}"

    result = await result_of(plan, '{"to": {"city": "Oslo"}, "day": "2024-01-01", "schema": "a\\ud800"}')
    assert result.text == "Oslo Monday a\ud800 5 None"


async def test_a_tool_can_ask_for_the_context():
    def who(ctx: RunContext[dict]) -> list:
        return [ctx.context["plan"], ctx.thread, ctx.user, ctx.history[0].text, ctx.cancelled]

    result = await result_of(who, "", context={"plan": "gold"}, thread="t", user="ada")
    assert result.text == '["gold","t","ada","go",false]'


PICTURE = Image("https://example.com/a.png")


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("é", "é"),
        (None, "null"),
        ({"a": [1, "é"], "on": datetime.date(2024, 1, 2)}, '{"a":[1,"é"],"on":"2024-01-02"}'),
        ([Address(city="Oslo")], '[{"city":"Oslo"}]'),
        (b"\xff\x00", "[2 bytes of binary data]"),
        (["\ud800"], "['\\ud800']"),
        (PICTURE, (PICTURE,)),
        (["A chart:", PICTURE], ("A chart:", PICTURE)),
    ],
    ids=ascii,
)
async def test_what_a_tool_can_return(value, content):
    assert (await result_of(tool(lambda: value, name="get"))).content == content


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ('{"count": "many"}', "count: Input should be a valid integer"),
        ("{}", "count: Field required"),
        ('{"count": 1, "cuont": 2}', "cuont: Extra inputs"),
        ("[1]", "Input should be an object"),
        ('{"count": 1', "not a complete JSON object"),
        ('{"count": ' + "[" * 5000, "not a complete JSON object"),
    ],
    ids=lambda value: value[:20],
)
async def test_bad_arguments_become_a_result(arguments, complaint):
    result = await result_of(Shop(1).cost, arguments)
    assert result.outcome == "error"
    assert complaint in result.text


async def test_a_validator_that_breaks_becomes_a_result():
    def check(value: Annotated[int, pydantic.AfterValidator(lambda value: {}[value])]) -> None: ...

    assert "KeyError" in (await result_of(check, '{"value": 1}')).text


async def test_an_unknown_tool_becomes_a_result_that_names_the_real_ones():
    result = await result_of(Shop(1).cost, name="costs")
    assert result.text == "Error: There is no tool named 'costs'. The tools are: cost."


@pytest.mark.parametrize("error", [KeyError("x"), TimeoutError("x"), SystemExit(2), asyncio.CancelledError()])
async def test_an_exception_becomes_a_result_and_its_traceback_is_logged(error, caplog):
    async def fail():
        raise error

    result = await result_of(fail)
    assert (result.outcome, type(error).__name__ in result.text) == ("error", True)
    assert "raise error" in caplog.text


async def test_a_tool_error_is_the_tools_own_message(caplog):
    @tool(retries=3)
    def find():
        raise ToolError("No such order.")

    assert (await result_of(find)).text == "Error: No such order."
    assert not caplog.records


@pytest.mark.parametrize(("options", "attempts"), [({}, 1), ({"retries": 2}, 1), ({"idempotent": True}, 2)], ids=str)
async def test_a_timeout_is_an_unknown_outcome_and_is_retried_only_if_idempotent(options, attempts):
    started = []

    async def hang():
        started.append(1)
        await asyncio.Event().wait()

    result = await result_of(tool(hang, timeout=0.01, **options))
    assert (result.outcome, "outcome unknown" in result.text, len(started)) == ("unknown", True, attempts)


async def test_a_blocking_tool_times_out_too():
    release = threading.Event()
    assert (await result_of(tool(lambda: release.wait(30), name="hang", timeout=0.01))).outcome == "unknown"
    release.set()


async def test_retries_follow_an_exception():
    outcomes = iter([0, 1])
    events = []
    result = await result_of(tool(lambda: 1 / next(outcomes), name="flaky", retries=1), on_event=events.append)
    assert result.text == "1.0"
    assert [event.call_id for event in events if event.type == "retry"] == [result.call_id]


async def test_an_oversized_result_is_cut_and_says_so():
    result = await result_of(tool(lambda: "x" * 1_000_000, name="dump"))
    assert result.text == "x" * 50_000 + "\n[Cut: this is the first 50,000 of 1,000,000 characters.]"


async def test_many_blocking_tools_run_in_threads_with_context_variables_and_leave_the_loop_free():
    request, everyone = contextvars.ContextVar("request"), threading.Barrier(65, timeout=20)

    def block() -> str:
        everyone.wait()
        return request.get()

    request.set("r1")
    run = Agent(Scripted([call("block")] * 64, "done"), tools=[block]).start("go")
    while everyone.n_waiting < 64:
        await asyncio.sleep(0.001)
    everyone.wait()
    assert [message.text for message in (await run).messages[2:66]] == ["r1"] * 64


def numbers():
    yield 1


def opaque(connection: threading.Thread): ...


def unresolved(amount: "Decimal"): ...


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        ([lambda: 1], "name="),
        ([times, times], "Two tools are named 'times'"),
        (times, "in a list"),
        (["times"], "not 'times'"),
        ([numbers], "generator"),
        ([opaque], "JSON cannot carry"),
        ([unresolved], "'amount' must exist at module level"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_at_once(tools, complaint):
    with pytest.raises(UsageError, match=complaint):
        Agent(Scripted(), tools=tools)


def test_a_decorated_tool_is_still_a_function():
    assert tool(timeout=1)(times)(2, 3) == 6
    with pytest.raises(UsageError, match="no option 'timout'"):
        tool(timout=1)(times)


async def test_a_toolset_supplies_tools_and_notes():
    class Kit(Toolset):
        closed = False
        tools = (tool(sys.getdefaultencoding, name="encoding"),)

        async def list_tools(self):
            return self.tools

        def instructions(self):
            return "Kit notes."

        async def aclose(self):
            self.closed = True

    model, kit = Scripted(call("encoding"), "done"), Kit()
    async with Agent(model, instructions="Mine.", tools=[kit]) as agent:
        assert (await agent.run("go")).messages[2].text == "utf-8"
    assert (model.requests[0].instructions, kit.closed) == ("Mine.\n\nKit notes.", True)
    assert model.requests[0].tools is model.requests[1].tools


async def test_a_trickle_of_calls_does_not_keep_the_threads_of_a_burst(monkeypatch):
    monkeypatch.setattr("longrein._workers._IDLE_SECONDS", 0.3)
    monkeypatch.setattr("longrein._workers.shared", Workers("burst", most=1024))
    together = threading.Barrier(8)

    def count():
        return sum(thread.name == "burst" for thread in threading.enumerate())

    await Agent(Scripted([call("meet")] * 8, "ok"), tools=[tool(lambda: together.wait(), name="meet")]).run("go")
    trickle = Agent(Scripted(call("tick"), "ok", repeat=True), tools=[tool(lambda: "tock", name="tick")])
    async with asyncio.timeout(20):
        while count() > 1:
            await trickle.run("go")
