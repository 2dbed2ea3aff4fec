"""`longrein auth`: credentials in the system keyring. No secret is an option, where other users could read it."""

from __future__ import annotations

import asyncio
import sys
import threading
import webbrowser
from typing import TYPE_CHECKING, Any

import click

from longrein.cli.output import note, say
from longrein.errors import UsageError

if TYPE_CHECKING:
    from longrein.apis.credentials.logins import Login


@click.command()
@click.argument("source")
@click.option("--name", metavar="NAME", help="Save it for the API of this name alone, not for the whole origin.")
@click.option("--base-url", metavar="URL", help="Where the API is, in place of what its description says.")
@click.option("--header", metavar="NAME", help="Send the key in this header.")
@click.option("--query", metavar="NAME", help="Send the key as this query parameter.")
@click.option("--cookie", metavar="NAME", help="Send the key as this cookie.")
@click.option("--body", metavar="NAME", help="Send the key as this field of the body.")
@click.option("--username", metavar="USER", help="Use basic authentication.")
@click.option("--client-id", metavar="ID", help="Use OAuth, as this client.")
@click.option("--client-credentials", is_flag=True, help="The client acts for itself, so no browser is needed.")
@click.option("--client-auth", type=click.Choice(["basic", "post"]), default="basic", help="How its secret is sent.")
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="Ask for this scope. May be repeated.")
@click.option("--authorization-url", metavar="URL", help="The page where you approve the client.")
@click.option("--token-url", metavar="URL", help="Where the client gets its tokens.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="For the browser to come back to.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
def login(source: str, name: str | None, base_url: str | None, no_browser: bool, **choices: Any) -> None:
    """Save the credentials of an API: an alias, or the path or URL of its description.

    The secret is asked for, or read from standard input.
    """
    from longrein.apis import Api
    from longrein.apis.credentials import logins
    from longrein.apis.credentials.signing_in import Choices, sign_in

    def show(url: str) -> None:
        note(f"Open this address to log in:\n{url}")
        if not no_browser:
            # A browser in a terminal does not return until it is closed, and the reply must be received before that.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    logins.check_keyring()
    services = {tool.service for tool in asyncio.run(Api(source, name=name, base_url=base_url).list_tools())}
    if len(services) != 1:
        raise UsageError(f"Log in to one API at a time. This source has {len(services)} with operations.")
    [service] = services
    api = service.credentials
    credential = sign_in(api, Choices(**choices), _secret, show, service.post_for_token)
    saved = logins.Login(api.name or api.home, api.home)
    saved.save(credential)
    note(f"Saved in the system keyring, for {_label(saved)}.")


@click.command()
@click.argument("name")
def logout(name: str) -> None:
    """Remove saved credentials, by their name or origin in `auth list`. The provider is not told."""
    from longrein.apis.credentials import logins, origin_of

    if not (saved := logins.find(name) or logins.find(origin_of(name))):
        raise UsageError(f"Nothing is saved for {name}. `longrein auth list` shows what is.")
    saved.delete()
    note(f"Removed the credentials for {_label(saved)}.")


@click.command()
def list_logins() -> None:
    """List saved credentials, without their secrets."""
    from longrein.apis.credentials import logins

    every = logins.every()
    for saved in every:
        say(f"{saved.name:{max(len(s.name) for s in every)}}  {saved.kind:7}  {saved.origin}")
    if not every:
        note("No saved credentials.")


def _secret(label: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(label, hide_input=True, default="", show_default=False, err=True))
    return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")


def _label(saved: Login) -> str:
    return saved.name if saved.name == saved.origin else f"{saved.name} at {saved.origin}"
