"""Reads the manual: README.md, CONTRIBUTING.md and everything in docs/."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

from tools.process import ROOT

PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page):
    """An indented block counts as commands."""
    return [
        Block(f"{page}:{token.map[0] + 1}", token.info if token.markup else "sh", token.content)
        for token in tokens(page)
        if token.type in ("fence", "code_block")
    ]


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open")
    kept = ("".join(c for c in title.lower() if c.isalnum() or c in " -_") for title in titles)
    return {title.replace(" ", "-") for title in kept}
