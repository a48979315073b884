import threading
from contextlib import closing

from autoops.host import process_tree
from autoops.model import Status
from autoops.tools.services.check import ServicesCheck
from tests.support.polling import wait_until
from tests.support.processes import build_python_command
from tests.tools.services.support import build_service_table, start_services


def test_hung_measurement_is_unknown_until_it_completes(instance, clock, monkeypatch):
    service_table = build_service_table(
        "web", build_python_command("import time; time.sleep(600)"), max_memory="1GB"
    )
    ctx = start_services(instance, service_table, clock=clock)
    unblock_event, get_usage = threading.Event(), process_tree.measure_usage
    monkeypatch.setattr(
        process_tree, "measure_usage", lambda *a, **k: unblock_event.wait() and get_usage(*a, **k)
    )
    with closing(ServicesCheck(ctx)) as check:
        check.subscribe(lambda: None)
        assert check.run_check().pending == ("web",)
        clock.sleep(21)
        assert check.run_check().status is Status.UNKNOWN
        unblock_event.set()
        wait_until(lambda: (report := check.run_check()).status is Status.OK and not report.pending)
