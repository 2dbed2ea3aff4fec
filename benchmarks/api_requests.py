"""Builds requests for every operation in a corpus from generated arguments, and has independent validators judge them.

    python benchmarks/api_requests.py ../shared/corpus [--only stripe] [--verbose]

Each operation gets two requests: one with its required arguments, and one with all of them. openapi-core judges
OpenAPI 3, and bravado-core (`pip install bravado-core`) judges Swagger 2. No validator knows agents.json or agents.txt,
so this script restates each agents.json as OpenAPI, and openapi-core judges both forms against that. Stripe's
nested forms are compared with those of its own client (`pip install stripe`). Nothing is sent.
"""

import argparse
import json
import random
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

import jsonschema_rs
import yaml
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator, V32RequestValidator
from openapi_core.testing import MockRequest
from openapi_core.validation.request.exceptions import MissingRequestBody
from rstr.xeger import Xeger
from werkzeug.datastructures import MultiDict
from werkzeug.wrappers import Request as Parsed

from longrein.apis import Api
from longrein.apis.builder import build_request
from longrein.apis.description import BodyField
from longrein.errors import ToolError
from longrein.messages import ToolCall

HOST = "http://api.test"
JSON_TOO = "*/*", "application/merge-patch+json", "application/json-patch+json", "application/apply-patch+yaml"
FORMATS = {
    "date": "2026-03-04",
    "date-time": "2026-03-04T05:06:07Z",
    "time": "05:06:07Z",
    "uuid": "0b0e4a1c-7d7e-4a55-9d3b-2f1f7a9c1e11",
    "email": "a@example.com",
    "uri": "https://example.com/a?b=c&d",
    "url": "https://example.com/a",
    "byte": "YWJj",
    "base64": "YWJj",
    "ipv4": "192.0.2.1",
    "hostname": "example.com",
}


def generate(schema, rng, full, depth=0):
    """A value that the schema accepts, if one is found in a few tries."""
    for _ in range(20):
        value = _attempt(schema if isinstance(schema, dict) else {}, rng, full, depth)
        if jsonschema_rs.is_valid(schema, value, validate_formats=False):
            break
    return value


def _attempt(schema, rng, full, depth):
    if "const" in schema:
        return schema["const"]
    if choices := [choice for choice in schema.get("enum", ()) if choice is not None]:
        return rng.choice(choices)
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        branch = rng.choice([branch for branch in branches if branch.get("type") != "null"] or branches)
        rest = {key: value for key, value in schema.items() if key not in ("oneOf", "anyOf")}
        both = {"properties": rest.get("properties", {}) | branch.get("properties", {})} if "properties" in rest else {}
        both["required"] = rest.get("required", []) + branch.get("required", [])
        return _attempt(rest | branch | both, rng, full, depth)
    kinds = schema.get("type", "object" if "properties" in schema else "string")
    match kinds if isinstance(kinds, str) else next((kind for kind in kinds if kind != "null"), "null"):
        case "object":
            properties = schema.get("properties", {})
            names = [*schema.get("required", ()), *(properties if full and depth < 3 else ())]
            value = {name: generate(properties.get(name, {}), rng, full, depth + 1) for name in names}
            more = schema.get("additionalProperties")
            if depth and not value and more is not False and (more or not properties):
                value["key"] = generate(more if isinstance(more, dict) else {}, rng, full, depth + 1)
            elif depth and not value and properties:
                value = {name: generate(properties[name], rng, full, depth + 1) for name in list(properties)[:1]}
            return value
        case "array":
            count = max(schema.get("minItems", 1), min(2 if depth < 2 else 1, schema.get("maxItems", 2)))
            return [generate(schema.get("items", {}), rng, full, depth + 1) for _ in range(count)]
        case "integer" | "number" as kind:
            low = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            value = min(low + rng.randint(0, 9), schema.get("maximum", 2**31))
            return int(value) if kind == "integer" else value + rng.choice((0, 0.5))
        case "boolean":
            return rng.random() < 0.5
        case "null":
            return None
    if hint := re.search(r"Such as (.*?), ", schema.get("description", "")):  # what is left of a long enum
        return hint[1]
    formatted = FORMATS.get(schema.get("format"))
    if "pattern" in schema and not (formatted and re.search(schema["pattern"], formatted)):
        return Xeger(rng).xeger(schema["pattern"])
    # With characters that mean something in a URL or a form.
    text = f"v{rng.randint(10, 99)}&=+%é x".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
    return FORMATS.get(schema.get("format"), text)


