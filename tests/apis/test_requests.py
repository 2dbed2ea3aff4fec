"""What goes on the wire. The expected forms are those of the OpenAPI specification's table of styles."""

import email
import json
import runpy
from pathlib import Path

import pytest
from fastapi import FastAPI

from longrein.apis import Api
from longrein.errors import ToolError
from longrein.messages import ToolCall
from tests.apis.serving import described, result_of, running, saved, serving

ROOT = Path(__file__).parents[2]
LIST, OBJECT = ["a", "b c"], {"R": 1, "G": True}


@pytest.fixture
async def send(tmp_path):
    """Gives the request that arrived, or the error that the model got instead."""
    async with serving({}) as server:

        async def send(args, path="/things", method="post", **operation):
            api = Api(saved(tmp_path, described(f"{server.url}/v1", path, method, **operation)), writes="allow")
            result = await result_of(api, **args)
            return server.seen[0] if server.seen else result.text

        yield send


def parameter(place, name="x", **more):
    return [{"name": name, "in": place, "schema": {}, **more}]


def body(media_type, schema, **more):
    return {"required": True, "content": {media_type: {"schema": schema, **more}}}


def fields(*names, **schemas):
    return {"type": "object", "properties": {name: {} for name in names} | schemas}


@pytest.mark.parametrize(
    ("style", "explode", "value", "expected"),
    [
        ("simple", False, LIST, "a,b%20c"),
        ("simple", False, OBJECT, "R,1,G,true"),
        ("simple", True, OBJECT, "R=1,G=true"),
        ("label", False, LIST, ".a,b%20c"),
        ("label", True, LIST, ".a.b%20c"),
        ("label", True, OBJECT, ".R=1.G=true"),
        ("matrix", False, "", ";x"),
        ("matrix", False, LIST, ";x=a,b%20c"),
        ("matrix", True, LIST, ";x=a;x=b%20c"),
        ("matrix", True, OBJECT, ";R=1;G=true"),
        ("simple", False, "a?c#d@e%é", "a%3Fc%23d%40e%25%C3%A9"),
        ("simple", False, "{x}", "%7Bx%7D"),
    ],
)
async def test_path_styles(send, style, explode, value, expected):
    seen = await send({"x": value}, "/things/{x}/end", parameters=parameter("path", style=style, explode=explode))
    assert seen.target == f"/v1/things/{expected}/end"


@pytest.mark.parametrize(
    ("settings", "value", "expected"),
    [
        ({}, LIST, "x=a&x=b%20c"),
        ({}, OBJECT, "R=1&G=true"),
        ({}, "a&b=c+d#", "x=a%26b%3Dc%2Bd%23"),
        ({}, "", "x="),
        ({}, 0, "x=0"),
        ({}, False, "x=false"),
        ({}, 1e-7, "x=0.0000001"),
        ({"explode": False}, ["a,b", "c"], "x=a%2Cb,c"),
        ({"explode": False}, OBJECT, "x=R,1,G,true"),
        ({"style": "spaceDelimited"}, ["a", "b"], "x=a%20b"),
        ({"style": "pipeDelimited"}, OBJECT, "x=R%7C1%7CG%7Ctrue"),
        ({"style": "deepObject"}, {"a": {"b": [7]}, "c": 1}, "x%5Ba%5D%5Bb%5D%5B0%5D=7&x%5Bc%5D=1"),
        ({"allowReserved": True}, "a/b:c&d#", "x=a/b:c%26d%23"),
        ({"content": {"application/json": {"schema": {}}}}, {"a": 1}, "x=%7B%22a%22%3A1%7D"),
    ],
)
async def test_query_styles(send, settings, value, expected):
    assert (await send({"x": value}, parameters=parameter("query", **settings))).target == f"/v1/things?{expected}"


async def test_headers_cookies_and_one_name_in_several_places(send):
    places = parameter("header", explode=True) + parameter("cookie") + parameter("query", "odd name[]")
    seen = await send({"x": OBJECT, "x_cookie": "a; b=c", "odd_name": 1}, parameters=places)
    assert (seen.headers["x"], seen.headers["Cookie"]) == ("R=1,G=true", "x=a%3B%20b%3Dc")
    assert (seen.target, seen.body, seen.headers.get("Content-Type")) == ("/v1/things?odd%20name%5B%5D=1", b"", None)


