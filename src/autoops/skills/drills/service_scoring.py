"""Scores the drill of a configured service: its incident, its dependents and its downtime."""

from msgspec.structs import replace

from autoops.config.base import RepairPolicy
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.model import ChangeRecord, Incident, IncidentState
from autoops.skills.drills import observation, scoring
from autoops.skills.drills.scoring import DrillScore
from autoops.skills.drills.teardown import build_result
from autoops.state import proofs
from autoops.state.drill_lease import MANAGER_RESTART, DrillLease, ServiceDrill
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.services.actions.restart_service import RestartService

_ADVICE_BY_NOTE = {
    "restart_on does not list": "add it to restart_on",
    "restart_stopped is not set": "set restart_stopped = true",
    "gave up after": "raise max_restarts, or fix the error in its log",
    "did not help": "check that `config` lists every file that it reads",
}


def list_services(ctx: Context, lease: DrillLease) -> list[ServiceConfig]:
    """Return the drilled service and its dependents, as far as they are still configured."""
    drill = lease.service_drill
    names = (drill.name, *drill.dependents) if drill else ()
    return [service for name in names if (service := ctx.config.find_service(name))]


def is_past_downtime_limit(ctx: Context, lease: DrillLease) -> bool:
    injected_at, limit = lease.injected_at, ctx.config.drills.max_downtime
    return injected_at is not None and ctx.now().seconds_since(injected_at) >= limit


def build_limit_result(ctx: Context, lease: DrillLease) -> DrillResult:
    """Return the result of a drill that the downtime limit ends, with the response so far."""
    result = score_service_drill(ctx, lease).result
    reason = f"the downtime reached drills.max_downtime ({ctx.config.drills.max_downtime})"
    return replace(
        result,
        outcome=DrillOutcome.ABORTED,
        reason=f"{reason}: {result.reason or 'a dependent service does not work'}",
        recover_s=None,
        exceeded_limit=True,
    )


def score_service_drill(ctx: Context, lease: DrillLease) -> DrillScore:
    """Score the response so far. The caller verifies that the services work."""
    assert lease.expected
    assert lease.service_drill
    name, incidents = lease.service_drill.name, observation.list_drill_incidents(ctx, lease)
    expected = lease.expected
    # systemd reports a clean exit at SIGTERM as a stop, if the service announces it.
    own_kinds = {i.finding.kind for i in incidents if i.finding.subject == name}
    if lease.fault == proofs.KILL_SERVICE and "stopped" in own_kinds:
        expected = replace(expected, kind="stopped", actions=(RestartService.name,))
    score = scoring.score_drill(ctx, replace(lease, expected=expected))
    if not score.result.is_scored:
        return score
    other_incidents = [incident for incident in incidents if incident.finding.subject != name]
    if MANAGER_RESTART in expected.actions:
        score = _score_manager_restart(ctx, lease, score)
    result = score.result
    if misattributed := _find_misattributed(incidents, name):
        subject = misattributed.finding.subject
        reason = (
            f"{subject} was named instead of {name}: {misattributed.timeline[0].note};"
            f' check that {subject} has "{name}" in depends_on, and that {name} has a probe'
        )
        return DrillScore(replace(result, outcome=DrillOutcome.MISSED, reason=reason), True)
    if result.outcome is not DrillOutcome.PASSED:
        return replace(score, result=replace(result, reason=_add_advice(result.reason)))
    for incident in other_incidents:
        if incident.state is not IncidentState.RESOLVED:
            reason = f"{name} works again, but {incident.finding.summary} ({incident.note})"
            result = replace(
                result, outcome=DrillOutcome.UNREPAIRED, reason=_add_advice(reason), recover_s=None
            )
            is_waiting = incident.state in (IncidentState.OPEN, IncidentState.VERIFYING)
            return DrillScore(result, not is_waiting)
    note = describe_approvals(ctx, lease.service_drill, lease.fault)
    return replace(score, result=replace(result, note=note))


def _score_manager_restart(ctx: Context, lease: DrillLease, score: DrillScore) -> DrillScore:
    """Pass if the check recorded the restart under the service's name, and the restart lasted."""
    assert lease.injected_at
    assert lease.service_drill
    name, injected_at = lease.service_drill.name, lease.injected_at.wall
    restarts = [
        change
        for change in ctx.store.records.list_since(ChangeRecord, injected_at)
        if (change.kind, change.subject) == ("restart", name)
    ]
    incident = next(
        (i for i in observation.list_drill_incidents(ctx, lease) if i.id == score.result.incident),
        None,
    )
    if incident:  # the restart delay was long enough for a finding, or the manager gave up
        if incident.state is not IncidentState.RESOLVED:
            return replace(score, is_final=score.is_final and incident.finding.kind == "crashed")
        detect_s, is_stable = score.result.detect_s, True
    elif restarts:
        stable_for = (ctx.config.find_service(name) or ServiceConfig(name)).stable_for
        detect_s = round(restarts[0].at - injected_at, 3)
        is_stable = ctx.now().wall - restarts[-1].at >= stable_for
    else:
        return score
    result = replace(
        build_result(ctx, lease, DrillOutcome.PASSED),
        detect_s=detect_s,
        response=score.result.response or (MANAGER_RESTART,),
        incident=score.result.incident,
    )
    return DrillScore(result, is_stable)


def _find_misattributed(incidents: list[Incident], name: str) -> Incident | None:
    """Return a dependent's incident that was alerted before any incident named the service."""
    for incident in incidents:
        if incident.finding.subject == name:
            return None
        if incident.alert_state:
            return incident
    return None


def _add_advice(reason: str) -> str:
    if "checks.disabled" in reason:
        return f"{reason}; remove it from that list"
    advice = next((text for note, text in _ADVICE_BY_NOTE.items() if note in reason), "")
    return f"{reason}; {advice}" if advice else reason


def describe_approvals(ctx: Context, drill: ServiceDrill, fault: str) -> str:
    """Return which repairs need no approval during `drill`, but would after a real failure."""
    notes, service = [], ctx.config.find_service(drill.name)
    if fault == proofs.BREAK_CONFIG and service and service.rollback is RepairPolicy.ASK:
        notes.append(
            'the drill approved the rollback; a real one awaits approval unless rollback = "auto"'
        )
    notes += [
        f"if {dependent.name} crashes with it, a real restart of {dependent.name} awaits approval,"
        f" because {gap}"
        for dependent in map(ctx.config.find_service, drill.dependents)
        if dependent
        and dependent.repair is RepairPolicy.PROVEN
        and (gap := proofs.describe_proof_gap(ctx, dependent, proofs.KILL_SERVICE))
    ]
    return "; ".join(notes)
