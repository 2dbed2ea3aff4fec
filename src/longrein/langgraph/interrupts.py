"""LangGraph's interrupts as what a run waits on, and the answers to them."""

from collections.abc import Iterable
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from longrein import _json
from longrein.events import Held
from longrein.langgraph.memory import ROUND, Memory
from longrein.messages import Pending
from longrein.runs.execution import Execution
from longrein.tools.invoke import to_content

_WAITING = "0" * 32
_REFUSED = f"{ROUND}refused/"
_AGAIN = "_"  # a decision is final, so a question that is asked again adds this to its id


def waiting() -> GraphInterrupt:
    """Stops a task for something that the journal holds already."""
    return GraphInterrupt((Interrupt("Waiting for a decision in Longrein.", _WAITING),))


def questions(interrupts: Iterable[Interrupt], path: tuple[str, ...], user: str | None) -> list[Pending]:
    found = []
    for item in interrupts:
        if item.id != _WAITING:
            text = str(to_content(item.value))
            value = _json.decode(str(to_content({"value": item.value})))["value"]
            found.append(Pending(item.id, "interrupt", None, text, path, user, value=value))
    return found


def graph_id(id: str) -> str:
    return id.rstrip(_AGAIN)


def decisions(answers: Iterable[tuple[Pending, Any]]) -> dict[str, Any]:
    """The arguments of `resume`, from what a graph's caller answered. Only True, or new arguments, approves a call."""
    made: dict[str, Any] = {"approve": [], "deny": {}, "edit": {}, "answer": {}}
    for item, answer in answers:
        if item.point == "interrupt":
            made["answer"][item.id] = answer
        elif answer is True or not item.is_call:
            made["approve"].append(item.id)
        elif isinstance(answer, dict) and answer.keys() == {"args"}:
            made["edit"][item.id] = answer["args"]
        else:
            made["deny"][item.id] = answer if isinstance(answer, str) else ""
    return made


class Interrupts:
    """Those of one run."""

    def __init__(self, run: Execution, memory: Memory) -> None:
        self._run, self._memory = run, memory

    def ask(self, interrupts: Iterable[Interrupt]) -> list[str]:
        run, ids = self._run, []
        for pending in questions(interrupts, run.path, run.user):
            ids.append(id := self.standing(pending.id))
            if id != pending.id:
                reason = self._memory.get(_REFUSED + id.removesuffix(_AGAIN))
                pending = pending.replace(id=id, text=f"{pending.text}\nThe last answer was refused: {reason}")
            if id not in run.turn.asked:
                run.journal.add(Held(pending))
        return ids

    def standing(self, id: str) -> str:
        """The id under which this question takes an answer now."""
        while self._memory.get(_REFUSED + id):
            id += _AGAIN
        return id

    def answer(self, id: str) -> Any:
        text = self._run.turn.decided[id].edit or ""
        try:
            return _json.decode(text)
        except ValueError:  # it was typed at a terminal
            return text

    def refuse(self, id: str, reason: str) -> None:
        self._memory.set(_REFUSED + id, reason)
