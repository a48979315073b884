"""Chooses the next unattended drill, and describes a drill for a dry run."""

import math
import random

from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.skills.drills import alert_path, setup
from autoops.state import proofs
from autoops.state.drill_lease import DrillLease
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.faults.base import DrillFailedError, DrillSkippedError
from autoops.tools.faults.registry import ALERT_PATH, FAULTS
from autoops.tools.services.lookup import require_service
from autoops.units import DAY, Duration

RETRY_DELAY = Duration(DAY)
"""How long a service drill that did not pass is excluded from unattended drills."""
_MAX_SEARCHED_RESULT_COUNT = 50


def choose_fault(ctx: Context, scope: DrillScope) -> str:
    """Return the fault that is safe now and was drilled longest ago. A tie is broken at random."""
    attempts = {fault: _find_last_attempt(ctx, fault=fault, scope=scope) for fault in FAULTS}
    faults, reasons = random.sample(list(FAULTS), len(FAULTS)), []
    for fault in sorted(faults, key=lambda fault: -_compute_age_s(ctx, attempts[fault])):
        try:
            _require_retry_delay(ctx, attempts[fault])
            setup.plan_drill(ctx, fault, scope, owner=None)
        except DrillSkippedError as error:
            reasons.append(str(error))
        else:
            return fault
    raise DrillSkippedError(f"no fault can be drilled now: {'; '.join(dict.fromkeys(reasons))}")


def choose_service_drill(ctx: Context) -> tuple[str, str] | None:
    """Within the window, return the safe fault and service whose proof is oldest.

    A drill that did not pass also goes to the end of the order, so that it starves no other.
    """
    if not ctx.config.drills.is_window_open(ctx.now().wall):
        return None
    age_by_drill = {
        (fault.value, name): _compute_age_s(ctx, _find_service_attempt(ctx, fault, name))
        for fault in ctx.config.drills.service_faults
        for name in (service.name for service in ctx.config.services if service.drill)
    }
    for fault, service_name in sorted(age_by_drill, key=lambda drill: -age_by_drill[drill]):
        try:
            require_unattended_consent(ctx, fault, service_name)
            setup.plan_drill(ctx, fault, DrillScope.HOST, owner=None, service_name=service_name)
        except DrillFailedError:
            pass
        except DrillSkippedError:
            continue
        return fault, service_name
    return None


def require_unattended_consent(ctx: Context, fault: str, service_name: str) -> None:
    """Raise `DrillSkippedError` unless `[drills]` allows this drill now, without an operator."""
    settings = ctx.config.drills
    if fault not in settings.service_faults:
        raise DrillSkippedError(f"drills.service_faults does not list {fault}")
    if not settings.is_window_open(ctx.now().wall):
        raise DrillSkippedError("an unattended drill of a service runs only within drills.window")
    _require_retry_delay(ctx, _find_service_attempt(ctx, fault, service_name))


def _find_last_attempt(ctx: Context, **fields: str) -> DrillResult | None:
    """Return the last result that matches `fields`, ignoring drills that were never started."""
    results = ctx.store.records.list_latest(DrillResult, _MAX_SEARCHED_RESULT_COUNT, **fields)
    return next((result for result in reversed(results) if result.id or result.is_scored), None)


def _find_service_attempt(ctx: Context, fault: str, service_name: str) -> DrillResult | None:
    """Return the last attempt of a service drill, or None if it tested other settings."""
    attempt = _find_last_attempt(ctx, fault=fault, service=service_name)
    proof = proofs.get_proof(ctx, service_name, fault)
    if not proof or (attempt and not attempt.is_scored):
        return attempt
    digest = proofs.compute_settings_digest(require_service(ctx, service_name))
    return proof.result if proof.settings_digest == digest else None


def _compute_age_s(ctx: Context, attempt: DrillResult | None) -> float:
    """Return infinity without an attempt, and for a date that only a wrong clock explains."""
    age_s = ctx.now().wall - attempt.at if attempt else math.inf
    return age_s if age_s >= -DAY else math.inf


def _require_retry_delay(ctx: Context, attempt: DrillResult | None) -> None:
    """Raise `DrillSkippedError` if `attempt` drilled a real service recently, and did not pass."""
    if not (attempt and attempt.service):
        return
    has_passed = attempt.outcome is DrillOutcome.PASSED and attempt.clean
    if not has_passed and _compute_age_s(ctx, attempt) < RETRY_DELAY:
        raise DrillSkippedError(
            f"{attempt.title} did not pass, so only an operator may repeat it within {RETRY_DELAY}"
        )


def preview_drill(
    ctx: Context, fault: str, scope: DrillScope, service_name: str | None = None
) -> DrillResult:
    """Return a skipped result whose reason gives the expected response, or why it cannot run."""
    if fault == ALERT_PATH:
        return alert_path.run_drill(ctx)
    try:
        lease = setup.plan_drill(ctx, fault, scope, owner=None, service_name=service_name)
        reason = f"dry run: {_describe_drill(ctx, lease)}"
    except DrillFailedError as error:
        reason = f"dry run: would fail: {error}"
    except DrillSkippedError as error:
        reason = str(error)
    return DrillResult(
        ctx.now().wall, fault, scope, DrillOutcome.SKIPPED, reason=reason, service=service_name
    )


def _describe_drill(ctx: Context, lease: DrillLease) -> str:
    if not (expected := lease.expected):
        return "would expect no alarm"
    response = ", then ".join(dict.fromkeys(expected.actions))
    text = f"would expect {expected.kind}, then {response}"
    if not (drill := lease.service_drill):
        return f"{text}, within {Duration(lease.response_timeout_s)}"
    estimate = drill.downtime_estimate
    proof = proofs.get_proof(ctx, drill.name, lease.fault)
    if proof and proof.result.downtime_s is not None:
        estimate = f"{Duration(proof.result.downtime_s)} in the last drill ({estimate})"
    edit = f"; would append an invalid line to {drill.config_file}" if drill.config_file else ""
    return (
        f"{text}{edit}; affected: {', '.join((drill.name, *drill.dependents))};"
        f" expected downtime: {estimate}; reverted after {ctx.config.drills.max_downtime} at most"
    )
