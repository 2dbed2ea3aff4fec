"""Reads agents.json, whose parameters are described in prose."""

import re
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from longrein.apis.description import (
    PLACEHOLDER,
    Description,
    OAuthFlow,
    Operation,
    Requirement,
    SecurityScheme,
    is_url,
)
from longrein.apis.formats import inputs
from longrein.apis.formats.references import References
from longrein.apis.formats.values import Node, flag, free_name, mapping, sequence, text
from longrein.errors import UsageError

_TYPES = {"string": "string", "str": "string", "integer": "integer", "int": "integer", "float": "number"}
_TYPES |= {"number": "number", "boolean": "boolean", "bool": "boolean", "array": "array", "list": "array"}
_TYPES |= {"object": "object"}
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object", str: "string"}
_ANY_TYPE = "|".join(_TYPES)
# The first that matches decides: "Object with a 'zone' (string)" is an object, and "Phone number" has no type.
_TYPE_HINTS = (
    re.compile(r"^(?:updated \w+ |an? )?(array|list|object) (?:of|with|containing)\b"),
    re.compile(r"^\{\w+_(array|list|object)\}$"),
    re.compile(rf"(?:^|[(,] ?)({_ANY_TYPE})(?: ?[,):]|$| of\b)"),
)
_REQUIRED = re.compile(r"(?:^|[(,.;] ?)required ?(?:[),.;:]|$)")
NO_REFERENCES = References({}, "")


def read(root: Node, source: str, name: str) -> Description:
    base = base_url(root.get("base_url"))
    if not isinstance(root.get("endpoints"), list):
        raise UsageError("it needs a list of `endpoints`")
    schemes: dict[str, SecurityScheme] = {}
    operations: dict[str, Operation] = {}
    for number, node in enumerate(map(mapping, root["endpoints"]), 1):
        if missing := [key for key in ("name", "method", "path") if not text(node.get(key)).strip()]:
            raise UsageError(f"endpoint {number} has no {missing[0]}")
        if not re.fullmatch(r"[A-Z]+", method := text(node["method"]).strip().upper()):
            raise UsageError(f"endpoint {number} has the method {method!r}, which is not an HTTP method")
        path, fixed, query = _split(text(node["path"]).strip(), base)
        needs = security(
            node.get("auth_code") or node.get("auth") or root.get("auth_code") or root.get("auth"), schemes
        )
        keys = {schemes[code].name for option in needs for code in option}
        headers = {
            key.lower(): (key, text(value))
            for part in (root, node)
            for key, value in mapping(part.get("headers")).items()
        }
        free = free_name(text(node["name"]), f"{method} {path}", operations)
        operations[free] = Operation(
            name=free,
            method=method,
            base_url=base,
            path=path + fixed,
            build_inputs=partial(inputs.build, NO_REFERENCES, path, *_request(node, method, path, query, keys)),
            id=text(node["name"]),
            summary=text(node.get("label")),
            description=_description(node),
            security=needs,
            headers=dict(headers.values()),
        )
    name = text(root.get("agent")) or name
    notes = "\n".join(map(text, sequence(root.get("description")) + sequence(root.get("notes"))))
    title = text(root.get("label")) or name
    return Description(name, title, source, tuple(operations.values()), base, notes, schemes)


def base_url(value: Any) -> str:
    url = text(value).strip().rstrip("/")
    url = url if "://" in url else f"https://{url}"
    if not is_url(url) or not urlsplit(url).hostname or re.search(r"[\s?#]", url):
        raise UsageError(f"its base URL, {text(value)!r}, is not an http(s) address")
    return url


