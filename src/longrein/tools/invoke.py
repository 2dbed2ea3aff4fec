"""Runs one call. Whatever happens becomes a result that the model can act on."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import pydantic_core

from longrein import _json
from longrein.errors import ToolError
from longrein.events import Retry
from longrein.messages import Content, Image, Outcome, ToolCall, ToolMessage
from longrein.tools.base import Tool
from longrein.tools.context import RunContext

log = logging.getLogger("longrein.tools")

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 10.0
_IN_DOUBT = "Outcome unknown: an earlier try of this call may or may not have taken effect. The last try failed."


def result_of(call: ToolCall, content: Content, outcome: Outcome = "ok") -> ToolMessage:
    return ToolMessage(content, call.id, call.name, outcome)


async def invoke(
    tool: Tool, call: ToolCall, args: dict[str, Any], ctx: RunContext, on_retry: Callable[[Retry], None], in_doubt: bool
) -> ToolMessage:
    """`in_doubt` says that an earlier try may have taken effect. The result is not yet cut to size."""
    attempt = 0
    while True:
        attempt += 1
        timer = None if tool.timeout is None else asyncio.timeout(tool.timeout)
        try:
            if timer is None:
                value = await tool.invoke(args, ctx)
            else:
                async with timer:
                    value = await tool.invoke(args, ctx)
            if not isinstance(value, ToolMessage):
                return result_of(call, to_content(value))
            result, retries = value.replace(call_id=call.id, name=call.name), 0
        except ToolError as error:
            result, retries = result_of(call, f"Error: {error.message}", error.outcome), 0
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            # A tool's own TaskGroup or cancelled future is its failure, and no sign that the run is stopping.
            if task and task.cancelling() and (ctx._run.stopping or isinstance(error, asyncio.CancelledError)):
                raise asyncio.CancelledError from error
            if timer and timer.expired():
                log.warning("Tool %s timed out after %s s", tool.name, tool.timeout)
                text = f"Timed out after {tool.timeout:g} s, outcome unknown: it may or may not have taken effect."
                result, retries = result_of(call, text, "unknown"), max(tool.retries, 1) if tool.idempotent else 0
            else:
                log.warning("Tool %s raised", tool.name, exc_info=True)
                text = f"Error: {type(error).__name__}: {error}"
                result, retries = result_of(call, text, "error"), tool.retries
        if attempt > retries or ctx._run.stopping:
            break
        in_doubt |= result.outcome == "unknown"
        delay = min(_FIRST_DELAY * 2 ** (attempt - 1), _LONGEST_DELAY)
        # The error's text stays out of the event, since an interceptor has yet to see it.
        what = "timed out" if result.outcome == "unknown" else "failed"
        on_retry(Retry(f"{tool.name} {what}", attempt, delay, "tool", call.id))
        await asyncio.sleep(delay)
        if ctx._run.stopping:
            break
    return doubted(result) if in_doubt else result


def doubted(result: ToolMessage) -> ToolMessage:
    """After a try that may have taken effect, a plain error would invite the model to do it twice."""
    if result.outcome != "error":
        return result
    return result.with_text(f"{_IN_DOUBT}\n{result.text}").replace(outcome="unknown")


def to_content(value: Any) -> Content:
    if isinstance(value, str):
        return str.__str__(value) if type(value) is not str else value
    if isinstance(value, Image):
        return (value,)
    if isinstance(value, list | tuple) and any(isinstance(part, Image) for part in value):
        return tuple(part if isinstance(part, Image) else _to_text(part) for part in value)
    return _to_text(value)


def _to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray):
        return f"[{len(value):,} bytes of binary data]"
    try:
        return pydantic_core.to_json(value, fallback=_plain, bytes_mode="base64").decode()
    except ValueError:  # it refers to itself or holds lone surrogates, yet the tool did its work
        return repr(value)


def _plain(value: Any) -> Any:
    try:
        return _json.decode(_json.encode(value))
    except TypeError:
        return str(value)


def cut(result: ToolMessage, most: int) -> ToolMessage:
    text = result.text
    if len(text) <= most:
        return result
    shorter = result.with_text(f"{text[:most]}\n[Cut: this is the first {most:,} of {len(text):,} characters.]")
    return shorter.replace(native=result.native)
