"""Compares CPU, memory, swap and load with their thresholds."""

import os
import time
from collections import deque

from autoops.base.report_builder import ReportBuilder
from autoops.base.thresholds import ThresholdTracker
from autoops.codec import to_builtins
from autoops.config.base import ThresholdLevels
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.resources import CpuTimes, MemoryUsage, ResourceReader
from autoops.model import Evidence, Finding, Status
from autoops.tools.health.cause_analysis import CauseAnalyzer, FindingCause
from autoops.units import Duration, Percent, Size, format_count
lazy from autoops.host import processes

_SAMPLE_DURATION_S, _EXTENDED_SAMPLE_DURATION_S = 0.2, 0.8
_MIN_WINDOW_S, _MAX_WINDOW_S = 0.5, 10.0


class CpuUsageWindow:
    """Averages CPU usage over `window_s`, so that an idle second does not reset `for`."""

    def __init__(self, core_count: int, window_s: float) -> None:
        self._min_window_s, self._window_s = core_count * _MIN_WINDOW_S, core_count * window_s
        self._samples: deque[CpuTimes] = deque()

    def add_sample(self, sample: CpuTimes) -> float | None:
        """Return the busy percentage, or None while the window is too short, as after a reset."""
        samples = self._samples
        if samples and (sample.busy_s < samples[-1].busy_s or sample.total_s < samples[-1].total_s):
            samples.clear()
        samples.append(sample)
        while len(samples) > 2 and sample.total_s - samples[1].total_s >= self._window_s:
            samples.popleft()
        span_s = sample.total_s - samples[0].total_s
        return (
            _compute_busy_percent(sample.busy_s - samples[0].busy_s, span_s)
            if span_s >= self._min_window_s
            else None
        )


