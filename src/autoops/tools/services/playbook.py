"""Plans the repair of a service that is down, hung or over its limit."""

from collections.abc import Iterator
from pathlib import Path

from autoops.base.playbook import NoAction, Plan
from autoops.config.base import RepairPolicy
from autoops.config.services import RestartTrigger, ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.services import TRANSITIONAL_PHASES, ServicePhase
from autoops.model import ActionStatus, AuditEntry, Finding
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import config_versions
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from autoops.tools.services.backends.factory import open_backend
from autoops.units import format_count
lazy from autoops.state import proofs, proven_repairs
lazy from autoops.tools.services.actions.restore_config import RestoreConfig

_MAX_DISPLAYED_PATHS = 5
_RESTART_CAUSE_BY_KIND = {
    "crashed": RestartCause.DOWN,
    "stopped": RestartCause.DOWN,
    "hung": RestartCause.HUNG,
    "probe_error": RestartCause.PROBE_ERROR,
    "cpu_limit": RestartCause.OVER_LIMIT,
    "memory_limit": RestartCause.OVER_LIMIT,
}
_NO_ACTION_REASONS = {
    "probe_misconfigured": "a probe that has never succeeded does not justify a restart",
    "partly_frozen": "a service that works is not restarted",
    "unavailable": "it may still be starting or stopping",
    "job_failed": "autoops never runs a job again by itself",
    "cert_expiring": "a restart does not renew a certificate",
    "missing": "the service is missing or masked, so it cannot be started",
    "unit_failed": "autoops restarts only configured services",
    "reload_failed": "a restart could fail for the same reason, and stop the service",
    "container_failed": "autoops restarts only configured containers",
    "engine_down": "autoops restarts the engine only if it is a configured service",
    "unlisted_command": "only an operator may stop it",
}


def generate_plans(ctx: Context, finding: Finding) -> Iterator[Plan | NoAction]:
    evidence = ServiceEvidence.from_finding(finding)
    # A service that went down with a dependency is restarted in the incident of that dependency.
    service = ctx.config.find_service(evidence.service or finding.subject)
    phase = evidence.state or ServicePhase.CRASHED
    if not service or finding.kind not in (*_RESTART_CAUSE_BY_KIND, "rollback_interrupted"):
        yield NoAction(_NO_ACTION_REASONS.get(finding.kind, "it is no longer configured"))
        return
    if finding.kind == "stopped" and not service.restart_stopped:
        yield NoAction("it did not crash, and restart_stopped is not set")
        return
    if (
        evidence.good_version
        and evidence.edited_version
        and service.repair is not RepairPolicy.NEVER
    ):
        rollback = RestoreConfig(service.name, evidence.good_version, evidence.edited_version)
        yield from _generate_rollback_plans(ctx, service, finding, rollback)
    if finding.kind == "rollback_interrupted":
        if service.repair is RepairPolicy.NEVER:
            yield NoAction('it has repair = "never"')
    elif finding.kind in RestartTrigger and finding.kind not in service.restart_on:
        yield NoAction(f'its restart_on does not list "{finding.kind}"')
    elif finding.kind == "probe_error" and evidence.probe_is_proven is False:
        yield NoAction(_NO_ACTION_REASONS["probe_misconfigured"])
    elif finding.kind == "crashed" and phase != ServicePhase.CRASHED:
        yield NoAction("its service manager keeps restarting it, and that does not help")
    elif phase in TRANSITIONAL_PHASES:
        yield NoAction("its service manager is still starting or stopping it")
    else:
        cause, container = _RESTART_CAUSE_BY_KIND[finding.kind], evidence.container or ""
        yield plan_restart(ctx, service, cause, run_id=evidence.run or "", container=container)


def plan_restart(
    ctx: Context,
    service: ServiceConfig,
    cause: RestartCause,
    *,
    run_id: str = "",
    mount: Path | None = None,
    container: str = "",
) -> Plan | NoAction:
    """Return a restart plan, or `NoAction` for `repair = "never"`. Any playbook may call this.

    The plan needs approval for `repair = "ask"`, for `"proven"` without a current proof, or if a
    running service would load edited files.
    """
    if service.repair is RepairPolicy.NEVER:
        return NoAction(f'{service.name} has repair = "never"')
    action = RestartService(
        service.name, cause, "" if cause is RestartCause.DOWN else run_id, mount, container
    )
    if service.repair is RepairPolicy.ASK:
        return Plan(action, f'{service.name} has repair = "ask"')
    if cause is not RestartCause.DOWN and _would_load_changes(ctx, service):
        return Plan(action, "its configuration changed since it started")
    return Plan(action, action.describe_missing_proof(ctx))


def _would_load_changes(ctx: Context, service: ServiceConfig) -> bool:
    if not service.config:
        return False
    try:
        with open_backend(ctx, service) as backend:
            return config_versions.has_changed_since_start(ctx, service, backend.get_state())
    except HostError:
        return True


def _generate_rollback_plans(
    ctx: Context, service: ServiceConfig, finding: Finding, rollback: RestoreConfig
) -> Iterator[Plan | NoAction]:
    evidence = ServiceEvidence.from_finding(finding)
    previous_attempts = _list_attempts(ctx, finding)
    has_restarted = any(entry.action == RestartService.name for entry in previous_attempts)

    if service.rollback is RepairPolicy.NEVER:
        yield NoAction(f'{service.name} has rollback = "never"')
    elif any(
        e.action == RestoreConfig.name and e.result is ActionStatus.FAILED
        for e in previous_attempts
    ):
        yield NoAction("its last good configuration did not help")
    else:
        is_automatic = proven_repairs.is_automatic(ctx, service, proofs.BREAK_CONFIG)
        can_restart = is_automatic or proven_repairs.is_automatic(ctx, service, proofs.KILL_SERVICE)
        # The edit may not be the cause, so retry once.
        if can_restart and evidence.state == ServicePhase.CRASHED and not has_restarted:
            yield Plan(
                RestartService(service.name, RestartCause.DOWN, precedes_rollback=is_automatic)
            )
        reason = "" if is_automatic else _describe_risk(evidence)
        if reason and proven_repairs.allows_automation(service, proofs.BREAK_CONFIG):
            reason += f"; {rollback.describe_missing_proof(ctx)}"
        yield Plan(rollback, reason)


def _describe_risk(evidence: ServiceEvidence) -> str:
    paths = evidence.changed[:_MAX_DISPLAYED_PATHS]
    other_count = (evidence.changed_count or len(evidence.changed)) - len(paths)
    count_suffix = f" and {format_count(other_count, 'other path')}" if other_count else ""
    return (
        f"it may restart the service several times, and revert any or all of the changes to"
        f" {', '.join(paths)}{count_suffix}"
    )


def _list_attempts(ctx: Context, finding: Finding) -> list[AuditEntry]:
    return [
        entry
        for incident in ctx.store.incidents.list_unresolved(finding.check)
        if incident.finding.subject == finding.subject
        for entry in ctx.store.audit_log.list_for_incident(incident.id)
    ]
