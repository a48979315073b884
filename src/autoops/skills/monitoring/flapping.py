"""Recognises a subject that fails again soon after it has recovered."""

from autoops.model import FLAPPING_STABLE_DURATION_S, Finding, Incident, IncidentState, Instant
from autoops.state.service_evidence import ServiceEvidence
from autoops.store import Store

_CRASH_LOOP_WINDOW_S = 30.0


def find_relapsed_incident(store: Store, finding: Finding, now: Instant) -> Incident | None:
    """Return the resolved incident that `finding` continues, if there is one.

    An incident that needed no alert is continued only by a service that exits by itself again.
    Otherwise each repair is a separate incident, and the repair budget bounds their number.
    """
    key = (finding.check, finding.subject)
    recent_incidents = store.incidents.list_since(now.wall - FLAPPING_STABLE_DURATION_S)
    incident = next(
        (i for i in reversed(recent_incidents) if (i.finding.check, i.finding.subject) == key), None
    )
    if (
        not incident
        or incident.state is not IncidentState.RESOLVED
        or incident.drill
        or not incident.healthy_since  # it was closed without a recovery
        or _get_failure_signature(incident.finding) != _get_failure_signature(finding)
    ):
        return None
    is_crash_loop = (
        finding.kind == "crashed"
        and not ServiceEvidence.from_finding(finding).killed
        and now.seconds_since(incident.state_changed_at) < _CRASH_LOOP_WINDOW_S
    )
    return incident if incident.alert_state or is_crash_loop else None


def _get_failure_signature(finding: Finding) -> tuple[str, str, bool]:
    """Return what identifies a failure. An external kill and an exit have different causes."""
    return finding.kind, finding.fingerprint, bool(ServiceEvidence.from_finding(finding).killed)
