"""Where plans come from: the one that ships, and the model."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import pydantic

from longrein.errors import PlanError
from longrein.plans import ALL_TOOLS, Member, Plan

#: It asks nothing of a model but plain text.
THREE_STEPS = Plan(
    [
        Member(
            "analyst",
            role="analyst",
            tasks=["Work out what the request needs: its goal, its constraints, its risks and the facts that matter."],
            tools=[ALL_TOOLS],
        ),
        Member(
            "implementer",
            role="implementer",
            tasks=["Do the work that the request asks for, guided by the analysis."],
            tools=[ALL_TOOLS],
            depends_on=["analyst"],
        ),
        Member(
            "manager",
            role="manager",
            tasks=["Write the finished answer to the request, in full. Build on the work above, and fix its mistakes."],
            depends_on=["analyst", "implementer"],
        ),
    ],
    summary="Analyse, implement, review.",
)

_INSTRUCTIONS = (
    "You plan the work of a team of agents. Do not do the work yourself. Use as few members as the request needs, and "
    "at most {most}. A member sees only the request, its own tasks and the outputs of the members whose ids are in its "
    "depends_on. Members that do not depend on each other run at the same time. End with one member who writes the "
    "answer for the user. Members can only think, write and call their tools, so each task must produce a part of "
    "that answer. If the request is for a document about some work, plan the writing of the document, not the work."
)

_MOST_NUMBERED = 3
_ANSWER = "Using the notes, write the finished answer to the request, in the form that it asks for."


def instructions(most: int, tools: Mapping[str, str], agents: Mapping[str, str], shared: str) -> str:
    parts = [_INSTRUCTIONS.format(most=most)]
    parts.append(_listed("Give each member only the tools that it needs, from these:", tools) or "There are no tools.")
    parts.append(_listed("To use a ready-made agent, give a member its id. It brings its own tools:", agents))
    parts.append(shared and f"The team's instructions, which every member gets too:\n{shared}")
    return "\n\n".join(filter(None, parts))


def _listed(heading: str, items: Mapping[str, str]) -> str:
    lines = [f"- {name}: {' '.join(text[:300].split())}".removesuffix(": ") for name, text in items.items()]
    return "\n".join([heading, *lines]) if lines else ""


def output_type(
    check: Callable[[Plan], None], most: int, tools: Collection[str], agents: Collection[str], numbered: bool
) -> Any:
    """A Plan as the model writes it. A fault that `check` finds goes back to the model like any invalid output.

    A small model writes prose where ids belong, and forgets to have anyone answer. So with `numbered`, the schema gives
    each place in the list its own id, lets it depend only on earlier places, and ends the list with a writer.
    """

    def validate(value: Any) -> Plan:
        plan = Plan.of(value)
        if any(ALL_TOOLS in member.tools for member in plan.members):
            raise PlanError("Name each tool that a member needs.")
        check(plan)
        return plan

    members: dict[str, Any] = {"type": "array", "minItems": 1, "maxItems": most}
    if numbered and not agents and most > 1:
        ids = [f"step{number}" for number in range(1, min(most - 1, _MOST_NUMBERED) + 1)]
        places = [_member({"const": id}, _some(ids[:place]), tools) for place, id in enumerate(ids)]
        members = {"anyOf": [_then_answer(places[:count], ids[:count]) for count in range(1, len(ids) + 1)]}
    else:
        id = {"type": "string", "description": "One short word, such as research."}
        members["items"] = _member(id, {"type": "array", "items": {"type": "string"}}, tools)
    complexity = {"type": "string", "enum": ["low", "medium", "high"]}
    schema = _object(summary={"type": "string"}, complexity=complexity, members=members)
    return Annotated[Any, pydantic.PlainValidator(validate), pydantic.WithJsonSchema(schema)]


def _then_answer(places: list[dict[str, Any]], ids: list[str]) -> dict[str, Any]:
    writer = {"const": {"id": "answer", "role": "writer", "tasks": [_ANSWER], "depends_on": ids}}
    return {"type": "array", "prefixItems": [*places, writer], "minItems": len(ids) + 1, "maxItems": len(ids) + 1}


def _member(id: dict[str, Any], depends_on: dict[str, Any], tools: Collection[str]) -> dict[str, Any]:
    tasks = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 8}
    own_tools = {"tools": _some(tools)} if tools else {}
    return _object(id=id, role={"type": "string"}, tasks=tasks, **own_tools, depends_on=depends_on)


def _some(names: Collection[str]) -> dict[str, Any]:
    choice = {"enum": list(names)} if names else {}
    return {"type": "array", "items": {"type": "string", **choice}, "maxItems": len(names)}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
