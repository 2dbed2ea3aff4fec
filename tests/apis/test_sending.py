"""Retries, redirects, the guard against private addresses, and what the model reads of a response."""

import asyncio
import json
import socket
import sys
import uuid
from ipaddress import ip_address
from urllib.parse import quote

import pytest
from aiohttp import web

from longrein.apis import Api, Key, OAuth, apis, network
from longrein.errors import UsageError
from tests.apis.serving import described, result_of, saved, serving

SECRET = "s3cr3t/k+y=0123456789"
KEY = Key(SECRET, header="X-Key")


@pytest.fixture(autouse=True)
def no_waiting_and_no_proxy(monkeypatch):
    monkeypatch.setattr(network, "FIRST_DELAY", 0)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def ask(tmp_path):
    async def ask(reply, method="get", args=None, **options):
        async with serving(reply) as server:
            api = Api(saved(tmp_path, described(server.url, method=method)), writes="allow", **options)
            return await result_of(api, **args or {}), server.seen

    return ask


def drop(request):
    request.transport.abort()


def moved(to, status=302):
    return web.Response(status=status, headers={"Location": to})


@pytest.mark.parametrize("reply", [drop, lambda _: web.Response(status=503)])
@pytest.mark.parametrize(("method", "tries"), [("get", 3), ("post", 1), ("put", 1), ("delete", 1)])
async def test_only_safe_requests_retry(ask, reply, method, tries):
    result, seen = await ask(reply, method)
    assert (len(seen), result.outcome) == (tries, "unknown" if reply is drop and tries == 1 else "error")


@pytest.mark.parametrize(("method", "outcome"), [("get", "error"), ("post", "unknown")])
async def test_a_timeout(ask, method, outcome):
    result, _ = await ask(lambda _: asyncio.Event().wait(), method, timeout=0.2, auth=Key(SECRET, query="key"))
    assert result.outcome == outcome
    assert "did not answer" in result.text
    assert "s3cr3t" not in result.text


@pytest.mark.parametrize("status", [302, 504])
async def test_an_answer_that_leaves_a_write_in_doubt(ask, status):
    result, seen = await ask(lambda _: moved("/login", status), "post")
    assert (result.outcome, len(seen)) == ("unknown", 1)


def keyed(folder, url, **options):
    header = {"name": "Idempotency-Key", "in": "header", "required": True}
    form = {"required": True, "content": {"multipart/form-data": {"schema": {"properties": {"note": {}}}}}}
    return Api(saved(folder, described(url, method="post", parameters=[header], requestBody=form)), **options)


@pytest.mark.parametrize(("status", "outcome"), [(201, "ok"), (409, "unknown")])
async def test_a_write_with_an_idempotency_key_is_sent_again_with_that_key(status, outcome, tmp_path):
    async with serving() as server:
        server.reply = lambda request: web.Response(status=status) if server.seen[1:] else drop(request)
        api = keyed(tmp_path, server.url, writes="allow")
        assert (await result_of(api, note="a")).outcome == outcome
        await result_of(api, note="a")
    first, again, other = (uuid.UUID(seen.headers["Idempotency-Key"]) for seen in server.seen)
    assert first == again != other
    assert server.seen[0].body == server.seen[1].body


def test_an_idempotency_key_is_no_argument_and_does_not_make_a_write_a_read(tmp_path):
    [tool] = keyed(tmp_path, "https://a.example").known_tools()
    assert (tool.parameters["properties"], tool.idempotent, tool.approval) == ({"note": {}}, True, True)
    assert not keyed(tmp_path, "https://a.example", writes="deny").known_tools()


async def test_an_http_error_is_a_result(ask):
    result, seen = await ask(
        lambda _: web.json_response({"why": "slow down"}, status=429, headers={"Retry-After": "90"})
    )
    assert result.text == 'Error: HTTP 429 Too Many Requests\nRetry-After: 90\n{"why":"slow down"}'
    assert len(seen) == 1


