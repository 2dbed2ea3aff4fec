import asyncio

import pytest

from longrein import Agent, RunContext, Runner, tool
from longrein.errors import AuthError, KeyConflict, ThreadBusy, ThreadNotFound, UsageError
from longrein.testing import Scripted, call
from tests.support import Latch, everything_stored, outcomes, texts, until


def echo(store, **options):
    return Agent(Scripted(lambda request: f"re {request.messages[-1].text}", repeat=True), store=store, **options)


async def waiting(store, *then, **options):
    """An agent whose run on thread "t" is inside a tool."""
    latch = Latch()
    agent = Agent(Scripted(call("wait"), *then), tools=[latch.wait], store=store)
    run = agent.start("go", thread="t", **options)
    await latch.entered.wait()
    return agent, run, latch


async def test_any_text_survives(store):
    odd = "NUL \0, lone \ud800, \u2028, 😀"
    await echo(store).start(odd, thread="t")
    assert texts(await Runner(store=store).history("t")) == [odd, f"re {odd}"]


async def test_each_streamed_word_is_stored_once(store):
    await Agent(Scripted("alpha " + "filler " * 50 + "omega", delay=0.004), store=store).start("go", thread="t")
    stored = await everything_stored(store)
    assert (stored.count(b"alpha"), stored.count(b"omega")) == (1, 1)
    assert 1 < stored.count(b'"type":"text"') < 52


async def test_messages_to_a_busy_thread_wait_their_turn_in_order(store):
    agent = echo(store)
    await asyncio.gather(*(agent.run(str(n), thread="t") for n in range(8)))
    assert texts(await agent.history("t")) == [text for n in range(8) for text in (str(n), f"re {n}")]


async def test_agents_that_share_a_thread_lose_nothing_and_do_not_interleave(store):
    agents = [echo(store) for _ in range(3)]
    await asyncio.gather(*(agents[n % 3].run(str(n), thread="t") for n in range(12)))
    history = texts(await agents[0].history("t"))
    assert sorted(map(int, history[::2])) == list(range(12))
    assert history[1::2] == [f"re {text}" for text in history[::2]]


async def test_a_second_run_can_refuse_or_interrupt(store):
    agent = Agent(Scripted("word " * 10_000, "yes?", delay=0.001), store=store)
    first = agent.start("Talk.", thread="t")
    await until(first, "text")
    with pytest.raises(ThreadBusy):
        await agent.run("me", thread="t", if_busy="refuse")
    second = await agent.run("Stop.", thread="t", if_busy="interrupt")
    assert ((await first).status, second.output, second.messages[1].finish) == ("cancelled", "yes?", "interrupted")


async def test_a_waiting_run_can_be_cancelled_without_a_trace(store):
    agent, first, latch = await waiting(store, "done")
    second = agent.start("never", thread="t")
    await asyncio.sleep(0)
    await second.cancel()
    latch.opened.set()
    assert ((await second).status, texts((await first).messages)) == ("cancelled", ["go", "", "opened", "done"])


async def test_a_tool_that_runs_on_its_own_thread_is_refused_instead_of_hanging():
    async def again(ctx: RunContext) -> str:
        return (await agent.run("again", thread=ctx.thread)).text

    agent = Agent(Scripted(call("again"), "done"), tools=[again])
    assert "ThreadBusy" in (await agent.run("go")).messages[2].text


async def test_a_steer_is_seen_at_the_next_step(store):
    agent, run, latch = await waiting(store, "done")
    assert await run.steer("Use euros.")
    assert await Runner(store=store).steer("t", "And be quick.")
    latch.opened.set()
    await run
    assert texts(agent.model.requests[1].messages[2:]) == ["opened", "Use euros.", "And be quick."]


