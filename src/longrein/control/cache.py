"""A cache for a tool's results or a model's replies."""

import asyncio
import concurrent.futures
import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from longrein import _json, _workers
from longrein.errors import CacheMiss, UsageError
from longrein.messages import AssistantMessage, ToolMessage


class Entry(msgspec.Struct, omit_defaults=True):
    key: str
    value: AssistantMessage | ToolMessage
    #: The places, in their chain, of the interceptors whose changes the value already has.
    changed_by: tuple[int, ...] = ()
    at: float = 0.0
    #: The date that the model was told, and where it was served. Its reply holds only there and then, or in a replay.
    occasion: str = ""


T = TypeVar("T")

_ENTRY = msgspec.json.Decoder(Entry)


class Cache:
    """Keeps the `size` most recently used entries for `ttl` seconds: by default five minutes, or for good in a file.

    With `path` it is kept in that file too. With `replay` the file is only read, and a miss raises CacheMiss.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        size: int | None = None,
        ttl: float | None = None,
        replay: bool = False,
    ) -> None:
        if replay and path is None:
            raise UsageError("A replay needs the path of a recording.")
        if (size is not None and size < 1) or (ttl is not None and ttl <= 0):
            raise UsageError("A cache's size= and ttl= must be more than 0.")
        self.path, self.replay = None if path is None else Path(path).absolute(), replay
        self.size = size or (100_000 if path else 1000)
        self.ttl = ttl or (math.inf if path else 300)
        self._lock, self._file_lock = threading.Lock(), threading.Lock()
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._flights: dict[str, concurrent.futures.Future[None]] = {}
        self._lines: int | None = None  # in the file, once it is read

    def clear(self) -> None:
        """Frees its memory. A file stays as it is."""
        with self._lock:
            self._entries, self._lines = OrderedDict(), None

    async def get_or_make(
        self, key: str, make: Callable[[], Awaitable[tuple[T, Entry | None]]], occasion: str = ""
    ) -> T | Entry:
        """The entry, or else the first thing that `make` returns. The second is kept, unless it is None.

        Callers of one key wait for the first. If that one keeps nothing, the next makes its own.
        """
        if self.path and self._lines is None:
            await _workers.shared.run(self._read, self.path)
        while True:
            with self._lock:
                entry = self._entries.get(key)
                if entry and time.time() - entry.at < self.ttl and (self.replay or entry.occasion == occasion):
                    self._entries.move_to_end(key)
                    return entry
                if self.replay:
                    raise CacheMiss(f"{self.path} has no recording of this request. Record again, without replay=True.")
                if (flight := self._flights.get(key)) is None:
                    flight = self._flights[key] = concurrent.futures.Future()
                    flight.set_running_or_notify_cancel()  # so that no waiter's cancel can cancel it
                    break
            await asyncio.wrap_future(flight)
        try:
            made, entry = await make()
            if entry:
                entry.at, entry.occasion = round(time.time(), 3), occasion
                self._keep(entry)
        finally:
            with self._lock:
                del self._flights[key]
            flight.set_result(None)
        if entry and self.path:
            await _workers.shared.run(self._write, self.path, entry)
        return made

    def _keep(self, entry: Entry) -> None:
        with self._lock:
            self._entries[entry.key] = entry
            self._entries.move_to_end(entry.key)
            if len(self._entries) > self.size:
                self._entries.popitem(last=False)

    def _read(self, path: Path) -> None:
        with self._file_lock:
            if self._lines is not None:
                return
            try:
                if not self.replay:  # a place that cannot be written should fail before a reply is paid for
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.open("ab").close()
                lines = path.read_text("utf-8-sig", "replace").split("\n")
            except (OSError, ValueError) as error:
                raise UsageError(f"The cache file {path} cannot be used: {error}") from None
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        self._keep(_json.decode(line, _ENTRY))
                except (ValueError, RecursionError) as error:
                    if number == len(lines) and line.startswith('{"key":'):  # a write was cut short
                        if not self.replay:
                            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
                        lines[-1] = ""
                        break
                    raise UsageError(f"Line {number} of {path} is not a cache entry: {error}") from None
            self._lines, self._ends_whole = len(lines), not lines[-1]

    def _write(self, path: Path, entry: Entry) -> None:
        with self._file_lock:
            if self._lines is not None and self._lines > 2 * self.size:
                with self._lock:
                    entries = list(self._entries.values())
                (fresh := path.with_name(f"{path.name}.{os.getpid()}")).write_bytes(b"".join(map(_line, entries)))
                fresh.replace(path)
                self._lines = len(entries)
            else:
                with path.open("ab") as file:
                    file.write(_line(entry) if self._ends_whole else b"\n" + _line(entry))
                self._lines = self._lines and self._lines + 1
            self._ends_whole = True


def cache_of(option: bool | Cache | None) -> Cache | None:
    if not isinstance(option, bool | Cache | None):
        raise UsageError(f"cache= is True or a Cache, such as Cache(ttl=60), not {option!r:.80}.")
    return Cache() if option is True else option or None


def _line(entry: Entry) -> bytes:
    return _json.encode(entry) + b"\n"
