"""Units whose systemd state hides an outage, or resembles one, in a disposable host."""

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.tools.services.systemd_support import (
    get_service_states,
    install_unit,
    kill_unit,
    start_daemon,
    wait_for_incident,
)

pytestmark = pytest.mark.host


def build_service_tables(*names):
    return "".join(f'[[service]]\nname = "{name}"\nstable_for = "1s"\n' for name in names)


def test_grouping_unit_is_evaluated_and_repaired_through_members(host):
    host.run_shell(
        "pg_createcluster 15 second; systemctl daemon-reload; systemctl start postgresql"
    )
    start_daemon(host, build_service_tables("postgresql"))
    healthy_pid = host.get_unit_property("postgresql@15-main", "MainPID")
    kill_unit(host, "postgresql@15-second")
    assert "postgresql@15-second" in wait_for_incident(host, "postgresql", "resolved")["summary"]
    assert host.get_unit_property("postgresql@15-second", "ActiveState") == "active"
    assert host.get_unit_property("postgresql@15-main", "MainPID") == healthy_pid


def test_active_unit_without_processes_is_not_healthy(host):
    daemon_settings = 'RemainAfterExit=yes\nExecStart=/bin/sh -c "sleep 600 &"'
    install_unit(host, "sysv", f"Type=forking\nGuessMainPID=no\n{daemon_settings}")
    install_unit(host, "launcher", f"Type=oneshot\n{daemon_settings}")
    install_unit(host, "setup", "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true")
    host.run_shell("systemctl start sysv launcher setup")
    start_daemon(host, build_service_tables("sysv", "launcher", "setup"))
    host.run_shell("systemctl kill --signal=KILL sysv launcher", exit_code=None)
    wait_for_incident(host, "sysv", "resolved")
    assert host.get_unit_property("sysv", "SubState") == "running"
    assert "processes have ended" in wait_for_incident(host, "launcher", "escalated")["summary"]
    assert {incident["subject"] for incident in host.run_json("incidents")} == {"sysv", "launcher"}


@pytest.mark.parametrize("mode", ["run", "cycles"])
def test_restart_loop_of_systemd_is_one_incident_with_exit_code(host, mode):
    command = "/bin/sh -c 'sleep 1; echo FATAL: no key; exit 7'"
    install_unit(
        host, "app", f"ExecStart={command}\nRestart=always\n[Unit]\nStartLimitIntervalSec=0"
    )
    host.write_config(build_checks_config("services") + build_service_tables("app"))
    host.run("systemctl", "start", "app")
    if mode == "run":
        start_daemon(host, build_service_tables("app"))
    for restart_count in (4, 8, 12):
        wait_until(lambda: int(host.get_unit_property("app", "NRestarts")) >= restart_count, 60)  # noqa: B023
        if mode == "cycles":
            host.run_cli("cycle", "monitoring", exit_code=None)
    (incident,) = host.run_json("incidents")
    assert (incident["state"], incident["actions"][-1]["action"]) == ("escalated", "escalate")
    assert "crash loop: it exited with code 7" in incident["summary"]
    assert "FATAL: no key" in incident["summary"]


def test_exits_during_dependency_restart_are_not_crash_loop(host):
    install_unit(host, "db", "ExecStart=/bin/sleep 600")
    client_command = "/bin/sh -c 'while systemctl -q is-active db; do sleep .2; done; exit 1'"
    install_unit(
        host,
        "app",
        f"ExecStart={client_command}\nRestart=always\nRestartSec=1\n[Unit]\nStartLimitBurst=99",
    )
    host.run_shell("systemctl start db; systemctl start app")
    start_daemon(host, build_service_tables("db", "app") + 'depends_on = ["db"]')
    host.run_shell("systemctl stop db")
    wait_until(lambda: int(host.get_unit_property("app", "NRestarts")) >= 4)
    host.run_shell("systemctl start db")
    wait_until(lambda: set(get_service_states(host)[0].values()) == {"running"})
    assert host.run_json("incidents") == []


