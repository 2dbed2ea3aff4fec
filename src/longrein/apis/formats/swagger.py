"""Restates the parts of Swagger 2 that differ in OpenAPI 3's terms."""

from urllib.parse import urlsplit

from longrein.apis.description import FORM, MULTIPART, is_url
from longrein.apis.formats.values import Node, flag, sequence, text

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FLOWS = {"application": "clientCredentials", "accessCode": "authorizationCode"}


def server(root: Node, operation: Node, source: str) -> str:
    own = urlsplit(source if is_url(source) else "https:")
    schemes = sequence(operation.get("schemes") or root.get("schemes")) or [own.scheme]
    host, path = text(root.get("host")), "/" + text(root.get("basePath")).lstrip("/")
    return f"{'http' if 'http' in schemes and 'https' not in schemes else 'https'}://{host}{path}" if host else path


def security_scheme(node: Node) -> Node:
    if node.get("type") == "basic":
        return node | {"type": "http", "scheme": "basic"}
    return node | {"flows": {_FLOWS.get(text(node.get("flow")), ""): node}}


def request(declared: list[Node], consumes: list[str]) -> tuple[list[Node], Node]:
    """The parameters, and the request body."""
    parameters, form, body = [], {}, {}
    for node in declared:
        if node.get("in") == "body":
            body = node | {"content": {name: {"schema": node.get("schema")} for name in consumes or ["*/*"]}}
        elif node.get("in") == "formData":
            form[text(node.get("name"))] = node
        else:
            parameters.append(node | {"schema": node.get("schema", node)} | _style(node))
    if form:
        has_file = any(node.get("type") == "file" for node in form.values())
        multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
        required = [name for name, node in form.items() if flag(node.get("required"))]
        media = {
            "schema": {"properties": form, "required": required},
            "encoding": {name: _style(node) for name, node in form.items()},
        }
        body = {"required": bool(required), "content": {MULTIPART if multipart else FORM: media}}
    return parameters, body


def _style(node: Node) -> Node:
    if node.get("type") != "array":
        return {}
    collection = text(node.get("collectionFormat"))
    return {"style": _STYLES.get(collection), "explode": collection == "multi"}
