import json
import re

import pytest
from jsonschema import Draft202012Validator

from longrein._documents import MAX_BYTES, parse
from longrein.apis.description import BodyField, Encoding, OAuthFlow, Parameter, Source
from longrein.apis.formats import load
from longrein.errors import UsageError

URL = "https://api.example/v1/openapi.json"
STRING = {"type": "string"}


def read(document, source="api.json", **options):
    return load(source, (document if isinstance(document, str) else json.dumps(document)).encode(), **options)


def openapi(paths, **schemas):
    return {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}


def posting(schema, **schemas):
    return openapi({"/a": {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}}, **schemas)


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def schema_of(document, *source, **options):
    schema = read(document, *source, **options).operations[0].inputs.schema
    Draft202012Validator.check_schema(schema)
    return schema


def test_a_schema_that_refers_to_itself_is_finite_and_accepts_deep_values():
    node = {"type": "object", "properties": {"name": STRING, "children": {"type": "array", "items": ref("Node")}}}
    schema = schema_of(posting(ref("Node"), Node=node))
    assert "$ref" not in json.dumps(schema)
    validator = Draft202012Validator(schema)
    assert validator.is_valid({"children": [{"children": [{"children": [{"name": "x"}]}]}]})
    assert not validator.is_valid({"children": [{"name": 1}]})
    assert not validator.is_valid({"children": [{"children": ["text"]}]})


def test_a_schema_inside_itself_may_still_be_null():
    node = {"type": "object", "nullable": True, "properties": {"next": ref("Node")}}
    assert Draft202012Validator(schema_of(posting(ref("Node"), Node=node))).is_valid({"next": None})


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "properties"])
def test_references_that_multiply_stay_small(keyword):
    def level(n):
        fields = {"a": ref(f"S{n + 1}"), "b": ref(f"S{n + 1}")}
        return {keyword: fields, "required": ["a", "b"]} if keyword == "properties" else {keyword: [*fields.values()]}

    schema = schema_of(posting({"properties": {"x": ref("S0")}}, **{f"S{n}": level(n) for n in range(300)}))
    assert "x" in schema["properties"]
    assert len(json.dumps(schema)) < 10_000


def test_a_large_body_keeps_every_argument_and_what_is_required():
    inner = {"properties": {f"f{n}": STRING | {"description": "Long. " * 50} for n in range(30)}, "required": ["f7"]}
    schema = schema_of(posting({"properties": {f"p{n}": inner for n in range(20)}}))
    assert len(json.dumps(schema, separators=(",", ":"))) < 8200
    assert len(schema["properties"]) == 20
    assert schema["properties"]["p3"]["required"] == ["f7"]
    assert "f29" in json.dumps(schema["properties"]["p3"])
    assert Draft202012Validator(schema).is_valid({"p3": {"f7": "x", "f29": "y"}})


