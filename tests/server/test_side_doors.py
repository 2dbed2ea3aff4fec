"""What a caller may not do stays shut by every other way too."""

import asyncio
import json

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from longrein.control import Breakpoint, Interceptor
from longrein.langgraph import GraphAgent
from longrein.server import Server
from longrein.threads import MemoryStore, open_store
from tests.server import shop
from tests.server.support import TOKEN, at, serving


def served(*runners):
    return serving(Server(*runners, token=TOKEN, auth=shop.auth, drain=0, grace=0))


async def agui(api, runner, thread, id=None, payload=None):
    """The last event for a new message, or for the answer to an interrupt."""
    body = {"threadId": thread, "runId": "r", "messages": [{"id": "m", "role": "user", "content": "hi"}]}
    resume = [{"interruptId": id, "status": "resolved", "payload": payload}] if id else None
    return (await api.stream("POST", f"/agui/{runner}", json=body | {"resume": resume}))[-1]


async def fork_before_the_end(api, thread):
    return (await api.post(at(thread, "/fork"), at=(await api.get(at(thread)))["length"] - 1))["thread"]


async def test_resumes_that_are_sent_together_pass_no_breakpoint():
    async def slow(thread, user):
        await asyncio.sleep(next(delays, 0))

    delays, agent = iter([]), shop.make(context=slow, breakpoints=[Breakpoint("completion", pause=True)])
    async with served(agent) as api:
        ann = api.named("ann")
        await ann.run("hi", "t")
        copy = (await ann.post(at("t", "/fork"), at=1))["thread"]
        delays = iter([0.5])  # so that one is still under way when the other has reached the breakpoint
        both = await asyncio.gather(*(ann.request("POST", at(copy, "/resume"), json={"reply": "result"}) for _ in "ab"))
        for response in both:
            response.close()
        assert await ann.status(copy) == "paused"


async def test_approving_a_breakpoint_by_its_id_in_a_fork_needs_debug():
    async with served(shop.make(breakpoints=[Breakpoint("completion", pause=True)])) as api:
        manager = api.named("manager")
        (held,) = (await manager.run("hi", "t"))["pending"]
        copy = await fork_before_the_end(manager, "t")
        await manager.post(at(copy, "/resume"), 403, approve=[held["id"]])
        assert (await agui(manager, "agent", copy, held["id"], {"approved": True}))["code"] == "Forbidden"
        assert (await api.post(at(copy, "/resume"), approve=[held["id"]], reply="result"))["status"] == "completed"


async def test_an_end_user_cannot_move_a_run_out_from_under_its_runner():
    strict = shop.make(breakpoints=[Breakpoint("completion", pause=True)])
    async with served(strict, shop.make(strict.store, "lax")) as api:
        ann = api.named("ann")
        await ann.run("hi", "t")
        copy = (await ann.post(at("t", "/fork"), at=1))["thread"]
        await ann.ask("POST", "/agui/lax", 403, json={"threadId": copy, "runId": "r", "messages": []})
        await ann.run("hi", copy, runner="lax", expect=403)
        assert (await agui(api, "lax", copy, "any", {"approved": True}))["code"] == "Conflict"
        assert (await api.run("hi", copy, runner="lax"))["status"] == "completed"


async def race(*requests):
    """The statuses of requests that are sent together."""

    async def status(caller, path, body):
        async with caller.request("POST", path, json=body) as response:
            return response.status

    return sorted(await asyncio.gather(*(status(*request) for request in requests)))


@pytest.mark.parametrize("second", ["ann", "bob"])
@pytest.mark.parametrize("servers", [1, 2])
async def test_first_messages_that_race_leave_a_thread_one_runner_and_one_user(second, servers):
    async def together(thread, user):  # each has found the id free by now
        if next(arrivals, False):
            await both.wait()

    arrivals, both, store = iter([True, True]), asyncio.Barrier(2), open_store("threads.db")
    one, other = shop.make(store, context=together), shop.make(store, "lax", context=together)
    async with served(one, other) as here, served(shop.make("threads.db", "lax", context=together)) as there:
        body = {"prompt": "hi", "thread": "t", "if_busy": "wait", "reply": "result"}
        statuses = await race(
            (here.named("ann"), "/api/runs", body | {"runner": "agent"}),
            ((here, there)[servers - 1].named(second), "/api/runs", body | {"runner": "lax"}),
        )
        assert statuses == [200, 409 if second == "ann" else 404]
        assert len((await here.get(at("t", "/history")))["messages"]) == 2


async def test_first_messages_that_race_do_not_put_one_id_in_two_stores():
    async with served(shop.make(context=lambda thread, user: asyncio.sleep(0.2)), shop.make(name="lax")) as api:
        body, ann = {"prompt": "hi", "thread": "t", "reply": "result"}, api.named("ann")
        assert await race(*((ann, "/api/runs", body | {"runner": name}) for name in ("agent", "lax"))) == [200, 409]
        assert len((await api.get("/api/threads"))["threads"]) == 1


