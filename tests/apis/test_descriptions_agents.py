import json

import pytest

from longrein.apis.description import ANY_METHOD, OAuthFlow, SecurityScheme
from longrein.apis.formats import load
from longrein.errors import UsageError

ENDPOINT = {
    "name": "add_note",
    "description": "Add a note.",
    "method": "post",
    "path": "/books/{book}/notes",
    "headers": {"version": 2},
    "query_params": {"draft": "Keep it private (boolean, optional)."},
    "body_params": {
        "at": "Object with 'zone' (string, required).",
        "phone": "Phone number, not required.",
        "pinned": True,
    },
    "examples": [{"parameters": {"book": "b1", "labels": ["x"]}}],
    "notes": ["Notes are public."],
}
JSON = {"agent": "notes", "base_url": "https://notes.example/v1/", "headers": {"Version": "1"}, "endpoints": [ENDPOINT]}
TEXT = """\
# Notes API
Base URL: notes.example/v1
Auth Code: query::key
Headers:
- Version: 1

## Notes API ##
---

Endpoint: 📝 Add Note
Description: Add a note.
Method: POST
URL Template: https://notes.example/v1/books/{book}/notes?draft={draft}
Query Parameters (optional):
- draft: Keep it private (boolean, optional).
Headers:
- version: 2
Body Parameters:
- at: Object with 'zone' (string, required).
- phone: Phone number, not required.
- pinned: True
Examples:
```json
{"parameters": {"book": "b1", "labels": ["x"]}}
```
Notes:
- Notes are public.
---
"""


@pytest.mark.parametrize("content", [json.dumps(JSON), TEXT, "\ufeff" + TEXT.replace("\n", "  \r\n")])
def test_json_and_text_give_the_same_operation(content):
    (operation,) = load("agents", content.encode()).operations
    assert (operation.name, operation.method, operation.headers) == ("add_note", "POST", {"version": "2"})
    assert operation.base_url + operation.path == "https://notes.example/v1/books/{book}/notes"
    assert operation.description.startswith("Add a note.\nNotes are public.\nExample: ")
    schema = operation.inputs.schema
    assert schema["required"] == ["book", "at"]
    assert {name: one.get("type") for name, one in schema["properties"].items()} == {
        "book": "string",
        "draft": "boolean",
        "at": "object",
        "phone": None,
        "pinned": "boolean",
        "labels": "array",
    }


@pytest.mark.parametrize(
    ("auth", "scheme"),
    [
        ("none", None),
        ("query::appid::i", SecurityScheme("api_key", "query", "appid")),
        ({"type": "body", "format": "key", "code": "i"}, SecurityScheme("api_key", "body", "key")),
        ("header::Bearer", SecurityScheme("bearer")),
        ("header::Authorization::Bearer", SecurityScheme("bearer")),
        ("header", SecurityScheme("api_key", "header", "")),
        ("api_key", SecurityScheme("api_key", "query", "api_key")),
        ("oauth::i", SecurityScheme("oauth", authorization_code=OAuthFlow())),
        ("machine::Token", SecurityScheme("oauth", prefix="Token", client_credentials=OAuthFlow())),
    ],
)
def test_auth_codes(auth, scheme):
    description = load("agents", json.dumps(JSON | {"auth": auth}).encode())
    needed = [description.security_schemes[name] for option in description.operations[0].security for name in option]
    assert needed == ([scheme] if scheme else [])


@pytest.mark.parametrize("line", ["Base URL: notes.example/v1", "**Base URL:** `https://notes.example/v1/`"])
def test_prose_gives_its_text_and_one_general_tool(line):
    content = f"Our notes: all of them.\n{line}\n\nEndpoint: ask GET /notes for a list."
    description = load("agents.txt", content.encode())
    (operation,) = description.operations
    assert (description.notes, operation.method, operation.base_url) == (
        content,
        ANY_METHOD,
        "https://notes.example/v1",
    )
    assert list(operation.inputs.arguments) == ["path", "method", "query", "body"]


def test_a_template_cannot_leave_the_base():
    with pytest.raises(UsageError, match="not under its base URL"):
        load("agents.txt", TEXT.replace("https://notes.example/v1/", "https://notes.example/v1.other/").encode())
