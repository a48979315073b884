"""Sends one message through Apprise, and classifies the outcome.

Only the delivery process imports this module, which keeps Apprise and TLS out of the daemon.
"""

import smtplib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

import apprise
import requests
from apprise.conversion import convert_between

from autoops.errors import HostError
from autoops.host.chat_markup import escape_markdown, neutralize_markup
from autoops.model import Status

WEBHOOK_MAX_BYTES = 1800
"""A generic webhook declares no limit, and often forwards to Discord, which accepts 2,000."""
_READ_TIMEOUT_S = 15.0
_PREFLIGHT_TIMEOUT_S = 4.0
_REQUEST_WINDOW_S = 30.0
"""No HTTP request starts later than this, so that the process reports before it is killed."""
_NOTIFY_TYPES = {Status.OK: "success", Status.CRITICAL: "failure"}
_CONTENT_INDEPENDENT_STATUSES = (401, 404, 408, 429, 503, 504)
_WEBHOOK_PLUGINS = ("NotifyJSON", "NotifyXML", "NotifyForm")
_VERBATIM_PLUGINS = (
    *_WEBHOOK_PLUGINS,
    "NotifyEmail",
    "NotifySyslog",
    "NotifyRSyslog",
    "NotifyMQTT",
)
_MARKDOWN_PLUGINS = (
    "NotifyDiscord",
    "NotifyFluxer",
    "NotifyGuilded",
    "NotifyMattermost",
    "NotifyNextcloudTalk",
    "NotifyRevolt",
)
"""These services render Markdown in what Apprise sends them as plain text."""


class DeliveryOutcome(StrEnum):
    DELIVERED = "delivered"
    PARTIAL = "partial"
    """Some of the URL's recipients have the message, and others were refused."""
    UNCONFIRMED = "unconfirmed"
    """The message was sent and no response came, so the receiver may have it."""
    REJECTED = "rejected"
    """The receiver refused the size or the content of the message."""
    FAILED = "failed"
    """The receiver returned an error that may be unrelated to the message."""
    UNREACHABLE = "unreachable"


