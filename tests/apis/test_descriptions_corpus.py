import csv
import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from longrein.apis.formats import load

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus")
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
checked = set()


def check(description):
    assert len({operation.name for operation in description.operations}) == len(description.operations)
    for operation in description.operations:
        schema = operation.inputs.schema
        assert all(map(NAME.fullmatch, [operation.name, *schema["properties"]]))
        assert schema["properties"].keys() == operation.inputs.arguments.keys()
        assert len(json.dumps(schema, allow_nan=False)) < 12_000
        # Most arguments recur, and a check of each costs more than all the loading.
        new = {name: one for name, one in schema["properties"].items() if repr(one) not in checked}
        Draft202012Validator.check_schema(schema | {"properties": new})
        checked.update(map(repr, new.values()))


@pytest.mark.parametrize("path", sorted(CORPUS.glob("openapi/*.[jy]*")), ids=lambda path: path.name)
def test_every_openapi_operation_is_a_valid_tool(path):
    rows = csv.DictReader((path.parent / "SOURCES.tsv").read_text().splitlines(), delimiter="\t")
    description = load(path)
    assert len(description.operations) == next(int(row["operations"]) for row in rows if row["file"] == path.name)
    check(description)


@pytest.mark.parametrize("path", sorted(CORPUS.glob("agents-json/*/*.txt")), ids=lambda p: f"{p.parent.name}/{p.name}")
def test_agents_txt_holds_the_same_tools_as_agents_json(path):
    def facts(description):
        check(description)
        return [(o.method, o.base_url, o.path, o.headers, o.inputs) for o in description.operations]

    original = CORPUS / "agents-json" / "agents" / f"{path.stem}.json"
    assert len(facts(load(original))) == len(json.loads(original.read_bytes())["endpoints"])
    assert facts(load(path)) == facts(load(original))


def test_the_map():
    entries = load(CORPUS / "agents-json" / "agents_map.yaml")
    assert [(entry.name, len(load(entry.place).operations)) for entry in entries] == [
        ("google-calendar", 5),
        ("google-places", 5),
    ]
