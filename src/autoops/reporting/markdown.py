"""Renders a daily or weekly report as Markdown."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from autoops.codec import escape_control_characters
from autoops.context import Context
from autoops.host import atomic_write
from autoops.reporting.period_report import PeriodReport, ReportPeriod
from autoops.state.claude_usage import format_usd
from autoops.units import Timestamp, format_count

MAX_ROW_COUNT = 100


def get_report_path(ctx: Context, period: ReportPeriod, suffix: str = ".md") -> Path:
    day = ctx.now().wall.to_local_datetime()
    date_label = f"{day:%Y-%m-%d}" if period is ReportPeriod.DAILY else f"{day:%G-W%V}"
    return ctx.home.reports_dir / f"{period}-{date_label}{suffix}"


def write(ctx: Context, report: PeriodReport) -> Path:
    path = get_report_path(ctx, report.period)
    if not ctx.read_only:
        atomic_write.write(path, render(report))
    return path


def render(report: PeriodReport) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"count": format_count, "dollars": format_usd}
    return environment.get_template("report.md.j2").render(r=report, most=MAX_ROW_COUNT)


def _escape_value(value: object) -> str:
    """Escape `value`, so that a log line cannot become a link, an image or a table cell."""
    if isinstance(value, Timestamp):
        return f"{value.to_local_datetime():%Y-%m-%d %H:%M}"
    return re.sub(r"[\\`*<>\[\]|&~]|\b_|_\b", r"\\\g<0>", escape_control_characters(str(value)))
