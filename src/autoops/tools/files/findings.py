"""Converts the differences of a root into change records and into the root's finding."""

import shlex
import stat
from collections.abc import Iterable

import msgspec

from autoops.codec import to_builtins
from autoops.context import Context
from autoops.host.trees import FileType
from autoops.model import ChangeRecord, Evidence, Finding, FrozenStruct, Instant, Status
from autoops.tools.files import file_state
from autoops.tools.files.file_state import FileState
from autoops.tools.files.root_baseline import BaselineRow, RootBaseline, split_path
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import SWAP_FILE_GRACE_S, get_grace_period_s
from autoops.units import MINUTE, format_count
lazy from autoops.tools.files.routine_changes import RoutineChangeDetector

CHECK_NAME = "files"
FILES_CHANGED, BASELINE_LOST = "files_changed", "baseline_lost"
MAX_RECORDS_PER_MINUTE = 20
"""The limit on one root's records of single files. Further changes are only counted."""
MAX_EVIDENCE_PATH_COUNT = 50
"""The limit for each type of change."""
MAX_GRACE_PERIOD_S = SWAP_FILE_GRACE_S + MINUTE
_MAX_SUMMARY_PATH_COUNT = 3
_SUMMARY_INTERVAL_S = 10.0


class RestoreEvidence(FrozenStruct, frozen=True):
    """The evidence from which the playbook chooses plans for a root with `restore = true`.

    Every key is always written, because an incident retains the keys that a finding omits.
    """

    counts: dict[str, int] = {}
    held_count: int | None = msgspec.field(default=None, name="changes_held_for_approval")
    held_causes: str = msgspec.field(default="", name="held_because_made")


class ChangeRecordBuffer:
    """One root's unreported change records, rate-limited so that many changes create few."""

    def __init__(self, ctx: Context, root: WatchRoot) -> None:
        self._ctx, self._root = ctx, root
        self._pending_records: list[ChangeRecord] = []
        self._remaining_count = self._suppressed_count = 0
        self._refill_at = self._next_summary_at = 0.0

    def add(self, records: Iterable[ChangeRecord]) -> None:
        self._pending_records += records

    def add_file_change(self, now: Instant, path: str, summary: str) -> None:
        if now.uptime_s >= self._refill_at:
            self._remaining_count, self._refill_at = MAX_RECORDS_PER_MINUTE, now.uptime_s + MINUTE
        if self._remaining_count:
            self._remaining_count -= 1
            self._pending_records.append(
                ChangeRecord(now.wall, "file", self._root.get_full_path(path), summary)
            )
        else:
            self._suppressed_count += 1

    def drain(self) -> list[ChangeRecord]:
        if self._suppressed_count and (now := self._ctx.now()).uptime_s >= self._next_summary_at:
            summary = (
                f"{format_count(self._suppressed_count, 'more change')} in {self._root.subject}"
            )
            self._pending_records.append(
                ChangeRecord(now.wall, "file", self._root.subject, summary)
            )
            self._suppressed_count, self._next_summary_at = 0, now.uptime_s + _SUMMARY_INTERVAL_S
        records, self._pending_records = self._pending_records, []
        return records


def confirm_differences(
    ctx: Context,
    root: WatchRoot,
    root_baseline: RootBaseline,
    change_buffer: ChangeRecordBuffer,
    *,
    delay_s: float,
) -> None:
    """Report or accept each difference that has been due for at least `delay_s`."""
    now = ctx.now()
    root_baseline.clamp_due_times(now.wall + MAX_GRACE_PERIOD_S, now.wall)
    while root_baseline.list_due(now.wall - delay_s, 1):
        routine_changes = RoutineChangeDetector(ctx) if root.is_shallow else None
        with root_baseline.database.transaction():
            for row in root_baseline.list_due(now.wall - delay_s):
                if (
                    routine_changes
                    and row.expected_state != row.observed_state
                    and routine_changes.is_routine(row)
                ):
                    root_baseline.accept_path(row.path)
                elif summary := _confirm_difference(ctx, root, root_baseline, row, now.wall):
                    change_buffer.add_file_change(now, row.path, summary)


def format_accept_command(root: WatchRoot) -> str:
    return f"autoops accept {shlex.quote(root.subject)}"


