"""Turns an operation's parameters and body, in OpenAPI 3's form, into a tool's arguments."""

import re
from dataclasses import dataclass, replace
from typing import Any

from longrein import _json
from longrein.apis.description import (
    BYTES,
    FORM,
    JSON,
    MULTIPART,
    PLACEHOLDER,
    Body,
    BodyField,
    Encoding,
    Inputs,
    Parameter,
    Schema,
    is_binary,
)
from longrein.apis.formats.references import References
from longrein.apis.formats.schemas import DETAILS, Simplifier, types
from longrein.apis.formats.values import flag, free_name, mapping, text

SCHEMA_BYTES = 8000
_LOCATIONS = ("path", "query", "querystring", "header", "cookie", "method")
_RESERVED_HEADERS = ("accept", "content-type", "authorization", "host", "content-length", "transfer-encoding")
_SEVERAL_SEGMENTS = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding")
_URL_ENCODED = re.compile(r"url[- ]encoded", re.IGNORECASE)
_PREFERRED = (JSON, "+json", FORM, MULTIPART, "text/plain")
_FILE = {
    "properties": {
        "filename": {"type": "string", "description": "With its extension."},
        "text": {"type": "string", "description": "The whole content. Binary data cannot be uploaded."},
    },
    "required": ["filename", "text"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class _Argument:
    target: Parameter | BodyField
    schema: Any
    required: bool


def build(references: References, path: str, parameters: list[dict[str, Any]], body: dict[str, Any]) -> Inputs:
    """The schema has the most detail that fits in SCHEMA_BYTES. No argument is ever left out."""
    fullest = Simplifier(references, DETAILS[0])
    found, (sent, fields) = _parameters(path, parameters, fullest), _body(body, fullest)
    dangling = fullest.dangling
    arguments: dict[str, _Argument] = {}
    for argument in found + fields:
        place = argument.target.location if isinstance(argument.target, Parameter) else "body"
        arguments[free_name(argument.target.name or "body", place, arguments)] = argument
    for detail in DETAILS:
        simplifier = Simplifier(references, detail)
        properties = {name: simplifier.simplify(argument.schema) for name, argument in arguments.items()}
        dangling = dangling or simplifier.dangling
        if not simplifier.exhausted and len(_json.encode(properties)) <= SCHEMA_BYTES:
            break
    for name, argument in arguments.items():
        if not (real := argument.target.name or "").isascii():  # little or nothing of it is left in the name
            properties[name]["description"] = f"{real:.100}. {properties[name].get('description', '')}".strip()
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, argument in arguments.items() if argument.required]:
        schema["required"] = required
    return Inputs(schema, {name: argument.target for name, argument in arguments.items()}, sent, dangling)


def _parameters(path: str, parameters: list[dict[str, Any]], simplifier: Simplifier) -> list[_Argument]:
    placeholders = dict.fromkeys(PLACEHOLDER.findall(path))
    implied = [{"name": name, "in": "path", "schema": {"type": "string"}} for name in placeholders]
    found = {}
    for node in implied + parameters:  # a later one replaces an earlier one
        name, place = text(node.get("name")), node.get("in")
        if not name or place not in _LOCATIONS or (place == "path" and name not in placeholders):
            continue
        if place == "header" and name.lower() in _RESERVED_HEADERS:
            continue
        content, media = _media(node)
        style = text(node.get("style")) or ("simple" if place in ("path", "header") else "form")
        required = place == "path" or flag(node.get("required"))
        explode = flag(node.get("explode", style in ("form", "cookie")))
        target = Parameter(name, place, required, style, explode, flag(node.get("allowReserved")), content or None)
        schema = _described(media.get("schema") if content else node.get("schema"), node)
        if place == "path" and style == "simple" and any(flag(node.get(key)) for key in _SEVERAL_SEGMENTS):
            target = replace(target, style="segments")
        elif place == "path":
            target = replace(target, takes_slashes=_shows_slashes(node | simplifier.flatten(schema)[0]))
        found[place, name.lower() if place == "header" else name] = _Argument(target, schema, required)
    return list(found.values())


def _shows_slashes(node: dict[str, Any]) -> bool:
    pattern = re.sub(r"\[\^[^\]]*\]?", "", text(node.get("pattern")))  # [^/] says the opposite
    named = [mapping(one).get("value") for one in mapping(node.get("examples")).values()] or node.get("examples")
    shown = text([pattern, named, *map(node.get, ("enum", "const", "default", "example", "x-example"))])
    said = _URL_ENCODED.search(text(node.get("description")))
    return "/" in shown or bool(said) or node.get("format") in ("uri", "uri-reference", "url", "path")


def _described(schema: Any, owner: dict[str, Any]) -> Schema:
    return {"allOf": [schema]} | {key: owner[key] for key in ("description", "example") if owner.get(key)}


def _media(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Of the media types on offer, the one that a model's JSON arguments fill best."""
    content = mapping(node.get("content"))
    ranked = (name for end in _PREFERRED for name in content if name.partition(";")[0].strip().lower().endswith(end))
    name = next(ranked, min(content, key=is_binary, default=""))
    return name, mapping(content.get(name))


def _body(node: dict[str, Any], simplifier: Simplifier) -> tuple[Body | None, list[_Argument]]:
    media_type, media = _media(node)
    if not media_type:
        return None, []
    schema = simplifier.flatten(media.get("schema"))[0]
    fields, required = simplifier.fields(schema)
    if "*" in media_type and not is_binary(media_type):
        media_type = BYTES if _is_file(schema) else JSON
    needed, more = flag(node.get("required")), schema.get("additionalProperties")
    files = _files(fields, simplifier) if media_type.startswith("multipart/") else {}
    fields, declared = fields | files, mapping(media.get("encoding"))
    encoding = {n: _encoding(mapping(declared.get(n)), n in files) for n in fields if declared.get(n) or n in files}
    body = Body(media_type, needed, encoding)
    is_open = more not in (None, False) or schema.keys() & {"oneOf", "anyOf", "patternProperties"}
    if types(schema) == ["object"] and not is_open and (fields or more is False):
        arguments = [_Argument(BodyField(name), field, name in required) for name, field in fields.items()]
        return body if arguments or needed else None, arguments
    whole = schema | {"properties": fields} if files else media.get("schema")
    whole = whole or ({} if "json" in media_type or "form" in media_type else {"type": "string"})
    return body, [_Argument(BodyField(None), _described(whole, node), needed)]


def _encoding(given: dict[str, Any], binary: bool) -> Encoding:
    style = text(given.get("style")) or ("form" if "explode" in given else None)
    explode = flag(given.get("explode", style in (None, "form")))
    content_type = min(map(str.strip, text(given.get("contentType")).split(",")), key=is_binary) or None
    return Encoding(content_type, style, explode, flag(given.get("allowReserved")), binary)


def _files(fields: dict[str, Any], simplifier: Simplifier) -> dict[str, Schema]:
    """The fields that hold a file or several, each with the schema that the model fills instead."""
    files = {}
    for name, field in fields.items():
        flat = simplifier.unless_null(field)
        if _is_file(flat):
            files[name] = _described(_FILE, flat | {"example": None})
        elif _is_file(simplifier.unless_null(flat.get("items"))):
            files[name] = _described({"items": _FILE}, flat | {"example": None})
    return files


def _is_file(schema: Schema) -> bool:
    is_text = schema.keys() & {"contentSchema", "contentEncoding"}  # JSON or base64 in an ordinary field
    is_media = "contentMediaType" in schema and not is_text
    return is_media or schema.get("format") == "binary" or schema.get("type") == "file"
