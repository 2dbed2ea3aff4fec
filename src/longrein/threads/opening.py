"""Turns what users pass as `store=` into a Store."""

import os
import weakref

from longrein.errors import UsageError
from longrein.threads.memory import MemoryStore
from longrein.threads.store import Store

StoreLike = str | os.PathLike[str] | Store | None

# Runners that name the same place share its connections, and hear of each other's changes without polling.
_open: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


def open_store(store: StoreLike) -> Store:
    """The Store for a SQLite path, a `postgresql://` URL or None. A Store is returned as it is."""
    if store is None or store == ":memory:":
        return MemoryStore()
    if not isinstance(store, str | os.PathLike):
        if not isinstance(store, Store):
            raise UsageError(f"store= takes a path, a postgresql:// URL or a Store, not {type(store).__name__}.")
        return store
    place = os.fspath(store)
    if place.startswith(("postgresql://", "postgres://")):
        from longrein.threads.postgres import PostgresStore

        return _open.setdefault(place, PostgresStore(place))
    if "://" in place or not place:
        what = f"a {place.partition('://')[0]}:// URL" if place else "an empty string"
        raise UsageError(f"store= takes the path of a SQLite file or a postgresql:// URL, not {what}.")
    from longrein.threads.sqlite import SQLiteStore

    opened = SQLiteStore(place)
    return _open.setdefault(str(opened.path), opened)
