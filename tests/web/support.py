"""A dashboard server for tests, and helpers that fill its store."""

import socket
import threading
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

import uvicorn

from autoops.cli.base import Invocation
from autoops.config.web import WebConfig
from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    Finding,
    Incident,
    IncidentState,
    Status,
    TimelineEvent,
    generate_id,
)
from autoops.web import app
from autoops.web.tokens import DashboardToken

INJECTION_PAYLOAD = "<img src=x onerror=alert(1)></script>\"'{{ 7*7 }}\x1b[2J\u202e\udcff"
DISPLAYED_PAYLOAD = r"""<img src=x onerror=alert(1)></script>"'{{ 7*7 }}\x1b[2J\u202e\udcff"""


@dataclass
class HttpResponse:
    status: int
    headers: HTTPMessage
    text: str


def send_request(port, path, method="GET", address="127.0.0.1", **headers):
    with closing(HTTPConnection(address, port, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read().decode())


class DashboardServer:
    def __init__(self, home):
        self.token = DashboardToken.load_or_create(home)
        self.client_address = None
        """If set, replaces the client address of every request."""
        self._app = app.create_app(
            Invocation(home).open_context_with_fallback, self.token, WebConfig()
        )
        self.start()

    def start(self, port=0):
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        options = {"log_config": None, "lifespan": "off", "ws": "none", "proxy_headers": False}
        self._server = uvicorn.Server(
            uvicorn.Config(self._handle_request, interface="asgi3", **options)
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def get(self, path, **headers):
        return send_request(self.port, path, Authorization=f"Bearer {self.token.text}", **headers)

    def open_page(self, page, path="/"):
        page.goto(f"{self.url}{path}?token={self.token.text}")

    def close(self):
        self._server.should_exit = True
        self._thread.join()

    async def _handle_request(self, scope, receive, send):
        await self._app(scope | {"client": self.client_address or scope["client"]}, receive, send)


def add_incident(ctx, summary="nginx crashed", severity=Status.CRITICAL, evidence=None, **fields):
    now, state = ctx.now(), fields.pop("state", IncidentState.OPEN)
    finding = Finding("services", summary, "crashed", severity, summary, evidence or {}, summary)
    timeline = (TimelineEvent(now.wall, state, summary),)
    incident = Incident(generate_id(), finding, now, state, now, timeline, **fields)
    ctx.store.incidents.save(incident)
    return incident


def add_audit_entry(ctx, text, **fields):
    """Add an entry that has `text` in every free-text field."""
    action_fields = ("restart-service", ActionEffect.DISRUPTIVE, (text,), text, text)
    ctx.store.audit_log.add(
        AuditEntry(
            generate_id(), ctx.now(), text, *action_fields, ActionStatus.DONE, text, **fields
        )
    )


def add_samples(ctx, ages_s, **series):
    """Add a sample of each of `series` at each of `ages_s` seconds before now."""
    now, values = ctx.now().wall, {name: [value] for name, value in series.items()}
    ctx.store.run_in_transaction(
        lambda: [ctx.store.samples.add(now - age_s, values) for age_s in ages_s]
    )
