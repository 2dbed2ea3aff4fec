"""What a tool is, and the Toolset protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypedDict, Unpack, runtime_checkable

from longrein.control.cache import Cache, cache_of
from longrein.errors import ToolError, UsageError, refuse_unknown
from longrein.messages import Pending, ToolCall, ToolSpec
from longrein.tools.context import RunContext

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(TypedDict, total=False):
    #: Seconds that one attempt may take. The default is no limit.
    timeout: float | None
    #: Further attempts after an exception. A timeout is retried only if the tool is idempotent, and then at least once.
    retries: int
    #: Running it twice does no more than running it once, so it may run again after a timeout or a crash.
    idempotent: bool
    #: Where a result is cut.
    max_chars: int
    #: Whether a call waits for a person. A function is asked with each call's validated arguments.
    approval: bool | Callable[[dict[str, Any]], Any]
    #: True for a cache of its own with the default size and expiry.
    cache: bool | Cache | None


class Tool(ABC):
    """Subclass this for a tool whose schema does not come from a function's signature."""

    timeout: float | None = None
    retries = 0
    idempotent = False
    max_chars = 50_000
    approval: bool | Callable[[dict[str, Any]], Any] = False
    cache: Cache | None = None

    #: More words to find it by in a search.
    keywords = ""
    #: Whether its result may depend on the run's context.
    uses_context = True
    #: Whether it runs a runner on a child thread, which a resume goes on with.
    delegates = False

    def __init__(self, name: str, description: str, **options: Unpack[ToolOptions]) -> None:
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot be a tool's name: providers take 1 to 64 letters, digits, '_' and '-'. "
                "Name it with tool(function, name=...)."
            )
        refuse_unknown("A tool", options, ToolOptions.__annotations__)
        for option in "timeout", "retries", "max_chars":
            value = options.get(option, 0)
            if not (isinstance(value, int | float) and value >= 0) and (option, value) != ("timeout", None):
                raise UsageError(f"A tool's {option}= is a number, 0 or more, not {value!r}.")
        self.name, self.description = name, description
        vars(self).update(options)
        self.cache = cache_of(options.get("cache"))

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    def validate(self, call: ToolCall) -> dict[str, Any]:
        """The call's arguments, ready for `invoke`. Raises ToolError with what the model should fix."""
        try:
            return call.args
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments are not a complete JSON object: {error}") from None

    @abstractmethod
    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> Any:
        """Does the work. It returns text, an Image, or anything that can be written as JSON."""

    async def check_pending(self, pending: Pending, edit: str | None) -> None:
        """For a tool that delegates: raises UsageError if the run below could not go on from this."""
        raise UsageError(f"The tool {self.name!r} no longer leads to {'/'.join(pending.path)}.")

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@runtime_checkable
class Toolset(Protocol):
    """A source of tools that may change, such as an API or a server. Subclass it to get the defaults."""

    async def list_tools(self) -> Sequence[Tool]:
        """Asked at every step. Return the same object for as long as the tools are the same."""
        return self.known_tools()

    def known_tools(self) -> Sequence[Tool]:
        """Those that are known without waiting. A toolset that never has to wait defines only this."""
        return ()

    def instructions(self) -> str:
        """What the model should know about these tools. It follows the agent's own instructions."""
        return ""

    async def aclose(self) -> None:
        """Frees its connections and processes. It can still be used afterwards."""
