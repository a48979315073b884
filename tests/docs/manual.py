"""Extracts code blocks, tables and commands from the README and the pages in docs/."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

REPO = Path(__file__).parents[2]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(REPO.glob("docs/*.md")))]
_SHELL_LANGUAGES = ("console", "sh", "powershell")
_AUTOOPS_COMMAND_PATTERN = re.compile(
    r"(?:sudo )?(?:(?:\S*/)?autoops|(?:python3?|py) start\.py(?! test| bench)) ([^|>;&]*)"
)


@cache
def _parse_page(page):
    text = (REPO / page).read_text(encoding="utf-8")
    return SyntaxTreeNode(MarkdownIt().enable("table").parse(text))


def find_nodes(page, *node_types):
    return [node for node in _parse_page(page).walk() if node.type in node_types]


def get_code_spans(node):
    return [descendant.content for descendant in node.walk() if descendant.type == "code_inline"]


def get_code_blocks(page, *languages):
    return [node.content for node in find_nodes(page, "fence") if node.info in languages]


def get_tables(page):
    """Return each table as rows of cells, header first. A cell's `content` is its Markdown."""
    return [
        [[cell.children[0] for cell in row.children] for row in table.walk() if row.type == "tr"]
        for table in find_nodes(page, "table")
    ]


def get_shell_lines(page):
    """Yield the commands in shell blocks. In a block with `$` prompts, other lines are output."""
    for block in get_code_blocks(page, *_SHELL_LANGUAGES):
        lines = block.replace("\\\n", "").splitlines()
        yield from [line[2:] for line in lines if line.startswith("$ ")] or lines


def parse_invocations(lines):
    """Return the arguments of each of `lines` that runs autoops."""
    matches = filter(None, map(_AUTOOPS_COMMAND_PATTERN.match, lines))
    return [tuple(shlex.split(match[1], comments=True)) for match in matches]
