"""Checks CPU, memory, swap, load, disk space and inodes, reboots and OOM kills."""

from collections.abc import Callable

from autoops.base.check import Check
from autoops.base.report_builder import ReportBuilder
from autoops.base.thresholds import ThresholdTracker
from autoops.context import Context
from autoops.model import CheckReport
from autoops.tools.health import cause_analysis, cpu_memory, filesystems, system_events


class HealthCheck(Check):
    name = "health"
    config_fields = ("thresholds", "disks", "containers")

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._wake: Callable[[], None] | None = None
        self._thresholds = ThresholdTracker(ctx, self.name)
        self._cause_analyzer = cause_analysis.CauseAnalyzer()
        self._cpu_memory = cpu_memory.CpuMemoryMonitor(ctx, self._thresholds, self._cause_analyzer)
        self._filesystems = filesystems.FilesystemMonitor(
            ctx, self._thresholds, self._cause_analyzer
        )
        self._events = system_events.SystemEventMonitor(ctx)

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def run_check(self) -> CheckReport:
        builder = ReportBuilder(self.name, self.ctx.now(), self._wake)
        self._cpu_memory.run_check(builder)
        self._filesystems.run_check(builder)
        self._cause_analyzer.report_findings(builder)
        self._thresholds.save(builder.now)
        return self._events.extend_report(builder.build(), is_daemon=bool(self._wake))

    def invalidate_cache(self, subject: str) -> None:
        self._cause_analyzer.invalidate_cache(subject)
        self._filesystems.invalidate_cache(subject)

    def close(self) -> None:
        self._cpu_memory.close()
        self._filesystems.close()
        self._events.close()
