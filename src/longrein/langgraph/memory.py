"""What a graph keeps in its thread's journal: values by key, each stored as its change from the one before.

A value becomes a JSON tree first. Each message is stored once, under a number, and trees refer to it by that number, so
the copies of a conversation in checkpoints, writes and subgraphs cost a few bytes each.
"""

import operator
import threading
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from itertools import chain, compress, count, starmap
from typing import Any

from langchain_core import messages as lc
from langgraph.types import Command, Send

from longrein.events import Saved
from longrein.langgraph.messages import CLASSES
from longrein.langgraph.packing import load_state, serializer
from longrein.threads.transcript import Transcript

#: The note of which run last gave the graph input, how many of the history's messages it has, and whether it ended.
PROGRESS = "progress"
#: The prefix of the notes on one round of the graph, from its input to its end.
ROUND = "round/"
#: The prefix of the places in the history of that round's messages, by their marks.
SAID = f"{ROUND}said/"

_MESSAGE = "message"
_POOLED = frozenset(CLASSES.values())
_COMMAND_FIELDS = ("graph", "update", "resume", "goto")


class Memory:
    """A reading of the transcript's `Saved` entries. Blocking nodes use it from their own threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.trees: dict[str, Any] = {}
        #: Called when there are changes for the journal to `take`.
        self.on_change: Callable[[], None] = lambda: None
        self._changes: list[Saved] = []
        self._read = 0
        self._pool: list[dict[str, Any]] = []
        # The live message for a number with its fields as they were stored, since nodes may edit a message in place.
        self._live: dict[int, lc.BaseMessage] = {}
        self._fields: dict[int | None, dict[str, Any]] = {}
        self._numbers: dict[int, int] = {}  # by the live message's identity

    @classmethod
    def take_from(cls, transcript: Transcript) -> "Memory":
        memory: Memory = transcript.memo.pop(cls, None) or cls()
        for entry in transcript.saved[memory._read :]:
            memory._apply(entry)
        memory._read = len(transcript.saved)
        return memory

    def leave_with(self, transcript: Transcript) -> None:
        """Spares the thread's next run the reading. Not for a run that was cut off, whose nodes may still write."""
        self.on_change = lambda: None
        transcript.memo[Memory] = self

    def take(self) -> list[Saved]:
        with self.lock:
            changes, self._changes = self._changes, []
            self._read += len(changes)
            return changes

    def get(self, key: str) -> Any:
        with self.lock:
            return self.decode(self.trees.get(key))

    def under(self, prefix: str) -> dict[str, Any]:
        with self.lock:
            return {key.removeprefix(prefix): self.get(key) for key in self.trees if key.startswith(prefix)}

    def set(self, key: str, value: Any) -> None:
        with self.lock:
            self.set_tree(key, self.encode(value))

    def set_tree(self, key: str, tree: Any) -> None:
        with self.lock:
            self._changes.append(Saved(key, _difference(self.trees.get(key), tree)))
            self.trees[key] = tree
        self.on_change()

    def drop(self, prefix: str) -> None:
        with self.lock:
            if any(key.startswith(prefix) for key in self.trees):
                self._changes.append(entry := Saved(prefix))
                self._apply(entry)

    def _apply(self, entry: Saved) -> None:
        if entry.key == _MESSAGE:
            self._pool.append(entry.value)
        elif entry.value is None:
            self.trees = {key: tree for key, tree in self.trees.items() if not key.startswith(entry.key)}
        else:
            self.trees[entry.key] = _patched(self.trees.get(entry.key), entry.value)

    def encode(self, value: Any) -> Any:
        """Equal trees mean equal values of the same types. Raises TypeError for what LangGraph could not store."""
        kind = type(value)
        if value is None or kind is str or (kind is int and abs(value) < 2**63):
            return value
        if kind is list:
            if value and _POOLED.issuperset(map(type, value)):
                return {"$": "messages", "runs": _runs(self._numbered(value))}
            return [self.encode(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if kind in _POOLED:
            return {"$": "message", "is": self._numbered([value])[0]}
        if kind is bool or kind is float:
            return {"$": kind.__name__, "is": repr(value)}
        if kind is tuple:
            return {"$": "tuple", "is": [self.encode(item) for item in value]}
        if kind is Send and value.timeout is None:
            return {"$": "send", "is": [value.node, self.encode(value.arg)]}
        if kind is Command:  # a handoff holds the whole conversation
            return {"$": "command", "is": {name: self.encode(getattr(value, name)) for name in _COMMAND_FIELDS}}
        form, data = serializer.dumps_typed(value)
        return {"$": "other", "is": [form, b2a_base64(data, newline=False).decode()]}

    def decode(self, tree: Any) -> Any:
        if type(tree) is list:
            return [self.decode(item) for item in tree]
        if type(tree) is not dict:
            return tree
        held: Any = tree.get("is")
        match tree.get("$"), held:
            case None, _:
                return {key: self.decode(item) for key, item in tree.items()}
            case "messages", _:
                return self._messages([*chain.from_iterable(starmap(range, tree["runs"]))])
            case "message", number:
                return self._messages([number])[0]
            case "bool", text:
                return text == "True"
            case "float", text:
                return float(text)
            case "like", (path, change):
                return self.decode(_patched(self._at(path), change))
            case "tuple", items:
                return tuple(self.decode(items))
            case "command", fields:
                return Command(**self.decode(fields))
            case "send", items:
                return Send(*self.decode(items))
        return load_state(held[0], a2b_base64(held[1]))

    def like(self, path: list[str], tree: Any) -> Any:
        """The tree as a change to the one at `path`. It holds only for as long as that one stays the same."""
        if type(tree) not in (dict, list, str) or not (base := self._at(path)):
            return tree
        return {"$": "like", "is": [path, _difference(base, tree)]}

    def _at(self, path: list[str]) -> Any:
        tree: Any = self.trees
        for key in path:
            tree = tree and tree.get(key)
        return tree

    # Every step passes the whole conversation through these, so they loop in C over the messages that are as they were.

    def _numbered(self, messages: list[lc.BaseMessage]) -> list[int]:
        numbers: list[Any] = [*map(self._numbers.get, map(id, messages))]
        for at in self._changed(messages, numbers):
            numbers[at] = self._store(messages[at])
        return numbers

    def _messages(self, numbers: list[int]) -> list[lc.BaseMessage]:
        messages = [self._live.get(number) or self._build(number) for number in numbers]
        for at in self._changed(messages, numbers):
            messages[at] = self._build(numbers[at])
        return messages

    def _changed(self, messages: list[lc.BaseMessage], numbers: list[int]) -> Iterable[int]:
        """The places of the messages that are not, or may not be, as they were stored under these numbers."""
        try:
            return [*compress(count(), map(operator.ne, map(vars, messages), map(self._fields.get, numbers)))]
        except ValueError:  # an artifact is an array
            return range(len(messages))

    def _store(self, message: lc.BaseMessage) -> int:
        fields = {**vars(message), **(message.model_extra or {})}
        tree = {name: self.encode(item) for name, item in fields.items() if name == "content" or not _is_default(item)}
        number = self._numbers.get(id(message))
        if number is None or self._pool[number] != tree:
            if number is not None:
                del self._live[number]
            number = len(self._pool)
            self._pool.append(tree)
            self._changes.append(Saved(_MESSAGE, tree))
        self._keep(number, message)
        return number

    def _build(self, number: int) -> lc.BaseMessage:
        if edited := self._live.get(number):
            del self._numbers[id(edited)]
        fields = self.decode(self._pool[number])
        self._keep(number, message := CLASSES[fields["type"]](**fields))
        return message

    def _keep(self, number: int, message: lc.BaseMessage) -> None:
        self._live[number], self._fields[number], self._numbers[id(message)] = message, _outline(vars(message)), number


def _is_default(value: Any) -> bool:
    return value is None or (type(value) in (list, dict) and not value)


def _outline(value: Any) -> Any:
    if type(value) is dict:
        return {key: _outline(item) for key, item in value.items()}
    return [_outline(item) for item in value] if type(value) is list else value


def _runs(numbers: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return runs


def _difference(old: Any, new: Any) -> list[Any]:
    """`[value]`, `[how much of a list or text stays, what follows]`, or `[changes by key, change to the keys]`."""
    if type(old) is dict and type(new) is dict:
        changed = {k: _difference(old.get(k), item) for k, item in new.items() if k not in old or old[k] != item}
        return [changed, _difference(list(old), list(new)) if list(old) != list(new)[: len(old)] else None]
    if type(old) is list and type(new) is list:
        pairs = enumerate(zip(old, new, strict=False))
        same = next((index for index, (was, now) in pairs if was != now), min(len(old), len(new)))
        return [same, new[same:]]
    if type(old) is str and type(new) is str and new.startswith(old):
        return [len(old), new[len(old) :]]
    return [new]


def _patched(old: Any, change: list[Any]) -> Any:
    if len(change) == 1:
        return change[0]
    if type(change[0]) is int:
        return old[: change[0]] + change[1]
    new = old | {key: _patched(old.get(key), item) for key, item in change[0].items()}
    return {key: new[key] for key in _patched(list(old), change[1])} if change[1] else new
