import asyncio
import json
import threading
from functools import partial

import pytest

from longrein import Agent, Cache, Image
from longrein.errors import ModelError, RateLimitError


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def doubling(messages):
    last = messages[-1]["content"]
    if last.startswith("Result of double: "):
        return json.dumps({"thought": "Got it.", "action": None, "answer": last.split()[-1]})
    return json.dumps({"thought": "Doubling.", "action": {"tool": "double", "query": 21}, "answer": "One moment."})


async def doubling_async(messages):
    return doubling(messages)


@pytest.mark.parametrize("function", [doubling, doubling_async, lambda messages: doubling_async(messages)])
async def test_a_function_calls_tools_with_the_usual_events(function):
    run = Agent(function, tools=[double]).start("Double 21.")
    events = [event async for event in run]
    assert (await run).output == "42"
    assert [event.text for event in events if event.type == "text"] == ["One moment.", "42"]
    assert [event.text for event in events if event.type == "reasoning"] == ["Doubling.", "Got it."]
    assert [event.text for event in events if event.type == "intermediate_answer"] == ["One moment."]
    assert [event.call.args for event in events if event.type == "tool_start"] == [{"number": 21}]


async def test_without_tools_it_gets_the_conversation_as_it_is():
    seen = []

    def model(messages):
        seen.append(json.dumps(messages))
        messages[-1]["content"] = "changed"
        return "Hi."

    agent = Agent(model, instructions="Be brief.")
    for prompt in "One.", "Two.":
        assert (await agent.run(prompt, thread="t")).output == "Hi."
    assert json.loads(seen[1]) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "One."},
        {"role": "assistant", "content": "Hi."},
        {"role": "user", "content": "Two."},
    ]


async def test_images_come_as_content_parts():
    agent = Agent(lambda messages: json.dumps(messages[-1]["content"]))
    result = await agent.run(["Look.", Image("https://example.com/a.png")])
    assert json.loads(result.text) == [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    ]


async def test_a_blocking_function_leaves_the_loop_free():
    both = threading.Barrier(2)
    agent = Agent(lambda _: str(both.wait(30)))
    results = await asyncio.gather(agent.run("a"), agent.run("b"))
    assert {result.text for result in results} == {"0", "1"}


async def test_an_exception_becomes_a_model_error():
    def broken(messages):
        raise KeyError("choices")

    with pytest.raises(ModelError, match="broken raised KeyError: 'choices'") as caught:
        await Agent(broken).run("Hi.")
    assert isinstance(caught.value.__cause__, KeyError)


async def test_a_model_error_passes_through():
    def limited(messages):
        raise RateLimitError("Slow down.")

    with pytest.raises(RateLimitError):
        await Agent(limited).run("Hi.")


async def test_it_must_return_text():
    with pytest.raises(ModelError, match="must return a string, not NoneType"):
        await Agent(lambda _: None).run("Hi.")


def saying(word):
    return lambda messages: word


def say(word, messages):
    return word


class Parrot:
    def __init__(self, word):
        self.word = word

    def __call__(self, messages):
        return self.word


@pytest.mark.parametrize("make", [saying, Parrot, lambda word: Parrot(word).__call__, lambda word: partial(say, word)])
async def test_functions_of_one_name_do_not_share_cached_replies(make):
    cache = Cache()
    assert [(await Agent(make(word), cache=cache).run("Hi")).text for word in ("yes", "no")] == ["yes", "no"]


async def test_a_function_keeps_its_identity_where_it_can(tmp_path):
    assert Agent(doubling).model.info == Agent(doubling).model.info
    await Agent(saying("recorded"), cache=Cache(tmp_path / "replies")).run("Hi")
    replay = Agent(saying("live"), cache=Cache(tmp_path / "replies", replay=True))
    assert (await replay.run("Hi")).text == "recorded"
