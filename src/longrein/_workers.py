"""Background threads: workers for blocking functions, and event loops of their own."""

import asyncio
import contextlib
import contextvars
import functools
import importlib
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 30


class Workers:
    """Threads that start on demand and leave when idle.

    They are daemons, unlike a ThreadPoolExecutor's: a tool that hangs must not keep the process from exiting.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = self._peak = 0
        self._next_review = monotonic() + _IDLE_SECONDS

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "asyncio.Future[T]":
        if self._pid != os.getpid():  # threads do not survive a fork
            self._reset()
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            self._unfinished += 1
            self._peak = max(self._peak, self._unfinished)
            if monotonic() > self._next_review:  # jobs go round all the threads, so a trickle would keep a burst's
                self.release(keep=self._peak)
                self._peak, self._next_review = self._unfinished, monotonic() + _IDLE_SECONDS
            if self._threads < min(self._unfinished, self._most):
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
        self._jobs.put((functools.partial(contextvars.copy_context().run, function, *args, **kwargs), future))
        return future

    def release(self, keep: int = 0) -> None:
        """Lets the idle threads go now."""
        for _ in range(self._threads - keep):
            self._jobs.put(None)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                job = None
            if job:
                self._do(*job)
                del job
                continue
            with self._lock:
                if self._threads > self._unfinished:
                    self._threads -= 1
                    return

    def _do(self, function: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
        value = error = None
        try:
            if not future.cancelled():
                value = function()
        except StopIteration as stop:  # a future cannot carry this one
            error = RuntimeError(repr(stop))
        except BaseException as caught:
            error = caught  # type: ignore[assignment]
        with self._lock:
            self._unfinished -= 1
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            future.get_loop().call_soon_threadsafe(_settle, future, value, error)


def _settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


shared = Workers("longrein-worker", most=1024)


def import_for_good(name: str) -> Any:
    """Imports a module on a thread that never ends: the main one, or else one of its own."""

    def stay() -> None:
        with contextlib.suppress(Exception):  # the import below raises it again
            importlib.import_module(name)
        loaded.set()
        threading.Event().wait()

    if threading.current_thread() is not threading.main_thread():
        loaded = threading.Event()
        threading.Thread(target=stay, name="longrein-import", daemon=True).start()
        loaded.wait()
    return importlib.import_module(name)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """A user's function in awaitable form. A blocking one runs in a thread, with the caller's context variables."""
    if is_async(function):
        return function

    async def in_thread(*args: Any, **kwargs: Any) -> Any:
        return await resolved(await shared.run(function, *args, **kwargs))

    return in_thread


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # raised by a task; others still need the loop
            return loop.run_forever()


class BackgroundLoop:
    """An event loop in a daemon thread, started on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._pid = 0
        self.tasks: set[asyncio.Task[Any]] = set()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._pid != os.getpid():
                self._pid, self._loop = os.getpid(), asyncio.new_event_loop()
                self._thread = threading.Thread(target=_run_forever, args=(self._loop,), name=self._name, daemon=True)
                self._thread.start()
            return self._loop

    @property
    def started(self) -> bool:
        return self._pid == os.getpid()

    @property
    def is_current(self) -> bool:
        return self.started and self._thread is threading.current_thread()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Runs it to its end, apart from the caller's context variables."""

        def start() -> None:
            self.tasks.add(task := asyncio.create_task(coroutine))
            task.add_done_callback(self.tasks.discard)

        self.loop.call_soon_threadsafe(start, context=contextvars.Context())
