"""examples/support_desk as real processes. APPS_PYTHON names another interpreter to run them with."""

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import jwt
import pytest

from longrein import Runner
from tests.servers import Server, chunk, failure, stream

psycopg = pytest.importorskip("psycopg")

EXAMPLES = Path(__file__).parents[1] / "examples"
PYTHON = [os.environ.get("APPS_PYTHON", sys.executable), "-W", "error", "-m"]
SECRET = secrets.token_hex(32)


class Site:
    """A shop, and any number of desks, on one database."""

    def __init__(self, postgres, log):
        self.postgres, self.log = postgres, log
        self.database = postgres.new_schema(f"s{secrets.token_hex(6)}")
        self.env = os.environ | {"DATABASE_URL": self.database, "DESK_SECRET": SECRET, "DESK_MODEL": ""}
        self.processes = {}
        self.env["SHOP_URL"] = self.shop = self.start("shop")
        self.desk = self.start("desk")
        self.staff_password = self.manage("staff", "staff1")

    def start(self, app="desk", log=None, **env):
        with socket.create_server(("127.0.0.1", 0), backlog=512) as sock, (log or self.log).open("a") as stderr:
            command = [*PYTHON, "uvicorn", f"support_desk.{app}:app", "--log-level=warning", f"--fd={sock.fileno()}"]
            url = f"http://127.0.0.1:{sock.getsockname()[1]}"
            self.processes[url] = subprocess.Popen(
                command, cwd=EXAMPLES, env=self.env | env, pass_fds=[sock.fileno()], stderr=stderr
            )
        return url

    def kill(self, url):
        process = self.processes.pop(url)
        process.kill()
        process.wait()

    def manage(self, *args):
        command = [*PYTHON, "support_desk.manage", *args]
        return subprocess.check_output(command, cwd=EXAMPLES, env=self.env, text=True).strip()

    def sql(self, text):
        return self.postgres.execute(text, self.database)

    def customer(self):
        """With one order of 49 euros. The token is made here, since hashing many passwords is slow by design."""
        name = f"customer-{secrets.token_hex(4)}"
        [(order,)] = self.sql(f"insert into orders values (default, '{name}', 'lamp of {name}', 4900) returning id")
        return Client(self.desk, name, "customer", order)

    def paid(self, customer):
        return [cents for (cents,) in self.sql(f"select cents from refunds where order_id = {customer.order}")]


