"""`coverage`."""

from rich.text import Text

from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.skills.coverage.builder import build_coverage
from autoops.state.coverage import Aspect, CellState, Coverage, CoverageRow

_HEADERS = ("Name", "Watched", "Probed", "Repair", "Backup", "Restore", "Drill", "Kind")
_STYLES = {
    CellState.YES: "green",
    CellState.GAP: "yellow",
    CellState.UNKNOWN: "magenta",
    CellState.NOT_APPLICABLE: "dim",
}


@command()
def show_coverage(invocation: Invocation) -> None:
    """Reads the machine, and changes nothing. Each gap is listed with the steps that close it."""
    coverage = build_coverage(invocation.open_context(write=False))
    value = {
        "summary": coverage.summary,
        "at": coverage.at,
        "rows": coverage.rows,
        "errors": coverage.errors,
        "omitted": coverage.omitted,
    }
    invocation.show(value, lambda _: _print_coverage(coverage))


def _print_coverage(coverage: Coverage) -> None:
    """Print the table last, where it stays on the screen."""
    for row in coverage.rows:
        _print_gaps(row)
    table_rows = (
        (
            row.name,
            *(Text(row.cells[a].label, _STYLES[row.cells[a].state]) for a in Aspect),
            terminal.render_text(row.description, "dim"),
        )
        for row in coverage.rows
    )
    terminal.print_blocks(
        terminal.render_heading(f"Coverage: {coverage.summary}"),
        terminal.render_table(table_rows, *_HEADERS),
        Text('\nA date means yes, as of that day; "-" means not applicable.', "dim"),
    )
    if coverage.omitted:
        text = f"Omitted as parts of the system: {', '.join(coverage.omitted)}"
        terminal.print_line(terminal.render_text(text, "dim"))
    for error in coverage.errors:
        terminal.print_line(terminal.render_text("Not readable:", "magenta"), error)


def _print_gaps(row: CoverageRow) -> None:
    """Print without wrapping, so that each line can be pasted."""
    if not (reasons := row.list_reasons()):
        return
    terminal.print_line(terminal.render_heading(row.name))
    for reason in reasons:
        terminal.print_line(" ", reason)
    for number, fix in enumerate(row.list_fixes(), 1):
        terminal.print_line(f"  {number}. {fix.instruction}{':' if fix.text else '.'}")
        for line in fix.text.splitlines():
            terminal.print_line("      ", terminal.render_text(line.expandtabs(1), "cyan"))
