"""The ops agent. It backs up, cleans and reports."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from autoops.agents.tool import ActionToolResult, Role, ToolArguments, ToolResult, tool
from autoops.context import Context
from autoops.model import Status
from autoops.reporting import markdown
from autoops.reporting.period_report import ReportPeriod, build_period_report
from autoops.skills.daily_ops import backups, cleanup


class BackupArguments(ToolArguments, frozen=True):
    name: Annotated[str, Meta(description="One backup, due or not. Default: all that are due.")] = (
        ""
    )


class ReportArguments(ToolArguments, frozen=True):
    period: Annotated[ReportPeriod, Meta(description="The period that the report covers.")] = (
        ReportPeriod.DAILY
    )


class ReportResult(ToolResult, frozen=True):
    paths: list[Path]


@tool("backup", Role.OPS, changes_host=True)
def run_backups(ctx: Context, args: BackupArguments) -> ActionToolResult:
    """Run the backups, database dumps and restore tests that are due, and prune."""
    return ActionToolResult.from_entries(*backups.run_backups(ctx, args.name or None))


@tool("cleanup-logs", Role.OPS, changes_host=True)
def cleanup_logs(ctx: Context, _: ToolArguments) -> ActionToolResult:
    """Compress and delete old logs by the cleanup rules, and limit autoops's own files."""
    return ActionToolResult.from_entries(
        *cleanup.run_cleanup(ctx, "logs"), empty_summary="no old logs"
    )


@tool("cleanup-temp", Role.OPS, changes_host=True)
def cleanup_temp(ctx: Context, _: ToolArguments) -> ActionToolResult:
    """Delete old temporary files by the cleanup rules."""
    return ActionToolResult.from_entries(
        *cleanup.run_cleanup(ctx, "temp"), empty_summary="no old temporary files"
    )


@tool("generate-report", Role.OPS)
def generate_report(ctx: Context, args: ReportArguments) -> ReportResult:
    """Write a Markdown report. The first daily report of a week also writes the weekly one."""
    periods = {args.period}
    if not markdown.get_report_path(ctx, ReportPeriod.WEEKLY).exists():
        periods.add(ReportPeriod.WEEKLY)
    paths = [markdown.write(ctx, build_period_report(ctx, period)) for period in sorted(periods)]
    verb = "would write" if ctx.read_only else "wrote"
    return ReportResult(Status.OK, f"{verb} {' and '.join(map(str, paths))}", paths)


TOOLS = (run_backups, cleanup_logs, cleanup_temp, generate_report)
