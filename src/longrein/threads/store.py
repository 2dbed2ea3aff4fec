"""The Store protocol. A store keeps journals of opaque entries, and knows nothing of what they mean."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, runtime_checkable

from longrein.errors import UsageError
from longrein.messages import Value

#: How long a lease lasts after the holder's last append or renewal.
LEASE_SECONDS = 4.0
#: More than a journal has entries, or a thread children.
ALL = 2**31 - 1

#: "crashed" is "running" with an expired lease, or a run that its process let go of. "queued" waits for a worker.
#: "idle" is a fork that was cut in the middle of a run.
Status = Literal["running", "queued", "crashed", "paused", "completed", "cancelled", "failed", "idle"]
#: Those of a run that goes on by itself, of one that nobody holds and a fleet would take, and of either.
LIVE: tuple[Status, ...] = "running", "queued"
UNHELD: tuple[Status, ...] = "queued", "crashed"
GOING: tuple[Status, ...] = "running", *UNHELD
UNFINISHED: tuple[Status, ...] = *GOING, "paused"


class ThreadInfo(Value, frozen=True):
    """What a store knows of a thread without reading its journal."""

    id: str
    #: Seconds since the epoch. It also tells a thread from a deleted one that had the same id.
    created: float
    updated: float = 0.0
    status: Status = "idle"
    #: The number of entries in the journal.
    length: int = 0
    #: The number of items ever posted to the inbox.
    posted: int = 0
    #: The newest run, and the token of the lease that it was last written under.
    run: str = ""
    lease: str = ""
    runner: str = ""
    user: str | None = None
    parent: str | None = None
    title: str = ""

    @property
    def version(self) -> int:
        """Grows with every append and every post."""
        return self.length + self.posted

    @property
    def cursor(self) -> str:
        """Pass the last thread's cursor to `threads(after=...)` for the next page."""
        return f"{self.created!r} {self.id}"

    @staticmethod
    def position(cursor: str) -> tuple[float, str]:
        try:
            created, id = cursor.split(" ", 1)
            return float(created), id
        except (ValueError, AttributeError):
            raise UsageError(f"after= takes the cursor of a listed thread, not {cursor!r:.80}.") from None


class Page(Value, frozen=True):
    """Part of a journal, with the info and inbox of its thread as of the same moment."""

    info: ThreadInfo
    entries: Sequence[bytes]
    #: The posts not yet taken, oldest first.
    inbox: Sequence[bytes]


@runtime_checkable
class Store(Protocol):
    """Each method is atomic, is durable when it returns, and may be called from any event loop and thread.

    A failure is a StoreError.
    """

    @property
    def shared(self) -> bool:
        """Whether other processes can use it. Only then do leases expire, and only then is it polled."""

    async def append(self, info: ThreadInfo, entries: Sequence[bytes], taken: int = 0) -> bool:
        """Adds one or more entries, makes `info` the thread's info, and drops the `taken` oldest posts.

        It creates the thread if `info.length == len(entries)` and there is none. Otherwise it changes nothing and
        returns False, unless the stored thread has the same `created` and `posted`, has the length
        `info.length - len(entries)`, and is not running under another lease that has yet to expire.
        """

    async def read(self, thread: str, after: int = 0, limit: int = ALL) -> Page | None:
        """The thread's info, up to `limit` entries past the first `after`, and its inbox, all as of one moment."""

    async def post(self, thread: str, item: bytes) -> ThreadInfo | None:
        """Adds to the thread's inbox. Returns its info as of then, or None if there is no such thread."""

    async def renew(self, leases: Mapping[str, str]) -> None:
        """Extends each thread's lease, if its token is still the given one."""

    async def changed(self, versions: Mapping[str, int]) -> Sequence[str]:
        """Those of these threads that have another version now, have crashed, or are gone."""

    async def threads(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        parent: str | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 50,
    ) -> Sequence[ThreadInfo]:
        """The children of `parent`, or else the threads without one, by falling `(created, id)` below `before`."""

    async def bind(self, key: str, thread: str) -> str:
        """Binds a key to a thread unless it is bound already, and returns the thread that it is bound to."""

    async def delete(self, thread: str, erase: bool = True) -> bool:
        """Removes a thread and its descendants, with their entries, inboxes and keys. False if there was none.

        Without `erase`, it may skip any costly clearing of what they leave in its files.
        """

    async def aclose(self) -> None:
        """Frees connections and threads. The store can still be used afterwards."""
