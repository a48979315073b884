"""Adds a service that fails when a disk fills up to the incident of that disk."""

from autoops.model import Finding, Incident, IncidentState, Instant, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.store import Store
from autoops.units import MINUTE

_CORRELATED_KINDS = ("probe_error", "unavailable")
"""A crash or a hang keeps its own incident, which its restart needs."""
_FULL_PERCENT = 99
_CORRELATION_WINDOW_S = 2 * MINUTE
_RECOVERY_GRACE_S = 15.0
"""How long a service gets to recover once there is space again."""


def find_causing_incident(store: Store, finding: Finding, now: Instant) -> Incident | None:
    """Return the incident of a filesystem that became full shortly before `finding`, if any."""
    if finding.check != "services" or finding.kind not in _CORRELATED_KINDS:
        return None
    down_since = ServiceEvidence.from_finding(finding).down_since or 0.0
    for incident in store.incidents.list_since(now.wall - _RECOVERY_GRACE_S):
        has_space = (
            incident.healthy_since and now.seconds_since(incident.healthy_since) > _RECOVERY_GRACE_S
        )
        if not _is_disk_full(incident.finding) or incident.drill or has_space:
            continue
        if finding.subject in incident.affected:
            alert_state = incident.alert_state
            # The disk incident would not alert an outage that began after its last alert.
            is_new = (
                alert_state and alert_state.has_affected and down_since > alert_state.sent_at.wall
            )
            return None if is_new else incident
        is_still_full = incident.state is not IncidentState.RESOLVED and not incident.healthy_since
        if is_still_full and now.seconds_since(incident.state_changed_at) < _CORRELATION_WINDOW_S:
            return incident
    return None


def _is_disk_full(finding: Finding) -> bool:
    if finding.kind not in ("disk_full", "inodes_full") or finding.severity is not Status.CRITICAL:
        return False
    return any(
        (finding.evidence.get(k) or 0) >= _FULL_PERCENT for k in ("percent", "inode_percent")
    )
