import os
import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[1] / "benchmarks" / "soak.py"

# Python runs this at start-up, so it changes the library in the measured process alone.
FAULTS = """
import atexit, functools, os, sys, warnings
if "--provider" in sys.orig_argv:
    from longrein import Runner
    start, kept = Runner.start, []
    @functools.wraps(start)
    def leaking_start(*args, **options):
        kept.append(run := start(*args, **options))
        os.open(os.devnull, os.O_RDONLY)
        return run
    Runner.start = leaking_start
    atexit.register(warnings.warn, "left open", ResourceWarning)
"""


def soak(runs, **env):
    command = [sys.executable, SOAK, "--runs", str(runs), "--samples", "3", "--at-once", "50"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_a_small_soak_passes():
    done = soak(1000)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    for outcome in ("completed", "cancelled", "left", "NetworkError", "ModelTimeout", "RateLimitError"):
        assert f" {outcome} " in done.stdout


def test_it_fails_on_a_leak_and_on_a_warning_at_exit(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    done = soak(500, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    for complaint in ("objects grew", "descriptors grew", "ResourceWarning: left open"):
        assert complaint in done.stdout
