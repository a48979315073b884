"""The redteam agent. It injects one small fault at a time, and reverts it."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from autoops.agents.tool import Role, Tool, ToolArguments, ToolResult, tool
from autoops.config.drills import DrillScope, ServiceFaultName
from autoops.context import Context
from autoops.host.process_identity import get_own_identity
from autoops.model import Status
from autoops.reporting import scorecard
from autoops.skills.drills import observation, runner, selection, setup
from autoops.state import drill_lease
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.faults.base import DrillSkippedError
from autoops.tools.faults.registry import ALERT_PATH, FAULTS
from autoops.tools.services.lookup import require_service
from autoops.units import Duration, Timestamp

_EXTRA_LEASE_S = 90.0
"""Added to the lease, because an operator or a model is slower between steps than the rules."""


class DrillRunResult(ToolResult, frozen=True):
    drills: tuple[DrillResult, ...]


class AttackArguments(ToolArguments, frozen=True):
    scope: Annotated[
        DrillScope | None,
        Meta(description="canary: a temporary service, file or disk. host: the machine itself."),
    ] = None


class DrillServiceArguments(ToolArguments, frozen=True):
    fault: Annotated[ServiceFaultName, Meta(description="The fault to inject.")]
    service: Annotated[str, Meta(description="A configured service with drill = true.")]


class AttackResult(ToolResult, frozen=True):
    fault: str
    drill: str | None = None
    """The drill's id, if the fault was injected."""
    until: Timestamp | None = None
    """When the lease expires."""
    result: DrillResult | None = None
    """Set if the drill has already ended."""


class CleanupAttackResult(ToolResult, frozen=True):
    result: DrillResult | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the drill left no residue. A failed drill does not make the tool incomplete."""
        return not self.result or self.result.clean


def summarize_results(results: Sequence[DrillResult]) -> DrillRunResult:
    status = Status.CRITICAL if any(result.is_failure for result in results) else Status.OK
    return DrillRunResult(
        status, "; ".join(map(scorecard.format_headline, results)), tuple(results)
    )


@tool(runner.RANDOM_ATTACK, Role.REDTEAM, changes_host=True)
def inject_random_fault(ctx: Context, args: AttackArguments) -> AttackResult:
    """Inject the allowed fault whose proof is oldest. cleanup-attack removes it."""
    try:
        scope = _resolve_scope(ctx, args)
        if choice := _choose_service_drill(ctx, args):
            return _run_service_drill(ctx, *choice)
        fault = selection.choose_fault(ctx, scope)
    except DrillSkippedError as error:
        return AttackResult(Status.WARNING, str(error), runner.RANDOM_ATTACK)
    return _inject_fault(ctx, fault, args)


@tool("drill-service", Role.REDTEAM, changes_host=True)
def drill_service(ctx: Context, args: DrillServiceArguments) -> AttackResult:
    """Run a whole drill on a configured service, with real downtime. It needs no cleanup.

    Unattended, it runs only within drills.window, and for a fault in drills.service_faults.
    """
    return _run_service_drill(ctx, args.fault.value, require_service(ctx, args.service).name)


@tool("cleanup-attack", Role.REDTEAM, changes_host=True)
def cleanup_attack(ctx: Context, _: ToolArguments) -> CleanupAttackResult:
    """Score the response to the active fault, and remove the fault."""
    lease = drill_lease.get_lease(ctx)
    if not lease:
        return CleanupAttackResult(Status.OK, "no fault is active")
    if ctx.read_only:
        return CleanupAttackResult(
            Status.OK, f"would score and revert drill {lease.id} ({lease.fault})"
        )
    if observation.get_running_daemon_heartbeat(ctx) and lease.scope == DrillScope.CANARY:
        # The daemon may be in the middle of its response. This wait takes seconds at most.
        runner.wait_for_response(ctx, lease)
    result = runner.finish_drill(ctx, lease)
    runner.send_summary(ctx, [result])
    summary = scorecard.format_headline(result)
    return CleanupAttackResult(Status.CRITICAL if result.is_failure else Status.OK, summary, result)


@tool(ALERT_PATH, Role.REDTEAM, changes_host=True)
def drill_alert_path(ctx: Context, _: ToolArguments) -> DrillRunResult:
    """Send the receivers test alerts of the largest size, as a drill. It needs no cleanup."""
    return summarize_results([runner.run_alert_drill(ctx)])


def _create_fault_tool(fault: str) -> Tool[AttackArguments, AttackResult]:
    return Tool(
        fault,
        Role.REDTEAM,
        changes_host=True,
        description=(
            f"{FAULTS[fault].description}, as a drill."
            " It stays active until cleanup-attack, or for a few minutes."
        ),
        arguments_type=AttackArguments,
        result_type=AttackResult,
        run=lambda ctx, args: _inject_fault(ctx, fault, args),
    )


def _resolve_scope(ctx: Context, args: AttackArguments) -> DrillScope:
    """Return the drill's scope. Only an interactive caller may exceed `drills.scope`."""
    if ctx.caller.interactive:
        return args.scope or DrillScope.CANARY
    if args.scope is DrillScope.HOST and ctx.config.drills.scope is not DrillScope.HOST:
        raise DrillSkippedError('unattended drills in scope host need drills.scope = "host"')
    return args.scope or ctx.config.drills.scope


