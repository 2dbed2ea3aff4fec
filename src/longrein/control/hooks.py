"""Interceptors, which change what happens, and breakpoints, which watch."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args

from longrein._workers import as_async
from longrein.errors import UsageError
from longrein.messages import Message, Point


class Hook:
    def __init__(self, point: Point, name: str, tools: str | Iterable[str] | None, nested: bool, enabled: bool) -> None:
        if point not in get_args(Point):
            raise UsageError(f"{point!r} is not a point. The points are {', '.join(get_args(Point))}.")
        if tools is not None and not point.endswith("_tool"):
            raise UsageError(f"tools= goes with before_tool and after_tool, not with {point}.")
        self.point, self.name = point, name
        self.tools = None if tools is None else frozenset([tools] if isinstance(tools, str) else tools)
        #: Whether it also covers the agents that its own agent delegates to. Only model and tool points do.
        self.nested = nested and point.endswith(("_model", "_tool"))
        #: Set it at any time.
        self.enabled = enabled

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self.point}{'' if self.enabled else ', off'}>"


class Interceptor(Hook):
    """`function(value, ctx)` returns None to pass, a value to use in its place, or a reply or result to skip ahead."""

    def __init__(
        self,
        point: Point,
        function: Callable[[Any, Any], Any],
        *,
        tools: str | Iterable[str] | None = None,
        name: str | None = None,
        nested: bool = True,
        enabled: bool = True,
    ) -> None:
        _check_takes(function, 2, "An interceptor is a function of the value and the run's context")
        super().__init__(point, name or getattr(function, "__name__", type(function).__name__), tools, nested, enabled)
        self.function = as_async(function)


class Snapshot:
    """A run at one point. `value` and `history` are copies."""

    def __init__(
        self,
        point: Point,
        value: Any,
        history: Callable[[], list[Message]],
        path: tuple[str, ...],
        thread: str,
        user: str | None,
        step: int,
    ) -> None:
        self.point, self.path, self.thread, self.user, self.step = point, path, thread, user, step
        self._value, self._history = value, history

    @cached_property
    def value(self) -> Any:
        value = self._value
        if isinstance(value, BaseException):
            clone = type(value).__new__(type(value), *value.args)  # its __init__ may want other arguments
            vars(clone).update(vars(value))
            return clone
        if self.point == "before_model":
            return copy.deepcopy(value.replace(messages=(), memo={})).replace(messages=tuple(map(_own, value.messages)))
        return copy.deepcopy(value)

    @cached_property
    def history(self) -> list[Message]:
        return list(map(_own, self._history()))


def _own(message: Message) -> Message:
    """A copy, where one is needed: all of a message is immutable but its `native` values."""
    parts = (message, *getattr(message, "calls", ()))
    return message if all(part.native is None for part in parts) else copy.deepcopy(message)


class Breakpoint(Hook):
    """Calls `handler(snapshot)` beside the run, if `when(snapshot)`. With `pause`, the run stops there durably."""

    def __init__(
        self,
        point: Point,
        handler: Callable[[Snapshot], Any] | None = None,
        *,
        when: Callable[[Snapshot], Any] | None = None,
        pause: bool = False,
        tools: str | Iterable[str] | None = None,
        name: str | None = None,
        nested: bool = True,
        enabled: bool = True,
    ) -> None:
        if handler is None and not pause:
            raise UsageError("A breakpoint needs a handler, or pause=True.")
        for function in filter(None, (handler, when)):
            _check_takes(function, 1, "A breakpoint's handler and condition are functions of one snapshot")
        super().__init__(point, name or getattr(handler, "__name__", None) or point, tools, nested, enabled)
        self.handler = as_async(handler) if handler else None
        self.when = as_async(when) if when else None
        self.pause = pause


def _check_takes(function: Callable[..., Any], count: int, rule: str) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise UsageError(f"{rule}: {error}.") from None
    except ValueError:  # a built-in with no signature
        return


H = TypeVar("H", bound=Hook)


class Hooks(Generic[H]):
    """`agent.interceptors` and `agent.breakpoints`, in order. They are safe to change while runs are going."""

    def __init__(self, kind: type[H], hooks: Iterable[H]) -> None:
        self._kind, self._lock = kind, threading.Lock()
        self._all: tuple[H, ...] = ()
        self.at: dict[str, list[H]] = {}
        for hook in hooks:
            self.add(hook)

    def add(self, hook: H) -> H:
        """Adds it last, and returns it."""
        if not isinstance(hook, self._kind):
            raise UsageError(f"Expected {self._kind.__name__}(point, function), not {hook!r:.80}.")
        with self._lock:
            self._set((*self._all, hook))
        return hook

    def remove(self, hook: H | str) -> None:
        """By name, it removes every one of that name."""
        with self._lock:
            kept = tuple(other for other in self._all if hook not in (other, other.name))
            if len(kept) == len(self._all):
                raise UsageError(f"There is no {self._kind.__name__.lower()} {hook!r} to remove.")
            self._set(kept)

    def get(self, name: str) -> H | None:
        """The first one of this name."""
        return next((hook for hook in self._all if hook.name == name), None)

    def _set(self, hooks: tuple[H, ...]) -> None:
        self._all = hooks
        self.at = {hook.point: [other for other in hooks if other.point == hook.point] for hook in hooks}

    def __iter__(self) -> Iterator[H]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
