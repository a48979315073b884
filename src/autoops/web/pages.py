"""Functions that render the dashboard pages as HTML."""

from autoops.context import Context
from autoops.model import ChangeRecord
from autoops.reporting import scorecard
from autoops.reporting.incident_view import build_audit_entry_view, build_incident_view
from autoops.reporting.overview import Overview, build_overview
from autoops.reporting.verification import list_verifications
from autoops.state.coverage import load_coverage
from autoops.store import queries
from autoops.units import DAY
from autoops.web import charts, view_models
from autoops.web.rendering import format_command_prefix, render_template
from autoops.web.trend import build_drill_trend

PAGE_SIZE = 50
_RECENT_INCIDENT_COUNT = 6


def render_home(ctx: Context, span: str) -> str:
    overview = build_overview(ctx)
    latest = queries.get_incident_page(ctx.store, drills=False, limit=_RECENT_INCIDENT_COUNT)
    return _render_page(
        "home",
        ctx,
        overview,
        spans=charts.TIME_SPANS,
        span=span,
        chart_set=charts.build_chart_set(ctx, charts.TIME_SPANS[span]),
        latest_incidents=[build_incident_view(ctx.store, incident) for incident in latest],
        services=view_models.build_service_rows(overview),
        last_day_incidents=[
            i for i in ctx.store.incidents.list_since(ctx.now().wall - DAY) if not i.drill
        ],
        verifications=list_verifications(ctx),
    )


def render_incidents(ctx: Context, page_number: int, *, drills: bool) -> str:
    offset = (page_number - 1) * PAGE_SIZE
    incidents = queries.get_incident_page(
        ctx.store, drills=drills, limit=PAGE_SIZE + 1, offset=offset
    )
    return _render_page(
        "incidents",
        ctx,
        build_overview(ctx),
        incidents=[build_incident_view(ctx.store, incident) for incident in incidents[:PAGE_SIZE]],
        drills=drills,
        page_number=page_number,
        has_next_page=len(incidents) > PAGE_SIZE,
    )


def render_incident(ctx: Context, incident_id: str) -> str | None:
    if not (incident := ctx.store.incidents.get(incident_id.lower())):
        return None
    return _render_page(
        "incident", ctx, build_overview(ctx), incident=build_incident_view(ctx.store, incident)
    )


def render_coverage(ctx: Context) -> str:
    return _render_page("coverage", ctx, build_overview(ctx), coverage=load_coverage(ctx))


def render_verification(ctx: Context) -> str:
    return _render_page(
        "verification",
        ctx,
        build_overview(ctx),
        scorecard=scorecard.build_scorecard(ctx),
        trend=build_drill_trend(ctx),
        verifications=list_verifications(ctx),
    )


def render_maintenance(ctx: Context) -> str:
    overview = build_overview(ctx)
    return _render_page(
        "maintenance",
        ctx,
        overview,
        backups=view_models.build_backup_rows(ctx, overview),
        changes=ctx.store.records.list_latest(ChangeRecord, PAGE_SIZE)[::-1],
    )


def render_audit_log(ctx: Context, page_number: int) -> str:
    newest_first = ctx.store.audit_log.list_latest(page_number * PAGE_SIZE + 1)[::-1]
    entries = newest_first[(page_number - 1) * PAGE_SIZE :]
    return _render_page(
        "audit",
        ctx,
        build_overview(ctx),
        entries=[build_audit_entry_view(entry) for entry in entries[:PAGE_SIZE]],
        page_number=page_number,
        has_next_page=len(entries) > PAGE_SIZE,
    )


def _render_page(template: str, ctx: Context, overview: Overview, **values: object) -> str:
    return render_template(
        template,
        root=".." if template == "incident" else ".",  # relative links retain the session prefix
        overview=overview,
        now=ctx.now().wall,
        command_prefix=format_command_prefix(ctx.home),
        is_live=True,
        **values,
    )
