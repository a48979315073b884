"""Evaluates a service that is not running, or has not served its clients for too long."""

from autoops.config.services import ServiceConfig
from autoops.host import services
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import crash_loops
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.evaluation import PENDING, ServiceEvaluation, create_failure
from autoops.tools.services.history import ServiceHistory
from autoops.units import MINUTE, Duration, format_count
lazy from autoops.host import packages
lazy from autoops.host.probes import ProbeResult

OUTAGE_GRACE_S = 25.0
"""How long a service may be down without a failure, as in a deploy, before that is a finding."""
RECOVERY_GRACE_S = 10.0
"""Further time after each start of the service, and after the recovery of a dependency."""
_MAX_MAINTENANCE_S = 5 * MINUTE
"""How long a boot or a package operation explains an outage."""


def evaluate_crash(service: ServiceConfig, state: ServiceState) -> ServiceEvaluation:
    advice = (
        f"Fix the cause, then run `autoops tool manage-services start {service.name}`."
        " It is still monitored."
    )
    return create_failure(
        service,
        state,
        "crashed",
        state.cause,
        ServiceEvidence(killed=state.was_killed),
        advice=advice,
    )


def evaluate_crash_loop(
    backend: ServiceBackend, state: ServiceState, history: ServiceHistory
) -> ServiceEvaluation:
    restart_count = state.loop_restart_count or crash_loops.get_restart_count(history)
    cause = backend.describe_last_exit(state) or "ended"
    description = f"is in a crash loop: it {cause}, after {format_count(restart_count, 'restart')}"
    # When systemd gives up, the changed fingerprint reopens the incident for a restart by autoops.
    return create_failure(
        backend.service,
        state,
        "crashed",
        description,
        ServiceEvidence(restart_count=restart_count),
        fingerprint="loop",
    )


def evaluate_job_failure(
    service: ServiceConfig, state: ServiceState, cause: str
) -> ServiceEvaluation:
    command = "docker compose up -d" if state.container else f"systemctl start {service.name}"
    advice = f"Check how much of it completed, then run it again with `{command}`."
    severity = Status.CRITICAL if state.affected else Status.WARNING
    description = f"is a job, and its last run {cause}"
    return create_failure(
        service, state, "job_failed", description, advice=advice, severity=severity
    )


def evaluate_stopped_or_missing(
    service: ServiceConfig, state: ServiceState, *, is_expected: bool
) -> ServiceEvaluation:
    name = service.name
    kind, advice = (
        "stopped",
        f"Start it. If the stop is intended, run `autoops pause {name} --for 1h`.",
    )
    if state.phase is not ServicePhase.STOPPED:
        kind = "missing"
        advice = "Correct its name, make it available again, or remove its [[service]] table."
    return create_failure(service, state, kind, state.cause, advice=advice, is_expected=is_expected)


def evaluate_unavailability(
    backend: ServiceBackend,
    state: ServiceState,
    history: ServiceHistory,
    probe_result: ProbeResult | None,
    downtime_s: float,
) -> ServiceEvaluation:
    """Report an outage that no other rule covers, however long `start_timeout` is.

    `probe_result` is the result of the last probe of this run.
    """
    service, now = backend.service, backend.ctx.now()
    is_unconfirmed = state.phase is ServicePhase.RUNNING and (
        not probe_result or probe_result.is_ok
    )
    attempt_duration_s = min(
        now.seconds_since(instant)
        for instant in (history.started_at, history.unblocked_at)
        if instant
    )
    if (
        is_unconfirmed
        or not state.run_id
        or downtime_s < OUTAGE_GRACE_S
        or attempt_duration_s < RECOVERY_GRACE_S
    ):
        return PENDING
    is_probe_starting = bool(probe_result and (probe_result.is_refused or probe_result.is_starting))
    is_starting = not history.has_passed_probe and (
        is_probe_starting or state.phase is ServicePhase.STARTING
    )
    if probe_result and state.phase is ServicePhase.RUNNING:
        reason = f"it runs, but its probe fails: {probe_result.error_message}"
    elif state.phase is ServicePhase.RECOVERING:
        reason = f"it {state.cause}, and its service manager has not restarted it yet"
    else:
        reason = f"it is {state.phase}"
    description = f"has been unavailable for {Duration(round(downtime_s))}: {reason}"
    is_expected = (
        (is_starting and service.has_custom_start_timeout)
        or (state.is_in_start_period and not history.has_passed_probe)
        or is_maintenance(backend, state, downtime_s)
    )
    return create_failure(
        service,
        state,
        "unavailable",
        description,
        ServiceEvidence(starting=is_starting),
        is_expected=is_expected,
    )


def is_maintenance(backend: ServiceBackend, state: ServiceState, downtime_s: float) -> bool:
    """Return whether a boot, a shutdown or a package operation explains `downtime_s`.

    A boot does not explain it if the service has already run in this boot.
    """
    if downtime_s >= _MAX_MAINTENANCE_S:
        return False
    is_booting = not state.stopped_at and backend.is_booting()
    return is_booting or packages.is_package_manager_running() or services.is_shutting_down()
