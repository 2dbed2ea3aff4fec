"""The checkpointer that a graph runs with: one over our journal, or its own."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START
from langgraph.pregel import Pregel

from longrein._workers import as_async
from longrein.errors import UsageError
from longrein.langgraph.memory import Memory

_PASSING = "step/"  # the prefix of what matters only until the outermost graph's next checkpoint
_WAIT_SECONDS = 0.05

Channel = Any  # or a managed value


class JournalSaver(BaseCheckpointSaver[int]):
    """Holds one thread's newest checkpoints. Earlier ones are in the journal, which is how a fork gets them."""

    def __init__(self, memory: Memory, post: Callable[[Callable[[], None]], None]) -> None:
        super().__init__()
        self._memory, self._post = memory, post
        # What the next checkpoint under a key usually makes needless at once, with the id of the one that it is for.
        self._unstored: list[tuple[str, str, Callable[[], object]]] = []
        self._timer: asyncio.TimerHandle | None = None
        #: The channels that the outermost graph's last step wrote.
        self.updated: Sequence[str] = ()

    def flush(self) -> None:
        with self._memory.lock:
            if self._timer:
                self._timer.cancel()
            unstored, self._unstored, self._timer = self._unstored, [], None
            for _, _, store in unstored:
                store()

    def _put_off(self, config: RunnableConfig, checkpoint_id: str, store: Callable[[], object]) -> None:
        with self._memory.lock:
            self._unstored.append((_key(config), checkpoint_id, store))
            self._timer = self._timer or asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._post, self.flush)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._memory.lock:
            self.flush()
            if not (saved := self._memory.get(_key(config))):
                return None
            found = self._memory.under(_writes_key(config, saved["checkpoint"]["id"]))
        writes = [(task, channel, value) for task, slots in found.items() for channel, value in slots.values()]
        return CheckpointTuple(_at(config, saved["checkpoint"]), saved["checkpoint"], saved["metadata"], None, writes)

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        memory, key, outermost = self._memory, _key(config), not config["configurable"].get("checkpoint_ns")
        with memory.lock:
            self._unstored = [
                (at, id, store)
                for at, id, store in self._unstored
                if id == checkpoint["id"] or not (outermost or at == key)
            ]
            self._store(config, checkpoint, metadata)
        return _at(config, checkpoint)

    def _store(self, config: RunnableConfig, checkpoint: Any, metadata: Any) -> None:
        memory, key = self._memory, _key(config)
        values = {
            name: self._encode(name, value, key.startswith(_PASSING))
            for name, value in checkpoint["channel_values"].items()
        }
        # The rest of a checkpoint is JSON already.
        memory.set_tree(
            key, {"checkpoint": {**checkpoint, "channel_values": values}, "metadata": memory.encode(metadata)}
        )
        if not config["configurable"].get("checkpoint_ns"):
            memory.drop(_PASSING)
            self.updated = checkpoint["updated_channels"] or ()

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        key = _writes_key(config, config["configurable"]["checkpoint_id"]) + task_id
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
        self._put_off(config, checkpoint["id"], partial(self._store, config, checkpoint, metadata))
        return _at(config, checkpoint)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._put_off(
            config, config["configurable"]["checkpoint_id"], partial(self.put_writes, config, writes, task_id)
        )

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
            return self._memory.like(["checkpoint/", "checkpoint", "channel_values", name], tree) if passing else tree
        except (TypeError, RecursionError) as error:
            advice = "Pass it in context=, or mark the key as an UntrackedValue."
            raise UsageError(f"The graph's state key {name!r} cannot be stored: {error}. {advice}") from None


def _key(config: RunnableConfig) -> str:
    space = config["configurable"].get("checkpoint_ns", "")
    return f"{_PASSING if ':' in space else ''}checkpoint/{space}"  # a colon comes before the id of one task


def _writes_key(config: RunnableConfig, checkpoint_id: str) -> str:
    return f"{_PASSING}writes/{checkpoint_id}/"


def _at(config: RunnableConfig, checkpoint: Any) -> RunnableConfig:
    given = config["configurable"]
    place = {"thread_id": given.get("thread_id"), "checkpoint_ns": given.get("checkpoint_ns", "")}
    return {"configurable": {**place, "checkpoint_id": checkpoint["id"]}}


class _WholeDelta(DeltaChannel[Any]):
    def checkpoint(self) -> Any:
        return self.get()


class _WholeTranscript(TranscriptChannel):
    def from_checkpoint(self, checkpoint: Any) -> Any:
        return super().from_checkpoint(checkpoint if isinstance(checkpoint, list) else [])


def whole_values(name: str, channel: Channel) -> Channel:
    """For `JournalSaver`. Two kinds of channel leave their values to a checkpointer; here none does."""
    if isinstance(channel, DeltaChannel):
        return _WholeDelta(channel.reducer, channel.typ)
    return _WholeTranscript(channel.typ) if isinstance(channel, TranscriptChannel) else channel


def with_channels(graph: Pregel[Any], change: Callable[[str, Channel], Channel]) -> Pregel[Any]:
    """A copy of the graph and its subgraphs."""
    twin = copy.copy(graph)
    twin.channels = {name: change(name, channel) for name, channel in graph.channels.items()}
    twin.nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node.bound, Pregel):
            inner = with_channels(node.bound, change)
            twin.nodes[name] = node.copy({"bound": inner, "subgraphs": [inner]})
    return twin


async def awaitable(saver: BaseCheckpointSaver[Any], config: RunnableConfig) -> BaseCheckpointSaver[Any]:
    """The checkpointer or, if it only blocks as `SqliteSaver` does, a copy that does so in worker threads."""
    try:
        await saver.aget_tuple(config)
    except NotImplementedError:
        twin = copy.copy(saver)
        for name in "get_tuple", "put", "put_writes", "delete_thread", "get_transcript", "get_delta_channel_history":
            setattr(twin, f"a{name}", as_async(getattr(saver, name)))
        return twin
    return saver
