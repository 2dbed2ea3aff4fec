"""GitHub's results, made fit to read."""

import base64
from typing import Any


def without_api_links(value: Any) -> Any:
    """Links to other endpoints are much of each result, and the model cannot follow them."""
    if isinstance(value, list):
        return [without_api_links(item) for item in value]
    if isinstance(value, dict):
        return {key: without_api_links(item) for key, item in value.items() if not _is_api_link(key, item)}
    return value


def _is_api_link(key: str, item: Any) -> bool:
    is_link = key.endswith("url") and isinstance(item, str) and item.startswith("https://api.github.com/")
    return is_link or key in ("_links", "avatar_url", "node_id")


def file(value: Any) -> Any:
    if isinstance(value, dict) and (encoding := value.pop("encoding", None)):
        try:
            text = base64.b64decode(value.get("content") or "").decode()
        except ValueError:
            text = "[A binary file, or text that is not UTF-8.]"
        value["content"] = text if encoding == "base64" else "[GitHub does not send a file over 1 MB this way.]"
        value.pop("download_url", None)  # for a private repository, it holds a token
    elif isinstance(value, list):
        value = [{key: entry.get(key) for key in ("path", "type", "size")} for entry in value]
    return without_api_links(value)
