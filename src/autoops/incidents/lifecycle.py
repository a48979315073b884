"""The incident state machine, as a pure function. Nothing else changes an incident's state.

open ──repaired, or healthy──▶ verifying ──stays healthy──▶ resolved
 │ ▲                              │ fails again: to the previous state, or to open after a repair
 ▼ │ finding changed              │ checks stay inconclusive: to open, as unknown
awaiting approval, escalated ──repaired, or healthy──▶ verifying
resolved ──relapsed──▶ open, as flapping
"""

from msgspec.structs import replace

from autoops.model import (
    Finding,
    FrozenStruct,
    Incident,
    IncidentState,
    Instant,
    PlanSummary,
    Status,
    TimelineEvent,
    generate_id,
)
from autoops.state.service_evidence import ServiceEvidence
from autoops.units import MINUTE, Duration

MAX_TIMELINE_EVENTS = 40
VERIFICATION_TIMEOUT_S = 5 * MINUTE
"""How long verification may be overdue before the incident reopens as UNKNOWN."""
VERIFICATION_GRACE_S = MINUTE
"""Extra time for a pending subject. Every service is pending just after autoops has started."""


class FindingObserved(FrozenStruct, frozen=True):
    finding: Finding


class CheckPassed(FrozenStruct, frozen=True):
    pass


class CheckInconclusive(FrozenStruct, frozen=True):
    """The subject is pending, or could not be checked."""


class RepairApplied(FrozenStruct, frozen=True):
    note: str
    stable_duration_s: float = 0.0


class RepairSuperseded(FrozenStruct, frozen=True):
    """The subject was restarted externally, so a recovery is no longer credited to the repair."""


class FailureRecurred(FrozenStruct, frozen=True):
    """The same failure occurred again soon after the incident was resolved."""

    finding: Finding


class ApprovalRequested(FrozenStruct, frozen=True):
    plan: PlanSummary


class Escalated(FrozenStruct, frozen=True):
    reason: str


class Closed(FrozenStruct, frozen=True):
    """The incident ends without a confirmed recovery, because its subject is not monitored."""

    reason: str


type IncidentEvent = (
    FindingObserved
    | CheckPassed
    | CheckInconclusive
    | RepairApplied
    | RepairSuperseded
    | FailureRecurred
    | ApprovalRequested
    | Escalated
    | Closed
)


def open_incident(finding: Finding, now: Instant, drill: str | None = None) -> Incident:
    first_event = TimelineEvent(now.wall, IncidentState.OPEN, finding.summary)
    return Incident(
        generate_id(), finding, now, IncidentState.OPEN, now, (first_event,), drill=drill
    )


def apply_event(incident: Incident, event: IncidentEvent, now: Instant) -> Incident:
    match event, incident.state:
        case FailureRecurred(finding), IncidentState.RESOLVED:
            return _set_state(
                incident,
                IncidentState.OPEN,
                finding.summary,
                now,
                finding=finding,
                healthy_since=None,
                is_flapping=True,
                relapsed_at=now,
                affected=(),
            )
        case _, IncidentState.RESOLVED:
            return incident
        case RepairSuperseded(), IncidentState.VERIFYING if (
            incident.repaired_at and not incident.healthy_since
        ):
            return _set_state(
                incident, IncidentState.VERIFYING, "it was restarted, not by autoops", now
            )
        case FindingObserved(finding), _:
            return _handle_finding(_interrupt_recovery(incident, finding, now), finding, now)
        case CheckPassed(), _:
            return _handle_passed_check(incident, now)
        case CheckInconclusive(), _ if incident.is_flapping and incident.healthy_since:
            return incident  # a deploy, or another service's outage, is not a new failure
        case CheckInconclusive(), _:
            return _handle_inconclusive_check(replace(incident, healthy_since=None), now)
        case RepairApplied(note, stable_duration_s), _:
            required_stable_s = max(incident.finding.stable_duration_s, stable_duration_s)
            return _set_state(
                incident,
                IncidentState.VERIFYING,
                note,
                now,
                finding=replace(incident.finding, stable_duration_s=required_stable_s),
                repaired_at=now,
                healthy_since=None,
                fallback_state=IncidentState.OPEN,
                pending_plan=None,
            )
        case ApprovalRequested(plan), IncidentState.OPEN | IncidentState.AWAITING_APPROVAL:
            note = f"autoops needs approval to {plan.description}: {plan.approval_reason}"
            return _set_state(
                incident, IncidentState.AWAITING_APPROVAL, note, now, pending_plan=plan
            )
        case Escalated(reason), IncidentState.OPEN | IncidentState.AWAITING_APPROVAL:
            return _set_state(incident, IncidentState.ESCALATED, reason, now, pending_plan=None)
        case Closed(reason), _:
            return _set_state(
                incident, IncidentState.RESOLVED, reason, now, healthy_since=None, pending_plan=None
            )
    return incident


