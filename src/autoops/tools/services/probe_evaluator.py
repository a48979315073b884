"""Evaluates a running service by the results of its probe."""

import zlib
from collections.abc import Callable

from msgspec.structs import replace

from autoops.base.background import BackgroundTask, NotifyingBackgroundTask
from autoops.config.services import ServiceConfig
from autoops.host.services import ServiceState
from autoops.model import Instant, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.evaluation import (
    HEALTHY,
    PENDING,
    FailureSymptom,
    ServiceEvaluation,
    create_failure,
)
from autoops.tools.services.history import ProbeFailureStreak, ServiceHistory
from autoops.tools.services.probe import describe_probe, probe_service
from autoops.units import DAY, Duration
lazy from autoops.host.probes import ProbeResult

_MIN_RETRY_DELAY_S = 0.1
_FAILING_INTERVAL_S = 1.0
"""The time between probes while they fail, so that the end of an outage is seen promptly."""
_UNVERIFIED_START_TIMEOUT_S = 15.0
"""Replaces the default `start_timeout` for a probe that has never succeeded, and may be wrong."""
_MIN_SERVER_ERROR_STATUS = 500
_GATEWAY_STATUSES = (502, 504)
_TIMER_TOLERANCE_FACTOR = 0.9  # timers fire a little early or late
_CERTIFICATE_CRITICAL_S = 2 * DAY
_PRIVATE_CA_ADVICE = "If its certificate is from a private CA, set probe_ca to the CA's PEM file."


def get_probe_checksum(service: ServiceConfig) -> int:
    settings = (describe_probe(service), service.probe_status, service.probe_contains)
    return zlib.crc32(ascii(settings).encode())


def record_probe_result(
    service: ServiceConfig, history: ServiceHistory, result: ProbeResult, sent_at: Instant
) -> ServiceHistory:
    """Return `history` with `result` counted. Failures during the startup grace do not count."""
    if result.is_ok:
        return replace(
            history,
            has_passed_probe=True,
            failure_streak=None,
            verified_probe_checksum=get_probe_checksum(service),
        )
    if result.is_starting:  # a restart would only interrupt its recovery
        return replace(history, failure_streak=None)
    if _is_within_startup_grace(service, history, result, sent_at):
        return history
    streak = history.failure_streak
    if not streak or streak.is_unresponsive != result.is_unresponsive:
        return replace(
            history, failure_streak=ProbeFailureStreak(sent_at, 1, result.is_unresponsive)
        )
    failure_count = min(streak.failure_count + 1, service.probe_failures)
    return replace(history, failure_streak=replace(streak, failure_count=failure_count))


def is_starting(service: ServiceConfig, history: ServiceHistory, now: Instant) -> bool:
    return (
        not history.has_passed_probe
        and now.seconds_since(history.started_at) < service.start_timeout
    )


def _is_within_startup_grace(
    service: ServiceConfig, history: ServiceHistory, result: ProbeResult, sent_at: Instant
) -> bool:
    """Return whether a start in progress explains `result`: no response, or an HTTP error."""
    if not is_starting(service, history, sent_at):
        return False
    if result.is_unresponsive and not (
        service.has_custom_start_timeout or _is_probe_verified(service, history)
    ):
        return sent_at.seconds_since(history.started_at) < _UNVERIFIED_START_TIMEOUT_S
    return bool(result.is_unresponsive or result.http_status)


def is_failure_sustained(
    service: ServiceConfig, streak: ProbeFailureStreak | None, now: Instant
) -> bool:
    """Require both a count and a duration, so that frequent probes cause no earlier restart."""
    min_duration_s = (service.probe_failures - 1) * service.probe_interval * _TIMER_TOLERANCE_FACTOR
    return bool(
        streak
        and streak.failure_count >= service.probe_failures
        and now.seconds_since(streak.started_at) >= min_duration_s
    )


def _is_probe_verified(service: ServiceConfig, history: ServiceHistory) -> bool:
    """Return whether this probe has ever passed. Release 0.1.0 stored only `has_passed_probe`."""
    if history.verified_probe_checksum:
        return history.verified_probe_checksum == get_probe_checksum(service)
    return history.has_passed_probe