@pytest.mark.parametrize(
    "value", ["", ".", "..", "../admin", "a/../..", "..\\a", "%2e%2e", "..;", "a/b", "a\\b", "a%2fb", ["a", "b/c"]]
)
async def test_a_value_cannot_leave_its_segment(send, value):
    assert "Invalid arguments" in await send({"x": value}, "/things/{x}/end", parameters=parameter("path"))


async def test_a_value_cannot_reach_a_route_that_was_left_out():
    app = FastAPI()
    app.get("/users/{name}", operation_id="user")(lambda name: name)
    app.get("/users/{name}/keys", operation_id="keys")(lambda name: "private")
    async with running(app) as url:
        assert "cannot hold a slash" in (await result_of(Api(url, exclude="keys"), "user", name="al/keys")).text


@pytest.mark.parametrize(
    ("sign", "expected"),
    [
        ({"allowReserved": True}, "a/b"),
        ({"x-multi-segment": True}, "a/b"),
        ({"description": "The ID or URL-encoded path of the project"}, "a%2Fb"),
        ({"examples": {"one": {"value": "x/y"}}}, "a%2Fb"),
        ({"schema": {"examples": ["x/y"]}}, "a%2Fb"),
        ({"schema": {"pattern": "^a/[^/]+$"}}, "a%2Fb"),
        ({"schema": {"pattern": "[^/]+"}}, None),
        ({"examples": {"one": {"$ref": "#/x"}}}, None),
    ],
)
async def test_a_description_may_say_that_a_value_holds_slashes(send, sign, expected):
    assert "Invalid" in await send({"x": "a/.."}, "/{x}", parameters=parameter("path", **sign))
    seen = await send({"x": "a/b"}, "/{x}", parameters=parameter("path", **sign))
    assert seen.target == f"/v1/{expected}" if expected else "cannot hold a slash" in seen


async def test_an_operation_whose_schema_is_missing_is_not_sent(send):
    lost = body("application/json", fields(a={"$ref": "#/$defs/Lost"}))
    assert "'#/$defs/Lost' in its description leads nowhere" in await send({"a": 1}, requestBody=lost)


async def test_a_value_cannot_add_a_header(send):
    assert "line breaks" in await send({"x": "a\r\nX-Admin: yes"}, parameters=parameter("header"))


async def test_a_description_cannot_set_the_host_or_the_method(send):
    names = "X-HTTP-Method-Override", "X_HTTP_Method_Override", "X-Forwarded-Host", "X-Original-URL"
    places = [place for name in names for place in parameter("header", name)]
    seen = await send(dict.fromkeys(names, "DELETE"), method="get", parameters=places)
    assert not [name for name in seen.headers if name.startswith("X")]


@pytest.mark.parametrize(
    ("media_type", "schema", "args", "expected"),
    [
        ("application/json", fields("a", "b"), {"a": None, "b": [1.5]}, b'{"a":null,"b":[1.5]}'),
        ("application/json", fields("a"), {}, b"{}"),
        ("application/json", {"type": "string"}, {"body": "é"}, '"é"'.encode()),
        ("application/json", {"type": "boolean"}, {"body": False}, b"false"),
        ("application/merge-patch+json", {"type": "array"}, {"body": []}, b"[]"),
        ("text/plain", {"type": "string"}, {"body": "a\nb"}, b"a\nb"),
        (
            "application/x-www-form-urlencoded",
            fields("a", "b"),
            {"a": LIST, "b": {"c": 1}},
            b"a=a&a=b%20c&b=%7B%22c%22%3A1%7D",
        ),
    ],
)
async def test_bodies(send, media_type, schema, args, expected):
    seen = await send(args, requestBody=body(media_type, schema))
    assert (seen.headers["Content-Type"], seen.body) == (media_type, expected)


def test_a_discriminator_says_which_values_select_its_alternatives(tmp_path):
    pet = {
        "oneOf": [{"$ref": "#/Cat"}, {"$ref": "#/Dog"}],
        "discriminator": {"propertyName": "kind", "mapping": {"hound": "#/Dog"}},
    }
    top = {"Cat": fields("kind"), "Dog": fields("kind")}
    [tool] = Api(
        saved(tmp_path, described("http://a.test", "/", "post", top, requestBody=body("application/json", pet)))
    ).known_tools()
    options = tool.parameters["properties"]["body"]["anyOf"]
    assert [option["properties"]["kind"]["enum"] for option in options] == [["Cat"], ["hound"]]


