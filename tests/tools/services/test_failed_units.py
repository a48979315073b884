"""Failed systemd units, whether or not they are configured."""

from contextlib import closing

import pytest

from autoops.errors import ConfigError, HostError
from autoops.host import packages, services
from autoops.host.error_lines import select_error_line
from autoops.host.types.failed_units import UnitCondition, UnitStatus
from autoops.model import Finding, Status
from autoops.tools.services import failed_units
from autoops.tools.services.failed_units import FailedUnitMonitor
from tests.hosts.fixtures import boot_linux_host
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

EXIT_143_ON_SIGTERM = """/bin/sh -c 'trap "exit 143" TERM; touch /run/%N; sleep 999 & wait'"""
UNIT_FILES = {
    "dump.service": "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo run >>/run/dump-runs;"
    " test -e /run/fixed || { echo no space left; sleep 0.2; exit 3; }'",
    "dump.timer": "[Timer]\nOnActiveSec=0\nAccuracySec=1ms",
    "worker.service": "[Service]\nExecStart=/bin/sleep 999",
    "loop.service": "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=0.5\n"
    "ExecStart=/bin/sh -c 'echo port in use; sleep 0.5; exit 4'",
    "mnt-data.mount": "[Mount]\nWhat=/dev/missing\nWhere=/mnt/data\nType=ext4",
    "taken.socket": "[Socket]\nListenStream=80",
    "taken.service": "[Service]\nExecStart=/bin/sleep 999",
    "killed.service": f"[Service]\nExecStart={EXIT_143_ON_SIGTERM}",
    # None of these is a finding.
    "stopped.service": f"[Service]\nExecStart={EXIT_143_ON_SIGTERM}",
    "ignored-1.service": "[Service]\nExecStart=/bin/false",
    "poller.service": "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=1\n"
    "ExecStart=/bin/true",
    "echo.socket": "[Socket]\nListenStream=127.0.0.1:7001\nAccept=yes",
    "echo@.service": "[Service]\nExecStart=/bin/false",
    "deployed.service": "[Service]\nExecStart=/bin/sleep 999",
}
FAILURE_SCRIPT = """
    systemctl start dump.timer worker loop ignored-1 poller echo.socket deployed
    ! systemctl start mnt-data.mount
    ! systemctl start taken.socket
    ! systemd-run --wait false
    systemd-run --unit=named false
    rm -f /run/killed /run/stopped
    systemctl start killed stopped
    until [ -e /run/killed -a -e /run/stopped ]; do sleep 0.05; done
    systemctl stop stopped
    systemctl kill killed
    ! curl --silent 127.0.0.1:7001
    systemctl kill --signal=KILL worker deployed
    systemctl restart deployed
    echo 'bogus;' >/etc/nginx/conf.d/bad.conf
    ! systemctl reload nginx
    until [ "$(systemctl show --value -p NRestarts loop)" -ge 3 ]; do sleep 0.2; done
"""
REPAIR_SCRIPT = """
    touch /run/fixed
    rm /etc/nginx/conf.d/bad.conf
    systemctl start dump
    systemctl reload nginx
    systemctl stop dump.timer loop poller
    systemctl reset-failed
"""
EXPECTED_KINDS = {
    "dump.service": "job_failed",
    "worker.service": "unit_failed",
    "loop.service": "unit_failed",
    "mnt-data.mount": "unit_failed",
    "taken.socket": "unit_failed",
    "named.service": "unit_failed",
    "killed.service": "unit_failed",
}


@pytest.fixture(scope="module")
def shared_host():
    with boot_linux_host() as host:
        for name, text in UNIT_FILES.items():
            host.write_file(f"/etc/systemd/system/{name}", f"{text}\n")
        host.run("systemctl", "daemon-reload")
        yield host


@pytest.mark.host
@pytest.mark.parametrize("mode", ["run", "cycle"])
def test_failed_units_are_reported_until_fixed(shared_host, mode):
    host, home_arguments = shared_host, ("--home", f"/srv/{mode}")
    service_table, nginx_subject = (
        ('[[service]]\nname = "nginx"', "nginx") if mode == "run" else ("", "")
    )
    config = f'{build_checks_config("services")}[units]\nignore = ["ignored-*"]\n{service_table}\n'
    host.write_file(f"/srv/{mode}/autoops.toml", config)
    host.run("rm", "-f", "/run/fixed", "/run/dump-runs")

    def get_incidents():
        if mode == "cycle":
            host.run_cli(*home_arguments, "cycle", "monitoring", exit_code=None)
        return host.run_json(*home_arguments, "incidents")

    if mode == "run":
        pid = host.start_process("autoops", *home_arguments, "run")
        wait_until(lambda: "is watching" in host.read_process_output(pid))
    host.run_shell(FAILURE_SCRIPT)
    expected_kinds = EXPECTED_KINDS | {nginx_subject or "nginx.service": "reload_failed"}
    wait_until(lambda: len(get_incidents()) >= len(expected_kinds))
    incidents = {
        incident["subject"]: incident for incident in host.run_json(*home_arguments, "incidents")
    }
    assert {subject: incident["kind"] for subject, incident in incidents.items()} == expected_kinds
    assert {incident["severity"] for incident in incidents.values()} == {"WARNING"}
    job_evidence = incidents["dump.service"]["evidence"]
    assert (job_evidence["result"], job_evidence["exit_code"]) == ("exit-code", 3)
    assert job_evidence["last_lines"] == ["no space left"]
    assert "exited with code 4: port in use" in incidents["loop.service"]["summary"]
    assert "SIGKILL" in incidents["worker.service"]["summary"]
    assert '"bogus"' in incidents[nginx_subject or "nginx.service"]["summary"]
    assert host.read_file("/run/dump-runs") == "run\n"
    assert host.get_unit_property("worker", "ActiveState") == "failed"

    host.run_shell(REPAIR_SCRIPT)
    assert host.run_json(*home_arguments, "check")["status"] == "OK"
    if mode == "run":
        resolved_subjects = {"dump.service", "worker.service", "nginx"}
        wait_until(
            lambda: resolved_subjects <= {i["subject"] for i in get_incidents() if i["resolved_at"]}
        )
        host.run("kill", pid)


