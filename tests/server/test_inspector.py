"""The inspector in Chromium, against server processes that run tests/server/studio.py."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import pytest

from longrein import Agent
from longrein.testing import Scripted, call
from tests.conftest import require
from tests.server.browser import CHROMIUM, Served, chromium
from tests.server.studio import pay

if find_spec("playwright"):
    from playwright.sync_api import expect

STUDIO = Path(__file__).with_name("studio.py")
SERVE = "-m", "longrein", "serve", f"{STUDIO}:agent", f"{STUDIO}:team", "--store", "threads.db"
PATIENCE = 30_000


class User:
    """What a person does on the page, and what they see."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.transcript = page.get_by_role("region", name="Transcript")
        self.pending, self.threads = page.locator(".pending"), page.locator(".threads a .title")

    def click(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def open(self, thread, tab="transcript"):
        self.page.goto(f"{self.server.url}#/threads/{quote(thread, '')}/{tab}")

    def send(self, text):
        self.page.get_by_label("Message").fill(text)
        self.page.get_by_label("Message").press("Enter")

    def start(self, text, status="completed"):
        self.page.goto(f"{self.server.url}#/")
        self.sees("Start a thread")
        self.send(text)
        self.sees_status(status)

    def break_at(self, point, tool=""):
        self.click("Breakpoints")
        self.page.get_by_role("combobox", name="Point").select_option(point)
        if tool:
            self.page.get_by_placeholder("Any tool").fill(tool)
        self.click("Add")
        expect(self.page.locator(".breakpoints")).to_contain_text(point.replace("_", " "))
        self.click("Close")

    def sees(self, text):
        self.page.get_by_text(text).first.wait_for()

    def sees_status(self, status):
        expect(self.page.locator(".heading .status")).to_have_text(status)

    def api(self, path, **body):
        headers, url = {"Authorization": f"Bearer {Served.TOKEN}"}, f"{self.server.url}api/{path}"
        return self.page.request.fetch(url, method="POST" if body else "GET", headers=headers, data=body or None).json()

    @property
    def thread(self):
        return self.page.url.split("#/threads/")[1].split("/")[0]


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM and find_spec("playwright"), "Chromium or Playwright")
    with chromium() as browser:
        expect.set_options(timeout=PATIENCE)
        yield browser


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served"), *SERVE) as served:
        yield served


@pytest.fixture
def visit(browser):
    """No page may throw, break its Content-Security-Policy, or ask for anything but its own files and its API."""
    context, faults = browser.new_context(reduced_motion="reduce"), []
    context.set_default_timeout(PATIENCE)

    def visit(server, link=None):
        own = re.compile(rf"data:|{re.escape(server.url)}($|api/|[\w/]+\.(js|css|svg)$)")
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: own.match(request.url) or faults.append(request.url))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.goto(link or server.link)
        return User(page, server)

    yield visit
    context.close()
    assert faults == []


@pytest.fixture
def user(visit, server):
    for name in "open", "payments":
        (server.folder / name).unlink(missing_ok=True)
    return visit(server)


def test_a_team_is_watched_stopped_edited_killed_cancelled_and_forked(visit, tmp_path):
    with Served(tmp_path, *SERVE) as server:
        user = visit(server)
        page = user.page
        page.get_by_role("radio", name="research").check()
        user.break_at("before_tool", "search")
        user.send("Should we launch a cargo bike?")
        expect(user.pending).to_contain_text(re.compile("Stopped at before tool.*research . market.*cargo bike", re.S))
        user.follow("Team")
        members = page.locator(".member .status")
        expect(members).to_have_text(["paused", "completed", "waiting", "waiting"])
        user.click("Continue")

        user.sees("Approval needed")
        expect(members).to_have_text(["completed", "completed", "paused", "waiting"])
        user.click("Edit")
        page.get_by_label("Arguments").fill('{"to": "Survey desk", "amount": 250}')
        user.click("Approve as edited")
        expect(members).to_have_text(["completed", "completed", "completed", "running"])
        user.follow("Transcript")
        writing = user.transcript.locator(".streaming .markdown")
        expect(writing).to_contain_text("word20 ")

        page.evaluate("window.neverReloaded = true")
        server.kill()
        user.sees("Reconnecting")
        server.start()
        user.sees("Dropped the text so far")
        expect(writing).to_contain_text("word20 ")
        expect(page.get_by_text("Reconnecting")).to_have_count(0)
        user.click("Cancel")
        user.sees_status("cancelled")
        assert page.evaluate("window.neverReloaded")
        assert (tmp_path / "payments").read_text() == "Survey desk 250\n"

        # No gap and no repeat: the page has what the store has, in the member's text and in the team's entries.
        original, state = user.thread, user.api(f"threads/{user.thread}")
        history = user.api(f"threads/{original}%2F{state['members']['write']['child']}/history")["messages"]
        expect(user.transcript.locator(".nested[open] .markdown")).to_have_text([history[1]["content"]])
        user.follow("Journal")
        expect(page.locator(".entry .seq")).to_have_text([str(seq + 1) for seq in range(state["length"])])

        (tmp_path / "open").touch()
        user.click("Fork")
        user.sees("Forked from")
        user.click("Resume")
        user.sees_status("completed")
        expect(user.transcript.locator(".markdown strong").last).to_have_text("spring")
        assert user.thread != original and user.api(f"threads/{original}")["status"] == "cancelled"
        assert (tmp_path / "payments").read_text() == "Survey desk 250\n"

        user.follow("Waterfall")
        expect(page.locator(".span[data-kind=agent] .name")).to_have_text(["market", "rivals", "buy", "write"])
        user.follow("Model view")
        user.follow("buy")
        expect(page.locator(".seen").last).to_contain_text("Paid 250 to Survey desk.")
        user.follow("Parent thread")
        user.sees("Forked from")


