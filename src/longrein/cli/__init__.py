"""The `longrein` command.

So that help is quick, a command's module is imported only when it is named, and the runtime only when it runs.
"""

import importlib
import io
import signal
import sys
from typing import Any

import click


class _Listed(click.Command):
    """Stands for the function of its name in `module`, with a line for the list of commands."""

    def __init__(self, name: str, module: str, summary: str, function: str = "") -> None:
        super().__init__(name, short_help=summary)
        self._module, self._function = f"{__name__}.{module}", function or name

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        from longrein.cli.output import make_log_harmless

        make_log_harmless()
        command: click.Command = getattr(importlib.import_module(self._module), self._function)
        return command.make_context(*arguments, **options)


def _group(name: str, summary: str, *commands: click.Command) -> click.Group:
    return click.Group(name, commands, help=summary, invoke_without_command=True, callback=_help_if_alone)


@click.pass_context
def _help_if_alone(context: click.Context, /) -> None:
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


app = _group(
    "longrein",
    "Run LLM agents that stay under control.",
    _Listed("run", "run", "Answer one prompt."),
    _Listed("chat", "chat", "Hold a conversation."),
    _Listed("team", "run", "Answer one prompt with a team of agents."),
    _group(
        "threads",
        "Look at stored threads, and stop or continue their runs.",
        _Listed("list", "listing", "List threads, newest first.", "list_threads"),
        _Listed("show", "threads", "Show a thread's transcript and status."),
        _Listed("export", "threads", "Print a thread's history as JSON."),
        _Listed("cancel", "threads", "Stop a thread's run, in whichever process it is."),
        _Listed("fork", "threads", "Copy a thread."),
        _Listed("delete", "threads", "Remove a thread and its child threads for good."),
        _Listed("resume", "resuming", "Go on after a crash, a failure, a cancel or a breakpoint."),
        _Listed("approve", "resuming", "Let pending calls run."),
        _Listed("deny", "resuming", "Refuse pending calls."),
    ),
    _Listed("serve", "serve", "Serve agents and teams over HTTP, with the inspector."),
    _Listed("ui", "serve", "Open a store in the inspector."),
    _Listed("mcp", "serve", "Offer agents and teams as the tools of an MCP server."),
    _Listed("worker", "worker", "Work on runs from Temporal, as one of a fleet."),
    _group(
        "apis",
        "See an API's tools, and try them.",
        _Listed("list", "apis", "List the tools of APIs.", "list_tools"),
        _Listed("show", "apis", "Show a tool as the model gets it."),
        _Listed("call", "apis", "Call a tool, without a model."),
    ),
    _group(
        "auth",
        "Keep credentials for APIs in the system keyring.",
        _Listed("login", "auth", "Save the credentials of an API."),
        _Listed("logout", "auth", "Remove saved credentials."),
        _Listed("list", "auth", "List saved credentials, without their secrets.", "list_logins"),
    ),
)
app.context_settings.update(help_option_names=["-h", "--help"], max_content_width=120)
click.version_option(package_name="longrein", message="%(prog)s %(version)s")(app)


def main() -> None:
    # Windows would give a pipe its legacy code page, which loses most of the world's characters.
    for stream, encoding in (sys.stdin, "utf-8-sig"), (sys.stdout, "utf-8"), (sys.stderr, "utf-8"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else encoding, errors="replace")
    try:
        status = app(sys.argv[1:], prog_name="longrein", standalone_mode=False)
    except Exception as error:
        from longrein.cli.failures import complain

        status = complain(error)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # exit may wait for the embedded model; Ctrl-C then ends it at once
    sys.exit(status)
