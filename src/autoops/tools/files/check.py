"""The `files` check, which reports at most one finding for each watched root."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from autoops.base.check import Check
from autoops.context import Context
from autoops.errors import StoreError
from autoops.host import packages
from autoops.host.mounts import Mount, MountTable
from autoops.model import CheckReport, Evidence, Finding, FrozenStruct
from autoops.tools.files import findings, roots
from autoops.tools.files.baseline import (
    BaselineDatabase,
    CorruptBaselineError,
    move_corrupt_baseline,
)
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import TEMPORARY_FILE_GRACE_S
from autoops.tools.files.tracker import RootTracker
from autoops.units import MINUTE, format_count
lazy from autoops.host.directory_events import DirectoryWatcher

# How long one check run may scan. Its progress is saved, and the next run continues the scan.
_ONE_SHOT_SCAN_BUDGET_S, _FIRST_SCAN_BUDGET_S, _INCREMENTAL_SCAN_BUDGET_S = 240.0, 20.0, 0.05
# Events wake the check until they have cost this much time. The cost decays at this rate.
_MAX_EVENT_COST_S, _EVENT_COST_DECAY_RATE = 0.5, 0.02
_MIN_INTERVAL_S = 0.001
_CACHE_DURATION_FACTOR = 20


class _RootStatus(FrozenStruct, frozen=True):
    """One root's part of a report. It is reused while the root is idle."""

    finding: Finding | None = None
    is_pending: bool = False
    details: Evidence | None = None
    valid_until: float = 0.0
    """The cache expiry during a scan. Counting changes after every time slice is quadratic."""