class Notifier:
    def __init__(self, url: str, *, use_preflight: bool = False) -> None:
        """With `use_preflight`, send nothing to an HTTP server that does not answer `OPTIONS /`."""
        service: Any = apprise.Apprise.instantiate(url)
        if service is None:
            raise HostError("Apprise does not understand this URL")
        if "rto=" not in url:
            service.socket_read_timeout = _READ_TIMEOUT_S
        self._service, self._use_preflight = service, use_preflight
        self._plugin_name = type(service).__name__
        self._format = service.resolve_format(apprise.NotifyFormat.TEXT)
        self._deadline_s = time.monotonic() + _REQUEST_WINDOW_S
        self._outcome, self._has_recipient = DeliveryOutcome.UNREACHABLE, False

    @property
    def max_bytes(self) -> int:
        limit_bytes = int(self._service.body_maxlen)
        return (
            min(limit_bytes, WEBHOOK_MAX_BYTES)
            if self._plugin_name in _WEBHOOK_PLUGINS
            else limit_bytes
        )

    def measure_message(self, title: str, body: str) -> int:
        """Return an upper bound on the size in bytes of `title` and `body`, escaped and joined."""
        text = "\r\n".join(self._render_message(title, body))
        return len(convert_between("text", self._format, text).encode())  # type: ignore[no-untyped-call]

    def send_message(self, title: str, body: str, severity: Status) -> tuple[DeliveryOutcome, str]:
        """Return the outcome and, unless it is `DELIVERED`, an error message."""
        self._outcome, self._has_recipient = DeliveryOutcome.UNREACHABLE, False
        title, body = self._render_message(title, body)
        notify_type = apprise.NotifyType(_NOTIFY_TYPES.get(severity, "warning"))
        capture = apprise.LogCapture(level=apprise.logging.WARNING, fmt="%(message)s")  # type: ignore[no-untyped-call]
        with capture as log, self._observe_transport():
            # Declared as text, so that Apprise escapes it for services that take HTML or Markdown.
            client = apprise.Apprise(self._service)
            if client.notify(body or title, title * bool(body), notify_type, "text"):
                return DeliveryOutcome.DELIVERED, ""
            lines = dict.fromkeys(log.getvalue().splitlines())
        suffix = " It sent no response." if self._outcome is DeliveryOutcome.UNCONFIRMED else ""
        error = (" ".join(lines) + suffix).strip()[
            :500
        ] or "the receiver did not accept the message"
        return DeliveryOutcome.PARTIAL if self._has_recipient else self._outcome, error

    def _render_message(self, title: str, body: str) -> tuple[str, str]:
        service = self._service
        first_line, _, other_lines = body.partition("\n")
        if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
            body = other_lines if title.endswith(first_line) else body  # it would be shown twice
        title, body = self._escape_text(title), self._escape_text(body)
        return title[: service.title_maxlen] if service.title_maxlen > 0 else title, body

    def _escape_text(self, text: str) -> str:
        # `json://HOST?:message=text` renames the field, to post to a chat service directly.
        is_chat_webhook = "message" in getattr(self._service, "payload_extras", ())
        if self._plugin_name in _VERBATIM_PLUGINS and not is_chat_webhook:
            return text
        text = neutralize_markup(text)
        is_unescaped = self._plugin_name in _MARKDOWN_PLUGINS and self._format == "text"
        return escape_markdown(text) if is_unescaped else text

    @contextmanager
    def _observe_transport(self) -> Iterator[None]:
        """Wrap HTTP and SMTP calls to set `_outcome`. Apprise reports only success or failure."""
        send_http, send_smtp = requests.Session.send, smtplib.SMTP.data
        mark_delivered = self._service.mark_delivered

        def observe_recipient(*args: Any, **options: Any) -> None:
            self._has_recipient = True
            mark_delivered(*args, **options)

        def observe_http(session: requests.Session, request: Any, **options: Any) -> Any:
            if time.monotonic() > self._deadline_s:
                raise requests.ConnectTimeout
            if self._use_preflight:
                root_url = urlsplit(request.url)._replace(path="/", query="").geturl()
                overrides = {"timeout": _PREFLIGHT_TIMEOUT_S, "allow_redirects": False}
                preflight_request = requests.Request("OPTIONS", root_url).prepare()
                send_http(session, preflight_request, **options | overrides)
            try:
                response = send_http(session, request, **options)
            except requests.RequestException as error:
                if isinstance(error, requests.ReadTimeout) or "Connection aborted" in str(error):
                    self._outcome = DeliveryOutcome.UNCONFIRMED
                raise
            if self._outcome is not DeliveryOutcome.UNCONFIRMED:
                self._outcome = _classify_http_status(response.status_code)
            return response

        def observe_smtp(client: smtplib.SMTP, message: Any) -> tuple[int, bytes]:
            try:
                code, reply = send_smtp(client, message)
            except smtplib.SMTPServerDisconnected:
                self._outcome = DeliveryOutcome.UNCONFIRMED
                raise
            self._has_recipient |= code == 250
            self._outcome = DeliveryOutcome.REJECTED if code >= 500 else DeliveryOutcome.FAILED
            return code, reply

        wrappers: list[tuple[object, str, object, object]] = [
            (self._service, "mark_delivered", observe_recipient, mark_delivered),
            (requests.Session, "send", observe_http, send_http),
            (smtplib.SMTP, "data", observe_smtp, send_smtp),
        ]
        for owner, name, wrapper, _ in wrappers:
            setattr(owner, name, wrapper)
        try:
            yield
        finally:
            for owner, name, _, original in wrappers:
                setattr(owner, name, original)


def _classify_http_status(status: int) -> DeliveryOutcome:
    """Classify a failed delivery. Some services, such as Slack, report an error with status 200."""
    if status in _CONTENT_INDEPENDENT_STATUSES:
        return DeliveryOutcome.UNREACHABLE
    return DeliveryOutcome.REJECTED if 400 <= status < 500 else DeliveryOutcome.FAILED
