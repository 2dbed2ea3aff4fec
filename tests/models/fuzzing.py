"""Damages replies at random, and checks what must hold whatever a model sends."""

import contextlib
import json
from random import Random

from longrein.errors import ModelError
from longrein.messages import from_json, to_json
from tests.models.support import ask, continued
from tests.servers import Reply, Server

ODD_VALUES = [None, True, 0, -1, 7, 1.5, 10**30, float("inf"), float("nan"), "", " ", "x", "{", "}", "\ud83d", "\0"]
ODD_VALUES += [[], [None], [1], ["x"], [{}], [[]], {}, {"x": 1}, {"type": "text"}, {"$text": [0, 1]}, "DEEP"]
ODD_BYTES = [b"\n", b"\n\n", b"\r", b"\xff", b"\xef\xbb\xbf", b"\\ud800", b"\\", b'"', b"{", b"}", b"[", b"]", b":"]
ODD_BYTES += [
    b"data:",
    b"data: [DONE]\n\n",
    b"event: error\n",
    b"error: ",
    b"<think>",
    b"</think>",
    b"```",
    b"9" * 5000,
]


def damaged(random, data):
    """A body, whole or streamed, after a few changes to its values, its lines or its bytes."""
    for _ in range(random.randint(1, 3)):
        data = random.choice([_with_odd_value] * 4 + [_reordered, _with_odd_bytes])(random, data)
    return data


def split(random, data, most):
    cuts = sorted(random.randint(0, len(data)) for _ in range(most - 1))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]


async def check(model, **request):
    """Either one of our errors, or a reply that was heard as it is, can be stored, and can be sent back."""
    try:
        reply = await ask(model, **request)
    except ModelError as error:
        str(error).encode()
        return False
    [stored] = from_json(to_json([reply]))
    assert (stored.text, stored.reasoning, stored.usage) == (reply.text, reply.reasoning, reply.usage)
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) >= 0
    with contextlib.suppress(ModelError):
        await ask(model, *continued(stored), **request)
    return True


async def try_damaged(kind, body, times, status=200):
    """Serves that many damaged copies of the body, and returns how many were read as replies."""
    random, replies = Random(body), 0
    async with Server() as server:
        model = kind("m", base_url=server.url, retries=0)
        for _ in range(times):
            server.replies = [Reply(split(random, damaged(random, body), 3), status), Reply([body], status)]
            replies += await check(model, stream=True)
    return replies


def _with_odd_value(random, data):
    lines = data.split(b"\n") if b"data:" in data else [data]
    at = random.choice([at for at, line in enumerate(lines) if b"{" in line] or [0])
    head, brace, rest = lines[at].partition(b"{")
    try:
        root = json.loads(brace + rest)
        places = list(_places(root))
        parent, key = random.choice(places)
        other, other_key = random.choice(places)
        value = random.choice([*ODD_VALUES, *[json.loads(json.dumps(other[other_key]))] * 3])
        if isinstance(parent, dict) and random.randint(0, 3) == 0:
            key = random.choice([str(other_key), "unknown", "error", "index", "text", "refusal"])
        parent[key] = value
        if random.randint(0, 7) == 0:
            del parent[key]
        depth = random.choice([150, 400, random.randint(850, 1000), 5000])
        lines[at] = head + json.dumps(root).encode().replace(b'"DEEP"', b'{"a":' * depth + b"1" + b"}" * depth)
    except (ValueError, IndexError, RecursionError):  # an earlier change left nothing to work on
        return data
    return b"\n".join(lines)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _reordered(random, data):
    events = data.split(b"\n\n")
    at = random.randrange(len(events))
    event = random.choice([events.pop, events.__getitem__])(at)
    if random.randint(0, 2):
        events.insert(random.randint(0, len(events)), event)
    return b"\n\n".join(events)


def _with_odd_bytes(random, data):
    at = random.randint(0, len(data))
    return data[:at] + random.choice([b"", *ODD_BYTES]) + data[at + random.choice([0, 0, 1, 20, len(data)]) :]
