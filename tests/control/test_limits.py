import asyncio
import json

import pytest

from longrein import Agent, AssistantMessage, Cache, Interceptor, Limits, RunContext, Usage, tool
from longrein.errors import BadRequestError, CacheMiss, LimitExceeded, ProviderError, UsageError
from longrein.models import Fallback, ModelInfo, OpenAIChat
from longrein.testing import Scripted, call
from tests.servers import Server, chat_reply, chunk, failure, stream
from tests.support import Latch, eventually, outcomes, texts, until


def spender(name="gpt-4o", **limits):
    model = Scripted(lambda _: AssistantMessage(calls=(call("tick"),), usage=Usage(100_000, 0)), repeat=True)
    model.info, ticks = ModelInfo("openai", name), []
    return Agent(model, tools=[tool(lambda: ticks.append(1), name="tick")], limits=Limits(**limits)), ticks


@pytest.mark.parametrize(
    ("limits", "requests", "ticks"),
    [({"steps": 3}, 3, 3), ({"tool_calls": 2}, 3, 2), ({"tokens": 250_000}, 3, 3), ({"cost": 0.6}, 3, 3)],
    ids=str,
)
async def test_a_run_stops_at_its_limit_and_a_resume_does_not_reset_it(limits, requests, ticks):
    agent, ticked = spender(**limits)
    for attempt in lambda: agent.run("go", thread="t"), lambda: agent.resume("t"):
        with pytest.raises(LimitExceeded) as raised:
            await attempt()
        assert (raised.value.limit, len(agent.model.requests), len(ticked)) == (*limits, requests, ticks)


async def test_a_cost_limit_needs_a_price():
    agent, _ = spender("my-own-model", cost=1)
    with pytest.raises(UsageError, match="price of my-own-model is not known"):
        await agent.run("go")
    assert agent.model.requests == []
    agent, _ = spender("my-own-model", cost=1, prices={"my-own-model": (5, 0)})
    with pytest.raises(LimitExceeded):
        await agent.run("go")
    assert agent.report()["cost"]["usd"] == 1


async def test_a_time_limit_interrupts_and_leaves_the_thread_usable():
    agent = Agent(Scripted(call("wait"), "ok"), tools=[Latch().wait], limits=Limits(seconds=0.2))
    with pytest.raises(LimitExceeded, match="seconds"):
        await agent.run("go", thread="t")
    assert outcomes((await agent.run("and?", thread="t")).messages) == ["unknown"]


@pytest.mark.parametrize(("limit", "shown"), [("concurrent_runs", "runs"), ("concurrent_tools", "tool_calls")])
async def test_concurrency_is_capped_and_what_waits_has_not_started(limit, shown):
    latch = Latch()
    model = Scripted(lambda request: "ok" if len(request.messages) > 1 else call("wait"), repeat=True)
    agent = Agent(model, tools=[latch.wait], limits=Limits(**{limit: 2}))
    runs = [agent.start("go") for _ in range(5)]
    await eventually(lambda: agent.concurrency()[shown] == {"active": 2, "waiting": 3} and latch.calls == 2)
    await runs[-1].cancel()
    assert "unknown" not in outcomes((await runs[-1]).messages)
    latch.opened.set()
    assert [(await run).output for run in runs[:-1]] == ["ok"] * 4
    assert (latch.calls, agent.concurrency()[shown]) == (4, {"active": 0, "waiting": 0})


async def test_model_requests_are_capped_across_event_loops():
    inside, most = [], []

    async def think(request):
        inside.append(1)
        most.append(len(inside))
        await asyncio.sleep(0.002)
        inside.pop()
        return "ok"

    agent = Agent(Scripted(think, repeat=True), limits=Limits(concurrent_requests=1))
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, agent.run("go")) for _ in range(6)), agent.run("go"))
    assert most == [1] * 7


async def test_requests_per_minute():
    agent = Agent(Scripted("ok", repeat=True), limits=Limits(requests_per_minute=2))
    await agent.run("one")
    await agent.run("two")
    third = agent.start("three")
    await eventually(lambda: agent.concurrency()["requests"] == {"active": 0, "waiting": 1})
    await third.cancel()
    assert len(agent.model.requests) == 2


