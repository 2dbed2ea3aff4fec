"""A request's body as bytes: JSON, a form, multipart or plain text."""

import hashlib
import mimetypes
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

from longrein.apis import styles
from longrein.apis.description import BYTES, FORM, JSON, Body, Encoding, is_binary
from longrein.apis.styles import as_media, each, escape
from longrein.errors import ToolError

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# An instance knows only Python's own table, so a file gets the same type on every machine.
_known_types = cache(mimetypes.MimeTypes)
# Binary files that this table lacks, or gives the type of their content.
_BINARY_NAME = re.compile(r"\.(docx|xlsx?|pptx?|od[pst]|webp|woff2?|[ot]tf|flac|m4a|mkv|ogg|7z|rar|gz|bz2|xz)$", re.I)


def encode(value: Any, body: Body) -> tuple[str, bytes]:
    """The media type and the content."""
    media_type = body.media_type
    if is_binary(media_type):
        raise _not_text(media_type)
    if isinstance(value, dict) and media_type.lower().startswith(FORM):
        return media_type, "&".join(map("=".join, form(value, body.encoding))).encode()
    if isinstance(value, dict) and media_type.lower().startswith("multipart/"):
        parts = list(_parts(value, body.encoding))
        # No text holds its own digest, and a request that is sent again with its idempotency key must be the same.
        boundary = hashlib.sha256("".join(parts).encode()).hexdigest()
        content = "".join(f"--{boundary}\r\n{part}\r\n" for part in parts)
        return f"{media_type.partition(';')[0]}; boundary={boundary}", f"{content}--{boundary}--\r\n".encode()
    return media_type, as_media(value, media_type).encode()


def form(fields: Mapping[str, Any], encodings: Mapping[str, Encoding]) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        encoding = encodings.get(name) or Encoding()
        if encoding.style:
            keep = styles.escape_keeping_reserved if encoding.allow_reserved else escape
            yield from styles.pairs(name, value, encoding.style, encoding.explode, keep)
        else:
            yield from ((escape(name), escape(as_media(item, encoding.content_type or ""))) for item in each(value))


def _parts(fields: Mapping[str, Any], encodings: Mapping[str, Encoding]) -> Iterator[str]:
    for name, value in fields.items():
        encoding = encodings.get(name) or Encoding()
        declared = CONTROL.sub("", encoding.content_type or "")
        exact = "" if "*" in declared else declared
        if encoding.binary:
            for file in each(value):
                filename, text = _file(name, file)
                guessed = _known_types().guess_type(filename)[0] or BYTES
                if is_binary(declared) or is_binary(guessed) or _BINARY_NAME.search(filename):
                    raise _not_text(declared if is_binary(declared) else filename)
                yield _part(name, text, exact or guessed, filename)
        elif encoding.style:
            yield from (_part(unquote(key), unquote(text)) for key, text in form({name: value}, encodings))
        else:
            for item in each(value):
                media_type = exact or (JSON if isinstance(item, dict | list) else "")
                yield _part(name, as_media(item, media_type), media_type)


def _file(field: str, given: Any) -> tuple[str, str]:
    match given:
        case {"filename": str(filename), "text": str(text)} if filename.strip(".") and not {*"/\\"} & {*filename}:
            return filename, text
    raise ToolError(f"Invalid arguments: {field} takes a filename, with no folder, and the file's text.")


def _part(name: str, text: str, media_type: str = "", filename: str = "") -> str:
    def quoted(words: str) -> str:
        return re.sub(r'["\\\x00-\x1f]', lambda match: escape(match[0]), words)

    head = f'Content-Disposition: form-data; name="{quoted(name)}"'
    if filename:
        head += f'; filename="{quoted(filename)}"'
    if media_type:
        head += f"\r\nContent-Type: {media_type}"
    return f"{head}\r\n\r\n{text}"


def _not_text(what: str) -> ToolError:
    """A model writes only text, so what it gives for an image or a PDF would arrive as a broken file."""
    return ToolError(f"Only text can be uploaded, and this is binary data ({what:.100}). Nothing was sent.")
