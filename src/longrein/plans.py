"""A team's plan: who does what, after whom."""

import difflib
import graphlib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from longrein.errors import PlanError, UsageError
from longrein.messages import Value

#: As a member's tool, all that the team has.
ALL_TOOLS = "*"

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LARGEST_FILE = 1 << 20


class Member(Value, frozen=True, forbid_unknown_fields=True):
    """One agent's part in a plan."""

    id: str
    name: str = ""
    role: str = ""
    instructions: str = ""
    tasks: Sequence[str] = ()
    #: The names of the team's tools that it may use.
    tools: Sequence[str] = ()
    #: The ids of the members whose outputs it needs.
    depends_on: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in "tasks", "tools", "depends_on":
            value = getattr(self, field)
            msgspec.structs.force_setattr(self, field, (value,) if isinstance(value, str) else tuple(value))


class Plan(Value, frozen=True, forbid_unknown_fields=True):
    """Members, and the order that their dependencies give them."""

    members: Sequence[Member]
    summary: str = ""
    complexity: Literal["low", "medium", "high"] | None = None

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "members", tuple(self.members))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a JSON or YAML file."""
        from longrein import _documents

        try:
            if len(data := _documents.read(Path(path))) > _LARGEST_FILE:
                raise UsageError(f"it is larger than {_LARGEST_FILE:,} bytes")
            text = _documents.decode(data).replace("\xa0", " ")  # as in text pasted from a page
            # A forgotten dash repeats a key, and would merge two members.
            if (value := _documents.parse(text, unique_keys=True)) is None:
                raise UsageError("it is empty")
            return cls.of(value)
        except UsageError as error:
            raise PlanError(f"The plan in {os.fspath(path)} cannot be read: {error.message}") from None

    @classmethod
    def of(cls, value: Any) -> Self:
        """From a plan, a list of members, or the same as plain dicts and lists."""
        try:
            plain = msgspec.to_builtins({"members": value} if isinstance(value, list | tuple) else value)
            if isinstance(plain, dict) and isinstance(plain.get("members"), list | tuple):
                plain = _tidy(plain) | {"members": [_tidy(member) for member in plain["members"]]}
            return msgspec.convert(plain, cls)
        except (TypeError, ValueError) as error:
            raise PlanError(f"This is not a plan: {error}") from None

    @property
    def ends(self) -> list[Member]:
        """The members that no other depends on."""
        needed = {id for member in self.members for id in member.depends_on}
        return [member for member in self.members if member.id not in needed]

    def check(self, tools: Collection[str] | None, most: int) -> None:
        """Raises PlanError with every fault that it finds. With None for `tools`, their names are not checked."""
        if not 0 < len(self.members) <= most:
            raise PlanError(f"The plan has {len(self.members)} members, and must have from 1 to {most}.")
        faults, ids = [], dict[str, Sequence[str]]()
        for member in self.members:
            if not _ID.fullmatch(member.id):
                faults.append(f"The id {member.id[:80]!r} must be 1 to 64 letters, digits, '_' and '-'.")
            if member.id in ids:
                faults.append(f"Two members have the id {member.id!r}.")
            ids[member.id] = member.depends_on
        for member in self.members:
            faults += unknown(member.depends_on, ids, f"{member.id!r} depends on", "member")
            if tools is not None:
                faults += unknown(set(member.tools) - {ALL_TOOLS}, tools, f"{member.id!r} uses", "tool")
        try:
            graphlib.TopologicalSorter(ids).prepare()
        except graphlib.CycleError as error:
            faults.append(f"The dependencies form a cycle: {' -> '.join(error.args[1])}.")
        if faults:
            raise PlanError(" ".join(faults[:10]))

    def mermaid(self) -> str:
        """The plan as a Mermaid flowchart."""
        nodes = {member.id: f"m{number}" for number, member in enumerate(self.members)}  # an id may be a keyword there
        lines = ["flowchart TD"]
        for member in self.members:
            label = ": ".join(filter(None, dict.fromkeys([member.name or member.id, member.role])))
            escaped = re.sub(r"[^\w ,.:-]", lambda found: f"#{ord(found[0])};", " ".join(label.split()))
            lines.append(f'    {nodes[member.id]}["{escaped}"]')
        lines += [f"    {nodes[id]} --> {nodes[member.id]}" for member in self.members for id in member.depends_on]
        return "\n".join(lines)


def _tidy(fields: Any) -> Any:
    """As people write YAML: a key with no value, one item without its list, a number as an id, a capital."""
    if not isinstance(fields, dict):
        return fields
    tidy = {name: _text(value) for name, value in fields.items() if value is not None}
    for name in tidy.keys() & {"tasks", "tools", "depends_on"}:
        tidy[name] = [_text(item) for item in tidy[name]] if isinstance(tidy[name], list | tuple) else [tidy[name]]
    if isinstance(tidy.get("complexity"), str):
        tidy["complexity"] = tidy["complexity"].lower()
    return tidy


def _text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def unknown(names: Iterable[str], known: Collection[str], what: str, kind: str) -> list[str]:
    faults = []
    for name in sorted(name for name in names if name not in known)[:3]:
        folded = {option.lower(): option for option in known}
        nearest = difflib.get_close_matches(name[:100].lower(), folded, n=1, cutoff=0.4)
        hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
        faults.append(f"{what} {name[:80]!r}, and there is no such {kind}.{hint}")
    return faults


MemberStatus = Literal["waiting", "running", "paused", "completed", "failed", "skipped", "cancelled"]


class MemberState(Value, frozen=True):
    status: MemberStatus = "waiting"
    output: str = ""
    error: str = ""
    #: Its child thread is `f"{thread}/{child}"`.
    child: str = ""
