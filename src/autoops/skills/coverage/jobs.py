"""Matches timers, tasks and cron entries with the `[[job]]` tables."""

import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress

from autoops.config.schedule import CycleTiming
from autoops.config.scheduled_jobs import CHECK_NAME, JobConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import commands, timers
from autoops.host.types.timers import ScheduledEntry
from autoops.skills.coverage.cells import (
    build_gap,
    build_row,
    combine_cells,
    evaluate_check,
    reserve_name,
    suggest_table,
)
from autoops.skills.coverage.system_names import is_system_name
from autoops.state.coverage import Aspect, Cell, CellState, CoverageRow, Fix, FixKind

_WRAPPER_PATTERN = r"""(?m)^[^#\n]*autoops\b.* job run\s+('[^']*'|"[^"]*"|\S+)"""
_OWN_COMMAND_PATTERN = r"autoops\b.* (cycle|backup-due)\b"
_SCRIPT_GRACE = "6h"  # anacron starts the scripts at varying times


def generate_job_rows(
    ctx: Context, entries: list[ScheduledEntry], omitted: set[str]
) -> Iterator[CoverageRow]:
    """Yield a row for each job and each other entry. Add the system's entries to `omitted`."""
    check = evaluate_check(ctx, CHECK_NAME)
    used_names = {CHECK_NAME, *(job.name.casefold() for job in ctx.config.jobs)}
    unlisted = list(entries)
    for job in ctx.config.jobs:
        matches = [entry for entry in unlisted if _is_entry_of(job, entry)]
        unlisted = [entry for entry in unlisted if entry not in matches]
        cell = combine_cells(_evaluate_job(ctx, job, matches), check)
        yield build_row(job.name, "job", {Aspect.WATCHED: cell})
    for entry in unlisted:
        wrapped_name = _find_wrapped_name(entry)
        is_packaged = not entry.line_prefix or entry.path.endswith(f"/cron.d/{entry.name}")
        is_own = entry.line_prefix and re.search(_OWN_COMMAND_PATTERN, entry.command)
        if not wrapped_name and (
            is_own or (is_packaged and is_system_name(entry.name, is_job=True))
        ):
            omitted.add(entry.name)
        elif not (wrapped_name and wrapped_name.casefold() in used_names):
            name = wrapped_name or reserve_name(entry.name, used_names)
            used_names.add(name.casefold())
            cell = _evaluate_unlisted_entry(ctx, entry, name)
            cell = combine_cells(cell, check) if cell.state is CellState.GAP else cell
            yield build_row(name, "job", {Aspect.WATCHED: cell})


def _is_entry_of(job: JobConfig, entry: ScheduledEntry) -> bool:
    if entry.unit:
        return job.unit_name in (entry.unit, entry.service) and bool(job.unit)
    if entry.task:
        return job.task.strip("\\").casefold() == entry.task.strip("\\").casefold()
    if wrapped_name := _find_wrapped_name(entry):
        return wrapped_name.casefold() == job.name.casefold()
    has_same_name = job.name.casefold() == entry.name.casefold()
    if has_same_name and not entry.line_prefix:  # a script, whose start time varies
        return True
    if not job.schedule or job.schedule != _parse_schedule(entry):
        return False
    output_prefix = re.split(r"[*?\[]", str(job.output_file or ""))[0]
    return has_same_name or (bool(output_prefix) and output_prefix in entry.command)


def _evaluate_job(ctx: Context, job: JobConfig, entries: list[ScheduledEntry]) -> Cell:
    if job.unit or job.task:
        try:
            timer = timers.read_timer(job.unit_name, job.task)
        except HostError as error:
            return Cell(CellState.UNKNOWN, str(error))
        if timer.problem:
            fix = Fix(FixKind.MANUAL, timer.advice.rstrip("."))
            return build_gap(f"{timer.name} {timer.problem}", fix)
    elif entries and not job.output_file and not any(map(_find_wrapped_name, entries)):
        detail = f"{entries[0].path} does not record its runs"
        return build_gap(detail, _suggest_wrapper(ctx, entries[0], job.name))
    return Cell(CellState.YES)


def _evaluate_unlisted_entry(ctx: Context, entry: ScheduledEntry, name: str) -> Cell:
    detail = f"no [[job]] lists {entry.unit or entry.task or f'this entry of {entry.path}'}"
    if entry.unit or entry.task:
        source = {"unit": entry.unit} if entry.unit else {"task": entry.task}
        return build_gap(detail, suggest_table("job", {"name": name, **source}))
    if entry.schedule == "@reboot":
        return Cell(CellState.NOT_APPLICABLE, "it runs only at boot")
    if not _parse_schedule(entry):
        return Cell(CellState.UNKNOWN, f"its schedule in {entry.path} is not a cron expression")
    keys = {"name": name, "schedule": entry.schedule}
    if not entry.line_prefix:
        keys["grace"] = _SCRIPT_GRACE
    elif entry.user != "root":
        keys["user"] = entry.user
    fixes = [] if _find_wrapped_name(entry) else [_suggest_wrapper(ctx, entry, name)]
    return build_gap(detail, suggest_table("job", keys), *fixes)


def _suggest_wrapper(ctx: Context, entry: ScheduledEntry, name: str) -> Fix:
    # cron's PATH lacks /usr/local/bin.
    path = shutil.which("autoops")
    program = [path] if path else commands.build_module_command("autoops")
    wrapper = shlex.join([*program, *ctx.home.cli_arguments, "job", "run", name, "--"])
    if not entry.line_prefix:
        if not re.match(r"#!.*\b(ba|da)?sh\b", entry.command):
            instruction = f"Move {entry.path} elsewhere, and call it from a shell script there"
            return Fix(FixKind.MANUAL, instruction, f"{wrapper} NEW_PATH")
        line = f'[ -n "$IS_WRAPPED" ] || IS_WRAPPED=1 exec {wrapper} "$0" "$@"'
        return Fix(FixKind.MANUAL, f"Insert as the second line of {entry.path}", line)
    # cron passes the text after an unescaped % as standard input.
    command, *stdin_parts = re.split(r"(?<!\\)%", entry.command)
    if not re.fullmatch(r"[\w./-]+(\s[\w\s./:=@,+-]*)?", command):
        command = f'"$SHELL" -c {shlex.quote(command)}'
    line = "%".join([f"{entry.line_prefix}{wrapper.replace('%', '\\%')} {command}", *stdin_parts])
    is_spooled = entry.path.startswith("/var/spool/")
    location = f"`crontab -e -u {shlex.quote(entry.user)}`" if is_spooled else entry.path
    return Fix(FixKind.MANUAL, f"In {location}, replace the job's line with", line, is_private=True)


def _find_wrapped_name(entry: ScheduledEntry) -> str:
    """Return the NAME of `autoops job run NAME` in the entry's command, or ""."""
    match = re.search(_WRAPPER_PATTERN, entry.command)
    return match[1].strip("'\"") if match else ""


def _parse_schedule(entry: ScheduledEntry) -> CycleTiming | None:
    with suppress(ValueError):
        return CycleTiming.parse(entry.schedule)
    return None