class Client:
    def __init__(self, url, name, role, order=None):
        self.url, self.name, self.order = url, name, order
        self.token = jwt.encode({"sub": name, "aud": role}, jwt.Key.load(SECRET, "HS256"))

    async def request(self, path, body=None, **headers):
        headers["Authorization"] = f"Bearer {self.token}"
        method = "GET" if body is None else "POST"
        async with aiohttp.request(method, self.url + path, json=body, headers=headers) as response:
            if response.content_type != "text/event-stream":
                return response.status, await response.json()
            lines = (await response.text()).splitlines()
            return response.status, [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    async def status(self, path, body=None):
        return (await self.request(path, body))[0]

    async def say(self, text, thread=None):
        code, events = await self.request(f"/messages?thread={thread}" if thread else "/messages", {"text": text})
        assert code == 200, events
        return events[0]["thread"], "".join(event.get("text", "") for event in events), events[-1]["status"]

    async def ask_for_refund(self, staff):
        """The thread, and the path at which staff decide."""
        thread, _, status = await self.say(f"Please refund order {self.order}.")
        [refund] = [each for each in (await staff.request("/refunds"))[1] if each["thread"] == thread]
        assert status == "paused"
        assert (refund["customer"], refund["order_id"], refund["cents"]) == (self.name, self.order, 4900)
        return thread, f"/threads/{thread}/refunds/{refund['id']}"

    async def last_words(self, thread):
        while (state := (await self.request(f"/threads/{thread}"))[1])["status"] != "completed":
            assert state["status"] in ("running", "crashed")
            await asyncio.sleep(0.1)
        return state["messages"][-1]["text"]


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    site = Site(postgres, tmp_path_factory.mktemp("desk") / "stderr")
    yield site
    for process in site.processes.values():
        process.terminate()
    for process in site.processes.values():
        process.wait()
    assert site.log.read_text() == ""


@pytest.fixture
def staff(site):
    return Client(site.desk, "staff1", "staff")


async def test_signing_up_and_in(site):
    visitor, login = Client(site.desk, "visitor", "customer"), {"name": "newcomer", "password": "long enough"}
    visitor.token = "not-a-token"
    assert await visitor.status("/threads") == 401
    assert await visitor.status("/signup", login | {"role": "staff"}) == 201
    assert await visitor.status("/signup", login) == 409
    assert await visitor.status("/login", login | {"password": "another one"}) == 401

    visitor.token = (await visitor.request("/login", login))[1]["token"]
    order = site.manage("order", "newcomer", "kettle", "2500")
    assert (await visitor.say("Hello"))[1] == f"[scripted stand-in] Order {order}: kettle, 25.00 euros, 0.00 refunded."
    assert await visitor.status("/refunds") == 403

    visitor.token = (await visitor.request("/login", {"name": "staff1", "password": site.staff_password}))[1]["token"]
    assert await visitor.status("/refunds") == 200


async def test_customers_reach_only_their_own_and_cannot_approve(site, staff):
    owner, other = site.customer(), site.customer()
    thread, refund = await owner.ask_for_refund(staff)

    assert await other.request("/threads") == (200, [])
    assert await other.status("/threads?after=junk") == 400
    assert await other.status(f"/threads/{thread}") == 404
    assert await other.status(f"/threads/{thread}/events") == 404
    assert await other.status(f"/messages?thread={thread}", {"text": "Hello"}) == 404
    assert await other.status("/messages?thread=my-own-name", {"text": "Hello"}) == 404
    _, text, status = await other.say(f"Refund order {owner.order}.")
    assert status == "completed" and "no such order" in text and owner.name not in text

    assert await owner.status(refund, {"verdict": "approve"}) == 403
    assert await owner.status(f"/messages?thread={thread}", {"text": "I approve."}) == 409
    assert await Client(site.shop, owner.name, "customer").status("/orders") == 403
    assert site.paid(owner) == []


async def test_a_named_model_chooses_neither_customer_nor_key_and_its_failure_loses_no_refund(site, staff, tmp_path):
    customer = site.customer()
    _, refund = await customer.ask_for_refund(staff)
    async with Server(stream(chunk("Hello "), chunk("there.", finish="stop")), failure(400, "No.")) as provider:
        env = {"DESK_MODEL": "openai:some-model", "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
        customer.url = staff.url = site.start(log=tmp_path / "stderr", **env)
        assert (await customer.say("Hello"))[1:] == ("Hello there.", "completed")
        assert await staff.status(refund, {"verdict": "approve"}) == 502
        site.kill(customer.url)
    assert site.paid(customer) == [4900] and "No reply on thread" in (tmp_path / "stderr").read_text()
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in provider.body["tools"]}
    assert set(tools) == {"list_orders", "get_order", "refund_order"}
    assert set(tools["refund_order"]["properties"]) == {"order_id", "cents"}


async def test_staff_approve_edit_and_deny_after_the_first_desk_was_killed(site, staff):
    first = site.start()
    customers = [site.customer() for _ in range(4)]
    for customer in customers:
        customer.url = first
    asked = [await customer.ask_for_refund(staff) for customer in customers]
    site.kill(first)

    assert await staff.status(asked[0][1], {"verdict": "approve", "cent": 1}) == 422
    decisions = [{}, {"cents": 1000}, {"cents": 5000}, {"verdict": "deny", "reason": "It was used."}]
    words = ["refunded 49.00", "refunded 10.00", "Only 4900 cents", "It was used."]
    for customer, (thread, refund), decision, said in zip(customers, asked, decisions, words, strict=True):
        customer.url = site.desk
        assert await staff.status(refund, {"verdict": "approve"} | decision) == 200
        assert await staff.status(refund, {"verdict": "approve"}) == 409
        assert said in await customer.last_words(thread)
    assert [site.paid(customer) for customer in customers] == [[4900], [1000], [], []]
    assert "10.00 refunded" in (await customers[1].say("And now?", asked[1][0]))[1]
    async with Runner(store=site.database) as reader:
        assert [event.by async for event in reader.events(asked[0][0]) if event.type == "decided"] == ["staff1"]


async def test_a_desk_that_is_killed_in_mid_payment_pays_once_and_says_so(site, staff):
    customer = site.customer()
    thread, refund = await customer.ask_for_refund(staff)
    staff.url = site.start()
    with psycopg.connect(site.database) as holder:  # keeps the payment in the shop until the desk is dead
        holder.execute("select from orders where id = %s for update", [customer.order])
        approval = asyncio.create_task(staff.request(refund, {"verdict": "approve", "cents": 1000}))
        while not site.sql(
            f"select 1 from pg_stat_activity where {holder.info.backend_pid} = any(pg_blocking_pids(pid))"
        ):
            assert not approval.done(), approval.result()
            await asyncio.sleep(0.05)
        site.kill(staff.url)
    with pytest.raises(aiohttp.ClientError):
        await approval
    assert "I have refunded 10.00" in await customer.last_words(thread)
    assert site.paid(customer) == [1000]


async def test_a_reply_streams_and_goes_on_when_the_customer_leaves(site):
    customer = site.customer()
    site.sql(f"update orders set item = repeat('very ', 50) || 'long lamp' where id = {customer.order}")
    headers = {"Authorization": f"Bearer {customer.token}"}
    async with aiohttp.request("POST", f"{site.desk}/messages", json={"text": "Hi"}, headers=headers) as response:
        start, text = [(await response.content.readuntil(b"\n\n")).decode().splitlines() for _ in range(2)]
    thread, seen = json.loads(start[2][5:])["thread"], json.loads(text[2][5:])["text"]

    _, rest = await customer.request(f"/threads/{thread}/events", **{"Last-Event-ID": text[0][4:]})
    whole = await customer.last_words(thread)
    assert seen != whole == seen + "".join(event.get("text", "") for event in rest)
    assert "long lamp" in whole


async def test_fifty_customers_at_once_with_each_refund_approved_on_two_desks(site, staff):
    colleague = Client(site.start(), "staff2", "staff")

    async def visit(customer):
        thread, text, _ = await customer.say("What did I order?")
        assert text.count("lamp of") == 1 and customer.name in text
        assert (await customer.say(f"Refund order {customer.order}.", thread))[2] == "paused"

    customers = [site.customer() for _ in range(50)]
    await asyncio.gather(*map(visit, customers))
    _, refunds = await staff.request("/refunds")
    assert {each["customer"] for each in refunds} == {customer.name for customer in customers}

    async def approve_twice(refund):
        path = f"/threads/{refund['thread']}/refunds/{refund['id']}"
        return set(await asyncio.gather(*(each.status(path, {"verdict": "approve"}) for each in (staff, colleague))))

    assert all(codes in ({200}, {200, 409}) for codes in await asyncio.gather(*map(approve_twice, refunds)))
    assert [site.paid(customer) for customer in customers] == [[4900]] * 50
