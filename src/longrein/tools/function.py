"""Any function, method or partial as a tool."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

import pydantic

from longrein import _langchain
from longrein._workers import as_async
from longrein.errors import ToolError, UsageError
from longrein.messages import ToolCall
from longrein.tools.base import Tool, ToolOptions
from longrein.tools.context import RunContext
from longrein.tools.invoke import log
from longrein.tools.signature import Signature, problems

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """It can still be called like the function that it wraps."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool is a function, a Tool or a Toolset, not {function!r:.80}.")
        self._options, self._as_method = options, cast(Signature | None, None)
        self._wrap(function, signature := Signature(function))
        super().__init__(name or signature.name, description or signature.description, **options)

    def _wrap(self, function: Callable[..., R], signature: Signature) -> None:
        self.function, self._signature = function, signature
        self._call, self.uses_context = as_async(function), bool(signature.context_names)

    @property
    def parameters(self) -> dict[str, Any]:
        return self._signature.schema

    def validate(self, call: ToolCall) -> dict[str, Any]:
        try:
            try:
                args: dict[str, Any] = self._signature.validate_json(call.arguments)
            except pydantic.ValidationError as error:
                if error.errors()[0]["type"] not in ("json_invalid", "string_unicode"):
                    raise
                args = self._signature.validate_python(super().validate(call))  # empty, cut, or with lone surrogates
        except pydantic.ValidationError as error:
            raise ToolError(f"Invalid arguments: {problems(error)}") from None
        except ToolError:
            raise
        except Exception as error:  # from a validator in one of the user's types
            log.warning("The arguments of tool %s could not be validated", self.name, exc_info=True)
            raise ToolError(f"Invalid arguments: {type(error).__name__}: {error}") from None
        if fixed := self._signature.hidden and self._signature.hidden & args.keys():
            raise ToolError(f"Invalid arguments: {', '.join(fixed)} cannot be set.")
        return args

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> Any:
        signature = self._signature
        if not signature.context_names and not signature.positional:
            return await self._call(**args)
        args = args | dict.fromkeys(signature.context_names, ctx)
        positional = [args.pop(parameter.name, parameter.default) for parameter in signature.positional]
        return await self._call(*positional, **args)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        """Lets @tool decorate a method."""
        if instance is None or isinstance(self.function, types.MethodType):
            return self
        method = types.MethodType(self.function, instance)
        if self._as_method is None:  # reading a signature is slow, and every instance has the same
            self._as_method = Signature(method)
        bound: FunctionTool[..., R] = copy.copy(self)
        vars(bound).pop("spec", None)
        bound._wrap(method, self._as_method)
        Tool.__init__(bound, self.name, self.description, **self._options)  # for a cache of its own
        return bound


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, description: str | None = None, **_: Unpack[ToolOptions]
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **_: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
@overload
def tool(
    function: _langchain.Runnable,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **_: Unpack[ToolOptions],
) -> Tool: ...
def tool(function: Any = ..., /, **options: Any) -> Any:
    """Gives a function a name, a description or options. A function that needs none of them is a tool as it is."""
    if function is ...:
        return functools.partial(tool, **options)
    if isinstance(function, types.MethodType) and isinstance(function.__func__, FunctionTool):
        function = function.__func__.__get__(function.__self__)  # from Python 3.13, a classmethod does not bind it
    if isinstance(function, FunctionTool):
        options = {"name": function.name, "description": function.description, **function._options, **options}
        function = function.function
    if _langchain.owns(function):
        return _langchain.adapters("tools").adapt(function, **options)
    return FunctionTool(function, **options)
