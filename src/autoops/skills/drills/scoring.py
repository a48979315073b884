"""Scores the response to a drill from stored incidents and audit entries only."""

from msgspec.structs import replace

from autoops.context import Context
from autoops.model import (
    ActionStatus,
    AuditEntry,
    FrozenStruct,
    Incident,
    IncidentState,
    Instant,
    Status,
)
from autoops.skills.drills import observation
from autoops.skills.drills.teardown import build_result
from autoops.state.drill_lease import DrillLease, ExpectedEvidence, ExpectedResponse
from autoops.state.drill_results import DrillOutcome, DrillResult

_STABLE_DURATION_S = 3.0
"""The response is complete once the incident has been in a final state for this long."""


class DrillScore(FrozenStruct, frozen=True):
    result: DrillResult
    is_final: bool
    """Waiting longer will not change `result`."""


def score_drill(ctx: Context, lease: DrillLease) -> DrillScore:
    """Score the drill. Call this before the revert, so that the revert cannot count as a repair."""
    now, expected = ctx.now(), lease.expected
    if not lease.injected_at:
        return DrillScore(
            build_result(ctx, lease, DrillOutcome.ABORTED, "no fault was injected"), True
        )
    if lease.halt_reason or lease.is_abandoned(now):
        reason = lease.halt_reason or "the drill's lease expired"
        return DrillScore(build_result(ctx, lease, DrillOutcome.ABORTED, reason), True)
    is_overdue = now.seconds_since(lease.injected_at) >= lease.response_timeout_s
    if not expected:
        for false_alarm in observation.list_drill_incidents(ctx, lease, include_related=True):
            result = build_result(
                ctx, lease, DrillOutcome.MISSED, f"false alarm: {false_alarm.finding.summary}"
            )
            return DrillScore(replace(result, incident=false_alarm.id), True)
        return DrillScore(build_result(ctx, lease, DrillOutcome.PASSED), is_overdue)
    matching_incidents = (
        i
        for i in observation.list_drill_incidents(ctx, lease)
        if (i.finding.check, i.finding.subject) == (expected.check, expected.subject)
    )
    if not (incident := next(matching_incidents, None)):
        return DrillScore(
            build_result(
                ctx, lease, DrillOutcome.MISSED, _describe_missed_detection(ctx, expected)
            ),
            is_overdue,
        )
    result = _score_incident(ctx, lease, expected, lease.injected_at, incident)
    is_stable = (
        incident.state
        in (IncidentState.RESOLVED, IncidentState.ESCALATED, IncidentState.AWAITING_APPROVAL)
        and now.seconds_since(incident.state_changed_at)
        >= _STABLE_DURATION_S + 2 * ctx.config.checks.interval
    )
    return DrillScore(result, result.outcome is DrillOutcome.PASSED or is_stable or is_overdue)


def _score_incident(
    ctx: Context,
    lease: DrillLease,
    expected: ExpectedResponse,
    injected_at: Instant,
    incident: Incident,
) -> DrillResult:
    # If no repair can succeed, a failed repair counts as an attempt.
    counted_statuses = (
        (ActionStatus.DONE,)
        if expected.expects_recovery
        else (ActionStatus.DONE, ActionStatus.FAILED)
    )
    entries = [
        e
        for e in ctx.store.audit_log.list_for_incident(incident.id)
        if e.result in counted_statuses
    ]
    if reason := _get_diagnosis_error(incident, expected):
        outcome = DrillOutcome.MISSED
    elif reason := _get_response_error(incident, expected, entries):
        outcome = DrillOutcome.UNREPAIRED
    else:
        outcome = DrillOutcome.PASSED
    is_recovered = outcome is DrillOutcome.PASSED and expected.expects_recovery
    healthy_at = incident.healthy_since or incident.state_changed_at
    return replace(
        build_result(ctx, lease, outcome, reason),
        detect_s=round(incident.opened_at.seconds_since(injected_at), 3),
        recover_s=round(healthy_at.seconds_since(injected_at), 3) if is_recovered else None,
        response=tuple(entry.action for entry in entries),
        incident=incident.id,
    )


def _describe_missed_detection(ctx: Context, expected: ExpectedResponse) -> str:
    if expected.check in ctx.config.checks.disabled:
        return f'not detected: "{expected.check}" is in checks.disabled'
    return f"the {expected.check} check opened no incident for {expected.subject}"


def _get_diagnosis_error(incident: Incident, expected: ExpectedResponse) -> str:
    finding = incident.finding
    if finding.severity is Status.UNKNOWN:
        return finding.summary
    if finding.kind != expected.kind:
        return f"found {finding.kind} instead of {expected.kind}: {finding.summary}"
    missing_evidence = [c.description for c in expected.evidence if not _has_evidence(incident, c)]
    return f"the evidence does not name {' or '.join(missing_evidence)}" if missing_evidence else ""


def _get_response_error(
    incident: Incident, expected: ExpectedResponse, entries: list[AuditEntry]
) -> str:
    state_description = f"the incident is {incident.state.replace('_', ' ')}: {incident.note}"
    actions = iter(entry.action for entry in entries)
    for expected_action in expected.actions:
        if expected_action not in actions:  # consumes the iterator, which checks the order
            return f"{expected_action} was not carried out; {state_description}"
    if incident.state is not (
        IncidentState.RESOLVED if expected.expects_recovery else IncidentState.ESCALATED
    ):
        return state_description
    return ""


def _has_evidence(incident: Incident, expected_evidence: ExpectedEvidence) -> bool:
    """Search the evidence and, since later findings overwrite it, the earlier summaries too."""
    leaves = list(observation.iter_leaves(incident.finding.evidence.get(expected_evidence.key)))
    if not isinstance(expected_evidence.value, str):
        return expected_evidence.value in leaves
    if expected_evidence.value:
        leaves += [event.note for event in incident.timeline if event.state is IncidentState.OPEN]
    return any(expected_evidence.value in leaf for leaf in leaves if isinstance(leaf, str))
