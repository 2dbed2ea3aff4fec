"""Reads agents.txt: either the facts of agents.json laid out as text, or free prose with a base URL."""

import re
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from longrein import _documents
from longrein.apis.description import ANY_METHOD, Description, Operation, SecurityScheme
from longrein.apis.formats import agents_json, inputs
from longrein.apis.formats.values import Node, sequence
from longrein.errors import UsageError

MAX_PROSE = 100_000
BASE_URL = re.compile(r"^[-#*> \t]{0,20}base[ _]url\**[ \t]{0,9}:[*\s`<\"']{0,20}([^\s`>*\"']+)", re.I | re.M)
_VALUES = {"endpoint": "label", "description": "description", "method": "method", "url template": "path"}
_VALUES |= {"auth code": "auth_code", "base url": "base_url"}
_LISTS = {"headers": "headers", "path parameters": "path_params", "query parameters": "query_params"}
_LISTS |= {"body parameters": "body_params", "notes": "notes", "examples": "examples"}
_LITERALS = {"True": True, "False": False}


def read(content: str, base: str, source: str, name: str) -> Description:
    root, *endpoints = _sections(content)
    root["base_url"] = base.rstrip(".,;")
    if endpoints and all(node.get("method", "").isalpha() and node.get("path") for node in endpoints):
        for node in endpoints:
            node["name"] = " ".join(re.findall(r"[^\W_]+", node["label"].lower())) or node["method"] + node["path"]
        return agents_json.read(root | {"endpoints": endpoints}, source, name)
    if len(content) > MAX_PROSE:
        raise UsageError(f"the model would have to read it whole, and it has over {MAX_PROSE:,} characters")
    schemes: dict[str, SecurityScheme] = {}
    base = agents_json.base_url(root["base_url"])
    operation = Operation(
        name="request",
        method=ANY_METHOD,
        base_url=base,
        path="/{path}",
        build_inputs=partial(inputs.build, agents_json.NO_REFERENCES, "/{path}", _GENERAL_PARAMETERS, _GENERAL_BODY),
        description=f"Send a request to {base}, as the notes on this API describe.",
        security=agents_json.security(root.get("auth_code"), schemes),
        headers=root.get("headers", {}),
    )
    return Description(name, root.get("label", name), source, (operation,), base, content.strip(), schemes)


def _sections(content: str) -> list[Node]:
    """The head, and then each endpoint. A line that fits nowhere becomes a note, so the model still reads it."""
    sections: list[Node] = [{"notes": []}]
    heading = ""
    lines = (line.strip() for line in content.split("\n"))
    for line in lines:
        node = sections[-1]
        label, colon, value = (part.strip() for part in line.partition(":"))
        key = label.lower().partition("(")[0].strip() if colon else ""
        if line.startswith("```"):
            block = "\n".join(takewhile(lambda row: not row.startswith("```"), lines))
            example: Any = block
            with suppress(_documents.Malformed):
                example = _documents.parse(block) if block.startswith(("{", "[")) else block
            node.setdefault("examples" if sections[1:] else "notes", []).extend(sequence(example))
        elif key == "endpoint":
            sections.append({"label": value, "notes": []})
            heading = ""
        elif key in _VALUES:
            node[_VALUES[key]], heading = value, ""
        elif key in _LISTS and not value:
            heading = _LISTS[key]
        elif line.startswith(("- ", "* ")) and heading not in ("", "notes", "examples"):
            about = value if heading == "headers" else _LITERALS.get(value, value)
            node.setdefault(heading, {})[label[2:].strip()] = about
        elif line.startswith("# ") and "label" not in node:
            node["label"] = line[2:]
        elif line.strip("-") and not (line.startswith("##") and line.endswith("##")):
            node["notes"].append(line.removeprefix("- "))
    return sections


_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
_GENERAL_PARAMETERS: list[Node] = [
    {"name": "method", "in": "method", "required": True, "schema": {"type": "string", "enum": _METHODS}},
    {
        "name": "path",
        "in": "path",
        "style": "segments",
        "schema": {"type": "string"},
        "description": "What follows the base URL, without the query.",
    },
    {"name": "query", "in": "query", "schema": {"type": "object"}, "description": "The query parameters."},
]
_GENERAL_BODY = {"description": "The JSON body, if any.", "content": {"application/json": {}}}
