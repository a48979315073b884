"""The first line of an alert: whether the service is up now, the cause, and one next step."""

from msgspec.structs import astuple

from autoops.base.evidence_format import elide_middle
from autoops.codec import escape_control_characters
from autoops.context import Context
from autoops.host.log_command import format_log_command
from autoops.model import Finding, FrozenStruct, Incident, IncidentState, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import output_log
from autoops.units import Duration

_MIN_CAUSE_LENGTH = 60
_MIN_DETAIL_LENGTH = 30
_MAX_NEXT_STEP_LENGTH = 120
_DIAGNOSE_FIRST_KINDS = ("crashed", "unit_failed", "job_failed", "error_burst")
"""The advice of these findings applies only after the reader has seen the log."""
_SECONDARY_KINDS = ("stopped", "unavailable")
_AVAILABILITY_BY_KIND = {
    **dict.fromkeys(("crashed", "stopped", "hung", "missing", "unavailable"), "DOWN"),
    "probe_error": "up but FAILING",
    **dict.fromkeys(
        ("partly_frozen", "cert_expiring", "cpu_limit", "memory_limit", "reload_failed"), "still up"
    ),
}


class AlertHeadline(FrozenStruct, frozen=True):
    prefix: str
    cause: str
    detail: str
    suffix: str
    short_suffix: str

    def format_line(self, max_length: int) -> str:
        """Join the parts. To fit, use `short_suffix`, then shorten `detail`, and last `cause`."""
        prefix, cause, detail, suffix, short_suffix = map(escape_control_characters, astuple(self))
        if len(prefix + cause + detail + suffix) > max_length:
            suffix = min(suffix, short_suffix, key=len)
        available_length = max(max_length - len(prefix + suffix), _MIN_CAUSE_LENGTH)
        cause = elide_middle(cause, available_length)
        available_length -= len(cause)
        has_space_for_detail = available_length >= min(len(detail), _MIN_DETAIL_LENGTH)
        detail = elide_middle(detail, available_length) if has_space_for_detail else ""
        return elide_middle(prefix + cause + detail + suffix, max_length)


def describe_problem(ctx: Context, incident: Incident, label: str) -> AlertHeadline:
    """Return the headline of an unresolved incident. `label` is the severity as displayed."""
    finding = incident.finding
    name, (cause, detail) = _get_service_name(finding), _split_summary(finding)
    state = _get_availability(finding)
    if incident.healthy_since:
        state = "up for now" if state else "OK for now"
    if incident.is_flapping:
        state = f"flapping, and {state}" if state else "flapping"
    if state and cause.startswith(f"{name} "):
        cause = f"it{cause.removeprefix(name)}"
        if _get_availability(finding):
            cause = cause.removeprefix("it is running, but ")
    error = ServiceEvidence.from_finding(finding).last_error
    if error and finding.kind in ("probe_error", "unavailable"):
        cause += f"; it logged: {error.rstrip('.')}"
    if incident.affected:
        detail += f"; DOWN since then: {', '.join(incident.affected)}"
    prefix = f"{label}: {name} is {state}: " if state else f"{label}: "
    command = _select_command(ctx, incident)
    next_step = _select_advice(incident) or command
    return AlertHeadline(prefix, cause, detail, f". Next: {next_step}", f". Next: {command}")


def describe_recovery(incident: Incident) -> AlertHeadline:
    finding = incident.finding
    label = "repaired" if incident.ended_by_repair else "resolved"
    state = "up" if _get_availability(finding) in ("DOWN", "up but FAILING") else "OK"
    recovered_at = incident.healthy_since or incident.state_changed_at
    down_since = ServiceEvidence.from_finding(finding).down_since or recovered_at.wall
    duration = Duration(
        max(recovered_at.seconds_since(incident.opened_at), recovered_at.wall - down_since)
    )
    # The last finding may be about a dependent service or a stage of the repair, not the cause.
    is_secondary_finding = (
        _get_service_name(finding) != finding.subject or finding.kind in _SECONDARY_KINDS
    )
    cause, detail = (
        (incident.timeline[0].note, "") if is_secondary_finding else _split_summary(finding)
    )
    prefix = f"{label}: {finding.subject} is {state} again after {duration} (was: "
    return AlertHeadline(prefix, cause.rstrip("."), detail, ")", ")")


def _split_summary(finding: Finding) -> tuple[str, str]:
    """Return the cause and the remainder, which for a log is its line count in parentheses."""
    cause, separator, remainder = finding.summary.rpartition(" (")
    if cause and finding.kind == "error_burst":
        return cause, separator + remainder
    return finding.summary.rstrip("."), ""


def _get_service_name(finding: Finding) -> str:
    return ServiceEvidence.from_finding(finding).service or finding.subject


def _get_availability(finding: Finding) -> str:
    """Return whether the service is up, in words; "" if `finding` does not tell."""
    is_service = finding.check == "services" or finding.kind == "reload_failed"
    return _AVAILABILITY_BY_KIND.get(finding.kind, "") if is_service else ""


def _select_advice(incident: Incident) -> str:
    """Return the advice or its first sentence; "" if a command is the better next step."""
    finding = incident.finding
    if incident.state is IncidentState.AWAITING_APPROVAL or finding.kind in _DIAGNOSE_FIRST_KINDS:
        return ""
    candidates = (finding.advice, finding.advice.partition(". ")[0])
    return next((advice for advice in candidates if len(advice) <= _MAX_NEXT_STEP_LENGTH), "")


def _select_command(ctx: Context, incident: Incident) -> str:
    finding = incident.finding
    if incident.state is IncidentState.AWAITING_APPROVAL:
        return f"autoops approve {incident.id}"
    if finding.check == "services" and finding.severity is not Status.UNKNOWN:
        service = ctx.config.find_service(_get_service_name(finding))
        if service and service.command:
            return f"read {output_log.get_path(ctx.home, service.name)}"
        if service and service.is_containerized:
            return f"autoops incidents {incident.id}"
        if unit := ServiceEvidence.from_finding(finding).unit or (service and service.name):
            return format_log_command(unit)
    return f"autoops incidents {incident.id}"
