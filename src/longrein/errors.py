"""Every error that Longrein raises, in one tree under LongreinError."""

from collections.abc import Collection, Iterable
from typing import Any, ClassVar, Literal

Category = Literal[
    "auth",
    "rate_limit",
    "context_length",
    "network",
    "timeout",
    "bad_request",
    "provider",
    "tool",
    "limit",
    "usage",
    "thread",
    "store",
    "interceptor",
    "team",
]


class LongreinError(Exception):
    """The root of the tree. The run that an error ends fills in `path`, `thread` and `step`."""

    category: ClassVar[Category]
    path: tuple[str, ...] = ()
    thread: str | None = None
    step: int | None = None

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        details = self._details()
        return f"{self.message} ({', '.join(details)})" if details else self.message

    def _details(self) -> list[str]:
        return [f"at step {self.step} of {'/'.join(self.path)}", f"thread {self.thread}"] if self.step else []


class UsageError(LongreinError, ValueError):
    """Longrein was called or configured wrongly."""

    category = "usage"


class PlanError(UsageError):
    """A team's plan cannot be run."""


class TeamError(LongreinError):
    """Some of a team's members failed. `members` has each one's status, output and error, by id."""

    category = "team"

    def __init__(self, message: str, *, members: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.members = members or {}


class ModelError(LongreinError):
    """A model request failed. `message` holds the provider's own words."""

    category: ClassVar[Category] = "provider"
    transient = False

    def __init__(
        self,
        message: str,
        *,
        provider: str | None = None,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        transient: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.provider, self.status, self.request_id, self.retry_after = provider, status, request_id, retry_after
        if transient is not None:
            self.transient = transient

    def _details(self) -> list[str]:
        known = [self.provider, self.status and f"HTTP {self.status}", self.request_id and f"request {self.request_id}"]
        return [detail for detail in known if detail] + super()._details()


class AuthError(ModelError):
    """The key is missing, wrong or not allowed to do this."""

    category = "auth"


class RateLimitError(ModelError):
    """Too many requests. An exhausted quota is one too, with `transient` false."""

    category = "rate_limit"
    transient = True


class ContextLengthError(ModelError):
    """The request does not fit the model's window."""

    category = "context_length"


class NetworkError(ModelError):
    """The connection failed, or ended before the reply was complete."""

    category = "network"
    transient = True


class ModelTimeout(ModelError):
    """The provider went silent."""

    category = "timeout"
    transient = True


class BadRequestError(ModelError):
    """The provider rejected the request."""

    category = "bad_request"


class ProviderError(ModelError):
    """The provider failed, or sent something that cannot be read."""

    transient = True


class ReplyError(ModelError):
    """The model replied, but not with an answer. `text` is what it wrote."""

    def __init__(self, message: str, *, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class Refused(ReplyError):
    """The model declined, or a content filter stopped it."""


class Truncated(ReplyError):
    """The answer was cut at the token limit."""

    category = "limit"


class InvalidOutput(ReplyError):
    """The reply still had the wrong form after every repair."""


class ToolError(LongreinError):
    """Raise it in a tool to give the model exactly this message, with no traceback in the log.

    `outcome="unknown"` says that the call may have taken effect all the same.
    """

    category = "tool"

    def __init__(self, message: str, *, outcome: Literal["error", "unknown"] = "error") -> None:
        super().__init__(message)
        self.outcome = outcome


class LimitExceeded(LongreinError):
    """A run reached one of its limits. `limit` names which."""

    category = "limit"

    def __init__(self, message: str, *, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class ThreadError(LongreinError):
    """A thread is not in a state that allows this."""

    category = "thread"


class ThreadNotFound(ThreadError):
    """No such thread, or it is another user's."""


class ThreadBusy(ThreadError):
    """Another run holds the thread."""


class LeaseLost(ThreadError):
    """Another process took the thread over, so this run stopped."""


class Released(ThreadError):
    """This process let go of the run, for another to go on with."""


class KeyConflict(ThreadError):
    """This `key=` was already used with other input."""


class NotCompleted(ThreadError):
    """The run was cancelled or is paused, so it has no output."""


class Paused(NotCompleted):
    """The thread waits for decisions on `pending`."""

    def __init__(self, message: str, *, thread: str | None = None, pending: tuple[Any, ...] = ()) -> None:
        super().__init__(message)
        self.thread, self.pending = thread, pending


class InterceptorError(LongreinError):
    """An interceptor raised, which is this error's `__cause__`, or returned the wrong thing."""

    category = "interceptor"


class CacheMiss(UsageError):
    """A replay has no recording of a request."""


class FleetError(LongreinError):
    """Temporal could not be reached, or refused."""

    category = "network"


class StoreError(LongreinError):
    """The store could not be opened, read or written."""

    category = "store"


def refuse_unknown(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raises UsageError for a keyword argument that `owner` does not take."""
    for name in given:
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}=?" if close else f"It has {', '.join(known)}."
            raise UsageError(f"{owner} has no option {name!r}. {hint}")
