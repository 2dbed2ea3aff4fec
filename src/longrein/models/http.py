"""What the models behind an HTTP API share: settings, keys, retries, and adapting to what a server rejects."""

import asyncio
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, TypedDict, TypeVar, Unpack

import msgspec
from yarl import URL

from longrein._connections import Pool, http_url
from longrein.errors import AuthError, BadRequestError, ModelError, UsageError, refuse_unknown
from longrein.messages import AssistantMessage, ToolSpec
from longrein.models.base import Listener, ModelInfo, Request
from longrein.models.endpoint import Endpoint, Key
from longrein.models.providers import COMPATIBLE, OPENAI, Provider
from longrein.models.reader import Reader
from longrein.models.retry import delay_after
from longrein.models.writer import Item, Writer, encode

log = logging.getLogger("longrein.models")

T = TypeVar("T")

STREAM_PATIENCE = 300.0
WHOLE_REPLY_PATIENCE = 600.0  # nothing at all arrives until the model is done
_MOST_CACHED = 64
_SHAPING = ("temperature", "top_p", "max_tokens", "stop", "seed", "reasoning", "native_output")
_NO_PARAMETERS: Item = {"type": "object", "properties": {}}  # the least that every provider accepts

#: A server's way to say that it never takes something, as against not in this request.
UNSUPPORTED = (
    r"unsupported|not support|unknown|unrecognized|unexpected|unavailable|not (be )?(permitted|allowed)|extra.forbidden"
)
SCHEMA_REJECTED = r"response.format|json.schema|json mode|output_config\.format|output.format|text\.format|grammar"


class Settings(TypedDict, total=False):
    """The keyword arguments of every HTTP model. One left out, or None, keeps its default."""

    #: A key, or a function that returns one for each request.
    api_key: Key | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    #: An effort such as "low" or "high". Anthropic also takes a budget in tokens.
    reasoning: str | int | None
    #: Fields for the request's body. Objects merge with ours, "tools" add to ours, and None removes a field.
    extra: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    #: Always or never stream. By default a reply is streamed when someone is listening.
    stream: bool | None
    #: The longest silence, in seconds.
    timeout: float | None
    retries: int | None
    #: False never sends the output schema as a constraint, so only the instructions describe it.
    native_output: bool | None


