"""Limits on one run, and on all of an agent's runs together."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property

from longrein.control.gate import Gate, Rate
from longrein.errors import LimitExceeded, UsageError
from longrein.messages import Spend


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    # For one run, with its resumes and every run that it delegates to.
    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    #: US dollars.
    cost: float | None = None
    #: Counted from each start or resume.
    seconds: float | None = None
    #: How deep delegation may nest.
    depth: int = 8

    # In flight in one run.
    interceptors: int = 10
    breakpoints: int = 5

    # For the agent, across its runs in this process.
    concurrent_runs: int | None = None
    concurrent_tools: int | None = None
    concurrent_requests: int | None = None
    requests_per_minute: int | None = None
    #: Breakpoint hits that are not yet handled. Past it, new ones are dropped and counted.
    backlog: int = 1000

    #: Dollars per million input and output tokens, by model name, where genai-prices lacks or misstates them.
    prices: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = "0 or more" if name in ("tool_calls", "depth") else "more than 0"
            if name == "prices" or value is None or (value == 0 and least == "0 or more"):
                continue
            if not isinstance(value, int | float) or not value > 0:
                raise UsageError(f"The limit {name}= must be a number, {least}, not {value!r}.")

    @cached_property
    def budgeted(self) -> bool:
        return not (self.steps is self.tool_calls is self.tokens is self.cost is None)

    def check(self, spend: Spend, for_model: bool) -> None:
        """Raises if a run that has spent so much may not ask the model again or, if not `for_model`, run its calls."""
        if self.tool_calls is not None and spend.tool_calls > self.tool_calls:
            raise _exceeded("tool_calls", self.tool_calls, spend.tool_calls)
        if for_model:
            for name, spent in ("steps", spend.steps), ("tokens", spend.usage.total_tokens), ("cost", spend.cost):
                if (limit := getattr(self, name)) is not None and spent >= limit:
                    raise _exceeded(name, limit, spent)


def _exceeded(name: str, limit: float, spent: float) -> LimitExceeded:
    return LimitExceeded(f"The run reached its limit of {name}={limit:,}, with {round(spent, 6):,}.", limit=name)


class Gates:
    """The counters behind one runner's concurrency limits."""

    def __init__(self, limits: Limits) -> None:
        self.runs = Gate(limits.concurrent_runs)
        self.tools = Gate(limits.concurrent_tools)
        self.requests = Gate(limits.concurrent_requests)
        self.rate = Rate(limits.requests_per_minute) if limits.requests_per_minute else None
