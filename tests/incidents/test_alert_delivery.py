"""Delivery to webhooks and a mail server on loopback that refuse, stall or fail."""

import socket
import socketserver
import threading

import pytest

from autoops.admin import doctor
from autoops.config.secrets import collect_secrets
from autoops.errors import ConfigError
from autoops.incidents import alert_delivery
from autoops.model import Alert, Status
from autoops.tools.alerts import outbox
from autoops.tools.self_check.check import SelfCheck
from tests.support.receiver import WebhookReceiver


@pytest.fixture
def create_context(instance, clock, in_process_delivery):
    return lambda url: instance.open_context(f'[notify]\nurls = ["{url}"]', clock=clock)


@pytest.fixture
def ctx(create_context, receiver):
    return create_context(receiver.url)


def queue_alert(ctx, name, severity=Status.WARNING, text="details"):
    body = f"{name} failed\n{text}\n\nAlert {name}-1"
    outbox.enqueue_alert(ctx, Alert(f"{name}-1", ctx.now().wall, severity, f"{name} failed", body))


def run_delivery_loop(ctx, duration_s, step_s=1):
    for _ in range(0, duration_s, step_s):
        for receiver in alert_delivery.list_due_receivers(ctx):
            alert_delivery.deliver_backlog(ctx, receiver)
        ctx.clock.sleep(step_s)


def join_messages(receiver):
    return "\n".join(f"{m['title']}\n{m['message']}" for m in receiver.messages)


def set_size_limit(receiver, max_length, status=400):
    receiver.get_status = lambda m: status if len(m["title"] + m["message"]) > max_length else 200


def test_long_alert_fits_2000_characters_on_first_attempt(ctx, receiver):
    set_size_limit(receiver, 2000)
    queue_alert(ctx, "db", text="line\n" * 1500)
    alert_delivery.flush_outbox(ctx)
    assert len(receiver.requests) == len(receiver.messages) == 1
    assert receiver.messages[0]["message"].endswith("…\n\nAlert db-1")


@pytest.mark.parametrize(("max_length", "status"), [(2000, 400), (600, 413), (1000, 500)])
def test_backlog_is_delivered_by_severity_under_any_size_limit(ctx, receiver, max_length, status):
    set_size_limit(receiver, max_length, status)
    names = [f"worker{index:02}" for index in range(40)]
    for name in names:
        queue_alert(ctx, name, Status.CRITICAL if name == "worker20" else Status.WARNING, "x" * 900)
    run_delivery_loop(ctx, 30)
    assert receiver.messages[0]["title"].startswith("worker20 failed")
    assert [join_messages(receiver).count(f"Alert {name}-1") for name in names] == [1] * 40


def test_alert_with_rejected_content_is_replaced_by_placeholder(ctx, receiver):
    receiver.get_status = lambda message: 403 if "db failed" in str(message) else 200
    queue_alert(ctx, "db", Status.CRITICAL)
    queue_alert(ctx, "web")
    alert_delivery.flush_outbox(ctx)
    assert "refused the text" in receiver.messages[0]["title"]
    assert receiver.messages[1]["title"] == "web failed"


def test_permanently_rejected_alert_does_not_block_other_alerts(ctx, receiver):
    receiver.get_status = lambda message: 400 if "db-1" in message["message"] else 200
    queue_alert(ctx, "db", Status.CRITICAL)
    for name in ("web", "mail"):
        queue_alert(ctx, name)
        alert_delivery.flush_outbox(ctx)
        assert receiver.messages[-1]["title"] == f"{name} failed"
    assert list(ctx.store.outbox.count_pending().values()) == [1]


def test_failed_receiver_is_reported_and_gets_backlog_after_recovery(ctx, receiver):
    receiver.is_available = False
    queue_alert(ctx, "db")
    run_delivery_loop(ctx, 150)
    [finding] = SelfCheck(ctx).run_check().findings
    assert (finding.kind, finding.subject) == ("receiver_failing", "receiver 1 (json)")
    assert any("backlog: 1 alert" in diagnostic.summary for diagnostic in doctor._check_alerts(ctx))
    receiver.is_available = True
    run_delivery_loop(ctx, 11)
    assert "details" in join_messages(receiver)
    assert not SelfCheck(ctx).run_check().findings


