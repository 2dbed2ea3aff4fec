"""What zensical.toml adds to Markdown and to the API reference."""

import ast
import re
from pathlib import Path
from typing import Any

import griffe
from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor

EXAMPLES = Path(__file__).parent.parent / "examples"
LINK = re.compile(r"\]\(\.\./examples/([\w.]+)[^)]*\)")
MARK = "<!-- The site shows each example's source here. -->"


def listing(file: Path) -> str:
    return f"````{file.suffix[1:]}\n{file.read_text(encoding='utf-8')}````"


def section(example: Path) -> str:
    if example.is_file():
        return f"## {example.name}\n\n{listing(example)}"
    files = sorted(file for file in example.iterdir() if file.suffix in (".md", ".py", ".txt"))
    folded = (
        f'<details markdown="1"><summary>{file.name}</summary>\n\n{listing(file)}\n\n</details>' for file in files
    )
    return "\n\n".join([f"## {example.name}", *folded])


class ShowExamples(Preprocessor):
    """The site has no ../examples to link to, so those links lead to the source on examples.md."""

    def run(self, lines: list[str]) -> list[str]:
        page = "\n".join(lines)
        sources = "\n\n".join(section(EXAMPLES / name) for name in dict.fromkeys(LINK.findall(page)) if MARK in page)
        page = LINK.sub(lambda link: f"](examples.md#{link[1].replace('.', '')})", page)
        return page.replace(MARK, sources).split("\n")


class SiteExamples(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(ShowExamples(md), "site_examples", 40)  # before code fences are set aside


makeExtension = SiteExamples


def show(member: griffe.Object) -> None:
    member.docstring = member.docstring or griffe.Docstring("", parent=member)


class ShowPublic(griffe.Extension):
    """The reference leaves out what has no docstring. Exported names and declared fields are shown all the same."""

    def on_attribute_instance(self, *, node: Any, attr: griffe.Attribute, **_: Any) -> None:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and attr.parent.is_class:
            show(attr)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for module in pkg.modules.values():
            for name in module.exports or ():
                show(pkg.modules_collection[module[name].canonical_path])
