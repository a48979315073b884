"""Tracks the steps of a cycle that Claude leads, and enforces their order."""

import dataclasses
from functools import partial

from msgspec.structs import replace

from autoops.agents import lead, redteam, registry
from autoops.agents.cycles import CYCLE_STEPS
from autoops.agents.tool import (
    ActionToolResult,
    CheckToolResult,
    HostCheckResult,
    Role,
    ToolArguments,
    ToolResult,
)
from autoops.claude.tool_dispatcher import reload_config
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.model import Cycle, IncidentState
from autoops.skills.monitoring import check_runner
from autoops.state.drill_results import DrillOutcome, DrillResult

ATTACK_TOOL, CHECK_TOOL, RESPOND_TOOL, CLEANUP_TOOL = (
    step.tools[0] for step in CYCLE_STEPS[Cycle.REDTEAM]
)


class CycleProgress:
    """The steps of a cycle and their results.

    A model can run the steps only in order, and each job only once and with default arguments. A
    cleanup therefore cannot precede the backup, and repeated backups cannot displace old ones.
    """

    step_only_roles: tuple[Role, ...] = ()
    """The roles that get only the tools of their steps."""

    def __init__(self, ctx: Context, cycle: Cycle) -> None:
        self.ctx = ctx
        self.steps = {name: step.role for step in CYCLE_STEPS[cycle] for name in step.tools}
        self.step_results: dict[str, ToolResult] = {}

    def list_tools(self, roles: list[Role]) -> list[registry.AnyTool]:
        """Return the tools of `roles`. Those that are not steps can apply only offered plans."""
        return [
            self._wrap_step_tool(tool) if tool.name in self.steps else tool
            for role in roles
            for tool in registry.get_agent_tools(role)
            if tool.name in self.steps or role not in self.step_only_roles
        ]

    def list_pending_steps(self) -> list[str]:
        """Return the steps that have not run. After the check, `respond` needs an open incident."""
        unresolved = self.ctx.store.incidents.list_unresolved()
        pending_steps = [name for name in self.steps if name not in self.step_results]
        if CHECK_TOOL not in pending_steps and not any(
            i.state is IncidentState.OPEN for i in unresolved
        ):
            return [name for name in pending_steps if name != RESPOND_TOOL]
        return pending_steps

    def run_remaining_steps(self, *, is_outage: bool) -> None:  # noqa: ARG002
        """Run the remaining steps by the rules.

        `is_outage` means that Claude could not run them.
        """
        for name in self.steps:
            self.run_step(reload_config(self.ctx), name)

    def clean_up(self) -> None:
        """Do the cleanup that is required even if autoops is interrupted."""

    def get_results(self) -> dict[str, ToolResult]:
        return self.step_results

    def run_step(self, ctx: Context, name: str) -> ToolResult:
        if name not in self.step_results:
            self.step_results[name] = lead.call_tool(ctx, self.steps[name], name)
        return self.step_results[name]

    def check_step_order(self, name: str) -> None:
        next_step = next((step for step in self.steps if step not in self.step_results), name)
        if name not in self.step_results and name != next_step:
            raise AutoopsError(f"{next_step} comes before {name} in this cycle")

    def _wrap_step_tool(self, tool: registry.AnyTool) -> registry.AnyTool:
        if tool.name == RESPOND_TOOL:
            return dataclasses.replace(tool, run=partial(self._handle_respond_call, tool))
        run = partial(self._handle_step_call, tool.name)
        return dataclasses.replace(
            tool, arguments_type=ToolArguments, result_type=ToolResult, run=run
        )

    def _handle_step_call(self, name: str, ctx: Context, _: ToolArguments) -> ToolResult:
        self.check_step_order(name)
        # Run the check again, so that the result shows the repairs.
        if name == CHECK_TOOL and name in self.step_results:
            return _strip_details(lead.call_tool(ctx, self.steps[name], name))
        return _strip_details(self.run_step(ctx, name))

    def _handle_respond_call(
        self, tool: registry.AnyTool, ctx: Context, args: ToolArguments
    ) -> ToolResult:
        self.check_step_order(RESPOND_TOOL)
        result: ActionToolResult = tool.run(ctx, args)
        previous = self.step_results.get(RESPOND_TOOL)
        previous_actions = previous.actions if isinstance(previous, ActionToolResult) else ()
        self.step_results[RESPOND_TOOL] = ActionToolResult.from_entries(
            *previous_actions, *result.actions, empty_summary=result.summary
        )
        return result


