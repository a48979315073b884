"""Claude as Lead. The cycle's result comes from the tools, not from Claude's report.

The rules run every step that Claude does not run, whatever the reason.
"""

from collections.abc import Sequence

from msgspec.structs import astuple, replace

from autoops.agents import lead, redteam
from autoops.agents.cycles import CYCLE_STEPS
from autoops.base import claude_client
from autoops.claude import workspace
from autoops.claude.cycle_progress import ATTACK_TOOL, CycleProgress, DrillProgress
from autoops.claude.errors import ModelError
from autoops.claude.investigation_score import (
    InvestigationOutcome,
    InvestigationScore,
    score_investigations,
)
from autoops.claude.tool_dispatcher import ToolDispatcher
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.model import Cycle, Instant
from autoops.skills.drills import runner, selection
from autoops.skills.monitoring import check_runner
lazy from autoops.claude.session import run_session
lazy from autoops.daemon.runner import ensure_loop_running

_MAX_CALL_COUNT = 40


class ScoredCycleResult(lead.CycleResult, frozen=True, kw_only=True):
    investigation: InvestigationScore
    """The investigator's score on a second injection of the cycle's fault."""


def lead_cycle(ctx: Context, cycle: Cycle) -> lead.CycleResult:
    """Run `cycle` with Claude. Skipped steps make it incomplete, unless an outage caused them."""
    started_at = lead.start_cycle(ctx, cycle)
    if cycle is Cycle.REDTEAM and (skipped_result := runner.check_cooldown(ctx)):
        return lead.finish_cycle(
            ctx, cycle, started_at, {ATTACK_TOOL: redteam.summarize_results([skipped_result])}
        )
    if ctx.read_only:
        return _preview_cycle(ctx, cycle, started_at)
    if cycle is Cycle.REDTEAM and selection.choose_service_drill(ctx):
        return _run_service_drill(ctx, started_at)
    progress = (
        DrillProgress(ctx, ATTACK_TOOL) if cycle is Cycle.REDTEAM else CycleProgress(ctx, cycle)
    )
    return _complete_cycle(ctx, cycle, started_at, progress)[0]


def score_drills(ctx: Context, faults: Sequence[str]) -> list[ScoredCycleResult]:
    """Run a redteam cycle for each fault. Stop at an outage, which would score only the rules.

    The investigations follow the last cycle, so that they use no budget that a cycle needs.
    """
    if ctx.locks.is_locked(check_runner.LOOP_LOCK):
        raise AutoopsError(
            "`autoops run` would respond before Claude; set --home to an empty directory"
        )
    claude_client.find_executable(ctx)
    results, is_outage = [], False
    for fault in faults:
        result, is_outage = _complete_cycle(
            ctx, Cycle.REDTEAM, ctx.now(), DrillProgress(ctx, fault)
        )
        results.append(result)
        if is_outage:
            break
    scores = (
        (InvestigationScore(f, InvestigationOutcome.UNAVAILABLE, "not started") for f in faults)
        if is_outage
        else score_investigations(ctx, faults)
    )
    return [
        ScoredCycleResult(*astuple(result), investigation=score)
        for result, score in zip(results, scores, strict=False)
    ]


def _complete_cycle(
    ctx: Context, cycle: Cycle, started_at: Instant, progress: CycleProgress
) -> tuple[lead.CycleResult, bool]:
    """Return the cycle's result, and whether an outage prevented Claude from working."""
    try:
        failure = _run_lead_session(ctx, cycle, progress)
        is_outage = failure is not None and not isinstance(failure, ModelError)
        pending_steps = progress.list_pending_steps()
        progress.run_remaining_steps(is_outage=is_outage)
    finally:
        progress.clean_up()
    notes = [f"Claude failed: {format_error(failure)}"] if failure else []
    if pending_steps:
        notes = notes or [f"Claude skipped {', '.join(pending_steps)}"]
        notes.append("the rules finished the cycle")
    lead_name = "rules" if pending_steps else "claude"
    result = lead.finish_cycle(
        ctx, cycle, started_at, progress.get_results(), lead_name, "; ".join(notes)
    )
    return replace(result, complete=result.complete and (is_outage or not pending_steps)), is_outage


def _run_service_drill(ctx: Context, started_at: Instant) -> lead.CycleResult:
    with ensure_loop_running(ctx):
        results = {ATTACK_TOOL: redteam.summarize_results(runner.run_scheduled_drill(ctx))}
    note = "the rules run the drill of a service, so that no model delay adds to its downtime"
    return lead.finish_cycle(ctx, Cycle.REDTEAM, started_at, results, note=note)


def _preview_cycle(ctx: Context, cycle: Cycle, started_at: Instant) -> lead.CycleResult:
    steps = CYCLE_STEPS[cycle][:1] if cycle is Cycle.REDTEAM else CYCLE_STEPS[cycle]
    results = {name: lead.call_tool(ctx, step.role, name) for step in steps for name in step.tools}
    note = "a dry run sends nothing to Claude; this is what the rules would do"
    return lead.finish_cycle(ctx, cycle, started_at, results, note=note)


def _run_lead_session(ctx: Context, cycle: Cycle, progress: CycleProgress) -> Exception | None:
    """Run the Lead's session, and return its error if it failed."""
    roles = list(dict.fromkeys(step.role for step in CYCLE_STEPS[cycle]))
    dispatcher = ToolDispatcher(
        ctx,
        progress.list_tools(roles),
        caller="claude",
        writable_roles=roles,
        max_call_count=_MAX_CALL_COUNT,
    )
    try:
        claude_client.find_executable(ctx)
        main_agent, subagents = workspace.build_agent_definitions(ctx, roles)
        ctx.listener.on_progress(f"Claude leads the {cycle} cycle")
        prompt = f"Run the {cycle} cycle."
        run_session(
            ctx,
            cycle,
            prompt,
            main_agent=main_agent,
            subagents=subagents,
            dispatcher=dispatcher,
            response_type=workspace.AgentReport,
        )
    except (AutoopsError, OSError) as error:
        return error
    return None
