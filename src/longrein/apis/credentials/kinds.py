"""The credentials that a user can give, and their form as text in the environment and the keyring."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

import msgspec

from longrein.errors import UsageError

PLACES = ("header", "query", "cookie", "body")


class _Secret(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag=str.lower):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def __rich_repr__(self) -> tuple[()]:  # type: ignore[override]
        return ()


class Key(_Secret, frozen=True):
    """An API key or a token. Name a place to overrule the description: `Key(value, header="X-Key")`."""

    value: str
    header: str = ""
    query: str = ""
    cookie: str = ""
    body: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.value, str) or not self.value.strip() or not self.value.strip().isprintable():
            raise UsageError("A key or token must be one line of text, and not empty.")
        if sum(bool(getattr(self, place)) for place in PLACES) > 1:
            raise UsageError("A Key goes in one place: header=, query=, cookie= or body=.")

    @property
    def place(self) -> tuple[str, str] | None:
        return next(((place, getattr(self, place)) for place in PLACES if getattr(self, place)), None)

    def _secrets(self) -> set[str]:
        value = self.value.strip()
        words, password = value.split(), value.partition(":")[2]
        # "Token abc" may come back as "abc", and "user:password" as its password.
        return {value, words[1] if len(words) == 2 else value, password if len(password) >= 8 else value}


class Basic(_Secret, frozen=True):
    """A user name and a password, for HTTP basic authentication."""

    username: str
    password: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.username, str) or not isinstance(self.password, str) or ":" in self.username:
            raise UsageError("Basic takes a user name, which cannot hold a colon, and a password, both as text.")

    def _encoded(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password}".encode()).decode()

    def _secrets(self) -> set[str]:
        # Some APIs take their key as the user name, with no password or a filler such as "X".
        return {self._encoded(), self.password if len(self.password) > 1 else self.username} - {""}


class OAuth(_Secret, frozen=True):
    """An OAuth client. With a token it acts for the person who logged in, and with none for itself."""

    client_id: str
    client_secret: str = ""
    token_url: str = ""
    scopes: tuple[str, ...] = ()
    refresh_token: str = ""
    access_token: str = ""
    #: In seconds since the epoch, or 0 if unknown.
    expires_at: float = 0
    client_auth: Literal["basic", "post"] = "basic"
    #: Is given the new OAuth after each refresh, to store it. Sync or async.
    on_refresh: Any = None

    def __post_init__(self) -> None:
        texts = self.client_id, self.client_secret, self.token_url, self.refresh_token, self.access_token
        if not self.client_id or not all(isinstance(text, str) and text.isprintable() for text in texts):
            raise UsageError("OAuth needs a client_id. Its id, secret, URL and tokens are each one line of text.")
        if self.client_auth not in ("basic", "post"):
            raise UsageError('client_auth is "basic" or "post".')

    def _secrets(self) -> set[str]:
        return {self.client_secret, self.refresh_token, self.access_token} - {""}


Single = Key | Basic | OAuth
#: A mapping is by the names of security schemes, for an API that needs several at once.
Credential = Single | dict[str, Single]
Given = str | Single | Mapping[str, str | Single]
#: What `auth=` takes. A function is given the run's `user`.
Auth = Given | Callable[[str | None], Given | Awaitable[Given | None] | None]


def checked(given: object) -> Credential:
    if isinstance(given, Mapping):
        return {scheme: _single(part) for scheme, part in given.items()}
    return _single(given)


def parts_of(credential: Credential | None) -> list[Single]:
    return list(credential.values()) if isinstance(credential, dict) else [credential] if credential else []


def _single(given: object) -> Single:
    if isinstance(given, Single):
        return given
    if isinstance(given, str):
        return Key(given)
    raise UsageError(f"A credential is a str, Key, Basic or OAuth, or a dict of them, not {type(given).__name__}.")


def from_text(text: str, where: str) -> Credential:
    """A bare key, or JSON such as `{"type": "basic", "username": "...", "password": "..."}`."""
    try:
        if not text.lstrip().startswith("{"):
            return Key(text)
        fields = msgspec.json.decode(text)
        return checked(msgspec.convert(fields, Single if "type" in fields else dict[str, str | Single]))
    except (msgspec.DecodeError, UsageError):
        pass  # raised below, so that no chained error quotes the text
    raise UsageError(f'{where} must hold a key on one line, or a credential as JSON with "type": key, basic or oauth.')


def to_text(credential: Credential) -> str:
    return msgspec.json.encode(credential).decode()
