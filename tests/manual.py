"""Reads the README and the pages under docs/ as GitHub does."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file_name(self):
        """Of a block that the reader is told to save."""
        return match[1] if (match := re.match(r"# Save as (\S+)\n", self.text)) else None

    @property
    def lines(self):
        """The words of each line of a shell block, without comments and a closing &."""
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line.removesuffix("&"), comments=True))]


def actuo_arguments(words):
    """What follows `actuo`, even after `NAME=value` or `torchrun ... -m`. None for other programs."""
    names = [Path(word).name for word in words]
    return words[names.index("actuo") + 1 :] if "actuo" in names else None


def blocks(page):
    return [Block(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def code_spans(page):
    return [span.content for span in _spans(page) if span.type == "code_inline"]


def links(page):
    """Pictures too."""
    return [target for span in _spans(page) if (target := span.attrs.get("href") or span.attrs.get("src"))]


def anchors(page):
    tokens = _tokens(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _spans(page):
    return [span for token in _tokens(page) for span in token.children or ()]


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
