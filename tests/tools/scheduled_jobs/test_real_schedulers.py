"""Jobs that systemd and cron run in a disposable host."""

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

TIMER = "[Timer]\nOnCalendar=*:*:0/2\nAccuracySec=10ms\nUnit=work.service\n"
SERVICE = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart=/bin/sh /etc/work\n"


def list_findings(host):
    anomalies = host.run_json("check", exit_code=None)["anomalies"]
    return [finding for finding in anomalies if finding["check"] != "self"]


def wait_for_finding(host, kind):
    [finding] = wait_until(
        lambda: (findings := list_findings(host)) and findings[0]["kind"] == kind and findings
    )
    return finding


def test_timer_job_each_failure_is_one_finding(host):
    host.write_file("/etc/systemd/system/dump.timer", TIMER)
    host.write_file("/etc/systemd/system/work.service", SERVICE)
    host.write_file("/etc/work", "echo 'ERROR: disk full'; exit 3")
    host.run_shell("systemctl daemon-reload; systemctl start dump.timer")
    job = "[[job]]\nname = 'dump'\nunit = 'dump.timer'\ngrace = '3s'"
    host.write_config(build_checks_config("services", "logs") + job)
    finding = wait_for_finding(host, "job_failed")
    assert (finding["check"], finding["evidence"]["exit_code"]) == ("jobs", 3)

    host.write_file("/etc/work", "true")
    wait_until(lambda: not list_findings(host))
    host.write_file("/etc/work", "echo waiting for a lock; sleep 600")
    assert wait_for_finding(host, "job_stuck")["evidence"]["last_lines"] == ["waiting for a lock"]
    host.run_cli("cycle", "monitoring", exit_code=None)
    host.run_shell("systemctl stop dump.timer work.service")
    assert "dump.timer is stopped" in wait_for_finding(host, "timer_inactive")["summary"]


def test_timer_job_after_reboot_keeps_failure_and_detects_mask(host):
    timer = "[Timer]\nOnCalendar=yearly\n[Install]\nWantedBy=timers.target\n"
    host.write_file("/usr/lib/systemd/system/work.timer", timer)
    host.write_file("/etc/systemd/system/work.service", SERVICE)
    host.write_file("/etc/work", "exit 3")
    host.write_config(build_checks_config() + "[[job]]\nname = 'work'\nunit = 'work.service'")
    host.run_shell("systemctl enable --now work.timer; systemctl start work || true")
    host.run_cli("cycle", "monitoring", exit_code=None)
    host.reboot()
    wait_for_finding(host, "job_failed")
    host.run_cli("accept", "work")
    assert not list_findings(host)
    host.run_shell("systemctl mask --now work.timer")
    assert "work.timer is masked" in wait_for_finding(host, "timer_inactive")["summary"]


def test_service_without_timer_counts_run_after_systemd_unloads_it(host):
    host.write_file("/etc/systemd/system/work.service", SERVICE)
    host.write_file("/etc/work", "true")
    job = "[[job]]\nname = 'work'\nunit = 'work.service'\nschedule = '1d'"
    host.write_config(build_checks_config() + job)
    host.run_shell("systemctl daemon-reload; systemctl start work")

    def get_last_exit_code():
        return host.run_json("tool", "check-jobs")["details"]["jobs"][0]["exit_code"]

    wait_until(lambda: get_last_exit_code() == 0)


def test_cron_job_of_other_user_is_recorded(host):
    host.write_config(build_checks_config() + "[[job]]\nname = 'dump'\nschedule = '* * * * *'")
    host.run_cli("cycle", "monitoring", exit_code=None)
    program = host.run_shell("command -v autoops")
    command = f"{program} job run dump -- sh -c 'echo no such database >&2; exit 1'"
    host.write_file("/etc/cron.d/dump", f"* * * * * postgres {command}\n")
    host.run("systemctl", "start", "cron")
    wait_until(lambda: host.run_shell("find /var/spool/autoops -name '*.json'"), 120)
    assert wait_for_finding(host, "job_failed")["evidence"]["last_lines"] == ["no such database"]

    host.run("systemctl", "stop", "cron")
    host.run_cli("job", "run", "dump", "--", "true", user="www-data")
    assert [finding["kind"] for finding in list_findings(host)] == ["job_failed"]
    for user in ("postgres", "www-data"):
        host.run_cli("job", "run", "dump", "--", "true", user=user)
    assert "www-data" in wait_for_finding(host, "job_user_rejected")["summary"]
    assert "not recorded" in host.run_cli("job", "run", "x", "--", "true", user="www-data").stderr


def test_timer_job_unmet_condition_is_named(host):
    host.write_config(build_checks_config() + "[[job]]\nname = 'trim'\nunit = 'fstrim'")
    host.run("systemctl", "start", "fstrim.timer")  # it does not start in a container
    assert "has an unmet condition" in wait_for_finding(host, "timer_inactive")["summary"]


def test_uninstall_removes_shared_spool(host):
    host.write_config(build_checks_config() + "[[job]]\nname = 'dump'\nschedule = '1d'")
    host.run_cli("install")
    wait_until(lambda: host.run_shell("find /var/spool -path '*/autoops/*'"))
    host.run_cli("uninstall")
    assert not host.run_shell("find /var/spool -name autoops")
