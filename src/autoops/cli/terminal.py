"""Renders terminal output. Text is never parsed as markup, and control characters are escaped."""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text
lazy from rich import progress

from autoops.codec import escape_control_characters
from autoops.context import ProgressListener
from autoops.model import AuditEntry, Status
from autoops.units import Duration, Timestamp

_WORDS_BY_STYLE = {
    "green": "OK resolved done passed complete running",
    "yellow": "WARNING awaiting_approval refused deferred withheld uncertain partial aborted"
    " doubted unverified",
    "bold red": "CRITICAL open escalated failed missed unrepaired",
    "magenta": "UNKNOWN",
    "cyan": "verifying started dry_run",
}
_STYLE_BY_WORD = {word: style for style, words in _WORDS_BY_STYLE.items() for word in words.split()}
_TRAILING_PADDING = re.compile(r"(?<! ) +(?=(?:\x1b\[[\d;]*m *)*$)", re.MULTILINE)
_INDENT = _COLUMN_GAP = 2
_MIN_WRAP_WIDTH = 28
"""Text that is wrapped to a smaller width is hard to read."""


def create_console(*, stderr: bool = False) -> Console:
    # Do not wrap lines for a pipe or a file, which another program may parse.
    is_piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=500 if is_piped else None
    )


def render_text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(escape_control_characters(str(value)), style)


def render_badge(word: str) -> Text:
    """Render a status, state or outcome in its color."""
    return Text(word.replace("_", " "), _STYLE_BY_WORD.get(word, "dim"))


def render_line(*parts: object) -> Text:
    return Text(" ").join(render_text(part) for part in parts)


def print_line(*parts: object) -> None:
    create_console().print(render_line(*parts), soft_wrap=True)


def render_heading(title: str) -> Text:
    return Text(f"\n{escape_control_characters(title)}", "bold")


def render_table(rows: Iterable[Sequence[object]], *headers: str) -> RenderableType:
    """Render an indented table. The last column wraps, or moves below its row if too narrow."""
    header_rows = [[render_text(header, "dim") for header in headers]] if headers else []
    return _ResponsiveTable([*header_rows, *([render_text(cell) for cell in row] for row in rows)])


class _ResponsiveTable:
    def __init__(self, rows: list[list[Text]]) -> None:
        self._rows = rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not self._rows:
            return
        *leading_widths, last_width = (
            max(c.cell_len for c in column) for column in zip(*self._rows, strict=True)
        )
        available_width = (
            options.max_width - _INDENT - sum(width + _COLUMN_GAP for width in leading_widths)
        )
        if available_width >= min(last_width, _MIN_WRAP_WIDTH) or not leading_widths:
            yield _render_grid(self._rows, [*leading_widths, None])
            return
        for *cells, last_cell in self._rows:
            if any(cells):
                yield _render_grid([cells], [*leading_widths[:-1], None])
            if last_cell:
                yield Padding(last_cell, (0, 0, 0, 3 * _INDENT), expand=False)


def _render_grid(rows: list[list[Text]], widths: list[int | None]) -> RenderableType:
    columns = (Column(width=width, overflow="fold") for width in widths)
    grid = Table.grid(*columns, padding=(0, _COLUMN_GAP, 0, 0))
    for row in rows:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def print_blocks(*blocks: RenderableType) -> None:
    console = create_console()
    with console.capture() as captured:
        for block in blocks:
            console.print(block)
    # Rich pads rows to one width, which shows as ragged blank lines once a terminal is resized.
    console.file.write(_TRAILING_PADDING.sub("", captured.get()))


def print_entries(entries: Iterable[AuditEntry]) -> None:
    for entry in entries:
        print_line(render_badge(entry.result), f" {entry.description}:", entry.detail)


def format_timestamp(timestamp: Timestamp) -> str:
    return f"{timestamp.to_local_datetime():%Y-%m-%d %H:%M:%S}"


def format_age(timestamp: Timestamp) -> str:
    age_s = time.time() - timestamp
    return f"{Duration(round(age_s))} ago" if age_s >= 1 else "just now"


class LiveProgress(ProgressListener):
    """Shows progress on standard error: a bar on a terminal, otherwise one line for each task."""

    def __init__(self) -> None:
        self._console = create_console(stderr=True)
        self._is_terminal = self._console.is_terminal
        self._bar: progress.Progress | None = None
        self._task_id: progress.TaskID | None = None
        self._title = ""
        self._refreshed_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def on_progress(self, task: str, completed: float = 0, total: float | None = None) -> None:
        is_new, self._title = task != self._title, task
        if not self._is_terminal:
            if is_new:
                self._console.print(render_text(task), soft_wrap=True)
        elif is_new or time.monotonic() - self._refreshed_at > 0.1:
            self._refreshed_at = time.monotonic()
            bar = self._bar or self._start_bar()
            if is_new and self._task_id is not None:
                bar.remove_task(self._task_id)
            if is_new or self._task_id is None:
                self._task_id = bar.add_task(escape_control_characters(task), total=total)
            bar.update(self._task_id, completed=completed, total=total)

    def print_message(self, severity: Status, message: str) -> None:
        """Print a permanent line above the progress bar."""
        self._console.print(render_text(message, _STYLE_BY_WORD[severity]), soft_wrap=True)

    def _start_bar(self) -> progress.Progress:
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._bar.start()
        return self._bar
