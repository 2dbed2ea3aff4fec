"""Getting OAuth tokens, and keeping them fresh."""

import asyncio
import concurrent.futures
import contextlib
import logging
import re
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from longrein._workers import as_async, shared
from longrein.apis.credentials.kinds import OAuth
from longrein.apis.credentials.logins import NEEDS_EXTRA, Login
from longrein.apis.description import FORM, JSON
from longrein.errors import ToolError, UsageError

#: POSTs a body to a URL with these headers, follows no redirect, and returns the reply's status and body.
Send = Callable[[str, Mapping[str, str], bytes], Awaitable[tuple[int, bytes]]]

_log = logging.getLogger("longrein")
_EARLY_SECONDS = 30
_LOCK_SECONDS = 60
# The rest of a refusal is the server's own text, which may quote what it was sent.
_REFUSALS = re.compile(
    r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_(grant|response)_type|access_denied"
)


class _Tokens(msgspec.Struct):
    access_token: str
    refresh_token: str | None = None
    expires_in: float | None = None


def refusal(code: object) -> str:
    return code if isinstance(code, str) and _REFUSALS.fullmatch(code) else "no known reason"


async def request_tokens(client: OAuth, send: Send, grant_type: str, **fields: Any) -> OAuth:
    """`client` with the tokens that its token URL gives for this grant."""
    try:
        from authlib.oauth2 import ClientAuth
        from authlib.oauth2.rfc6749.parameters import prepare_token_request
    except ImportError:
        raise UsageError(NEEDS_EXTRA) from None
    method = f"client_secret_{client.client_auth}" if client.client_secret else "none"
    plain = {"Content-Type": FORM, "Accept": JSON}
    url, headers, body = ClientAuth(client.client_id, client.client_secret, method).prepare(
        "POST", client.token_url, plain, prepare_token_request(grant_type, **fields)
    )
    status, reply = await send(url, headers, body.encode())
    answer: dict[str, Any] = {}
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, UsageError):
        answer = msgspec.json.decode(reply, type=dict[str, Any])
        tokens = msgspec.convert(answer, _Tokens, strict=False)
        if status < 300 and tokens.access_token:
            life = tokens.expires_in
            return replace(
                client,
                access_token=tokens.access_token,
                refresh_token=tokens.refresh_token or client.refresh_token,
                expires_at=time.time() + life - min(_EARLY_SECONDS, life / 2) if life else 0,
            )
    reason = refusal(answer.get("error"))
    advice = " The login has ended: log in again." if reason == "invalid_grant" else ""
    raise ToolError(f"{client.token_url} gave no token (HTTP {status}, {reason}).{advice}")


class Grant:
    """One authorization as it moves from token to token, shared by every Api, thread and event loop.

    A server that rotates refresh tokens ends the login if one is used twice, so there is one refresh at a time.
    """

    def __init__(self, client: OAuth) -> None:
        self._latest = client
        self._acts_for_itself = not (client.refresh_token or client.access_token)
        self._refresh: concurrent.futures.Future[OAuth | Exception | None] | None = None

    @staticmethod
    def of(client: OAuth) -> "Grant":
        return _grants.setdefault(_identity(client), Grant(client))

    async def tokens(self, send: Send, keeper: Login | Any, rejected: str = "") -> OAuth:
        """Tokens that have not expired, and are not `rejected` if that can be helped.

        `keeper` is the login or the function that stores new ones, or None.
        """
        while True:
            with _lock:
                latest = self._latest
                if _is_usable(latest, rejected) or not (latest.refresh_token or self._acts_for_itself):
                    return latest
                if not (refresh := self._refresh):
                    refresh = self._refresh = concurrent.futures.Future()
                    refresh.set_running_or_notify_cancel()  # so no waiter's cancel reaches it
                    # A task of its own: a cancelled call must not lose a token that the server has already rotated.
                    _tasks.add(task := asyncio.create_task(self._renew(send, keeper, rejected)))
                    task.add_done_callback(self._settle)
            outcome = await asyncio.wrap_future(refresh)
            if isinstance(outcome, Exception):
                raise outcome
            if outcome:  # else its event loop was closed, and this one takes over
                return outcome

    def _settle(self, task: "asyncio.Task[OAuth | Exception]") -> None:
        _tasks.discard(task)
        with _lock:
            refresh, self._refresh = self._refresh, None
        assert refresh
        refresh.set_result(None if task.cancelled() else task.result())

    async def _renew(self, send: Send, keeper: Login | Any, rejected: str) -> OAuth | Exception:
        try:
            if self._acts_for_itself:
                scopes = self._latest.scopes
                self._latest = await request_tokens(self._latest, send, "client_credentials", scope=scopes)
            elif isinstance(keeper, Login):
                await self._refresh_login(send, keeper, rejected)
            else:
                await self._rotate(send, keeper)
        except Exception as error:
            return error
        return self._latest

    async def _refresh_login(self, send: Send, login: Login, rejected: str) -> None:
        """Other processes share a login, and one of them may have refreshed it."""
        from filelock import AsyncFileLock

        async with AsyncFileLock(login.lock_file, timeout=_LOCK_SECONDS):
            saved = await shared.run(login.read)
            if not isinstance(saved, OAuth):
                raise ToolError(f"The login for {login.name} has ended: log in again.")
            if _grants.get(_identity(saved)) is not self or saved.expires_at > self._latest.expires_at:
                self._advance(saved)
            if not _is_usable(self._latest, rejected):
                await self._rotate(send, login.save)

    async def _rotate(self, send: Send, keep: Any) -> None:
        old = self._latest
        self._advance(await request_tokens(old, send, "refresh_token", refresh_token=old.refresh_token))
        try:
            if keep:
                await as_async(keep)(self._latest)
        except Exception as error:
            _log.error("New OAuth tokens could not be stored (%s); only this process has them.", type(error).__name__)

    def _advance(self, client: OAuth) -> None:
        _grants[_identity(client)] = self  # whoever stored these tokens comes back with them
        self._latest = client


_lock = threading.Lock()
_grants: dict[tuple[str, ...], Grant] = {}
_tasks: set[asyncio.Task[Any]] = set()


def _identity(client: OAuth) -> tuple[str, ...]:
    token = client.refresh_token or client.access_token
    return client.token_url, client.client_id, client.client_secret, token, *(() if token else client.scopes)


def _is_usable(client: OAuth, rejected: str) -> bool:
    return client.access_token not in ("", rejected) and not 0 < client.expires_at <= time.time()
