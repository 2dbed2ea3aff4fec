"""Runs the real command, through pipes or on a terminal."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from longrein import Runner

COMMAND = [sys.executable, "-W", "error", "-m", "longrein"]
STORE = "--store", "shop.db"
SHOP = "--agent", "shop.py"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs terminals and signals")

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"


def longrein(*arguments, stdin=""):
    return subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, encoding="utf-8")


def refusal(*arguments, status=2):
    """The one line that a mistake gets."""
    done = longrein(*arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert line.startswith("error: ")
    return line


def json_lines(done):
    assert done.stdout.isascii()
    return [json.loads(line) for line in done.stdout.splitlines()]


def stored(operation, *arguments, **options):
    with Runner(store="shop.db").sync as reader:
        return getattr(reader, operation)(*arguments, **options)


def payments():
    return sorted(Path("paid").read_text().split()) if Path("paid").exists() else []


class Terminal:
    """The command on a pseudo-terminal of its own, so that Ctrl-C reaches it as it would from a keyboard."""

    _TAKE_OVER = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"

    def __init__(self, *arguments):
        self._ours, theirs = os.openpty()
        env = os.environ | {"NO_COLOR": "1", "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = [sys.executable, "-c", self._TAKE_OVER, *COMMAND, *arguments]
        self._process = subprocess.Popen(command, stdin=theirs, env=env)
        os.close(theirs)
        self._output, self._seen = b"", 0

    @property
    def text(self):
        return self._output.decode().replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, words):
        """Waits for these words, after those that were last waited for."""
        while (found := self._output.find(words.encode(), self._seen)) < 0:
            assert self._read(), f"{words!r} never came in {self.text!r}"
        self._seen = found + len(words.encode())

    def at_prompt(self, keys):
        self.expect("\x1b[?2004h")  # the editor asks for bracketed paste once it reads the keys
        self.type(keys)

    def answer(self, keys):
        self.expect("Allow it?")
        # Python misses a Ctrl-C that comes between its last look at signals and its read. No person is that quick.
        while psutil.Process(self._process.pid).status() == psutil.STATUS_RUNNING:
            time.sleep(0.001)
        self.type(keys)

    def wait(self):
        while self._read():
            pass
        return self._process.wait()

    def _read(self):
        try:
            chunk = os.read(self._ours, 65536)
        except OSError:  # how Linux reports the end
            return False
        self._output += chunk
        return bool(chunk)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        os.close(self._ours)
        self._process.wait()