class ProbeMonitor:
    """Schedules and evaluates the probes of one run. At most one probe runs at a time."""

    def __init__(self, service: ServiceConfig, on_done: Callable[[bool], None]) -> None:
        self.task: BackgroundTask[ProbeResult] | None = None
        self.due_s = 0.0
        self._service, self._on_done = service, on_done

        self._address = describe_probe(service)
        self.last_result: ProbeResult | None = None
        self.last_sent_at: Instant | None = None
        """When the probe that produced `last_result` was sent."""
        self._completed_at: Instant | None = None
        self._task_started_at: Instant | None = None
        self._is_failure_sustained = self._is_dependency_down = self._was_blocked = False

    def update(
        self, history: ServiceHistory, now: Instant, *, may_start_task: bool
    ) -> ServiceHistory:
        service = self._service
        if self.task and self.task.is_done() and self._task_started_at:
            self.last_result, self.task = self.task.get_result(), None
            self.last_sent_at, self._completed_at = self._task_started_at, now
            self._was_blocked = (
                self._is_dependency_down and self.last_result.duration_s > _FAILING_INTERVAL_S
            )
            self._is_dependency_down = False
            history = record_probe_result(service, history, self.last_result, self._task_started_at)
            self._is_failure_sustained = is_failure_sustained(
                service, history.failure_streak, self._task_started_at
            )
            interval_s: float = service.probe_interval
            if not self.last_result.is_ok and _is_probe_verified(service, history):
                interval_s = min(interval_s, _FAILING_INTERVAL_S)
            if is_starting(service, history, now) and not history.failure_streak:
                interval_s = min(
                    interval_s, max(_MIN_RETRY_DELAY_S, now.seconds_since(history.started_at) / 4)
                )
            self.due_s = self._task_started_at.uptime_s + interval_s
        if may_start_task and not self.task and now.uptime_s >= self.due_s:
            self._task_started_at, self.due_s = now, float("inf")
            self.task = NotifyingBackgroundTask(
                lambda: probe_service(service), self._on_done, lambda result: not result.is_ok
            )
        return history

    def schedule_probe_now(self) -> None:
        if not self.task:
            self.due_s = 0.0

    def shorten_interval(self) -> None:
        """Probe as often as after a failure, because a dependency is down."""
        self._is_dependency_down = True
        if self.last_sent_at and not self.task:
            self.due_s = min(self.due_s, self.last_sent_at.uptime_s + _FAILING_INTERVAL_S)

    @property
    def symptom(self) -> FailureSymptom:
        if self.last_result and self.last_result.http_status in _GATEWAY_STATUSES:
            return FailureSymptom.GATEWAY_FAILS
        return (
            FailureSymptom.HTTP_FAILS
            if self._address.startswith("http")
            else FailureSymptom.BACKEND_FAILS
        )

    @property
    def has_application_response(self) -> bool:
        """Whether the last probe passed, and was one that the kernel alone cannot answer."""
        is_connect_only = self._address.lower().startswith(("tcp:", "unix:"))
        return bool(self.last_result and self.last_result.is_ok) and not is_connect_only

    def list_observations(self, history: ServiceHistory) -> list[tuple[Instant, bool]]:
        """Return the `(instant, is_available)` pairs that the last probe proves."""
        if not (self.last_result and self.last_sent_at and self._completed_at):
            return []
        failures = [(self.last_sent_at, False), (self._completed_at, False)]
        if self.last_result.is_ok:
            # A request that waited for a frozen dependency succeeds the moment that it resumes.
            return [*(failures if self._was_blocked else ()), (self._completed_at, True)]
        if self.last_result.is_unresponsive and not _is_probe_verified(self._service, history):
            return [(self._completed_at, True)]  # its address may be wrong, so the process decides
        return failures

    def evaluate(
        self, state: ServiceState, history: ServiceHistory, now: Instant, *, is_single_run: bool
    ) -> ServiceEvaluation:
        """Evaluate the last result. With `is_single_run`, one failure is enough for a finding."""
        service, result = self._service, self.last_result
        if not result:
            return PENDING
        if result.is_ok:
            return self._evaluate_certificate(state, result, now)
        if state.is_in_start_period and not history.has_passed_probe:
            return PENDING
        is_probe_starting = result.is_starting or (
            result.is_refused and is_starting(service, history, now)
        )
        if not (self._is_failure_sustained or (is_single_run and not is_probe_starting)):
            return PENDING
        is_verified = _is_probe_verified(service, history)
        evidence = ServiceEvidence(probe=self._address)
        address, error = self._address, result.error_message
        if result.is_unresponsive and not is_verified:
            return create_failure(
                service,
                state,
                "probe_misconfigured",
                f"is running, but has never answered its probe {address}: {error}",
                evidence,
                advice="Correct its probe. If the probe is right, the service is down: restart it.",
                severity=Status.WARNING,
            )
        if result.is_unresponsive:
            description = f"is running, but requests to {address} fail: {error}"
            return create_failure(service, state, "hung", description, evidence)
        kind = "cert_expiring" if "certificate has expired" in error else "probe_error"
        # A wrong `probe_contains` must not make `restart_on` restart a service that works.
        is_proven = is_verified or (result.http_status or 0) >= _MIN_SERVER_ERROR_STATUS
        return create_failure(
            service,
            state,
            kind,
            f"fails its probe of {address}: {error}",
            ServiceEvidence(probe=address, probe_is_proven=is_proven),
            advice=_PRIVATE_CA_ADVICE if kind == "probe_error" and "certificate" in error else "",
        )

    def _evaluate_certificate(
        self, state: ServiceState, result: ProbeResult, now: Instant
    ) -> ServiceEvaluation:
        if (
            not result.cert_expires_at
            or (remaining_s := result.cert_expires_at - now.wall) > self._service.cert_warning
        ):
            return HEALTHY
        return create_failure(
            self._service,
            state,
            "cert_expiring",
            f"has a certificate that expires in {Duration(max(remaining_s, 0))},"
            f" at {self._address}",
            ServiceEvidence(expires=str(result.cert_expires_at)),
            advice="Renew the certificate and reload the service.",
            severity=Status.CRITICAL if remaining_s < _CERTIFICATE_CRITICAL_S else Status.WARNING,
        )
