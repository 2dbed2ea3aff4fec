"""Draws the table under "Against other frameworks" in docs/benchmarks.md as docs/benchmarks.svg.

Paste the output of compare.py over that table, then run: python benchmarks/chart.py
"""

from collections.abc import Iterator
from html import escape
from math import ceil
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
NAMES = {
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents",
    "agno": "Agno",
    "longrein": "Longrein",
    "floor": "Floor",
}
NOTE = "Shorter is better. Each panel has its own linear scale. The floor is a bare loop with no features."
# The background is the page's, so these are mid-tones that read on white and on black.
GREY, BLUE = "#747b85", "#2f7be8"
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT = 3, 290, 164
NAME_WIDTH, LONGEST_BAR, LINE = 96, 124, 20


def read_table(page: str) -> dict[str, dict[str, str]]:
    """Each row's figures as they are written, by its label and then by framework."""
    section = page.split("## Against other frameworks")[1].split("\n## ")[0]
    lines = [line.strip("| ") for line in section.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return {label: dict(zip(header, figures, strict=True)) for label, *figures in rows}


def panel(label: str, figures: dict[str, str]) -> Iterator[str]:
    values = {framework: float(figures[framework].replace(",", "")) for framework in NAMES}
    yield f'<text y="14" font-size="13" font-weight="bold">{escape(label)}</text>'
    for line, (framework, value) in enumerate(values.items()):
        length = max(1, LONGEST_BAR * value / max(values.values()))
        style = f' fill="{BLUE}" font-weight="bold"' if framework == "longrein" else ""
        yield (
            f'<g transform="translate(0 {26 + line * LINE})"{style}><text y="11">{NAMES[framework]}</text>'
            f'<rect x="{NAME_WIDTH}" width="{length:.1f}" height="13"/>'
            f'<text x="{NAME_WIDTH + length + 5:.1f}" y="11">{figures[framework]}</text></g>'
        )


def draw(page: str) -> str:
    table = read_table(page)
    width, height = COLUMNS * PANEL_WIDTH, ceil(len(table) / COLUMNS) * PANEL_HEIGHT + LINE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" fill="{GREY}" font-family="Helvetica, Arial, sans-serif" font-size="12.5">',
        "<title>What each framework costs to do the same work</title>",
    ]
    for number, (label, figures) in enumerate(table.items()):
        row, column = divmod(number, COLUMNS)
        parts += [f'<g transform="translate({column * PANEL_WIDTH} {row * PANEL_HEIGHT})">', *panel(label, figures)]
        parts.append("</g>")
    parts.append(f'<text y="{height - 6}">{NOTE}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "benchmarks.svg").write_text(draw((DOCS / "benchmarks.md").read_text(encoding="utf-8")), encoding="utf-8")
