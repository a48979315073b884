import os
import random
import string
from datetime import UTC, datetime

import pytest

from autoops.errors import ConfigError
from autoops.host import systemlog
from autoops.host.systemlog import SystemLogBatch, SystemLogEvent
from autoops.model import Status
from autoops.tools.logs import file_source
from autoops.tools.logs.check import LogsCheck
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until


def test_burst_yields_one_finding_and_clears_after_window(log_fixture):
    log_fixture.configure_log()
    log_fixture.run_check()
    log_fixture.append_errors(7)
    log_fixture.append_data("ERROR disk on fire\n" * 2)
    assert log_fixture.run_check().status is Status.OK
    log_fixture.clock.sleep(30)
    log_fixture.append_errors(1)
    (finding,) = log_fixture.run_check().findings
    assert finding.kind == "error_burst"
    assert finding.summary.startswith("job ")
    assert finding.summary.endswith(f"(8 of 10 error lines in {finding.subject} within 1 min)")
    assert [(group["pattern"], group["count"]) for group in finding.evidence["groups"]] == [
        ("ERROR job # failed", 8),
        ("ERROR disk on fire", 2),
    ]
    log_fixture.clock.step_wall_clock(3600)
    assert log_fixture.run_check().status is Status.WARNING
    log_fixture.clock.sleep(30)
    assert (log_fixture.run_check().status, log_fixture.count_matches()) == (Status.OK, 1)


def test_burst_rate_near_limit_does_not_flap(log_fixture):
    log_fixture.configure_log()
    log_fixture.run_check()
    statuses = []
    for line_count in (5, 5, 4, 5, 4):
        log_fixture.append_errors(line_count)
        statuses.append(log_fixture.run_check().status)
        log_fixture.clock.sleep(31)
    assert statuses == [Status.OK, *[Status.WARNING] * 4]


def test_burst_of_distinct_lines_has_exact_count_and_bounded_state(log_fixture):
    log_fixture.configure_log()
    log_fixture.run_check()
    generator = random.Random(1)
    for _ in range(3):
        words = ("".join(generator.choices(string.ascii_lowercase, k=9)) for _ in range(3000))
        log_fixture.append_data("".join(f"ERROR {word}\n" for word in words))
        log_fixture.append_errors(50)
        log_fixture.clock.sleep(5)
        (finding,) = log_fixture.run_check().findings
    assert (finding.evidence["matches"], finding.evidence["groups"][0]["count"]) == (9150, 150)
    assert (
        log_fixture.instance.open_context().store.fetch_rows(
            "SELECT max(length(body)) FROM memory"
        )[0][0]
        < 10_000
    )


def test_check_ignores_own_lines_and_counts_service_output(log_fixture):
    log_directory = log_fixture.instance.home.logs_dir
    log_fixture.configure_log(log_directory / "**/*.log")
    log_fixture.run_check()
    log_fixture.append_errors(20, log_directory / "ops-2025-03-04.log")
    log_fixture.append_data(
        "Mar  4 10:11:12 web autoops[812]: CRITICAL: nginx crashed\n", log_directory / "worker.log"
    )
    log_fixture.append_errors(3, log_directory / "worker.log")
    assert log_fixture.count_matches() == 3


def test_daemon_event_reads_only_changed_log(log_fixture, monkeypatch):
    for index in range(20):
        log_fixture.append_data("", f"{index}.log")
    log_fixture.configure_log("*.log")
    daemon_check = log_fixture.start_daemon_check()
    opened_paths, original_open = set(), file_source.open_log_file
    monkeypatch.setattr(
        file_source,
        "open_log_file",
        lambda path, *args: opened_paths.add(path) or original_open(path, *args),
    )
    log_fixture.append_errors(10, "7.log")
    assert log_fixture.wake_event.wait(30)
    assert daemon_check.run_check().status is Status.WARNING
    assert opened_paths == {str(log_fixture.directory / "7.log")}


def test_daemon_events_detect_new_directory_rotation_and_deletion(log_fixture):
    log_fixture.configure_log("*/app.log")
    daemon_check = log_fixture.start_daemon_check()
    (log_fixture.directory / "new").mkdir()
    log_fixture.append_errors(1, "new/app.log")
    wait_until(lambda: log_fixture.count_matches(daemon_check.run_check()) == 1)
    log_fixture.rename_file("new/app.log", "new/app.log.1")
    log_fixture.append_errors(1, "new/app.log")
    wait_until(lambda: log_fixture.count_matches(daemon_check.run_check()) == 2)
    log_fixture.append_errors(1, "new/app.log.1")
    wait_until(lambda: log_fixture.count_matches(daemon_check.run_check()) == 3)
    os.remove(log_fixture.directory / "new/app.log")
    assert not wait_until(lambda: (report := daemon_check.run_check()).pending and report).findings
    log_fixture.clock.sleep(file_source.MISSING_GRACE_S)
    assert daemon_check.run_check().status is Status.UNKNOWN


