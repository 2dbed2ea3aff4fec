"""`longrein threads list`. It asks the store itself, so that it need not import a runner."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, get_args

import click

from longrein.cli import options, stores
from longrein.cli.output import command, minute, note, say, say_json_lines
from longrein.threads import Status, Store, ThreadInfo, open_store
from longrein.threads.ids import check_name


@click.command()
@options.reading
@click.option("--status", type=click.Choice(get_args(Status)), help="Only threads with this status.")
@click.option("--user", metavar="USER", help="Only this user's threads.")
@click.option("--parent", metavar="THREAD", help="The child threads of this one.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=50, metavar="N", help="The size of a page.")
@click.option("--after", metavar="CURSOR", help="The cursor of the last thread on the page before.")
@click.option("--json", "as_json", is_flag=True, help="Print each thread as a line of JSON.")
def list_threads(limit: int, after: str | None, as_json: bool, **given: Any) -> None:
    """List threads, newest first."""
    filters = {name: given[name] for name in ("status", "user", "parent")}
    for name, value in filters.items():
        if value is not None:
            check_name(f"--{name}", value, longest=10_000)
    before = None if after is None else ThreadInfo.position(after)

    async def read(store: Store) -> Sequence[ThreadInfo]:
        async with aclosing(store):
            return await store.threads(**filters, before=before, limit=limit + 1)

    found = asyncio.run(read(_store(given["store"], given["agent"], given["env_file"])))
    page = found[:limit]
    if as_json:
        say_json_lines(map(fields, page))
    elif page:
        say(_table(page))
    else:
        note("No threads.")
    if len(found) > limit:
        following = command("threads list", **given, limit=limit, after=page[-1].cursor)
        note(f"Next page: {following}{' --json' if as_json else ''}")


def fields(info: ThreadInfo) -> dict[str, Any]:
    """With those that have their default value, so that scripts find every one."""
    internal = ("lease", "posted")
    return {name: getattr(info, name) for name in (*info.__struct_fields__, "cursor") if name not in internal}


def _store(store: str | None, agent: str | None, env_file: Path | None) -> Store:
    if agent is None and env_file is None:
        return stores.require(open_store(stores.place(store)))
    from longrein.cli.loading import load_reader

    return load_reader(store, agent, env_file).store


def _table(threads: Sequence[ThreadInfo]) -> str:
    rows = [("THREAD", "STATUS", "UPDATED", "AGENT", "USER", "TITLE")]
    rows += [(t.id, t.status, minute(t.updated), t.runner, t.user or "-", t.title) for t in threads]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
