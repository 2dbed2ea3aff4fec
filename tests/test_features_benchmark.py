import re
import subprocess
import sys
from pathlib import Path

import pytest

FEATURES = Path(__file__).parents[1] / "benchmarks" / "features.py"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the CPU clocks of other processes")
def test_a_few_cells_pass_their_checks_and_make_a_table():
    options = ["--cases", "images", "--interfaces", "async", "cli", "http", "--rounds", "1"]

    done = subprocess.run([sys.executable, FEATURES, *options], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    headings, _, row = (re.split(r" *\| *", line)[2:-1] for line in done.stdout.splitlines() if line.startswith("|"))
    assert headings == ["async", "cli", "http"]
    assert [re.sub(r"[\d.,]+| !", "", cell) for cell in row] == [" / ", "text only", " / "]
