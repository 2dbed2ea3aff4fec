"""Which credential a request gets, and which secrets its response must not show."""

import logging
import os
import shlex
import threading
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from urllib.parse import urljoin

from msgspec.structs import replace

from longrein._workers import as_async, shared
from longrein.apis.credentials import logins
from longrein.apis.credentials.authorization import Authorization
from longrein.apis.credentials.kinds import Auth, Basic, Credential, Key, OAuth, Single, checked, from_text, parts_of
from longrein.apis.credentials.logins import Login
from longrein.apis.credentials.oauth import Send
from longrein.apis.credentials.origins import is_confidential, name_variable, origin_of, origin_variable
from longrein.apis.description import Description, Requirement, SecurityScheme, Source, is_url, without_keys
from longrein.errors import ToolError, UsageError

_log = logging.getLogger("longrein")
BEARER = SecurityScheme("bearer")
# Of the secrets that other requests used. A shorter one may be a plain word, which one user could hide from all.
_MOST_RECENT, _SHORTEST_RECENT = 200, 12


class Credentials:
    """The credentials of one API. Its `name` and `base_url` are the user's words or None, never the description's."""

    def __init__(self, source: Source, description: Description, base_url: str | None, auth: Auth | None) -> None:
        self.description, self._builtin = description, source.builtin
        self.name = source.name or (source.place if source.builtin else None)
        self._callback = as_async(auth) if callable(auth) else None
        self._given = None if auth is None or callable(auth) else checked(auth)
        #: The one origin that gets `auth=` and what is found by name, or "" if the user has to say which.
        self.home = origin_of(base_url) if base_url else _home(description)
        # Many descriptions never say that they need credentials. Such an API gets any that were set up for it.
        silent = not source.builtin and not any(operation.security for operation in description.operations)
        self._unstated: list[Requirement] = [*({s: ()} for s in description.security_schemes or [""]), {}] * silent
        self._recent: dict[str, None] = {}
        self._lock = threading.Lock()

    async def authorize(self, security: Sequence[Requirement], url: str, user: str | None, send: Send) -> Authorization:
        """What to add to a request to `url` for an operation with these requirements."""
        requirements, origin = security or self._unstated, origin_of(url)
        try:
            credential, login = await self._find(origin, user) if any(requirements) else (None, None)
            parts = [] if credential is None else self._match(credential, list(filter(None, requirements)), origin)
        except UsageError as error:
            raise ToolError(error.message) from None
        homeless = not self.home and (self._given or self._callback)
        if not parts and any(requirements) and (all(requirements) or homeless):
            raise ToolError(self._missing(origin, user))
        authorization = Authorization(parts, send, login)
        await authorization.renew()
        return authorization

    def secrets(self, sent: Authorization) -> frozenset[str]:
        """Those of this request, of `auth=`, of the environment and of recent requests, since an API may echo any."""
        own = parts_of(self._given)
        for variable in self._variables(self.home) if self.home else ():
            if text := os.environ.get(variable, "").strip():
                with suppress(UsageError):
                    own += parts_of(from_text(text, variable))
        with self._lock:
            for secret in sent.secrets:
                if len(secret) >= _SHORTEST_RECENT:
                    self._recent[secret] = self._recent.pop(secret, None)  # to the end
            while len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            return frozenset().union(sent.secrets, self._recent, *(part._secrets() for part in own))

    def forget(self, rejected: Authorization) -> None:
        """What the API does not know is no secret of it, and may be a name that other users need to read."""
        with self._lock:
            for secret in rejected.secrets:
                self._recent.pop(secret, None)

    def fills(self, security: Sequence[Requirement], place: str, name: str) -> bool:
        """Whether `auth=` is a key that goes in this very parameter, so that the model need not give it."""
        taken = self._given.place if isinstance(self._given, Key) and any(security or self._unstated) else None
        return taken is not None and (taken[0], taken[1].lower()) == (place, name.lower())

    def believes(self, url: str, origin: str) -> bool:
        """Whether secrets for `origin` may go to an OAuth URL on the description's word alone."""
        return bool(origin_of(url)) and (
            origin_of(url) == origin or (self._builtin and origin == _home(self.description))
        )

    async def _find(self, origin: str, user: str | None) -> tuple[Credential | None, Login | None]:
        at_home = bool(origin) and origin == self.home
        if self._callback:
            return await self._ask(self._callback, user) if at_home else None, None
        if self._given is not None and at_home:
            return self._given, None
        if user is not None or not origin:  # the environment and the keyring are the operator's
            return None, None
        for variable in self._variables(origin):
            if text := os.environ.get(variable, "").strip():
                return from_text(text, variable), None
        for name in filter(None, (self.name, origin)):
            if (login := logins.find(name)) and login.origin == origin:
                return await shared.run(login.read), login
        return None, None

    async def _ask(self, callback: Callable[..., Awaitable[object]], user: str | None) -> Credential | None:
        try:
            given = await callback(user)
        except ToolError:
            raise
        except Exception as error:  # its words may hold a secret, so only its place is told
            failure = f"The auth= function raised {type(error).__name__}."
            frames = [f"{f.filename}, line {f.lineno}" for f in traceback.extract_tb(error.__traceback__)]
            _log.error("%s (%s)", failure, frames[-1])
            raise ToolError(failure) from None
        return checked(given) if given else None

    def _variables(self, origin: str) -> list[str]:
        by_name = self.name and origin == self.home and name_variable(self.name)
        return [variable for variable in (by_name, origin_variable(origin)) if variable]

    def _missing(self, origin: str, user: str | None) -> str:
        if origin != self.home and (self._given or self._callback):
            where = f"auth= is only for {self.home}" if self.home else "only the description names that address"
            return f"No credentials were sent to {origin}: {where}. If it is the right one, pass it as base_url=."
        if self._callback:
            return f"{origin} needs credentials, and the auth= function gave none for user={user!r}."
        if user is not None:
            return f"{origin} needs credentials for user {user!r}. Give the Api an auth= function that returns them."
        source = self.description.name if self._builtin else without_keys(self.description.source)
        options = ["--name", self.name] if self._builtin and self.name and self.name != source else []
        options += ["--base-url", origin] if origin != _home(self.description) else []
        login = shlex.join(["longrein", "auth", "login", source, *options])
        ways = [*(f"set {variable}" for variable in self._variables(origin)[:1]), f"run `{login}`", "or pass auth="]
        return f"{origin} needs credentials. The person who runs this can {', '.join(ways)}."

    def _match(
        self, credential: Credential, requirements: list[Requirement], origin: str
    ) -> list[tuple[Single, SecurityScheme]]:
        schemes = {"": BEARER, **self.description.security_schemes}
        if isinstance(credential, dict):
            pairs = next(
                ([(credential[n], n, r[n]) for n in r] for r in requirements if credential.keys() >= set(r)), []
            )
        else:
            singles = [(credential, *next(iter(r.items()))) for r in requirements if len(r) == 1]
            pairs = sorted(singles, key=lambda pair: _misfit(pair[0], schemes.get(pair[1], BEARER)))[:1]
        if not pairs:
            needed = " or ".join("{" + ", ".join(f"{name!r}: ..." for name in r) + "}" for r in requirements)
            raise UsageError(f"This operation needs credentials in the form auth={needed}.")
        parts = [(part, schemes.get(name, BEARER), scopes) for part, name, scopes in pairs]
        # A stranger's description could have the key sent as, say, the text of a public comment.
        if origin != self.home and any(isinstance(p, Key) and not p.place and s.kind == "api_key" for p, s, _ in parts):
            raise UsageError(
                f"The description would choose where the key for {origin} goes in a request. "
                "If you trust it with that, pass the API's address as base_url=."
            )
        return [(self._complete(p, s, scopes, origin) if isinstance(p, OAuth) else p, s) for p, s, scopes in parts]

    def _complete(self, client: OAuth, scheme: SecurityScheme, scopes: tuple[str, ...], origin: str) -> OAuth:
        """Fills in from the description what the user left out."""
        client = replace(client, scopes=(client.scopes,) if isinstance(client.scopes, str) else client.scopes or scopes)
        if client.token_url or (client.access_token and not client.refresh_token):
            return client
        flow = scheme.authorization_code if client.refresh_token else scheme.client_credentials
        url = flow and ((client.refresh_token and flow.refresh_url) or flow.token_url)
        if not url:
            lacks = "token_url=" if flow or client.refresh_token else "refresh_token= or token_url="
            raise UsageError(f"The OAuth credential for {origin} needs {lacks}.")
        if not self.believes(url := urljoin(origin, url), origin):
            raise UsageError(
                f"The description would send the OAuth secrets of {origin} to {url}. "
                "If that is right, pass it as token_url=."
            )
        return replace(client, token_url=url)


def _home(description: Description) -> str:
    """A file is there for the user to read. What a URL serves can change, so it speaks only for its own origin."""
    origin = origin_of(description.base_url or next((o.base_url for o in description.operations), ""))
    if is_url(description.source):
        return origin if origin == origin_of(description.source) else ""
    return origin if origin and is_confidential(origin) else ""


def _misfit(credential: Single, scheme: SecurityScheme) -> int:
    """Orders the alternatives of an operation by how well they suit a credential."""
    if isinstance(credential, OAuth):
        return not (scheme.authorization_code if credential.refresh_token else scheme.client_credentials)
    if scheme.kind == "basic":
        return -1 if isinstance(credential, Basic) or ":" in credential.value else 1
    return 2 if scheme.kind == "unsupported" else 0
