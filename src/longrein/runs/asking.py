"""Asks the person at a terminal about a paused run."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from longrein._terminal import harmless
from longrein.messages import Pending


def at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr and sys.stderr.isatty())


def describe(pending: Pending) -> str:
    """Whole, and on one line: what is approved must be what was shown."""
    where = "/".join(pending.path)
    if pending.point == "approval":
        text = f"{where} wants to call {pending.name} {pending.arguments}"
    else:
        value = f"{pending.name} {pending.arguments}" if pending.is_call else pending.text
        text = f"{where} is paused at {pending.point}: {value}"
    return harmless(text).replace("\n", "\\n")


def _discard_typed_keys() -> None:
    """A "y" that was typed while the run was going must not approve a call that had not been shown."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with contextlib.suppress(OSError, termios.error):  # a stand-in for a terminal
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def ask(pending: Sequence[Pending]) -> dict[str, Any]:
    """The decisions, as the arguments of `resume`. Raises EOFError if the input ends."""
    approve, deny, answers = [], {}, {}
    for item in pending:
        question = "Allow it? [y]es, [n]o, or a reason to refuse: " if item.is_call else "Press Enter to go on. "
        question = "Your answer: " if item.point == "interrupt" else question
        _discard_typed_keys()
        print(f"{describe(item)}\n{question}", end="", file=sys.stderr, flush=True)
        answer = input().strip()
        if item.point == "interrupt":
            answers[item.id] = answer
        elif answer.lower() in ("y", "yes") or not item.is_call:
            approve.append(item.id)
        else:
            deny[item.id] = "" if answer.lower() in ("n", "no") else answer
    return {"approve": approve, "deny": deny} | ({"edit": answers} if answers else {})