def build_finding(root: WatchRoot, root_baseline: RootBaseline) -> Finding | None:
    accept_command = format_accept_command(root)
    counts_by_type = root_baseline.count_reported_by_type()
    unreadable_count, read_errors = root_baseline.get_read_errors(MAX_EVIDENCE_PATH_COUNT)
    evidence: Evidence = {}
    if unreadable_count:
        evidence["unreadable"] = [
            {"path": root.get_full_path(path), "reason": reason}
            for path, reason in read_errors.items()
        ]
    if change_count := sum(counts_by_type.values()):
        rows_by_type = {
            change_type: root_baseline.list_reported(
                min(counts_by_type[change_type], MAX_EVIDENCE_PATH_COUNT), change_type
            )
            for change_type in ("changed", "added", "removed")
        }
        summary_rows = [row for rows in rows_by_type.values() for row in rows][
            :_MAX_SUMMARY_PATH_COUNT
        ]
        summary = "; ".join(
            _describe_change(row.path[1:] or root.subject, row) for row in summary_rows
        )
        if change_count > len(summary_rows):
            summary += f"; and {change_count - len(summary_rows):,} more"
        if summary_rows[0].path or change_count > 1:
            summary = f"{format_count(change_count, 'change')} in {root.subject}: {summary}"
        evidence = {
            change_type: [root.get_full_path(row.path) for row in rows]
            for change_type, rows in rows_by_type.items()
        } | {"counts": counts_by_type, **evidence}
        if root.restore:
            causes = root_baseline.count_causes()
            evidence |= to_builtins(
                RestoreEvidence(counts_by_type, sum(causes.values()) or None, " or ".join(causes))
            )
        return Finding(
            CHECK_NAME,
            root.subject,
            FILES_CHANGED,
            Status.CRITICAL if root.is_configured else Status.WARNING,
            summary,
            evidence,
            advice=f"if the change is intended, run: {accept_command}"
            + ("; if a service wrote the file, set its `directory`" if root.is_shallow else ""),
            fingerprint=f"{root_baseline.metadata.id}.{root_baseline.metadata.change_counter}",
        )
    if root_baseline.metadata.is_lost:
        summary = (
            f"the baseline of {root.subject} was corrupt or deleted, so changes made before"
            " the new baseline was created cannot be detected"
        )
        advice = f"review the files, then run: {accept_command}"
        return Finding(
            CHECK_NAME, root.subject, BASELINE_LOST, Status.WARNING, summary, advice=advice
        )
    for path, read_error in read_errors.items():
        reason = f"cannot read {root.get_full_path(path)}: {read_error}"
        reason += f" (and {unreadable_count - 1:,} more)" if unreadable_count > 1 else ""
        advice = "run autoops as a user who can read the path, or add it to `ignore` in [[watch]]"
        summary = f"{root.subject} was not fully checked: {reason}"
        return Finding(
            CHECK_NAME, root.subject, "unknown", Status.UNKNOWN, summary, evidence, advice
        )
    return None


def _confirm_difference(
    ctx: Context, root: WatchRoot, root_baseline: RootBaseline, row: BaselineRow, now: float
) -> str:
    """Report one difference, or accept it if it is harmless. Return a record's summary, or ""."""
    if (
        row.expected_state == row.observed_state
        or (not row.observed_state and get_grace_period_s(split_path(row.path)[1]))
        or (row.path in root.own_parents and not row.expected_state and _is_own_directory(ctx, row))
    ):
        root_baseline.accept_path(row.path)
        return ""
    # A file that is written continuously gets one record a minute.
    was_recently_recorded = row.reported_at is not None and 0 <= now - row.reported_at < MINUTE
    root_baseline.mark_reported(
        row.path, row.reported_at if row.reported_at and was_recently_recorded else now
    )
    return "" if was_recently_recorded else _describe_change(root.get_full_path(row.path), row)


def _is_own_directory(ctx: Context, row: BaselineRow) -> bool:
    """Return whether `row` is a directory of autoops's user that is not world-writable."""
    state = FileState.parse(row.observed_state or "")
    is_private = not state.mode & stat.S_IWOTH
    return (
        state.kind is FileType.DIRECTORY
        and is_private
        and state.uid == ctx.home.private_dir.stat().st_uid
    )


def _describe_change(name: str, row: BaselineRow) -> str:
    if row.expected_state and row.observed_state:
        difference = file_state.describe_difference(row.expected_state, row.observed_state)
        return f"{name} changed ({difference})"
    return f"{name} was {'added' if row.observed_state else 'removed'}"
