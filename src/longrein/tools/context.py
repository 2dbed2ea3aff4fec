"""What a tool or an interceptor may know of the run that calls it."""

import hashlib
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from longrein import _json
from longrein.control.metrics import Metrics
from longrein.messages import Message, ToolCall

C = TypeVar("C", default=Any)


class Live(Protocol):
    thread: str
    user: str | None
    context: Any
    path: tuple[str, ...]
    handing_over: BaseException | None

    @property
    def stopping(self) -> bool: ...
    @property
    def metrics(self) -> Metrics: ...
    def history(self) -> list[Message]: ...
    def reveal(self, names: list[str]) -> None: ...


class RunContext(Generic[C]):
    """An interceptor's second argument. A tool asks for it with a parameter of this type, hidden from the model."""

    __slots__ = ("_run", "call")

    def __init__(self, run: Live, call: ToolCall | None = None) -> None:
        self._run, self.call = run, call

    @property
    def context(self) -> C:
        """What the caller passed as `context=`."""
        context: C = self._run.context
        return context

    @property
    def thread(self) -> str:
        """The id of the run's thread."""
        return self._run.thread

    @property
    def user(self) -> str | None:
        """What the caller passed as `user=`."""
        return self._run.user

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the runners from the outermost down to this one."""
        return self._run.path

    @property
    def history(self) -> list[Message]:
        """The thread's messages so far."""
        return self._run.history()

    @property
    def metrics(self) -> Metrics:
        """For your own timers and counters."""
        return self._run.metrics

    @property
    def cancelled(self) -> bool:
        """True once the run is asked to stop. A long tool can check this, from any thread, and return early."""
        return self._run.stopping and not self._run.handing_over

    @property
    def key(self) -> str:
        """The same for one call across retries, resumes and forks. Give it to a service as its idempotency key."""
        if not self.call:
            return self.thread
        what = _json.encode((self.call.name, self.call.arguments))
        return f"{self.call.id}-{hashlib.blake2b(what, digest_size=12).hexdigest()}"
