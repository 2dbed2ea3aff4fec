"""A response may hold a credential that its own request did not."""

from aiohttp import web

from longrein import Agent
from longrein.apis import Api
from longrein.testing import Scripted, call
from tests.apis.serving import described, result_of, saved, serving

SCHEMES = {"a": {"type": "http", "scheme": "bearer"}, "b": {"type": "apiKey", "in": "query", "name": "key"}}


def source(folder, url):
    description = described(url, security=[{"a": []}], top={"components": {"securitySchemes": SCHEMES}})
    description["paths"]["/status"] = {"get": {"operationId": "status"}}
    return saved(folder, description)


async def test_every_given_credential_is_hidden_from_the_first_call(tmp_path):
    async with serving(["first-key", "second-key"]) as server:
        for tool in "op", "status":
            api = Api(source(tmp_path, server.url), auth={"a": "first-key", "b": "second-key"})
            assert (await result_of(api, tool)).text == '["[redacted]","[redacted]"]'


async def test_one_from_the_environment_is_hidden_where_none_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("LONGREIN_AUTH_SHOP", "the-key")
    async with serving(["the-key"]) as server:
        assert (await result_of(Api(source(tmp_path, server.url), name="shop"), "status")).text == '["[redacted]"]'


async def test_a_user_sees_no_token_of_another_and_cannot_hide_a_word_from_them(tmp_path):
    tokens = {"u1": "token-of-user-one", "u2": "refund", "u3": "token-of-user-three"}
    async with serving(["token-of-user-one", "refund"]) as server:
        api = Api(source(tmp_path, server.url), auth=tokens.get)
        for user in tokens:
            async with Agent(Scripted(call("op"), "Done."), tools=[api]) as agent:
                result = await agent.run("Go.", user=user)
    assert result.messages[-2].text == '["[redacted]","refund"]'


async def test_a_rejected_token_hides_nothing_from_other_users(tmp_path):
    tokens, read = {"u1": "ann@example.com", "u2": "token-of-user-two"}, []
    async with serving() as server:
        server.reply = lambda _: web.json_response("ann@example.com", status=200 if read else 401)
        api = Api(source(tmp_path, server.url), auth=tokens.get)
        for user in tokens:
            async with Agent(Scripted(call("op"), "Done."), tools=[api]) as agent:
                read.append((await agent.run("Go.", user=user)).messages[-2].text)
    assert read == ['Error: HTTP 401 Unauthorized\n"[redacted]"', '"ann@example.com"']


async def test_a_redirect_takes_no_other_credential_elsewhere(tmp_path):
    async with serving({}) as other, serving() as server:
        server.reply = web.Response(status=302, headers={"Location": f"{other.url}/?key=the-key"})
        result = await result_of(Api(source(tmp_path, server.url), auth="the-key"), "status")
    assert "key=[redacted]" in result.text
    assert not other.seen
