"""One loaded API, with what its operations share: its address, its credentials and its network."""

from collections.abc import Mapping
from typing import Any

from longrein._connections import http_url
from longrein.apis.builder import build_request
from longrein.apis.credentials import Auth, Credentials, origin_of
from longrein.apis.description import Description, Operation, Source, is_url
from longrein.apis.network import Network, Request, Response
from longrein.errors import ToolError, UsageError


class Service:
    def __init__(
        self, source: Source, description: Description, network: Network, base_url: str | None, auth: Auth | None
    ) -> None:
        self.description, self.network, self.builtin, self._base_url = description, network, source.builtin, base_url
        self.credentials = Credentials(source, description, base_url, auth)
        self.name = self.credentials.name or description.name
        if base_url:
            network.trusted.add(origin_of(base_url))

    def base_url(self, operation: Operation) -> str:
        if not self._base_url:
            if not is_url(operation.base_url):
                raise ToolError(f"The description of {self.name} names no server. It needs Api(..., base_url=...).")
            return operation.base_url
        given = self._base_url.rstrip("/")
        only_a_host = given.count("/") == 2
        return given + operation.base_url if only_a_host and operation.base_url.startswith("/") else given

    async def send(
        self, operation: Operation, args: Mapping[str, Any], user: str | None, key: str, safe: bool
    ) -> tuple[Response, frozenset[str]]:
        """The response, and the secrets that must be taken out of it before anything else sees it."""
        once = {("header", operation.idempotency_header): key} if operation.idempotency_header else {}
        base_url, secrets = self.base_url(operation), self.credentials.secrets
        added = await self.credentials.authorize(operation.security, base_url, user, self.post_for_token)

        async def attempt() -> Response:
            request = build_request(operation, args, base_url, once | added.values)
            return await self.network.send(request, safe=safe, secrets=secrets(added))

        response = await attempt()
        if response.status == 401 and not response.redirected and await added.renew():
            response = await attempt()
        hidden = secrets(added)
        if response.status == 401 and not response.redirected:
            self.credentials.forget(added)
        return response, hidden

    async def post_for_token(self, url: str, headers: Mapping[str, str], body: bytes) -> tuple[int, bytes]:
        try:
            response = await self.network.send_once(Request("POST", http_url(url, "The token URL"), headers, body))
        except (ToolError, UsageError) as error:  # the call itself was not sent, so its outcome is known
            raise ToolError(f"No OAuth token, so the request was not sent. {error.message}") from None
        return response.status, response.body or b""