async def test_a_steer_that_arrives_as_the_run_ends_keeps_it_going(store):
    async def steer_then_answer(request):
        await agent.steer("t", "One more thing.")
        return "First."

    agent = Agent(Scripted(steer_then_answer, "Second."), store=store)
    assert texts((await agent.run("go", thread="t")).messages) == ["go", "First.", "One more thing.", "Second."]


async def test_a_steer_is_never_dropped(store):
    agent, run, _ = await waiting(store, "a", "b")
    await run.steer("before the cancel")
    await run.cancel(grace=0)
    assert not await agent.steer("t", "after it")
    assert texts((await agent.run("next", thread="t")).messages[-4:]) == ["before the cancel", "after it", "next", "a"]
    assert texts((await agent.run("last", thread="t")).messages[-3:]) == ["a", "last", "b"]


async def test_steers_that_race_with_the_end_are_each_seen_once(store):
    agent = echo(store)
    await agent.run("start", thread="t")

    async def steer(n):
        await asyncio.sleep(n * 0.0005)
        await Runner(store=store).steer("t", f"steer {n}")

    await asyncio.gather(*(agent.run("go", thread="t") for _ in range(10)), *map(steer, range(20)))
    seen = texts((await agent.run("end", thread="t")).messages)
    assert sorted(text for text in seen if text.startswith("steer")) == sorted(f"steer {n}" for n in range(20))


async def test_the_same_key_joins_and_then_returns_the_same_run(store):
    latch = Latch()
    model = Scripted(call("wait"), "done")
    one, other = (Agent(model, tools=[latch.wait], store=store) for _ in "ab")
    first = one.start("go", key="k")
    await latch.entered.wait()
    joined = other.start("go", key="k")
    await until(joined, "tool_start")
    latch.opened.set()
    results = [await first, await joined, await other.run("go", key="k")]
    assert {(result.thread, result.output) for result in results} == {(first.thread, "done")}
    assert [event.type async for event in joined][-2:] == ["decision", "run_end"]
    assert (latch.calls, len(model.requests)) == (1, 2)


async def test_a_key_belongs_to_one_input_runner_and_user(store):
    agent = echo(store)
    first = await agent.run("a", thread="t", key="k")
    await agent.run("later", thread="t")
    assert (await agent.run("a", thread="t", key="k")).messages == first.messages
    for prompt, thread in ("b", "t"), ("a", "other"), ("a", None):
        with pytest.raises(KeyConflict):
            await agent.run(prompt, thread=thread, key="k")
    assert (await agent.run("b", key="k", user="ada")).output == "re b"
    assert (await echo(store, name="second").run("c", key="k")).output == "re c"


async def test_the_same_key_resumes_a_failed_run_and_not_a_cancelled_one(store):
    agent = Agent(Scripted(AuthError("no"), "yes"), store=store)
    with pytest.raises(AuthError):
        await agent.run("go", key="k")
    assert texts((await agent.run("go", key="k")).messages) == ["go", "yes"]
    agent, run, latch = await waiting(store, key="j")
    await agent.start("go", thread="t", key="j").cancel(grace=0)
    assert (await run).status == "cancelled"
    assert ((await agent.run("go", thread="t", key="j")).status, latch.calls) == ("cancelled", 1)


async def test_resume_needs_the_context_again_or_a_way_to_rebuild_it(store):
    def agent(**options):
        return Agent(Scripted(lambda request: request.instructions), instructions=str, store=store, **options)

    with pytest.raises(AuthError):
        await Agent(Scripted(AuthError("no")), store=store).run("go", thread="t", user="ada", context="secret")
    before = await agent().status("t")
    with pytest.raises(UsageError, match="context="):
        await agent().resume("t")
    assert await agent().status("t") == before
    assert b"secret" not in await everything_stored(store)
    rebuilding = agent(context=lambda thread, user: f"{thread} of {user}")
    assert (await rebuilding.resume("t")).output == "t of ada"


