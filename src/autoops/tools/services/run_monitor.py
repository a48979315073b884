"""Evaluates one run of a service by its processes, probe, limits and configuration."""

from collections.abc import Callable

from msgspec.structs import replace

from autoops.base.thresholds import ThresholdTracker
from autoops.host.services import ServiceState
from autoops.host.types.services import HealthStatus
from autoops.model import Finding, Instant, Status
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.evaluation import (
    HEALTHY,
    PENDING,
    ServiceEvaluation,
    create_failure,
    create_unknown_evaluation,
)
from autoops.tools.services.history import ServiceHistory
from autoops.tools.services.liveness import LivenessMonitor
lazy from autoops.tools.services.config_recorder import (
    ConfigRecorder,
    evaluate_interrupted_rollback,
)
lazy from autoops.tools.services.limits import ResourceLimitMonitor
lazy from autoops.tools.services.probe_evaluator import ProbeMonitor


class RunMonitor:
    def __init__(
        self,
        backend: ServiceBackend,
        thresholds: ThresholdTracker,
        on_task_done: Callable[[bool], None],
    ) -> None:
        self.evaluation = PENDING
        self.probe_monitor: ProbeMonitor | None = None
        self._backend, self._service, self._ctx = backend, backend.service, backend.ctx
        self._thresholds, self._on_task_done = thresholds, on_task_done
        self._liveness_monitor = LivenessMonitor(backend)
        self._limit_monitor: ResourceLimitMonitor | None = None
        self._config_recorder: ConfigRecorder | None = None
        self._is_healthcheck_failing = self._was_in_start_period = False

    @property
    def components(
        self,
    ) -> list[ProbeMonitor | ResourceLimitMonitor | ConfigRecorder | LivenessMonitor]:
        return [
            component
            for component in (
                self.probe_monitor,
                self._limit_monitor,
                self._config_recorder,
                self._liveness_monitor,
            )
            if component
        ]

    def update(
        self, state: ServiceState, history: ServiceHistory, now: Instant, *, may_start_task: bool
    ) -> ServiceHistory:
        """Update `self.evaluation`. `may_start_task` allows starting a probe or a measurement."""
        service = self._service
        history = self._liveness_monitor.update(state, history, now)
        evaluations = [self._liveness_monitor.evaluation]
        self._is_healthcheck_failing = state.health is HealthStatus.FAILING
        if self._is_healthcheck_failing:
            evaluations.append(create_failure(service, state, "hung", state.cause))
        elif state.health is HealthStatus.UNCONFIRMED:
            evaluations.append(PENDING)
        if self._was_in_start_period and not state.is_in_start_period:
            self.probe_monitor = None  # its last result may precede the end of the start
        self._was_in_start_period = state.is_in_start_period
        if service.has_probe:
            self.probe_monitor = probe_monitor = self.probe_monitor or ProbeMonitor(
                service, self._on_task_done
            )
            history = probe_monitor.update(history, now, may_start_task=may_start_task)
            if state.is_in_start_period and not history.has_passed_probe:
                history = replace(history, failure_streak=None)
            if (
                (freeze_finding := evaluations[0].finding)
                and history.freeze
                and probe_monitor.has_application_response
            ):
                evaluations[0] = _evaluate_partial_freeze(
                    freeze_finding, state, history.freeze.started_at, probe_monitor
                )
            evaluations.append(
                probe_monitor.evaluate(state, history, now, is_single_run=self._ctx.read_only)
            )
        if service.max_memory or service.max_cpu:
            self._limit_monitor = self._limit_monitor or ResourceLimitMonitor(
                self._backend, state, self._thresholds, self._on_task_done
            )
            self._limit_monitor.update(now, may_start_task=may_start_task)
            evaluations.append(self._limit_monitor.evaluation)
        self.evaluation = max(evaluations, key=_get_priority)
        if service.config:
            is_healthy = all(
                evaluation == HEALTHY or evaluation.kind == "cert_expiring"
                for evaluation in evaluations
            )
            self._record_config(state, now, is_healthy=is_healthy)
        return history

    def list_observations(
        self, history: ServiceHistory, now: Instant
    ) -> list[tuple[Instant, bool]]:
        """Return the latest `(instant, is_available)` pairs."""
        probe_monitor = self.probe_monitor
        if self._is_healthcheck_failing:
            return [(now, False)]
        if self._liveness_monitor.evaluation != HEALTHY and not (
            probe_monitor and probe_monitor.has_application_response
        ):
            return [(now, False)]
        if not self._service.has_probe:
            return [(now, True)]
        return probe_monitor.list_observations(history) if probe_monitor else []

    def _record_config(self, state: ServiceState, now: Instant, *, is_healthy: bool) -> None:
        if interruption := evaluate_interrupted_rollback(self._ctx, self._service, state):
            self.evaluation = self.evaluation if self.evaluation.finding else interruption
            return
        if not self._config_recorder or self._config_recorder.loaded_at != state.loaded_at:
            self._config_recorder = ConfigRecorder(
                self._ctx, self._service, state, self._on_task_done
            )
        self._config_recorder.update(now, is_healthy=is_healthy)
        if self._config_recorder.error_message and self.evaluation == HEALTHY:
            self.evaluation = create_unknown_evaluation(
                self._service, self._config_recorder.error_message
            )


def _evaluate_partial_freeze(
    freeze_finding: Finding, state: ServiceState, frozen_at: Instant, probe_monitor: ProbeMonitor
) -> ServiceEvaluation:
    """Downgrade a freeze to a warning if a probe sent after it shows that workers still serve."""
    if probe_monitor.last_sent_at and probe_monitor.last_sent_at.seconds_since(frozen_at) < 0:
        probe_monitor.schedule_probe_now()
        return PENDING
    finding = replace(
        freeze_finding,
        kind="partly_frozen",
        severity=Status.WARNING,
        summary=f"{freeze_finding.summary}, but it still answers its probe",
        advice=f"Resume it with `kill -CONT {state.pid}`.",
        is_outage=False,
    )
    return ServiceEvaluation(finding)


def _get_priority(evaluation: ServiceEvaluation) -> int:
    """Rank failures that a restart can fix first, then outages, other findings, and pending."""
    if evaluation.kind in ("hung", "memory_limit", "cpu_limit"):
        return 4
    return 2 + evaluation.finding.is_outage if evaluation.finding else int(evaluation.is_pending)
