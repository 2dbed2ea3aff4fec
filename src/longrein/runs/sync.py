"""The one bridge from blocking code to the async API.

The work runs on a background event loop, so it goes on between calls, and blocking works inside a running loop too.
"""

from __future__ import annotations

import asyncio
import atexit
import functools
import inspect
import queue
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from longrein._workers import BackgroundLoop
from longrein.runs.callers import blocked_loops
from longrein.runs.result import Output, Result
from longrein.runs.run import Run

if TYPE_CHECKING:
    from longrein.events import Event
    from longrein.messages import Prompt
    from longrein.runs.options import RunOptions

_bridges = [BackgroundLoop("longrein-sync")]
_END = object()


def _bridge() -> BackgroundLoop:
    """Code that blocks one bridge, such as an async tool that calls `chat`, is served by the next."""
    for depth, bridge in enumerate(_bridges):
        if bridge.is_current:
            if depth + 1 == len(_bridges):
                _bridges.append(BackgroundLoop("longrein-sync"))
            return _bridges[depth + 1]
    return _bridges[0]


def _relay(bridge: BackgroundLoop, produce: Callable[[Callable[[Any], None]], Awaitable[None]]) -> Iterator[Any]:
    """Yields what `produce` emits on the bridge. Ctrl-C cancels it, and waits until it has tidied up."""
    items: queue.SimpleQueue[Any] = queue.SimpleQueue()
    tasks: list[asyncio.Task[None]] = []
    failure: list[BaseException] = []

    try:
        blocked = (*blocked_loops.get(), asyncio.get_running_loop())
    except RuntimeError:
        blocked = blocked_loops.get()

    async def work() -> None:
        blocked_loops.set(blocked)
        try:
            await produce(items.put)
        except BaseException as error:
            failure.append(error)

    def start() -> None:
        tasks.append(asyncio.create_task(work()))
        tasks[0].add_done_callback(lambda _: items.put(_END))

    loop, ended = bridge.loop, False
    try:
        loop.call_soon_threadsafe(start)
        while (item := items.get()) is not _END:
            yield item
        ended = True
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        while items.get() is not _END:
            pass
        raise
    if ended and failure:
        raise failure.pop()


class _Blocking:
    """Mirrors an object: what would be awaited is returned, and what would be iterated asynchronously is iterated."""

    def __init__(self, target: Any, bridge: BackgroundLoop | None = None) -> None:
        self._target, self._home = target, bridge

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        bridge = self._home or _bridge()
        if bridge.is_current:
            raise RuntimeError("A blocking call on a run cannot be made from that run's own async tool or listener.")

        async def produce(emit: Callable[[Any], None]) -> None:
            value = function(*args, **kwargs)
            if isinstance(value, Run) and function.__name__ == "start":
                emit(SyncRun(value, bridge))
            elif inspect.isawaitable(value):
                emit(await value)
            else:
                emit(self._iterate(value, bridge) if isinstance(value, AsyncIterable) else value)

        (value,) = _relay(bridge, produce)
        return value

    def _iterate(self, source: AsyncIterable[Any], bridge: BackgroundLoop) -> Iterator[Any]:
        wanted = True

        async def produce(emit: Callable[[Any], None]) -> None:
            async for item in source:
                if not wanted:
                    return
                emit(item)

        try:
            yield from _relay(bridge, produce)
        finally:
            wanted = False

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if not inspect.ismethod(value) or value.__self__ is not self._target or name == "chat":
            return value
        return functools.wraps(value)(functools.partial(self._call, value))

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._target.__aexit__)


class SyncRun(_Blocking, Generic[Output]):
    """A Run for blocking code: iterate it, and call `result()`, `cancel()` and `steer()`."""

    def __iter__(self) -> Iterator[Event]:
        assert self._home
        return self._iterate(self._target, self._home)

    if TYPE_CHECKING:

        def result(self) -> Result[Output]: ...


class SyncRunner(_Blocking, Generic[Output]):
    """`agent.sync`. Only `start` returns before its work is done."""

    if TYPE_CHECKING:

        def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[Output]: ...
        def start(self, prompt: Prompt, **options: Unpack[RunOptions]) -> SyncRun[Output]: ...
        def resume(self, thread: str, **options: Any) -> Result[Output]: ...


@atexit.register
def _wind_down() -> None:
    """Ends the bridges as `asyncio.run` ends its loop, so that runs record their cancel and connections close."""

    async def wind_down() -> None:
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=5)
        await asyncio.get_running_loop().shutdown_asyncgens()

    for bridge in _bridges:
        if bridge.started:
            try:
                asyncio.run_coroutine_threadsafe(wind_down(), bridge.loop).result(timeout=6)
            except TimeoutError:  # a tool blocks that loop
                continue