def test_the_token_leaves_the_address_and_is_asked_for_when_missing(user, server):
    page = user.page
    user.sees("Start a thread")
    assert page.url == f"{server.url}#/"
    user.start("Keep my place")
    page.reload()
    user.sees("You said: Keep my place")

    user.click("Forget the token")
    page.reload()
    page.get_by_label("Token").fill("wrong…")
    user.click("Open")
    user.sees("did not accept that token")
    page.get_by_label("Token").fill(server.link)
    user.click("Open")
    user.sees("You said: Keep my place")


def test_a_conversation_in_every_view(user):
    page = user.page
    user.start("search tides")
    expect(page.get_by_label("Message")).to_be_focused()
    user.transcript.get_by_text("Reasoning").click()
    expect(page.locator(".aside .body")).to_have_text("The archive will know.")
    page.locator(".card summary").click()
    expect(page.locator(".card .code")).to_have_text(['{ "query": "tides" }', "3 reports on tides"])

    user.send("ask moons")
    user.sees("The tool said: The tool said: 3 reports on moons")
    user.sees_status("completed")
    page.locator(".nested > summary").click()
    expect(page.locator(".nested .card summary")).to_contain_text('search{"query":"moons"}')
    expect(page.locator(".heading .spent")).to_have_text("7,200 in · 480 out · $0.0228")

    user.follow("Waterfall")
    expect(page.locator("a.span .name")).to_contain_text(
        ["search tides", "Step 1", "search", "Step 2", "ask moons", "Step 1", "helper", "Step 1", "search", "Step 2"]
    )
    expect(page.locator(".span[data-kind=agent]")).to_contain_text("2,400160$0.0076")
    page.locator(".span[data-kind=tool]").first.click()
    expect(page.locator(".target")).to_contain_text("tides")

    user.follow("Model view")
    expect(page.locator(".role")).to_have_count(7)
    user.click("Previous step")
    expect(page.locator(".role")).to_have_text(["user", "assistant", "tool", "assistant", "user"])
    page.get_by_role("slider").press("Home")
    expect(page.locator(".role")).to_have_text(["user"])

    user.follow("Report")
    expect(page.get_by_role("table", name="Tools").get_by_role("row", name="search")).to_contain_text(" ms")
    expect(page.get_by_role("table", name="How runs ended")).to_contain_text("completed")
    user.follow("research")
    user.sees("Nothing has run yet")


def test_errors_steering_and_cancel(user, server):
    user.start("break")
    expect(user.page.locator(".card .code").last).to_contain_text("the disk is full")
    user.send("fail")
    expect(user.page.locator(".note.bad")).to_contain_text("the model fell over")

    user.start("wait", "running")
    expect(user.page.locator(".card .status")).to_have_text("running")
    user.send("Use euros.")
    user.sees("at its next step")
    (server.folder / "open").touch()
    user.sees("You said: Use euros.")
    expect(user.page.locator(".bubble").last).to_have_text("SteeringUse euros.")
    user.sees_status("completed")

    (server.folder / "open").unlink()
    user.send("ramble")
    user.sees("word5 ")
    user.click("Cancel")
    user.sees_status("cancelled")
    expect(user.transcript).to_contain_text(re.compile("word0 word1 .*Interrupted.*Cancelled", re.S))


