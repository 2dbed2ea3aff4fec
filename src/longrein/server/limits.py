"""How much may be going at once, and how much one end user may add."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil
from time import time
from typing import Any

from longrein.runs import Runner
from longrein.server.refusals import Refusal

_DAY = 86_400


class Slots:
    """A limit on the whole, and a lower one on each end user, so that one of them cannot shut the others out."""

    def __init__(self, what: str, most: int, each: int) -> None:
        self._what, self._most, self._each = what, most, each
        self._total, self._taken = 0, Counter[str | None]()

    def check(self, user: str | None, elsewhere: int = 0) -> None:
        """`elsewhere` is how many this user has besides those that are held here."""
        if self._total >= self._most:
            raise Refusal(429, f"The server is at its limit of {self._most} {self._what}.")
        if user is not None and self._taken[user] + elsewhere >= self._each:
            raise Refusal(429, f"You are at your limit of {self._each} {self._what}.")

    @contextlib.contextmanager
    def hold(self, user: str | None, elsewhere: int = 0) -> Iterator[int]:
        """Gives the number that this user held before."""
        self.check(user, elsewhere)
        self._total += 1
        self._taken[user] += 1
        try:
            yield self._taken[user] - 1
        finally:
            self._total -= 1
            self._taken[user] -= 1
            if not self._taken[user]:
                del self._taken[user]


async def check_new_thread(readers: Sequence[Runner[Any]], user: str, most: int) -> None:
    """Counts the user's threads of the last day in the stores, so that all servers agree and deleting makes room."""
    for limit in min(16, most), most:  # few users have many
        ages = sorted([time() - it.created for one in readers for it in await one.threads(user=user, limit=limit)])
        if len(ages) < limit or ages[limit - 1] > _DAY:
            return
    message = f"You are at your limit of {most:,} new threads and forks in 24 hours. Delete some, or wait."
    raise Refusal(429, message, headers={"Retry-After": str(ceil(_DAY - ages[most - 1]))})
