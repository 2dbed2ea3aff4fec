"""Drive takes a new file as two parts: what it is, and then its content."""

from functools import partial
from typing import Any

_GOOGLE = "application/vnd.google-apps."


def folder(args: dict[str, Any]) -> dict[str, Any]:
    return {**args, "mimeType": f"{_GOOGLE}folder"}


def _upload(kind: str, args: dict[str, Any]) -> dict[str, Any]:
    metadata = {key: value for key, value in args.items() if key != "text"}
    return {"metadata": {**metadata, "mimeType": kind}, "text": args["text"]}


text_file = partial(_upload, "text/plain")
document = partial(_upload, f"{_GOOGLE}document")
spreadsheet = partial(_upload, f"{_GOOGLE}spreadsheet")
