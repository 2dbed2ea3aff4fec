"""The checkpointer that a graph runs with: one over our journal, or its own."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START

from longrein._workers import as_async
from longrein.errors import UsageError
from longrein.langgraph.memory import Memory
from longrein.threads.ids import new_thread_id

_ROOT = "checkpoint/"  # the key of the outermost graph's checkpoint
_PASSING = "step/"  # the prefix of what matters only until the outermost graph's next checkpoint
_WAIT_SECONDS = 0.05

Saver = BaseCheckpointSaver[Any]


class _Unstored(NamedTuple):
    """An input or a task's writes. Usually the next checkpoint follows at once, and they need never be stored."""

    key: str
    checkpoint_id: str
    store: Callable[[], None]


class JournalSaver(BaseCheckpointSaver[int]):
    """Holds one thread's newest checkpoints. Earlier ones are in the journal, which is how a fork gets them."""

    def __init__(self, memory: Memory, post: Callable[[Callable[[], None]], None]) -> None:
        super().__init__()
        self._memory, self._post = memory, post
        self._unstored: list[_Unstored] = []
        self._timer: asyncio.TimerHandle | None = None
        #: The channels that the outermost graph's last step wrote.
        self.updated: Sequence[str] = ()

    def flush(self) -> None:
        with self._memory.lock:
            if self._timer:
                self._timer.cancel()
            unstored, self._unstored, self._timer = self._unstored, [], None
            for each in unstored:
                each.store()

    def _put_off(self, config: RunnableConfig, checkpoint_id: str, store: Callable[[], None]) -> None:
        with self._memory.lock:
            self._unstored.append(_Unstored(_key(config), checkpoint_id, store))
            self._timer = self._timer or asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._post, self.flush)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._memory.lock:
            self.flush()
            if not (saved := self._memory.get(_key(config))):
                return None
            found = self._memory.under(_writes_key(saved["checkpoint"]["id"]))
        writes = [(task, channel, value) for task, slots in found.items() for channel, value in slots.values()]
        return CheckpointTuple(_at(config, saved["checkpoint"]), saved["checkpoint"], saved["metadata"], None, writes)

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        key, id = _key(config), checkpoint["id"]
        with self._memory.lock:
            self._unstored = [u for u in self._unstored if u.checkpoint_id == id or key not in (_ROOT, u.key)]
            self._store(key, checkpoint, metadata)
        return _at(config, checkpoint)

    def _store(self, key: str, checkpoint: Any, metadata: Any) -> None:
        memory, passing = self._memory, key.startswith(_PASSING)
        values = {name: self._encode(name, value, passing) for name, value in checkpoint["channel_values"].items()}
        tree = {**checkpoint, "channel_values": values}  # the rest is JSON already
        memory.set_tree(key, {"checkpoint": tree, "metadata": memory.encode(metadata)})
        if key == _ROOT:
            memory.drop(_PASSING)
            self.updated = checkpoint["updated_channels"] or ()

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        key = _writes_key(config["configurable"]["checkpoint_id"]) + task_id
        with self._memory.lock:
            slots = dict(self._memory.trees.get(key, {}))
            for index, (channel, value) in enumerate(writes):
                # An error's text may hold anything, and LangGraph needs only to know of it.
                kept = type(value).__name__ if isinstance(value, BaseException) else value
                slots[str(WRITES_IDX_MAP.get(channel, index))] = [channel, self._encode(channel, kept, True)]
            self._memory.set_tree(key, slots)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        if metadata["source"] != "input":
            return self.put(config, checkpoint, metadata, new_versions)
        self._put_off(config, checkpoint["id"], partial(self._store, _key(config), checkpoint, metadata))
        return _at(config, checkpoint)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        checkpoint_id = config["configurable"]["checkpoint_id"]
        self._put_off(config, checkpoint_id, partial(self.put_writes, config, writes, task_id))

    aput_writes.__signature__ = inspect.signature(aput_writes)  # type: ignore[attr-defined]  # each stream asks for it

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        return {name: {"writes": []} for name in channels}  # a key with no value in a checkpoint has none

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        return self.get_delta_channel_history(config=config, channels=channels)

    def _encode(self, name: str, value: Any, passing: bool) -> Any:
        """A node's writes and a subgraph's state often repeat most of the outermost state, so they refer to it."""
        if passing and name == START and type(value) is dict and all(type(key) is str for key in value):
            return {key: self._encode(key, item, passing) for key, item in value.items()}
        try:
            tree = self._memory.encode(value.value if isinstance(value, _DeltaSnapshot) else value)
            return self._memory.like([_ROOT, "checkpoint", "channel_values", name], tree) if passing else tree
        except (TypeError, RecursionError) as error:
            advice = "Pass it in context=, or mark the key as an UntrackedValue."
            raise UsageError(f"The graph's state key {name!r} cannot be stored: {error}. {advice}") from None


def place(thread: str, saver: Saver | None) -> RunnableConfig:
    """The config that has a graph keep this thread with this checkpointer."""
    return {"configurable": {"thread_id": thread, CONFIG_KEY_CHECKPOINTER: saver}}


def _key(config: RunnableConfig) -> str:
    space = config["configurable"].get("checkpoint_ns", "")
    return f"{_PASSING if ':' in space else ''}{_ROOT}{space}"  # a colon comes before the id of one task


def _writes_key(checkpoint_id: str) -> str:
    return f"{_PASSING}writes/{checkpoint_id}/"


def _at(config: RunnableConfig, checkpoint: Any) -> RunnableConfig:
    given = config["configurable"]
    space = {"thread_id": given.get("thread_id"), "checkpoint_ns": given.get("checkpoint_ns", "")}
    return {"configurable": {**space, "checkpoint_id": checkpoint["id"]}}


async def awaitable(saver: Saver) -> Saver:
    """The checkpointer or, if it only blocks as `SqliteSaver` does, a copy that does so in worker threads."""
    try:
        await saver.aget_tuple(place(new_thread_id(), None))
    except NotImplementedError:
        twin = copy.copy(saver)
        for name in "get_tuple", "put", "put_writes", "delete_thread", "get_transcript", "get_delta_channel_history":
            setattr(twin, f"a{name}", as_async(getattr(saver, name)))
        return twin
    return saver
