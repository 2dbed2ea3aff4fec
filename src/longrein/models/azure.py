"""Chat Completions on Azure OpenAI."""

import os
import re
from collections.abc import Awaitable, Callable
from typing import Unpack

from yarl import URL

from longrein.errors import UsageError
from longrein.models.chat import OpenAIChat
from longrein.models.http import Settings
from longrein.models.providers import AZURE, Provider

_AZURE_ADDRESS = re.compile(r"https://[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)(/.*)?")


class AzureOpenAI(OpenAIChat):
    """A deployment on Azure. Without an `api_version`, it uses the v1 API, which needs none.

    `token_provider` returns a Microsoft Entra token for each request, in place of `api_key`.
    """

    providers = (AZURE,)
    key_header, token_variable = "api-key", "AZURE_OPENAI_AD_TOKEN"

    def __init__(
        self,
        deployment: str,
        *,
        endpoint: str | None = None,
        api_version: str | None = None,
        token_provider: Callable[[], str | Awaitable[str]] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if not (endpoint or AZURE.address):
            raise UsageError(f"AzureOpenAI needs an endpoint. Set {AZURE.address_variable}, or pass endpoint=.")
        if token_provider:
            if settings.get("api_key"):
                raise UsageError("Give AzureOpenAI either api_key or token_provider, not both.")
            settings["api_key"] = token_provider
        self._api_version = api_version or os.environ.get("OPENAI_API_VERSION") or "v1"
        super().__init__(deployment, base_url=endpoint, **settings)

    def _owns(self, provider: Provider, address: str) -> bool:
        if provider.address:
            return _resource(address) == _resource(provider.address)
        return bool(_AZURE_ADDRESS.fullmatch(address))

    def _url(self, base: URL) -> URL:
        root = base.with_path(_resource(base.path)) / "openai"
        if self._api_version == "v1":
            return root / "v1" / self.path
        if self._api_version == "preview":
            return (root / "v1" / self.path).with_query({"api-version": "preview"})
        return (root / "deployments" / self.info.name / self.path).with_query({"api-version": self._api_version})

    def _is_openai(self) -> bool:
        return True


def _resource(address: str) -> str:
    return address.rstrip("/").removesuffix("/v1").removesuffix("/openai")
