"""The one description that every format is read into. `formats.load` makes it, and the request builder serves it."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from longrein.apis import aliases

Schema = dict[str, Any]
#: Gets the bytes at an http(s) URL, or raises a LongreinError. It blocks, as all loading does.
Fetch = Callable[[str], bytes]
#: Names of security schemes that are all needed together, each with its scopes.
Requirement = Mapping[str, tuple[str, ...]]
Location = Literal["path", "query", "querystring", "header", "cookie", "method"]

#: The method of the general request tool that a description in prose gets. Its parameters are `method` (in the
#: location "method"), `path` (in the style "segments") and `query` (an exploded object), and it has a JSON body.
ANY_METHOD = "*"

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
JSON, BYTES = "application/json", "application/octet-stream"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_BINARY = re.compile(r"image/(?!svg)|audio/|video/|font/|application/(x-)?(pdf|g?zip|tar|msword|vnd\.openxml)", re.I)
_ACTIONS = {"POST": "create", "PUT": "update", "PATCH": "update"}


@dataclass(frozen=True)
class OAuthFlow:
    """A URL is empty where the description does not give it, and the user must."""

    token_url: str = ""
    authorization_url: str = ""
    refresh_url: str = ""


@dataclass(frozen=True)
class SecurityScheme:
    """How credentials are sent. All of it is the description's own word, so none of it may select a secret."""

    kind: Literal["api_key", "basic", "bearer", "oauth", "unsupported"]
    #: Where an API key goes, and under which name. An empty name is for the user to configure.
    location: Literal["header", "query", "body", "cookie"] = "header"
    name: str = ""
    #: The word before an OAuth or bearer token in the Authorization header.
    prefix: str = "Bearer"
    #: An "oauth" scheme with neither flow (implicit, password, OpenID Connect) takes only a ready token.
    client_credentials: OAuthFlow | None = None
    authorization_code: OAuthFlow | None = None


@dataclass(frozen=True)
class Parameter:
    """`style` is one of OpenAPI's, "tabDelimited" (Swagger 2), or "segments": a path value that may hold slashes."""

    name: str
    location: Location
    required: bool = False
    style: str = "form"
    explode: bool = True
    allow_reserved: bool = False
    #: If set, the value is encoded as this media type, and `style` does not apply.
    content: str | None = None
    #: The description shows that a path value may hold slashes, which go as %2F.
    takes_slashes: bool = False


@dataclass(frozen=True)
class Encoding:
    """How one field of a form or multipart body is sent. `style` is None where the description gives none."""

    content_type: str | None = None
    style: str | None = None
    explode: bool = True
    allow_reserved: bool = False
    #: The field, or each item of it, is a file: an object with a `filename` and a `text`.
    binary: bool = False


@dataclass(frozen=True)
class Body:
    media_type: str
    #: If so, an object is sent even when no argument fills it.
    required: bool = False
    encoding: Mapping[str, Encoding] = field(default_factory=dict)


@dataclass(frozen=True)
class BodyField:
    """One top-level field of an object body, or with `name=None` the whole body."""

    name: str | None


@dataclass(frozen=True)
class Inputs:
    #: The tool's JSON Schema (2020-12): an object, finite, with no `$ref`.
    schema: Schema
    #: Where the value of each of the schema's properties goes.
    arguments: Mapping[str, Parameter | BodyField]
    body: Body | None = None
    #: A `$ref` in the schemas that leads nowhere, so that the arguments cannot be checked.
    dangling: str = ""


@dataclass(frozen=True, eq=False)
class Operation:
    #: Unique in its description, the same at every load, and accepted by every provider.
    name: str
    #: In upper case, or ANY_METHOD.
    method: str
    #: With no final slash. Empty or only a path if a local description names no host, and then the user must.
    base_url: str
    #: Empty or starting with a slash. Each `{placeholder}` has a path parameter. It may end in a fixed `?query`.
    path: str
    build_inputs: Callable[[], Inputs] = field(repr=False)
    #: The id as the description wrote it, for filters.
    id: str = ""
    summary: str = ""
    #: Plain text that adds to the summary, with the operation's own notes and examples.
    description: str = ""
    tags: tuple[str, ...] = ()
    #: Alternatives, of which one must be met. None at all, or an empty one, means that no credentials are needed.
    security: tuple[Requirement, ...] = ()
    #: Sent with every request.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The media types of its successful responses, for an Accept header.
    produces: tuple[str, ...] = ()
    deprecated: bool = False
    #: The header by which the API knows a request that it has already carried out. It is no argument.
    idempotency_header: str = ""
    #: Its `x-longrein-*` keys, under their full names. Only a built-in description's are to be believed.
    extensions: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Inputs:
        """Built on first use. It reads no file and no URL, and raises nothing."""
        return self.build_inputs()

    @property
    def keywords(self) -> str:
        """For `Tool.keywords`."""
        on_one_item = "{" in self.path.rpartition("/")[2]
        action = "update" if self.method == "POST" and on_one_item else _ACTIONS.get(self.method, self.method)
        return " ".join((action, self.path, *self.tags))


@dataclass(frozen=True, eq=False)
class Description:
    #: The `agent` field, else the file's name, or the title for one like openapi.json. It is not the user's word.
    name: str
    title: str
    #: The absolute path or the URL that it was read from.
    source: str
    operations: tuple[Operation, ...]
    #: That of the operations that name no other.
    base_url: str = ""
    #: What the model should know about the API as a whole, examples included.
    notes: str = ""
    security_schemes: Mapping[str, SecurityScheme] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """What the user or a map named."""

    #: An alias, an absolute path or a URL.
    place: str
    #: The user's word for it, which selects credentials.
    name: str | None = None

    @staticmethod
    def at(place: str | os.PathLike[str], name: str | None, folder: str = "") -> "Source":
        """A relative path starts at `folder`."""
        if isinstance(place, str) and (place in aliases.NAMES or is_url(place)):
            return Source(place, name)
        return Source(str(Path(folder, os.path.expanduser(place)).absolute()), name)

    @property
    def builtin(self) -> bool:
        return self.place in aliases.NAMES


def without_keys(words: str) -> str:
    """Each URL in the text loses its user, password and query, any of which may hold a key."""
    return re.sub(r"(?i)(https?://)(?:[^/\s]*@)?([^\s?#]*)(?:\?[^\s#]*)?", r"\1\2", words)


def is_url(source: str) -> bool:
    return source[:8].lower().startswith(("http://", "https://"))


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def is_binary(media_type: str) -> bool:
    """Whether it is known to be no text."""
    return bool(_BINARY.match(media_type))
