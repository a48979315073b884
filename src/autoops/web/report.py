"""The period report as one self-contained HTML file without scripts."""

from base64 import b64encode
from hashlib import sha256

from markupsafe import Markup

from autoops.context import Context
from autoops.reporting import scorecard
from autoops.reporting.markdown import MAX_ROW_COUNT
from autoops.reporting.period_report import PeriodReport, ReportPeriod
from autoops.web import charts, rendering, view_models
from autoops.web.trend import build_drill_trend


def render_html_report(ctx: Context, period_report: PeriodReport) -> str:
    style = (rendering.STATIC_DIRECTORY / "style.css").read_text()
    digest = b64encode(sha256(style.encode()).digest()).decode()
    span = charts.TIME_SPANS["24h" if period_report.period is ReportPeriod.DAILY else "7d"]
    return rendering.render_template(
        "report",
        is_live=False,
        style=Markup(style),
        policy=f"default-src 'none'; style-src 'sha256-{digest}'",
        command_prefix=rendering.format_command_prefix(ctx.home),
        overview=period_report.overview,
        now=period_report.end,
        report=period_report,
        max_row_count=MAX_ROW_COUNT,
        chart_set=charts.build_chart_set(ctx, span),
        backups=view_models.build_backup_rows(ctx, period_report.overview),
        verifications=period_report.verifications,
        scorecard=scorecard.build_scorecard(ctx),
        trend=build_drill_trend(ctx),
    )
