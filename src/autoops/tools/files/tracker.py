"""Keeps one root's baseline current: it scans the paths that events name, and rarely all paths."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from autoops.context import Context
from autoops.host import packages
from autoops.host.mounts import Mount
from autoops.tools.files import findings, mount_changes, package_changes, roots, tamper_detection
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.content_store import ContentStore
from autoops.tools.files.root_baseline import RootBaseline
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import RootScanner, ScanSteps
from autoops.units import DAY, MINUTE

MAX_CONFIRMATION_DEFERRAL_S = 15 * MINUTE
"""How long a difference waits for a package manager, or an action of autoops, to finish."""
MAX_UNPACKAGED_DELAY_S = MINUTE
"""The shorter wait for a package manager if no package has a file in the root yet."""
FULL_SCAN_INTERVAL_S = 10 * MINUTE
POLLING_SCAN_INTERVAL_S = 5.0
REHASH_INTERVAL_S = DAY
"""A write through a memory map does not always change a file's stat signature."""

# The interval is at least this multiple of a full scan's CPU time, which slows down large trees.
_FULL_SCAN_INTERVAL_FACTOR, _POLLING_INTERVAL_FACTOR = 5000, 100
_MAX_DIRTY_PATH_COUNT = 2000
_MAX_EVENT_DELAY_S = 1.0


