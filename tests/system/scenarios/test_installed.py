"""End-to-end scenarios with real systemd units and an installed autoops."""

import re
import time

import pytest

from tests.support.polling import wait_until

pytestmark = pytest.mark.host

NGINX_TOML = """
[[service]]
name = "nginx"
probe = "http://127.0.0.1/"
probe_interval = "300ms"
stable_for = "1s"
"""
# A service that logs each start, is ready after one second, and exits when its dependency stops.
TIER_SCRIPT = """#!/bin/sh
echo "start $1" >>/var/tmp/order
sleep 1
echo "ready $1" >>/var/tmp/order
systemd-notify --ready
while [ -z "$2" ] || systemctl --quiet is-active "$2"; do sleep 0.1; done
echo "lost $2" >&2
exit 1
"""


def test_alert_is_delivered_once_after_receiver_outage_and_restart(host, server):
    def get_outbox_status():
        return host.run_json("status", exit_code=None)["alerts"]

    server.install(NGINX_TOML + 'repair = "never"')
    server.kill_unit("nginx")
    [incident] = server.wait_for_incidents("escalated")
    wait_until(lambda: get_outbox_status()["problems"])
    server.restart_daemon()
    assert get_outbox_status()["waiting"] == 1

    server.start_receiver()
    wait_until(lambda: get_outbox_status()["waiting"] == 0)
    server.restart_daemon()
    command_match = re.search(r"run `(.+?)`", wait_until(server.list_alerts)[0]["message"])
    host.run(*command_match[1].split())
    wait_until(lambda: "resolved" in server.list_alerts()[-1]["title"])

    failure_alert, _ = server.list_alerts()
    assert "CRITICAL: nginx" in failure_alert["title"]
    assert failure_alert["message"].count(f"Alert {incident['id']}") == 1


def test_cascading_failure_opens_one_incident_and_restarts_in_order(host, server):
    host.write_file("/usr/local/bin/tier", TIER_SCRIPT, 0o755)
    tables = ""
    for name, dependency in (("db", ""), ("app", "db"), ("front", "app")):
        unit = f"Type=notify\nNotifyAccess=all\nExecStart=/usr/local/bin/tier {name} {dependency}"
        host.write_file(f"/etc/systemd/system/{name}.service", f"[Service]\n{unit}\n")
        host.run("systemctl", "start", name)
        depends_on = f'depends_on = ["{dependency}"]\n' * bool(dependency)
        tables = f'[[service]]\nname = "{name}"\nstable_for = "2s"\n{depends_on}{tables}'
    server.start_receiver()
    server.install(tables)
    host.write_file("/var/tmp/order", "")

    server.kill_unit("db")

    [incident] = server.wait_for_incidents("resolved")
    assert incident["subject"] == "db"
    assert host.read_file("/var/tmp/order").splitlines() == [
        f"{step} {name}" for name in ("db", "app", "front") for step in ("start", "ready")
    ]
    [alert] = wait_until(server.list_alerts)
    assert "repaired: db is up again" in alert["title"]
    assert "db was killed" in alert["title"]
    assert all(f"restart {name}" in alert["message"] for name in ("db", "app", "front"))


def test_maintenance_window_defers_only_its_subjects(host, server):
    host.write_file("/etc/systemd/system/other.service", "[Service]\nExecStart=sleep 600\n")
    host.run("systemctl", "start", "other")
    now = int(time.time())
    start, window_end = host.get_output("date", f"--date=@{now}", "+%-M %-H * * *"), now + 25
    window = f'start = "{start}"\nfor = "{now % 60 + 25}s"\nsubjects = ["nginx"]'
    server.start_receiver()
    server.install(f'{NGINX_TOML}[[service]]\nname = "other"\n[[maintenance]]\n{window}')

    server.kill_unit("nginx")
    server.kill_unit("other")

    wait_until(lambda: len(server.list_alerts()) == 2, 90)
    assert ["nginx" in alert["title"] for alert in server.list_alerts()] == [False, True]
    started_at = host.get_output(
        "systemctl", "show", "--timestamp=unix", "-P", "ActiveEnterTimestamp", "nginx"
    )
    assert int(started_at.lstrip("@")) >= window_end
    host.run("curl", "--fail", "--silent", "http://127.0.0.1/")


def test_watch_only_mode_reports_plan_without_restarting(host, server):
    server.start_receiver()
    server.install(NGINX_TOML, top_level_toml='mode = "watch"')

    server.kill_unit("nginx")

    [alert] = wait_until(server.list_alerts)
    assert "would restart nginx" in alert["message"]
    [incident] = server.wait_for_incidents("escalated")
    results = {action["action"]: action["result"] for action in incident["actions"]}
    assert results["restart-service"] == "withheld"
    assert host.get_unit_property("nginx", "ActiveState") == "failed"


def test_alert_distinguishes_manual_restart_from_repair(host, server):
    host.write_file("/etc/systemd/system/other.service", "[Service]\nExecStart=sleep 600\n")
    host.run("systemctl", "start", "other")
    server.start_receiver()
    other_service_toml = '[[service]]\nname = "other"\nrepair = "never"\ndepends_on = ["nginx"]'
    server.install(NGINX_TOML + other_service_toml)
    server.kill_unit("nginx")
    wait_until(server.list_alerts)
    host.run("systemctl", "restart", "other")
    wait_until(lambda: "noted: other" in host.run_shell("cat /var/log/autoops/ops-*.log"))

    server.kill_unit("other")

    [alert] = wait_until(lambda: server.list_alerts()[1:])
    assert "autoops: restart nginx" in alert["message"]
    assert "other was restarted, not by autoops" in alert["message"]
    assert "nginx was restarted" not in alert["message"]
