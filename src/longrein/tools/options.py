"""The options that APIs and MCP servers share: `writes=`, filters by name, and limits."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from longrein.errors import UsageError, refuse_unknown

#: What happens to a tool that may change something: it waits for approval, runs, or is hidden.
Writes = Literal["approve", "allow", "deny"]
#: Names, in any case. `*` matches any text.
Patterns = str | Iterable[str]


def check_options(owner: str, options: Mapping[str, Any], known: Collection[str]) -> None:
    refuse_unknown(owner, options, known)
    for key, value in options.items():
        if key == "writes" and value not in get_args(Writes):
            raise UsageError(f'writes= is "approve", "allow" or "deny", not {value!r:.80}.')
        if key in ("timeout", "startup_timeout", "max_chars") and not (isinstance(value, int | float) and value > 0):
            raise UsageError(f"{owner}'s {key}= is a number above 0, not {value!r:.80}.")


class Filter:
    """The value of an option such as `include=`. Only `exclude` drops what it matches."""

    def __init__(self, key: str, given: Any) -> None:
        self.key = key
        self.patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise UsageError(f"{key}= is text or a list of it, not {given!r:.80}.")

    def keeps(self, names: Collection[str]) -> bool:
        return any(_matches(pattern, names) for pattern in self.patterns) != (self.key == "exclude")

    def check(self, names: Iterable[str]) -> None:
        """A slip in exclude= would leave in what was meant to be out."""
        known = dict.fromkeys(names)
        for pattern in self.patterns:
            if not _matches(pattern, known):
                raise UsageError(f"{self.key}={pattern!r} matches nothing. There are: {', '.join(known):.500}.")


def _matches(pattern: str, names: Collection[str]) -> bool:
    return any(name == pattern or fnmatchcase(name.lower(), pattern.lower()) for name in names)