def _choose_service_drill(ctx: Context, args: AttackArguments) -> tuple[str, str] | None:
    """Return the service drill that is due, unless the caller expects a canary."""
    is_default_canary = ctx.caller.interactive and not args.scope
    if is_default_canary or args.scope is DrillScope.CANARY or runner.check_cooldown(ctx):
        return None
    has_daemon = observation.get_running_daemon_heartbeat(ctx)
    return selection.choose_service_drill(ctx) if has_daemon or ctx.read_only else None


def _run_service_drill(ctx: Context, fault: str, service_name: str) -> AttackResult:
    """Run the drill to its end, so that no delay between tool calls adds to the downtime."""
    if not ctx.caller.interactive:
        selection.require_unattended_consent(ctx, fault, service_name)
        if skipped_result := runner.check_cooldown(ctx):
            raise DrillSkippedError(skipped_result.reason)
    if ctx.read_only:
        preview = selection.preview_drill(ctx, fault, DrillScope.HOST, service_name)
        return AttackResult(Status.OK, preview.reason, fault)
    if not observation.get_running_daemon_heartbeat(ctx):
        raise DrillSkippedError(
            "this drill needs continuous monitoring;"
            f" use `autoops drill {fault} --service {service_name}`"
        )
    [result] = runner.run_drills(ctx, [fault], DrillScope.HOST, service_name)
    run = summarize_results([result])
    status = Status.WARNING if result.outcome is DrillOutcome.SKIPPED else run.status
    return AttackResult(status, run.summary, fault, result=result)


def _inject_fault(ctx: Context, fault: str, args: AttackArguments) -> AttackResult:
    scope = _resolve_scope(ctx, args)
    if ctx.read_only:
        return AttackResult(Status.OK, selection.preview_drill(ctx, fault, scope).reason, fault)
    setup.record_existing_incidents(ctx)
    # An interactive command exits at once, and its fault must outlive it. The fault of an MCP
    # server or a Claude session must end with that process.
    owner = None if ctx.caller.interactive else get_own_identity()
    lease = runner.start_drill(ctx, fault, scope, owner=owner, extra_lease_s=_EXTRA_LEASE_S)
    if isinstance(lease, DrillResult):
        return AttackResult(Status.WARNING, scorecard.format_headline(lease), fault, result=lease)
    return AttackResult(
        Status.OK,
        f"{fault} is injected; it ends with cleanup-attack, or in {Duration(lease.duration_s)}",
        fault,
        lease.id,
        Timestamp(lease.acquired_at.wall + lease.duration_s),
    )


TOOLS: tuple[Tool[Any, Any], ...] = (
    inject_random_fault,
    cleanup_attack,
    drill_alert_path,
    *map(_create_fault_tool, FAULTS),
    drill_service,
)
