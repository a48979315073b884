"""The infra agent. It reviews services, updates, the firewall and coverage."""

from typing import Annotated, Literal

from msgspec import Meta

from autoops.agents.tool import (
    ActionToolResult,
    CheckToolResult,
    Role,
    ToolArguments,
    ToolResult,
    tool,
)
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.model import Status
from autoops.skills.infra_review.services import ServiceStatus, list_statuses, manage_service
from autoops.skills.monitoring import check_runner, detection
from autoops.units import format_count
lazy from autoops.skills.coverage.builder import refresh_coverage
lazy from autoops.state.coverage import CellState

_MAX_GAP_ROW_COUNT = 20
_STATUS_BY_STATE = {
    "running": Status.OK,
    "idle": Status.OK,
    "starting": Status.OK,
    "held": Status.OK,
    "unknown": Status.UNKNOWN,
}


class ManageServicesArguments(ToolArguments, frozen=True):
    action: Annotated[
        Literal["status", "start", "stop", "restart", "enable"],
        Meta(description="Only an operator may use any but status."),
    ] = "status"
    name: Annotated[str, Meta(description="A configured service; omit to show all.")] = ""


class ManageServicesResult(ActionToolResult, frozen=True):
    services: tuple[ServiceStatus, ...] = ()

    @property
    def is_complete(self) -> bool:
        return self.status is Status.OK if self.actions else self.status is not Status.UNKNOWN


@tool("manage-services", Role.INFRA, changes_host=True)
def manage_services(ctx: Context, args: ManageServicesArguments) -> ManageServicesResult:
    """Show the configured services, or start, stop, restart or enable one."""
    if args.action == "status":
        statuses = list_statuses(ctx, args.name or None)
        status = Status.get_worst(
            _STATUS_BY_STATE.get(service.state, Status.WARNING) for service in statuses
        )
        running_count = sum(service.state == "running" for service in statuses)
        summary = f"{running_count} of {format_count(len(statuses), 'configured service')} running"
        return ManageServicesResult(
            status, summary if statuses else "no service is configured", (), tuple(statuses)
        )
    if not ctx.caller.interactive:
        raise AutoopsError(
            f"only an operator may {args.action} a service outside an incident's plans"
        )
    if not args.name:
        raise AutoopsError(f'the argument "name" is required: the service to {args.action}')
    result = ActionToolResult.from_entries(manage_service(ctx, args.name, args.action))
    return ManageServicesResult(result.status, result.summary, result.actions)


@tool("check-updates", Role.INFRA)
def check_updates(ctx: Context, _: ToolArguments) -> CheckToolResult:
    """Report pending and security updates, and whether a reboot is needed."""
    return _run_check(ctx, "updates")


@tool("check-firewall", Role.INFRA)
def check_firewall(ctx: Context, _: ToolArguments) -> CheckToolResult:
    """Report the inbound policy, and changes to the rules."""
    return _run_check(ctx, "firewall")


class CoverageArguments(ToolArguments, frozen=True):
    name: Annotated[str, Meta(description="A row to explain.")] = ""


class CoverageResult(ToolResult, frozen=True):
    gaps: dict[str, str] = {}
    details: tuple[str, ...] = ()


@tool("check-coverage", Role.INFRA)
def check_coverage(ctx: Context, args: CoverageArguments) -> CoverageResult:
    """List what is not watched, backed up or drilled."""
    coverage = refresh_coverage(ctx)
    rows = [row for row in coverage.rows if args.name.casefold() in ("", row.name.casefold())]
    if not rows:
        raise AutoopsError(f'coverage has no row named "{args.name}"')
    gaps: dict[str, str] = {}
    for row in rows:
        if (aspects := row.list_aspects(CellState.GAP)) and len(gaps) < _MAX_GAP_ROW_COUNT:
            gaps[f"{row.name} ({row.kind})" if row.name in gaps else row.name] = " ".join(aspects)
    details = list(coverage.errors)
    for row in rows if args.name else ():
        details += row.list_reasons()
        details += (f"{fix.instruction}\n{fix.text}".rstrip() for fix in row.list_fixes())
    return CoverageResult(Status.OK, coverage.summary, gaps, tuple(details))


def _run_check(ctx: Context, check_name: str) -> CheckToolResult:
    if check_name in ctx.config.checks.disabled:
        if not ctx.read_only:
            detection.remove_check_state(ctx, check_name)
        return CheckToolResult(Status.OK, f"not checked: {check_name} is in checks.disabled")
    return CheckToolResult.from_report(*check_runner.run_checks(ctx, [check_name]))


TOOLS = (manage_services, check_updates, check_firewall, check_coverage)
