"""Who is asking, and what they may do."""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from starlette.requests import Request

from longrein._workers import as_async
from longrein.errors import UsageError
from longrein.events import Decided
from longrein.messages import Pending
from longrein.server.refusals import Refusal
from longrein.threads.ids import check_name

Action = Literal[
    "read", "run", "steer", "cancel", "fork", "delete", "approve", "edit", "debug", "report", "all_threads"
]
"""Something that a caller may be allowed to do."""

ALL_ACTIONS: frozenset[Action] = frozenset(get_args(Action))
"""What the token's holder may do."""
END_USER: frozenset[Action] = frozenset(["read", "run", "steer", "cancel", "fork", "delete"])
"""What a caller may do by default, on their own threads."""

#: A function of the request, sync or async, that returns a Caller, an end user's name, or None to refuse.
Auth = Callable[[Request], Any]


@dataclass(frozen=True)
class Caller:
    """Who made a request, and what they may do. An `auth=` hook returns one."""

    name: str
    can: Collection[Action] = END_USER

    def __post_init__(self) -> None:
        check_name("A caller's name", self.name)
        if isinstance(self.can, str) or not ALL_ACTIONS.issuperset(self.can):
            raise UsageError(f"can= takes a set of {', '.join(get_args(Action))}, not {self.can!r:.200}.")

    @property
    def user(self) -> str | None:
        """What to pass as `user=`, so that only this caller's threads are reached."""
        return None if "all_threads" in self.can else self.name

    def require(self, action: Action) -> None:
        if action not in self.can:
            raise Refusal(403, f"This needs the action {action!r}, which {self.name} is not allowed.")

    def vet(self, item: Pending, decision: Decided) -> None:
        """For `resume`. To look at the thread beforehand would miss a breakpoint that the run reaches meanwhile."""
        if item.is_breakpoint:
            self.require("debug")
        if decision.edit is not None and item.point != "interrupt":
            self.require("edit")

    def acting_for(self, user: str | None) -> str | None:
        if user not in (None, self.name):
            self.require("all_threads")
        return self.user if user is None else user


OPERATOR = Caller("operator", ALL_ACTIONS)


class Access:
    """The token's holder may do everything. With a hook, there is a token only if one is given."""

    def __init__(self, token: str | None, auth: Auth | None) -> None:
        if auth is not None and not callable(auth):
            raise UsageError(f"auth= is a function of the request, not {auth!r:.80}.")
        if token is None:
            token = os.environ.get("LONGREIN_TOKEN", "").strip() or None
        self.generated = token is None and auth is None
        if self.generated:
            token = _kept_token()
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("The token must be one or more ASCII characters, with no spaces.")
        self.token, self._auth = token, auth and as_async(auth)

    async def identify(self, request: Request) -> Caller:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self.token and scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self.token.encode()):
            return OPERATOR
        named = await self._auth(request) if self._auth else None
        if not named:
            raise Refusal(401, "This needs a valid credential, such as the header 'Authorization: Bearer TOKEN'.")
        if not isinstance(named, Caller | str):
            raise TypeError(f"auth= must return a Caller, a name or None, not a {type(named).__name__}.")
        caller = Caller(named) if isinstance(named, str) else named
        if caller.user == OPERATOR.name:  # whose MCP threads and sessions would be theirs
            raise Refusal(403, f"An end user cannot have the name {OPERATOR.name!r}.")
        return caller


def _kept_token() -> str:
    file = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "longrein", "server-token")
    try:
        if not file.exists():
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as new:  # which only its owner can read
                new.write(secrets.token_urlsafe(32))
                new.flush()
                os.link(new.name, file)  # whole or not at all, and of servers that start together one wins
    except FileExistsError:
        pass
    except OSError as error:
        raise UsageError(f"Cannot keep a token in {file}: {error.strerror}. Set LONGREIN_TOKEN instead.") from None
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise UsageError(f"Other users can read the token in {file}. Delete it, and a new one will be made.")
    if not (token := file.read_text("utf-8-sig").strip()):
        raise UsageError(f"{file} holds no token. Delete it, and a new one will be made.")
    return token
