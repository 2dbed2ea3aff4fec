"""The one request builder: an operation and its arguments in, the bytes of a request out."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from longrein.apis import bodies, styles
from longrein.apis.description import (
    ANY_METHOD,
    FORM,
    JSON,
    PLACEHOLDER,
    Body,
    BodyField,
    Operation,
    Parameter,
    is_json,
)
from longrein.apis.network import Request
from longrein.apis.styles import Pairs, as_media, escape, escape_cookie, text_of
from longrein.errors import ToolError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# With these, a description could change where a request goes, where it ends, or the method that was approved.
_NOT_ITS_TO_SET = re.compile(
    "host|content-length|transfer-encoding|connection|upgrade|expect|te|proxy-authorization|forwarded"
    "|x-(forwarded-host|http-method|http-method-override|method-override|original-url|rewrite-url)"
)
_NOTHING: Any = object()


def build_request(
    operation: Operation, args: Mapping[str, Any], base_url: str, added: Mapping[tuple[str, str], str]
) -> Request:
    """`added` is what no model gives, by place and name. Raises ToolError for an argument that cannot be sent."""
    try:
        draft = _Draft(operation, args, base_url)
        for (place, name), value in added.items():
            draft.overrule(place, name, value)
        return draft.finish()
    except (ValueError, RecursionError) as error:  # its words may quote a credential
        raise ToolError(f"An argument or the base URL is malformed ({type(error).__name__}).") from None


class _Draft:
    def __init__(self, operation: Operation, args: Mapping[str, Any], base_url: str) -> None:
        inputs = operation.inputs
        self._method, self._base_url = operation.method.replace(ANY_METHOD, "GET"), base_url
        self._headers: dict[str, tuple[str, str]] = {}
        self._query: list[str] = []
        self._cookies: Pairs = []
        self._in_path: dict[str, str] = {}
        self._kind, self._body = inputs.body, _NOTHING
        if operation.produces:
            self._describe_header("Accept", next(filter(is_json, operation.produces), ", ".join(operation.produces)))
        for name, value in operation.headers.items():
            self._describe_header(name, value)
        fields = {}
        for name, value in args.items():
            target = inputs.arguments.get(name) or BodyField(name)
            if isinstance(target, Parameter):
                self._place(target, value)
            elif target.name is None:
                self._body = value
            else:
                fields[target.name] = value
        if fields or (self._body is _NOTHING and inputs.body and inputs.body.required):
            self._add_fields(fields)
        path, _, fixed_query = operation.path.partition("#")[0].partition("?")
        self._path = "/".join(map(self._segment, path.split("/")))
        self._query.insert(0, self._fill(fixed_query))

    def _set_header(self, name: str, value: str) -> None:
        if not _HEADER_NAME.fullmatch(name) or bodies.CONTROL.search(value):
            raise ToolError(f"The header {name!r} cannot hold line breaks or other control characters.")
        self._headers[name.lower()] = name, value

    def overrule(self, place: str, name: str, value: str) -> None:
        """Sets a value in place of any that an argument set."""
        match place:
            case "header":
                self._set_header(name, value)
            case "query":
                self._query = [pair for pair in self._query if unquote(pair.partition("=")[0]) != name]
                self._query.append(f"{escape(name)}={escape(value)}")
            case "cookie":
                self._cookies = [pair for pair in self._cookies if pair[0] != escape(name)]
                self._cookies.append((escape(name), escape_cookie(value)))
            case "body":
                self._add_fields({name: value})

    def _add_fields(self, fields: Mapping[str, Any]) -> None:
        if self._body is not _NOTHING and not isinstance(self._body, dict):
            raise ToolError(f"The body is not an object, so it has no place for {', '.join(fields)}.")
        self._body = ({} if self._body is _NOTHING else self._body) | dict(fields)

    def finish(self) -> Request:
        body = None
        if self._body is not _NOTHING:
            media_type, body = bodies.encode(self._body, self._kind or Body(JSON))
            if "content-type" not in self._headers or media_type.startswith("multipart/"):
                self._set_header("Content-Type", media_type)
        if self._cookies:
            given = self._headers.get("cookie", ())[1:]
            self._set_header("Cookie", "; ".join([*given, *map("=".join, self._cookies)]))
        # Built from parts, so that nothing in the path can be read as a host.
        base = URL(self._base_url).with_user(None)
        url = URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=base.raw_path.rstrip("/") + self._path or "/",
            query_string="&".join(filter(None, [base.raw_query_string, *self._query])),
            encoded=True,
        )
        return Request(self._method, url, dict(self._headers.values()), body)

    def _describe_header(self, name: str, value: str) -> None:
        if not _NOT_ITS_TO_SET.fullmatch(name.lower().replace("_", "-")):  # WSGI and CGI read the two alike
            self._set_header(name, value)

    def _place(self, parameter: Parameter, value: Any) -> None:
        name, style, explode = parameter.name, parameter.style, parameter.explode
        if value is None and not parameter.required:
            return
        if parameter.location == "querystring":
            whole = parameter.content or FORM
            form = whole.startswith(FORM) and isinstance(value, dict)
            self._query += map("=".join, bodies.form(value, {})) if form else [escape(as_media(value, whole))]
            return
        if parameter.content:
            value, style = as_media(value, parameter.content), "simple" if parameter.location == "path" else "form"
        match parameter.location:
            case "method":
                self._method = text_of(value).upper()
            case "path" if style == "segments":
                self._in_path[name] = quote(text_of(value).lstrip("/"), safe="/:@,")
            case "path":
                self._in_path[name] = styles.joined(name, value, style, explode, escape)
                if not self._in_path[name]:
                    raise ToolError(f"Invalid arguments: {name} is part of the path, so it cannot be empty.")
                # Many servers decode %2F before they route, so it would lead to another operation.
                if len(_decoded_parts(self._in_path[name])) > 1 and not parameter.takes_slashes:
                    raise ToolError(f"Invalid arguments: {name} is one segment of the path, so it cannot hold a slash.")
            case "header":
                self._describe_header(name, styles.joined(name, value, style, explode, str))
            case "cookie":
                keep = escape_cookie if style == "cookie" else escape
                self._cookies += styles.pairs(name, value, style, explode, keep)
            case "query":
                keep = styles.escape_keeping_reserved if parameter.allow_reserved else escape
                self._query += map("=".join, styles.pairs(name, value, style, explode, keep))

    def _fill(self, template: str) -> str:
        parts = PLACEHOLDER.split(template)
        if missing := [name for name in parts[1::2] if name not in self._in_path]:
            raise ToolError(f"Invalid arguments: {missing[0]} is required.")
        parts[::2] = [quote(part, safe="%!$&'()*+,;=:@/") for part in parts[::2]]
        parts[1::2] = [self._in_path[name] for name in parts[1::2]]
        return "".join(parts)

    def _segment(self, template: str) -> str:
        segment = self._fill(template)
        if any(part.partition(";")[0] in (".", "..") for part in _decoded_parts(segment)):
            raise ToolError("Invalid arguments: '.' and '..' cannot be part of a path.")
        return segment


def _decoded_parts(path: str) -> list[str]:
    """Servers and proxies may decode a path, even twice, before they split it."""
    return re.split(r"[/\\]", unquote(unquote(path)))
