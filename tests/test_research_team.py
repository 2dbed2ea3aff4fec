"""examples/research_team as a real process. APPS_PYTHON names another interpreter to run it with."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from longrein import Agent
from longrein.testing import Scripted, call
from tests.servers import Server, chunk, stream

pytest.importorskip("mcp")

APP = Path(__file__).parents[1] / "examples" / "research_team"
PYTHON = os.environ.get("APPS_PYTHON", sys.executable)
QUESTION = "How do batteries and maintenance fare in winter?"
FINDINGS = [
    "- Spare batteries cost 780 euros each. [costs.md]",
    "- Brake pads were the most frequent maintenance job, about every 1,500 km. [workshop.txt]",
    "- In winter the range fell to 41 km, and two routes needed a swap at noon. [batteries.md]",
]
SOURCES = "## Sources\n\n- batteries.md\n- costs.md\n- workshop.txt\n"


@pytest.fixture
def start(tmp_path):
    def start(*options, folder=APP / "documents", **env):
        command = [PYTHON, "-W", "error", "-m", "research_team", folder, QUESTION, "--store", tmp_path / "work.db"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([*command, *options], cwd=APP.parent, env=os.environ | env, **pipes)

    return start


def finish(process):
    report, progress = process.communicate()
    assert "Traceback" not in progress and "Warning" not in progress, progress
    return process.returncode, report, progress


def test_after_a_kill_the_same_command_goes_on_without_redoing_finished_members(start):
    with start() as first:
        finished = next(line for line in first.stderr if line.endswith(": completed\n")).partition(":")[0]
        servers = psutil.Process(first.pid).children()
        first.kill()

    code, report, progress = finish(start())

    assert code == 0 and all(line in report for line in FINDINGS) and report.endswith(SOURCES)
    assert "stand-in" in report
    assert finished in progress.splitlines()[1] and f"{finished}:" not in progress
    assert "plan:" not in progress and "writer: completed" in progress
    assert servers and all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in servers)


def test_a_spent_budget_stops_the_team_and_a_larger_one_goes_on(start):
    code, report, before = finish(start("--budget", "1500"))
    assert (code, report) == (1, "") and "larger --budget" in before

    code, report, after = finish(start("--budget", "20000"))
    assert code == 0 and all(line in report for line in FINDINGS) and report.endswith(SOURCES)
    searches = [line for line in (before + after).splitlines() if "library__search" in line]
    assert len(searches) == len(set(searches)) == 3 and "library__search" in before


def test_the_report_comes_from_the_named_folder_and_holds_no_control_codes(start, tmp_path):
    (folder := tmp_path / "my notes").mkdir()
    (folder / "snø.md").write_text("In winter \x1b[2Jit snows.\r\n", encoding="utf-8-sig")
    code, report, _ = finish(start(folder=folder, PYTHONUTF8="1"))
    assert code == 0 and report.endswith("\n- In winter ?[2Jit snows. [snø.md]\n\n## Sources\n\n- snø.md\n")


async def test_a_named_model_plans_the_team_and_a_source_it_makes_up_is_not_listed(start):
    replies = [json.dumps({"members": [{"id": "guesser"}]}), "It is so. [costs.md]"]
    async with Server(*(stream(chunk(text, finish="stop")) for text in replies)) as provider:
        process = start("--model", "openai:some-model", OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="none")
        code, report, progress = await asyncio.to_thread(finish, process)
    assert code == 0 and "guesser: completed" in progress and "stand-in" not in report + progress
    assert report.endswith("It is so. [costs.md]\n\n## Sources\n\nNo document was read.\n")


async def test_the_library_reaches_nothing_outside_its_folder(tmp_path):
    from longrein.mcp import McpServer

    (folder := tmp_path / "papers").mkdir()
    for path in (tmp_path / "outside.md", folder / ".hidden.md"):
        path.write_text("A private word.")
    (folder / "open.md").write_text("A public word.")
    (folder / "link.md").symlink_to(tmp_path / "outside.md")
    (folder / "up").symlink_to(tmp_path)
    names = ["../outside.md", str(tmp_path / "outside.md"), "link.md", "up/outside.md", ".hidden.md"]
    calls = [call("library__list_documents"), call("library__search", query="WORD")]
    calls += [call("library__read", name=name) for name in names]

    library = McpServer("library", command=PYTHON, args=[str(APP / "library.py"), str(folder)])
    async with Agent(Scripted(calls, "Done."), tools=[library]) as agent:
        listed, found, *read = (await agent.run("Go.")).messages[2:-1]

    assert (listed.text, found.text) == ("open.md", "open.md:1: A public word.")
    assert ["no document named" in each.text for each in read] == [True] * len(names)
