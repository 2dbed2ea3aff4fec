"""A damaged description loads, or raises our own error. Nothing is sent, and no URL is read."""

import json
import random
from collections import Counter
from contextlib import suppress

import jsonschema_rs
import pytest

from longrein.apis import Api
from longrein.errors import ToolError, UsageError
from longrein.messages import ToolCall
from tests.apis import mutations
from tests.apis.test_descriptions_agents import JSON, TEXT

PET = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "name": {"type": "string", "pattern": "^.", "maxLength": 9, "examples": ["Rex"]},
        "age": {"anyOf": [{"type": "integer", "minimum": 0, "multipleOf": 1, "enum": [1, 2]}, {"type": "null"}]},
        "photo": {"type": "string", "format": "binary"},
        "kin": {"type": "array", "items": {"$ref": "#/components/schemas/Pet"}},
        "twin": {"oneOf": [{"$ref": "#/components/schemas/Pet"}], "discriminator": {"propertyName": "name"}},
    },
}
FORM = {"schema": {"allOf": [{"$ref": "#/components/schemas/Pet"}]}, "encoding": {"kin": {"style": "deepObject"}}}
OPENAPI = {
    "openapi": "3.1.0",
    "info": {"title": "Pets", "description": "About pets."},
    "servers": [{"url": "https://{zone}.example", "variables": {"zone": {"default": "eu"}}}],
    "security": [{"key": []}, {"oauth": ["read"]}],
    "paths": {
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
            "get": {
                "tags": ["pets"],
                "parameters": [{"name": "q", "in": "query", "style": "form"}, {"name": "h", "in": "header"}],
                "responses": {"200": {"content": {"application/json": {}}}},
            },
            "put": {"operationId": "save", "requestBody": {"required": True, "content": {"multipart/form-data": FORM}}},
        }
    },
    "components": {
        "schemas": {"Pet": PET},
        "securitySchemes": {
            "key": {"type": "apiKey", "in": "header", "name": "K"},
            "oauth": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token", "scopes": {"read": ""}}}},
        },
    },
}
IDS = {"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}, "collectionFormat": "pipes"}
SWAGGER = {
    "swagger": "2.0",
    "host": "pets.example",
    "basePath": "/v1",
    "schemes": ["https"],
    "consumes": ["application/json"],
    "securityDefinitions": {"o": {"type": "oauth2", "flow": "application", "tokenUrl": "/token"}},
    "paths": {
        "/pets": {
            "post": {"parameters": [IDS, {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]},
            "put": {"parameters": [{"name": "photo", "in": "formData", "type": "file", "required": True}]},
        }
    },
    "definitions": {"Pet": {"properties": {"name": {"type": "string"}, "twin": {"$ref": "#/definitions/Pet"}}}},
}
SAMPLES = {
    "openapi.json": OPENAPI,
    "swagger.json": SWAGGER,
    "agents.json": JSON,
    "agents.txt": TEXT,
    "prose.txt": "# Notes\nBase URL: https://notes.example/v1\nAuth Code: header::Bearer\nGET /notes lists them.\n",
    "agents_map.yaml": ["open-meteo", "pets.json", {"pets": "pets.json"}],
}
ARGUMENTS = ["a", 1, ["a"], {"a": [1]}, None, {"filename": "a.txt", "text": "a"}, "GET"]


def outcome(folder, name, seed):
    rng, sample = random.Random(seed), SAMPLES[name]
    (folder / name).write_bytes((mutations.of_text if isinstance(sample, str) else mutations.of_value)(sample, rng))
    try:
        tools = Api(folder / name).known_tools()
    except UsageError:
        return "refused"
    for tool in tools[:3]:
        schema = json.loads(json.dumps(tool.spec.parameters, allow_nan=False))
        jsonschema_rs.meta.validate(schema)
        for _ in range(6):
            names = [key for key in schema["properties"] if key in schema.get("required", ()) or rng.random() < 0.3]
            args = {key: rng.choice(ARGUMENTS) if rng.random() < 0.5 else "a" for key in names}
            with suppress(ToolError):
                tool.validate(ToolCall(tool.name, json.dumps(args)))  # which also builds the request
    return "loaded"


@pytest.mark.parametrize("name", SAMPLES)
def test_only_our_errors_come_out(name, tmp_path):
    (tmp_path / "pets.json").write_text(json.dumps(OPENAPI))
    assert Counter(outcome(tmp_path, name, seed) for seed in range(300)).keys() == {"loaded", "refused"}
