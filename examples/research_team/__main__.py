"""Answers a question from a folder of documents. After a crash or a spent budget, the same command goes on."""

import argparse
import asyncio
import hashlib
import re
import sys
from pathlib import Path
from typing import TextIO

from longrein import Event, Limits, LongreinError, Team
from longrein.errors import LimitExceeded, ThreadNotFound
from longrein.mcp import McpServer

from .stand_in import StandIn

INSTRUCTIONS = """Use only the library's documents, and what other members found in them. Read a document before you
cite it. After each claim, put its document's name in square brackets. Say so if the documents do not answer.
A plan has a few researchers, each on one part of the question, and then one writer who depends on them all."""


def show(text: str, file: TextIO = sys.stderr) -> None:
    """Documents and models must not send control codes to the terminal."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), file=file, flush=True)


def show_progress(event: Event) -> None:
    if event.type == "plan":
        for member in event.plan.members:
            show(f"plan: {member.id}: {' '.join(member.tasks)}")
    elif event.type == "member":
        show(f"{event.member}: {event.state.status}")
    elif event.type == "tool_start":
        show(f"{event.path[-1]}: {event.call.name} {event.call.arguments}")


async def sources(team: Team, thread: str) -> list[str]:
    """The documents that members really read, by their journals and not by what they claim."""
    names = set()
    for member in (await team.status(thread)).members.values():
        asked = {}
        async for event in team.events(f"{thread}/{member.child}", follow=False):
            if event.type == "tool_start" and event.call.name == "library__read":
                asked[event.call.id] = str(event.call.args.get("name"))
            elif event.type == "tool_result" and event.message.outcome == "ok" and event.message.call_id in asked:
                names.add(asked[event.message.call_id])
    return sorted(names)


async def research(folder: Path, question: str, model: str | None, budget: int, store: Path) -> str:
    library = McpServer(
        "library", command=sys.executable, args=[str(Path(__file__).with_name("library.py")), str(folder)]
    )
    # The same request has the same thread, which is how a second command finds the work of the first.
    thread = hashlib.sha256(repr((str(folder), question, model)).encode()).hexdigest()[:16]
    async with Team(
        model or StandIn(),
        instructions=INSTRUCTIONS,
        tools=[library],
        limits=Limits(tokens=budget),
        max_members=8,
        max_parallel=2,
        store=store,
    ) as team:
        try:
            earlier = await team.status(thread)
        except ThreadNotFound:
            result = await team.run(question, thread=thread, on_event=show_progress)
        else:
            done = [id for id, member in earlier.members.items() if member.status == "completed"]
            show(f"Going on from an earlier run. Already finished: {', '.join(done) or 'nobody'}.")
            result = await team.resume(thread, on_event=show_progress)
        show(f"Used {result.usage.input_tokens + result.usage.output_tokens} of {budget} tokens.")
        listed = "\n".join(f"- {name}" for name in await sources(team, thread)) or "No document was read."
        return f"# {question}\n\n{result.output}\n\n## Sources\n\n{listed}"


def main() -> None:
    parser = argparse.ArgumentParser("research_team", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .md, .rst and .txt files")
    parser.add_argument("question")
    parser.add_argument("--model", help="such as anthropic:claude-sonnet-5 (default: a scripted stand-in)")
    parser.add_argument("--budget", type=int, default=200_000, help="tokens for the whole team, earlier tries included")
    parser.add_argument("--store", type=Path, default=Path("research.db"), help="where the work is kept")
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder.")
    if not args.model:
        show("No --model was given, so a scripted stand-in does the work.")
    try:
        report = asyncio.run(research(args.folder.resolve(), args.question, args.model, args.budget, args.store))
    except LongreinError as error:
        spent = isinstance(error, LimitExceeded) and error.limit == "tokens"
        show(f"{error}\nThe work so far is kept." + (" Run this again with a larger --budget." if spent else ""))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit("Stopped. Run this again to go on.")
    show(report, sys.stdout)


if __name__ == "__main__":
    main()
