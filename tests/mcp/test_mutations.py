"""A damaged config file loads, or raises our own error. No server is started."""

import random

from longrein.errors import UsageError
from longrein.mcp import mcp_servers
from tests.apis import mutations

LOCAL = {"command": "run", "args": ["--key", "${input:key}"], "env": {"A": "${B:-c}"}, "envFile": ".env", "cwd": "."}
REMOTE = {"type": "http", "url": "https://a.example/mcp", "headers": {"K": "Bearer abcdef"}, "disabledTools": ["a"]}
CONFIG = {"mcpServers": {"local": LOCAL, "remote": REMOTE, "off": {"disabled": True}}}


def outcome(folder, name, seed):
    (folder / name).write_bytes(mutations.of_value(CONFIG, random.Random(seed)))
    try:
        mcp_servers(folder / name, inputs={"key": "a key"})
    except UsageError:
        return "refused"
    return "loaded"


def test_only_our_errors_come_out(tmp_path):
    (tmp_path / ".env").write_text("D=e")
    assert {outcome(tmp_path, "mcp.json", seed) for seed in range(500)} == {"loaded", "refused"}
