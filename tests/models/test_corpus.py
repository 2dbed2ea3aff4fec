"""Recorded replies of real providers. They are not part of the project, so these tests skip without them."""

import csv
import json
import random
from pathlib import Path

import pytest

from longrein.errors import ModelError
from longrein.messages import from_json, to_json
from longrein.models import Anthropic, OpenAIChat, OpenAIResponses
from tests.models import fuzzing
from tests.models.support import ask, continued, read
from tests.servers import Reply, Server, answering

WIRE = Path(__file__).parents[3] / "shared" / "corpus" / "wire"
KINDS = {"chat": OpenAIChat, "responses": OpenAIResponses, "messages": Anthropic}
CATEGORIES = {"401": "auth", "bad-key": "auth", "429": "rate_limit", "context": "context_length"}

if not WIRE.exists():
    pytest.skip("the recordings are absent", allow_module_level=True)
ROWS = list(csv.DictReader((WIRE / "SOURCES.tsv").read_text("utf-8").splitlines(), delimiter="\t"))


@pytest.mark.parametrize("pieces", [1, 7, 400])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
async def test_recording(row, pieces):
    file = WIRE / row["file"]
    kind, expected_file = KINDS[file.parent.name], file.with_suffix(".expected.json")
    recording = Reply(fuzzing.split(random.Random(pieces), file.read_bytes(), pieces), int(row["http_status"]))
    if not expected_file.exists():
        with pytest.raises(ModelError) as caught:
            await read(kind, recording)
        assert caught.value.category == next((c for word, c in CATEGORIES.items() if word in file.name), "bad_request")
        return

    async with Server(recording, answering("ok")) as server:
        model = kind("m", base_url=server.url, retries=0)
        reply = await ask(model)
        await ask(model, *continued(reply))
    cached = reply.usage.cache_read_tokens + reply.usage.cache_write_tokens if kind is Anthropic else 0
    assert json.loads(expected_file.read_bytes()) == {
        "text": reply.text,
        "tool_calls": [{"name": call.name, "arguments": call.args} for call in reply.calls],
        "input_tokens": reply.usage.input_tokens - cached,
        "output_tokens": reply.usage.output_tokens,
    }
    assert from_json(to_json([reply])) == [reply]
    for words in filter(None, (reply.text, reply.reasoning)):
        assert json.dumps(words) not in json.dumps(reply.native)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
async def test_a_damaged_recording(row):
    file = WIRE / row["file"]
    await fuzzing.try_damaged(KINDS[file.parent.name], file.read_bytes(), times=15, status=int(row["http_status"]))
