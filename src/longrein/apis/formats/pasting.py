"""Takes out what comes along from a chat, a manual or a web page. A clean file is left as it is.

This comes before parsing, because YAML accepts most of it: a comment or a no-break space becomes part of the next key.
"""

import re

import msgspec

# Each replacement keeps the line breaks, so that an error's line stays true.
_FENCED = re.compile(r"\s*+```.*+((?:\n(?!```).*+)*+)\n```\s*+")
_STRING_OR_EXTRA = re.compile(r"""("(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?)|(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)|\xa0""")
JSON_START = re.compile(r'\s*\{\s*"')


def cleaned(content: str) -> str:
    if fenced := _FENCED.fullmatch(content):
        content = fenced[1]
    if re.match(r"\s*[{/]", content) and not _is_json(content):
        bare = _STRING_OR_EXTRA.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", content)
        return bare if JSON_START.match(bare) else content
    # Further into a line, a no-break space may be the author's text.
    return content.replace("\xa0", " ") if "\n\xa0" in content or "\n \xa0" in content else content


def _is_json(content: str) -> bool:
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