def test_the_inbox_approves_denies_and_refuses_a_bad_edit(user, server):
    for name in "baker", "butcher", "grocer":
        user.api("runs", runner="assistant", prompt=f"pay {name}", reply="result")
    page = user.page
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".badge")).to_have_text("3")
    baker, butcher, grocer = (user.pending.filter(has_text=name) for name in ("baker", "butcher", "grocer"))
    expect(baker).to_contain_text("9007199254740993")  # which JavaScript would round
    user.click("Approve", baker)
    user.click("Deny…", butcher)
    page.get_by_label("Reason").fill("Too much.")
    page.keyboard.press("Enter")
    expect(user.pending).to_have_count(1)

    user.click("Edit", grocer)
    page.get_by_label("Arguments").fill('{"to": "grocer", "amount": "lots"}')
    user.click("Approve as edited")
    expect(page.get_by_role("alert")).to_contain_text("amount")
    page.get_by_label("Arguments").fill('{"to": "grocer", "amount": 9007199254740995}')
    user.click("Approve as edited")
    user.sees("Nothing is waiting")

    user.threads.get_by_text("pay grocer").click()
    user.sees("Paid 9007199254740995 to grocer.")
    user.threads.get_by_text("pay butcher").click()
    user.sees("Reason: Too much.")
    expect(page.locator(".card .status")).to_have_text("denied")
    paid = (server.folder / "payments").read_text().splitlines()
    assert sorted(paid) == ["baker 9007199254740993", "grocer 9007199254740995"]


def test_what_is_approved_is_what_was_seen(user, server):
    page = user.page
    user.start("pay \u202eboB\U000e0041", "paused")
    expect(user.pending).to_contain_text(r'"to": "\u202eboB\udb40\udc41"')
    user.click("Cancel")

    user.start("both", "paused")
    user.click("Edit", user.pending.last)
    page.get_by_label("Arguments").fill('{"to": "Bob", "amount": 3}')
    user.click("Approve")
    expect(page.locator(".card .status")).to_have_text(["done", "paused"])
    page.get_by_role("button", name="Approve as edited").dispatch_event("click", {"detail": 2})  # of a double click
    page.get_by_label("Arguments").fill(page.get_by_label("Arguments").input_value().replace("3", "4"))
    user.click("Approve as edited")
    user.sees_status("completed")
    assert (server.folder / "payments").read_text() == "Ann 1\nBob 4\n"
    page.locator(".card summary").first.click()
    user.sees("Approved by operator")


GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from longrein.langgraph import GraphAgent

def ask(state):
    return {"messages": [("ai", f"Got {interrupt('Where to?')!r} and {interrupt({'sure': None})!r}.")]}

agent = GraphAgent(StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile())
"""


def test_a_graphs_question_is_answered_with_text_or_json(visit, tmp_path):
    require(find_spec("langgraph"), "LangGraph")
    (tmp_path / "app.py").write_text(GRAPH)
    with Served(tmp_path, "-m", "longrein", "serve", "app.py:agent") as server:
        user = visit(server)
        user.start("Publish", "paused")
        answer = user.page.get_by_role("textbox", name="Answer")
        answer.fill("7")
        user.click("Answer")
        expect(user.pending).to_contain_text('"sure": null')
        user.page.get_by_label("JSON").check()
        answer.fill("yes")
        user.click("Answer")
        user.sees("This is not JSON")
        answer.fill("true")
        user.click("Answer")
        user.sees("Got '7' and True.")


TWO_QUESTIONS = """
import time
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from longrein.langgraph import GraphAgent

def place(state):
    answer = interrupt("Where to?")
    time.sleep(0.3)  # so that the cards leave the page
    return {"messages": [("ai", f"To {answer!r}.")]}

def sure(state):
    return {"messages": [("ai", f"Sure: {interrupt('Sure?')!r}.")]}

