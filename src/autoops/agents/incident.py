"""The incident agent. It applies only the plans that a playbook offers for an incident.

An interactive caller may also restart a configured service, or free space, without an incident.
"""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from autoops import guard
from autoops.agents.tool import ActionToolResult, Role, ToolArguments, ToolResult, tool
from autoops.base.action import Action
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.incidents import alert_delivery, alert_messages
from autoops.model import AuditEntry, FrozenStruct, Incident, IncidentState, PlanSummary, Status
from autoops.skills.incident_response import batch, responder
from autoops.tools.alerts.actions import Escalate
from autoops.units import format_count
lazy from autoops.host.mounts import get_mount_point
lazy from autoops.tools.cleanup.actions.free_disk_space import FreeDiskSpace
lazy from autoops.tools.cleanup.disk_pressure import DiskPressure
lazy from autoops.tools.services.actions.restart_service import RestartService


class UnresolvedIncident(FrozenStruct, frozen=True):
    id: str
    subject: str
    state: IncidentState
    severity: Status
    summary: str
    note: str
    plans: list[PlanSummary]


class IncidentList(ToolResult, frozen=True):
    incidents: list[UnresolvedIncident]
    is_complete = True


class PendingRepairResult(ActionToolResult, frozen=True):
    """Incidents remain, but no action is possible now. The tool itself has not failed."""

    is_complete = True


class RespondArguments(ToolArguments, frozen=True):
    plan: Annotated[str, Meta(description="The id of an offered plan to apply first.")] = ""


class RestartServiceArguments(ToolArguments, frozen=True):
    name: Annotated[str, Meta(description="A configured service.")]


class FreeDiskSpaceArguments(ToolArguments, frozen=True):
    path: Annotated[
        str, Meta(description="Any path on the filesystem. Default: every full filesystem.")
    ] = ""


class EscalateArguments(ToolArguments, frozen=True):
    reason: Annotated[str, Meta(description="Why an operator is needed.", max_length=2000)]
    incident: Annotated[str, Meta(description="The id of the incident.")] = ""


@tool("list-incidents", Role.INCIDENT)
def list_incidents(ctx: Context, _: ToolArguments) -> IncidentList:
    """List the unresolved incidents and their plans, best first."""
    incidents = [
        UnresolvedIncident(
            i.id,
            i.finding.subject,
            i.state,
            i.finding.severity,
            i.finding.summary,
            i.note,
            responder.list_plans(ctx, i),
        )
        for i in ctx.store.incidents.list_unresolved()
    ]
    status = Status.get_worst(incident.severity for incident in incidents)
    return IncidentList(status, format_count(len(incidents), "unresolved incident"), incidents)


@tool("respond", Role.INCIDENT, changes_host=True)
def respond_to_incidents(ctx: Context, args: RespondArguments) -> ActionToolResult:
    """Apply the best allowed plan to each incident, verify the repairs, and escalate the rest."""
    requested_entries = (
        [responder.execute_plan(ctx, args.plan.partition("-")[0], args.plan)] if args.plan else []
    )
    result = ActionToolResult.from_entries(
        *requested_entries, *batch.respond_to_all_incidents(ctx), empty_summary="nothing to repair"
    )
    unresolved = ctx.store.incidents.list_unresolved()
    if result.actions or not unresolved:
        return result
    summary = "; ".join(f"{i.finding.subject} {_describe_pending_state(i)}" for i in unresolved[:5])
    overflow_suffix = f"; and {len(unresolved) - 5} more" if len(unresolved) > 5 else ""
    return PendingRepairResult(Status.WARNING, summary + overflow_suffix)


@tool("restart-service", Role.INCIDENT, changes_host=True)
def restart_service(ctx: Context, args: RestartServiceArguments) -> ActionToolResult:
    """Restart a configured service."""
    return ActionToolResult.from_entries(_execute_repair(ctx, args.name, RestartService(args.name)))


@tool("free-disk-space", Role.INCIDENT, changes_host=True)
def free_disk_space(ctx: Context, args: FreeDiskSpaceArguments) -> ActionToolResult:
    """On a full filesystem, delete the files that the cleanup rules allow."""
    directories = [disk.path for disk in ctx.config.disks if disk.is_directory]
    if args.path:
        path = Path(args.path).absolute()
        disks = [path if path in directories else get_mount_point(path)]
    else:
        candidates = dict.fromkeys(
            [*directories, *(get_mount_point(r.path) for r in ctx.config.cleanups)]
        )
        disks = [disk for disk in candidates if DiskPressure.measure(ctx, disk)]
    entries = [_execute_repair(ctx, str(disk), FreeDiskSpace(disk)) for disk in disks]
    return ActionToolResult.from_entries(
        *entries, empty_summary="no disk with a cleanup rule is full"
    )


@tool("escalate", Role.INCIDENT, changes_host=True)
def escalate_incident(ctx: Context, args: EscalateArguments) -> ActionToolResult:
    """Escalate an incident to an operator, without trying a repair."""
    if args.incident:
        incident = responder.escalate_incident(ctx, args.incident, args.reason)
        result = ActionToolResult(Status.OK, f"incident {incident.id} is {incident.state}")
    elif ctx.caller.interactive:
        alert = alert_messages.build_notice(ctx, Status.WARNING, args.reason)
        result = ActionToolResult.from_entries(
            guard.execute_action(ctx, Escalate("a message", alert), args.reason)
        )
    else:
        raise AutoopsError(
            'the argument "incident" is required: give the id of the incident to escalate'
        )
    alert_delivery.flush_outbox(ctx)
    return result


def _describe_pending_state(incident: Incident) -> str:
    match incident.state:
        case IncidentState.AWAITING_APPROVAL:
            return f"awaits approval: `autoops approve {incident.id}`"
        case IncidentState.ESCALATED:
            return f"needs an operator: {incident.note}"
        case IncidentState.VERIFYING:
            return "is being verified after a repair"
        case _:
            return "awaits a repair that is deferred or in progress"


def _execute_repair(ctx: Context, subject: str, action: Action) -> AuditEntry:
    """Execute `action` through the incident of `subject`, if that incident offers it as a plan.

    Otherwise execute it directly for an interactive caller, or raise `AutoopsError`.
    """
    for incident in ctx.store.incidents.list_unresolved():
        if incident.finding.subject == subject and incident.state is not IncidentState.VERIFYING:
            for plan in responder.list_plans(ctx, incident):
                if plan.description == action.get_description():
                    return responder.execute_plan(ctx, incident.id, plan.id)
    if not ctx.caller.interactive:
        raise AutoopsError(f"no open incident offers a plan to {action.get_description()}")
    return guard.execute_action(ctx, action, "requested by an operator")


TOOLS = (list_incidents, respond_to_incidents, restart_service, free_disk_space, escalate_incident)
