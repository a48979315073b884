"""Flat representations of incidents and audit entries, for display and for JSON output."""

import msgspec

from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    ChangeRecord,
    Evidence,
    FrozenStruct,
    Incident,
    IncidentState,
    PlanSummary,
    Status,
    Target,
    TimelineEvent,
)
from autoops.store import Store
from autoops.units import Timestamp


class AuditEntryView(FrozenStruct, frozen=True):
    id: str
    at: Timestamp
    caller: str
    action: str
    effect: ActionEffect
    targets: tuple[Target, ...]
    description: str
    reason: str
    result: ActionStatus
    detail: str
    data: Evidence
    incident: str | None
    undoable: bool
    duration_s: float = msgspec.field(name="took_s")


class IncidentView(FrozenStruct, frozen=True):
    id: str
    check: str
    subject: str
    kind: str
    state: IncidentState
    severity: Status
    opened_at: Timestamp
    resolved_at: Timestamp | None
    summary: str
    note: str
    advice: str
    evidence: Evidence
    actions: tuple[AuditEntryView, ...]
    timeline: tuple[TimelineEvent, ...]
    recent_changes: tuple[ChangeRecord, ...]
    pending_plan: PlanSummary | None = msgspec.field(name="waiting")
    explanation: str
    drill: bool


def build_audit_entry_view(entry: AuditEntry) -> AuditEntryView:
    fields = {
        name: getattr(entry, name)
        for name in AuditEntryView.__struct_fields__
        if hasattr(entry, name)
    }
    fields.update(at=entry.at.wall, undoable=entry.undo is not None)
    return AuditEntryView(**fields)


def build_incident_view(store: Store, incident: Incident) -> IncidentView:
    finding = incident.finding
    return IncidentView(
        id=incident.id,
        check=finding.check,
        subject=finding.subject,
        kind=finding.kind,
        state=incident.state,
        severity=finding.severity,
        opened_at=incident.opened_at.wall,
        resolved_at=incident.state_changed_at.wall
        if incident.state is IncidentState.RESOLVED
        else None,
        summary=finding.summary,
        note=incident.note,
        advice=finding.advice,
        evidence=finding.evidence,
        actions=tuple(map(build_audit_entry_view, store.audit_log.list_for_incident(incident.id))),
        timeline=incident.timeline,
        recent_changes=incident.recent_changes,
        pending_plan=incident.pending_plan
        if incident.state is IncidentState.AWAITING_APPROVAL
        else None,
        explanation=incident.explanation,
        drill=incident.drill is not None,
    )
