"""Rewrites a description's schemas as finite, valid JSON Schema, at a chosen level of detail."""

import json
import re
from dataclasses import dataclass
from typing import Any

from longrein.apis.description import Schema
from longrein.apis.formats.references import References
from longrein.apis.formats.values import flag, mapping, prose, sequence, shorten, text

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NUMBERS = (*_BOUNDS, *_COUNTS, "multipleOf")
_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?")
_AMBIGUOUS_SET = re.compile(r"\[\[|\[[^\]]{0,200}(?:--|&&|~~|\|\|)")  # Python warns of these
_MOST_STEPS = 20_000
_MOST_NESTING = 60


@dataclass(frozen=True)
class Detail:
    #: Objects below this many levels show only their required fields, and name the rest.
    levels: int
    #: Characters of an argument's description, and of those of the fields inside it.
    words: int
    inner_words: int
    #: A longer enum is cut to this many examples.
    choices: int
    #: Objects below this many levels show no field at all.
    floor: int = 10


#: From the fullest to the barest.
DETAILS = (
    Detail(8, 600, 300, 300),
    Detail(4, 300, 80, 60),
    Detail(3, 200, 0, 40),
    Detail(2, 160, 0, 30),
    Detail(1, 120, 0, 30),
    Detail(0, 100, 0, 20),
    Detail(0, 60, 0, 10, floor=3),
    Detail(0, 0, 0, 10, floor=0),
)


class Simplifier:
    def __init__(self, references: References, detail: Detail) -> None:
        self._references, self._detail, self._steps = references, detail, 0
        #: A `$ref` that was met and leads nowhere, without its file's address, which may hold a key.
        self.dangling = ""

    @property
    def exhausted(self) -> bool:
        """References can multiply without a cycle. Once this is true, what is left accepts any value."""
        return self._steps > _MOST_STEPS

    def flatten(self, node: Any, within: tuple[int, ...] = ()) -> tuple[Schema, tuple[int, ...]]:
        """One schema without `$ref` or `allOf` at its top, and the ids of the schemas that led to it."""
        self._steps += 1
        if not isinstance(node, dict) or self.exhausted or len(within) > _MOST_NESTING:
            return {}, within
        if id(node) in within:
            return self._outline(node), within
        within = reached = (*within, id(node))
        parts = sequence(node.get("allOf"))
        if isinstance(reference := node.get("$ref"), str):
            parts = [self._references.target(reference), *parts]
            if parts[0] is None:
                self.dangling = f"#{reference.partition('#')[2]}"
        merged: Schema = {}
        for part in parts:
            flat, path = self.flatten(part, within)
            merged = _merge(merged, flat)
            reached = reached if parts[1:] else path  # a shared base may well come again further down
        return _merge(merged, node) if parts else node, reached

    def unless_null(self, node: Any) -> Schema:
        """The flat schema or, if it says "this or null", that of this."""
        flat = self.flatten(node)[0]
        others = [one for one in sequence(flat.get("anyOf") or flat.get("oneOf")) if one != {"type": "null"}]
        return self.flatten(others[0])[0] | flat if len(others) == 1 else flat

    def _outline(self, node: Any, steps: int = 4) -> Schema:
        """What is kept of a schema inside itself: its type, and that of its items."""
        node = mapping(node) if steps else {}
        kept = {key: node[key] for key in ("type", "nullable", "x-nullable", "description") if key in node}
        if "items" in node:
            kept["items"] = self._outline(node["items"], steps - 1)
        if isinstance(reference := node.get("$ref"), str):
            return self._outline(self._references.target(reference), steps - 1) | kept
        return kept

    def fields(self, schema: Schema) -> tuple[dict[str, Any], dict[str, None]]:
        """The properties that a request may hold, and the names of those that it must."""
        every = mapping(schema.get("properties"))
        fields = {name: node for name, node in every.items() if not flag(self.flatten(node)[0].get("readOnly"))}
        named = [text(name) for name in sequence(schema.get("required")) if not isinstance(name, bool)]
        required = dict.fromkeys(name for name in named if name in fields or name not in every)
        return fields | {name: {} for name in required if name not in fields}, required

    def simplify(self, node: Any, level: int = 0, within: tuple[int, ...] = (), *, inner: bool = False) -> Schema:
        source, within = self.flatten(node, within)
        schema = _constraints(source)
        kinds = sequence(schema.get("type"))
        words = self._detail.inner_words if inner else self._detail.words
        notes = [prose(source.get("description"), words)]
        if source.get("format") == "binary":
            notes.append("The content itself, as text, and not a path.")
        listed = source.get("examples")
        example = listed[0] if isinstance(listed, list) and listed else source.get("example")
        if example is not None and len(text(example)) < words // 4:
            notes.append(f"Example: {text(example)}")
        if len(choices := schema.get("enum", ())) > self._detail.choices:
            notes.append(f"Such as {', '.join(map(text, choices[:5]))}.")
            del schema["enum"]
        if "array" in kinds:
            schema["items"] = self.simplify(source.get("items"), level, within, inner=True)
            if prefix := sequence(source.get("prefixItems")):
                schema["prefixItems"] = [self.simplify(item, level, within, inner=True) for item in prefix]
        if "object" in kinds and level < self._detail.floor:
            fields, required = self.fields(source)
            shown = fields if level < self._detail.levels else required
            if shown:
                schema["properties"] = {n: self.simplify(fields[n], level + 1, within, inner=True) for n in shown}
            if required:
                schema["required"] = list(required)
            more = source.get("additionalProperties")
            if len(shown) < len(fields):
                notes.append(shorten(f"Optional fields: {', '.join(n for n in fields if n not in required)}.", 400))
            elif more is False and "patternProperties" not in source:
                schema["additionalProperties"] = False
            elif more and not fields:
                schema["additionalProperties"] = self.simplify(more, level + 1, within, inner=True) or True
        # Alternatives that lose detail may come to overlap, so oneOf would refuse good values.
        if options := sequence(source.get("oneOf") or source.get("anyOf")):
            options = self._tagged(options, mapping(source.get("discriminator")))
            simple = {repr(one): one for one in (self.simplify(o, level, within, inner=True) for o in options)}
            if all(simple.values()):
                schema["anyOf"] = list(simple.values())
        if description := " ".join(filter(None, notes)):
            schema["description"] = description
        return schema

    def _tagged(self, options: list[Any], discriminator: Schema) -> list[Any]:
        """Each alternative with the value that selects it, which is often stated only in the discriminator."""
        if not (field := text(discriminator.get("propertyName"))):
            return options
        tags: dict[str, list[str]] = {}
        for tag, reference in mapping(discriminator.get("mapping")).items():
            tags.setdefault(text(reference).rpartition("/")[2], []).append(tag)

        def tagged(option: Any) -> Any:
            name = text(mapping(option).get("$ref")).rpartition("/")[2]
            own = self.flatten(mapping(self.flatten(option)[0].get("properties")).get(field))[0]
            if not name or own.keys() & {"enum", "const"}:
                return option
            selector = {"type": "string", "enum": tags.get(name, [name])}
            return {"allOf": [option], "properties": {field: selector}, "required": [field]}

        return list(map(tagged, options))


