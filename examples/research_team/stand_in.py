"""A scripted stand-in for a model, so that the team runs with no key. It understands nothing.

It plans one researcher for each of the question's longest words. A researcher searches for its word, reads the
documents that match and quotes them. The writer puts the quotations together.
"""

import asyncio
import json
import re

from longrein import AssistantMessage, ToolCall, ToolMessage, Usage
from longrein.models import Listener, ModelInfo, Request
from longrein.testing import call

PACE = 0.4  # seconds for a reply, which leaves time to watch a run and to kill it


def plan(question: str) -> str:
    words = sorted(dict.fromkeys(re.findall(r"\w{4,}", question.lower())), key=len, reverse=True)[:3]
    tools = ["library__search", "library__read"]
    researchers = [
        {"id": f"researcher_{number}", "tasks": [f"Look up <{word}>."], "tools": tools}
        for number, word in enumerate(words, 1)
    ]
    writer = {"id": "writer", "tasks": ["Write the report."], "depends_on": [each["id"] for each in researchers]}
    return json.dumps({"members": [*researchers, writer]})


def research(word: str, results: list[ToolMessage]) -> list[ToolCall] | str:
    if not results:
        return [call("library__search", query=word)]
    names = list(dict.fromkeys(re.findall(r"^(.+?):\d+: ", results[0].text, re.MULTILINE)))[:3]
    if names and len(results) == 1:
        return [call("library__read", name=name) for name in names]
    quotations = [
        f"- {' '.join(sentence.split())} [{name}]"
        for name, document in zip(names, results[1:], strict=True)
        for sentence in re.split(r"(?<=[.!?])\s+|\n\n", document.text)
        if word in sentence.lower() and not sentence.startswith("#")
    ]
    return "\n".join(quotations) or f"Nothing mentions {word}."


def write(findings: str) -> str:
    quotations = dict.fromkeys(re.findall(r"- .+ \[.+\]$", findings, re.MULTILINE))
    body = "\n".join(quotations) or "The documents do not say."
    return f"A scripted stand-in, not a model, picked these sentences by their words.\n\n{body}"


class StandIn:
    info = ModelInfo("stand-in", "scripted")

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        await asyncio.sleep(PACE)
        seen = "\n".join([request.instructions, *(message.text for message in request.messages)])
        step: list[ToolCall] | str
        if request.output:  # only the planner is asked for structured output
            step = plan(request.messages[0].text)
        elif request.tools and (task := re.search(r"Look up <(\w+)>", seen)):
            step = research(task[1], [message for message in request.messages if isinstance(message, ToolMessage)])
        else:
            step = write(seen)
        usage = Usage(input_tokens=len(seen) // 4, output_tokens=len(str(step)) // 4 if isinstance(step, str) else 20)
        if isinstance(step, str):
            return AssistantMessage(step, usage=usage)
        return AssistantMessage(calls=tuple(step), usage=usage)

    async def aclose(self) -> None:
        pass