def has_finding_changed(previous: Finding, current: Finding) -> bool:
    return (
        current.severity.rank > previous.severity.rank
        or current.kind != previous.kind
        or current.fingerprint != previous.fingerprint
    )


def _interrupt_recovery(incident: Incident, finding: Finding, now: Instant) -> Incident:
    """Clear `healthy_since`. If flapping, time the new outage from its own start, for its alert."""
    recurred_at = incident.relapsed_at
    if incident.is_flapping and incident.healthy_since:
        recurred_at = now.backdate(ServiceEvidence.from_finding(finding).down_since or now.wall)
    return replace(incident, healthy_since=None, relapsed_at=recurred_at)


def _handle_finding(incident: Incident, finding: Finding, now: Instant) -> Incident:
    previous_finding = incident.finding
    if finding.severity is Status.UNKNOWN:
        if previous_finding.severity is not Status.UNKNOWN and not _is_verification_overdue(
            incident, now
        ):
            return incident
        # The recovery must still be verified for as long as before.
        finding = replace(
            finding,
            stable_duration_s=previous_finding.stable_duration_s,
            startup_timeout_s=previous_finding.startup_timeout_s,
        )
    incident = replace(
        incident, finding=replace(finding, evidence=previous_finding.evidence | finding.evidence)
    )
    if has_finding_changed(previous_finding, finding) and incident.state is not IncidentState.OPEN:
        return _set_state(incident, IncidentState.OPEN, finding.summary, now, pending_plan=None)
    if incident.state is not IncidentState.VERIFYING:
        return incident
    # The incident returns to its previous state, with the note that it had there.
    reasons = (
        event.note
        for event in reversed(incident.timeline)
        if event.state is incident.fallback_state
    )
    note = (
        finding.summary
        if incident.fallback_state is IncidentState.OPEN
        else next(reasons, finding.summary)
    )
    return _set_state(incident, incident.fallback_state, note, now)


def _handle_inconclusive_check(incident: Incident, now: Instant) -> Incident:
    if not _is_verification_overdue(incident, now):
        return incident
    overdue_since = incident.overdue_since or now
    if now.seconds_since(overdue_since) < VERIFICATION_GRACE_S:
        return replace(incident, overdue_since=overdue_since)
    finding = incident.finding
    if finding.severity is not Status.UNKNOWN:
        duration = Duration(now.seconds_since(incident.state_changed_at))
        summary = (
            f"{finding.subject} has not been confirmed healthy in {duration},"
            f" and has not failed again, after this: {finding.summary}"
        )
        advice = "Test by hand whether it works. `autoops check` shows what autoops detects."
        finding = Finding(
            finding.check, finding.subject, "unproven", Status.UNKNOWN, summary, advice=advice
        )
    return _handle_finding(incident, finding, now)


def _is_verification_overdue(incident: Incident, now: Instant) -> bool:
    """Bound the state VERIFYING, in which only an outage is alerted."""
    overdue_s = (
        now.seconds_since(incident.state_changed_at)
        - incident.finding.startup_timeout_s
        - incident.stable_duration_s
    )
    return incident.state is IncidentState.VERIFYING and overdue_s > VERIFICATION_TIMEOUT_S


def _handle_passed_check(incident: Incident, now: Instant) -> Incident:
    healthy_since = incident.healthy_since or now
    if (healthy_duration_s := now.seconds_since(healthy_since)) >= incident.stable_duration_s:
        note = (
            f"it stayed healthy for {Duration(healthy_duration_s)}"
            if healthy_duration_s
            else "a later check found nothing wrong"
        )
        return _set_state(
            incident,
            IncidentState.RESOLVED,
            note,
            now,
            healthy_since=healthy_since,
            pending_plan=None,
        )
    if incident.state is not IncidentState.VERIFYING:
        incident = _set_state(
            incident,
            IncidentState.VERIFYING,
            "it appears healthy again",
            now,
            fallback_state=incident.state,
        )
    return replace(incident, healthy_since=healthy_since)


def _set_state(
    incident: Incident, state: IncidentState, note: str, now: Instant, **changes: object
) -> Incident:
    """Return `incident` in `state`, with a new timeline event and the other field `changes`."""
    timeline = (*incident.timeline, TimelineEvent(now.wall, state, note))
    if len(timeline) > MAX_TIMELINE_EVENTS:  # after weeks of flapping, retain both ends
        timeline = (*timeline[: MAX_TIMELINE_EVENTS // 2], *timeline[-MAX_TIMELINE_EVENTS // 2 :])
    return replace(
        incident,
        state=state,
        state_changed_at=now,
        timeline=timeline,
        overdue_since=None,
        **changes,
    )