def _merge(first: Schema, second: Schema) -> Schema:
    merged = first | {key: value for key, value in second.items() if key not in ("$ref", "allOf")}
    if "properties" in first and "properties" in second:
        old, new = mapping(first["properties"]), mapping(second["properties"])
        merged["properties"] = old | {n: {"allOf": [old[n], node]} if n in old else node for n, node in new.items()}
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(map(text, sequence(first["required"]) + sequence(second["required"]))))
    return merged


def types(source: Schema) -> list[str]:
    named = ["string" if kind == "file" else text(kind).lower() or "null" for kind in sequence(source.get("type"))]
    implied = ["object"] if "properties" in source else ["array"] if "items" in source else []
    return [kind for kind in _TYPES if kind in named] or implied


def _constraints(source: Schema) -> Schema:
    """The keywords that hold no schema, where their values are valid."""
    schema: Schema = {}
    kinds = types(source)
    nullable = flag(source.get("nullable")) or flag(source.get("x-nullable"))
    if kinds:
        every = [*kinds, "null"] if nullable and "null" not in kinds else kinds
        schema["type"] = every if every[1:] else every[0]

    def meant(value: Any) -> Any:  # an enum of 1 for a string, or of "1" for a number, would accept nothing
        if kinds == ["string"]:
            return text(value) if isinstance(value, int | float) else value
        return _unquoted(value) if kinds and "string" not in kinds else value

    if choices := [source["const"]] if "const" in source else sequence(source.get("enum")):
        schema["enum"] = list({repr(choice): choice for choice in map(meant, choices)}.values())
    if source.get("default") is not None and len(text(source["default"])) < 200:
        schema["default"] = meant(source["default"])
    numbers = {key: n for key in _NUMBERS if key in source and type(n := _unquoted(source[key])) in (int, float)}
    schema |= {key: n for key, n in numbers.items() if key in _BOUNDS or (key == "multipleOf" and n > 0)}
    schema |= {key: int(n) for key, n in numbers.items() if key in _COUNTS and n >= 0}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if flag(source.get(exclusive)) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if flag(source.get("uniqueItems")):
        schema["uniqueItems"] = True
    if isinstance(source.get("format"), str):
        schema["format"] = source["format"][:40]
    if _is_pattern(source.get("pattern")):
        schema["pattern"] = source["pattern"]
    return schema


def _unquoted(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _LITERAL.fullmatch(value) else value


def _is_pattern(pattern: Any) -> bool:
    try:
        return (
            isinstance(pattern, str)
            and len(pattern) < 500
            and not _AMBIGUOUS_SET.search(pattern)
            and bool(re.compile(pattern))
        )
    except (re.error, OverflowError, RecursionError):
        return False