class _Yaml(yaml.CSafeLoader):
    """With YAML 1.2's plain values, as OpenAPI requires: no dates, and no booleans but true and false."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in found if not tag.endswith(("timestamp", "value"))]
        for first, found in yaml.CSafeLoader.yaml_implicit_resolvers.items()
        if first not in tuple("yYnNoO")
    } | {"n": [("tag:yaml.org,2002:null", re.compile("^null$"))]}


def read(path):
    text = path.read_text("utf-8-sig")
    return json.loads(text if path.suffix == ".json" else json.dumps(yaml.load(text, _Yaml)))


def restated(agents):
    """What an agents.json says about where each value goes."""
    paths = {}
    for endpoint in agents["endpoints"]:
        path = "/" + endpoint["path"].lstrip("/")
        places = [(name, "path") for name in re.findall(r"\{(.+?)\}", path)]
        places += [(name, "query") for name in endpoint.get("query_params") or ()]
        parameters = [{"name": name, "in": at, "required": at == "path", "schema": {}} for name, at in places]
        body = {"content": {"application/json": {"schema": {"type": "object"}}}}
        paths.setdefault(path, {})[endpoint["method"].lower()] = {"parameters": parameters, "requestBody": body}
    return {"openapi": "3.1.0", "info": {}, "paths": paths}


def _path_values(template, request):
    pattern = "([^/]+)".join(map(re.escape, re.split(r"\{.+?\}", template.partition("#")[0].partition("?")[0])))
    found = re.fullmatch(pattern, request.url.raw_path)
    assert found, f"{request.url.raw_path} does not match {template}"
    return dict(zip(re.findall(r"\{(.+?)\}", template), map(unquote, found.groups()), strict=True))


class Core:
    def __init__(self, document):
        self.document = {key: value for key, value in document.items() if key != "security"}
        kinds = {"3.0": V30RequestValidator, "3.1": V31RequestValidator, "3.2": V32RequestValidator}
        spec = self.spec = SchemaPath.from_dict(self.document, handlers={})
        self.validator = kinds[document["openapi"][:3]](
            spec, extra_media_type_deserializers=dict.fromkeys(JSON_TOO, lambda body, **_: json.loads(body))
        )

    def problems(self, operation, request):
        item = self.spec / "paths" / operation.path
        cookies = [pair.split("=", 1) for pair in request.headers.get("Cookie", "").split("; ") if pair]
        seen = MockRequest(
            HOST,
            request.method,
            request.url.raw_path,
            view_args=_path_values(operation.path, request),
            args=MultiDict(parse_qsl(request.url.raw_query_string, keep_blank_values=True)),
            headers=request.headers,
            cookies=MultiDict((name, unquote(value)) for name, value in cookies),
            data=request.body,
            content_type=request.headers.get("Content-Type", ""),
        )
        # The operation is named, because the validator's own routing confuses paths such as /{id} and /{id}.json.
        judged = item / request.method.lower()
        for errors in self.validator._iter_parameters_errors, self.validator._iter_body_errors:
            try:
                yield from errors(seen, judged, item) if "parameters" in errors.__name__ else errors(seen, judged)
            except Exception as crash:
                yield crash

    def value_problems(self, operation, args):
        """What the validator's schema check says of the values themselves, before they are encoded."""
        item = self.spec / "paths" / operation.path
        judged, inputs = item / operation.method.lower(), operation.inputs
        declared = [node for owner in (item, judged) if "parameters" in owner for node in owner / "parameters"]
        nodes = {((node / "in").read_value(), (node / "name").read_value()): node for node in declared}
        checks, fields = [], {}
        for name, value in args.items():
            target = inputs.arguments[name]
            if isinstance(target, BodyField):
                fields = value if target.name is None else fields | {target.name: value}
            elif node := nodes.get((target.location, target.name)):
                checks.append((node / "content" / target.content if target.content else node, value))
        if fields:
            content = judged / "requestBody" / "content"
            checks.append((content / (inputs.body.media_type if inputs.body.media_type in content else "*/*"), fields))
        for node, value in checks:
            try:
                if "schema" in node:
                    as_json = inputs.body and "json" in inputs.body.media_type
                    value = value if as_json else _as_the_validator_wants(node / "schema", value)
                    self.validator._validate_schema(node / "schema", value)
            except Exception as error:
                yield error


def _as_the_validator_wants(schema, value):
    """It takes a file's content only as bytes."""
    if isinstance(value, dict) and value.keys() == {"filename", "text"}:
        value = value["text"]
    if isinstance(value, dict) and "properties" in schema:
        known = schema / "properties"
        return {
            key: _as_the_validator_wants(known / key, item) if key in known else item for key, item in value.items()
        }
    if isinstance(value, list) and "items" in schema:
        return [_as_the_validator_wants(schema / "items", item) for item in value]
    return (
        value.encode()
        if isinstance(value, str) and "format" in schema and (schema / "format").read_value() == "binary"
        else value
    )


