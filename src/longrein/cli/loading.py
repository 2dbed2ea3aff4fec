"""Loads what a user names: their runners, their functions and their env file."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import importlib.util
import io
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from longrein.cli import stores
from longrein.cli.failures import describe
from longrein.errors import UsageError

if TYPE_CHECKING:
    from longrein.runs import Runner


def load_runner(target: str, store: str | None, default_names: tuple[str, ...] = ("agent", "team")) -> Runner[Any]:
    from longrein.runs import Runner

    module, source, name = _import_target(target, *default_names)
    runner = getattr(module, name, None)
    if not isinstance(runner, Runner):
        problem = f"{name} in {source} is a {type(runner).__name__}, not an agent"
        others = ", ".join(key for key, value in vars(module).items() if isinstance(value, Runner))
        problem = problem if hasattr(module, name) else f"{source} has no {name}"
        raise UsageError(f"{problem}. Its agents: {others or 'none'}.")
    runner.verbose = False  # the command prints the events itself
    if (place := store if runner.store.shared else stores.place(store)) is not None:
        runner.use_store(place)
    return runner


def load_runners(targets: Iterable[str], store: str | None, env_file: Path | None) -> list[Runner[Any]]:
    load_env(env_file)
    return [load_runner(target, store) for target in targets]


def load_reader(store: str | None, agent: str | None = None, env_file: Path | None = None) -> Runner[Any]:
    """A runner on a store that exists: the user's own, or one with no model and no tools."""
    from longrein.runs import Runner

    load_env(env_file)
    with contextlib.redirect_stdout(sys.stderr):  # what the user's file prints is no part of the output
        runner = load_runner(agent, store) if agent else Runner(store=stores.place(store))
    stores.require(runner.store)
    return runner


def load_function(target: str, default_name: str) -> Any:
    module, source, name = _import_target(target, default_name)
    if not callable(function := getattr(module, name, None)):
        raise UsageError(f"{source} has no function {name}.")
    return function


def on_fleet(runner: Runner[Any], address: str | None, task_queue: str) -> Runner[Any]:
    if address is not None:
        from longrein.temporal import Temporal, remote

        remote(runner, temporal := Temporal(address, task_queue=task_queue))
        asyncio.run(temporal.connect())  # now, so that a server with a wrong address does not start
    return runner


def load_env(file: Path | None) -> None:
    """Variables that are already set keep their values."""
    if file is None:
        return
    from dotenv import load_dotenv
    from dotenv.parser import parse_stream

    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and line.value is None) or "\0" in line.original.string:
            source = line.original.string  # starts with the blank lines before it, and may hold a key, so is not shown
            number = line.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise UsageError(f"Line {number} of {file} is not NAME=value.")
    load_dotenv(stream=io.StringIO(text))


def _import_target(target: str, *default_names: str) -> tuple[ModuleType, str, str]:
    """The module that FILE.py:NAME or MODULE:NAME names, with those two parts."""
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():  # no name, or the colon of a Windows drive
        source, name = target, ""
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise UsageError(f"There is no file {source}.")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise UsageError(f"Name your code as FILE.py:NAME or MODULE:NAME, not {target!r}.")
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))  # as Python itself would
    try:
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:  # such as that of a script which reads its own arguments
        raise UsageError(f"Cannot load {source}: {describe(error)}") from error
    return module, source, name or next((name for name in default_names if hasattr(module, name)), default_names[0])


def _import_file(file: Path) -> ModuleType:
    for known in map(sys.modules.get, (file.stem, f"_longrein_{file.stem}")):  # several targets may name one file
        if known and Path(getattr(known, "__file__", None) or "").resolve() == file.resolve():
            return known
    name = f"_longrein_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader  # the name ends in .py
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
