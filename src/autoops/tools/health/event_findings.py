"""Builds the findings and change records for reboots and OOM kills."""

from collections.abc import Sequence

from msgspec.structs import replace

from autoops.context import Context
from autoops.host.services import is_same_service
from autoops.host.types.system_events import OomKill, ShutdownRecord
from autoops.model import ChangeRecord, Evidence, Finding, Incident, Instant, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.units import MINUTE, Size, Timestamp, format_count

_CHECK = "health"
_MEMORY_WINDOW_S = 15 * MINUTE
_MAX_CLOCK_SKEW_S = 2.0
_UNKNOWN_PROCESS_WINDOW_S = 30.0
_SERVICE_FAILURE_KINDS = ("crashed", "unavailable", "unit_failed", "job_failed")


def build_reboot_change(now: Instant, boot_end: ShutdownRecord | None) -> ChangeRecord:
    if boot_end is None:
        summary = "the machine rebooted; it has no record of how the previous boot ended"
    else:
        summary = f"the machine rebooted {'on request' if boot_end.is_clean else 'unexpectedly'}"
    return ChangeRecord(now.wall, "reboot", "boot", summary)


def build_reboot_finding(ctx: Context, boot_end: ShutdownRecord) -> Finding:
    now = ctx.now()
    ended_at = boot_end.last_entry_at or now.wall - now.uptime_s
    evidence = {
        "last_entry_at": boot_end.last_entry_at and str(Timestamp(boot_end.last_entry_at)),
        "pstore": list(boot_end.pstore_lines),
        "last_lines": list(boot_end.last_lines),
    }
    cause = boot_end.cause or "no cause was recorded, as after a power loss or a reset"
    return Finding(
        _CHECK,
        "boot",
        "unexpected_reboot",
        Status.WARNING,
        f"The machine is up again after an unexpected reboot: {cause}",
        {key: value for key, value in evidence.items() if value}
        | _build_peak_memory_evidence(ctx, ended_at),
        "Read the end of the previous boot's log (on Linux, `journalctl -b -1 -e`), and check the"
        " power supply or the hypervisor's events.",
        fingerprint=now.boot_id,
    )


def build_kill_change(kill: OomKill, subject: str | None) -> ChangeRecord:
    return ChangeRecord(
        Timestamp(kill.timestamp), "oom_kill", subject or "oom", _describe_kill(kill)
    )


def build_oom_finding(ctx: Context, kills: Sequence[OomKill]) -> Finding:
    last_kill = kills[-1]
    other_kills_suffix = (
        f", after {format_count(len(kills) - 1, 'other kill')}" if len(kills) > 1 else ""
    )
    evidence: Evidence = {
        "killed_at": str(Timestamp(last_kill.timestamp)),
        "process": last_kill.process_name,
        "pid": last_kill.pid,
        "unit": last_kill.unit,
        "memory_bytes": last_kill.memory_bytes,
        "earlier_kills": [_describe_kill(kill) for kill in kills[:-1]],
    }
    advice = "raise that memory limit" if last_kill.limited_cgroup else "add memory"
    return Finding(
        _CHECK,
        "oom",
        "oom_kill",
        Status.WARNING,
        f"Out of memory: {_describe_kill(last_kill)}{other_kills_suffix}",
        {key: value for key, value in evidence.items() if value}
        | _build_peak_memory_evidence(ctx, last_kill.timestamp),
        f"Reduce the program's memory use, or {advice}. `journalctl -k` has the kernel's report.",
        fingerprint=last_kill.unit or last_kill.process_name,
    )


def attach_to_service_incident(ctx: Context, kill: OomKill) -> str | None:
    """Add `kill` to the evidence of the incident that it caused, and return that subject."""

    def attach_evidence() -> str | None:
        since = kill.timestamp - (
            _MAX_CLOCK_SKEW_S if kill.pid or kill.unit else _UNKNOWN_PROCESS_WINDOW_S
        )
        for incident in ctx.store.incidents.list_since(since):
            if _is_caused_by(incident, kill, since):
                finding = incident.finding
                evidence = finding.evidence | {"oom_kill": _describe_kill(kill)}
                ctx.store.incidents.save(
                    replace(incident, finding=replace(finding, evidence=evidence))
                )
                return finding.subject
        return None

    return ctx.store.run_in_transaction(attach_evidence)


def _is_caused_by(incident: Incident, kill: OomKill, since: float) -> bool:
    finding = incident.finding
    if finding.check != "services" or finding.kind not in _SERVICE_FAILURE_KINDS:
        return False
    if not (kill.pid or kill.unit):  # the kernel's log cannot be read
        is_killed = "SIGKILL" in finding.summary or "lack of memory" in finding.summary
        return is_killed and incident.opened_at.wall >= since
    # The run id of a `command` service ends with the pid that its scope is named after.
    leader_pid = (ServiceEvidence.from_finding(finding).run or "").rpartition(":")[2]
    if leader_pid == str(kill.pid) or kill.unit.startswith(f"autoops-{leader_pid}-"):
        return True
    template = kill.unit.partition("@")[0]  # `postgresql` matches postgresql@15-main.service
    return any(is_same_service(finding.subject, name) for name in (kill.unit, template))


def _describe_kill(kill: OomKill) -> str:
    process_label = f"{kill.process_name} (pid {kill.pid})" if kill.pid else "a process"
    if kill.unit:
        process_label = f"{process_label} in {kill.unit}" if kill.pid else kill.unit
    size = f", which held {Size(kill.memory_bytes)}" if kill.memory_bytes else ""
    limit = f", at the limit of cgroup {kill.limited_cgroup}" if kill.limited_cgroup else ""
    return f"{kill.killer} killed {process_label}{size}{limit}"


def _build_peak_memory_evidence(ctx: Context, until: float) -> Evidence:
    """Return the machine's peak memory usage in the 15 minutes before `until`."""
    samples = ctx.store.samples
    points = samples.list_points(
        "memory_percent", until - _MEMORY_WINDOW_S, until, now=ctx.now().wall
    )
    return {"peak_memory_percent_before": max(point.peak for point in points)} if points else {}