class CpuMemoryMonitor:
    def __init__(
        self, ctx: Context, thresholds: ThresholdTracker, cause_analyzer: CauseAnalyzer
    ) -> None:
        self._ctx, self._thresholds, self._cause_analyzer = ctx, thresholds, cause_analyzer
        self._levels = ctx.config.thresholds
        self._resources = ResourceReader()
        window_s = min(max(self._levels.cpu.hold / 10, _MIN_WINDOW_S), _MAX_WINDOW_S)
        self._cpu_window = CpuUsageWindow(self._resources.core_count, window_s)

    def run_check(self, builder: ReportBuilder) -> None:
        for subjects, check_resource in (
            (("cpu",), self._check_cpu),
            (("memory", "swap"), self._check_memory),
            (("load",), self._check_load),
        ):
            try:
                check_resource(builder)
            except (HostError, OSError, ValueError) as error:
                for subject in subjects:
                    builder.add_unknown(subject, error)

    def close(self) -> None:
        self._resources.close()

    def _check_cpu(self, builder: ReportBuilder) -> None:
        percent = (
            self._cpu_window.add_sample(self._resources.read_cpu_times())
            if builder.wake
            else self._sample_cpu_percent()
        )
        if percent is None:
            builder.pending.append("cpu")
            return
        builder.summary_parts.append(f"CPU {percent:.0f}%")
        self._evaluate_threshold(builder, "cpu", percent, f"The CPU is {percent:.0f}% busy", {})

    def _sample_cpu_percent(self) -> float | None:
        """Measure CPU usage without this process, which is busy starting. Sample longer if high."""
        start_times, own_cpu_s = self._resources.read_cpu_times(), time.process_time()
        for duration_s in (_SAMPLE_DURATION_S, _EXTENDED_SAMPLE_DURATION_S):
            self._ctx.clock.sleep(duration_s)
            end_times = self._resources.read_cpu_times()
            if end_times.total_s <= start_times.total_s or end_times.busy_s < start_times.busy_s:
                return None
            other_cpu_s = end_times.busy_s - start_times.busy_s - (time.process_time() - own_cpu_s)
            percent = _compute_busy_percent(other_cpu_s, end_times.total_s - start_times.total_s)
            if percent < min(self._levels.cpu.warning, self._levels.cpu.critical) / 2:
                break
        return percent

    def _check_memory(self, builder: ReportBuilder) -> None:
        memory, swap = self._resources.read_memory_and_swap()
        scope = "" if memory.scope == "host" else f" in {memory.scope}"
        builder.summary_parts.append(f"memory {memory.percent:.0f}%{scope}")
        builder.details["memory_scope"] = memory.scope
        self._evaluate_memory_usage(builder, "memory", f"Memory{scope}", memory)
        if swap.total_bytes:
            self._evaluate_memory_usage(builder, "swap", "Swap", swap)

    def _evaluate_memory_usage(
        self, builder: ReportBuilder, subject: str, title: str, usage: MemoryUsage
    ) -> None:
        usage_text = f"{Size(usage.used_bytes)} of {Size(usage.total_bytes)}"
        summary = f"{title} is {usage.percent:.0f}% used ({usage_text})"
        self._evaluate_threshold(builder, subject, usage.percent, summary, to_builtins(usage))

    def _check_load(self, builder: ReportBuilder) -> None:
        if (load := self._resources.read_load_average()) is None:
            return
        core_count = self._resources.core_count
        summary = f"The load is {load:.1f} on {format_count(core_count, 'core')}"
        self._evaluate_threshold(builder, "load", 100 * load / core_count, summary, {"load": load})

    def _evaluate_threshold(
        self, builder: ReportBuilder, subject: str, percent: float, summary: str, evidence: Evidence
    ) -> None:
        levels: ThresholdLevels = getattr(self._levels, subject)
        series = f"{subject}_percent"
        builder.samples[series] = builder.details[series] = round(percent, 1)
        severity = self._thresholds.evaluate(subject, percent, levels, builder.now)
        if severity is Status.OK:
            if self._thresholds.is_pending(subject):
                builder.pending.append(subject)
            return
        level = levels.critical if severity is Status.CRITICAL else levels.warning
        advice = f"If this is normal here, raise thresholds.{subject}: it is {Percent(level)}"
        advice += f" for {Duration(levels.hold)}." if levels.hold else "."
        if levels.hold and self._thresholds.ignores_min_duration:
            summary += " right now"
            advice = (
                "This is one reading, and may be a short spike. `autoops run` alerts only"
                f" after {Duration(levels.hold)} at {Percent(level)} or more."
            )
        finding = Finding(
            builder.check,
            subject,
            f"{subject}_high",
            severity,
            summary,
            {"percent": round(percent, 1), "level": float(level), **evidence},
            advice=advice,
            stable_duration_s=levels.hold / 10,
        )
        self._cause_analyzer.add_finding(
            finding, lambda _: _find_top_consumers(subject, is_daemon=bool(builder.wake))
        )


def _compute_busy_percent(busy_s: float, total_s: float) -> float:
    return min(100.0, max(0.0, 100 * busy_s / total_s))


def _find_top_consumers(subject: str, *, is_daemon: bool) -> FindingCause:
    if subject in ("cpu", "load"):
        # A command uses much CPU while it starts, so do not report it as the cause.
        top_processes = [
            (p, cpu_percent)
            for p, cpu_percent in processes.list_top_cpu()
            if is_daemon or p.pid != os.getpid()
        ]
        rows = [
            to_builtins(process) | {"cpu_percent": round(cpu_percent, 1)}
            for process, cpu_percent in top_processes
        ]
        clauses = [
            f"{process} uses {cpu_percent:.0f}% of a core" for process, cpu_percent in top_processes
        ]
    else:
        top_processes = (
            processes.list_top_memory() if subject == "memory" else processes.list_top_swap()
        )
        rows = [
            to_builtins(process) | {"memory_bytes": int(size_bytes)}
            for process, size_bytes in top_processes
        ]
        clauses = [f"{process} holds {Size(size_bytes)}" for process, size_bytes in top_processes]
    # The summary is also the alert's title, so the other processes appear only in the evidence.
    clauses = clauses[:1]
    if runner_up_count := sum(amount >= top_processes[0][1] / 2 for _, amount in top_processes[1:]):
        clauses.append(f"and {runner_up_count} more with at least half as much")
    evidence: Evidence = {"processes": rows}
    if subject == "load" and (blocked := processes.list_blocked()):
        evidence["blocked"] = to_builtins(blocked)
        clauses.insert(0, f"{blocked[0]} waits for a disk")
    return FindingCause(", ".join(clauses), evidence)
