"""Seeded damage to small valid files: wrong types, missing keys, cycles, deep nesting and slips of the keyboard."""

import copy
import json

import yaml

WORDS = [
    *("", " ", "\n", "\0", "\ud800", "é", "*", "{", "{x}", "${", "${x}", "~nobody/x", "..", "/", "//[", "%", "(", "::"),
    *("http://", "http://[", "https://a.example:99999", "x" * 5000, "#", "#/paths", "#a", "a.json", "null", "1e999"),
    *("object", "array", "string", "file", "binary", "query", "body", "path", "formData", "querystring", "method"),
    *("deepObject", "matrix", "oauth2", "apiKey", "multipart/form-data", "application/json", "*/*", "sse", "GET"),
]
VALUES = [None, True, False, 0, -1, 0.5, 10**400, float("inf"), [], {}, [None], [[]], {"": {}}, {"type": "null"}]
KEYS = "$ref allOf anyOf oneOf items properties required enum const type default content schema style nullable <<"
SCRAPS = ["\n", ":", "- ", "```", '"', "[", "{", "&a ", "*a", "!!set ", "? ", "---\n", "\t", "#", "/*", "\\", "\ufeff"]


def of_value(value, rng):
    """The bytes of a JSON or YAML file with a few changes to this value."""
    root = [copy.deepcopy(value)]
    for _ in range(rng.randint(1, 4)):
        places = list(_places(root, "#"))
        holder, key, _ = rng.choice(places)
        match rng.randrange(7):
            case 0 if holder is not root:
                del holder[key]
            case 1:
                holder[key] = {"$ref": rng.choice(places)[2].replace("#/0", "#", 1)}
            case 2:
                other, at, _ = rng.choice(places)
                holder[key] = copy.deepcopy(other[at])
            case 3 if isinstance(holder, dict):
                holder[rng.choice(WORDS + KEYS.split() * 3)] = holder.pop(key)
            case 4 if isinstance(holder, dict):
                holder[rng.choice(KEYS.split())] = copy.deepcopy(rng.choice([*VALUES, *WORDS, holder[key]]))
            case 5 if rng.random() < 0.3:
                holder[key] = "NESTED"
            case _:
                holder[key] = copy.deepcopy(rng.choice(VALUES + WORDS))
    text = yaml.safe_dump(root[0]) if rng.random() < 0.15 else json.dumps(root[0])
    opening, closing = rng.choice([("[", "]"), ('{"items":', "}"), ('{"anyOf":[', "]}"), ('{"properties":{"a":', "}}")])
    depth = rng.choice([30, 90, 180, 5000])
    text = text.replace('"NESTED"', "NESTED").replace("NESTED", opening * depth + "{}" + closing * depth)
    return of_text(text, rng) if rng.random() < 0.15 else text.encode()


def of_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.choice([rng.randint(0, len(text)), text.find(":", rng.randint(0, len(text))) + 1])
        end = rng.choice([start, start + 1, max(text.find("\n", start), start), start + rng.randrange(80)])
        scrap = rng.choice([*SCRAPS, *WORDS, "", text[start:end] * 2, text[rng.randint(0, len(text)) :][:40]])
        text = text[:start] + scrap * (3000 if len(scrap) < 9 and rng.random() < 0.05 else 1) + text[end:]
    return text.encode(errors="surrogatepass")


def _places(holder, pointer):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        below = f"{pointer}/{str(key).replace('/', '~1')}"
        yield holder, key, below
        if isinstance(item, dict | list):
            yield from _places(item, below)