@pytest.mark.parametrize(
    "trailing_lines",
    [
        ["LINE 1: SELECT * FROM errors", "        ^", "HINT:  See the error log."],
        ["\tat shop.ErrorHandler.run(ErrorHandler.java:1)"] * 30,
        ["removing temporary files"],
    ],
)
def test_select_error_line_ignores_trailing_lines(trailing_lines):
    assert (
        select_error_line(["starting", "ERROR:  no table", *trailing_lines]) == "ERROR:  no table"
    )


class FakeScanner:
    def __init__(self):
        self.statuses, self.error = [], None

    def scan(self):
        if self.error:
            raise self.error
        return self.statuses

    def subscribe(self, _):
        pass

    def close(self):
        pass


@pytest.fixture
def scanner(monkeypatch):
    scanner = FakeScanner()
    monkeypatch.setattr(failed_units, "UnitScanner", lambda _: scanner)
    monkeypatch.setattr(packages, "is_package_manager_running", lambda: False)
    monkeypatch.setattr(packages, "get_database_mtime_ns", lambda: 0)
    return scanner


@pytest.fixture
def unit_monitor(instance, clock, scanner):
    with closing(FailedUnitMonitor(instance.open_context("", clock=clock))) as monitor:
        monitor.subscribe(lambda: None)
        yield monitor


def get_kind(unit_monitor, configured_units=None, configured_findings=()):
    evaluation = unit_monitor.get_evaluations(configured_units or {}, configured_findings).get(
        "app.service"
    )
    return evaluation and (evaluation.finding.kind if evaluation.finding else "pending")


def test_failure_is_pending_during_grace_period(unit_monitor, scanner, clock):
    scanner.statuses = [UnitStatus("app.service", UnitCondition.FAILED, clock.wall)]
    assert get_kind(unit_monitor) == "pending"
    assert unit_monitor.get_interval_s() == failed_units.GRACE_PERIOD_S
    clock.sleep(failed_units.GRACE_PERIOD_S)
    assert get_kind(unit_monitor) == "unit_failed"


def test_job_stays_failed_during_its_next_run(unit_monitor, scanner, clock):
    transition_statuses = [UnitStatus("app.service", UnitCondition.IN_TRANSITION)]
    failed_statuses = [UnitStatus("app.service", UnitCondition.FAILED, clock.wall, is_job=True)]
    kinds = []
    for statuses in (transition_statuses, failed_statuses, transition_statuses, []):
        scanner.statuses = statuses
        kinds.append(get_kind(unit_monitor))
    assert kinds == [None, "job_failed", "job_failed", None]


@pytest.mark.parametrize("condition", [UnitCondition.FAILED, UnitCondition.CRASH_LOOP])
def test_package_operation_defers_failure(unit_monitor, scanner, clock, monkeypatch, condition):
    changed_ns = clock.wall * 10**9
    monkeypatch.setattr(packages, "is_package_manager_running", lambda: True)
    monkeypatch.setattr(packages, "get_database_mtime_ns", lambda: changed_ns)
    scanner.statuses = [UnitStatus("app.service", condition, clock.wall + 1)]
    clock.sleep(60)
    assert get_kind(unit_monitor) == "pending"
    clock.sleep(failed_units.MAX_UPGRADE_DURATION_S)
    assert get_kind(unit_monitor) == "unit_failed"


def test_shutdown_defers_failure(unit_monitor, scanner, monkeypatch):
    monkeypatch.setattr(services, "is_shutting_down", lambda: True)
    scanner.statuses = [UnitStatus("app.service", UnitCondition.FAILED)]
    assert get_kind(unit_monitor) == "pending"


def test_configured_unit_and_dependents_produce_no_duplicate_finding(unit_monitor, scanner):
    scanner.statuses = [
        UnitStatus("app.service", UnitCondition.FAILED, dependencies=("db.service",))
    ]
    crash_finding = Finding("services", "db", "crashed", Status.CRITICAL, "db crashed")
    assert unit_monitor.get_evaluations({"app.service": "app"}, ()) == {}
    assert get_kind(unit_monitor, {"db.service": "db"}, [crash_finding]) == "pending"
    assert get_kind(unit_monitor, {"db.service": "db"}) == "unit_failed"


def test_unreachable_systemd_is_unknown_and_resolves_nothing(unit_monitor, scanner):
    scanner.statuses = [UnitStatus("app.service", UnitCondition.FAILED)]
    assert get_kind(unit_monitor) == "unit_failed"
    scanner.error = HostError("cannot reach systemd")
    evaluations = unit_monitor.get_evaluations({}, ())
    assert evaluations["app.service"].is_pending
    assert evaluations[failed_units.SYSTEMD_SUBJECT].finding.severity is Status.UNKNOWN


def test_ignore_accepts_names_and_patterns(instance):
    config = instance.open_context(
        '[units]\nignore = ["motd-news", "apt-daily*", "*.mount"]'
    ).config
    names = ["motd-news.service", "apt-daily-upgrade.timer", "srv.mount", "motd-news2.service"]
    assert [config.units.is_ignored(name) for name in names] == [True, True, True, False]
    with pytest.raises(ConfigError, match='ignore contains "a b"'):
        instance.open_context('[units]\nignore = ["a b"]')