async def test_a_retry_waits_for_requests_per_minute_too():
    async with Server(failure(503, "down"), chat_reply("Up.")) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url, api_key="k"), limits=Limits(requests_per_minute=1))
        async with agent.start("go"):
            await eventually(lambda: agent.concurrency()["requests"] == {"active": 0, "waiting": 1})
        assert len(server.requests) == 1


async def test_a_token_budget_binds_on_a_model_that_reports_no_usage():
    model = Scripted(lambda _: AssistantMessage(calls=(call("tick"),)), repeat=True)
    agent = Agent(model, tools=[tool(lambda: "tock", name="tick")], limits=Limits(tokens=2500))
    with pytest.raises(LimitExceeded, match="tokens=2,500"):
        await agent.run("word " * 800)  # about 1,000 tokens a request
    assert len(model.requests) == 3


async def test_models_that_differ_in_a_setting_share_no_cached_reply():
    async with Server(chat_reply("Cold."), chat_reply("Hot.")) as server:
        cache = Cache()
        models = [OpenAIChat("m", base_url=server.url, api_key="k", temperature=degrees) for degrees in (0, 1, 0)]
        assert [(await Agent(model, cache=cache).run("go")).output for model in models] == ["Cold.", "Hot.", "Cold."]


async def test_two_servers_share_no_cached_reply_but_a_recording_replays_anywhere(tmp_path):
    async def ask(server, cache):
        return (await Agent(OpenAIChat("m", base_url=server.url, api_key="k"), cache=cache).run("go")).output

    async with Server(chat_reply("One.")) as one, Server(chat_reply("Two.")) as two:
        cache = Cache(tmp_path / "replies.jsonl")
        assert [await ask(one, cache), await ask(two, cache)] == ["One.", "Two."]
        assert await ask(one, Cache(tmp_path / "replies.jsonl", replay=True)) == "Two."


async def test_a_budget_counts_what_a_sibling_that_is_still_going_has_spent():
    latch = Latch()

    async def after_the_other():
        await latch.entered.wait()

    spender = Agent(Scripted(AssistantMessage(calls=(call("wait"),), usage=Usage(900, 0)), "ok"), tools=[latch.wait])
    late = Agent(
        Scripted(AssistantMessage(calls=(call("after_the_other"),), usage=Usage(200, 0))), tools=[after_the_other]
    )
    tools = [spender.as_tool("spender", "Spends."), late.as_tool("late", "Comes late.")]
    model = Scripted([call("spender", request="go"), call("late", request="go")])
    async with Agent(model, tools=tools, limits=Limits(tokens=1000)).start("go") as run:
        result = (await until(run, "tool_result", 2))[1].message
    assert (result.name, len(late.model.requests)) == ("late", 1) and "tokens=1,000" in result.text


async def test_a_fallback_takes_over_while_a_provider_is_down():
    broken = stream(chunk("Half"), {"error": {"message": "overloaded", "code": 503}})
    async with Server(failure(503, "down"), broken) as down, Server(chat_reply("Backup.")) as up:
        first, second = (OpenAIChat(n, base_url=s.url, api_key="k", retries=1) for n, s in (("a", down), ("b", up)))
        agent = Agent(Fallback(first, second))
        run = agent.start("go")
        assert [event.type async for event in run][2:-2] == ["retry", "text", "retry", "text"]
        assert texts((await run).messages) == ["go", "Backup."]
        await agent.run("again")
    assert (len(down.requests), list(agent.report()["models"])) == (2, ["b"])


async def test_a_fallback_does_not_hide_a_bad_request_or_the_last_failure():
    with pytest.raises(BadRequestError):
        await Agent(Fallback(Scripted(BadRequestError("no")), Scripted("ok"))).run("go")
    with pytest.raises(ProviderError, match="second"):
        await Agent(Fallback(Scripted(ProviderError("first")), Scripted(ProviderError("second")))).run("go")