async def test_to_another_user_a_thread_does_not_exist(store):
    agent, run, latch = await waiting(store, "done", user="ada")
    for attempt in (
        lambda: agent.history("t", user="bob"),
        lambda: agent.status("t", user="bob"),
        lambda: agent.steer("t", "hi", user="bob"),
        lambda: agent.fork("t", user="bob"),
        lambda: agent.resume("t", user="bob"),
        lambda: anext(agent.events("t", user="bob")),
        lambda: agent.run("hi", thread="t", user="bob"),
        lambda: agent.run("hi", thread="t", user="bob", if_busy="interrupt"),
    ):
        with pytest.raises(ThreadNotFound):
            await attempt()
    assert (await agent.cancel("t", user="bob"), await agent.delete("t", user="bob")) == ("not_running", False)
    assert (await agent.threads(user="bob"), len(await agent.threads(user="ada"))) == ([], 1)
    latch.opened.set()
    assert (await run).output == "done"
    with pytest.raises(ThreadNotFound):
        await agent.run("hi", thread="t", user="bob")


async def test_events_replay_and_then_follow(store):
    _, run, latch = await waiting(store, "It is done.")
    reader, events = Runner(store=store), []
    async for event in reader.events("t"):
        events.append(event)
        if event.type == "tool_start":
            latch.opened.set()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert "".join(event.text for event in events if event.type == "text") == events[-2].answer == (await run).text
    assert [event async for event in reader.events("t", after=events[-3].seq)] == events[-2:]


async def test_threads_are_listed_in_pages(store):
    agent = echo(store)
    for n in range(5):
        await agent.run(f"question {n}", thread=f"t{n}")
    first = await agent.threads(limit=3)
    rest = await agent.threads(after=first[-1].cursor)
    assert [(info.id, info.title) for info in first + rest] == [(f"t{n}", f"question {n}") for n in range(4, -1, -1)]
    assert await agent.threads(status="paused") == []


async def test_a_fork_at_any_entry_is_a_thread_that_can_go_on(store):
    def add(a: int, b: int) -> int:
        return a + b

    script = Scripted(["Adding.", call("add", a=1, b=2), call("add", a=3, b=4)], "Ten.")
    agent = Agent(script, tools=[add], store=store)
    original = await agent.run("go", thread="t")
    seen = set()
    for at in range(1, (await agent.status("t")).length + 1):
        messages = (await echo(store).run("more", thread=await agent.fork("t", at=at))).messages
        calls = [call.id for message in messages if message.role == "assistant" for call in message.calls]
        assert [message.call_id for message in messages if message.role == "tool"] == calls
        seen.update(outcomes(messages))
    assert seen == {"not_started", "unknown", "ok"}
    assert await agent.history("t") == original.messages
    with pytest.raises(UsageError, match="at="):
        await agent.fork("t", at=999)


async def test_delete_stops_the_run_and_a_fork_survives_it(store):
    agent, run, _ = await waiting(store, "fresh")
    fork = await agent.fork("t")
    assert await Runner(store=store).delete("t")
    assert (await run).status == "cancelled"
    assert [info.id for info in await agent.threads()] == [fork]
    with pytest.raises(ThreadNotFound):
        await agent.history("t")
    assert texts((await agent.run("anew", thread="t")).messages) == ["anew", "fresh"]
    assert (await agent.history(fork))[0].text == "go"


async def test_events_after_any_entry_of_a_long_thread_are_the_rest_of_them():
    model = Scripted(["Let me ask.", call("pay")], "It is paid.", repeat=True)
    agent = Agent(model, tools=[tool(lambda: "paid", name="pay", approval=True)], history_tokens=60, summarize=False)
    for _ in range(12):
        await agent.resume("t", approve=(await agent.start("Pay it.", thread="t")).pending)
    whole = [event async for event in agent.events("t")]
    assert whole[-1].seq > 150 and "compacted" in [event.type for event in whole]
    for after in range(whole[-1].seq + 2):
        assert [event async for event in agent.events("t", after=after)] == [e for e in whole if e.seq > after]