def test_daemon_without_matches_saves_state_only_on_close(log_fixture):
    log_fixture.append_data("INFO up\n")
    log_fixture.configure_log()
    daemon_check = log_fixture.start_daemon_check()

    def read_stored_rows():
        return daemon_check.ctx.store.fetch_rows("SELECT * FROM memory")

    original_rows = read_stored_rows()
    for _ in range(5):
        log_fixture.append_data("INFO fine\n")
        log_fixture.clock.sleep(20)
        daemon_check.run_check()
    assert (read_stored_rows(), daemon_check.get_interval_s()) == (original_rows, 15)
    log_fixture.daemon_checks.pop().close()
    assert read_stored_rows() != original_rows


def test_system_log_absent_is_reported_without_finding(log_fixture):
    report = log_fixture.run_check()
    assert (report.findings, report.summary) == ((), f"{systemlog.LOG_NAME} not checked")


@pytest.mark.parametrize("path", ["", 'path = "journal"', 'path = "EventLog"'])
def test_system_log_ignore_matches_unit_provider_id_or_message(log_fixture, monkeypatch, path):
    events = (
        SystemLogEvent("a", "down", unit="noisy.service"),
        SystemLogEvent("a", "down", unit="getty@tty1.service"),
        SystemLogEvent("Schannel", "down"),
        SystemLogEvent("a", "down", id="7"),
        SystemLogEvent("DCOM", "down", id="10016"),
        SystemLogEvent("a", "it is harmless"),
        SystemLogEvent("autoops", "nginx crashed"),
        SystemLogEvent("DCOM", "error 7", id="1"),
    )
    monkeypatch.setattr(systemlog, "read_events", lambda *_, **__: SystemLogBatch(events, "end"))
    ctx = log_fixture.instance.open_context(f"""
        [[log]]
        {path}
        limit = 1
        ignore = ["noisy", "getty@.*", "schannel", 7]
        [[log]]
        ignore = ["DCOM/10016", "harmless$"]""")
    (finding,) = LogsCheck(ctx).run_check().findings
    assert [group["example"] for group in finding.evidence["groups"]] == ["DCOM: error 7"]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("match = ['ok', 'a(b']", r"'a\(b' is not valid"),
        ("ignore = ['(?<!x)y']", "lookaround"),
        ("match = ['a)(b']", "not valid"),
        ('match = ["\\berror"]', "single quotes"),
        ("match = ['']", "empty"),
        ("encoding = 'klingon'", "klingon"),
        ("encoding = 'base64'", "base64"),
        ("limit = 0", "at least 1"),
        ("window = '0'", "between"),
    ],
)
def test_log_table_invalid_value_raises_config_error(instance, line, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        instance.open_context(f"[[log]]\npath = 'app.log'\n{line}")


def test_burst_across_scheduled_cycles_opens_one_incident(log_fixture):
    log_path = log_fixture.directory / "app.log"
    log_fixture.append_errors(50)
    log_fixture.instance.write_config(f"{build_checks_config('logs')}[[log]]\npath = '{log_path}'")
    log_fixture.instance.run_cli("cycle", "monitoring", exit_code=None)
    for _ in range(2):
        log_fixture.append_errors(10)
        result = log_fixture.instance.run_json("cycle", "monitoring", exit_code=None)
    assert {"path": str(log_path), "matches": 20} in result["checks"]["logs"]["sources"]
    assert len(log_fixture.instance.list_incidents(str(log_path))) == 1


def test_file_burst_evidence_has_first_and_last_read_times(log_fixture):
    log_fixture.configure_log()
    log_fixture.run_check()
    first_at = log_fixture.clock.now().wall
    log_fixture.append_errors(5)
    log_fixture.run_check()
    log_fixture.clock.sleep(20)
    log_fixture.append_errors(5)
    (finding,) = log_fixture.run_check().findings
    assert (finding.evidence["first_at"], finding.evidence["last_at"]) == (first_at, first_at + 20)


def test_system_log_burst_evidence_has_event_times_and_units(log_fixture, monkeypatch):
    events = tuple(
        SystemLogEvent("shop", "down", "shop.service", time=1000.0 + index) for index in range(10)
    )
    monkeypatch.setattr(systemlog, "read_events", lambda *_, **__: SystemLogBatch(events, "end"))
    (finding,) = log_fixture.run_check().findings
    evidence = [finding.evidence[key] for key in ("first_at", "last_at", "units")]
    assert evidence == [1000.0, 1009.0, ["shop.service"]]


@pytest.mark.parametrize(("age_s", "expected_age_s"), [(200, 200), (7400, 0), (-200, 0)])
@pytest.mark.parametrize(
    ("time_format", "zone"), [("%Y/%m/%d %X", None), ("%Y-%m-%d %X.000 UTC", UTC)]
)
def test_cycle_uses_line_timestamp_only_within_last_hour(
    log_fixture, time_format, zone, age_s, expected_age_s
):
    log_fixture.configure_log(limit=1)
    log_fixture.run_check()
    now = log_fixture.clock.now().wall
    log_fixture.append_data(
        f"{datetime.fromtimestamp(now - age_s, zone):{time_format}} [error] no route\n"
    )
    (finding,) = log_fixture.run_check().findings
    assert finding.evidence["first_at"] == pytest.approx(now - expected_age_s, abs=1)
