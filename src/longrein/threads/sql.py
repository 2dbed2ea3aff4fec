"""The Store protocol in SQL, written once. A subclass supplies connections and a few words of dialect.

Drivers block, so they run in worker threads: a busy database never stalls an event loop, and one store with a bounded
number of connections serves every loop in the process.
"""

import contextlib
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from longrein import _json
from longrein._workers import Workers
from longrein.errors import StoreError
from longrein.threads.store import ALL, LEASE_SECONDS, Page, Status, ThreadInfo

T = TypeVar("T")
Values = tuple[object, ...]
Connection = Any  # sqlite3's or psycopg's, in autocommit mode

FORMAT = 1

_SCHEMA = f"""
create table longrein_format (version integer not null);
insert into longrein_format values ({FORMAT});
create table longrein_threads (
    id NAME primary key, created double precision not null, updated double precision not null, status text not null,
    length integer not null, posted integer not null, run text not null, lease text not null, runner text not null,
    owner text, parent NAME not null, title text not null, expires double precision not null
);
create index longrein_by_age on longrein_threads (parent, created, id);
create index longrein_by_status on longrein_threads (parent, status, created, id);
create index longrein_by_owner on longrein_threads (owner, parent, created, id) where owner is not null;
create table longrein_entries (
    thread NAME not null, seq integer not null, body BYTES not null, primary key (thread, seq)
);
create table longrein_inbox (
    thread NAME not null, seq integer not null, body BYTES not null, primary key (thread, seq)
);
create table longrein_keys (digest NAME primary key, thread NAME not null);
create index longrein_by_thread on longrein_keys (thread)"""

_CRASHED = "(status in ('running', 'crashed') and (status = 'crashed' or expires < NOW))"
_INFO = (
    f"id, created, updated, case when {_CRASHED} then 'crashed' else status end, length, posted, run, lease, runner, "
    "owner, nullif(parent, ''), title"
)
#: The oldest posts of a thread.
OLDEST = "thread = ? and seq in (select seq from longrein_inbox where thread = ? order by seq limit ?)"