async def test_a_redirect_keeps_credentials_only_at_home(ask):
    async with serving("there") as other:
        result, seen = await ask(lambda r: moved("/next" if r.path == "/things" else other.url), auth=KEY)
        assert (result.text, [each.headers["X-Key"] for each in seen]) == ('"there"', [SECRET] * 2)
        assert "X-Key" not in other.seen.pop().headers
        copied, _ = await ask(lambda r: moved(other.url + r.raw_path), auth=Key(SECRET, query="key"))
        written, _ = await ask(lambda _: moved(other.url, 307), "post", auth=Key(SECRET, body="key"))
    assert other.seen == []
    assert "key=[redacted]" in copied.text
    assert "not followed" in written.text


async def test_a_write_is_not_called_failed_because_of_the_page_after_it(ask):
    result, _ = await ask(lambda r: moved("/gone", 303) if r.method == "POST" else web.Response(status=404), "post")
    assert (result.outcome, result.text.splitlines()[0]) == ("ok", "HTTP 303 See Other")


@pytest.mark.parametrize(
    "echo",
    [
        json.dumps({"key": SECRET}),
        '{"key": "%s"}' % "".join(f"\\u{ord(char):04x}" for char in SECRET),  # noqa: UP031
        json.dumps({"inner": json.dumps(SECRET).replace("/", "\\/")}),
        f"<a href='?key={quote(SECRET)}'>",
        quote(SECRET, safe="").lower(),
        json.dumps({"long": "x" * 14_985 + SECRET + "x" * 9000}),  # across the cut
    ],
    ids=range(6),
)
async def test_an_echoed_credential_is_scrubbed(ask, echo):
    result, _ = await ask(lambda _: web.Response(text=echo, status=400, headers={"Link": f"<?k={SECRET}>"}), auth=KEY)
    assert "s3cr" not in result.text
    assert result.text.startswith("Error: HTTP 400 Bad Request\nLink: <?k=[redacted]>\n")


async def test_the_password_of_a_description_goes_no_further():
    async with serving(described("/")) as server:
        source = server.url.replace("//", "//me:hunter2@") + "/api.json?key=hunter2"
        await result_of(Api(source))
        await result_of(Api(source, auth="token"))
        assert [seen.headers.get("Authorization") for seen in server.seen[1::2]] == [None, "Bearer token"]
        server.reply = described("/", parameters=[{"$ref": "#/lost"}, {"$ref": "other.json"}])
        with pytest.raises(UsageError, match="leads nowhere") as raised:
            await Api(source).list_tools()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("length", "end"), [(3000, '>; rel="next"\nok'), (8000, "characters.]\nok")])
async def test_a_long_link_is_whole_or_marked_as_cut(ask, length, end):
    link = f'<?c={"c" * length}>; rel="next"'
    result, _ = await ask(lambda _: web.Response(text="ok", headers={"Link": link}), max_chars=8000)
    assert result.text.endswith(end)


PAGE = {
    "items": [{"id": n, "about": {"name": f"n{n}", "text": "x" * 300}} for n in range(500)],
    "next": "/p?" + "c" * 900,
}


async def test_json_is_compact_and_numbers_keep_their_digits(ask):
    result, _ = await ask(lambda _: web.Response(text='{\n "a": [1.10, 12345678901234567890123],\n "b": "\\u00e9"}'))
    assert result.text == '{"a":[1.10,12345678901234567890123],"b":"é"}'


async def test_large_json_stays_json_and_keeps_its_paging(ask):
    result, _ = await ask(lambda _: web.json_response(PAGE, headers={"Link": '</2>; rel="next"'}), max_chars=4000)
    link, text, note = result.text.splitlines()
    assert len(result.text) <= 4000
    assert (link, json.loads(text)["next"]) == ('Link: </2>; rel="next"', PAGE["next"])
    assert json.loads(text)["items"][0] == PAGE["items"][0]
    assert "select_fields" in note


