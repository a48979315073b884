import io

from rich.console import Console

from autoops.cli import terminal

LONG_TEXT = "restart nginx: restarted nginx as pid 444, after it was killed by SIGKILL"


def render_rows(monkeypatch, *rows):
    console = Console(file=io.StringIO(), width=80, force_terminal=True, color_system="standard")
    monkeypatch.setattr(terminal, "create_console", lambda: console)
    terminal.print_blocks(terminal.render_table(rows))
    return terminal.Text.from_ansi(console.file.getvalue()).plain.splitlines()


def test_table_narrow_last_column_moves_below_row(monkeypatch):
    row = ("ce8767f197", "2027-01-02 17:13:07", "cli:root", "awaiting approval", LONG_TEXT)
    assert render_rows(monkeypatch, row) == ["  " + "  ".join(row[:-1]), f"      {LONG_TEXT}"]


def test_table_wide_last_column_wraps_without_trailing_padding(monkeypatch):
    first_line, second_line = render_rows(
        monkeypatch, ("CRITICAL", terminal.render_text(LONG_TEXT, "dim"))
    )
    assert first_line == f"  CRITICAL  {LONG_TEXT.removesuffix(' SIGKILL')}"
    assert second_line == " " * 12 + "SIGKILL"
