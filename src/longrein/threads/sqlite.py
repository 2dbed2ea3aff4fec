"""Threads in a SQLite file."""

import contextlib
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from longrein._workers import Workers
from longrein.errors import StoreError
from longrein.threads.sql import OLDEST, Connection, SqlStore, T, Values
from longrein.threads.store import ThreadInfo

# A short log is soon written over, and flushing an overwrite costs about half as much as flushing a file that grew.
_SETTINGS = """
pragma journal_mode = wal; pragma synchronous = full; pragma wal_autocheckpoint = 128;
pragma secure_delete = on; pragma temp_store = memory"""

#: A larger file takes too long to rewrite on each delete, since no run can write meanwhile.
_LARGEST_REWRITE = 16 << 20


class _Write:
    __slots__ = ("error", "result", "work")

    def __init__(self, work: Callable[[Connection], Any]) -> None:
        self.work = work
        self.result: Any = None
        self.error: Exception | None = None


class SQLiteStore(SqlStore):
    dialect: ClassVar = {
        "NOW": "((julianday('now') - 2440587.5) * 86400)",
        "NAME": "text",
        "BYTES": "blob",
        "PAIRS": "json_each(?)",
    }
    begin_write = "begin immediate"
    driver_error = sqlite3.Error
    patience = 30.0

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        super().__init__(str(self.path), connections=4)
        self._writer = Workers("longrein-store", most=1)
        self._waiting: dict[int, deque[_Write]] = {}  # by process

    def _connect(self) -> sqlite3.Connection:
        if not self.path.parent.is_dir():
            raise StoreError(f"Could not use {self.path}: its folder does not exist.")
        with contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)  # conversations are private
        db = sqlite3.connect(self.path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(db, lock=self.begin_write)
            db.executescript(_SETTINGS)
        except BaseException as error:
            self._close_unchanged(db)
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            raise
        return db

    def _close_unchanged(self, db: sqlite3.Connection) -> None:
        """The last connection to close moves a leftover log into the file, unless that connection is read-only."""
        with contextlib.ExitStack() as readers, contextlib.closing(db), contextlib.suppress(OSError, sqlite3.Error):
            if os.path.getsize(f"{self.path}-wal"):
                reader = sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True, timeout=0)
                readers.enter_context(contextlib.closing(reader)).execute("pragma schema_version")

    def _has_format_table(self, db: Connection) -> bool:
        names = [name for (name,) in db.execute("select name from sqlite_master")]
        if "longrein_format" in names:
            return True
        # SQLite takes a file of a single byte for an empty database.
        if names or self.path.stat().st_size == 1:
            raise self._foreign()
        return False

    def _foreign(self) -> StoreError:
        return StoreError(f"{self.path} is not a Longrein store, and was left as it is. Choose another file.")

    def _will_pass(self, error: Exception, db: Connection | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def _extend(
        self, db: Connection, head: str, values: Values, info: ThreadInfo, entries: Sequence[bytes], taken: int
    ) -> bool:
        if not self._do(db, head, *values).rowcount:
            return False
        rows = [(info.id, seq, body) for seq, body in enumerate(entries, info.length - len(entries) + 1)]
        db.executemany("insert into longrein_entries values (?, ?, ?)", rows)
        if taken:
            self._do(db, f"delete from longrein_inbox where {OLDEST}", info.id, info.id, taken)
        return True

    async def _write(self, work: Callable[[Connection], T], alone: bool = False) -> T:
        """Writes that wait together share one transaction, and so one flush to the disk."""
        waiting = self._waiting.setdefault(os.getpid(), deque())
        waiting.append(write := _Write(work))
        try:
            await self._writer.run(self._commit, waiting)
        except BaseException:
            with contextlib.suppress(ValueError):
                waiting.remove(write)
            raise
        if write.error:
            raise StoreError(str(write.error))
        result: T = write.result
        return result

    def _commit(self, waiting: deque[_Write]) -> None:
        batch = []
        with contextlib.suppress(IndexError):
            while True:
                batch.append(waiting.popleft())

        def work(db: Connection) -> None:
            for write in batch:
                write.result = write.work(db)

        try:
            if batch:
                self._transact(self.begin_write, work)
        except Exception as error:
            for write in batch:
                write.error = error

    async def delete(self, thread: str, erase: bool = True) -> bool:
        deleted = await super().delete(thread)
        if erase:
            await self._workers.run(self._transact, None, self._erase_remains)
        return deleted

    def _erase_remains(self, db: Connection) -> None:
        """`secure_delete` misses the log, and the copies that rows leave behind when they move between pages."""
        if self.path.stat().st_size <= _LARGEST_REWRITE:
            db.execute("vacuum")
        if db.execute("pragma wal_checkpoint(truncate)").fetchall()[0][0]:
            error = sqlite3.OperationalError("the thread is deleted, but an open reader keeps its text in the log")
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error

    async def aclose(self) -> None:
        await super().aclose()
        self._writer.release()
