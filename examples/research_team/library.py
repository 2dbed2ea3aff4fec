"""An MCP server, over stdio, that lists, searches and reads one folder: `python library.py FOLDER`."""

import sys
from itertools import islice
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

SUFFIXES = {".md", ".rst", ".txt"}
PAGE = 20_000  # characters
MATCHES = 30

folder = Path(sys.argv[1]).resolve()
server = MCPServer("library", log_level="ERROR")
# Marked as read-only, the tools need no approval.
reading_tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)


def documents() -> dict[str, Path]:
    """All that can be read, by name. That leaves out hidden files, and links that lead out of the folder."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {
        name: path
        for name, path in found.items()
        if path.suffix.lower() in SUFFIXES
        and "/." not in f"/{name}"
        and path.is_file()
        and path.resolve().is_relative_to(folder)
    }


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


@reading_tool
def list_documents() -> str:
    """List the names of the documents."""
    return "\n".join(documents()) or "There are no documents."


@reading_tool
def search(query: str) -> str:
    """Find the first lines that hold every word of the query, in any case, as `name:line: text`."""
    words = query.casefold().split()
    matches = (
        f"{name}:{number}: {line[:300]}"
        for name, path in documents().items()
        for number, line in enumerate(text_of(path).splitlines(), 1)
        if all(word in line.casefold() for word in words)
    )
    return "\n".join(islice(matches, MATCHES)) or "Nothing matches."


@reading_tool
def read(name: str, start: int = 0) -> str:
    """Read a document by its name, from the character `start`."""
    if not (path := documents().get(name)):
        raise ToolError(f"There is no document named {name!r}.")
    text, end = text_of(path), start + PAGE
    return text[start:end] + (f"\n[Read on with start={end}.]" if len(text) > end else "")


if __name__ == "__main__":
    server.run()
