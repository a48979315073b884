"""`report`."""

from pathlib import Path

import click

from autoops.cli.base import Invocation, command
from autoops.context import Context
from autoops.host import atomic_write
from autoops.model import Status
from autoops.reporting import markdown
from autoops.reporting.period_report import PeriodReport, ReportPeriod, build_period_report
lazy from autoops.web.report import render_html_report


@command(dry_run=True)
@click.option("--weekly", is_flag=True, help="Cover the last week instead of the last day.")
@click.option("--html", is_flag=True, help="Save one self-contained page with charts instead.")
def report(invocation: Invocation, weekly: bool, html: bool) -> None:
    """The report is printed, and saved in the reports directory."""
    ctx = invocation.open_context()
    period_report = build_period_report(ctx, ReportPeriod.WEEKLY if weekly else ReportPeriod.DAILY)
    path = _write_html(ctx, period_report) if html else markdown.write(ctx, period_report)

    def show_report(_: object) -> None:
        if not html:
            click.echo(markdown.render(period_report))
        click.echo(f"{'Would be saved' if ctx.read_only else 'Saved'} as {path}", err=not html)

    invocation.show({"status": Status.OK, "path": path, "report": period_report}, show_report)


def _write_html(ctx: Context, period_report: PeriodReport) -> Path:
    path = markdown.get_report_path(ctx, period_report.period, ".html")
    if not ctx.read_only:
        atomic_write.write(path, render_html_report(ctx, period_report))
    return path