@pytest.mark.parametrize(
    ("select", "items"),
    [
        (["items.id"], [{"id": n} for n in range(500)]),
        (["items[7:9].about.name", "items[8].id"], [{"about": {"name": "n7"}}, {"id": 8, "about": {"name": "n8"}}]),
        (["$.items[-1].id"], [{"id": 499}]),
    ],
)
async def test_the_model_selects_fields(ask, select, items):
    result, seen = await ask(PAGE, args={"select_fields": select})
    assert json.loads(result.text) == {"items": items, "next": PAGE["next"]}
    assert seen[0].target == "/things"


@pytest.mark.parametrize(
    ("reply", "args", "text"),
    [
        ({"a": 1}, {"select_fields": ["b"]}, '{"a":1}\n[Not in the response: b]'),
        (lambda _: web.Response(body=b"\x89PNG", content_type="image/png"), {}, "[4 bytes of image/png]"),
        (lambda _: web.Response(body=b"\xe9", content_type="text/plain", charset="latin-1"), {}, "é"),
        (lambda _: web.Response(status=204), {}, "HTTP 204 No Content"),
        (lambda _: web.Response(text="[" * 5000), {}, "[" * 5000),
    ],
    ids=range(5),
)
async def test_other_bodies(ask, reply, args, text):
    assert (await ask(reply, args=args))[0].text == text


async def test_an_endless_body_is_left_unread(ask):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"x" * 2**20)

    assert "over the limit of 32 MiB" in (await ask(endless))[0].text


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.1",
        "127.0.0.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_addresses_that_are_not_public(address):
    """Nothing is sent."""
    assert not network.is_public(address)
    assert network.is_public("93.184.215.14")


@pytest.fixture
async def world(monkeypatch):
    """Two loopback servers, of which the one on 127.0.0.2 passes for public, and the only names that resolve."""
    if sys.platform != "linux":
        pytest.skip("needs a second loopback address")
    names = {"public.test": "127.0.0.2", "inside.test": "127.0.0.1", "127.0.0.1": "127.0.0.1", "127.0.0.2": "127.0.0.2"}

    def resolve(host, port, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (names[host], port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(network, "is_public", lambda address: str(ip_address(address)) == "127.0.0.2")
    async with serving(host="127.0.0.2") as public, serving("inside") as private:
        yield public, private, names


@pytest.mark.parametrize("host", ["127.0.0.1", "inside.test"])
async def test_a_public_description_cannot_aim_at_a_private_address(world, host):
    public, private, _ = world
    public.reply = described(inside := f"http://{host}:{private.port}")
    assert "allow_private=True" in (await result_of(Api(public.url))).text
    assert private.seen == []
    assert (await result_of(Api(public.url, allow_private=True))).text == '"inside"'
    assert (await result_of(Api(public.url, base_url=inside))).text == '"inside"'


async def test_nor_by_changing_what_its_name_means(world):
    public, private, names = world
    public.reply = described(f"http://public.test:{private.port}")
    await (api := Api(f"http://public.test:{public.port}")).list_tools()
    names["public.test"] = "127.0.0.1"
    assert "private address" in (await result_of(api)).text
    assert private.seen == []


async def test_nor_through_a_redirect_or_a_reference(world, tmp_path):
    public, private, _ = world
    referring = described(public.url, parameters=[{"$ref": f"{private.url}/parameter.json"}])
    for public.reply in lambda _: moved(private.url), referring:
        with pytest.raises(UsageError, match="private address"):
            await apis(public.url).list_tools()
    public.reply = lambda _: moved(private.url)
    assert "private address" in (await result_of(Api(saved(tmp_path, described(public.url))))).text
    assert private.seen == []


async def test_nor_through_a_token_request(world):
    public, private, _ = world
    public.reply = described(public.url)
    result = await result_of(Api(public.url, auth=OAuth("client", "secret-of-the-client", token_url=private.url)))
    assert "private address" in result.text
    assert private.seen == []


async def test_the_proxy_of_the_environment_is_used_and_is_no_way_inside(world, monkeypatch):
    public, private, _ = world
    monkeypatch.setenv("http_proxy", public.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    public.reply = described(f"http://inside.test:{private.port}")
    assert "private address" in (await result_of(Api("http://public.test/api"))).text
    assert [seen.headers["Host"] for seen in public.seen] == ["public.test"]
