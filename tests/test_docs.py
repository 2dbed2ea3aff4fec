"""The manual is true: its code and commands run, its links lead somewhere, and it builds as a site."""

import ast
import asyncio
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import click
import pytest

import longrein
from tests.conftest import require
from tests.servers import Server, answering

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

EXAMPLES = {
    "agent.py": "Total(amount=42)",
    "models.py": "/messages received 5 message(s).",
    "apis.py": "After approval it has 2 notes.",
    "tools.py": "Error: There is no order 9.",
    "hooks.py": "The code is [hidden].",
    "langchain_model.py": "Paid 42.",
    "server.py": "Approved by the operator: Refunded order 7.",
    "limits.py": "tool_calls=3",
}


def text_of(file):
    return file.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and CODE.search(text_of(page))], ids=name_of
)
async def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))

    async def run_blocks():
        for block in CODE.findall(text_of(page)):
            result = eval(compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
            if inspect.iscoroutine(result):
                await result

    async with Server(answering("Hello.")) as server:
        for provider in "OPENAI", "ANTHROPIC":
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "test")
        await asyncio.to_thread(asyncio.run, run_blocks())  # on a loop of its own, since some of it blocks


def test_the_tutorial_prints_what_it_shows(tmp_path):
    """Each block is saved under the name in its first line, and each command runs in a process of its own."""
    page = text_of(TUTORIAL)
    for block in CODE.findall(page):
        (tmp_path / block.split()[1]).write_text(block, encoding="utf-8")
    session = "".join(re.findall(r"^```console\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    assert all(file.name in session for file in tmp_path.iterdir())

    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, shown = step.split("\n", 1)
        program, *arguments = shlex.split(command)
        command = [sys.executable, *([] if program == "python" else ["-m", program]), *arguments]
        done = subprocess.run(
            command, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=tmp_path
        )
        assert done.stdout == shown


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/*/README.md"))], ids=name_of
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE.sub("", text_of(page))):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(file), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("example", "expected"), EXAMPLES.items())
def test_an_example_runs(example, expected, tmp_path):
    command = [sys.executable, "-W", "error", ROOT / "examples" / example]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert expected in done.stdout


def test_every_page_and_example_is_listed():
    for page in DOCS.rglob("*.md"):
        assert f'"{page.relative_to(DOCS).as_posix()}"' in text_of(ROOT / "zensical.toml")
    for page in DOCS.glob("*.md"):
        assert f"(docs/{page.name})" in text_of(ROOT / "README.md")
    for example in ROOT.glob("examples/[a-z]*"):
        assert f"(../examples/{example.name}" in text_of(DOCS / "examples.md")


def test_the_chart_shows_the_table():
    draw = runpy.run_path(ROOT / "benchmarks" / "chart.py")["draw"]
    assert draw(text_of(DOCS / "benchmarks.md")) == text_of(DOCS / "benchmarks.svg"), "run benchmarks/chart.py"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The HTML of the built site, by path. Its other files are there with no text."""
    require(find_spec("zensical"), "Zensical")
    root = tmp_path_factory.mktemp("site")
    for folder in "docs", "examples", "src":
        shutil.copytree(ROOT / folder, root / folder)
    shutil.copy(ROOT / "zensical.toml", root)
    done = subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--strict"], capture_output=True, text=True, cwd=root
    )
    assert done.returncode == 0, click.unstyle(done.stdout + done.stderr)
    return {
        "/" + file.relative_to(root / "site").as_posix().removesuffix("index.html"): text_of(file)
        if file.suffix == ".html"
        else ""
        for file in (root / "site").rglob("*.*")
    }


def test_the_site_has_all_that_it_links_to_and_loads_nothing_else(site):
    ids = {path: set(re.findall(r' id="([^"]*)"', html)) for path, html in site.items()}
    for path, html in site.items():
        for tag, address in set(re.findall(r'<(\w+) [^>]*?(?:href|src)="([^"]*)"', html)):
            url = urlsplit(urljoin(path, address))
            if url.netloc:
                assert tag == "a", f"{path} loads {address}"
            else:
                assert url.path in site, f"{path} links to {address}"
                assert url.fragment in ids[url.path] | {""}, f"{path} links to {address}"


def test_every_public_name_is_in_the_reference(site):
    pages = "".join(html for path, html in site.items() if path.startswith("/reference/"))
    entries = set(re.findall(r'<h[23] id="longrein\.(?:\w+\.)*?(\w+)" class="doc doc-heading"', pages))
    modules = [f"longrein.{each.name}" for each in pkgutil.iter_modules(longrein.__path__) if each.name[0] != "_"]
    for module in "longrein", *modules:
        assert not set(getattr(importlib.import_module(module), "__all__", ())) - entries, module