def caller(cached, **options):
    def think(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else [call(cached.name, **json.loads(last.text))] * 3

    return Agent(Scripted(think, repeat=True), tools=[cached], **options)


async def test_a_tool_cache_shares_calls_is_bounded_and_never_crosses_users():
    ran = []

    @tool(cache=Cache(size=2))
    async def square(n: int, ctx: RunContext) -> str:
        ran.append(n)
        await asyncio.sleep(0)
        return f"{n * n} for {ctx.user or ctx.context}"

    agent = caller(square, interceptors=[Interceptor("after_tool", lambda result, ctx: f"{result.text}!")])
    for n, user, runs in (2, "a", 1), (2, "a", 1), (2, "b", 2), (3, "a", 3), (2, "a", 4):
        result = await agent.run(f'{{"n": {n}}}', user=user)
        assert (texts(result.messages[2:5]), len(ran)) == ([f"{n * n} for {user}!"] * 3, runs)
    assert agent.report()["cache"] == {"tool_misses": 4, "tool_hits": 11}
    assert [(await agent.run('{"n": 2}', context=tenant)).output for tenant in "xy"] == ["4 for x!", "4 for y!"]


async def test_a_tool_cache_keeps_no_errors_and_expires():
    divisors = iter([0, 1, 2])
    agent = caller(tool(lambda: 8 // next(divisors), name="divide", cache=Cache(ttl=0.3)))
    assert outcomes((await agent.run("{}")).messages) == ["error", "ok", "ok"]
    await asyncio.sleep(0.31)
    assert (await agent.run("{}")).output == "4"


async def test_a_cached_tool_still_needs_approval():
    agent = caller(tool(lambda: "paid", name="pay", cache=True, approval=True))
    first = await agent.run("{}")
    await agent.resume(first.thread, approve=first.pending)
    assert (await agent.run("{}")).status == "paused"


async def test_a_model_cache_shares_requests_and_never_crosses_users():
    agent = Agent(Scripted("one", "two"), cache=True)
    results = await asyncio.gather(*(agent.run("go", user="a") for _ in range(3)), agent.run("go", user="b"))
    assert [(result.output, result.usage.output_tokens) for result in results] == [
        ("one", 1),
        ("one", 0),
        ("one", 0),
        ("two", 1),
    ]


@pytest.mark.parametrize("resave", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").strip()])
async def test_a_recording_replays_and_a_miss_is_an_error(tmp_path, resave):
    def agent(model, **options):
        return Agent(model, tools=[tool(lambda: "\u2028é", name="get")], cache=Cache(path, **options))

    path = tmp_path / "recordings" / "replies.jsonl"
    recorded = await agent(Scripted(call("get"), "It is \u2028é.")).run("go")
    path.write_bytes(resave(path.read_bytes()))
    await agent(Scripted("More.")).run("more")
    replay = agent(Scripted(), replay=True)
    assert texts((await replay.run("go")).messages) == texts(recorded.messages)
    assert (await replay.run("more")).output == "More."
    with pytest.raises(CacheMiss, match="no recording"):
        await replay.run("something else")


async def test_a_cache_file_is_bounded_and_a_foreign_one_is_left_alone(tmp_path):
    agent = Agent(Scripted("ok", repeat=True), cache=Cache(tmp_path / "cache", size=3))
    for n in range(30):
        await agent.run(str(n))
    assert 3 <= len((tmp_path / "cache").read_text().splitlines()) <= 7
    (notes := tmp_path / "notes").write_text("my notes")
    with pytest.raises(UsageError, match="Line 1"):
        await Agent(Scripted("ok"), cache=Cache(notes)).run("go")
    assert notes.read_text() == "my notes"


async def test_aclose_stops_runs_and_empties_caches():
    agent = Agent(Scripted("one", "word " * 10_000, "two", delay=0.001), cache=True)
    await agent.run("go")
    run = agent.start("talk")
    await eventually(lambda: len(agent.model.requests) == 2)
    await agent.aclose()
    assert (run.done, (await run).status, (await agent.run("go")).output) == (True, "cancelled", "two")
