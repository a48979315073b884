"""The `logs` check: reads the sources that have changed, and reports bursts of matches."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from autoops.base.check import Check
from autoops.codec import escape_control_characters
from autoops.config.logs import LogConfig
from autoops.context import Context
from autoops.host import systemlog
from autoops.model import CheckReport, Finding, Instant, Status
from autoops.state import latest_reports
from autoops.tools.logs.file_source import FileLogSource
from autoops.tools.logs.read_scheduler import ReadScheduler
from autoops.tools.logs.source import LogSource, ReadOptions
from autoops.tools.logs.system_source import SystemLogSource, merge_system_tables
from autoops.units import MINUTE, Duration, format_count
lazy from autoops.tools.logs import outage_filter
lazy from autoops.tools.logs.container_source import ContainerLogSource
lazy from autoops.tools.services import output_log

POLL_INTERVAL_S = 15.0
"""How often to poll for changes that send no event, such as on a network filesystem."""
READ_TIMEOUT_S = 100.0
"""A command reads for this long, and leaves the rest of a backlog to the next cycle."""
_TIME_SLICE_S, _MIN_INTERVAL_S = 0.05, 0.02
_SAVE_CHANGES_DELAY_S, _SAVE_PROGRESS_DELAY_S = 1.0, 5 * MINUTE
_STORE_KEY_PREFIX = "logs:"


class LogsCheck(Check):
    name = "logs"
    config_fields = ("logs", "services", "jobs", "containers")
    timeout_s = READ_TIMEOUT_S + 20

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        system_log_tables = [
            table for table in ctx.config.logs if table.is_system(ctx.home.config_dir)
        ]
        file_tables = [
            table for table in ctx.config.logs if not table.is_system(ctx.home.config_dir)
        ]
        name_counts: Counter[object] = Counter()

        def create_store_key(name: object) -> str:
            name_counts[name] += 1
            return f"{_STORE_KEY_PREFIX}{name}" + (
                f"#{name_counts[name]}" if name_counts[name] > 1 else ""
            )

        self._file_sources = [
            FileLogSource(ctx, table, create_store_key(table.path)) for table in file_tables
        ]
        if paths := _list_command_outputs(ctx, file_tables):
            table = LogConfig(output_log.get_path(ctx.home, "*"))
            self._file_sources.append(
                FileLogSource(ctx, table, create_store_key("command services"), paths)
            )
        self._system_sources = [
            SystemLogSource(ctx, table, create_store_key(systemlog.LOG_NAME))
            for table in merge_system_tables(system_log_tables)
        ]
        self._container_sources = [
            ContainerLogSource(ctx, source.table, create_store_key("containers"))
            for source in self._system_sources
            if any(service.is_containerized for service in ctx.config.services)
        ]
        self._sources: list[LogSource] = [
            *self._file_sources,
            *self._system_sources,
            *self._container_sources,
        ]
        self._scheduler: ReadScheduler | None = None
        self._last_poll_at: Instant | None = None
        self._unsaved_since: dict[LogSource, Instant] = {}
        self._deferred_subjects: set[str] = set()
        self._interval_s = 0.0

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._scheduler = ReadScheduler(wake)
        for source in self._file_sources:
            source.update_watches = self._scheduler.update_watches
        for container_source in self._container_sources:
            container_source.subscribe(wake)

    def run_check(self) -> CheckReport:
        now = self.ctx.now()
        options = ReadOptions(
            now,
            time.monotonic() + (_TIME_SLICE_S if self._scheduler else READ_TIMEOUT_S),
            bool(self._scheduler),
        )
        is_first_run = self._last_poll_at is None
        if is_first_run:
            self._delete_unconfigured_state()
        for source in self._sources:
            source.expire_matches(now)
        self._read_sources(options)
        if is_first_run:
            self._backdate_backlog(now)
        self._deferred_subjects = {
            subject
            for source in self._sources
            for subject in list(source.match_windows)
            if self._should_defer_burst(source, subject, now)
        }
        report = self._build_report()
        self._save_sources(now, immediately=is_first_run or not self._scheduler)
        self._interval_s = min(self._list_wakeup_delays_s(now))
        return report

    def get_interval_s(self) -> float:
        return max(self._interval_s, _MIN_INTERVAL_S)

    def invalidate_cache(self, subject: str) -> None:  # noqa: ARG002
        self._last_poll_at = None

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.close()
        for container_source in self._container_sources:
            container_source.close()
        for source in self._sources:
            if source.has_unsaved_progress or source.has_unsaved_changes:
                source.save()

    def _delete_unconfigured_state(self) -> None:
        """Delete the state of unconfigured logs. If added again, a log is read from its end."""
        keys = {escape_control_characters(source.store_key) for source in self._sources}
        for name in self.ctx.store.key_value.get_by_prefix(_STORE_KEY_PREFIX, dict[str, Any]):
            if _STORE_KEY_PREFIX + name not in keys:
                self.ctx.store.key_value.delete(_STORE_KEY_PREFIX + name)

    def _read_sources(self, options: ReadOptions) -> None:
        changed_paths, has_system_log_changed, were_events_lost = (
            self._scheduler.drain_changes() if self._scheduler else ({}, True, True)
        )
        if (
            were_events_lost
            or not self._last_poll_at
            or options.now.seconds_since(self._last_poll_at) >= POLL_INTERVAL_S
        ):
            self._last_poll_at = options.now
            if self._scheduler:
                self._scheduler.watch_system_log(self._system_sources[0].table.channels)
            for source in self._sources:
                source.read_all(options)
            return
        assert self._scheduler
        for file_source, paths in changed_paths.items():
            file_source.read_changed(paths, options)
        for source in (
            *self._scheduler.unwatched_sources,
            *(self._system_sources if has_system_log_changed else ()),
        ):
            source.read_all(options)
        for source in self._sources:
            if source.backlog_subjects or source.missing_subjects:
                source.resume_reading(options)
        for source in self._container_sources:
            source.resume_reading(options)

    def _backdate_backlog(self, now: Instant) -> None:
        """Backdate the first run's lines without a timestamp to the time of the previous run."""
        buckets = (
            match_window.buckets[-1]
            for source in self._file_sources
            for match_window in source.match_windows.values()
        )
        if previous_report := latest_reports.read(self.ctx.store, self.name):
            for bucket in buckets:
                if bucket.first_at == now.wall:
                    bucket.first_at = min(bucket.first_at, float(previous_report.at.wall))

    def _should_defer_burst(self, source: LogSource, subject: str, now: Instant) -> bool:
        """Discard the errors that an outage explains, and return whether a new burst must wait."""
        ctx, match_window, limit = self.ctx, source.match_windows[subject], source.table.limit
        if not match_window.is_burst_active and match_window.match_count >= limit:
            if not match_window.limit_reached_at:
                match_window.writer_units = source.find_writer_units(subject)
            if ctx.config.services:
                outage_filter.discard_outage_errors(
                    ctx, subject, match_window, now, has_patterns=bool(source.table.match)
                )
                source.has_unsaved_progress = True
                if match_window.match_count >= limit:
                    return outage_filter.should_defer_burst(
                        ctx,
                        match_window,
                        now,
                        is_daemon=bool(self._scheduler),
                        has_healthcheck=source.has_healthcheck(subject),
                    )
        match_window.limit_reached_at = None
        if not match_window.buckets:
            del source.match_windows[subject]
        return False

    def _save_sources(self, now: Instant, *, immediately: bool) -> None:
        """Save the changed sources. The daemon delays this: a crash only makes it reread lines."""
        for source in self._sources:
            if source.has_unsaved_progress or source.has_unsaved_changes:
                elapsed_s = now.seconds_since(self._unsaved_since.setdefault(source, now))
                delay_s = (
                    _SAVE_CHANGES_DELAY_S if source.has_unsaved_changes else _SAVE_PROGRESS_DELAY_S
                )
                if immediately or elapsed_s >= delay_s:
                    source.save()
                    del self._unsaved_since[source]

    def _list_wakeup_delays_s(self, now: Instant) -> Iterator[float]:
        yield POLL_INTERVAL_S - now.seconds_since(self._last_poll_at or now)
        if not self._scheduler or self._scheduler.unwatched_sources or self._deferred_subjects:
            yield self.ctx.config.checks.interval
        for source in self._sources:
            if source.backlog_subjects:
                yield _MIN_INTERVAL_S
            if source.has_unsaved_changes or source.missing_subjects:
                yield _SAVE_CHANGES_DELAY_S
            for match_window in source.match_windows.values():
                yield source.table.window - now.seconds_since(match_window.buckets[0].started_at)

    def _build_report(self) -> CheckReport:
        rows: dict[str, dict[str, Any]] = {}
        findings: dict[str, Finding] = {}
        pending = set(self._deferred_subjects)
        for source in self._sources:
            rows |= source.detail_rows
        for source in self._sources:
            if source.error_findings or source.missing_subjects or source.backlog_subjects:
                pending |= source.missing_subjects | source.backlog_subjects
                for finding in (
                    *source.error_findings.values(),
                    *self._generate_backlog_findings(source),
                ):
                    findings.setdefault(finding.subject, finding)
                    row = rows.get(finding.subject, {"path": finding.subject, "matches": 0})
                    rows[finding.subject] = row | {"not_checked": finding.summary}
            for subject, match_window in source.match_windows.items():
                row = rows.get(subject, {"path": subject, "matches": 0})
                rows[subject] = row | {"matches": max(row["matches"], match_window.match_count)}
                if subject in self._deferred_subjects:
                    continue
                burst_finding = match_window.evaluate_burst(subject, source.table)
                if burst_finding and (
                    subject not in findings or findings[subject].severity is Status.UNKNOWN
                ):
                    findings[subject] = burst_finding
        return CheckReport(
            self.name,
            _format_summary(list(rows.values())),
            tuple(findings.values()),
            tuple(pending - findings.keys()),
            {"sources": list(rows.values())},
            is_provisional=bool(self._deferred_subjects),
        )

    def _generate_backlog_findings(self, source: LogSource) -> Iterator[Finding]:
        if not self._scheduler:
            reason = f"reading its backlog exceeded the timeout of {Duration(READ_TIMEOUT_S)}"
            for subject in source.backlog_subjects:
                yield Finding.create_unknown(
                    self.name, subject, reason, "The next cycle continues reading."
                )


def _list_command_outputs(ctx: Context, tables: list[LogConfig]) -> set[str]:
    """Return the output files of the `command` services that none of `tables` covers."""
    paths = (
        output_log.get_path(ctx.home, service.name)
        for service in ctx.config.services
        if service.command
    )
    patterns = [
        table.path
        for table in tables
        if table.path and table.path.is_relative_to(ctx.home.logs_dir)
    ]
    return {str(path) for path in paths if not any(map(path.full_match, patterns))}


def _format_summary(rows: list[dict[str, Any]]) -> str:
    unchecked_paths = [row["path"] for row in rows if "not_checked" in row]
    parts = []
    if checked_count := len(rows) - len(unchecked_paths):
        match_count = sum(row["matches"] for row in rows)
        parts.append(
            f"{format_count(match_count, 'recent match')} in {format_count(checked_count, 'log')}"
        )
    if unchecked_paths:
        unchecked_label = (
            unchecked_paths[0]
            if len(unchecked_paths) == 1
            else format_count(len(unchecked_paths), "log")
        )
        parts.append(f"{unchecked_label} not checked")
    return "; ".join(parts)