@pytest.mark.parametrize("failure_count", [4, 6])
def test_unavailable_receiver_gets_untruncated_alert_after_recovery(ctx, receiver, failure_count):
    receiver.get_status = lambda _: 503 if len(receiver.requests) <= failure_count else 200
    queue_alert(ctx, "db", text="x" * 900)
    run_delivery_loop(ctx, 60)
    assert "x" * 900 in join_messages(receiver)


def test_unconfirmed_alert_retries_are_bounded(ctx, receiver):
    receiver.get_status = lambda _: None
    queue_alert(ctx, "db")
    run_delivery_loop(ctx, 7200, step_s=30)
    assert len(receiver.requests) == 4
    assert [finding.kind for finding in SelfCheck(ctx).run_check().findings] == ["receiver_failing"]
    receiver.get_status = lambda _: 200
    queue_alert(ctx, "web")
    run_delivery_loop(ctx, 1)
    assert [message["title"] for message in receiver.messages] == ["web failed", "db failed"]


def test_failed_preflight_does_not_consume_retries(create_context, monkeypatch):
    monkeypatch.setattr("autoops.host.notifier._PREFLIGHT_TIMEOUT_S", 0.02)
    with socket.create_server(("127.0.0.1", 0), backlog=50) as listener:
        ctx = create_context(f"json://127.0.0.1:{listener.getsockname()[1]}/?rto=0.02")
        queue_alert(ctx, "db")
        run_delivery_loop(ctx, 600, step_s=60)
    [failure] = outbox.list_current_failures(ctx)
    assert (failure.failure_count, failure.unconfirmed_counts) == (10, {"db-1": 1})


class SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 test\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 continue\r\n")
                self.server.mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"550 unknown user\r\n" if b"gone@" in line else b"250 ok\r\n")


@pytest.mark.parametrize("field", ["to=a@example.org,", "to=a@example.org&cc="])
def test_rejected_mail_recipient_is_reported_without_retry(create_context, field):
    with socketserver.TCPServer(("127.0.0.1", 0), SmtpHandler) as server:
        server.mails = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        port = server.server_address[1]
        ctx = create_context(
            f"mailto://127.0.0.1:{port}?from=b@example.org&{field}gone@example.org"
        )
        queue_alert(ctx, "db")
        run_delivery_loop(ctx, 60)
        server.shutdown()
    assert len(server.mails) == 1
    [finding] = SelfCheck(ctx).run_check().findings
    assert "only some of its recipients" in finding.summary
    assert "gone@example.org" in finding.summary


def test_heartbeat_uses_basic_authentication(instance, receiver):
    url = f"http://shop:p%40ss@127.0.0.1:{receiver.server_port}/ping"
    alert_delivery.send_heartbeat(instance.open_context(f'[notify]\nheartbeat = "{url}"'))
    assert receiver.authorization == "Basic c2hvcDpwQHNz"


def test_failed_heartbeat_does_not_log_password(instance, monkeypatch):
    with WebhookReceiver() as closed_receiver:
        url = f"http://shop:tiny@127.0.0.1:{closed_receiver.server_port}/ping"
    ctx, lines = instance.open_context(f'[notify]\nheartbeat = "{url}"'), []
    monkeypatch.setattr(type(ctx), "log", lambda _, text, *__: lines.append(text))
    alert_delivery.send_heartbeat(ctx)
    [line] = lines
    assert "did not answer" in line
    assert "tiny" not in line


def test_receiver_table_url_is_secret(instance):
    ctx = instance.open_context('[[notify.receiver]]\nurl = "json://127.0.0.1/a1b2c3d4e5f6"')
    assert "a1b2c3d4e5f6" in collect_secrets(ctx.config)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('url = "pager"', "not an Apprise URL"),
        ('url = "json://127.0.0.1"\nmin_severity = "high"', "high"),
        (
            'url = "json://127.0.0.1"\n[[notify.receiver]]\nurl = "json://127.0.0.1"',
            "repeats a URL",
        ),
    ],
)
def test_invalid_receiver_table_is_rejected(instance, text, expected):
    with pytest.raises(ConfigError, match=expected):
        instance.open_context(f"[[notify.receiver]]\n{text}")
