"""An operation as a tool.

A built-in description, and no other, can adjust an operation with these keys:

    x-longrein-read-only: true    it only reads, whatever its method
    x-longrein-prepare: NAME      `aliases.NAME(args)` gives the arguments to send; new ones are body fields
    x-longrein-result: NAME       `aliases.NAME(value)` gives the JSON that the model reads in place of a successful one
"""

import asyncio
import hashlib
import pkgutil
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from longrein import _json, _workers
from longrein._scrubbing import scrubber
from longrein.apis import network
from longrein.apis.builder import build_request
from longrein.apis.description import ANY_METHOD, Operation, Parameter, is_json
from longrein.apis.network import SAFE_METHODS, Response
from longrein.apis.responses import render
from longrein.apis.service import Service
from longrein.errors import ToolError
from longrein.messages import ToolCall
from longrein.tools import RunContext, Tool

if TYPE_CHECKING:
    from longrein.apis.arguments import Checker

SELECT = "select_fields"
_SELECT_SCHEMA = {
    "type": "array",
    "items": {"type": "string", "maxLength": 200},
    "maxItems": 50,
    "description": "Only for a large JSON response: the fields to keep, such as items.name or items[20:40].",
}
_LONGEST_DESCRIPTION = 4000
_LARGE_BODY = 1 << 17


class OperationTool(Tool):
    """One operation of an API."""

    def __init__(self, service: Service, operation: Operation, writes: str, max_chars: int, name: str = "") -> None:
        super().__init__(name or operation.name, _describe(operation))
        self.service, self.operation, self.max_chars, self._writes = service, operation, int(max_chars), writes
        self.keywords = f"{operation.keywords} {service.name}"
        marked = service.builtin and operation.extensions.get("x-longrein-read-only") is True
        self._reads = marked or operation.method in SAFE_METHODS
        self.idempotent = self._reads or bool(operation.idempotency_header)
        self.hidden = writes == "deny" and not self._reads and operation.method != ANY_METHOD
        if writes == "approve" and not self._reads:
            self.approval = self.is_write if operation.method == ANY_METHOD else True

    def named(self, name: str) -> "OperationTool":
        return OperationTool(self.service, self.operation, self._writes, self.max_chars, name)

    def under(self, writes: str) -> "OperationTool":
        """This tool under the stricter of its own rule and this one."""
        if self._writes in (writes, "deny"):
            return self
        return OperationTool(self.service, self.operation, writes, self.max_chars, self.name)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        inputs, fills = self.operation.inputs, self.service.credentials.fills
        properties = dict(inputs.schema["properties"])
        for name, target in inputs.arguments.items():
            if isinstance(target, Parameter) and fills(self.operation.security, target.location, target.name):
                del properties[name]
        if self._selects:
            properties[SELECT] = _SELECT_SCHEMA
        schema = inputs.schema | {"properties": properties}
        if required := [name for name in schema.pop("required", ()) if name in properties]:
            schema["required"] = required
        return schema

    def validate(self, call: ToolCall) -> dict[str, Any]:
        if reference := self.operation.inputs.dangling:
            raise ToolError(f"This tool cannot be used: the $ref {reference!r:.200} in its description leads nowhere.")
        args = self._checker.check(super().validate(call))
        if self._writes == "deny" and self.is_write(args):
            raise ToolError("This API is read-only here: use GET, HEAD or OPTIONS.")
        # Nobody should be asked to approve a request that cannot be built.
        build_request(self.operation, self._prepared(args), self.service.base_url(self.operation), {})
        return args

    async def invoke(self, args: dict[str, Any], ctx: RunContext) -> str:
        return await self.call(args, ctx.user, ctx.key)

    async def call(self, args: dict[str, Any], user: str | None = None, key: str | None = None) -> str:
        """Sends validated arguments, asking nobody. An HTTP error raises a ToolError that holds the response."""
        if not self.operation.idempotency_header:
            return await self._send(args, user, "")
        # Some APIs take only a UUID as an idempotency key.
        key = str(uuid.UUID(bytes=hashlib.sha256(_json.encode(key)).digest()[:16], version=4) if key else uuid.uuid4())
        try:
            return await self._send(args, user, key)
        except ToolError as error:
            if error.outcome != "unknown":
                raise
            doubt = error.message
        await asyncio.sleep(network.FIRST_DELAY)
        try:
            return await self._send(args, user, key)
        except ToolError as error:  # which does not show that the first request failed too
            raise ToolError(f"{doubt}\nA second try gave: {error.message}", outcome="unknown") from None

    async def _send(self, args: dict[str, Any], user: str | None, key: str) -> str:
        write = self.is_write(args)
        response, secrets = await self.service.send(self.operation, self._prepared(args), user, key, not write)
        select = args.get(SELECT, ()) if self._selects and response.status < 300 else ()
        hint = " Do not repeat the call to see more." if write else f" Ask for less, or use {SELECT}." * self._selects

        def read() -> str:
            return render(self._adjusted(response), scrubber(secrets), self.max_chars - len("Error: "), select, hint)

        text = await _workers.shared.run(read) if len(response.body or b"") > _LARGE_BODY else read()
        if write and response.status in (302, 408, 502, 504) and not response.redirected:
            raise ToolError(f"Outcome unknown: it may or may not have taken effect.\n{text}", outcome="unknown")
        if response.status >= 300 and response.status not in (303, 304):
            raise ToolError(text)
        return text

    @cached_property
    def _checker(self) -> "Checker":
        from longrein.apis.arguments import Checker

        return Checker(self.parameters)

    @cached_property
    def _selects(self) -> bool:
        operation = self.operation
        gives_json = not operation.produces or any(is_json(kind) or "*" in kind for kind in operation.produces)
        reads = operation.method == ANY_METHOD or (self._reads and operation.method not in ("HEAD", "OPTIONS"))
        return reads and gives_json and SELECT not in operation.inputs.arguments

    def is_write(self, args: dict[str, Any]) -> bool:
        """Whether a call with these arguments may change something."""
        if self.operation.method != ANY_METHOD:
            return not self._reads
        return str(args.get("method", "GET")).upper() not in SAFE_METHODS

    def _hook(self, key: str) -> Callable[[Any], Any] | None:
        name = self.service.builtin and self.operation.extensions.get(key)
        return pkgutil.resolve_name(f"longrein.apis.aliases.{name}") if name else None

    def _prepared(self, args: dict[str, Any]) -> dict[str, Any]:
        args = {name: value for name, value in args.items() if name != SELECT or not self._selects}
        return prepare(args) if (prepare := self._hook("x-longrein-prepare")) else args

    def _adjusted(self, response: Response) -> Response:
        adjust = self._hook("x-longrein-result")
        if adjust and response.status < 300 and response.body and is_json(response.media_type):
            return replace(response, body=_json.encode(adjust(_json.decode(response.body))), charset=None)
        return response


def _describe(operation: Operation) -> str:
    summary = "" if operation.description.startswith(operation.summary.rstrip(".")) else operation.summary
    text = "\n".join(filter(None, (summary, operation.description))) or f"{operation.method} {operation.path}"
    return "Deprecated. " * operation.deprecated + text[:_LONGEST_DESCRIPTION]
