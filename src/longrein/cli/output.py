"""Printing what others wrote: as text that cannot drive a terminal, as JSON, or inside a command to copy."""

import json
import logging
import re
import shlex
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TextIO

import msgspec

from longrein._terminal import harmless

_HOLDS_PASSWORD = re.compile(r"://.*(@|(password|key|token|secret)=)")
# In ASCII, no character can drive a terminal or pass for the end of a line.
_to_json = json.JSONEncoder(ensure_ascii=True, separators=(",", ":")).encode


def say(text: str, out: TextIO | None = None) -> None:
    print(harmless(text), file=out, flush=True)


def note(text: str) -> None:
    say(text, sys.stderr)


def say_json(value: Any, out: TextIO | None = None) -> None:
    say_json_lines([value], out)


def say_json_lines(values: Iterable[Any], out: TextIO | None = None) -> None:
    lines = [f"{_to_json(value)}\n" for value in msgspec.to_builtins(list(values))]
    print("".join(lines), end="", file=out, flush=True)


def minute(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(" ", "minutes")


def make_log_harmless() -> None:
    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return harmless(super().format(record))

    if logging.lastResort:  # it prints the log until a user's own program sets logging up
        logging.lastResort.setFormatter(Formatter())


def command(name: str, /, *arguments: str, **options: object) -> str:
    """A `longrein` command for a shell. It may end up in a log, so a URL with a password is left to fill in."""
    flags = []
    for option, given in options.items():
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None:
                flags += [f"--{option.replace('_', '-')}", "URL" if _HOLDS_PASSWORD.search(str(value)) else str(value)]
    looks_like_option = any(argument.startswith("-") for argument in arguments)
    return f"longrein {name} {shlex.join([*flags, '--', *arguments] if looks_like_option else [*arguments, *flags])}"
