"""Prints the results of tools and cycles. rich is imported lazily, because `--json` needs none."""

from collections.abc import Iterable, Mapping

lazy from rich.console import RenderableType

from autoops import codec
from autoops.agents.tool import ActionToolResult, CheckToolResult, HostCheckResult, ToolResult
from autoops.model import Evidence, Finding
lazy from autoops.agents.lead import CycleResult
lazy from autoops.base import evidence_format
lazy from autoops.cli import terminal


def show_host_check_result(result: HostCheckResult) -> None:
    terminal.print_line(
        terminal.render_badge(result.status), result.summary
    )  # Nagios shows the first line
    terminal.print_blocks("", _render_checks(result.checks), *_render_findings(result.anomalies))


def show_tool_result(result: ToolResult) -> None:
    if isinstance(result, ActionToolResult) and result.actions:
        terminal.print_entries(result.actions)
        return
    terminal.print_line(terminal.render_badge(result.status), result.summary)
    fields = codec.to_builtins(result)
    for key in ("status", "summary", "anomalies"):
        fields.pop(key, None)
    lines = evidence_format.format_evidence(fields.pop("details", {}) | fields)
    findings = result.anomalies if isinstance(result, CheckToolResult | HostCheckResult) else ()
    terminal.print_blocks(
        terminal.render_table((line,) for line in lines), *_render_findings(findings)
    )


def show_cycle_result(cycle_result: CycleResult) -> None:
    terminal.print_line(
        terminal.render_badge(cycle_result.status),
        f"{cycle_result.cycle} cycle (Lead: {cycle_result.lead})",
    )
    if cycle_result.note:
        terminal.print_line(terminal.render_text(cycle_result.note, "yellow"))
    steps = [
        (terminal.render_badge(result.status), name, result.summary)
        for name, result in cycle_result.steps.items()
    ]
    checks = (
        [terminal.render_heading("Checks"), _render_checks(cycle_result.checks)]
        if cycle_result.checks
        else []
    )
    terminal.print_blocks(
        "", terminal.render_table(steps), *checks, *_render_findings(cycle_result.anomalies)
    )


def _render_checks(checks: Mapping[str, Evidence]) -> RenderableType:
    return terminal.render_table(
        (terminal.render_badge(c["status"]), name, c["summary"]) for name, c in checks.items()
    )


def _render_findings(findings: Iterable[Finding]) -> list[RenderableType]:
    rows: list[tuple[object, object]] = []
    for finding in findings:
        rows.append((terminal.render_badge(finding.severity), finding.summary))
        if finding.advice:
            rows.append(("", terminal.render_text(finding.advice, "dim")))
    return [terminal.render_heading("Findings"), terminal.render_table(rows)] if rows else []