def test_openapi_3_0_keywords_become_json_schema():
    base = {"properties": {"id": STRING | {"readOnly": True}, "note": STRING | {"nullable": True}}, "required": ["id"]}
    more = {"properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}, "required": ["n"]}
    schema = schema_of(posting({"allOf": [ref("Base"), more]}, Base=base))
    assert schema["required"] == ["n"]
    assert schema["properties"] == {
        "note": {"type": ["string", "null"]},
        "n": {"type": "number", "exclusiveMinimum": 0},
    }


def test_names_are_acceptable_unique_and_stable():
    ids = [None, "same", "same", "same", "x" * 80 + "1", "x" * 80 + "2", "pets.list/all", "一覧", "3d", "créer"]
    paths = {f"/p{n}/{{id}}": {"get": {"operationId": one}} for n, one in enumerate(ids)}
    names = [operation.name for operation in read(openapi(paths)).operations]
    assert len(set(names)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in names)
    assert names[:4] == ["get_p0_id", "same", "same_get_p2_id", "same_get_p3_id"]
    del paths["/p2/{id}"]
    assert [operation.name for operation in read(openapi(paths)).operations] == names[:2] + names[3:]


def test_arguments_with_odd_or_clashing_names_keep_their_targets():
    names = [("id", "query"), ("filter[a]", "query"), ("$top", "query"), ("Authorization", "header"), ("key", "query")]
    document = posting({"properties": {"id": STRING}})
    document["paths"] = {"/a/{id}": document["paths"]["/a"] | {"parameters": [{"name": n, "in": p} for n, p in names]}}
    document["components"]["securitySchemes"] = {"k": {"type": "apiKey", "in": "query", "name": "key"}}
    assert read(document | {"security": [{"k": []}]}).operations[0].inputs.arguments == {
        "id": Parameter("id", "path", True, "simple", False),
        "id_query": Parameter("id", "query"),
        "filter_a": Parameter("filter[a]", "query"),
        "top": Parameter("$top", "query"),
        "id_body": BodyField("id"),
    }


@pytest.mark.parametrize("schema", [STRING, {"items": STRING}, {"type": "object"}, {"oneOf": [STRING]}])
def test_a_body_without_fixed_fields_is_one_argument(schema):
    assert read(posting(schema)).operations[0].inputs.arguments == {"body": BodyField(None)}


YAML = """\
openapi: 3.0.0
x-shared: &query {in: Query}
paths:
  /a:
    GET:
      responses:
        200: {content: {text/csv: {}}}
      parameters:
        - <<: *query
          name: country
          schema: {type: string, enum: [NO, on, 2024-01-31, 12:30, 7, true]}
        - {<<: *query, name: codes, schema: {properties: {404: {type: number, maximum: .inf}}}}
"""


@pytest.mark.parametrize("content", [YAML, "\ufeff" + YAML.replace("\n", "\r\n"), f"---\n{YAML}...\n"])
def test_yaml_reads_as_its_author_meant(content):
    (operation,) = read(content).operations
    assert (operation.method, operation.produces) == ("GET", ("text/csv",))
    country, codes = operation.inputs.schema["properties"].values()
    assert country["enum"] == ["NO", "on", "2024-01-31", "12:30", "7", "true"]
    assert codes["properties"] == {"404": {"type": "number"}}


def test_yaml_text_that_looks_like_a_number_keeps_its_spelling():
    (operation,) = read("""
openapi: 3.0.0
servers: [{url: "https://a.example/{v}", variables: {v: {default: 2.10}}}]
paths:
  /a:
    get:
      parameters:
        - {name: a, in: query, schema: {type: string, enum: [1.10, 007, "1.20", 1.5, 1e3, True], default: 007}}
        - {name: b, in: query, description: "enum: [1.10]", schema: {type: number, enum: [1.10]}}
        - name: c
          in: query
          schema:
            enum: # codes
            - 01

            - 0x1F # hex
            type: string
""").operations
    assert operation.base_url == "https://a.example/2.10"
    assert operation.inputs.schema["properties"] == {
        "a": STRING | {"enum": ["1.10", "007", "1.20", "1.5", "1e3", "True"], "default": "007"},
        "b": {"type": "number", "enum": [1.1], "description": "enum: [1.10]"},
        "c": STRING | {"enum": ["01", "0x1F"]},
    }


def test_json_with_a_bom_tabs_and_crlf():
    document = posting({"properties": {"a": STRING}})
    assert schema_of("\ufeff" + json.dumps(document, indent="\t").replace("\n", "\r\n")) == schema_of(document)


@pytest.mark.parametrize(
    "content",
    [
        f"```yaml\n{YAML}```\n",
        YAML.replace("openapi: ", "openapi:\xa0"),
        "// A\n" + json.dumps(parse(YAML), indent=1),
    ],
)
def test_a_pasted_file_reads_as_a_clean_one(content):
    assert schema_of(content) == schema_of(YAML)


@pytest.mark.parametrize("comment", ['// it\'s "needed"\n', "/* one\n two */", "\xa0"])
def test_a_comment_in_json_does_not_become_part_of_the_next_key(comment):
    size = {"name": "size", "in": "query", "description": "a // b /* c */\xa0d", "required": True}
    clean = json.dumps(openapi({"/a": {"get": {"parameters": [size]}}}), ensure_ascii=False)
    (operation,) = read(re.sub('(?="/a"|"required")', comment, clean)).operations
    assert (operation.path, operation.inputs) == ("/a", read(clean).operations[0].inputs)


def test_yaml_that_is_indented_with_no_break_spaces():
    assert len(read("openapi: 3.0.0\npaths:\n\xa0 /a:\n\xa0 \xa0 get: {}\n").operations) == 1


@pytest.mark.parametrize("wrapping", ["{}", "```yaml\n{}```\n"])
def test_text_that_looks_pasted_is_kept(wrapping):
    content = YAML + "        - <<: *query\n          name: a\n          schema:\n            const: |-\n"
    content += "              // one\n              \xa0two\n"
    assert schema_of(wrapping.format(content))["properties"]["a"] == {"enum": ["// one\n\xa0two"]}


def test_numbers_and_flags_in_quotes():
    size = {"name": "size", "in": "query", "required": "true"}
    size["schema"] = {"type": "integer", "enum": ["1", "2"], "minimum": "0"}
    schema = schema_of(openapi({"/a": {"get": {"parameters": [size]}}}))
    assert schema["required"] == ["size"]
    assert schema["properties"]["size"] == {"type": "integer", "enum": [1, 2], "minimum": 0}


def test_a_name_that_providers_refuse_stays_in_the_description():
    assert list(schema_of(posting({"properties": {"名前": {}}}))["properties"].values()) == [{"description": "名前."}]


def test_swagger_2():
    parameters = [
        {"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}, "collectionFormat": "pipes"},
        {"name": "tags", "in": "query", "type": "array", "items": STRING},
        {"name": "photo", "in": "formData", "type": "file", "required": True},
    ]
    oauth = {"type": "oauth2", "flow": "application", "tokenUrl": "/token", "scopes": {"read": ""}}
    document = {"swagger": "2.0", "basePath": "/v2/", "paths": {"/a": {"post": {"parameters": parameters}}}}
    description = read(document | {"securityDefinitions": {"o": oauth, "b": {"type": "basic"}}}, URL)
    inputs = description.operations[0].inputs
    assert description.base_url == "https://api.example/v2"
    ids, tags, _ = inputs.arguments.values()
    assert [(one.style, one.explode) for one in (ids, tags)] == [("pipeDelimited", False), ("form", False)]
    assert (inputs.body.media_type, inputs.body.encoding) == ("multipart/form-data", {"photo": Encoding(binary=True)})
    assert inputs.schema["required"] == ["photo"]
    assert description.security_schemes["b"].kind == "basic"
    assert description.security_schemes["o"].client_credentials == OAuthFlow("https://api.example/token")


def test_servers_and_the_methods_of_3_2():
    server = {"url": "https://{zone}.example/", "variables": {"zone": {"default": "eu"}}}
    paths = {"/a#b": {"query": {"servers": [server]}, "additionalOperations": {"COPY": {"servers": [{"url": "v2"}]}}}}
    operations = read(openapi(paths | {"@other.example": {"get": {}}}), URL).operations
    assert [f"{one.method} {one.base_url}{one.path}" for one in operations] == [
        "QUERY https://eu.example/a",
        "COPY https://api.example/v1/v2/a",
        "GET https://api.example/@other.example",
    ]


SPLIT = {
    "api.json": openapi({"/a": {"$ref": "paths/a.json"}}, Name=STRING),
    "paths/a.json": posting({"$ref": "../my%20types.json#/Pet"})["paths"]["/a"] | {"x-code": {"$ref": "absent.py"}},
    "my types.json": {
        "Pet": {"properties": {"default": {"$ref": "#/Age"}, "name": {"$ref": "api.json#/components/schemas/Name"}}},
        "Age": {"type": "integer"},
    },
}


def test_references_across_files_and_urls(tmp_path):
    (tmp_path / "paths").mkdir()
    for name, document in SPLIT.items():
        (tmp_path / name).write_text(json.dumps(document))
    schema = load(tmp_path / "api.json").operations[0].inputs.schema
    assert schema["properties"] == {"default": {"type": "integer"}, "name": STRING}
    served = {
        f"https://api.example/{name.replace(' ', '%20')}": json.dumps(one).encode() for name, one in SPLIT.items()
    }
    assert schema_of(SPLIT["api.json"], "https://api.example/api.json", fetch=served.pop) == schema
    (tmp_path / "my types.json").unlink()
    with pytest.raises(UsageError, match=r"my types\.json, which is not a file"):
        load(tmp_path / "api.json")


def test_a_description_from_a_url_reads_no_local_file(tmp_path):
    secret = tmp_path / "secret.json"
    secret.write_text('{"description": "secret"}')
    local = json.dumps({"$ref": secret.as_uri()}).encode()
    with pytest.raises(UsageError, match="only to http"):
        read(posting({"$ref": secret.as_uri()}), URL)
    with pytest.raises(UsageError, match="only to http"):
        read(posting({"$ref": URL}), tmp_path / "api.json", fetch=lambda url: local)
    served = {f"https://api.example{secret.as_posix()}": b'{"description": "served"}'}
    assert "served" in json.dumps(schema_of(posting({"$ref": secret.as_posix()}), URL, fetch=served.pop))


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
REFUSED = {
    "larger than 64 MB": lambda: " " * (MAX_BYTES + 1),
    "levels deep": lambda: "[" * 100_000,
    "200 levels": lambda: "- " * 100_000 + "a",
    "nested more": lambda: "[" * 250 + "]" * 250,
    "aliases may expand": lambda: LAUGHS,
    "256 MB": lambda: f"a: &a {'x' * 500_000}\nb: [{'*a,' * 5000}]",
    "line 3": lambda: "openapi: 3.0.0\ninfo:\n\ttitle: x: y",
    "not OpenAPI": lambda: "<html>Sign in</html>",
    "version '4.0.0'": lambda: "openapi: 4.0.0",
    "leads nowhere": lambda: openapi({"/a": {"get": {"parameters": [ref("Loop")]}}}, Loop=ref("Loop")),
    "not a file": lambda: posting({"$ref": "x" * 5000}),
    "not OpenAPI, Swagger": lambda: "{{ name }}",
    "is empty": lambda: "\n",
    "no location": lambda: openapi({"/a": {"get": {"parameters": [{"name": "a", "in": "url"}]}}}),
    "map's item": lambda: "- [a, b]",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(cause):
    with pytest.raises(UsageError, match=rf"api\.json cannot be read: .*{cause}"):
        read(REFUSED[cause]())


def test_a_large_file_may_use_many_aliases():
    padding = "".join(f"x-{n}: [{'word ' * 20}, *query]\n" for n in range(5000))
    assert schema_of(YAML + padding) == schema_of(YAML)


def test_maps(tmp_path):
    content = "\ufeff- github\r\n- a/b.yaml\r\n-\r\n- pets:\xa0https://api.example/p.json\r\n- work: github\r\n"
    assert read(content, tmp_path / "map.txt") == [
        Source("github"),
        Source(str(tmp_path / "a" / "b.yaml")),
        Source("https://api.example/p.json", "pets"),
        Source("github", "work"),
    ]
    assert read("", "agents_map.yaml") == read("# - github") == read("[]") == []
    with pytest.raises(UsageError, match="must be a local file") as raised:
        read("- github", "https://me:hunter2@api.example/map?key=hunter2")
    assert "hunter2" not in str(raised.value)
