"""The dashboard's routes and error pages."""

import re
from collections.abc import Callable
from contextlib import closing

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from autoops.config.web import WebConfig
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.reporting import metrics
from autoops.web import pages
from autoops.web.auth_middleware import AuthMiddleware
from autoops.web.charts import TIME_SPANS
from autoops.web.rendering import STATIC_DIRECTORY, render_template
from autoops.web.tokens import DashboardToken


def create_app(
    open_context: Callable[[], Context], token: DashboardToken, web_config: WebConfig
) -> Starlette:
    """Create the application, which calls `open_context` once for each request.

    The database can be created, replaced or moved between two requests.
    """

    def create_route(
        path: str, view: Callable[[Context, Request], str], media_type: str = "text/html"
    ) -> Route:
        def endpoint(request: Request) -> Response:
            ctx = open_context()
            with closing(ctx.store):
                return Response(view(ctx, request), media_type=media_type)

        return Route(path, endpoint)

    return Starlette(
        routes=[
            create_route("/", _render_home),
            create_route("/incidents", _paginate(pages.render_incidents, drills=False)),
            create_route("/drills", _paginate(pages.render_incidents, drills=True)),
            create_route("/incidents/{id}", _render_incident),
            create_route("/coverage", lambda ctx, _: pages.render_coverage(ctx)),
            create_route("/proof", lambda ctx, _: pages.render_verification(ctx)),
            create_route("/upkeep", lambda ctx, _: pages.render_maintenance(ctx)),
            create_route("/audit", _paginate(pages.render_audit_log)),
            create_route("/metrics", lambda ctx, _: metrics.render(ctx), CONTENT_TYPE_PLAIN_0_0_4),
            Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
        ],
        middleware=[Middleware(AuthMiddleware, token, web_config)],
        exception_handlers=dict.fromkeys((HTTPException, AutoopsError, OSError), _handle_error),
    )


def _render_home(ctx: Context, request: Request) -> str:
    if (span := request.query_params.get("span", "1h").lower()) not in TIME_SPANS:
        raise HTTPException(400, f"The span must be one of {', '.join(TIME_SPANS)}.")
    return pages.render_home(ctx, span)


def _render_incident(ctx: Context, request: Request) -> str:
    if page := pages.render_incident(ctx, request.path_params["id"]):
        return page
    raise HTTPException(404, "There is no such incident, or it has been deleted from the history.")


def _paginate(render: Callable[..., str], **options: bool) -> Callable[[Context, Request], str]:
    def render_page(ctx: Context, request: Request) -> str:
        if not re.fullmatch("[1-9][0-9]{0,3}", page := request.query_params.get("page", "1")):
            raise HTTPException(400, "The page must be a number from 1 to 9999.")
        return render(ctx, int(page), **options)

    return render_page


def _handle_error(request: Request, error: Exception) -> Response:
    root = request.scope.get("app_root_path", request.scope["root_path"])
    if isinstance(error, HTTPException):
        page = render_template("error", root=root, title="Invalid request", cause=error.detail)
        return HTMLResponse(page, error.status_code, error.headers)
    page = render_template("error", root=root, title="Status unknown", cause=format_error(error))
    return HTMLResponse(page, 503)
