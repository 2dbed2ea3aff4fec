"""What the inspector's tests serve. Each reply follows from the request, so a restarted server goes on where it was."""

import asyncio
from pathlib import Path

from longrein import Agent, Member, Plan, Team, tool
from longrein.messages import AssistantMessage, Usage
from longrein.testing import Scripted, call

ENDLESS = " ".join(f"word{number}" for number in range(20_000))


async def search(query: str) -> str:
    """Search the archive."""
    await asyncio.sleep(0.1)
    return f"3 reports on {query}"


@tool(approval=True)
def pay(to: str, amount: int) -> str:
    """Send money."""
    with open("payments", "a") as ledger:
        print(to, amount, file=ledger)
    return f"Paid {amount} to {to}."


def broken() -> str:
    """Always fails."""
    raise ValueError("the disk is full")


@tool(idempotent=True)
async def wait() -> str:
    """Returns once the file `open` exists."""
    while not Path("open").exists():
        await asyncio.sleep(0.02)
    return "opened"


def says(text="", *calls, reasoning=""):
    return AssistantMessage(text, reasoning, calls, usage=Usage(1200, 80), model="gpt-4o")


def endless(ending):
    """It streams for minutes, unless the file `open` exists."""
    return says(ending if Path("open").exists() else ENDLESS)


def assist(request):
    newest = request.messages[-1]
    if newest.role == "tool":
        return says(f"The tool said: {newest.text}")
    command, _, rest = newest.text.partition(" ")
    return {
        "echo": says(rest),
        "search": says("", call("search", query=rest), reasoning="The archive will know."),
        "pay": says("", call("pay", to=rest, amount=9007199254740993)),
        "both": says("", call("pay", to="Ann", amount=1), call("pay", to="Bob", amount=2)),
        "break": says("", call("broken")),
        "wait": says("", call("wait")),
        "ask": says("", call("helper", request=f"search {rest}")),
        "ramble": endless("Short this time."),
        "fail": RuntimeError("the model fell over"),
    }.get(command, says(f"You said: {newest.text}"))


def scripted(reply):
    return Scripted(reply, repeat=True, delay=0.004)


helper = Agent(scripted(assist), name="helper", tools=[search])
agent = Agent(scripted(assist), name="assistant", tools=[search, pay, broken, wait, helper.as_tool("helper", "Helps.")])

FINDINGS = "Demand for cargo bikes grew **31%** last year, and two cities account for half of it."
OPENINGS = {
    "market": says("", call("search", query="cargo bike demand"), reasoning="Recent sales figures come first."),
    "rivals": says("Three makers sell here. None of them offers leasing."),
    "buy": says("The full survey settles the price question.", call("pay", to="Survey desk", amount=900)),
}


def model_of(member):
    def reply(request):
        if member.id == "write":
            return endless("Launch in **spring**, with leasing.")
        if request.messages[-1].role != "tool":
            return OPENINGS[member.id]
        return says(FINDINGS if member.id == "market" else request.messages[-1].text)

    return scripted(reply)


plan = Plan(
    [
        Member("market", role="analyst", tasks=["Size the market."], tools=["search"]),
        Member("rivals", role="analyst", tasks=["List the rivals."]),
        Member("buy", role="buyer", tasks=["Buy what data is missing."], tools=["pay"], depends_on=["market"]),
        Member("write", role="writer", tasks=["Write one page."], depends_on=["buy", "rivals"]),
    ],
    summary="Study the market and the rivals, fill the gaps, then write.",
)
team = Team(name="research", planner=plan, member_model=model_of, tools=[search, pay])
