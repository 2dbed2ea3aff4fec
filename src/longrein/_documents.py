"""From the bytes of a JSON or YAML file to plain JSON values, within limits."""

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from longrein._workers import import_for_good
from longrein.errors import UsageError

if TYPE_CHECKING:
    import yaml_rs
else:  # its allocator crashes the process if it is used after the thread that loaded it has ended
    yaml_rs = import_for_good("yaml_rs")

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_BYTES = 256 * 2**20

# The YAML parser recurses without a limit of its own on block nesting, which shows at the start of a line.
_FAR_INDENT = re.compile(r"\n[-?: \t]{2000}")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Malformed(UsageError):
    """The text is neither JSON nor YAML, though it may be prose."""


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be opened: {getattr(error, 'strerror', error)}") from None


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise UsageError(f"it is larger than {MAX_BYTES // 2**20} MB")
    try:
        content = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} is not UTF-8. Save the file as UTF-8") from None
    return content.replace("\r\n", "\n").replace("\r", "\n") if "\r" in content else content


def parse(content: str, *, unique_keys: bool = False) -> Any:
    """Of a repeated key the last counts. With `unique_keys`, YAML that repeats one is refused."""
    try:
        try:
            value = msgspec.json.decode(content)
        except msgspec.DecodeError:
            value = _yaml(content, unique_keys)
    except RecursionError:
        raise UsageError(_TOO_DEEP) from None
    return _tidy([value], 0)[0]


def _yaml(content: str, unique_keys: bool) -> Any:
    if _FAR_INDENT.search("\n" + content):
        raise UsageError(_TOO_DEEP)
    # Each use of an alias copies its strings, so the longer they may be, the fewer values may be copied.
    try:
        return _expand(content, len(content), unique_keys)
    except OverflowError:
        longest = _longest(_expand(content.replace("*", "_"), longest=1))
    try:
        return _expand(content, longest, unique_keys)
    except OverflowError:
        limits = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_BYTES // 2**20} MB"
        raise UsageError(f"its YAML aliases may expand to more than {limits}") from None


def _expand(content: str, longest: int, unique_keys: bool = False) -> Any:
    policy = yaml_rs.DuplicateKeyPolicy.Error if unique_keys else yaml_rs.DuplicateKeyPolicy.LastWins
    limits = yaml_rs.AliasLimits(min(MAX_ALIASED_VALUES, MAX_ALIASED_BYTES // max(longest, 1)))
    try:
        return yaml_rs.loads(content, parse_datetime=False, alias_limits=limits, duplicate_key_policy=policy)
    except (ValueError, TypeError) as error:
        lines = str(error).strip().splitlines()
        if lines[-1].startswith("alias "):
            raise OverflowError from None
        if lines[-1] == "recursion limit exceeded":
            raise UsageError(_TOO_DEEP) from None
        raise Malformed(f"it is not valid JSON or YAML: {'; '.join(dict.fromkeys((lines[0], lines[-1])))}") from None


def _longest(value: Any) -> int:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return max(map(_longest, value), default=0) if isinstance(value, list | tuple | set) else len(str(value))


def _tidy(node: Any, depth: int) -> Any:
    """Applies YAML's merge keys, and turns what JSON has no form for into text. It works in place."""
    if depth > MAX_DEPTH:
        raise UsageError(_TOO_DEEP)
    odd_keys = False
    is_list = type(node) is list
    for key, value in enumerate(node) if is_list else node.items():
        kind = type(value)
        if kind is dict or kind is list:
            node[key] = _tidy(value, depth + 1)
        elif kind not in _SCALARS and not (kind is float and math.isfinite(value)):
            node[key] = str(value)
        if not is_list and type(key) is not str:
            odd_keys = True
    if odd_keys:
        node = {key if type(key) is str else json.dumps(key, default=str): value for key, value in node.items()}
    if not is_list and "<<" in node:
        given = node.pop("<<")
        for merged in given if isinstance(given, list) else [given]:
            node = merged | node if isinstance(merged, dict) else node
    return node


_SCALARS = {str, bool, int, type(None)}
