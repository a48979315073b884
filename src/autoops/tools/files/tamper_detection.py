"""Decides which differences are tampering. Only those are restored without approval.

`classify_changes` follows every scan, and records with each new difference whether a pause, a
package operation or an interrupted action of autoops can have caused it. `select_restorable`
precedes every restore, and also excludes changed mounts and writes in progress.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from autoops.context import Context
from autoops.host import mounts, packages
from autoops.host.trees import FileStat, FileType
from autoops.state import pauses
from autoops.tools.files import file_state, findings, mount_changes, roots
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.content_store import open_parent, stat_entry
from autoops.tools.files.package_changes import CAUSE_PACKAGE_OPERATION
from autoops.tools.files.root_baseline import CAUSE_TAMPERING, BaselineRow, RootBaseline, is_within
from autoops.tools.files.roots import WatchRoot, list_path_prefixes
from autoops.tools.files.scanner import RootScanner
lazy from autoops.host.writers import WriterDetector

CAUSE_PAUSE = "during a pause or maintenance window"
CAUSE_OWN_ACTION = "during an action of autoops"
CAUSE_UNMOUNTED = "while their filesystem was not mounted here"
CAUSE_IGNORED = "while they were ignored"

MIN_QUIET_S, MAX_QUIET_S = 2.0, 5.0
"""Changes have stopped after a gap that is as long as they lasted, within these limits."""
MAX_DIFFERENCE_COUNT = 10_000


class _CausePeriod(NamedTuple):
    """A wall-clock interval in which changes at or below `path` are attributed to `cause`."""

    cause: str
    start: float
    end: float
    path: str = ""
    can_overrun: bool = False
    """The period ends by a timer, possibly in the middle of a deployment."""


@dataclass
class RestoreSelection:
    rows: list[BaselineRow] = field(default_factory=list)
    """The differences that may be restored now."""
    changed_mounts: list[str] = field(default_factory=list)
    """The changed mount point of each difference that is excluded because of one."""
    open_files: list[str] = field(default_factory=list)


def classify_changes(
    ctx: Context, root: WatchRoot, root_baseline: RootBaseline, up_to_date_at: float = 0
) -> None:
    """Give each unclassified difference a cause.

    The caller knows that the baseline had observed every change before `up_to_date_at`.
    """
    if not root_baseline.list_unclassified(1):
        return
    metadata, now = root_baseline.read_metadata(), float(ctx.now().wall)
    since = min(now, max(up_to_date_at, metadata.scanned_at or metadata.packages_ns / 1e9))
    with root_baseline.database.transaction():
        root_baseline.update_metadata(changed_at=now)
        if metadata.ignored_pattern not in ("", root.ignored_pattern):
            _classify_formerly_ignored(
                root_baseline, replace(root, ignore_regex=re.compile(metadata.ignored_pattern))
            )
        periods = list(_list_periods(ctx, root, since, metadata.action_started_at))
        if not periods and metadata.overrun_until < since:
            root_baseline.classify_remaining(CAUSE_TAMPERING)
            return
        overrun_until = metadata.overrun_until
        get_stat = lru_cache(partial(stat_entry, metadata.real_path))
        while rows := root_baseline.list_unclassified(MAX_DIFFERENCE_COUNT):
            for (earliest, latest), path in sorted(
                (_estimate_change_time(row.path, since, now, get_stat), row.path) for row in rows
            ):
                overrun_period = _CausePeriod(CAUSE_PAUSE, 0, overrun_until, can_overrun=True)
                matches = (
                    period
                    for period in (*periods, overrun_period)
                    if period.start <= latest
                    and earliest <= period.end
                    and is_within(path, period.path)
                )
                period = next(matches, None)
                root_baseline.set_cause(path, period.cause if period else CAUSE_TAMPERING)
                if period and period.can_overrun:
                    overrun_until = max(overrun_until, earliest + MIN_QUIET_S)
        root_baseline.update_metadata(overrun_until=overrun_until)


def finish_scan(
    ctx: Context, root: WatchRoot, root_baseline: RootBaseline, started_at: float
) -> None:
    """Record that a complete scan started at `started_at`. Classify its differences first."""
    with root_baseline.database.transaction():
        root_baseline.update_metadata(scanned_at=started_at, ignored_pattern=root.ignored_pattern)
        for mount_point in mount_changes.pop_remounted_paths(root_baseline):
            for row in root_baseline.list_differences():
                if is_within(row.path, mount_point):
                    root_baseline.set_cause(row.path, CAUSE_UNMOUNTED)
    if 0 < root_baseline.read_metadata().action_started_at < started_at and not is_action_running(
        ctx, root
    ):
        root_baseline.update_metadata(action_started_at=0)


def rescan_root(ctx: Context, root: WatchRoot, root_baseline: RootBaseline) -> None:
    """Scan the whole root and classify its differences."""
    started_at = float(ctx.now().wall)
    RootScanner(ctx, root, root_baseline).run()
    mount_changes.migrate_mount_layout(root_baseline)
    classify_changes(ctx, root, root_baseline)
    finish_scan(ctx, root, root_baseline, started_at)


def count_paused_changes(ctx: Context, subject: str) -> dict[WatchRoot, int]:
    """Count, per restored root, the changes that await a decision after a pause of `subject`."""
    counts = {}
    for root in roots.list_roots(ctx):
        if root.restore and find_paused_path(root, subject) is not None:
            with closing(
                BaselineDatabase(ctx.home.private_dir, write=not ctx.read_only)
            ) as database:
                if root_baseline := roots.find_initialized_baseline(database, root):
                    rescan_root(ctx, root, root_baseline)
                    root_baseline.update_metadata(overrun_until=0)
                    counts[root] = root_baseline.count_causes(reported_only=False).get(
                        CAUSE_PAUSE, 0
                    )
    return counts


def is_action_running(ctx: Context, root: WatchRoot) -> bool:
    return ctx.locks.is_locked(roots.get_action_lock_name(root))


def describe_running_operation(ctx: Context, root: WatchRoot, root_baseline: RootBaseline) -> str:
    """Name an operation that any restore must wait for; return an empty string if there is none."""
    if is_action_running(ctx, root):
        return f"autoops is changing files in {root.subject}"
    return (
        "a package operation is in progress"
        if is_package_operation_pending(root, root_baseline)
        else ""
    )


def is_package_operation_pending(root: WatchRoot, root_baseline: RootBaseline) -> bool:
    """Return whether a package operation is running, or has not been compared with `root`."""
    if not root.is_configured or root.is_canary:
        return False
    return (
        packages.is_package_manager_running()
        or packages.get_database_mtime_ns() != root_baseline.read_metadata().packages_ns
    )


def get_remaining_quiet_s(
    ctx: Context, root_baseline: RootBaseline, rows: list[BaselineRow]
) -> float:
    """Return how much longer the root must stay unchanged before `rows` may be restored."""
    changed_at = root_baseline.read_metadata().changed_at
    burst_s = changed_at - min(
        (row.reported_at for row in rows if row.reported_at), default=changed_at
    )
    age_s = ctx.now().wall - changed_at  # negative if the clock was set back
    return max(0.0, min(max(burst_s, MIN_QUIET_S), MAX_QUIET_S) - age_s) if age_s >= 0 else 0.0


def select_restorable(root_baseline: RootBaseline, *, approved: bool) -> RestoreSelection:
    """Select the reported differences that are tampering or, if `approved`, have any cause."""
    selection, excluded_parents = RestoreSelection(), set[str]()
    changed_mounts = mount_changes.find_changed_mounts(root_baseline)
    writer_detector = create_writer_detector(root_baseline)
    for row in root_baseline.list_reported(MAX_DIFFERENCE_COUNT):
        mount = next(
            (mount_point for mount_point in changed_mounts if is_within(row.path, mount_point)),
            None,
        )
        if row.cause != CAUSE_TAMPERING and not (approved and row.cause):
            pass
        elif mount is not None:
            selection.changed_mounts.append(mount)
        elif _has_writer(writer_detector, root_baseline, row):
            selection.open_files.append(row.path)
        else:
            selection.rows.append(row)
            continue
        if row.observed_state:
            excluded_parents.update(("", *list_path_prefixes(row.path)))
    # A directory cannot be removed while it contains something that stays.
    selection.rows = [
        row
        for row in selection.rows
        if row.path not in excluded_parents
        or (row.expected_state or "").startswith(FileType.DIRECTORY)
    ]
    return selection


def create_writer_detector(root_baseline: RootBaseline) -> WriterDetector:
    real_path, mount_table = Path(root_baseline.metadata.real_path), mounts.list_mounts()
    involved_mounts = [
        mounts.find_mount(real_path, mount_table),
        *(mount for mount in mount_table if real_path in mount.path.parents),
    ]
    return WriterDetector(remote=any(mount.may_hang for mount in involved_mounts))


def find_paused_path(root: WatchRoot, subject: str) -> str | None:
    """Return the baseline path that a pause of `subject` covers in `root`, if there is one."""
    if subject in (pauses.ALL_SUBJECTS, findings.CHECK_NAME):
        return ""
    return root.find_overlap(Path(subject)) if os.path.isabs(subject) else None


def _classify_formerly_ignored(root_baseline: RootBaseline, former_root: WatchRoot) -> None:
    """Removing an `ignore` pattern or a backup job makes existing files look added."""
    for row in root_baseline.list_differences():
        if row.cause is None and not former_root.covers_path(row.path):
            root_baseline.set_cause(row.path, CAUSE_IGNORED)


def _list_periods(
    ctx: Context, root: WatchRoot, since: float, action_started_at: float
) -> Iterator[_CausePeriod]:
    for pause in pauses.list_periods(ctx, since):
        if (path := find_paused_path(root, pause.subject)) is not None:
            yield _CausePeriod(
                CAUSE_PAUSE, pause.start, pause.end, path, can_overrun=not pause.resumed
            )
    if not root.is_canary:
        # Test this first, so that an operation cannot end unnoticed.
        is_running = packages.is_package_manager_running()
        end = math.inf if is_running else packages.get_database_mtime_ns() / 1e9
        if end > since:
            yield _CausePeriod(CAUSE_PACKAGE_OPERATION, packages.find_operation_start(since), end)
    if action_started_at:  # the action was killed before it could record its changes
        yield _CausePeriod(CAUSE_OWN_ACTION, action_started_at, math.inf)


def _has_writer(
    writer_detector: WriterDetector, root_baseline: RootBaseline, row: BaselineRow
) -> bool:
    if not (row.observed_state or "").startswith(FileType.FILE):
        return False
    # If the file cannot be opened, the restore fails on it too, and reports that.
    with (
        suppress(OSError),
        open_parent(root_baseline.metadata.real_path, row.path) as (parent, name),
    ):
        return writer_detector.has_writer(parent, name)
    return False


def _estimate_change_time(
    path: str, since: float, now: float, get_stat: Callable[[str], FileStat | None]
) -> tuple[float, float]:
    """Return the earliest and the latest time at which `path` can have reached its current state.

    The bounds come from ctimes, which no program can set. A file's own ctime is only a lower bound,
    because its directory may have been renamed since. The ctime of a directory is only an upper
    bound, because each change of an entry updates it.
    """
    earliest, latest = since, 0.0
    for path_prefix in ("", *list_path_prefixes(path)):
        if not (file_stat := get_stat(path_prefix)):
            break
        ctime_ns = file_stat.ctime_ns
        latest = max(latest, (ctime_ns + file_state.get_tick_ns(ctime_ns)) / 1e9)
        if file_stat.kind is not FileType.DIRECTORY:
            if path_prefix == path:
                earliest = max(earliest, min(ctime_ns / 1e9, now))
            break
    return earliest, latest if latest >= earliest else now
