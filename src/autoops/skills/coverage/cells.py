"""Builds cells, and the fixes that close gaps. Every value in a fix is quoted."""

import re
import shlex
from collections.abc import Mapping

from autoops.context import Context
from autoops.skills.discovery.tables import format_table, format_value
from autoops.state import proofs
from autoops.state.coverage import Aspect, Cell, CellState, CoverageRow, Fix, FixKind
from autoops.units import Timestamp

NOT_APPLICABLE = Cell(CellState.NOT_APPLICABLE)
_MAX_NAME_LENGTH = 40


def build_row(
    name: str,
    kind: str,
    cells: Mapping[Aspect, Cell],
    ports: tuple[str, ...] = (),
    databases: tuple[str, ...] = (),
) -> CoverageRow:
    """Return a row in which each aspect that is not in `cells` is not applicable."""
    all_cells = {aspect: cells.get(aspect, NOT_APPLICABLE) for aspect in Aspect}
    return CoverageRow(name, kind, all_cells, ports, databases)


def build_gap(detail: str, *fixes: Fix, at: Timestamp | None = None) -> Cell:
    return Cell(CellState.GAP, detail, at, fixes)


def build_proven_cell(detail: str, at: Timestamp) -> Cell:
    return Cell(CellState.YES, detail, at, expires_at=Timestamp(at + proofs.MAX_AGE))


def combine_cells(*cells: Cell) -> Cell:
    """Return the worst state among `cells`, with its reasons and oldest date, and all fixes."""
    for state in (CellState.GAP, CellState.UNKNOWN, CellState.YES):
        if selected := [cell for cell in cells if cell.state is state]:
            return Cell(
                state,
                "; ".join(dict.fromkeys(cell.detail for cell in selected if cell.detail)),
                min((cell.at for cell in selected if cell.at), default=None),
                tuple(dict.fromkeys(fix for cell in cells for fix in cell.fixes)),
                min((cell.expires_at for cell in selected if cell.expires_at), default=None),
            )
    return NOT_APPLICABLE


def evaluate_check(ctx: Context, check_name: str) -> Cell:
    """Return a gap if the check is disabled."""
    if check_name not in ctx.config.checks.disabled:
        return NOT_APPLICABLE
    # One fix for all three checks, so that no suggestion reverses another.
    needed_names = ("services", "jobs", "network")
    disabled = [name for name in ctx.config.checks.disabled if name not in needed_names]
    fix = suggest_keys(
        {"disabled": disabled}, "checks", note=f", to enable {', '.join(needed_names)}"
    )
    return build_gap(f"{check_name} is in checks.disabled", fix)


def suggest_table(table: str, keys: Mapping[str, object], note: str = "") -> Fix:
    instruction = f"Add this table at the end of the configuration{note}"
    return Fix(FixKind.ADD_TABLE, instruction, format_table(table, keys).rstrip("\n"), table)


def suggest_keys(
    keys: Mapping[str, object], table: str = "", table_name: str = "", note: str = ""
) -> Fix:
    if table_name:
        location = f"the [[{table}]] named {format_value(table_name)}"
    else:
        location = f"[{table}]" if table else "the configuration, above its first table"
    text = "\n".join(f"{key} = {format_value(value)}" for key, value in keys.items())
    return Fix(FixKind.SET_KEYS, f"Set in {location}{note}", text, table, table_name)


def suggest_command(ctx: Context, *arguments: str) -> Fix:
    return Fix(
        FixKind.RUN_COMMAND, "Run", shlex.join(["autoops", *ctx.home.cli_arguments, *arguments])
    )


def reserve_name(text: str, used_names: set[str]) -> str:
    """Return a valid table name that resembles `text`, and add it to the folded `used_names`."""
    stem = re.sub(r"[^\w.-]+", "-", text)[:_MAX_NAME_LENGTH].strip("-.") or "unnamed"
    name, number = stem, 1
    while name.casefold() in used_names:
        number += 1
        name = f"{stem}-{number}"
    used_names.add(name.casefold())
    return name