graph = StateGraph(MessagesState).add_node(place).add_node(sure).add_edge(START, "place").add_edge(START, "sure")
agent = GraphAgent(graph.compile())
"""


def test_an_answer_is_sent_only_as_it_was_written(visit, tmp_path):
    require(find_spec("langgraph"), "LangGraph")
    (tmp_path / "app.py").write_text(TWO_QUESTIONS)
    with Served(tmp_path, "-m", "longrein", "serve", "app.py:agent") as server:
        user = visit(server)
        user.start("Publish", "paused")
        place, sure = (user.pending.filter(has_text=words) for words in ("Where to?", "Sure?"))
        sure.get_by_role("button", name="Answer").click()  # as the second half of a double click would
        sure.get_by_role("textbox").fill("false")
        sure.get_by_label("JSON").check()
        place.get_by_role("textbox").fill("the blog")
        place.get_by_role("button", name="Answer").click()
        expect(place).to_have_count(0)
        sure.get_by_role("button", name="Answer").click()
        user.sees("Sure: False.")


def test_stepping_from_a_breakpoint(user):
    user.start("Hello")
    user.break_at("before_model")
    assert user.api("runs", runner="assistant", prompt="Another thread", reply="result")["status"] == "completed"
    user.send("search bees")
    expect(user.pending).to_contain_text("Stopped at before model")
    user.click("Step")
    expect(user.pending).to_contain_text("Stopped at after model")
    user.page.keyboard.press("s")
    expect(user.pending).to_contain_text("Stopped at before tool")
    user.click("Step")
    expect(user.pending).to_contain_text("Stopped at after tool")

    user.click("Breakpoints")
    user.click("Remove before model")
    expect(user.page.locator(".breakpoints")).to_have_count(0)
    user.page.keyboard.press("Escape")
    user.click("Edit")
    user.page.get_by_label("Text").fill("Nothing on bees.")
    user.click("Continue as edited")
    user.sees("The tool said: Nothing on bees.")
    user.sees_status("completed")


def test_forking_from_an_entry_and_deleting(user):
    page = user.page
    user.start("First")
    user.send("Second")
    user.sees("You said: Second")
    row = page.locator(".row", has_text="You said: First")
    row.hover()
    user.click("Fork from here", row)
    user.sees("Forked from")
    expect(user.threads.first).to_have_text("Fork: First")
    user.send("Third")
    expect(page.locator(".markdown")).to_have_text(["You said: First", "You said: Third"])

    user.follow("Journal")
    user.click("Fork from entry 1")
    user.sees_status("idle")
    user.click("Resume")
    user.sees_status("completed")
    expect(page.locator(".markdown")).to_have_text(["You said: First"])

    user.click("Delete thread")
    user.click("Keep")
    user.click("Delete thread")
    user.click("Delete")
    user.sees("Start a thread")
    page.go_back()
    user.sees("No such thread")


def test_search_filter_keyboard_theme_and_a_phone(user):
    page, keys = user.page, user.page.keyboard
    for thread, prompt in ("..", "fail zebra"), ("a b/c?d#é%2F", "A zebra crossing"):
        user.api("runs", runner="assistant", thread=thread, prompt=prompt, reply="result")
    user.sees("Start a thread")
    keys.press("Escape")
    keys.press("/")
    keys.type("ZEBRA")
    expect(user.threads).to_have_text(["A zebra crossing", "fail zebra"])
    keys.press("Escape")
    keys.press("j")
    user.sees("You said: A zebra crossing")
    keys.press("j")
    user.sees_status("failed")
    keys.press("4")
    expect(page.locator(".entry").first).to_contain_text("run_start")
    page.get_by_label("Filter by status").select_option("failed")
    expect(user.threads).to_have_text(["fail zebra"])
    page.get_by_label("Filter by status").select_option("running")
    user.sees("No thread matches.")

    keys.press("Escape")
    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next and previous thread")
    keys.press("Escape")
    keys.press("t")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(22, 23, 27)")

    page.set_viewport_size({"width": 360, "height": 700})
    expect(user.threads.first).to_be_hidden()
    user.click("Menu")
    user.threads.get_by_text("A zebra crossing").click()
    expect(user.threads.first).to_be_hidden()
    for tab in "Waterfall", "Model view", "Journal", "Transcript":
        user.follow(tab)
        page.get_by_role("region", name=tab).wait_for()
        assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= 360)")


def test_text_stays_text(user, server):
    page = user.page
    markup = f'<img src="{server.url}a.png" onerror="document.title=1"> <script>document.title=1</script>'
    links = f"![chart]({server.url}b.png) [run](javascript:document.title=1) [page]({server.url}) [api](api/me)"
    user.start(f"echo **bold** `1 < 2`\n\n{markup}\n\n{links}")
    reply = page.locator(".markdown")
    expect(reply).to_contain_text(markup)
    expect(reply.locator("strong, code")).to_have_text(["bold", "1 < 2"])
    expect(reply.locator("a[href]")).to_have_text([f"{server.url}a.png", "[image: chart]", "page"])
    expect(reply).to_contain_text("[api](api/me)")
    expect(reply.locator("a[data-place]")).to_have_text(["[image: chart]", "page"])

    user.send(f"search {markup}")
    user.sees("The tool said")
    user.sees_status("completed")
    page.locator(".card summary").click()
    expect(page.locator(".card .code").last).to_have_text(f"3 reports on {markup}")
    user.api("runs", thread=user.thread, prompt=["Look", {"url": f"{server.url}c.png"}])
    user.sees("Image, not loaded")
    for tab in "Waterfall", "Model view", "Journal", "Transcript":
        user.follow(tab)
        expect(page.get_by_role("region", name=tab)).to_contain_text("<script>")
        expect(page.locator("main img, main script")).to_have_count(0)

    user.start("echo [https://bank.example](https://other.example/x)")
    expect(reply.locator("a")).to_have_attribute("data-place", "other.example")
    user.start('echo {"sum": "2*3*4"}')
    expect(page.locator(".reply .code")).to_have_text('{ "sum": "2*3*4" }')

    user.start("echo " + "_a*" * 30_000)  # unchecked, marked takes minutes over this
    expect(reply).to_contain_text("_a*" * 100)


def test_a_store_without_its_code_and_a_long_thread(visit, tmp_path):
    def note(number: int) -> str:
        return "noted"

    store = str(tmp_path / "threads.db")
    steps = [[f"Reply {step}.", *(call("note", number=step * 9 + n) for n in range(9))] for step in range(60)]
    Agent(Scripted(*steps, "The end."), tools=[note], store=store, max_steps=99).sync.run("Go.", thread="long")
    Agent(Scripted(call("pay", to="x", amount=1)), tools=[pay], store=store).sync.run("Pay.", thread="held")
    with Served(tmp_path, "-m", "longrein", "ui", "--store", store) as server:
        user = visit(server)
        page = user.page
        user.sees("Pick a thread")
        user.open("long")
        expect(page.get_by_text("The end.")).to_be_in_viewport()
        assert page.locator(".row").count() < 100
        expect(page.get_by_label("Message")).to_have_count(0)
        user.transcript.evaluate("box => box.scrollTop = 0")
        expect(page.get_by_text("Reply 0.")).to_be_in_viewport()
        user.click("Jump to the end")
        expect(page.get_by_text("The end.")).to_be_in_viewport()

        events = user.api("threads/long/journal?limit=1000")["events"]
        seq = next(event["seq"] for event in events if event.get("call", {}).get("arguments") == '{"number":274}')
        user.open("long", f"transcript?at={seq}")
        expect(page.locator(".target")).to_contain_text("274")
        expect(page.locator(".target")).to_be_in_viewport()

        user.open("held")
        expect(user.pending).to_contain_text("Deciding needs the runner's code")
        user.click("Cancel")
        user.sees_status("cancelled")


def test_a_graph_shows_its_nodes_and_the_replies_that_it_kept_aside(user, server):
    require(find_spec("langgraph"), "LangGraph")
    from langchain_core.language_models import FakeListChatModel
    from langgraph.graph import START, MessagesState, StateGraph

    from longrein.langgraph import GraphAgent

    model = FakeListChatModel(responses=["A private thought.", "The answer."])

    async def think(state):
        await model.ainvoke("Think.")

    async def answer(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_sequence([think, answer]).add_edge(START, "think").compile()
    GraphAgent(graph, store=str(server.folder / "threads.db")).sync.start("Go.", thread="graph").result()
    user.open("graph")
    expect(user.page.locator(".markdown")).to_have_text(["A private thought.", "The answer."])
    expect(user.page.locator(".reply").first).to_contain_text("In think, outside the history")
    user.follow("Waterfall")
    expect(user.page.locator(".span[data-kind=agent] .name")).to_have_text(["think", "answer"])
    expect(user.page.locator(".bar[data-status=interrupted]")).to_have_count(0)


MOUNTED = """
import socket, sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from longrein.server import Server
sys.path.insert(0, sys.argv[1])
from studio import agent

server = Server(agent, auth=lambda request: "customer")
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/my/agents/", flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=[Mount("/my/agents", server)]), log_config=None)).run([listener])
"""


def test_under_a_prefix_an_end_user_is_offered_only_what_they_may_do(visit, tmp_path):
    with Served(tmp_path, "-c", MOUNTED, str(STUDIO.parent)) as server:
        server.link = server.url  # without the operator's token
        user = visit(server)
        user.start("pay me", "paused")
        expect(user.pending).to_contain_text("You are not allowed to decide this.")
        expect(user.page.locator("a, button").filter(has_text=re.compile("Approve|Report|Break|Model"))).to_have_count(
            0
        )
        user.click("Cancel")
        user.sees_status("cancelled")
