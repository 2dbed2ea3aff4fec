"""Puts the tool calls of a Chat Completions reply together from their deltas, however a server numbers them."""

import re
from typing import Any

from msgspec import Struct, field

from longrein.messages import ToolCall, ToolSpec
from longrein.models.native import join_unknown, keep_unknown
from longrein.models.reader import arguments_text, string

_KNOWN = {"index", "id", "type", "function"}
LONGEST_NAME = 256
_ANY_INDEX = object()
_MARKS = re.compile(r'\\.?|["{}]', re.DOTALL)


class _Arguments(Struct):
    """JSON text that arrives in pieces."""

    pieces: list[str] = []
    _looked_at: int = 0
    _depth: int = 0
    _opened: bool = False
    _in_string: bool = False
    _escape: str = ""

    def is_whole(self) -> bool:
        """Whether its braces have closed. Each character is looked at once, however often this is asked."""
        fresh = "".join([self._escape, *self.pieces[self._looked_at :]])
        self._looked_at, self._escape = len(self.pieces), ""
        for mark in _MARKS.findall(fresh):
            if mark == "\\":
                self._escape = mark
            elif mark == '"':
                self._in_string = not self._in_string
            elif mark in "{}" and not self._in_string:
                self._opened = True
                self._depth += 1 if mark == "{" else -1
        return self._opened and not self._depth


class _Call(Struct):
    index: Any
    id: str = ""
    name: str = ""
    arguments: _Arguments = field(default_factory=_Arguments)
    unknown: dict[str, list[Any]] = {}


class Calls(Struct):
    _calls: list[_Call] = []
    #: The newest call with an id and an index. An empty id stands for any.
    _newest: dict[tuple[str, Any], _Call] = {}

    def read(self, delta: dict[str, Any], whole: bool, offered: tuple[ToolSpec, ...]) -> bool:
        """Returns whether the delta said anything."""
        function = delta.get("function") or {}
        index, id_, name = delta.get("index"), str(delta.get("id") or ""), string(function.get("name"))
        arguments = arguments_text(function.get("arguments"))
        call = self._continued(index, id_, name, arguments, offered) if self._calls and not whole else None
        if call is None:
            call = self._newest["", index] = _Call(index)
            self._calls.append(call)
        elif arguments[:1] == "{" and (call.arguments.pieces == ["{}"] or (name and call.arguments.is_whole())):
            call.arguments = _Arguments()  # what came before was a placeholder, or this is the whole call again
        if id_ and not call.id:
            call.id = id_
            self._newest[id_, call.index] = self._newest[id_, _ANY_INDEX] = call
        if name != call.name:
            call.name = (call.name + name)[:LONGEST_NAME]
        if arguments:
            call.arguments.pieces.append(arguments)
        if not _KNOWN.issuperset(delta):
            keep_unknown(call.unknown, delta, _KNOWN)
        return bool(name or arguments)

    def extend(self, index: int, arguments: str) -> bool:
        """Reads a delta that has only these two, and returns True, if it plainly continues a call."""
        call = self._newest.get(("", index))
        if not call or not arguments or call.arguments.pieces == ["{}"]:
            return False
        call.arguments.pieces.append(arguments)
        return True

    def _continued(
        self, index: Any, id_: str, name: str, arguments: str, offered: tuple[ToolSpec, ...]
    ) -> _Call | None:
        """The call that a delta adds to, or None if it starts one. No single field can be trusted to tell."""
        same_id = self._newest.get((id_, _ANY_INDEX))
        same_index = self._newest.get((id_ if same_id else "", index))
        call = same_index or same_id or self._calls[-1]
        other_id = bool(id_ and call.id and not same_id)
        other_index = index is not None and not same_index
        so_far = call.arguments
        if not name:
            starts = other_index and not same_id and (other_id or (bool(arguments) and so_far.is_whole()))
        elif other_id or other_index:
            starts = True
        elif not call.name:
            starts = False
        elif name != call.name:  # unless the name itself comes in pieces
            starts = bool(so_far.pieces) or not (same_id or any(t.name == call.name + name for t in offered))
        elif arguments[:1] == "{":  # unless the same call is being sent again
            starts = so_far.is_whole() and not (same_id and "".join(so_far.pieces) in (arguments, "{}"))
        else:
            starts = not id_ and not arguments and index is None and so_far.is_whole()
        return None if starts else call

    def finished(self) -> list[ToolCall]:
        return [
            ToolCall(call.name, "".join(call.arguments.pieces), provider_id=call.id, native=join_unknown(call.unknown))
            for call in self._calls
            if call.name or call.arguments.pieces
        ]
