"""Real `longrein worker` processes: the example, and a quick round of chaos."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require
from tests.postgres import find_binaries

ROOT = Path(__file__).parents[2]

DEADLY = """
import os

from longrein import Agent, tool
from longrein.temporal import worker
from longrein.testing import Scripted, call

worker.MOST_CRASHES = 2  # each takes a lease's time


@tool(idempotent=True)
def explode() -> str:
    os._exit(9)


agent = Agent(Scripted(call("explode"), repeat=True), tools=[explode])
"""


def python(*args, **variables):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, env=os.environ | variables)


def test_the_example_team_outlives_a_killed_worker(temporal, postgres_url):
    done = python(ROOT / "examples" / "fleet.py", temporal.address, LONGREIN_STORE=postgres_url)

    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert done.stdout.endswith("Yes. Demand grows 8% a year. Two shops sell them. Margins are near 30%.\n")
    looks = re.findall(r"\[worker (\d+)\] (\w+) looks", done.stdout)
    assert sorted(member for _, member in looks) == ["market", "prices", "prices", "rivals"]
    assert (f"Killed worker {looks[2][0]} " in done.stdout, looks[2][0] == looks[3][0]) == (True, False)


def test_a_run_that_kills_every_worker_is_given_up(temporal, postgres_url, tmp_path):
    (app := tmp_path / "deadly.py").write_text(DEADLY)
    options = ["--temporal", temporal.address, "--task-queue", "deadly", "--store", postgres_url]
    longrein = [sys.executable, "-m", "longrein"]
    workers = [subprocess.Popen([*longrein, "worker", app, *options]) for _ in range(3)]
    try:
        done = python(*longrein[1:], "run", "go", "--agent", app, *options)
    finally:
        for worker in workers:
            worker.terminate()

    assert sorted(worker.wait() == 9 for worker in workers) == [False, True, True]
    assert (done.returncode, "died 2 times in a row" in done.stderr) == (1, True), done.stderr


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_repeated_while_workers_and_servers_fail():
    require(find_binaries() and shutil.which("temporal"), "PostgreSQL or Temporal's command line")
    options = "--runs 16 --waves kill+freeze+drain postgres+temporal --seed 7 --recover-within inf"

    done = python(ROOT / "benchmarks" / "fleet.py", *options.split())

    assert done.returncode == 0, done.stderr
    table = dict(re.findall(r"\| (.*?) +\| +(.*?) \|", done.stdout))
    assert int(table["Runs of the agent"]) + int(table["Runs of the team"]) == 16
    assert int(table["Approvals"]) > 0 and int(table["Side effects"]) >= 32
    assert table["Tracebacks in the workers' logs"] == "0"