async def test_a_form_field_has_its_own_style(send):
    form = body("application/x-www-form-urlencoded", fields("a"), encoding={"a": {"style": "deepObject"}})
    assert (await send({"a": {"b": "&"}}, requestBody=form)).body == b"a%5Bb%5D=%26"


async def test_multipart(send):
    form = body("multipart/form-data", fields("tags", "meta", file={"type": "string", "format": "binary"}))
    file = {"filename": 'a"b.csv', "text": "/etc/hostname"}
    seen = await send({"tags": LIST, "meta": OBJECT, "file": file}, requestBody=form)
    message = email.message_from_bytes(f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode() + seen.body)
    assert [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(),
        )
        for part in message.get_payload()
    ] == [
        ("tags", None, "text/plain", "a"),
        ("tags", None, "text/plain", "b c"),
        ("meta", None, "application/json", '{"R":1,"G":true}'),
        ("file", "a%22b.csv", "text/csv", "/etc/hostname"),  # text, and never a file of ours
    ]


BINARY = {"type": "string", "format": "binary"}
UPLOAD = body("multipart/form-data", fields(file=BINARY))
PHOTO = body("multipart/form-data", fields(file=BINARY), encoding={"file": {"contentType": "image/png, image/gif"}})


@pytest.mark.parametrize(
    ("described_body", "args", "words"),
    [
        (UPLOAD, {"file": "report.csv"}, 'not of type "object"'),
        (UPLOAD, {"file": {"filename": "../a.txt", "text": "a"}}, "no folder"),
        (UPLOAD, {"file": {"filename": "a.pdf", "text": "a"}}, "Only text can be uploaded"),
        (UPLOAD, {"file": {"filename": "a.XLSX", "text": "a"}}, "Only text can be uploaded"),
        (UPLOAD, {"file": {"filename": "a.csv.gz", "text": "a"}}, "Only text can be uploaded"),
        (PHOTO, {"file": {"filename": "a", "text": "a"}}, "Only text can be uploaded"),
        (body("image/*", BINARY), {"body": "a.png"}, "Only text can be uploaded"),
    ],
)
async def test_an_upload_that_would_arrive_broken_is_refused(described_body, args, words, send):
    assert words in await send(args, requestBody=described_body)


TYPED = fields(count={"type": "integer", "minimum": 1}, code={"type": "string"}, note={"type": "string"})


async def test_small_slips_are_mended(send):
    seen = await send({"count": "5", "code": 7, "note": None}, requestBody=body("application/json", TYPED))
    assert json.loads(seen.body) == {"count": 5, "code": "7"}


@pytest.mark.parametrize(
    ("args", "words"), [({"count": 0}, "count: 0 is less"), ({"cuont": 1}, "cuont"), ({"code": 1.10}, "code: 1.1 is")]
)
def test_wrong_arguments_are_refused(args, words, tmp_path):
    [tool] = Api(
        saved(tmp_path, described("http://a.test", method="post", requestBody=body("application/json", TYPED)))
    ).known_tools()
    with pytest.raises(ToolError, match=words):
        tool.validate(ToolCall("op", json.dumps(args)))


async def test_the_general_tool_stays_under_its_base(tmp_path):
    async with serving({}) as server:
        (path := tmp_path / "agents.txt").write_text(f"A small service.\nBase URL: {server.url}/v1\nAsk it for things.")
        [tool] = (api := Api(path, writes="deny")).known_tools()
        for method, place in ("GET", "//other.test/a?b"), ("GET", "../a"), ("POST", "/a"):
            await result_of(api, tool.name, method=method, path=place)
    assert [(seen.method, seen.target) for seen in server.seen] == [("GET", "/v1/other.test/a%3Fb")]


@pytest.mark.parametrize(
    "name",
    [
        "openapi/adyen-binlookup-v54.yaml",
        "openapi/twilio-lookups-v2.json",
        "openapi/qdrant.json",
        "agents-json/agents/agents_github.json",
    ],
)
def test_a_sample_of_the_corpus_passes_an_independent_validator(name):
    if not (path := ROOT.parent / "shared" / "corpus" / name).exists():
        pytest.skip("needs the corpus")
    results = list(runpy.run_path(str(ROOT / "benchmarks" / "api_requests.py"))["judge"](path, sample=10))
    assert [result for result in results if "FAILED" in result[1]] == []
    assert any(verdict == "passed" for _, verdict, _ in results)