class Bravado:
    def __init__(self, document):
        from bravado_core.resource import build_resources
        from bravado_core.spec import Spec

        for item in document["paths"].values():
            for node in item.values():
                if isinstance(node, dict):
                    node.pop("security", None)
        document.pop("security", None)
        # Not `from_dict`, which downloads the meta-schemas that other packages have registered.
        spec = Spec(document, config={"use_models": False})
        spec.get_ref_handlers = dict
        found = (operation for resource in build_resources(spec).values() for operation in resource.operations.values())
        self.operations = {(each.http_method.upper(), each.path_name): each for each in found}

    def problems(self, operation, request):
        from bravado_core.request import unmarshal_request

        kind = request.headers.get("Content-Type", "")
        parsed = Parsed.from_values(
            method="POST", data=request.body, content_type=kind, query_string=request.url.raw_query_string
        )

        def plain(values):
            return {name: each[0] if len(each) == 1 else each for name, each in values.lists()}

        def body():
            return json.loads(request.body or "null") if "json" in kind or not kind else request.body.decode()

        with parsed:
            seen = SimpleNamespace(path=_path_values(operation.path, request), headers=request.headers, json=body)
            seen.query, seen.form, seen.files = plain(parsed.args), plain(parsed.form), plain(parsed.files)
            try:
                unmarshal_request(seen, self.operations[request.method, operation.path])
            except Exception as error:
                return [error]
        return []


def judge(path, sample=None, seed=0):
    """Yields each operation's name, with its verdict and the details."""
    if "openapi" in path.parts:
        document = read(path)
    else:
        document = restated(read(path.parents[1] / "agents" / f"{path.stem}.json"))
    validator = Bravado(document) if "swagger" in document else Core(document)
    tools = Api(path, base_url=HOST).known_tools()
    for tool in random.Random(seed).sample(tools, min(sample, len(tools))) if sample else tools:
        verdicts = [_judge_one(tool, validator, random.Random(f"{seed} {tool.name}"), full) for full in (False, True)]
        yield tool.name, *min(verdicts, key=lambda pair: ("passed" in pair[0], "FAILED" not in pair[0]))


def _judge_one(tool, validator, rng, full):
    args = generate(tool.operation.inputs.schema, rng, full)
    try:
        request = build_request(tool.operation, tool.validate(ToolCall(tool.name, json.dumps(args))), HOST, {})
    except ToolError as error:
        if error.message.startswith("Only text can be uploaded"):
            return "refused: it takes only binary data", error.message
        return "FAILED to build", error.message
    if lost := _lost(args, request):
        return "FAILED", f"{lost!r} is not in the request"
    with warnings.catch_warnings(action="ignore"):
        if not (
            problems := [
                each for each in validator.problems(tool.operation, request) if type(each) is not MissingRequestBody
            ]
        ):
            return "passed", ""
        of_values = list(validator.value_problems(tool.operation, args)) if isinstance(validator, Core) else problems
    if of_values and all(_contradicts(validator, tool.operation, problem) for problem in of_values):
        return "not judged: the description's allOf asks for two types at once", _brief(of_values[0])
    reasons = [_beyond_judging(problem, tool.operation, of_values) for problem in problems]
    if None not in reasons and "stripe" in tool.service.name and b"Content-Disposition" not in (request.body or b""):
        ours, theirs = _beside_stripe(tool.operation, args, request)
        return ("agrees with Stripe's own encoder", "") if ours == theirs else ("FAILED", str(set(ours) ^ set(theirs)))
    worst = (of_values or [problems[reasons.index(None) if None in reasons else 0]])[0]
    words = " / ".join(f"{type(cause).__name__}: {_brief(cause)}" for cause in _causes(worst))
    return "FAILED" if None in reasons else f"not judged: {reasons[0]}", words


def _contradicts(validator, operation, problem):
    """Whether each complaint is about one part of an `allOf` whose parts have no type in common."""
    if not isinstance(validator, Core) or not (errors := getattr(problem, "schema_errors", ())):
        return False
    body = validator.spec / "paths" / operation.path / operation.method.lower() / "requestBody"
    for error in errors:
        steps = list(error.absolute_schema_path)
        if steps[-3::2] != ["allOf", "type"] or not operation.inputs.body:
            return False
        parts = body / "content" / operation.inputs.body.media_type / "schema"
        for step in steps[:-2]:
            parts /= step
        kinds = {str((part / "type").read_value()).replace("integer", "number") for part in parts if "type" in part}
        if len(kinds) < 2 or any("[" in kind for kind in kinds):
            return False
    return True


