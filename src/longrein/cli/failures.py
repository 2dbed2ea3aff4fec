"""A mistake or a failure, in one line."""

import os
import traceback
from pathlib import Path

import click

from longrein.cli.output import note
from longrein.errors import LongreinError, UsageError

FAILED, MISTAKE, PAUSED, INTERRUPTED = 1, 2, 3, 130


def complain(error: Exception) -> int:
    """Prints the error, and returns the exit status that goes with it."""
    if isinstance(error, click.Abort):
        return INTERRUPTED
    if os.environ.get("LONGREIN_TRACEBACK"):
        note("".join(traceback.format_exception(error)))
    if isinstance(error, click.ClickException):
        words, status = f"{error.format_message().removesuffix('.')} (see --help)", MISTAKE
    elif isinstance(error, UsageError):
        words, status = error.message, MISTAKE
    else:
        words, status = str(error) if isinstance(error, LongreinError) else describe(error), FAILED
    note(f"error: {' '.join(words.split())}")
    return status


def describe(error: BaseException) -> str:
    """An exception from the user's code in one line, with where in that code it came from."""
    words = error.message if isinstance(error, LongreinError) else f"{type(error).__name__}: {error}"
    libraries = ("<", str(Path(__file__).parents[1]), os.path.dirname(os.__file__))
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames[1:] if not f.filename.startswith(libraries) and "site-packages" not in f.filename]
    return f"{words} ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else words
