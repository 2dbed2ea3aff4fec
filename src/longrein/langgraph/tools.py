"""A LangChain tool as a Tool."""

import contextlib
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Unpack, get_args, get_origin, get_type_hints

import jsonschema_rs
import pydantic
from langchain_core import messages as lc
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, ToolException
from langchain_core.tools import Tool as TextTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command

from longrein._workers import as_async
from longrein.errors import ToolError, UsageError
from longrein.langgraph.exporting import ExportedTool
from longrein.langgraph.messages import from_langchain, to_langchain
from longrein.messages import ToolCall, ToolMessage
from longrein.tools.base import Tool, ToolOptions
from longrein.tools.context import RunContext
from longrein.tools.signature import problems


def adapt(tool: object, **options: Any) -> Tool:
    if not isinstance(tool, BaseTool):
        raise UsageError(f"A {type(tool).__name__} is not a tool. Make it one with its .as_tool().")
    if isinstance(tool, ExportedTool) and not options:
        return tool.original
    return LangChainTool(tool, **options)


class LangChainTool(Tool):
    def __init__(
        self, tool: BaseTool, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
    ) -> None:
        name = name or re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64]
        super().__init__(name, description or tool.description, **options)
        self.tool, self._injected = tool, _injected(tool)
        if isinstance(tool, StructuredTool | TextTool):
            blocks = tool.coroutine is None
        else:
            blocks = type(tool)._arun is BaseTool._arun
        # LangChain would use the loop's own few threads, which a cancelled call keeps the program waiting for.
        self._call = as_async(tool.invoke if blocks else tool.ainvoke)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return dict(convert_to_openai_tool(self.tool)["function"].get("parameters") or {"type": "object"})

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(self.parameters, retriever=_no_fetching)

    def validate(self, call: ToolCall) -> dict[str, Any]:
        args = super().validate(call)
        if hidden := self._injected.keys() & args.keys():
            raise ToolError(f"Invalid arguments: {', '.join(hidden)} cannot be set.")
        schema = self.tool.args_schema
        if self._injected or not (schema or isinstance(self.tool, TextTool)):
            schema = self.tool.tool_call_schema
        if isinstance(schema, dict):
            if errors := list(self._validator.iter_errors(args)):
                said = (f"{'.'.join(map(str, error.instance_path))}: {error.message}".lstrip(": ") for error in errors)
                raise ToolError(f"Invalid arguments: {'; '.join(said):.2000}")
        elif schema and issubclass(schema, pydantic.BaseModel):
            try:
                return dict(schema.model_validate(args))  # as the tool will get them, for guards and approvals
            except pydantic.ValidationError as error:
                raise ToolError(f"Invalid arguments: {problems(error)}") from None
            except Exception as error:  # from one of the user's validators
                raise ToolError(f"Invalid arguments: {type(error).__name__}: {error}") from None
        return args

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> ToolMessage:
        assert ctx.call
        config: RunnableConfig = {"configurable": {"thread_id": ctx.thread, "user_id": ctx.user}}
        given = ctx.call.args | self._inject(ctx, config)  # not `args`: the tool validates them itself
        try:
            output = await self._call(lc.tool.tool_call(name=self.tool.name, args=given, id=ctx.call.id), config)
        except ToolException as error:
            raise ToolError(str(error)) from None
        if isinstance(output, Command) and isinstance(output.update, dict) and not output.goto:
            match list(output.update.items()):
                case [("messages", [only])]:
                    output = only
        if not isinstance(output, lc.ToolMessage):
            raise ToolError(
                "The tool ran, but it changes a graph's state, so it needs a GraphAgent.", outcome="unknown"
            )
        [result] = from_langchain([output.model_copy(update={"id": None})])
        assert isinstance(result, ToolMessage)
        return result

    def _inject(self, ctx: RunContext, config: RunnableConfig) -> dict[str, Any]:
        """The state is the thread's messages. Any other hidden argument comes from the run's context, by name."""
        assert ctx.call
        values: dict[str, Any] = {}
        for name, mark in self._injected.items():
            field = mark.field if isinstance(mark, InjectedState) else None
            if _is(mark, InjectedToolCallId):
                values[name] = ctx.call.id
            elif mark is ToolRuntime:
                state: Any = {"messages": to_langchain(ctx.history)}
                values[name] = ToolRuntime(state, ctx.context, config, lambda _: None, ctx.call.id, None)
            elif field == "messages":
                values[name] = to_langchain(ctx.history)
            elif _is(mark, InjectedState) and not field:
                values[name] = {"messages": to_langchain(ctx.history)}
            else:
                context, key = ctx.context, field or name
                with contextlib.suppress(KeyError, AttributeError):  # it may have a default
                    values[name] = context[key] if isinstance(context, Mapping) else getattr(context, key)
        return values


def _injected(tool: BaseTool) -> dict[str, Any]:
    """The mark on each argument that the model must not see."""
    hints: dict[str, Any] = {}
    with contextlib.suppress(TypeError, NameError):  # a partial, or a name that exists only for type checkers
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        hints |= get_type_hints(function, include_extras=True)
    if tool.args_schema and not isinstance(tool.args_schema, dict):
        hints |= get_all_basemodel_annotations(tool.args_schema)
    marks = {name: mark for name, hint in hints.items() for mark in get_args(hint)[1:] if _is(mark, InjectedToolArg)}
    return marks | {name: ToolRuntime for name, hint in hints.items() if (get_origin(hint) or hint) is ToolRuntime}


def _is(mark: object, kind: type) -> bool:
    return isinstance(mark, kind) or (isinstance(mark, type) and issubclass(mark, kind))


def _no_fetching(uri: str) -> Any:
    raise UsageError(f"A tool's schema must be whole, and this one refers to {uri}.")
