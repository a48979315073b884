"""Tracks one service across check runs."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from autoops.base.thresholds import ThresholdTracker
from autoops.errors import HostError
from autoops.host import services
from autoops.host.services import TRANSITIONAL_PHASES, UP_PHASES, ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.model import ChangeRecord, Evidence, Instant, Target
from autoops.state.outages import OpenOutage
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import crash_loops, history, manual_stops, outage_rules
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.diagnosis import FailureDiagnosis
from autoops.tools.services.downtime import DowntimeRecorder
from autoops.tools.services.evaluation import (
    HEALTHY,
    PENDING,
    FailureSymptom,
    ServiceEvaluation,
    add_affected_containers,
    create_failure,
    create_unknown_evaluation,
)
from autoops.tools.services.run_monitor import RunMonitor
from autoops.units import Duration
lazy from autoops.host import packages
lazy from autoops.tools.services.probe_evaluator import ProbeMonitor

_FALLBACK_POLL_INTERVAL_S = 60.0
_DOWN_POLL_INTERVAL_S = 5.0
_BUSY_POLL_INTERVAL_S = 0.1
_ACTIVE_PHASES = (ServicePhase.RUNNING, *TRANSITIONAL_PHASES)


class ServiceTracker:
    """Evaluates one service. It queries the host only after an event or when a poll is due."""

    def __init__(
        self,
        backend: ServiceBackend,
        thresholds: ThresholdTracker,
        on_task_done: Callable[[bool], None],
        last_checked_at: Instant | None,
    ) -> None:
        """`last_checked_at` is when the check last ran, in any process."""
        self.backend, self.service, self._ctx = backend, backend.service, backend.ctx
        self.name = self.service.name
        self.state = ServiceState(ServicePhase.STARTING)
        self.evaluation = PENDING
        self.details: Evidence = {"name": self.name, "state": "unknown", "pid": None}
        self.changes: list[ChangeRecord] = []
        self.due_s = 0.0
        """The uptime at which the next update is due."""
        self._thresholds, self._on_task_done = thresholds, on_task_done
        self._created_at = self._phase_started_at = self._refreshed_at = self._ctx.now()
        self._poll_interval_s = 0.0
        self._saved_history = history.load(self._ctx, self.name)
        self.history = self._saved_history or history.ServiceHistory("", self._created_at)
        self._downtime = DowntimeRecorder(self._ctx, self.name, last_checked_at)
        self._monitor: RunMonitor | None = None
        self._crash_loop_evaluation: ServiceEvaluation | None = None
        self._diagnosis: FailureDiagnosis | None = None
        self.is_manually_stopped = self._is_action_running = False

    @property
    def outage(self) -> OpenOutage | None:
        return self._downtime.outage

    @property
    def is_suspect(self) -> bool:
        """Whether the service is down, or its latest probes failed."""
        return bool(self.outage or self.history.failure_streak)

    @property
    def symptom(self) -> FailureSymptom:
        """How the service fails. It is meaningful only during an outage."""
        if (
            not (probe_monitor := self._probe_monitor)
            or self.history.freeze
            or self._crash_loop_evaluation
        ):
            return FailureSymptom.NOT_RUNNING
        return probe_monitor.symptom

    @property
    def _probe_monitor(self) -> ProbeMonitor | None:
        return self._monitor.probe_monitor if self._monitor else None

    def update(
        self, *, has_changed: bool, has_change_events: bool, may_start_task: bool = True
    ) -> None:
        """Update `self.evaluation`, and query the service if `has_changed` or a poll is due.

        `has_change_events` means that an event will report the next change, so polls can be rare.
        `may_start_task` allows starting a probe or a measurement.
        """
        now = self._ctx.now()
        try:
            if has_changed or now.seconds_since(self._refreshed_at) >= self._poll_interval_s:
                self._refresh_state(now)
            self.evaluation = self._evaluate_service(now, may_start_task)
            self._poll_interval_s = self._get_poll_interval_s(has_change_events)
            state_label = "held" if self.is_manually_stopped else self.state.phase.value
        except HostError as error:
            self.evaluation, state_label = (
                create_unknown_evaluation(self.service, str(error)),
                "unknown",
            )
            self._refreshed_at, self._poll_interval_s = now, self._ctx.config.checks.interval
            self._monitor = self._diagnosis = None
        self.details = {"name": self.name, "state": state_label, "pid": self.state.pid}
        components = (
            self._monitor.components if self._monitor and not self._is_action_running else []
        )
        self.due_s = min(
            [
                self._refreshed_at.uptime_s + self._poll_interval_s,
                *(component.due_s for component in components),
            ]
        )
        self.save_history()

    def suspend(self) -> None:
        """Make the service pending until its next update: its engine has a finding of its own."""
        self.evaluation, self.due_s = PENDING, float("inf")
        self.details = {"name": self.name, "state": "unknown", "pid": None}
        self._monitor = self._diagnosis = None
        self._poll_interval_s = 0.0

    def wait_for_tasks(self) -> bool:
        """Wait for the running background tasks. Return False if there were none."""
        components = self._monitor.components if self._monitor else []
        tasks = [component.task for component in components if component.task]
        for task in tasks:
            task.wait()
        return bool(tasks)

    def unblock(self) -> None:
        """Discard the failures that occurred while another service was down."""
        self.save_history(is_blocked=False, unblocked_at=self._ctx.now(), failure_streak=None)
        self.reset_crash_loop()
        if self._monitor and self._probe_monitor and self.evaluation != HEALTHY:
            self._monitor.probe_monitor, self.evaluation, self.due_s = None, PENDING, 0.0

    def reset_crash_loop(self) -> None:
        """Discard the service manager's restarts so far, which another service caused."""
        self.save_history(stable_restart_count=self.history.manager_restart_count)
        if self.state.loop_restart_count:
            self.backend.reset_crash_loop()
            self.state = replace(self.state, loop_restart_count=0)
        if self._crash_loop_evaluation:
            self._crash_loop_evaluation, self.evaluation, self.due_s = None, PENDING, 0.0

    def schedule_probe_now(self) -> None:
        if self._probe_monitor:
            self._probe_monitor.schedule_probe_now()
            self.due_s = 0.0

    def record_dependency_outage(self, dependency_outage: OpenOutage) -> None:
        """Note that a dependency is down, and probe more often, since this service may fail too."""
        self._downtime.cause_started_at = dependency_outage.started_at
        if self._probe_monitor:
            self._probe_monitor.shorten_interval()
            self.due_s = min(self.due_s, self._probe_monitor.due_s)

    def save_history(self, **changes: object) -> None:
        """Apply `changes` to `self.history`, and store it if it differs from the stored one."""
        self.history = replace(self.history, **changes)
        if self.history != self._saved_history and self.history.run_id:
            history.save(self._ctx, self.name, self.history)
            self._saved_history = self.history

    def _refresh_state(self, now: Instant) -> None:
        ctx, name, previous_state = self._ctx, self.name, self.state
        self._refreshed_at, self._poll_interval_s = now, 0.0
        if previous_state.phase is ServicePhase.CRASHED and self._is_target_locked():
            self._is_action_running = True  # a query to the manager would delay the restart
            return
        state = self.backend.get_state()
        self._is_action_running = self._is_target_locked()
        if state.phase not in UP_PHASES and not self._is_action_running and self.service.command:
            state = self.backend.get_state()  # a restart may have ended between the two queries
        self.state = state = history.restore_job_state(self.history, state)
        has_manual_stop = manual_stops.is_manually_stopped(ctx, name, state)
        self.is_manually_stopped = has_manual_stop and state.phase not in _ACTIVE_PHASES
        if (state.run_id, state.phase) != (previous_state.run_id, previous_state.phase):
            self._phase_started_at = now
            self._monitor = self._diagnosis = None
        if restart := history.find_external_restart(ctx, name, self.history, previous_state, state):
            self.changes.append(restart)
        if state.run_id and state.run_id != self.history.run_id:
            self.history = history.create_run_history(self.history, state, now)
            if not ctx.read_only and not has_manual_stop:
                manual_stops.clear_manual_stop(ctx, name)
        self.history = crash_loops.update_restart_counts(self.history, state, now)

    def _is_target_locked(self) -> bool:
        with suppress(OSError):
            return self._ctx.locks.is_locked(Target.for_service(self.name))
        return False

    def _get_poll_interval_s(self, has_change_events: bool) -> float:
        interval_s = self._ctx.config.checks.interval
        if self._is_action_running or (
            self.service.command and not self.state.run_id and self.evaluation.is_pending
        ):
            return min(interval_s, _BUSY_POLL_INTERVAL_S)
        if (
            not has_change_events
            or self.state.phase in TRANSITIONAL_PHASES
            or self._crash_loop_evaluation
        ):
            return interval_s
        if self.state.phase in UP_PHASES and self.state.health is HealthStatus.PASSING:
            is_cached = self.service.is_containerized  # its watcher polls for missed events
            return max(interval_s, _FALLBACK_POLL_INTERVAL_S * (10 if is_cached else 1))
        return interval_s if self.evaluation.is_pending else max(interval_s, _DOWN_POLL_INTERVAL_S)

    def _evaluate_service(self, now: Instant, may_start_task: bool) -> ServiceEvaluation:
        if self.is_manually_stopped:
            self._downtime.record_expected_stop(now)
            return HEALTHY
        if self._is_action_running:  # neither failed nor healthy until the action has ended
            return PENDING
        if job_evaluation := self._evaluate_job(now):
            return job_evaluation
        if self.state.phase is ServicePhase.IDLE:
            self._downtime.record_expected_stop(now)
            evaluation = HEALTHY
        elif self.state.phase is ServicePhase.RUNNING:
            evaluation = self._evaluate_running(now, may_start_task)
        else:
            evaluation = self._evaluate_not_running(now)
        self._crash_loop_evaluation = self._evaluate_crash_loop(now)
        if self._crash_loop_evaluation:
            return self._crash_loop_evaluation
        if evaluation.is_pending and self.outage:
            probe_result = self._probe_monitor.last_result if self._probe_monitor else None
            evaluation = outage_rules.evaluate_unavailability(
                self.backend, self.state, self.history, probe_result, self._get_downtime_s(now)
            )
        return self._add_diagnosis(evaluation, self.state, now)

    def _get_downtime_s(self, now: Instant) -> float:
        return now.seconds_since(self.outage.confirmed_at) if self.outage else 0.0

    def _evaluate_crash_loop(self, now: Instant) -> ServiceEvaluation | None:
        if not crash_loops.is_crash_looping(self.service, self.history, self.state, now):
            return None
        if self._crash_loop_evaluation and self.state.phase is not ServicePhase.RECOVERING:
            return self._crash_loop_evaluation  # the new run has no evidence of the cause yet
        evaluation = outage_rules.evaluate_crash_loop(self.backend, self.state, self.history)
        # In the phase RECOVERING, the backend reads the log of the run that exited.
        exited_state = replace(self.state, phase=ServicePhase.RECOVERING)
        return self._add_diagnosis(evaluation, exited_state, now)

    def _add_diagnosis(
        self, evaluation: ServiceEvaluation, state: ServiceState, now: Instant
    ) -> ServiceEvaluation:
        if not (finding := evaluation.finding) or finding.is_expected:
            return evaluation
        if finding.is_outage and self.outage:
            self._downtime.mark_failure()
            finding = ServiceEvidence(down_since=float(self.outage.started_at)).add_to_finding(
                finding
            )
        if finding.kind in ("crashed", "hung", "job_failed", "probe_error", "unavailable"):
            self._diagnosis = self._diagnosis or FailureDiagnosis(self.backend, now)
            finding = self._diagnosis.annotate_finding(finding, state, now)
        return ServiceEvaluation(add_affected_containers(finding, state.affected))

    def _evaluate_job(self, now: Instant) -> ServiceEvaluation | None:
        """Return the failure of a job, which lasts until a later run succeeds; otherwise None."""
        state, failure = self.state, self.history.job_failure
        is_rerun = state.is_job_running or (state.is_job and state.phase in TRANSITIONAL_PHASES)
        if state.is_job and state.phase is ServicePhase.CRASHED:
            failure = state.cause
        elif not is_rerun:
            failure = ""
        self.history = replace(self.history, job_failure=failure)
        if not failure:
            return None
        evaluation = outage_rules.evaluate_job_failure(self.service, state, failure)
        return evaluation if is_rerun else self._add_diagnosis(evaluation, state, now)

    def _evaluate_running(self, now: Instant, may_start_task: bool) -> ServiceEvaluation:
        self._monitor = monitor = self._monitor or RunMonitor(
            self.backend, self._thresholds, self._on_task_done
        )
        self.history = monitor.update(self.state, self.history, now, may_start_task=may_start_task)
        for observed_at, is_available in monitor.list_observations(self.history, now):
            self._downtime.record_observation(self.state, observed_at, is_available=is_available)
        is_recent_error = (
            monitor.evaluation.kind == "probe_error"
            and self._get_downtime_s(now) < outage_rules.OUTAGE_GRACE_S
        )
        # The package may be that of a backend that is not configured.
        return (
            PENDING
            if is_recent_error and packages.is_package_manager_running()
            else monitor.evaluation
        )

    def _evaluate_not_running(self, now: Instant) -> ServiceEvaluation:
        service, state = self.service, self.state
        self._downtime.record_observation(state, now, is_available=False)
        downtime_s = self._get_downtime_s(now)
        if state.phase in TRANSITIONAL_PHASES:
            return self._evaluate_transition(now, downtime_s)
        if state.phase is ServicePhase.CRASHED:  # the guard defers its repair during an upgrade
            is_shutdown = service.command and services.is_shutting_down()
            return PENDING if is_shutdown else outage_rules.evaluate_crash(service, state)
        if service.command:
            if (
                not self._ctx.read_only
                and now.seconds_since(self._created_at) < service.start_timeout
            ):
                return PENDING  # autoops is about to start it
            return create_failure(
                service, state, "stopped", state.cause, advice="`autoops run` starts it."
            )
        is_expected = outage_rules.is_maintenance(self.backend, state, downtime_s)
        may_be_deploy = self.history.run_id and not (self._ctx.read_only or service.restart_stopped)
        if downtime_s < outage_rules.OUTAGE_GRACE_S and (is_expected or may_be_deploy):
            return PENDING
        return outage_rules.evaluate_stopped_or_missing(service, state, is_expected=is_expected)

    def _evaluate_transition(self, now: Instant, downtime_s: float) -> ServiceEvaluation:
        service, state = self.service, self.state
        has_started_process = state.phase is ServicePhase.STARTING and state.pid
        transition_duration_s = now.seconds_since(
            self.history.started_at if has_started_process else self._phase_started_at
        )
        if (
            state.is_in_start_period
            or transition_duration_s <= service.start_timeout
            or outage_rules.is_maintenance(self.backend, state, downtime_s)
        ):
            return PENDING
        description = f"has been {state.phase} for {Duration(transition_duration_s)}"
        advice = "If that is normal for it, raise its start_timeout."
        return create_failure(service, state, "hung", description, advice=advice)
