"""The log source that reads the output of the configured containers through the engine's API."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct

from autoops.base.background import BackgroundTask
from autoops.config.logs import LogConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.directory_events import DirectoryWatcher
from autoops.model import Instant
from autoops.tools.logs.container_reader import ContainerLogCursor
from autoops.tools.logs.container_scanner import ContainerLogScanner, ScanResult
from autoops.tools.logs.event_filter import format_event
from autoops.tools.logs.match_window import CONTAINER_SUBJECT_PREFIX, MatchWindow
from autoops.tools.logs.source import LogSource, ReadOptions

_STEP_DURATION_S, _MAX_STEP_MATCH_COUNT = 0.5, 1000
_MIN_EVENT_INTERVAL_S, _MAX_EVENT_INTERVAL_S = 1.0, 15.0
_EVENT_INTERVAL_PER_SCAN_S = 50
"""Busy logs are scanned less often, so that the scans take at most 2% of the time."""


class _ContainerSourceState(Struct):
    start_times_ns: dict[str, int] = {}
    """When autoops began to read each service."""
    cursors: dict[str, ContainerLogCursor] = {}
    match_windows: dict[str, MatchWindow] = {}


@dataclass
class _ScanStep:
    results: list[ScanResult] = field(default_factory=list)
    is_last: bool = False
    error_message: str = ""


class ContainerLogSource(LogSource):
    """Has one subject for each service. The daemon scans in a thread, as the engine may hang."""

    def __init__(self, ctx: Context, table: LogConfig, store_key: str) -> None:
        super().__init__(ctx, table, store_key)
        self._state = (
            ctx.store.key_value.get(store_key, _ContainerSourceState) or _ContainerSourceState()
        )
        self.match_windows = self._state.match_windows
        self._scanner = ContainerLogScanner(ctx.config, table)
        self._subjects = {s.name: CONTAINER_SUBJECT_PREFIX + s.name for s in self._scanner.services}
        for subject in self.match_windows.keys() - self._subjects.values():
            del self.match_windows[subject]
        self._scan: Iterator[ScanResult] | None = None
        self._scan_started_at = self._scan_duration_s = 0.0
        self._task: BackgroundTask[_ScanStep] | None = None
        self._wake: Callable[[], None] | None = None
        self._is_scan_due = False
        self._read_errors: dict[str, str] = {}
        self._watcher: DirectoryWatcher | None = None
        self._watched_files: set[str] = set()
        self._stop_event = threading.Event()
        self._update_rows("")

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def close(self) -> None:
        self._stop_event.set()
        if self._watcher:
            self._watcher.close()

    def read_all(self, options: ReadOptions) -> None:
        self._is_scan_due = True
        self.resume_reading(options)

    def resume_reading(self, options: ReadOptions) -> None:
        """Apply the step that has completed, and start the next one if any is due."""
        if self._task:
            if not self._task.is_done():
                return
            task, self._task = self._task, None
            self._apply_step(task.get_result(), options.now)
        if self._is_scan_due and not self._scan:
            self._is_scan_due, self._scan_started_at = False, time.monotonic()
            self._scan = self._scanner.scan_logs(self._state.cursors, self._state.start_times_ns)
        if self._wake:
            if scan := self._scan:
                self._task = BackgroundTask(lambda: _run_step(scan), self._wake)
            return
        while self._scan and not options.is_expired:
            self._apply_step(_run_step(self._scan), options.now)
        self.backlog_subjects = set(self._subjects.values() if self._scan else ())

    def has_healthcheck(self, subject: str) -> bool:
        return any(
            container.has_healthcheck and self._subjects[container.service_name] == subject
            for container in self._scanner.inventory.containers
        )

    def _get_state(self) -> object:
        return self._state

    def _apply_step(self, step: _ScanStep, now: Instant) -> None:
        for result in step.results:
            container, matches = result.container, result.matches
            lines, times = list(map(format_event, matches)), [event.time for event in matches]
            subject = self._subjects[container.service_name]
            self._record_matches(subject, lines, now, times, [container.service_name])
            self.has_unsaved_changes |= container.id not in self._state.cursors
            self.has_unsaved_progress |= result.cursor != self._state.cursors.get(container.id)
            self._state.cursors[container.id] = result.cursor
            self._read_errors.pop(container.id, None)
            if result.error_message:
                self._read_errors[container.id] = result.error_message
        if step.is_last:
            self._scan, self._scan_duration_s = None, time.monotonic() - self._scan_started_at
            if not step.error_message:
                self._complete_scan()
            self._update_rows(step.error_message)

    def _complete_scan(self) -> None:
        state, containers = self._state, self._scanner.inventory.containers
        if state.start_times_ns.keys() != self._subjects.keys():
            state.start_times_ns = {
                name: state.start_times_ns.get(name) or time.time_ns() for name in self._subjects
            }
            self.has_unsaved_changes = True
        for container_id in state.cursors.keys() - {container.id for container in containers}:
            del state.cursors[container_id]
            self._read_errors.pop(container_id, None)
        log_files = {container.log_file for container in containers} - {""}
        if self._wake and (new_files := log_files - self._watched_files):
            with suppress(OSError):  # polling still finds every line
                self._watcher = self._watcher or DirectoryWatcher(self._on_file_events)
                for path in new_files:
                    self._watcher.watch(os.path.dirname(path))
            self._is_scan_due = True  # a line may have been written before the watch
        self._watched_files = log_files

    def _update_rows(self, engine_error_message: str) -> None:
        """Describe each subject. The `services` check reports an unavailable engine."""
        self.error_findings = {}
        self.detail_rows = {name: {"path": name, "matches": 0} for name in self._subjects.values()}
        for container in self._scanner.inventory.containers:
            subject = self._subjects[container.service_name]
            if error_message := self._read_errors.get(container.id):
                reason = f"cannot read the log of {container.name}: {error_message}"
                self.detail_rows[subject]["not_checked"] = reason
                if container.is_log_expected and not engine_error_message:
                    self._record_unknown(subject, reason, f"Run: docker logs {container.name}")
        for row in self.detail_rows.values() if engine_error_message else ():
            row["not_checked"] = engine_error_message

    def _on_file_events(self, paths: set[str] | None) -> None:
        if self._wake and (paths is None or not paths.isdisjoint(self._watched_files)):
            self._is_scan_due = True
            self._wake()
            interval_s = self._scan_duration_s * _EVENT_INTERVAL_PER_SCAN_S
            self._stop_event.wait(
                min(max(interval_s, _MIN_EVENT_INTERVAL_S), _MAX_EVENT_INTERVAL_S)
            )


def _run_step(scan: Iterator[ScanResult]) -> _ScanStep:
    """Advance `scan` for a bounded time and number of matches."""
    step, match_count, deadline = _ScanStep(), 0, time.monotonic() + _STEP_DURATION_S
    try:
        for result in scan:
            step.results.append(result)
            match_count += len(result.matches)
            if match_count >= _MAX_STEP_MATCH_COUNT or time.monotonic() >= deadline:
                return step
    except HostError as error:
        step.error_message = str(error)
    step.is_last = True
    return step
