"""A hung check or an unresponsive receiver does not block other work."""

import socket
import threading

from autoops.daemon import runner
from autoops.incidents import alert_delivery, alert_messages
from autoops.model import Status
from autoops.skills.monitoring import detection
from autoops.tools.alerts import outbox
from autoops.tools.registry import get_check_class
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.system.survival.workload import WorkloadFixture


def test_hung_check_opens_incident_without_blocking_other_repairs(instance, receiver, monkeypatch):
    workload = WorkloadFixture(instance, receiver, build_checks_config("logs"))
    release_event = threading.Event()
    check_class = get_check_class("logs")
    original_run_check = check_class.run_check
    monkeypatch.setattr(
        check_class, "run_check", lambda check: release_event.wait() and original_run_check(check)
    )
    monkeypatch.setattr(check_class, "timeout_s", 0.2)
    monkeypatch.setattr(detection, "UNKNOWN_MIN_DURATION_S", 0)
    workload.delete_flag_file()

    with runner.ensure_loop_running(instance.open_context()):
        [incident] = wait_until(lambda: instance.list_incidents("logs"))
        wait_until(workload.flag_file.exists)
        release_event.set()
        wait_until(lambda: incident.finding.summary not in workload.list_unresolved_summaries())

    assert "timed out" in incident.finding.summary


def test_unresponsive_receiver_leaves_alert_queued(instance):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_listener:
        url = f"json://127.0.0.1:{unresponsive_listener.getsockname()[1]}/?rto=0.2"
        ctx = instance.open_context(f'[notify]\nurls = ["{url}"]')
        outbox.enqueue_alert(ctx, alert_messages.build_notice(ctx, Status.CRITICAL, "web is down"))
        alert_delivery.flush_outbox(ctx)

    assert list(ctx.store.outbox.count_pending().values()) == [1]
    assert [failure.failure_count for failure in outbox.load_failures(ctx.store).values()] == [1]
