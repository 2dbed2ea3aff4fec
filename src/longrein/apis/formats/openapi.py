"""Reads OpenAPI 3.0 to 3.2 and Swagger 2."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urljoin

from longrein.apis.description import (
    PLACEHOLDER,
    Description,
    OAuthFlow,
    Operation,
    Requirement,
    SecurityScheme,
    is_url,
    without_keys,
)
from longrein.apis.formats import inputs, swagger
from longrein.apis.formats.references import References
from longrein.apis.formats.values import Node, flag, free_name, mapping, prose, sequence, text, tool_name
from longrein.errors import UsageError

_METHODS = {"get", "put", "post", "delete", "options", "head", "patch", "trace", "query"}
_IDEMPOTENCY_KEY = re.compile("(x-)?idempotency-key", re.IGNORECASE)
_PLACES = {one.lower(): one for one in ("path", "query", "querystring", "header", "cookie", "body", "formData")}


class OpenApi:
    def __init__(self, root: Node, source: str, references: References) -> None:
        version = text(root.get("openapi", root.get("swagger")))
        if not re.match(r"(2|3)(\.|$)", version):
            raise UsageError(f"it has the version {version!r}, and only Swagger 2 and OpenAPI 3 are read")
        self._root, self._source, self._follow = root, source, references.follow
        self._references, self._is_swagger = references, version.startswith("2")
        self._headers = {key: text(value) for key, value in mapping(root.get("x-longrein-headers")).items()}
        declared = mapping(root.get("components")).get("securitySchemes") or root.get("securityDefinitions")
        self._schemes = {name: self._scheme(self._follow(node)) for name, node in mapping(declared).items()}

    def read(self, name: str) -> Description:
        info = mapping(self._root.get("info"))
        operations: dict[str, Operation] = {}
        found = list(self._operations())
        names = [_names(text(node.get("operationId")), path, item, method) for path, item, method, node in found]
        uses = Counter(short for short, _ in names)
        for (short, full), (path, item, method, node) in zip(names, found, strict=True):
            identity = f"{method.lower()} {path.replace('{', '').replace('}', '')}"
            free = free_name((short if uses[short] == 1 else full) or identity, identity, operations)
            operations[free] = self._operation(free, path, item, method, node)
        title = prose(info.get("title"), 100) or name
        return Description(
            name=tool_name(title.lower()) if name in ("openapi", "swagger", "api-docs") else name,
            title=title,
            source=self._source,
            operations=tuple(operations.values()),
            base_url=self._base_url({}, {}),
            notes=prose(info.get("description") or info.get("summary"), 2000),
            security_schemes=self._schemes,
        )

    def _operations(self) -> Iterator[tuple[str, Node, str, Node]]:
        if not isinstance(self._root.get("paths") or {}, dict):
            raise UsageError("its `paths` is not a mapping")
        for path, item in self._follow(self._root.get("paths")).items():
            if path.startswith("x-"):
                continue
            item = self._follow(item)
            usual = {method: node for method, node in item.items() if method.lower() in _METHODS}
            for method, node in (usual | mapping(item.get("additionalOperations"))).items():
                if not re.fullmatch(r"[A-Za-z-]+", method):
                    raise UsageError(f"{method!r} at {path} is not an HTTP method")
                yield path, item, method.upper(), self._follow(node)

    def _operation(self, name: str, path: str, item: Node, method: str, node: Node) -> Operation:
        path = "/" + path.partition("#")[0].removeprefix("/")  # a fragment only tells two operations apart
        security = self._security(node)
        keys = [self._schemes[scheme] for option in security for scheme in option]
        supplied = [(key.location, key.name.lower()) for key in keys if key.kind == "api_key"]
        declared = [*map(self._parameter, sequence(item.get("parameters")) + sequence(node.get("parameters")))]
        headers = (text(one.get("name")) for one in declared if one["in"] == "header")
        if idempotency_header := next(filter(_IDEMPOTENCY_KEY.fullmatch, headers), ""):
            supplied.append(("header", idempotency_header.lower()))
        parameters = [one for one in declared if (one["in"], text(one.get("name")).lower()) not in supplied]
        if self._is_swagger:
            parameters, body = swagger.request(parameters, self._inherited(node, "consumes"))
            produces = self._inherited(node, "produces")
        else:
            leftovers = [one for one in parameters if one["in"] in ("body", "formData")]  # from a hasty conversion
            body = self._follow(node.get("requestBody")) or swagger.request(leftovers, [])[1]
            good = [one for status, one in mapping(node.get("responses")).items() if status.startswith("2")]
            produces = [media for one in good for media in mapping(mapping(one).get("content"))]
        return Operation(
            name=name,
            method=method,
            base_url=self._base_url(item, node),
            path=path,
            build_inputs=partial(inputs.build, self._references, path, parameters, body),
            id=text(node.get("operationId")),
            summary=prose(node.get("summary") or item.get("summary"), 200),
            description=prose(node.get("description") or item.get("description"), 800),
            tags=tuple(map(text, sequence(node.get("tags")))),
            security=security,
            headers=self._headers,
            produces=tuple(dict.fromkeys(produces)),
            deprecated=flag(node.get("deprecated")),
            idempotency_header=idempotency_header,
            extensions={key: value for key, value in node.items() if key.startswith("x-longrein-")},
        )

    def _parameter(self, declared: Any) -> Node:
        node = self._follow(declared)
        if (place := _PLACES.get(text(node.get("in")).strip().lower())) is None:
            raise UsageError(f"the parameter {node.get('name')!r} is `in` {node.get('in')!r}, which is no location")
        return node if node["in"] == place else node | {"in": place}

    def _inherited(self, node: Node, key: str) -> list[str]:
        return [text(value) for value in sequence(node.get(key, self._root.get(key)))]

    def _base_url(self, item: Node, node: Node) -> str:
        if self._is_swagger:
            url = swagger.server(self._root, node, self._source)
        else:
            server = mapping(sequence(node.get("servers") or item.get("servers") or self._root.get("servers") or {})[0])
            variables = mapping(server.get("variables"))
            url = PLACEHOLDER.sub(
                lambda match: text(mapping(variables.get(match[1])).get("default", match[0])), text(server.get("url"))
            )
        return (urljoin(without_keys(self._source), url or "/") if is_url(self._source) else url).rstrip("/")

    def _security(self, node: Node) -> tuple[Requirement, ...]:
        options = [mapping(option) for option in sequence(node.get("security", self._root.get("security")))]
        for option in options:
            for name in option.keys() - self._schemes.keys():
                self._schemes[name] = SecurityScheme("unsupported")
        return tuple({name: tuple(map(text, sequence(scopes))) for name, scopes in one.items()} for one in options)

    def _scheme(self, node: Node) -> SecurityScheme:
        node = swagger.security_scheme(node) if self._is_swagger else node
        kind, scheme = text(node.get("type")).lower(), text(node.get("scheme")).lower()
        if kind == "apikey" and node.get("in") in ("header", "query", "cookie", "body"):
            return SecurityScheme("api_key", node["in"], text(node.get("name")))
        if kind == "http" and scheme in ("basic", "bearer"):
            return SecurityScheme("basic" if scheme == "basic" else "bearer")
        if kind in ("oauth2", "openidconnect"):
            flows = mapping(node.get("flows"))
            machine, person = (self._flow(flows.get(name)) for name in ("clientCredentials", "authorizationCode"))
            return SecurityScheme("oauth", client_credentials=machine, authorization_code=person)
        return SecurityScheme("unsupported")

    def _flow(self, node: Any) -> OAuthFlow | None:
        if not isinstance(node, dict):
            return None
        base = self._base_url({}, {}) + "/"
        urls = (text(node.get(key)) for key in ("tokenUrl", "authorizationUrl", "refreshUrl"))
        return OAuthFlow(*(url and urljoin(base, url) for url in urls))


def _names(operation_id: str, path: str, item: Node, method: str) -> tuple[str, str]:
    """A short name and a full one. FastAPI makes an id of the function's name, the path and a method.

    For a route with several methods it takes any one, and another after a restart, so that part is not kept.
    """
    stem, _, ending = operation_id.rpartition("_")
    if ending in _METHODS and ending in map(str.lower, item):
        short = stem.removesuffix(re.sub(r"\W", "_", path))
        if short not in (stem, ""):
            return short, f"{stem}_{method.lower()}"
    return operation_id, operation_id