class FilesCheck(Check):
    name = findings.CHECK_NAME
    config_fields = ("watches", "claude", "backups", "logs", "metrics")
    timeout_s = 300.0

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._trackers = [RootTracker(ctx, root, None) for root in roots.list_roots(ctx)]
        self._baseline: BaselineDatabase | None = None
        self._reopen_at = 0.0
        self._events: DirectoryWatcher | None = None
        self._mount_table: MountTable | None = None
        self._mounts: list[Mount] = []
        self._scan_budget_s = _ONE_SHOT_SCAN_BUDGET_S
        self._is_daemon = False
        self._event_cost_s, self._event_cost_updated_at = 0.0, time.monotonic()
        self._root_statuses: dict[str, _RootStatus] = {}
        self._data_version: object = None

    def subscribe(self, wake: Callable[[], None]) -> None:
        def on_change(changed_paths: set[str] | None) -> None:
            relevance_flags = [tracker.handle_events(changed_paths) for tracker in self._trackers]
            if any(relevance_flags) and self._event_cost_s < _MAX_EVENT_COST_S:
                wake()

        def add_watch(directory: str, root: str) -> bool:
            return bool(self._events and self._events.watch(directory, root=root))

        self._trackers = [
            RootTracker(self.ctx, tracker.root, add_watch) for tracker in self._trackers
        ]
        self._is_daemon, self._scan_budget_s = True, _FIRST_SCAN_BUDGET_S
        if self.ctx.config.watches:
            self._mount_table = MountTable()
        with suppress(OSError):  # without events, full scans run more often
            self._events = DirectoryWatcher(on_change)

    def run_check(self) -> CheckReport:
        try:
            try:
                return self._check_roots(self._open_baseline(write=not self.ctx.read_only))
            except CorruptBaselineError:
                if self.ctx.read_only:
                    raise
                self._close_baseline()
                move_corrupt_baseline(self.ctx.home.private_dir)
                return self._check_roots(self._open_baseline(write=True))
            except StoreError:
                self._close_baseline()  # the disk is full or read-only, but a copy still works
                return self._check_roots(self._open_baseline(write=False))
        except BaseException:
            self._close_baseline()
            raise

    def get_interval_s(self) -> float:
        can_fast_poll = (
            self._baseline
            and self._baseline.is_persistent
            and self._event_cost_s < _MAX_EVENT_COST_S
        )
        if any(
            tracker.is_scanning or (can_fast_poll and tracker.has_events)
            for tracker in self._trackers
        ):
            return _MIN_INTERVAL_S
        now = self.ctx.now().wall
        delays_s = (
            tracker.next_due_at - now
            for tracker in self._trackers
            if tracker.next_due_at and not tracker.is_deferred
        )
        default_interval_s = super().get_interval_s()
        return max(_MIN_INTERVAL_S, min([default_interval_s, *delays_s]))

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None
        if self._mount_table:
            self._mount_table.close()
            self._mount_table = None
        self._close_baseline()

    def is_idle(self) -> bool:
        """All is as it should be, and an event will tell of any change but a new mount."""
        return (
            bool(self._baseline and self._baseline.is_persistent)
            and self._event_cost_s < _MAX_EVENT_COST_S
            and all(item.receives_all_events and not item.is_deferred for item in self._trackers)
            and not any(item.finding or item.is_pending for item in self._root_statuses.values())
        )

    def _open_baseline(self, *, write: bool) -> BaselineDatabase:
        if self._baseline and (self._baseline.is_current() or time.monotonic() < self._reopen_at):
            return self._baseline
        self._close_baseline()
        self._baseline = database = BaselineDatabase(self.ctx.home.private_dir, write=write)
        self._reopen_at = time.monotonic() + MINUTE if self._is_daemon and not write else 0.0
        if write:
            for unwatched_path in set(database.list_root_paths()) - {
                tracker.root.subject for tracker in self._trackers
            }:
                roots.delete_root_state(self.ctx, Path(unwatched_path))
        return database

    def _close_baseline(self) -> None:
        for tracker in self._trackers:
            tracker.close()
        if self._baseline:
            self._baseline.close()
        self._baseline = self._data_version = None
        self._root_statuses.clear()

    def _check_roots(self, database: BaselineDatabase) -> CheckReport:
        started_at, packages_ns = time.monotonic(), packages.get_database_mtime_ns()
        self._event_cost_s = max(
            0.0,
            self._event_cost_s
            - (started_at - self._event_cost_updated_at) * _EVENT_COST_DECAY_RATE,
        )
        self._event_cost_updated_at = started_at
        if self._mount_table and (mount_list := self._mount_table.get_mounts()) is not self._mounts:
            self._mounts = mount_list
            for tracker in self._trackers:
                tracker.handle_mount_table(mount_list)
        data_version = database.get_data_version()  # changed by `accept`, a restore or a cycle
        was_modified_externally = data_version != self._data_version
        self._data_version = data_version
        active_trackers = [
            item
            for item in self._trackers
            if not item.is_idle(packages_ns) or was_modified_externally
        ]
        is_scanning = any(item.is_scanning or item.is_outdated for item in active_trackers)
        for tracker in active_trackers:
            if database.is_persistent or roots.find_initialized_baseline(database, tracker.root):
                tracker.advance(database, started_at + self._scan_budget_s)
            previous_status = self._root_statuses.get(tracker.root.subject)
            if not (
                previous_status
                and previous_status.finding
                and tracker.is_scanning
                and started_at < previous_status.valid_until
            ):
                self._root_statuses[tracker.root.subject] = self._get_root_status(database, tracker)
        self._scan_budget_s = (
            _INCREMENTAL_SCAN_BUDGET_S if self._is_daemon else _ONE_SHOT_SCAN_BUDGET_S
        )
        if not is_scanning:
            self._event_cost_s = min(
                self._event_cost_s + time.monotonic() - started_at, _MAX_EVENT_COST_S * 1.1
            )
        findings = [item.finding for item in self._root_statuses.values() if item.finding]
        root_details = [item.details for item in self._root_statuses.values() if item.details]
        return CheckReport(
            self.name,
            _format_summary(root_details, findings, self._trackers),
            tuple(findings),
            pending=tuple(
                subject for subject, item in self._root_statuses.items() if item.is_pending
            ),
            details={"watched": root_details},
            changes=tuple(
                change for item in self._trackers for change in item.change_buffer.drain()
            ),
        )

    def _get_root_status(self, database: BaselineDatabase, tracker: RootTracker) -> _RootStatus:
        root, root_baseline = tracker.root, roots.find_root_baseline(database, tracker.root)
        if not root_baseline or not (
            database.is_persistent or root_baseline.metadata.is_initialized
        ):
            return _RootStatus(self._create_missing_baseline_finding(root))
        started_at = time.monotonic()
        finding = findings.build_finding(root, root_baseline)
        valid_until = started_at + (time.monotonic() - started_at) * _CACHE_DURATION_FACTOR
        if not finding and tracker.is_outdated and not self._is_daemon:
            reason = "the scan exceeded the time limit of one check run"
            advice = "the next cycle continues the scan; `autoops run` has no such limit"
            finding = Finding.create_unknown(self.name, root.subject, reason, advice)
        grace_deadline = self.ctx.now().wall + TEMPORARY_FILE_GRACE_S
        is_inconclusive = tracker.is_outdated or (
            tracker.next_due_at is not None and tracker.next_due_at <= grace_deadline
        )
        root_exists = bool(root_baseline.get_observed_state(""))
        root_details = {"path": root.subject, "files": tracker.file_count, "exists": root_exists}
        return _RootStatus(finding, is_inconclusive and not finding, root_details, valid_until)

    def _create_missing_baseline_finding(self, root: WatchRoot) -> Finding | None:
        if roots.had_baseline(self.ctx, root):
            reason = "its baseline was deleted"
        elif root.is_configured:
            reason = "it has no baseline yet"
        else:
            return None
        advice = f"create a baseline with: {findings.format_accept_command(root)}"
        return Finding.create_unknown(self.name, root.subject, reason, advice)


def _format_summary(
    root_details: list[Evidence], findings: list[Finding], trackers: list[RootTracker]
) -> str:
    if findings:
        return findings[0].summary
    if any(tracker.is_deferred for tracker in trackers):
        return "waiting for a package manager, or an action of autoops, to finish"
    if not root_details:
        return "nothing is watched yet"
    file_count = sum(details["files"] for details in root_details)
    return f"{format_count(file_count, 'file')} unchanged" + "".join(
        f"; {details['path']} does not exist" for details in root_details if not details["exists"]
    )