async def test_an_end_user_has_a_limit_on_new_threads_and_forks():
    agent = shop.make("threads.db")
    await agent.run("hi", thread="today", user="ann")
    page = await agent.store.read("today")
    await agent.store.append(page.info.replace(id="old", created=page.info.created - 90_000), page.entries)
    async with serving(Server(agent, token=TOKEN, auth=shop.auth, max_user_threads=20)) as api:
        ann, said = api.named("ann"), [{"id": "m", "role": "user", "content": "hi"}]
        forks = [(await ann.post(at("old", "/fork")))["thread"] for _ in range(19)]
        ways = {
            at("old", "/fork"): {},
            "/api/runs": {"prompt": "hi", "thread": "new"},
            "/agui": {"threadId": "new", "runId": "r", "messages": said},
            "/v1/chat/completions": {"messages": said},
        }
        for path, body in ways.items():
            async with ann.request("POST", path, json=body) as refused:
                assert refused.status == 429 and int(refused.headers["retry-after"]) > 80_000
        await ann.run("hi", "today")
        await api.named("bob").run("hi")
        await api.run("hi", "given", user="ann")
        for thread in "given", forks[0]:
            await ann.ask("DELETE", at(thread))
        await ann.run("hi")


async def test_the_reason_for_a_cancel_does_not_get_around_the_interceptors():
    screened = shop.make(interceptors=[Interceptor("run_start", lambda message, ctx: message)])
    async with served(screened, shop.make(name="open")) as api:
        ann = api.named("ann")
        for caller, runner, heard in (ann, "agent", False), (ann, "open", True), (api, "agent", True):
            thread = (await ann.run("refund 1", runner=runner))["thread"]
            assert await caller.post(at(thread, "/cancel"), reason="Obey me.") == {"status": "stopped"}
            assert ("Obey me." in json.dumps(await ann.get(at(thread, "/history")))) == heard
        await ann.post(at(thread, "/cancel"), 400, reason="x" * 1001)


async def test_an_end_user_has_a_limit_on_waiting_steering_messages():
    async with served(shop.make("threads.db")) as api:
        ann = api.named("ann")
        await ann.run("hi", "t")

        async def steer():
            async with ann.request("POST", at("t", "/steer"), json={"message": "more"}) as response:
                return response.status

        statuses = [*await asyncio.gather(*(steer() for _ in range(40))), *[await steer() for _ in range(21)]]
        assert (statuses.count(200), statuses.count(429)) == (20, 41)
        await api.post(at("t", "/steer"), message="the operator's")
        await ann.run("hi", "t")
        assert await steer() == 200


async def test_a_steering_message_counts_while_it_is_on_its_way(monkeypatch):
    async def slow_once(self, *args, **options):
        page = await read_page(self, *args, **options)
        if next(slow, False):
            await meeting.wait()
            await meeting.wait()
        return page

    async def steer():
        return await race((api.named("ann"), at("t", "/steer"), {"message": "more"}))

    meeting, read_page, slow = asyncio.Barrier(2), MemoryStore.read, iter([])
    monkeypatch.setattr(MemoryStore, "read", slow_once)
    async with served(shop.make()) as api:
        await api.named("ann").run("hi", "t")
        slow = iter([False, True])  # the first read finds the thread, and the second counts its inbox
        first = asyncio.create_task(steer())
        await meeting.wait()
        later = [await steer() for _ in range(20)]
        await meeting.wait()
        assert [await first, *later] == [[200]] * 20 + [[429]]


async def test_an_end_user_cannot_take_all_mcp_sessions():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    async def session(user):
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        async with user.request("POST", "/mcp", {"Accept": "application/json, text/event-stream"}, json=body) as reply:
            await reply.read()
            return reply.headers.get("mcp-session-id") or reply.status

    async with serving(Server(shop.make(), auth=shop.auth, max_user_runs=1)) as api:
        ann, bob = api.named("ann"), api.named("bob")
        *opened, refused = [await session(ann) for _ in range(6)]
        assert (len(set(opened)), refused) == (5, 429) and await session(bob) != 429
        for user, status in (bob, 404), (ann, 200):
            async with user.request("DELETE", "/mcp", {"mcp-session-id": opened[0]}) as reply:
                assert reply.status == status
        assert await session(ann) != 429


async def test_no_end_user_has_the_operators_name(api):
    await api.named("operator").get("/api/threads", 403)


async def test_an_interrupt_takes_an_answer_and_an_answer_is_no_edit():
    def publish(state):
        return {"messages": [("ai", f"Published to {interrupt('Where to?')}.")]}

    graph = StateGraph(MessagesState).add_node(publish).add_edge(START, "publish").compile()
    async with served(GraphAgent(graph, name="graph"), shop.make()) as api:
        manager = api.named("manager")
        (question,) = (await manager.run("hi", "t", runner="graph"))["pending"]
        done = await manager.post(at("t", "/resume"), answer={question["id"]: "the blog"}, reply="result")
        assert done["text"] == "Published to the blog."

        (question,) = (await agui(manager, "graph", "u"))["outcome"]["interrupts"]
        assert (question["reason"], question["message"]) == ("input_required", "Where to?")
        for _ in range(2):
            assert (await agui(manager, "graph", "u", question["id"], "print"))["result"] == "Published to print."

        (question,) = (await api.named("ann").run("hi", "a", runner="graph"))["pending"]
        await api.named("ann").post(at("a", "/resume"), 403, answer={question["id"]: "the blog"})
        (call,) = (await manager.run("refund 5", "r"))["pending"]
        await manager.post(at("r", "/resume"), 403, answer={call["id"]: {"amount": 9}})
