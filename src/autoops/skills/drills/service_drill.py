"""Follows the drill of a configured service from the injection until its result is known."""

from msgspec.structs import replace

from autoops.context import Context
from autoops.host.polling import wait_until
from autoops.skills.drills import observation, service_scoring, setup, teardown
from autoops.state import pauses
from autoops.state.drill_lease import DrillLease
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.faults.registry import create_fault
from autoops.tools.faults.services.availability import DowntimeMeter, find_unavailable
from autoops.tools.faults.services.base import ServiceFault

_POLL_INTERVAL_S = 0.2
_RECOVERY_TIMEOUT_S = 15.0
"""How long the measurement continues after the revert, if a service is still down."""
_DEPENDENT_TIMEOUT_S = 60.0
"""How long a dependent gets to work again, or to be restarted, after the service has recovered."""


def wait_for_result(ctx: Context, lease: DrillLease, meter: DowntimeMeter) -> DrillResult:
    """Return the result as soon as it is final, or the drill must be aborted. Revert nothing."""
    fault = create_fault(ctx, lease)
    assert isinstance(fault, ServiceFault)
    assert lease.injected_at
    injected_s, passed_s = lease.injected_at.uptime_s, None
    while not (reason := _get_abort_reason(ctx, lease, fault)):
        score, now_s = service_scoring.score_service_drill(ctx, lease), ctx.now().uptime_s
        result = score.result
        if score.is_final and result.outcome is not DrillOutcome.PASSED:
            return result
        if score.is_final:
            passed_s = passed_s or now_s
            if reason := fault.verify_probe(meter, injected_s, injected_s + (result.detect_s or 0)):
                return replace(result, outcome=DrillOutcome.MISSED, reason=reason, recover_s=None)
            if meter.is_available_since(passed_s):
                return result
        is_past_limit = service_scoring.is_past_downtime_limit(ctx, lease)
        is_overdue = is_past_limit or (passed_s and now_s - passed_s > _DEPENDENT_TIMEOUT_S)
        if is_overdue and (failure := meter.describe_outage()):
            if not score.is_final:
                return service_scoring.build_limit_result(ctx, lease)
            return _build_dependent_failure(result, failure)
        ctx.clock.sleep(_POLL_INTERVAL_S)
    return teardown.build_result(ctx, lease, DrillOutcome.ABORTED, reason)


def score_without_meter(ctx: Context, lease: DrillLease) -> DrillResult:
    """Score a drill whose steps run in separate processes, by probing each service once."""
    result = service_scoring.score_service_drill(ctx, lease).result
    if result.outcome is DrillOutcome.PASSED and (
        failure := find_unavailable(ctx, service_scoring.list_services(ctx, lease))
    ):
        return _build_dependent_failure(result, failure)
    return result


def _build_dependent_failure(result: DrillResult, failure: str) -> DrillResult:
    reason = (
        f"{result.service} was restarted, but {failure}; make it reconnect by itself,"
        ' or add "probe_error" to its restart_on'
    )
    return replace(result, outcome=DrillOutcome.UNREPAIRED, reason=reason, recover_s=None)


def add_downtime(
    ctx: Context, lease: DrillLease, meter: DowntimeMeter, result: DrillResult
) -> DrillResult:
    """Return `result` with the downtime. Call this after the revert, which may end the outage."""
    assert lease.injected_at
    reverted_s = ctx.now().uptime_s
    wait_until(lambda: meter.is_available_since(reverted_s), _RECOVERY_TIMEOUT_S)
    downtime_s = round(meter.compute_downtime_s(lease.injected_at.uptime_s), 3)
    if result.outcome is DrillOutcome.PASSED and result.recover_s is None:
        result = replace(result, recover_s=downtime_s)  # no incident recorded the recovery
    return replace(result, downtime_s=downtime_s)


def _get_abort_reason(ctx: Context, lease: DrillLease, fault: ServiceFault) -> str:
    if not observation.get_running_daemon_heartbeat(ctx):
        return "the daemon was stopped"
    if reason := pauses.get_pause_reason(ctx, *(name for pair in lease.subjects for name in pair)):
        return f"autoops is {reason}"
    return setup.get_abort_reason(ctx, lease) or fault.get_abort_reason(lease)