def test_failed_job_is_reported_and_never_rerun(host):
    script = "/bin/sh -c 'echo run >>/var/tmp/%n; echo ERROR: half done; test -e /fixed'"
    install_unit(host, "dump", f"Type=oneshot\nExecStart={script}")
    install_unit(host, "timed", f"ExecStart={script}")
    host.write_file("/etc/systemd/system/timed.timer", "[Timer]\nOnCalendar=2099-01-01\n")
    host.run_shell("systemctl start timed.timer")
    start_daemon(host, build_service_tables("dump", "timed"))
    for name in ("dump", "timed"):
        host.run("systemctl", "start", name, exit_code=None)
        assert wait_for_incident(host, name, "escalated")["kind"] == "job_failed"
        assert host.read_file(f"/var/tmp/{name}.service") == "run\n"
    host.run_shell("touch /fixed; systemctl start dump")
    wait_for_incident(host, "dump", "resolved")


def test_job_is_not_rerun_when_it_freezes_or_its_timer_stops(host):
    record_command = "echo run >>/var/tmp/%n"
    install_unit(
        host, "dump", f"Type=oneshot\nExecStart=/bin/sh -c '{record_command}; exec sleep 600'"
    )
    install_unit(
        host,
        "timed",
        f"ExecStart=/bin/sh -c '{record_command}; until rm /finish; do sleep .2; done'",
    )
    host.write_file("/etc/systemd/system/timed.timer", "[Timer]\nOnCalendar=2099-01-01\n")
    host.run_shell("systemctl start --no-block timed.timer timed dump")
    start_daemon(host, build_service_tables("dump", "timed"))
    host.run_shell("systemctl stop timed.timer; touch /finish; systemctl kill --signal=STOP dump")
    assert wait_for_incident(host, "dump", "escalated")["kind"] == "hung"
    assert {incident["subject"] for incident in host.run_json("incidents")} == {"dump"}
    assert host.run_shell("cat /var/tmp/dump.service /var/tmp/timed.service").split() == [
        "run",
        "run",
    ]


def test_job_start_post_process_is_not_treated_as_daemon(host):
    wait_command = "/bin/sh -c 'until test -e /finish; do sleep .2; done'"
    install_unit(
        host,
        "setup",
        f"Type=oneshot\nRemainAfterExit=yes\nExecStartPost={wait_command}\nExecStart=true",
    )
    host.write_config(build_checks_config("services") + build_service_tables("setup"))
    host.run_shell("systemctl start --no-block setup; autoops cycle monitoring")
    host.run_shell("touch /finish; systemctl start setup")
    assert host.run_json("cycle", "monitoring")["status"] == "OK"


def test_unit_in_cgroup_freezer_is_restarted(host):
    install_unit(host, "worker", "ExecStart=/bin/sleep 600")
    host.run_shell("systemctl start worker")
    start_daemon(host, build_service_tables("worker"))
    host.run_shell("systemctl freeze worker")
    assert wait_for_incident(host, "worker", "resolved")["kind"] == "hung"
    assert host.get_unit_property("worker", "FreezerState") == "running"


def test_deploy_and_package_upgrade_count_as_outages_not_failures(host):
    host.run_shell("systemctl enable --now postgresql")
    start_daemon(host, build_service_tables("nginx", "postgresql@15-main"))
    host.run_shell("systemctl stop nginx; sleep 3; systemctl start nginx")
    host.run_shell("dpkg -i /var/cache/packages/postgresql-15_*.deb")
    wait_until(lambda: set(get_service_states(host)[0].values()) == {"running"})
    # On a slow machine the upgrade outlasts the grace period, and is then an expected outage.
    actual_incidents = {(row["subject"], row["severity"]) for row in host.run_json("incidents")}
    assert actual_incidents <= {("postgresql@15-main", "WARNING")}
    report = host.run_json("report")["report"]
    assert [row["outages"] for row in report["availability"]] == [1, 1]


def test_service_is_restarted_after_systemd_start_limit(host):
    script = "if test -e /broken; then exit 1; fi; exec sleep 600"
    install_unit(host, "app", f"ExecStart=/bin/sh -c '{script}'\nRestart=always")
    host.run("systemctl", "start", "app")
    start_daemon(host, build_service_tables("app") + 'backoff = "3s"')
    host.run("touch", "/broken")
    kill_unit(host, "app")
    wait_until(lambda: "restart app" in host.run_cli("audit").stdout)
    host.run("rm", "/broken")
    wait_for_incident(host, "app", "resolved")
    assert len(host.run_json("incidents")) == 1
