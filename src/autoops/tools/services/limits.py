"""Compares all processes of a running service with its memory and CPU limits."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from autoops.base.background import BackgroundTask, NotifyingBackgroundTask
from autoops.base.thresholds import HYSTERESIS_RATIO, ThresholdTracker
from autoops.config.base import ThresholdLevels
from autoops.host import process_tree
from autoops.host.services import ServiceState
from autoops.model import FrozenStruct, Instant, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.evaluation import (
    HEALTHY,
    PENDING,
    ServiceEvaluation,
    create_failure,
    create_unknown_evaluation,
)
from autoops.units import MINUTE, Duration, Percent, Size

_MIN_SAMPLE_INTERVAL_S = 0.25
_MAX_SAMPLE_INTERVAL_S = 5.0
_MAX_REPORTED_PROCESSES = 5
_MEASUREMENT_TIMEOUT = Duration(20)
"""Reading the memory use of a process blocks while the process is stuck in the kernel."""


class UsageSample(FrozenStruct, frozen=True):
    sampled_at_s: float
    usage: list[process_tree.ProcessUsage]


class ResourceLimitMonitor:
    def __init__(
        self,
        backend: ServiceBackend,
        state: ServiceState,
        thresholds: ThresholdTracker,
        on_done: Callable[[bool], None],
    ) -> None:
        self.task: BackgroundTask[tuple[UsageSample, UsageSample]] | None = None
        self.due_s = 0.0
        self.evaluation = PENDING
        self._service, self._thresholds, self._on_done = backend.service, thresholds, on_done
        self._backend, self._state = backend, state
        self._last_sample: UsageSample | None = None

    def update(self, now: Instant, *, may_start_task: bool) -> None:
        if self.task and self.task.is_done():
            task, self.task = self.task, None
            interval_s = min(
                max(self._service.limit_for / 4, _MIN_SAMPLE_INTERVAL_S), _MAX_SAMPLE_INTERVAL_S
            )
            self.due_s = now.uptime_s + interval_s
            previous_sample, self._last_sample = task.get_result()
            memory = self._evaluate_memory(self._last_sample, now)
            cpu = self._evaluate_cpu(previous_sample, self._last_sample, now)
            self.evaluation = memory if memory.finding else cpu
            if self._service.is_containerized and not self._last_sample.usage:
                reason = "its limits cannot be measured, since its processes are not on this host"
                self.evaluation = create_unknown_evaluation(self._service, reason)
        if now.uptime_s < self.due_s:
            return
        if self.task:
            reason = f"its processes could not be measured in {_MEASUREMENT_TIMEOUT}"
            self.evaluation, self.due_s = (
                create_unknown_evaluation(self._service, reason),
                float("inf"),
            )
        elif may_start_task:
            self.due_s = now.uptime_s + _MEASUREMENT_TIMEOUT
            self.task = NotifyingBackgroundTask(
                self._measure_usage, self._on_done, lambda _: self._service.limit_for < MINUTE
            )

    def _measure_usage(self) -> tuple[UsageSample, UsageSample]:
        previous_sample = self._last_sample
        if not previous_sample and self._service.max_cpu:
            previous_sample = self._take_sample()
            time.sleep(_MIN_SAMPLE_INTERVAL_S)
        latest_sample = self._take_sample()
        return previous_sample or latest_sample, latest_sample

    def _take_sample(self) -> UsageSample:
        pids, limit = self._backend.list_pids(self._state), self._service.max_memory
        usage, sampled_at_s = process_tree.measure_usage(pids), time.monotonic()
        if (
            limit
            and len(usage) > 1
            and sum(u.memory_bytes for u in usage) >= limit * HYSTERESIS_RATIO
        ):
            usage, sampled_at_s = process_tree.measure_usage(pids, exact=True), time.monotonic()
        return UsageSample(sampled_at_s, usage)

    def _evaluate_memory(self, sample: UsageSample, now: Instant) -> ServiceEvaluation:
        limit, total_bytes = self._service.max_memory, sum(u.memory_bytes for u in sample.usage)
        if not limit or not self._is_over_limit("memory", total_bytes / limit, now):
            return HEALTHY
        usage_by_pid = {usage.pid: usage.memory_bytes for usage in sample.usage}
        description = f"uses {Size(total_bytes)} of memory, over its limit of {limit}"
        return self._create_failure("memory_limit", description, sample, usage_by_pid)

    def _evaluate_cpu(
        self, previous_sample: UsageSample, latest_sample: UsageSample, now: Instant
    ) -> ServiceEvaluation:
        if not (limit := self._service.max_cpu):
            return HEALTHY
        scale = 100 / (latest_sample.sampled_at_s - previous_sample.sampled_at_s)
        previous_cpu_s = {usage.pid: usage.cpu_s for usage in previous_sample.usage}
        # A child that ends hands all its time to its parent, so only the totals can be compared.
        total_percent = (
            max(0, sum(usage.cpu_s for usage in latest_sample.usage) - sum(previous_cpu_s.values()))
            * scale
        )
        if not self._is_over_limit("cpu", total_percent / limit, now):
            return HEALTHY
        usage_by_pid = {
            u.pid: round((u.cpu_s - previous_cpu_s.get(u.pid, 0)) * scale, 1)
            for u in latest_sample.usage
        }
        description = (
            f"uses {Percent(round(total_percent))} of a CPU core, over its limit of {limit}"
        )
        return self._create_failure("cpu_limit", description, latest_sample, usage_by_pid)

    def _is_over_limit(self, resource: str, usage_ratio: float, now: Instant) -> bool:
        levels = ThresholdLevels(Percent(100), Percent(100), self._service.limit_for)
        threshold_key = f"{resource}:{self._service.name}:{self._state.run_id}"
        return (
            self._thresholds.evaluate(threshold_key, 100 * usage_ratio, levels, now)
            is not Status.OK
        )

    def _create_failure(
        self,
        kind: str,
        description: str,
        sample: UsageSample,
        usage_by_pid: dict[int, int] | dict[int, float],
    ) -> ServiceEvaluation:
        """Return a failure that names the processes with the highest values in `usage_by_pid`."""
        key = "cpu_percent" if kind == "cpu_limit" else "memory_bytes"
        ranked = sorted(sample.usage, key=lambda usage: usage_by_pid[usage.pid], reverse=True)
        processes = [
            {"pid": usage.pid, "name": usage.name, key: usage_by_pid[usage.pid]}
            for usage in ranked[:_MAX_REPORTED_PROCESSES]
        ]
        description += f", mostly in {ranked[0].name} (pid {ranked[0].pid})"
        state = replace(self._state, container=self._backend.find_container_name(ranked[0].pid))
        return create_failure(
            self._service, state, kind, description, ServiceEvidence(processes=processes)
        )
