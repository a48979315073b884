"""`drill` and `scorecard`."""

from collections import Counter
from dataclasses import replace

import click

from autoops.cli.base import Invocation, command
from autoops.cli.terminal import (
    LiveProgress,
    print_blocks,
    print_line,
    render_badge,
    render_heading,
    render_table,
    render_text,
)
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.daemon.runner import ensure_loop_running
from autoops.model import Status
from autoops.reporting import scorecard
from autoops.skills.drills import runner, selection
from autoops.state import drill_lease
from autoops.state.drill_results import DrillResult
from autoops.state.proofs import SERVICE_FAULTS
from autoops.tools.faults.registry import ALERT_PATH, DRILL_DESCRIPTIONS, DRILLS
from autoops.tools.services.lookup import require_service


class _DrillProgress(LiveProgress):
    """Prints the outcome of each drill as soon as the drill ends."""

    def on_event(self, severity: Status, text: str) -> None:
        if text.startswith("drill "):
            self.print_message(severity, text)


def _parse_fault_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = [name.strip().lower().replace("-", "_") for name in values]
    for name in names:
        if name not in DRILL_DESCRIPTIONS:
            choices = ", ".join(DRILL_DESCRIPTIONS)
            raise click.BadParameter(f'there is no fault "{name}"; choose from {choices}')
    return names


@command(dry_run=True)
@click.argument("faults", nargs=-1, metavar="[FAULT]...", callback=_parse_fault_names)
@click.option(
    "--scope",
    type=click.Choice([scope.value for scope in DrillScope], case_sensitive=False),
    help=(
        "canary (the default): temporary test objects. host: the machine's real thresholds,"
        f" for {', '.join(name for name, entry in DRILLS.items() if entry.host_loader)}."
    ),
)
@click.option(
    "--service",
    "service_name",
    metavar="NAME",
    help=f"A configured service with drill = true, for {', '.join(SERVICE_FAULTS)}.",
)
@click.option("--halt", is_flag=True, help="End the drill in progress and remove its fault.")
def drill(
    invocation: Invocation,
    faults: list[str],
    scope: str | None,
    service_name: str | None,
    halt: bool,
) -> int:
    """Without FAULT, runs a control drill, which must open no incident, and then every fault.

    With --service and without FAULT, runs the three faults of a service. They cause real downtime.
    """
    if halt and (faults or service_name):
        raise click.UsageError(
            "--halt takes no FAULT or --service: it ends the drill that is in progress"
        )
    if halt:
        return _halt_drill(invocation, invocation.open_context_with_fallback(write=True))
    if service_name is not None:
        _validate_service_options(faults, scope)
    ctx, names = invocation.open_context(), faults or list(DRILLS)
    drill_scope = DrillScope(scope or DrillScope.CANARY)
    if service_name is not None:
        service_name, drill_scope = require_service(ctx, service_name).name, DrillScope.HOST
        names = faults or [fault.value for fault in SERVICE_FAULTS]
    if ctx.read_only:
        results = [selection.preview_drill(ctx, n, drill_scope, service_name) for n in names]
    elif names == [ALERT_PATH]:
        results = [runner.run_alert_drill(ctx)]
    else:
        with ensure_loop_running(ctx), _DrillProgress() as listener:
            ctx = replace(ctx, listener=listener)
            results = runner.run_drills(ctx, names, drill_scope, service_name)
    invocation.show(results, _show_results)
    return int(any(result.is_failure for result in results))


drill.epilog = (
    "Exits with 1 if a drill is missed, unrepaired or aborted, or is not cleaned up.\n\n"
    "\b\nFaults:\n"
    + "\n".join(f"  {name:18} {description}" for name, description in DRILL_DESCRIPTIONS.items())
)


@command()
def show_scorecard(invocation: Invocation) -> None:
    """The scorecard is also saved in reports/redteam-scorecard.md."""
    invocation.show(
        scorecard.build_scorecard(invocation.open_context(write=False)), _print_scorecard
    )


def _validate_service_options(faults: list[str], scope: str | None) -> None:
    if scope == DrillScope.CANARY:
        raise click.UsageError("--service drills a real service, so it excludes --scope canary")
    for fault in faults:
        if fault not in SERVICE_FAULTS:
            raise click.UsageError(
                f"{fault} cannot be used with --service; choose from {', '.join(SERVICE_FAULTS)}"
            )


def _halt_drill(invocation: Invocation, ctx: Context) -> int:
    if ctx.read_only and (lease := drill_lease.get_lease(ctx)):
        invocation.show([], lambda _: print_line(f"Would halt drill {lease.id} ({lease.fault})."))
        return 0
    results = runner.halt_drill(ctx)
    invocation.show(
        results, _show_results if results else lambda _: print_line("No drill is in progress.")
    )
    return int(not all(result.clean for result in results))


def _show_results(results: list[DrillResult]) -> None:
    has_timings = any(result.detect_s is not None for result in results)
    has_downtime = any(result.downtime_s is not None for result in results)
    rows = [
        (
            result.title,
            render_badge(result.outcome),
            *(scorecard.format_seconds(result.detect_s), scorecard.format_seconds(result.recover_s))
            * has_timings,
            *(scorecard.format_seconds(result.downtime_s),) * has_downtime,
            render_text(scorecard.format_detail(result), "" if result.clean else "bold red"),
        )
        for result in results
    ]
    outcomes = Counter(result.outcome for result in results)
    outcome_summary = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    scopes = " and ".join(dict.fromkeys(result.scope for result in results))
    faults_with_residue = [result.fault for result in results if not result.clean]
    print_blocks(
        render_heading(f"Drills in scope {scopes}: {outcome_summary}"),
        render_table(
            rows,
            "Drill",
            "Outcome",
            *("Detected", "Recovered") * has_timings,
            *("Downtime",) * has_downtime,
            "Response",
        ),
        *(render_text(f"{r.title}: {r.note}.", "dim") for r in results if r.note),
        render_text(f"Not cleaned up: {', '.join(faults_with_residue)}.", "bold red")
        if faults_with_residue
        else render_text("Nothing was left behind.", "dim"),
    )


def _print_scorecard(scorecard_data: scorecard.Scorecard) -> None:
    print_line(render_text(scorecard_data.summary, "bold"))
    for scope in DrillScope:
        rows: list[tuple[object, ...]] = []
        is_host = scope is DrillScope.HOST
        for statistics in (s for s in scorecard_data.drills if s.scope == scope):
            title, _, last_outcome, *cells, downtime, at, _ = statistics.format_cells()
            rows.append((title, render_badge(last_outcome), *cells, *[downtime] * is_host, at))
        if rows:
            headers = (
                "Drill",
                "Last",
                "Passed",
                "Detected",
                "Recovered",
                *["Downtime"] * is_host,
                "When",
            )
            print_blocks(render_heading(f"Scope {scope}"), render_table(rows, *headers))
    if not_passed := [s for s in scorecard_data.drills if s.last.reason]:
        reasons = [(f"{s.last.title} ({s.scope})", s.last.reason) for s in not_passed]
        print_blocks(render_heading("Why not passed"), render_table(reasons))
    print_blocks(
        *(block for note in scorecard_data.list_notes() for block in ("", render_text(note, "dim")))
    )
