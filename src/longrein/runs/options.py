"""The keyword arguments that every runner, and every start of a run, takes."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict, get_args

from longrein.control import Breakpoint, Interceptor, Limits
from longrein.errors import UsageError, refuse_unknown
from longrein.events import RunStarted
from longrein.messages import History, Message, Pending, Prompt, to_messages, to_prompt
from longrein.runs.claim import IfBusy, IfPaused, Start
from longrein.runs.feed import OnEvent
from longrein.runs.sinks import SinkLike
from longrein.threads import ids
from longrein.threads.opening import StoreLike
from longrein.threads.transcript import Transcript


class RunnerOptions(TypedDict, total=False):
    """The settings that every kind of runner takes."""

    #: The path of a SQLite file, a `postgresql://` URL or a Store. The default is in memory.
    store: StoreLike
    #: Rebuilds a run's context from its thread and user, where none is passed.
    context: Callable[[str, str | None], Any] | None
    interceptors: Iterable[Interceptor]
    breakpoints: Iterable[Breakpoint]
    #: Decides on calls that need approval. Without it, the run pauses.
    approve: Callable[[Pending], Any] | None
    limits: Limits | None
    #: Functions, or paths of JSON Lines files, that get the events of all of its runs.
    sinks: Iterable[SinkLike]
    #: Prints each run's steps.
    verbose: bool


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`, `start` and `chat`."""

    #: The conversation to add to. Without it, the run starts a new one.
    thread: str | None
    #: Messages to begin a new thread with.
    history: History | None
    #: Any object, for instructions, tools and interceptors. It is never stored.
    context: Any
    #: Whose thread it is. To any other user, the thread does not exist.
    user: str | None
    #: Makes the start idempotent: the same key gives the same run.
    key: str | None
    on_event: OnEvent | None
    #: What to do if another run holds the thread: "wait", "refuse" or "interrupt".
    if_busy: IfBusy
    #: What to do if the thread waits for decisions: "raise" or "deny".
    if_paused: IfPaused
    #: False refuses a thread whose last run was another runner's.
    take_over: bool


def check_settings(options: RunnerOptions) -> None:
    if (context := options.get("context")) is not None and not callable(context):
        raise UsageError("A runner's context= is a function of thread and user. A value goes to run(context=...).")
    if (approve := options.get("approve")) is not None and not callable(approve):
        raise UsageError(f"approve= is a function of the pending call, not {approve!r:.80}.")
    if not isinstance(limits := options.get("limits"), Limits | None):
        raise UsageError(f"limits= takes Limits(...), not {limits!r:.80}.")
    if isinstance(sinks := options.get("sinks", ()), str) or not isinstance(sinks, Iterable):
        raise UsageError(f"sinks= takes a list, such as sinks=['events.jsonl'], not {sinks!r:.80}.")


def start_of(runner: str, prompt: Prompt, options: RunOptions) -> tuple[str, Start]:
    """The thread that these arguments name, and what they ask of it."""
    refuse_unknown("A run", options, RunOptions.__annotations__)
    thread, key, history = options.get("thread"), options.get("key"), options.get("history")
    if (if_busy := options.get("if_busy", "wait")) != "wait" and if_busy not in get_args(IfBusy):
        raise UsageError(f"if_busy= is 'wait', 'refuse' or 'interrupt', not {if_busy!r}.")
    if (if_paused := options.get("if_paused", "raise")) not in ("raise", "deny"):
        raise UsageError(f"if_paused= is 'raise' or 'deny', not {if_paused!r}.")
    messages = to_messages(history) if history else []
    start = Start(to_prompt(prompt), messages, if_busy, thread is None, if_paused, options.get("take_over", True))
    if messages:  # a history that makes no sense is refused before it is stored
        Transcript().apply(RunStarted("", (*messages, start.prompt)))
    if key is not None:
        ids.check_name("key=", key)
        start.key = ids.digest(runner, options.get("user"), key)
        start.fingerprint = ids.digest(key, start.prompt, [_gist(message) for message in messages])
    if thread is None:
        thread, start.unused = (f"lr_{start.key}", False) if key else (ids.new_thread_id(), True)
    else:
        ids.check_name("thread=", thread)
        start.may_create = not ids.must_exist(thread)
    return thread, start


def _gist(message: Message) -> tuple[str, object]:
    return message.role, message.content  # not its calls, whose ids may be made anew for each attempt