class RootTracker:
    def __init__(
        self, ctx: Context, root: WatchRoot, add_watch: Callable[[str, str], bool] | None
    ) -> None:
        """`add_watch(directory, root)` subscribes to events. Without it, every scan is full."""
        self.root = root
        self.change_buffer = findings.ChangeRecordBuffer(ctx, root)
        self.is_deferred = False
        """Differences are waiting for a package manager or for an action of autoops."""
        self.next_due_at: float | None = None
        """The wall-clock time at which the next difference is evaluated."""
        self.file_count = 0
        self._ctx, self._add_watch = ctx, add_watch
        self._real_path = root.resolve_path()
        self._lock = threading.Lock()
        self._dirty_paths: set[str] = set()
        self._needs_full_scan = True
        self._partial_scan: ScanSteps | None = None
        """A scan of the paths that events named."""
        self._full_scan: ScanSteps | None = None
        self._is_outdated = True
        self._root_identity: object = None
        self._root_id = self._packages_ns = -1
        self._is_fully_watched = self._has_packages = False
        self._full_scan_cpu_s = self._next_full_scan_at = 0.0
        self._next_rehash_at = ctx.now().uptime_s + REHASH_INTERVAL_S
        self._mount_layout: mount_changes.MountLayout | None = None
        self._full_scan_started_at = self._up_to_date_at = 0.0
        """Wall-clock times. Every change before `_up_to_date_at` is recorded and classified."""

    @property
    def is_scanning(self) -> bool:
        return bool(self._full_scan or self._partial_scan)

    @property
    def has_events(self) -> bool:
        return self._needs_full_scan or bool(self._dirty_paths)

    @property
    def receives_all_events(self) -> bool:
        return bool(self._add_watch) and self._is_fully_watched

    @property
    def is_outdated(self) -> bool:
        """Whether the baseline may lack changes, and so cannot show that the root is unchanged."""
        return self._is_outdated or bool(self._partial_scan)

    def handle_events(self, changed_paths: set[str] | None) -> bool:
        """Queue `changed_paths` from any thread, and return whether any concerns this root."""
        root_prefix, is_relevant = self._real_path.rstrip(os.sep) + os.sep, False
        with self._lock:
            for full_path in changed_paths or ():
                if full_path.startswith(root_prefix):
                    path = full_path[len(root_prefix) - 1 :].replace(os.sep, "/")
                    if not self._needs_full_scan and self.root.covers_path(path):
                        self._dirty_paths.add(path)
                        is_relevant = True
                elif root_prefix.startswith(full_path + os.sep) or full_path == self.root.subject:
                    self._needs_full_scan = is_relevant = True
            if changed_paths is None or len(self._dirty_paths) > _MAX_DIRTY_PATH_COUNT:
                self._needs_full_scan = is_relevant = True
                self._dirty_paths.clear()
        return is_relevant

    def handle_mount_table(self, mount_table: list[Mount]) -> None:
        """Schedule a full scan if a mount at or below the root changed, which sends no event."""
        if self.root.is_configured:
            layout = mount_changes.read_mount_layout(self._real_path, mount_table)
            if layout != (self._mount_layout or layout):
                self._needs_full_scan = True
            self._mount_layout = layout

    def is_idle(self, packages_ns: int) -> bool:
        """Return whether there is nothing to scan or evaluate. This costs one `stat`."""
        root_identity = _get_file_identity(self.root.path)
        if root_identity != self._root_identity:  # such as after a new mount
            self._root_identity, self._needs_full_scan = root_identity, True
        if (
            self.root.is_configured
            and packages_ns != self._packages_ns
            and not packages.is_package_manager_running()
        ):
            self._packages_ns, self._needs_full_scan = packages_ns, True
        now = self._ctx.now()
        if (
            self.next_due_at is not None
            and not 0 < self.next_due_at - now.wall < findings.MAX_GRACE_PERIOD_S
        ):
            return False
        self._mark_up_to_date(now.wall)
        return (
            not self.is_scanning and not self.has_events and now.uptime_s < self._next_full_scan_at
        )

    def advance(self, database: BaselineDatabase, deadline: float) -> None:
        """Scan until the monotonic time `deadline` at most, then evaluate the due differences."""
        root_baseline = roots.ensure_root_baseline(self._ctx, database, self.root)
        if root_baseline.metadata.id != self._root_id:
            self.close()
            self._root_id = root_baseline.metadata.id
        started_at, is_full_scan_finished = float(self._ctx.now().wall), False
        was_action_running = tamper_detection.is_action_running(self._ctx, self.root)
        self._schedule_scans(root_baseline)
        if self._partial_scan and _run_until_deadline(self._partial_scan, deadline):
            self._partial_scan = None
        if self._full_scan:
            cpu_start_s = time.thread_time()
            is_full_scan_finished = _run_until_deadline(self._full_scan, deadline)
            self._full_scan_cpu_s += time.thread_time() - cpu_start_s
            if is_full_scan_finished:
                self._full_scan, self._is_outdated = None, False
                self._next_full_scan_at = (
                    self._ctx.now().uptime_s + self._get_full_scan_interval_s()
                )
        is_action_running = was_action_running or tamper_detection.is_action_running(
            self._ctx, self.root
        )
        if self.root.restore and not is_action_running:
            self._classify_changes(root_baseline, is_full_scan_finished=is_full_scan_finished)
        self._confirm_due_differences(root_baseline, is_action_running=is_action_running)
        self._mark_up_to_date(started_at)

    def close(self) -> None:
        """Discard unfinished scans. The next `advance` restarts them."""
        for steps in (self._partial_scan, self._full_scan):
            if steps:
                steps.close()
        self._partial_scan = self._full_scan = self.next_due_at = None
        self._needs_full_scan = self._is_outdated = True

    def _classify_changes(
        self, root_baseline: RootBaseline, *, is_full_scan_finished: bool
    ) -> None:
        tamper_detection.classify_changes(self._ctx, self.root, root_baseline, self._up_to_date_at)
        if is_full_scan_finished:
            self._up_to_date_at = max(self._up_to_date_at, self._full_scan_started_at)
            # Without events, full scans are too frequent to write to the disk after each.
            is_overdue = abs(self._up_to_date_at - root_baseline.metadata.scanned_at) > MINUTE
            if is_overdue or self._is_fully_watched:
                tamper_detection.finish_scan(
                    self._ctx, self.root, root_baseline, self._full_scan_started_at
                )

    def _mark_up_to_date(self, checked_at: float) -> None:
        if self.receives_all_events and not (
            self.is_outdated or self.has_events or self.is_deferred
        ):
            self._up_to_date_at = max(self._up_to_date_at, checked_at - _MAX_EVENT_DELAY_S)

    def _schedule_scans(self, root_baseline: RootBaseline) -> None:
        with self._lock:
            needs_full_scan = self._needs_full_scan and not self._full_scan
            if needs_full_scan:
                self._needs_full_scan, self._is_outdated = False, True
                self._dirty_paths.clear()
            if self._dirty_paths and not self._partial_scan:
                self._partial_scan = self._create_scanner(root_baseline).iter_steps(
                    sorted(self._dirty_paths)
                )
                self._dirty_paths.clear()
        if needs_full_scan or (
            not self._full_scan and self._ctx.now().uptime_s >= self._next_full_scan_at
        ):
            self._full_scan, self._full_scan_cpu_s = self._run_full_scan(root_baseline), 0.0

    def _run_full_scan(self, root_baseline: RootBaseline) -> ScanSteps:
        ctx, root = self._ctx, self.root
        # Read this first, so that the scan sees all changes up to that time.
        packages_ns = packages.get_database_mtime_ns()
        self._real_path, self._is_fully_watched = root.resolve_path(), True
        self._full_scan_started_at = float(ctx.now().wall)
        if self._add_watch and (
            self._real_path != root.subject or not os.path.isdir(self._real_path)
        ):
            for path in {root.path, Path(self._real_path)}:
                self._watch_directory(
                    str(next(parent for parent in path.parents if os.path.isdir(parent)))
                )
        if force_rehash := ctx.now().uptime_s >= self._next_rehash_at:
            self._next_rehash_at = ctx.now().uptime_s + REHASH_INTERVAL_S
        yield from self._create_scanner(root_baseline, force_rehash=force_rehash).iter_steps()
        if not root_baseline.metadata.is_initialized:
            if (root_row := root_baseline.get_row("")) and not root_row.observed_state:
                return  # the root could not be opened, so there is no initial state yet
            roots.finish_initial_scan(ctx, root, root_baseline, packages_ns)
        elif root.is_configured and packages_ns != root_baseline.metadata.packages_ns:
            self._accept_package_changes(root_baseline, packages_ns)
        if root.is_configured:
            mount_changes.migrate_mount_layout(root_baseline)
        self.file_count = root_baseline.count_entries()
        self._has_packages = root.is_configured and root_baseline.has_packages()
        if root_baseline.database.is_persistent and (
            root.restore or root_baseline.get_saved_bytes()
        ):
            yield from ContentStore(ctx.home, root.path).save(root_baseline, enabled=root.restore)

    def _accept_package_changes(self, root_baseline: RootBaseline, packages_ns: int) -> None:
        if packages.is_package_manager_running() or packages.get_database_mtime_ns() != packages_ns:
            self._packages_ns = -1  # the database is incomplete; scan again after the operation
            return
        if (
            root_baseline.database.is_persistent
            or root_baseline.get_next_due_time()
            or root_baseline.list_reported(1)
        ):
            self.change_buffer.add(
                package_changes.accept_package_changes(
                    self._ctx, self.root.subject, root_baseline, packages_ns
                )
            )
        root_baseline.update_metadata(packages_ns=packages_ns)

    def _confirm_due_differences(
        self, root_baseline: RootBaseline, *, is_action_running: bool
    ) -> None:
        self.is_deferred, self.next_due_at = False, root_baseline.get_next_due_time()
        if self.next_due_at is None:
            return
        delay_s = (
            MAX_CONFIRMATION_DEFERRAL_S
            if is_action_running
            else self._get_package_delay_s(root_baseline)
        )
        self.is_deferred = delay_s > 0
        findings.confirm_differences(
            self._ctx, self.root, root_baseline, self.change_buffer, delay_s=delay_s
        )
        self.next_due_at = root_baseline.get_next_due_time()

    def _get_package_delay_s(self, root_baseline: RootBaseline) -> float:
        if not tamper_detection.is_package_operation_pending(self.root, root_baseline):
            return 0.0
        is_packaged = self._has_packages or (self._is_outdated and root_baseline.has_packages())
        return MAX_CONFIRMATION_DEFERRAL_S if is_packaged else MAX_UNPACKAGED_DELAY_S

    def _create_scanner(
        self, root_baseline: RootBaseline, *, force_rehash: bool = False
    ) -> RootScanner:
        add_watch = self._watch_directory if self._add_watch else None
        return RootScanner(
            self._ctx, self.root, root_baseline, add_watch=add_watch, force_rehash=force_rehash
        )

    def _watch_directory(self, directory: str) -> None:
        if not (self._add_watch and self._add_watch(directory, self._real_path)):
            self._is_fully_watched = False
            self._next_full_scan_at = min(
                self._next_full_scan_at, self._ctx.now().uptime_s + POLLING_SCAN_INTERVAL_S
            )

    def _get_full_scan_interval_s(self) -> float:
        if not self._add_watch:
            return 0.0
        if self._is_fully_watched:
            return min(
                max(FULL_SCAN_INTERVAL_S, _FULL_SCAN_INTERVAL_FACTOR * self._full_scan_cpu_s), DAY
            )
        return min(
            max(POLLING_SCAN_INTERVAL_S, _POLLING_INTERVAL_FACTOR * self._full_scan_cpu_s),
            FULL_SCAN_INTERVAL_S,
        )


def _run_until_deadline(steps: ScanSteps, deadline: float) -> bool:
    return all(time.monotonic() < deadline for _ in steps)


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino
