import subprocess
import sys
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from longrein.cli import app
from tests.cli.support import STORE, longrein

WATCHED = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from longrein.cli import main
main()
"""


def imported(*arguments):
    """The packages, and the parts of Longrein, that a command imports."""
    done = subprocess.run([sys.executable, "-c", WATCHED, *arguments], capture_output=True, text=True, check=True)
    modules = [name.split(".") for name in done.stderr.split()]
    public = {name[0] for name in modules if not name[0].startswith("_")}  # a Python build has private ones of its own
    packages = public - sys.stdlib_module_names - {"longrein", "typing_extensions"}
    return packages, {".".join(name[1:]) for name in modules if name[0] == "longrein" and name[1:]}


def test_help_imports_no_command():
    assert imported("--help") == imported("threads", "--help") == ({"click"}, {"cli"})


@pytest.mark.parametrize(
    "command", ["run", "chat", "serve", "worker", "threads show", "threads resume", "apis list", "auth list"]
)
def test_a_commands_help_imports_no_runtime(command):
    packages, parts = imported(*command.split(), "--help")
    assert packages <= {"click", "msgspec"}
    assert {part.split(".")[0] for part in parts if part[0] != "_"} <= {"cli", "errors", "messages", "threads"}


def test_listing_imports_only_the_store(begin):
    begin("Hi.")
    packages, parts = imported("threads", "list", *STORE)
    assert packages == {"click", "msgspec"}
    assert {part.split(".")[0] for part in parts if part[0] != "_"} == {"cli", "errors", "messages", "threads"}
    assert {part for part in parts if "cli." in part} == {"cli.listing", "cli.options", "cli.output", "cli.stores"}


def commands(group, *path):
    for name, command in group.commands.items():
        yield from commands(command, *path, name) if isinstance(command, click.Group) else [" ".join([*path, name])]


@pytest.mark.parametrize("command", list(commands(app)))
def test_each_listed_command_has_its_help(command, monkeypatch):
    monkeypatch.setattr("logging.lastResort", None)  # or the command would set this process's up
    done = CliRunner().invoke(app, f"{command} -h", prog_name="longrein", catch_exceptions=False)
    assert done.output.startswith(f"Usage: longrein {command} [OPTIONS]")


@pytest.mark.parametrize("group", [(), ("threads",)])
def test_a_group_by_itself_lists_its_commands(group):
    assert "Commands:" in longrein(*group).stdout


def test_the_version():
    assert longrein("--version").stdout == f"longrein {version('longrein')}\n"