def _beyond_judging(problem, operation, of_values):
    """Why the validator's complaint says nothing about the request, or None if it may."""
    words = " ".join(map(str, _causes(problem)))
    if "Missing required header parameter: Authorization" in words:
        return "it wants a parameter that OpenAPI says to ignore"
    if re.search(r"""b['"].* is not of type 'string'""", " ".join(map(_brief, _causes(problem)))):
        return "it reads a binary string as bytes, and then wants text"
    unexpected = re.search(r"\('(\w+)' was unexpected", words)
    if unexpected and _requires(problem, unexpected[1]):
        return "the description requires a field that it also forbids"
    if "is valid under each of" in words:
        return "the description's oneOf has alternatives that overlap"
    if re.search(r"reference '\w+' could not be resolved", words):
        return "it cannot follow a discriminator's mapping to a bare name"
    if of_values:
        return None
    body = operation.inputs.body
    parameters = [each for each in operation.inputs.arguments.values() if not isinstance(each, BodyField)]
    named = [each for each in parameters if each.name == getattr(problem, "name", None)]
    if not hasattr(problem, "name") and body and "form" in body.media_type:
        kind = "multipart" if "multipart" in body.media_type else "form"
        return f"it cannot decode this {kind} body; the values pass its schema check"
    if any(each.content or each.style != "form" or each.location == "cookie" for each in named):
        return "it cannot decode this style of parameter; the values pass its schema check"


def _beside_stripe(operation, args, request):
    """openapi-core reads one level of `deepObject`, and no array. Stripe's client says how its API wants them."""
    from stripe._encode import _api_encode

    values = {}
    for name, value in args.items():
        target = operation.inputs.arguments[name]
        if getattr(target, "location", "") != "path":
            values |= value if target.name is None else {target.name: value}
    ours = parse_qsl(f"{request.url.raw_query_string}&{(request.body or b'').decode()}")
    theirs = [
        (name, int(value) if isinstance(value, float) and value.is_integer() else value)
        for name, value in _api_encode(values)
    ]
    return sorted(ours), sorted((name, str(value)) for name, value in theirs if value != "")


def _requires(problem, name):
    errors = (error for cause in _causes(problem) for error in getattr(cause, "schema_errors", ()))
    return any(name in error.schema.get("required", ()) for error in errors)


def _lost(value, request):
    """Text that was given, and is nowhere in the request."""
    if isinstance(value, dict | list):
        return next(
            filter(None, (_lost(item, request) for item in (value.values() if isinstance(value, dict) else value))),
            None,
        )
    if isinstance(value, str) and "%é" in value:
        sent = " ".join([str(request.url), *request.headers.values(), (request.body or b"").decode()])
        return value not in sent and value not in unquote(sent) and value


def _brief(error):
    inner = [(each, list(each.absolute_path)) for each in getattr(error, "schema_errors", ())]
    return "; ".join(f"{path} {each.message[-160:]}" for each, path in inner[:2]) or str(error)[:100]


def _causes(error):
    while error:
        yield error
        error = error.__cause__


def files(corpus):
    found = [*corpus.glob("openapi/*.*"), *corpus.glob("agents-json/*/agents_*")]
    return sorted(path for path in found if path.suffix != ".tsv")


def _stay_offline(event, _):
    if event in ("socket.getaddrinfo", "socket.connect"):
        raise RuntimeError("A validator tried to use the network.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the files' names")
    parser.add_argument("--sample", type=int, help="operations to take from each file")
    parser.add_argument("--verbose", action="store_true", help="list the operations that did not pass")
    options, total = parser.parse_args(), Counter()
    sys.addaudithook(_stay_offline)
    for path in files(options.corpus):
        if re.search(options.only, path.name):
            results = list(judge(path, options.sample))
            total += (counts := Counter(verdict for _, verdict, _ in results))
            print(f"{path.parent.name}/{path.name}: {dict(counts)}", flush=True)
            for name, verdict, details in results:
                if "FAILED" in verdict or (options.verbose and verdict != "passed"):
                    print(f"    {name}: {verdict}: {' '.join(details.split())}")
    print(
        f"\n{total.total()} operations", *(f"{count:6} {verdict}" for verdict, count in total.most_common()), sep="\n"
    )
    return any("FAILED" in verdict for verdict in total)


if __name__ == "__main__":
    raise SystemExit(main())
