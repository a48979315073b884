"""The rule-based Lead. It runs a cycle by calling the agents' tools in order."""

from collections.abc import Mapping

from autoops.agents import registry
from autoops.agents.cycles import CYCLE_STEPS
from autoops.agents.tool import ActionToolResult, CheckToolResult, HostCheckResult, Role, ToolResult
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.incidents import alert_delivery
from autoops.model import (
    ActionEffect,
    ActionStatus,
    Cycle,
    Evidence,
    Finding,
    FrozenStruct,
    Instant,
    Status,
    Target,
    TargetKind,
)
from autoops.skills.monitoring import check_runner
from autoops.state import cycle_runs
lazy from autoops.agents import redteam
lazy from autoops.skills.coverage.builder import refresh_coverage
lazy from autoops.skills.drills import runner
lazy from autoops.skills.infra_review import command_services

# The failures of these tools are already incidents, so the cycle does not report them again.
_SELF_REPORTING_TOOLS = ("respond", "manage-services")


class CycleResult(FrozenStruct, frozen=True):
    cycle: Cycle
    status: Status
    complete: bool
    """Every step finished its job, regardless of what it found."""
    checks: dict[str, Evidence]
    anomalies: tuple[Finding, ...]
    steps: dict[str, ToolResult]
    lead: str = "rules"
    note: str = ""


def run_cycle(ctx: Context, cycle: Cycle) -> CycleResult:
    """Run every step of `cycle`, even after one fails. `redteam` needs a running daemon loop."""
    started_at = start_cycle(ctx, cycle)
    if cycle is Cycle.REDTEAM:
        result = redteam.summarize_results(runner.run_scheduled_drill(ctx))
        return finish_cycle(ctx, cycle, started_at, {runner.RANDOM_ATTACK: result})
    results = {
        name: call_tool(ctx, step.role, name) for step in CYCLE_STEPS[cycle] for name in step.tools
    }
    return finish_cycle(ctx, cycle, started_at, results)


def start_cycle(ctx: Context, cycle: Cycle) -> Instant:
    started_at = ctx.now()
    has_command_services = cycle is Cycle.MONITORING and any(
        service.command for service in ctx.config.services
    )
    if (
        has_command_services
        and not ctx.read_only
        and not ctx.locks.is_locked(check_runner.LOOP_LOCK)
    ):
        command_services.start_commands(ctx)
    if cycle is Cycle.INFRA:  # not a step, which would cost a request when Claude leads
        try:
            refresh_coverage(ctx)
        except (AutoopsError, OSError) as error:
            ctx.log(f"cannot refresh the coverage: {format_error(error)}", Status.WARNING)
    return started_at


def call_tool(ctx: Context, role: Role, name: str) -> ToolResult:
    """Call the tool `name` of `role` with default arguments. An error becomes a CRITICAL result."""
    tool = registry.get_tool(name, role)
    try:
        result: ToolResult = tool.run(ctx, tool.arguments_type())
    except (AutoopsError, OSError) as error:
        return ToolResult(Status.CRITICAL, format_error(error))
    return result


def finish_cycle(
    ctx: Context,
    cycle: Cycle,
    started_at: Instant,
    results: Mapping[str, ToolResult],
    lead: str = "rules",
    note: str = "",
) -> CycleResult:
    """Compute the cycle's status from the tool `results`, and record the run."""
    # A refused or failed repair is reported through its incident, and does not fail the cycle.
    evaluated_results = [
        result
        for name, result in results.items()
        if not (name == "respond" and isinstance(result, ActionToolResult))
    ]
    status, now = Status.get_worst(result.status for result in evaluated_results), ctx.now()
    failures = tuple(
        f"{name}: {text}"[:500]
        for name, result in results.items()
        for text in _list_unreported_failures(ctx, name, result)
    )
    is_scheduled = cycle is not Cycle.REDTEAM or ctx.config.drills.scheduled
    max_interval_s = (
        ctx.config.get_timing(cycle).get_max_interval_s(now.wall) if is_scheduled else None
    )
    reason = next(
        (
            result.summary[:200]
            for result in evaluated_results
            if result.status is status is not Status.OK
        ),
        "",
    )
    cycle_run = cycle_runs.CycleRun(
        now.wall,
        cycle,
        started_at,
        now.seconds_since(started_at),
        status,
        max_interval_s,
        lead,
        failures,
        reason,
    )
    cycle_runs.save_run(ctx.store, cycle_run)
    ctx.log(f"cycle {cycle}: {status}" + (f"; {note}" if note else ""), status)
    if cycle is Cycle.MONITORING:
        alert_delivery.send_heartbeat(ctx)
    return CycleResult(
        cycle,
        status,
        all(result.is_complete for result in evaluated_results),
        {
            name: check
            for result in results.values()
            if isinstance(result, HostCheckResult)
            for name, check in result.checks.items()
        },
        tuple(
            finding
            for result in results.values()
            if isinstance(result, CheckToolResult | HostCheckResult)
            for finding in result.anomalies
        ),
        dict(results),
        lead,
        note,
    )


def _list_unreported_failures(ctx: Context, tool: str, result: ToolResult) -> list[str]:
    if result.status is not Status.CRITICAL or result.is_complete or tool in _SELF_REPORTING_TOOLS:
        return []
    if not isinstance(result, ActionToolResult):
        return [result.summary]
    backup_targets = {Target.create(TargetKind.BACKUP, job.name) for job in ctx.config.backups}
    return [
        f"{entry.description}: {entry.detail}"
        for entry in result.actions
        if entry.result in (ActionStatus.FAILED, ActionStatus.REFUSED)
        and not (
            entry.effect is ActionEffect.ADDITIVE and backup_targets.intersection(entry.targets)
        )
    ]
