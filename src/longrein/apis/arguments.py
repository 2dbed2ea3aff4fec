"""Checks a call's arguments against an operation's schema."""

import contextlib
import itertools
from typing import Any

import jsonschema_rs

from longrein import _json
from longrein.apis.description import Schema
from longrein.apis.styles import text_of
from longrein.errors import ToolError

_MOST_PROBLEMS = 5


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._names = ", ".join(schema["properties"]) or "none"
        try:
            self._validator = _compile(schema)
        except ValueError:  # a pattern in some other dialect is left to the API
            self._validator = _compile(_without_patterns(schema))

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as they will be sent. Raises ToolError with what the model should fix."""
        try:
            if self._validator.is_valid(args):
                return args
            args = dict(args)
            for name in self._faulty(args):
                self._mend(args, name)
            problems = [
                _problem(error) for error in itertools.islice(self._validator.iter_errors(args), _MOST_PROBLEMS)
            ]
        except ValueError as error:  # such as half of a surrogate pair
            problems = [str(error)]
        if problems:
            raise ToolError(f"Invalid arguments: {'; '.join(problems)}. The arguments are: {self._names:.1000}.")
        return args

    def _faulty(self, args: dict[str, Any]) -> set[Any]:
        return {error.instance_path[0] for error in self._validator.iter_errors(args) if error.instance_path}

    def _mend(self, args: dict[str, Any], name: str) -> None:
        """Models write null for "not given", "5" for 5, and 5 for "5"."""
        value = args[name]
        if value is None:
            del args[name]
        elif isinstance(value, str | int):  # not a float, which has lost its spelling: 1.10 is 1.1
            with contextlib.suppress(ValueError, RecursionError):
                meant = _json.decode(value) if isinstance(value, str) else text_of(value)
                if name not in self._faulty({name: meant}):
                    args[name] = meant


def _compile(schema: Schema) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=False, retriever=_retrieve_nothing)


def _retrieve_nothing(uri: str) -> Any:
    raise KeyError(uri)


def _without_patterns(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_patterns(v) for key, v in value.items() if not (key == "pattern" and isinstance(v, str))}
    return list(map(_without_patterns, value)) if isinstance(value, list) else value


def _problem(error: jsonschema_rs.ValidationError) -> str:
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):  # its own message gives no reason
        reasons = [errors[0] for errors in error.kind.context if not errors[0].message.endswith('of type "null"')]
        if reasons:
            return " or ".join(dict.fromkeys(map(_problem, reasons[:_MOST_PROBLEMS])))[:1000]
    words = error.message if len(error.message) <= 400 else f"{error.message[:150]} ... {error.message[-250:]}"
    return f"{'.'.join(map(str, error.instance_path))}: {words}" if error.instance_path else words
