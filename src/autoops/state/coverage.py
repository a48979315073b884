"""What runs on the machine and how it is covered. The dashboard reads the stored copy."""

from collections import Counter
from enum import StrEnum

from msgspec.structs import replace

from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.units import Timestamp, format_count

_KEY = "coverage"


class Aspect(StrEnum):
    WATCHED = "watched"
    PROBED = "probed"
    REPAIR_ALLOWED = "repair_allowed"
    BACKED_UP = "backed_up"
    RESTORE_TESTED = "restore_tested"
    DRILLED = "drilled"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


class CellState(StrEnum):
    YES = "yes"
    GAP = "gap"
    NOT_APPLICABLE = "not_applicable"
    UNKNOWN = "unknown"


class FixKind(StrEnum):
    ADD_TABLE = "add_table"
    """`text` is a new table, for the end of the configuration."""
    SET_KEYS = "set_keys"
    """The keys in `text` replace those of one table."""
    EXTEND_LISTS = "extend_lists"
    """The items in `text` are added to the lists of one table."""
    RUN_COMMAND = "run_command"
    MANUAL = "manual"
    """The step is outside the configuration, or needs a value that only the user has."""


class Fix(FrozenStruct, frozen=True):
    """One step toward closing a gap."""

    kind: FixKind
    instruction: str
    text: str = ""
    table: str = ""
    """The table to edit, such as `service`. Empty for the top level."""
    table_name: str = ""
    """The `name` of that table, if it is one of an array."""
    is_private: bool = False
    """`text` may contain a secret, so it is never stored."""


class Cell(FrozenStruct, frozen=True):
    state: CellState
    detail: str = ""
    at: Timestamp | None = None
    """The time of the backup, restore test or drill."""
    fixes: tuple[Fix, ...] = ()
    expires_at: Timestamp | None = None

    @property
    def label(self) -> str:
        if self.state is CellState.YES and self.at:
            return f"{self.at.to_local_datetime():%Y-%m-%d}"
        return "-" if self.state is CellState.NOT_APPLICABLE else self.state


class CoverageRow(FrozenStruct, frozen=True):
    name: str
    kind: str
    """`service`, `container`, `database`, `listener`, `job`, `backup`, `alerts` or `monitor`."""
    cells: dict[Aspect, Cell]
    ports: tuple[str, ...] = ()
    databases: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        return ", ".join((self.kind, *self.ports, *self.databases))

    def list_aspects(self, state: CellState) -> list[Aspect]:
        return [aspect for aspect, cell in self.cells.items() if cell.state is state]

    def list_reasons(self) -> list[str]:
        """Return why cells are gaps or unknown. Cells with the same reason share a line."""
        labels: dict[tuple[CellState, str], list[str]] = {}
        for aspect, cell in self.cells.items():
            if cell.state in (CellState.GAP, CellState.UNKNOWN):
                labels.setdefault((cell.state, cell.detail), []).append(aspect.label)
        return [
            f"{'Gap in' if state is CellState.GAP else 'Unknown if'} {', '.join(names)}: {detail}"
            for (state, detail), names in labels.items()
        ]

    def list_fixes(self) -> list[Fix]:
        """Return each step once, with the commands after the edits that they need."""
        fixes = dict.fromkeys(fix for cell in self.cells.values() for fix in cell.fixes)
        return sorted(fixes, key=lambda fix: fix.kind is FixKind.RUN_COMMAND)


class Coverage(FrozenStruct, frozen=True):
    at: Timestamp
    expires_at: Timestamp
    """When the infra cycle that refreshes the stored copy is overdue."""
    rows: tuple[CoverageRow, ...]
    errors: tuple[str, ...] = ()
    """The sources that could not be read, so that rows may be missing."""
    omitted: tuple[str, ...] = ()
    """The operating system's own services, jobs and listeners."""
    settings_digests: dict[str, str] = {}
    """By service, for readers of the proofs who cannot read the configuration."""

    @property
    def summary(self) -> str:
        counts = Counter(cell.state for row in self.rows for cell in row.cells.values())
        gap_row_count = sum(bool(row.list_aspects(CellState.GAP)) for row in self.rows)
        gaps = format_count(counts[CellState.GAP], "gap")
        parts = [f"{gaps} in {gap_row_count} of {format_count(len(self.rows), 'row')}"]
        if unknown_count := counts[CellState.UNKNOWN]:
            parts.append(f"{format_count(unknown_count, 'cell')} unknown")
        if self.errors:
            parts.append(f"{format_count(len(self.errors), 'source')} not readable")
        if any(row.kind == "monitor" and row.list_aspects(CellState.GAP) for row in self.rows):
            parts.append("autoops is not running, so nothing is watched now")
        return "; ".join(parts)


def save_coverage(ctx: Context, coverage: Coverage) -> None:
    ctx.store.key_value.put(_KEY, coverage)


def load_coverage(ctx: Context) -> Coverage | None:
    """Return the stored coverage, in which each `yes` that has expired since is unknown."""
    if not (coverage := ctx.store.key_value.get(_KEY, Coverage)):
        return None
    now = ctx.now().wall

    def expire_cell(cell: Cell) -> Cell:
        if cell.state is CellState.YES and now > coverage.expires_at:
            return Cell(CellState.UNKNOWN, "the inventory is out of date", cell.at)
        if cell.expires_at and now > cell.expires_at:
            return Cell(CellState.UNKNOWN, "the proof has expired since the inventory", cell.at)
        return cell

    rows = (
        replace(row, cells={aspect: expire_cell(cell) for aspect, cell in row.cells.items()})
        for row in coverage.rows
    )
    return replace(coverage, rows=tuple(rows))


def remove_private_text(coverage: Coverage) -> Coverage:
    """Return `coverage` without the text that only its live output may show."""

    def filter_cell(cell: Cell) -> Cell:
        fixes = (
            replace(fix, text="# `autoops coverage` prints this line") if fix.is_private else fix
            for fix in cell.fixes
        )
        return replace(cell, fixes=tuple(fixes))

    rows = (
        replace(row, cells={aspect: filter_cell(cell) for aspect, cell in row.cells.items()})
        for row in coverage.rows
    )
    return replace(coverage, rows=tuple(rows))
