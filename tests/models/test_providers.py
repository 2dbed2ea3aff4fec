import subprocess
import sys

import pytest

from longrein.errors import AuthError, UsageError
from longrein.models import Anthropic, AzureOpenAI, Fallback, OpenAIChat, OpenAIResponses, ReAct, resolve
from tests.models.support import Heard, ask, assert_official, every_protocol
from tests.servers import Server, answering, failure


@pytest.mark.parametrize(
    ("name", "kind", "provider", "model"),
    [
        ("openai:ft:gpt:1", OpenAIChat, "openai", "ft:gpt:1"),
        ("openai-responses:m", OpenAIResponses, "openai", "m"),
        ("anthropic:m", Anthropic, "anthropic", "m"),
        ("ollama:qwen3:8b", OpenAIChat, "ollama", "qwen3:8b"),
        ("groq:a/b", OpenAIChat, "groq", "a/b"),
    ],
)
def test_names(name, kind, provider, model):
    resolved = resolve(name)
    assert (type(resolved), resolved.info.provider, resolved.info.name) == (kind, provider, model)
    assert resolve(resolved) is resolved


def test_a_function_is_a_model():
    assert not resolve(lambda messages: "Hi").info.native_tools


@pytest.mark.parametrize("model", ["gpt", "openai:", "nobody:m", "azure:no-endpoint", None, OpenAIChat])
def test_what_is_not_a_model(model):
    with pytest.raises(UsageError):
        resolve(model)


@pytest.mark.parametrize(
    ("model", "base_url"), [("openai:m", "localhost:80"), ("local", "http://x"), (str, "http://x")]
)
def test_a_wrong_base_url(model, base_url):
    with pytest.raises(UsageError):
        resolve(model, base_url=base_url)


def test_importing_loads_no_http_client():
    subprocess.run(
        [sys.executable, "-c", "import sys, longrein.models; assert 'aiohttp' not in sys.modules"], check=True
    )


@pytest.mark.parametrize(
    ("name", "address", "key", "header", "path"),
    [
        ("openai:m", "OPENAI_BASE_URL", "OPENAI_API_KEY", "authorization", "/chat/completions"),
        ("openai-responses:m", "OPENAI_BASE_URL", "OPENAI_API_KEY", "authorization", "/responses"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "x-api-key", "/v1/messages"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "authorization", "/v1/messages"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "api-key", "/openai/v1/chat/completions"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_AD_TOKEN", "authorization", "/openai/v1/chat/completions"),
        ("ollama:m", "OLLAMA_BASE_URL", "OLLAMA_API_KEY", "authorization", "/chat/completions"),
    ],
)
async def test_a_key_from_the_environment_goes_only_to_its_address(name, address, key, header, path, monkeypatch):
    async with Server(answering("ok")) as own, Server(answering("ok")) as other:
        monkeypatch.setenv(key, "the-key\n")
        await ask(resolve(name, base_url=other.url))
        monkeypatch.setenv(address, own.url + "/")
        for base_url in (None, own.url, other.url):
            await ask(resolve(name, base_url=base_url))
    expected = "Bearer the-key" if header == "authorization" else "the-key"
    assert [(request.path, request.headers[header]) for request in own.requests] == [(path, expected)] * 2
    assert not any("the-key" in str(request.headers) for request in other.requests)


async def test_a_missing_key_is_named_before_anything_is_sent(monkeypatch):
    async with Server(answering("ok")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)  # so that no mistake here can leave the machine
        monkeypatch.setenv("OPENAI_API_KEY", "for another provider")
        with pytest.raises(AuthError, match="GROQ_API_KEY"):
            await ask(resolve("groq:m"))


async def test_headers_and_a_query_in_the_base_url():
    async with Server(answering("ok")) as server:
        await ask(Anthropic("m", base_url=f"{server.url}/x/v1?team=a", headers={"Anthropic-Version": "mine"}))
    [request] = server.requests
    assert (request.path, request.headers.getall("anthropic-version")) == ("/x/v1/messages?team=a", ["mine"])


async def test_azure_with_a_version_and_a_token_provider():
    tokens = iter(["one", "two"])
    async with Server(answering("ok")) as server:
        model = AzureOpenAI(
            "my gpt", endpoint=server.url, api_version="2024-10-21", token_provider=lambda: next(tokens), max_tokens=9
        )
        await ask(model)
        await ask(model)
        with pytest.raises(AuthError, match="token provider"):
            await ask(model)
    assert server.requests[0].path == "/openai/deployments/my%20gpt/chat/completions?api-version=2024-10-21"
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer one", "Bearer two"]
    assert server.body["max_completion_tokens"] == 9
    assert_official(OpenAIChat, server.body)


@every_protocol
def test_models_that_would_reply_differently_have_different_infos(kind):
    variants = [
        {},
        {"temperature": 0},
        {"temperature": 1},
        {"max_tokens": 9},
        {"reasoning": "low"},
        {"native_output": False},
        {"extra": {"top_k": 3}},
        {"extra": {"store": None}},
        {"headers": {"x-route": "other"}},
        {"headers": {"x-portkey-provider": "groq"}},
        {"extra": {"logit_bias": {50256: -100}}},
        {"base_url": "http://127.0.0.1:2"},
        {"base_url": "http://127.0.0.1:1?team=a"},
    ]
    models = [kind("m", **{"base_url": "http://127.0.0.1:1", **settings}) for settings in variants]
    models += [*map(ReAct, models), *(Fallback(models[0], model) for model in models)]
    assert len({model.info for model in models}) == len(models)


@every_protocol
def test_credentials_and_delivery_leave_the_info_alone(kind):
    plain = kind("m", base_url="http://127.0.0.1:1", extra={"a": 1, "b": 2})
    settings = {"api_key": "k", "headers": {"Cookie": "c"}, "stream": True, "timeout": 1, "retries": 0, "top_p": None}
    assert kind("m", base_url="http://127.0.0.1:1?key=k", extra={"b": 2, "a": 1}, **settings).info == plain.info
    assert kind("m", base_url="http://127.0.0.1:2", extra={"a": 1, "b": 2}).info.variant == plain.info.variant


async def test_react_passes_on_which_model_serves():
    heard, served = Heard(), []
    heard.served_by = served.append
    async with Server(failure(503, "down"), answering("ok")) as server:
        first, second = (OpenAIChat(name, base_url=server.url, retries=0) for name in "ab")
        await ask(ReAct(Fallback(first, second)), heard=heard)
    assert served == [ReAct(first).info, ReAct(second).info]