class SqlStore(ABC):
    shared = True

    #: What stands for `?`, NOW, NAME, BYTES and PAIRS (the keys and values of a JSON object) in this file.
    dialect: ClassVar[dict[str, str]]
    begin_write: ClassVar[str]
    driver_error: ClassVar[type[Exception]]
    #: How long to keep trying through an outage.
    patience: ClassVar[float]

    def __init__(self, where: str, connections: int) -> None:
        self._where = where
        self._workers = Workers("longrein-store", connections)
        self._idle: dict[int, list[Connection]] = {}  # by process: after a fork, the parent's must not be touched
        self._translated: dict[str, str] = {}
        weakref.finalize(self, _close_idle, self._idle)

    @abstractmethod
    def _connect(self) -> Connection:
        """Opens a connection to a database whose tables are ready. See `_prepare`."""

    @abstractmethod
    def _has_format_table(self, db: Connection) -> bool: ...

    @abstractmethod
    def _will_pass(self, error: Exception, db: Connection | None) -> bool: ...

    @abstractmethod
    def _extend(
        self, db: Connection, head: str, values: Values, info: ThreadInfo, entries: Sequence[bytes], taken: int
    ) -> bool:
        """Runs the statement `head`. If that writes the thread's row, it adds the entries and drops the taken posts."""

    async def append(self, info: ThreadInfo, entries: Sequence[bytes], taken: int = 0) -> bool:
        attempts = 0

        def work(db: Connection) -> bool:
            nonlocal attempts
            attempts += 1
            if self._extend(db, *_head(info, info.length - len(entries)), info, entries, taken):
                return True
            # The connection may have broken after an earlier attempt was committed.
            now = self._info(db, info.id) if attempts > 1 else None
            return now is not None and now.replace(posted=info.posted, status=info.status) == info

        return await self._write(work, alone=True)

    async def read(self, thread: str, after: int = 0, limit: int = ALL) -> Page | None:
        def work(db: Connection) -> Page | None:
            sql = f"select body, {_INFO} from longrein_threads left join longrein_inbox on thread = id where id = ?"
            if not (rows := self._do(db, f"{sql} order by seq", thread).fetchall()):
                return None
            info, inbox = ThreadInfo(*rows[0][1:]), [row[0] for row in rows if row[0] is not None]
            if (last := min(after + limit, info.length)) <= after:
                return Page(info, [], inbox)
            # No transaction is needed, since entries never change. They can only go with their thread.
            sql = (
                "select body from longrein_entries where thread = ? and seq > ? and seq <= ? "
                "and exists (select 1 from longrein_threads where id = ? and created = ?) order by seq"
            )
            entries = [body for (body,) in self._do(db, sql, thread, after, last, thread, info.created).fetchall()]
            if len(entries) == last - after:
                return Page(info, entries, inbox)
            if (now := self._info(db, thread)) and now.created == info.created:
                raise StoreError(f"Thread {thread!r} is damaged: some of its entries are missing from {self._where}.")
            return None

        return await self._workers.run(self._transact, None, work)

    async def post(self, thread: str, item: bytes) -> ThreadInfo | None:
        posted: ThreadInfo | None = None

        def work(db: Connection) -> ThreadInfo | None:
            nonlocal posted
            if posted:  # the connection broke, maybe after the commit
                sql = "select 1 from longrein_inbox where thread = ? and seq = ? and body = ?"
                if self._do(db, sql, thread, posted.posted, item).fetchall():
                    return posted
            sql = f"update longrein_threads set posted = posted + 1 where id = ? returning {_INFO}"
            if posted := next((ThreadInfo(*row) for row in self._do(db, sql, thread).fetchall()), None):
                self._do(db, "insert into longrein_inbox values (?, ?, ?)", thread, posted.posted, item)
            return posted

        return await self._write(work)

    async def renew(self, leases: Mapping[str, str]) -> None:
        if leases:
            sql = "update longrein_threads set expires = NOW + ? where (id, lease) in (select key, value from PAIRS)"
            await self._write(lambda db: self._do(db, sql, LEASE_SECONDS, _json.encode(leases).decode()).rowcount)

    async def changed(self, versions: Mapping[str, int]) -> Sequence[str]:
        sql = (
            "select seen.key from PAIRS seen where not exists (select 1 from longrein_threads t where t.id = seen.key "
            f"and length + posted = cast(seen.value as integer) and not {_CRASHED})"
        )
        return [id for (id,) in await self._select(sql, _json.encode(versions).decode())]

    async def threads(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        parent: str | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 50,
    ) -> Sequence[ThreadInfo]:
        conditions: dict[str, Values] = {"parent = ?": (parent or "",)}
        if status == "crashed":
            conditions[_CRASHED] = ()
        elif status:
            conditions[f"status = ? and not {_CRASHED}"] = (status,)
        if user is not None:
            conditions["owner = ?"] = (user,)
        if before:
            conditions["(created, id) < (?, ?)"] = before
        # With the plus, SQLite sorts the few unfinished threads instead of walking all of them in order of age.
        age = "+created" if status == "crashed" else "created"
        sql = f"select {_INFO} from longrein_threads where {' and '.join(conditions)} order by {age} desc, id desc"
        values = [value for values in conditions.values() for value in values]
        return [ThreadInfo(*row) for row in await self._select(f"{sql} limit ?", *values, limit)]

    async def bind(self, key: str, thread: str) -> str:
        sql = "insert into longrein_keys values (?, ?) on conflict (digest) do update set digest = ? returning thread"
        return await self._write(lambda db: str(self._do(db, sql, key, thread, key).fetchall()[0][0]))

    async def delete(self, thread: str, erase: bool = True) -> bool:
        def work(db: Connection) -> bool:
            found, family = False, [thread]
            for id in family:  # given a recursive query, PostgreSQL scans the whole table
                # The thread's row goes first: its lock waits out an append, whose entries are then deleted too.
                found |= self._do(db, "delete from longrein_threads where id = ?", id).rowcount > 0
                for table in "longrein_entries", "longrein_inbox", "longrein_keys":
                    self._do(db, f"delete from {table} where thread = ?", id)
                family += [child for (child,) in self._do(db, "select id from longrein_threads where parent = ?", id)]
            return found

        return await self._write(work)

    async def aclose(self) -> None:
        if self._idle.get(os.getpid()):
            await self._workers.run(_close_idle, self._idle)
        self._workers.release()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._where}>"

    def _prepare(self, db: Connection, lock: str) -> None:
        """Creates the tables if there are none, and refuses a format that this release does not know."""
        if not self._has_format_table(db):
            db.execute(lock)
            if not self._has_format_table(db):  # another process may have been first
                for statement in _SCHEMA.split(";"):
                    self._do(db, statement)
            db.execute("commit")
        if (version := db.execute("select max(version) from longrein_format").fetchall()[0][0]) != FORMAT:
            raise StoreError(f"{self._where} has format {version}, and this Longrein reads {FORMAT}. Upgrade Longrein.")

    def _info(self, db: Connection, thread: str) -> ThreadInfo | None:
        rows = self._do(db, f"select {_INFO} from longrein_threads where id = ?", thread).fetchall()
        return ThreadInfo(*rows[0]) if rows else None

    def _sql(self, sql: str) -> str:
        if sql not in self._translated:
            translated = sql
            for word, meaning in self.dialect.items():
                translated = translated.replace(word, meaning)
            self._translated[sql] = translated
        return self._translated[sql]

    def _do(self, db: Connection, sql: str, *values: object) -> Any:
        return db.execute(self._sql(sql), values)

    def _select(self, sql: str, *values: object) -> Awaitable[list[Any]]:
        return self._workers.run(self._transact, None, lambda db: list(self._do(db, sql, *values).fetchall()))

    def _write(self, work: Callable[[Connection], T], alone: bool = False) -> Awaitable[T]:
        """Work that is `alone` writes with one statement, and so needs no transaction around it."""
        return self._workers.run(self._transact, None if alone else self.begin_write, work)

    def _transact(self, begin: str | None, work: Callable[[Connection], T]) -> T:
        """Runs in a worker thread."""
        idle, began, delay = self._idle.setdefault(os.getpid(), []), time.monotonic(), 0.005
        while True:
            db = None
            try:
                with contextlib.suppress(IndexError):
                    db = idle.pop()
                db = db or self._connect()
                if begin:
                    db.execute(begin)
                result = work(db)
                if begin:
                    db.execute("commit")
                idle.append(db)
                return result
            except Exception as error:
                will_pass = isinstance(error, self.driver_error) and self._will_pass(error, db)
                if db:
                    db.close()  # which also rolls back
                if not isinstance(error, self.driver_error | OSError):
                    raise
                if not will_pass or time.monotonic() - began > self.patience:
                    raise StoreError(f"Could not use {self._where}: {' '.join(str(error).split())}") from None
            time.sleep(delay := min(delay * 2, 0.5))


def _head(info: ThreadInfo, start: int) -> tuple[str, Values]:
    """The statement that writes a thread's row, but only if the thread is as `append` expects it."""
    new = info.updated, info.status, info.length, info.run, info.lease, info.runner, LEASE_SECONDS
    if start:
        return (
            "update longrein_threads set updated = ?, status = ?, length = ?, run = ?, lease = ?, runner = ?, "
            "expires = NOW + ? where id = ? and created = ? and length = ? and posted = ? "
            "and (lease = ? or status <> 'running' or expires < NOW)"
        ), (*new, info.id, info.created, start, info.posted, info.lease)
    return (
        "insert into longrein_threads (updated, status, length, run, lease, runner, expires, id, created, posted, "
        "owner, parent, title) values (?, ?, ?, ?, ?, ?, NOW + ?, ?, ?, ?, ?, ?, ?) on conflict do nothing"
    ), (*new, info.id, info.created, info.posted, info.user, info.parent or "", info.title)


def _close_idle(idle: dict[int, list[Connection]]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.get(os.getpid(), []).pop().close()
