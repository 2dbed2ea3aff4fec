"""Waiting for tasks, and waking them, with less work than asyncio's own groups and events."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_TIDY_SECONDS = 0.25

Waiters = list[asyncio.Future[None]]


def wake(waiters: Waiters) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()


async def side_by_side(work: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """Works on one or more items at once. It lets them all finish, then raises the first failure, if any.

    When cancelled it cancels them, but waits only a moment: unlike a TaskGroup, it leaves behind one that won't stop.
    """
    loop = asyncio.get_running_loop()
    left, all_done = len(items), loop.create_future()
    failures: list[BaseException] = []

    async def part(item: T) -> None:
        nonlocal left
        try:
            await work(item)
        except GeneratorExit:
            raise
        except BaseException as error:
            failures.append(error)
        finally:
            left -= 1
            if not left and not all_done.done():
                all_done.set_result(None)

    tasks = [loop.create_task(part(item)) for item in items]
    try:
        await all_done
    except asyncio.CancelledError:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_TIDY_SECONDS)
        raise
    if failures:
        raise failures[0]
