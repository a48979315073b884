"""Access control and security headers for every dashboard request."""

import re
import time
from ipaddress import ip_address

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from autoops.config.web import WebConfig
from autoops.web.rendering import render_template
from autoops.web.tokens import SESSION_LIFETIME_S, DashboardToken, Session

_COOKIE_NAME = "autoops-session"
_SESSION_PREFIX = re.compile(r"/s/[0-9a-f]+(?=/)")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_UNKNOWN_HOST_MESSAGE = (
    "The host name in this URL is not allowed. Use 127.0.0.1, or add the name to [web] hosts.\n"
)
_METRICS_ONLY_MESSAGE = (
    "Other machines can read only /metrics, because this connection is not encrypted."
    " Open the pages through an SSH tunnel, or a proxy on this machine.\n"
)


class AuthMiddleware(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, token: DashboardToken, web_config: WebConfig) -> None:
        super().__init__(app)
        self._token = token
        listen_address = str(ip_address(web_config.listen))
        names = ("localhost", "127.0.0.1", "::1", listen_address, *web_config.hosts)
        self._allowed_hosts = {name.strip("[]").lower() for name in names} - {"0.0.0.0", "::"}

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._authorize_request(request) or await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    def _authorize_request(self, request: Request) -> Response | None:
        """Return an error or login response, or None if `request` may proceed to its route."""
        prefix = match[0] if (match := _SESSION_PREFIX.match(request.scope["path"])) else ""
        path = request.scope["path"].removeprefix(prefix)
        if not self._is_allowed_host(request.headers.get("host", "")):
            return PlainTextResponse(_UNKNOWN_HOST_MESSAGE, 400)
        if path != "/metrics" and not (request.client and _is_loopback(request.client.host)):
            return PlainTextResponse(_METRICS_ONLY_MESSAGE, 403)
        request.scope["root_path"] = prefix  # the routes match the remainder
        if path.startswith("/static/"):  # these files contain no private data
            return None
        if self._token.matches(request.query_params.get("token", "")):
            return self._log_in(request, path)
        if self._is_logged_in(request, prefix, path):
            return None
        page = render_template("login", refused="token" in request.query_params)
        return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})

    def _is_allowed_host(self, host: str) -> bool:
        """Return whether the Host header `host` has an allowed name, on any port.

        Checking the name prevents DNS rebinding. The port is ignored because a tunnel changes it.
        """
        name, colon, port = host.rpartition(":")
        name = name if colon and port.isdigit() else host
        return name.strip("[]").lower() in self._allowed_hosts

    def _is_logged_in(self, request: Request, prefix: str, path: str) -> bool:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            is_scraper = path == "/metrics" and self._token.matches_metrics_token(credentials)
            return is_scraper or self._token.matches(credentials)
        session = Session(request.cookies.get(_COOKIE_NAME, ""), prefix)
        return self._token.is_valid_session(session, time.time())

    def _log_in(self, request: Request, path: str) -> Response:
        session = self._token.create_session(time.time())
        query = request.url.remove_query_params("token").query
        location = session.path_prefix + path
        response = RedirectResponse(f"{location}?{query}" if query else location, 303)
        response.set_cookie(
            _COOKIE_NAME,
            session.cookie,
            path=f"{session.path_prefix}/",
            max_age=SESSION_LIFETIME_S,
            httponly=True,
            samesite="lax",
            secure=request.headers.get("x-forwarded-proto") == "https",
        )
        return response


def _is_loopback(address: str) -> bool:
    return ip_address(address.removeprefix("::ffff:")).is_loopback