class HttpModel(ABC):
    protocol: ClassVar[str]
    path: ClassVar[str]
    #: Its own provider first, then the others that speak its protocol.
    providers: ClassVar[tuple[Provider, ...]] = (OPENAI, *COMPATIBLE.values())
    #: Where an API key goes. A token, from a function or from this variable, always goes in `authorization`.
    key_header: ClassVar[str] = "authorization"
    token_variable: ClassVar[str] = ""
    #: The settings that go into the body as they are, and their names there.
    field_names: ClassVar[Mapping[str, str]]
    #: The `tool_choice` that forbids calls.
    no_calls: ClassVar[Any] = "none"
    reader: ClassVar[type[Reader]]
    writer: ClassVar[type[Writer]]
    #: What a request can do without, and how a server words its complaint about each.
    concessions: ClassVar[Mapping[str, str]]
    #: Its replies may be too long to wait for whole.
    _must_stream = False

    def __init__(self, model: str, *, base_url: str | None = None, **settings: Unpack[Settings]) -> None:
        self._check(model, settings)
        stop = settings.get("stop")
        settings["stop"] = None if not stop else [stop] if isinstance(stop, str) else list(stop)
        address = (base_url or self.providers[0].address).rstrip("/")
        base = http_url(address, "base_url")
        owners = [provider for provider in self.providers if self._owns(provider, address)]
        # OPENAI_BASE_URL may point at a provider that also has a variable of its own.
        provider = next((owner for owner in reversed(owners) if owner.key), owners[-1] if owners else None)
        key = settings.get("api_key")
        if key is None and provider:
            key = provider.key
        hosted = provider and base.scheme == "https" and address == (provider.default_address or address)
        self._missing_key = provider if hosted and not key and not settings.get("headers") else None

        self.info = ModelInfo((provider or self.providers[0]).name, model)
        self._settings: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        self._extra = self._settings.get("extra") or {}
        self._host = base.host or ""
        self._origin = f"{self.protocol}:{base.host_port_subcomponent}"
        self._retries = self._settings.get("retries", 3)
        self._fields = self._own_fields()
        self._conceded = frozenset(["schema"] if settings.get("native_output") is False else [])
        self._cache: dict[int, tuple[object, Any]] = {}
        self._endpoint = Endpoint(
            self._url(base),
            provider.name if provider else self._host,
            key,
            "authorization" if callable(key) or key == os.environ.get(self.token_variable) else self.key_header,
            {**self._own_headers(), **self._settings.get("headers", {})},
        )
        shaping = {name: value for name, value in self._settings.items() if name in _SHAPING}
        try:
            self.info = self.info.varied_by(self.protocol, shaping, {**self._extra})
        except TypeError as error:
            raise UsageError(f"Settings must be JSON values, and extra a JSON object: {error}") from None
        self.info = self.info.replace(route=self._endpoint.route())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.info.name!r}, host={self._host!r})"

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        if provider := self._missing_key:
            variables = " or ".join(provider.key_variables)
            raise AuthError(f"There is no API key. Set {variables}, or pass api_key=.", provider=provider.name)
        failures = 0
        while True:
            try:
                return await self._attempt(request, listener)
            except ModelError as error:
                failures += 1
                if failures > self._retries or (delay := delay_after(error, failures)) is None:
                    raise
                log.info("Retrying in %.1f s: %s", delay, error)
                listener.retry(error, failures, delay)
            await asyncio.sleep(delay)
            await listener.ready()

    async def aclose(self) -> None:
        await Pool.leave(self._endpoint)

    def _attempt(self, request: Request, listener: Listener) -> Awaitable[AssistantMessage]:
        return self._ask(request, self.reader(request, listener, self.info.name, self._origin))

    async def _ask(self, request: Request, reader: Reader) -> AssistantMessage:
        """Sends the request, and again without anything optional that the server names in a rejection."""
        stream = self._settings.get("stream", request.stream or self._must_stream)
        patience = self._settings.get("timeout", STREAM_PATIENCE if stream else WHOLE_REPLY_PATIENCE)
        writer: Writer = request.memo.get(self) or self.writer(self._origin, self._conceded)
        body = self._encode(request, writer, stream)
        lasting: set[str] = set()
        while True:
            try:
                reply = await self._endpoint.exchange(body, reader, patience)
                break
            except BadRequestError as error:
                complaint = error.message.lower()
                named = {name for name, words in self._concessions(request).items() if re.search(words, complaint)}
                writer = self.writer(self._origin, writer.concessions | named)
                rejected, body = body, self._encode(request, writer, stream)
                if error.status is None or body == rejected:  # with no status, part of a reply may have been heard
                    raise
                log.info("Asking again with a concession (%s): %s", ", ".join(sorted(named)), error)
                if re.search(UNSUPPORTED, complaint) and "invalid schema" not in complaint:
                    lasting |= named
        request.memo[self] = writer
        if lasting:
            self._conceded |= lasting
        return reply

    def _encode(self, request: Request, writer: Writer, stream: bool) -> bytes:
        body = {"model": self.info.name, **self._fields}
        if stream:
            body["stream"] = True
        if request.tools:
            body["tools"] = self._cached(request.tools, self._encode_tools)
            if request.final:
                body["tool_choice"] = self.no_calls
        self._complete(body, request, writer)
        if extra := self._extra:
            own_tools = body.get("tools", [])
            body = _merged(body, extra)
            if extra.get("tools") and request.tools:
                body["tools"] = [*own_tools, *extra["tools"]]
            if "tools" not in body:  # servers reject these without tools
                body = _merged(body, {"tool_choice": None, "parallel_tool_calls": None})
        return encode(body)

    def _encode_tools(self, tools: tuple[ToolSpec, ...]) -> list[msgspec.Raw]:
        return [msgspec.Raw(encode(self._tool(tool, _NO_PARAMETERS | tool.parameters))) for tool in tools]

    def _cached(self, source: T, build: Callable[[T], Any]) -> Any:
        """`build(source)`, once for each object. The cache holds the object, so that its id stays its own."""
        entry = self._cache.get(id(source))
        if entry is None:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            entry = self._cache[id(source)] = (source, build(source))
        return entry[1]

    def _schema(self, request: Request, writer: Writer, rewrite: Callable[[dict[str, Any]], Any]) -> Any:
        """The output schema in the provider's form, if this request should be bound to it."""
        if request.output is None or "schema" in writer.concessions:
            return None
        if request.tools and not request.final and not self._calls_despite_schema():
            return None
        return self._cached(request.output, rewrite)

    def _calls_despite_schema(self) -> bool:
        """Servers such as vLLM turn the schema into a grammar that leaves no way to call a tool."""
        return self._is_openai()

    def _is_openai(self) -> bool:
        return self._host.endswith((".openai.com", ".openai.azure.com"))

    def _owns(self, provider: Provider, address: str) -> bool:
        return address.removesuffix("/v1") == provider.address.removesuffix("/v1")

    def _url(self, base: URL) -> URL:
        return (base / self.path).with_query(base.query)

    def _own_headers(self) -> dict[str, str]:
        return {}

    def _concessions(self, request: Request) -> Mapping[str, str]:
        return self.concessions

    def _own_fields(self) -> Item:
        """The settings as fields of the body."""
        return {field: self._settings[name] for name, field in self.field_names.items() if name in self._settings}

    def _check(self, model: str, settings: Settings) -> None:
        if not isinstance(model, str) or not model.strip():
            raise UsageError("The first argument is the model's name.")
        refuse_unknown("A model", settings, Settings.__annotations__)
        for name in ("stop", "seed"):
            if settings.get(name) is not None and name not in self.field_names:
                raise UsageError(f"{type(self).__name__} has no {name}=, because its API has none.")
        timeout = settings.get("timeout")
        if (settings.get("retries") or 0) < 0 or (timeout is not None and not timeout > 0):
            raise UsageError("timeout must be above 0, and retries at least 0.")
        if isinstance(settings.get("reasoning"), bool):
            raise UsageError('reasoning is an effort, such as "low", "high" or "none".')

    @abstractmethod
    def _tool(self, tool: ToolSpec, parameters: dict[str, Any]) -> Item: ...

    @abstractmethod
    def _complete(self, body: Item, request: Request, writer: Writer) -> None:
        """Adds the conversation and the output schema to the body."""


def _merged(body: Item, extra: Mapping[str, Any]) -> Item:
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(ours := merged.get(name), dict):
            merged[name] = _merged(ours, value)
        else:
            merged[name] = value
    return merged
