"""Which store a command works on."""

import os

from longrein.errors import UsageError
from longrein.threads import Store

NO_STORE = "Say where the threads are kept: --store FILE or URL, or set LONGREIN_STORE."


def place(option: str | None) -> str | None:
    return option if option is not None else os.environ.get("LONGREIN_STORE") or None


def exists(store: Store) -> bool:
    """SQLite would make a store of a missing or empty file as soon as it was read."""
    from longrein.threads.sqlite import SQLiteStore

    return store.path.is_file() and store.path.stat().st_size > 0 if isinstance(store, SQLiteStore) else store.shared


def require(store: Store) -> Store:
    if not exists(store):
        raise UsageError(f"There is no store at {store.path}." if hasattr(store, "path") else NO_STORE)
    return store
