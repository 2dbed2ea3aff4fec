"""Threads in PostgreSQL."""

import contextlib
import re
from collections.abc import Sequence
from typing import ClassVar

from longrein.errors import UsageError
from longrein.threads.sql import OLDEST, Connection, SqlStore, Values
from longrein.threads.store import LEASE_SECONDS, ThreadInfo

try:
    import psycopg
except ImportError as error:
    raise UsageError('A PostgreSQL store needs an extra: pip install "longrein[postgres]"') from error

# An "@" that does not end the credentials makes a part of the password read as the host or database, which errors name.
_STRAY_AT = re.compile(r"^\w+://[^@/?]*[@/?].*@")
_SETUP_LOCK = int.from_bytes(b"longrein")
# Without these, a server that vanishes from the network is waited for for many minutes.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 2, "tcp_user_timeout": 15_000}


class PostgresStore(SqlStore):
    """Uses at most `connections` connections. Its tables go in the first schema of the search path."""

    dialect: ClassVar = {
        "NOW": "date_part('epoch', clock_timestamp())",
        "NAME": 'text collate "C"',
        "BYTES": "bytea",
        "PAIRS": "json_each_text(cast(? as json))",
        "?": "%s",
    }
    # A process that freezes in a transaction must let go of its row's lock in time for others to renew their leases.
    begin_write = (
        "begin isolation level read committed; "
        f"set local idle_in_transaction_session_timeout = {int(LEASE_SECONDS / 2 * 1000)}"
    )
    driver_error = psycopg.Error
    patience = 10.0

    def __init__(self, url: str, *, connections: int = 8) -> None:
        given = None
        with contextlib.suppress(psycopg.Error):  # its message quotes the URL
            given = psycopg.conninfo.conninfo_to_dict(url)
        if given is None or _STRAY_AT.search(url):
            raise UsageError("The PostgreSQL URL is malformed. Percent-encode special characters in it, such as @ / ?")
        self._conninfo = psycopg.conninfo.make_conninfo(**_DEFAULTS | {"application_name": "longrein"} | given)  # type: ignore[arg-type]
        self._reached = False
        super().__init__(f"PostgreSQL at {given.get('host', 'localhost')}/{given.get('dbname', '')}", connections)

    def _connect(self) -> Connection:
        db = psycopg.connect(self._conninfo, autocommit=True, client_encoding="utf8")
        try:
            # A pooler such as PgBouncer makes up the process id. It may give each transaction another session, where
            # a prepared statement's name is unknown or stands for another statement.
            if db.execute("select pg_backend_pid()").fetchone() != (db.info.backend_pid,):
                db.prepare_threshold = None
            self._prepare(db, lock=f"{self.begin_write}; select pg_advisory_xact_lock({_SETUP_LOCK})")
        except BaseException:
            db.close()
            raise
        self._reached = True
        return db

    def _extend(
        self, db: Connection, head: str, values: Values, info: ThreadInfo, entries: Sequence[bytes], taken: int
    ) -> bool:
        """In one round trip, so it holds no lock while it waits for this process."""
        drop = f", taken as (delete from longrein_inbox where {OLDEST} and exists (table head))" if taken else ""
        sql = (
            f"with head as ({head} returning id){drop} insert into longrein_entries "
            "select id, ? + place, body from head, unnest(cast(%b as bytea[])) with ordinality as new (body, place)"
        )
        values += (info.id, info.id, taken) if taken else ()
        return bool(self._do(db, sql, *values, info.length - len(entries), list(entries)).rowcount)

    def _has_format_table(self, db: Connection) -> bool:
        sql = "select 1 from pg_tables where schemaname = current_schema() and tablename = 'longrein_format'"
        return bool(db.execute(sql).fetchall())

    def _will_pass(self, error: Exception, db: Connection | None) -> bool:
        if db is None:  # a wrong address or password is reported at once
            return self._reached and isinstance(error, psycopg.OperationalError)
        # A server may be set to a stricter isolation than an append needs.
        return bool(db.closed) or isinstance(
            error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure
        )
