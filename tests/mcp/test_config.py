import json
import sys
from pathlib import Path

import pytest

from longrein import Agent
from longrein.errors import UsageError
from longrein.mcp import McpServer, mcp_servers
from longrein.testing import Scripted, call

PLAIN = str(Path(__file__).with_name("plain_server.py"))
VS_CODE = """{
\t// Servers for this project, /* and no others
\t"inputs": [{"id": "who", "type": "promptString"}],
\t"servers": {
\t\t"s": {
\t\t\t"type": "stdio", "command": "${env:PYTHON}", "args": ["${SCRIPT}",], /* "args": [] */
\t\t\t"envFile": ".env", "disabledTools": ["write"],
\t\t\t"env": {"WHO": "${input:who}", "AT": "${workspaceFolder}", "N": 1, "U": "${UNSET:-a://b,]}", "NO": null},
\t\t},
\t\t"off": {"command": "${UNSET}", "disabled": true},
\t},
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_an_editor_saves_it(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("SCRIPT", PLAIN)
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text("FROM_FILE=yes")
    (file := tmp_path / ".vscode" / "mcp.json").write_text(VS_CODE, encoding, newline="\r\n")
    async with Agent(Scripted(call("s__env"), "Done."), tools=[mcp_servers(file, inputs={"who": "é"})]) as agent:
        env = json.loads((await agent.run("Go.")).messages[-2].text)
        assert "s__write" not in agent.tools and "s__crash" in agent.tools
    assert env.items() >= {"WHO": "é", "AT": str(tmp_path), "N": "1", "U": "a://b,]", "FROM_FILE": "yes"}.items()


def test_choosing_servers():
    config = {"mcp": {"servers": {"a": {"command": "a"}, "b": {"command": "${UNSET}"}}}}
    assert [server.name for server in mcp_servers(config, servers=["a"]).servers] == ["a"]
    with pytest.raises(UsageError, match="no server 'c'"):
        mcp_servers(config, servers=["c"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('/*\n*/{"mcpServers": {"a": {"command": "C:\\Users"}}}', "escape: line 2"),
        ("\n", "it is empty"),
        ('```json\n{"mcpServers": {"a": {"command": "a", "envFile": "~nobody-here/x"}}}\n```', "server 'a'.*nobody"),
        ('{"mcpServers": {"a": {"url": "http://[a"}}}', "server 'a'.*a host"),
        ("[]", 'no "mcpServers"'),
        ('{"mcpServers": {"a": {}}}', "server 'a'.*either a command or a url"),
        ('{"mcpServers": {"a": {"command": "a", "args": "-y"}}}', "server 'a'.*args"),
        ('{"mcpServers": {"a": {"command": "${env:UNSET}"}}}', "variable UNSET"),
        ('{"mcpServers": {"a": {"command": "${input:key}"}}}', "inputs={'key'"),
        ('{"mcpServers": {"a": {"type": "ws", "url": "ws://a"}}}', "not 'ws'"),
    ],
)
def test_a_bad_file_names_the_cause(text, expected, tmp_path):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=expected):
        mcp_servers(tmp_path / "mcp.json")


@pytest.mark.parametrize("given", [{"command": ["a", "b"]}, {"command": "a", "env": ["A=1"]}, {"url": 5}])
def test_a_setting_of_the_wrong_type_is_our_error(given):
    with pytest.raises(UsageError, match="MCP server 'a'"):
        McpServer("a", **given)
