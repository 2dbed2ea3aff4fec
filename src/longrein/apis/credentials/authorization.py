"""How credentials are written into a request."""

from collections.abc import Sequence

from longrein.apis.credentials.kinds import Basic, Key, OAuth, Single
from longrein.apis.credentials.logins import Login
from longrein.apis.credentials.oauth import Grant, Send
from longrein.apis.description import SecurityScheme
from longrein.errors import ToolError

_AUTHORIZATION = "header", "Authorization"


class Authorization:
    """What to add to one request. It is for that request's origin alone, so a redirect elsewhere drops all of it."""

    def __init__(self, parts: Sequence[tuple[Single, SecurityScheme]], send: Send, login: Login | None) -> None:
        self._parts, self._send, self._login = parts, send, login
        self._tokens: dict[Grant, str] = {}
        #: By place and name.
        self.values: dict[tuple[str, str], str] = {}
        #: Those in the values, now or earlier, and those that they were made from.
        self.secrets: set[str] = set()

    async def renew(self) -> bool:
        """Fills in the values, with other OAuth tokens than last time if it can. Tells whether any value is new."""
        before = dict(self.values)
        for credential, scheme in self._parts:
            if isinstance(credential, OAuth):
                grant, keeper = Grant.of(credential), self._login or credential.on_refresh
                credential = await grant.tokens(self._send, keeper, self._tokens.get(grant, ""))
                self._tokens[grant] = credential.access_token
            elif isinstance(credential, Key) and not credential.place and scheme.kind == "basic":
                credential = Basic(*credential.value.strip().partition(":")[::2])
            place, value = _written(credential, scheme)
            self.values[place] = value
            self.secrets |= credential._secrets()
        return self.values != before


def _written(credential: Single, scheme: SecurityScheme) -> tuple[tuple[str, str], str]:
    if isinstance(credential, OAuth):
        return _AUTHORIZATION, f"{scheme.prefix} {credential.access_token}".strip()
    if isinstance(credential, Basic):
        return _AUTHORIZATION, f"Basic {credential._encoded()}"
    value = credential.value.strip()
    if credential.place:
        return credential.place, value
    if scheme.kind in ("bearer", "oauth"):
        return _AUTHORIZATION, f"{scheme.prefix} {value.removeprefix(f'{scheme.prefix} ')}".strip()
    if scheme.kind == "api_key" and scheme.name:
        return (scheme.location, scheme.name), value
    raise ToolError(
        f'The description does not say how to send the key. Pass auth=Key(value, {scheme.location}="NAME"), '
        f"or log in with --{scheme.location} NAME."
    )