class DrillProgress(CycleProgress):
    """The steps of a drill. No daemon loop is started, because it would respond before Claude."""

    # The monitor's other tools answer the Lead's questions, and a drill has none.
    step_only_roles = (Role.REDTEAM, Role.MONITOR)

    def __init__(self, ctx: Context, fault: str) -> None:
        """`fault` names the tool that the attack step calls."""
        super().__init__(ctx, Cycle.REDTEAM)
        self._fault = fault

    @property
    def _is_fault_injected(self) -> bool:
        attack_result = self.step_results.get(ATTACK_TOOL)
        return isinstance(attack_result, redteam.AttackResult) and bool(attack_result.drill)

    @property
    def _is_fault_active(self) -> bool:
        return self._is_fault_injected and CLEANUP_TOOL not in self.step_results

    def list_pending_steps(self) -> list[str]:
        is_skipped = ATTACK_TOOL in self.step_results and not self._is_fault_injected
        return [] if is_skipped else super().list_pending_steps()

    def run_remaining_steps(self, *, is_outage: bool) -> None:
        """Finish the drill by the rules after an outage, or if Claude injected no fault.

        Otherwise a fault that Claude did not respond to is scored as it is.
        """
        if is_outage or ATTACK_TOOL not in self.step_results:
            for name in (ATTACK_TOOL, CHECK_TOOL, RESPOND_TOOL):
                if name == ATTACK_TOOL or self._is_fault_active:
                    self.run_step(reload_config(self.ctx), name)

    def clean_up(self) -> None:
        if self._is_fault_active:
            self.run_step(reload_config(self.ctx), CLEANUP_TOOL)

    def get_results(self) -> dict[str, ToolResult]:
        last_result = self.step_results.get(CLEANUP_TOOL) or self.step_results[ATTACK_TOOL]
        if (
            isinstance(last_result, redteam.AttackResult | redteam.CleanupAttackResult)
            and last_result.result
        ):
            return {ATTACK_TOOL: redteam.summarize_results([last_result.result])}
        outcome = (
            DrillOutcome.SKIPPED
            if isinstance(last_result, redteam.AttackResult)
            else DrillOutcome.ABORTED
        )
        scope, now = self.ctx.config.drills.scope, self.ctx.now().wall
        result = DrillResult(now, self._fault, scope, outcome, reason=last_result.summary)
        return {ATTACK_TOOL: redteam.summarize_results([result])}

    def run_step(self, ctx: Context, name: str) -> ToolResult:
        if name == ATTACK_TOOL and name not in self.step_results:
            # Record existing problems first. They would otherwise look new and abort the drill.
            check_runner.run_checks(ctx, check_runner.get_enabled_checks(ctx.config))
            self.step_results[name] = lead.call_tool(ctx, Role.REDTEAM, self._fault)
        if name == CLEANUP_TOOL and self._is_fault_active and self._is_awaiting_verification():
            super().run_step(ctx, RESPOND_TOOL)
        return super().run_step(ctx, name)

    def check_step_order(self, name: str) -> None:
        if name != ATTACK_TOOL and name not in self.step_results and not self._is_fault_active:
            raise AutoopsError(f"this drill has no active fault, so {name} is not needed now")
        if name != CLEANUP_TOOL:
            super().check_step_order(name)

    def _is_awaiting_verification(self) -> bool:
        """Return whether a repair by a tool other than `respond` still needs verification."""
        states = {i.state for i in self.ctx.store.incidents.list_unresolved() if i.drill}
        return states == {IncidentState.VERIFYING}


def _strip_details(result: ToolResult) -> ToolResult:
    """Remove details from `result`, which every later request would resend. Keep findings."""
    if isinstance(result, HostCheckResult):
        summary_keys = ("status", "summary")
        checks = {
            name: {key: check[key] for key in summary_keys} for name, check in result.checks.items()
        }
        return replace(result, checks=checks)
    return replace(result, details={}) if isinstance(result, CheckToolResult) else result