def security(auth: Any, schemes: dict[str, SecurityScheme]) -> tuple[Requirement, ...]:
    """Reads an auth code, and adds its scheme to `schemes`."""
    parts = [auth.get("type"), auth.get("format")] if isinstance(auth, dict) else [auth]
    kind, *rest = (part.strip() for part in "::".join(map(text, parts)).split("::"))
    rest = [part for part in rest if part not in ("", "i")]  # "i" asks for a relay, which is never used
    word = rest[0] if rest else ""
    match kind.lower():
        case "" | "none":
            return ()
        case "header" if rest and rest[-1].lower() == "bearer":
            scheme = SecurityScheme("bearer")
        case "header" if word.lower() == "authorization" and rest[1:]:
            scheme = SecurityScheme("bearer", prefix=rest[1])
        case "header" | "query" | "body" as location:
            scheme = SecurityScheme("api_key", location, word)
        case "api_key":
            scheme = SecurityScheme("api_key", "query", word or "api_key")
        case "oauth":
            scheme = SecurityScheme("oauth", prefix=word or "Bearer", authorization_code=OAuthFlow())
        case "machine":
            scheme = SecurityScheme("oauth", prefix=word or "Bearer", client_credentials=OAuthFlow())
        case _:
            raise UsageError(f"the auth code {kind!r} is none of none, query, header, body, api_key, oauth and machine")
    schemes[code := "::".join([kind.lower(), *rest])] = scheme
    return ({code: ()},)


def _split(template: str, base: str) -> tuple[str, str, list[str]]:
    """The path, its fixed query, and the names of the query parameters that have placeholders."""
    if is_url(template):
        rest, prefix = template.partition("://")[2], base.partition("://")[2]
        if not rest.startswith(prefix) or rest[len(prefix) :][:1] not in ("", "/", "?"):
            raise UsageError(f"{template} is not under its base URL, {base}")
        template = rest[len(prefix) :]
    path, _, query = template.partition("?")
    pairs = [pair for pair in query.split("&") if pair]
    fixed = "&".join(pair for pair in pairs if not PLACEHOLDER.search(pair))
    names = [pair.partition("=")[0] for pair in pairs if PLACEHOLDER.search(pair)]
    return path and "/" + path.removeprefix("/"), fixed and f"?{fixed}", names


def _request(node: Node, method: str, path: str, names: list[str], keys: set[str]) -> tuple[list[Node], Node]:
    """The parameters and the body in OpenAPI's form, less the API keys, which the model never supplies."""
    in_path, query, fields = (mapping(node.get(f"{place}_params")) for place in ("path", "query", "body"))
    query = dict.fromkeys(names, "") | query
    shown = {
        key: value
        for one in sequence(node.get("examples"))
        for key, value in mapping(mapping(one).get("parameters")).items()
    }
    declared = {*PLACEHOLDER.findall(path), *query, *fields}
    undeclared = {key: "" for key in shown if key not in declared}
    if method in ("GET", "HEAD", "DELETE"):
        query |= undeclared
    else:
        fields = fields | undeclared
    parameters = [
        {"name": key, "in": place, "required": _is_required(about), "schema": _schema(about)}
        for place, group in (("path", in_path), ("query", query))
        for key, about in group.items()
        if place == "path" or key not in keys
    ]
    properties = {key: _schema(about, shown.get(key)) for key, about in fields.items() if key not in keys}
    if not properties and method not in ("POST", "PUT", "PATCH"):
        return parameters, {}
    required = [key for key in properties if _is_required(fields[key])]
    schema = {"type": "object", "properties": properties, "required": required}
    return parameters, {"required": bool(properties), "content": {"application/json": {"schema": schema}}}


def _is_required(about: Any) -> bool:
    return flag(about.get("required")) if isinstance(about, dict) else bool(_REQUIRED.search(text(about).lower()))


def _schema(about: Any, example: Any = None) -> Node:
    """With no sign of a type, any value is accepted."""
    if isinstance(about, dict) and about.keys() & {"type", "description"}:
        return about
    if not isinstance(about, str | None):
        return {"type": _JSON_TYPES[type(about)], "description": f"For example: {text(about)}"}
    hints = (match[1] for hint in _TYPE_HINTS if (match := hint.search(text(about)[:1000].lower())))
    stated = _TYPES.get(next(hints, ""))
    shown = _JSON_TYPES.get(type(example))
    return {"type": shown if isinstance(example, dict | list) else stated or shown, "description": about}


def _description(node: Node) -> str:
    lines = [text(node.get("description") or node.get("label")), *map(text, sequence(node.get("notes")))]
    for example in sequence(node.get("examples")):
        shown = [text(example[key]) for key in ("url", "parameters") if mapping(example).get(key)]
        lines.append(f"Example: {' '.join(shown) or text(example)}")
    return "\n".join(filter(None, lines))
