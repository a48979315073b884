"""Real containers under `autoops run`."""

import time

import pytest

from tests.support.polling import wait_until
from tests.tools.services.containers.engine_support import (
    BREAKABLE_SCRIPT,
    HEALTHCHECK_OPTIONS,
    break_healthcheck,
    build_service_table,
    get_findings,
    get_pid,
    kill_main_process,
    list_incident_subjects,
    wait_for_health,
    wait_for_status,
    wait_until_restarted,
)
from tests.tools.services.systemd_support import start_daemon, wait_for_incident

pytestmark = pytest.mark.host

WEB_TOML = build_service_table("web", container="web")
SHOP_TOML = build_service_table("shop", compose_project="shop")
SHOP_SERVICES = {
    "db": {
        "command": ["sh", "-c", "rm -f /tmp/ready; sleep 1; touch /tmp/ready; exec sleep 9999"],
        "healthcheck": {"test": "test -e /tmp/ready", "interval": "200ms", "retries": 100},
    },
    "migrate": {"command": ["true"]},
    "web": {
        "depends_on": {
            "db": {"condition": "service_healthy"},
            "migrate": {"condition": "service_completed_successfully"},
        }
    },
}


def list_restarts(incident):
    actions = (entry for entry in incident["actions"] if entry["action"] == "restart-service")
    return [entry["description"] for entry in actions if entry["result"] == "done"]


@pytest.mark.parametrize("engine_host", ["docker_host", "podman_host"], indirect=True)
def test_daemon_restarts_killed_container_and_not_stopped_one(engine_host):
    host = engine_host
    for name in ("web", "stopped"):
        host.start_container(name)
    start_daemon(host, WEB_TOML + build_service_table("stopped", container="stopped"))
    host.run_docker("stop", "stopped")
    wait_until_restarted(host, "web", kill_main_process(host, "web"))
    assert "SIGKILL" in wait_for_incident(host, "web", "resolved")["summary"]
    pid = get_pid(host, "web")
    host.run_docker("kill", "web")
    wait_until_restarted(host, "web", pid)
    assert get_findings(host)["stopped"] == "stopped was stopped on request"
    assert get_pid(host, "stopped") == 0


def test_daemon_restarts_only_listed_unhealthy_container(docker_host):
    host = docker_host
    for name, *options in (("web",), ("other",), ("ci-1",), ("one-off", "--rm")):
        host.start_container(name, *HEALTHCHECK_OPTIONS, *options, script=BREAKABLE_SCRIPT)
    start_daemon(host, f'[containers]\nignore = ["ci-*"]\n{WEB_TOML}')
    other_pid = get_pid(host, "other")
    for name in ("ci-1", "one-off", "other", "web"):
        break_healthcheck(host, name)
    incident = wait_for_incident(host, "web", "resolved")
    assert incident["summary"] == "web is unhealthy: its healthcheck fails: no database"
    assert list_restarts(incident) == ["restart web"]
    assert "is unhealthy" in wait_for_incident(host, "other", "escalated")["summary"]
    assert get_pid(host, "other") == other_pid
    host.run_docker("rm", "--force", "other")
    wait_for_incident(host, "other", "verifying", "resolved")
    assert list_incident_subjects(host) == ["other", "web"]


def test_daemon_reports_crash_loops_and_restarts_only_after_policy_gives_up(engine_host):
    host, script = engine_host, "echo fatal: no key; sleep 0.3; exit 3"
    host.start_container("web", "--restart=always", script=script)
    host.start_container("other", "--restart=always", script=script)
    start_daemon(host, WEB_TOML + build_service_table("retry", container="retry"))
    for name in ("web", "other"):
        incident = wait_for_incident(host, name, "escalated")
        assert "crash loop" in incident["summary"]
        assert incident["summary"].endswith("fatal: no key")
        assert not list_restarts(incident)
    host.run_docker("rm", "--force", "web", "other")
    third_run_succeeds = "echo >>/tmp/runs; [ $(wc -l </tmp/runs) = 3 ] && exec sleep 9999; exit 4"
    host.start_container("retry", "--restart=on-failure:1", script=third_run_succeeds)
    assert list_restarts(wait_for_incident(host, "retry", "resolved")) == ["restart retry"]


def test_daemon_repairs_project_in_dependency_order_and_ignores_routine_work(docker_host):
    host = docker_host
    host.write_compose_file("shop", SHOP_SERVICES)
    host.run_compose("shop", "up", "--detach")
    start_daemon(host, SHOP_TOML)
    host.run_compose("shop", "run", "--no-deps", "web", "false", exit_code=1)
    host.run_compose("shop", "up", "--detach", "--force-recreate", "--scale=web=2")
    assert list_incident_subjects(host) == []

    migration = host.inspect_container("shop-migrate-1")["State"]
    pids = [get_pid(host, name) for name in ("shop-db-1", "shop-web-2")]
    host.run_cli("pause", "shop", "--for=1h")
    host.run("kill", "-KILL", *pids)
    wait_for_status(host, "shop-web-2", "exited")
    host.run_cli("resume", "shop")
    incident = wait_for_incident(host, "shop", "resolved")
    assert incident["summary"].startswith("shop (container shop-db-1) was killed")
    assert incident["evidence"]["affected"] == ["shop-web-2"]
    assert list_restarts(incident) == ["restart shop (container shop-db-1)"]
    db, web = (host.inspect_container(name)["State"] for name in ("shop-db-1", "shop-web-2"))
    assert web["Running"]
    assert web["StartedAt"][:19] > db["StartedAt"][:19]  # db needs a second to become healthy
    assert host.inspect_container("shop-migrate-1")["State"] == migration


def test_daemon_joins_failure_of_listed_dependent_to_incident_of_its_dependency(docker_host):
    host = docker_host
    host.write_compose_file("shop", {"db": {}, "web": {"depends_on": ["db"]}})
    host.run_compose("shop", "up", "--detach")
    tables = (
        build_service_table("db", container="shop-db-1", repair="ask"),
        build_service_table("web", container="shop-web-1"),
    )
    start_daemon(host, "".join(tables))
    kill_main_process(host, "shop-db-1")
    incident = wait_for_incident(host, "db", "awaiting_approval")
    pid = kill_main_process(host, "shop-web-1")
    wait_until(lambda: host.run_json("incidents")[0]["evidence"].get("affected") == ["web"])
    assert get_pid(host, "shop-web-1") == 0
    host.run_cli("approve", incident["id"])
    wait_until_restarted(host, "shop-web-1", pid)
    wait_for_incident(host, "db", "resolved")
    assert list_incident_subjects(host) == ["db"]


def test_daemon_waits_for_start_period_and_then_repairs_failed_probe(docker_host):
    host = docker_host
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; httpd -p 127.0.0.1:81 -h /bin; sleep 9999"
    healthcheck = {"test": "test -e /tmp/go", "interval": "200ms", "start_period": "10m"}
    services = {"web": {"command": ["sh", "-c", script], "healthcheck": healthcheck}}
    host.write_compose_file("shop", services)
    host.run_compose("shop", "up", "--detach")
    pid = get_pid(host, "shop-web-1")
    keys = 'probe = "tcp://127.0.0.1:81"\nprobe_interval = "300ms"\nstart_timeout = "3s"'
    start_daemon(host, SHOP_TOML + keys)
    time.sleep(5)  # longer than start_timeout and the failed probes
    assert (get_findings(host), list_incident_subjects(host)) == ({}, [])
    host.run_docker("exec", "shop-web-1", "touch", "/tmp/go")
    wait_until(lambda: "1 of 1 service healthy" in host.run_cli("status", exit_code=None).stdout)
    assert get_pid(host, "shop-web-1") == pid
    host.run_docker("exec", "shop-web-1", "killall", "httpd")
    wait_until_restarted(host, "shop-web-1", pid)


def test_daemon_restarts_only_member_that_exceeds_limit_or_is_frozen(docker_host):
    host = docker_host
    spin_once = "[ -e /tmp/ran ] && exec sleep 9999; touch /tmp/ran; timeout 60 yes >/dev/null"
    host.write_compose_file("shop", {"db": {}, "web": {"command": ["sh", "-c", spin_once]}})
    host.run_compose("shop", "up", "--detach")
    db_pid = get_pid(host, "shop-db-1")
    start_daemon(host, f'{SHOP_TOML}max_cpu = 2\nlimit_for = "500ms"\nprobe_interval = "300ms"')
    incident = wait_for_incident(host, "shop", "resolved")
    assert incident["kind"] == "cpu_limit"
    assert list_restarts(incident) == ["restart shop (container shop-web-1)"]
    host.run("kill", "-STOP", pid := get_pid(host, "shop-web-1"))
    wait_until_restarted(host, "shop-web-1", pid)
    assert get_pid(host, "shop-db-1") == db_pid


def test_daemon_reports_dead_engine_once_and_resumes(docker_host):
    host = docker_host
    host.start_container("web", script="trap 'exit 0' TERM; sleep 9999 & wait")
    host.start_container("db", *HEALTHCHECK_OPTIONS)
    start_daemon(host, WEB_TOML + build_service_table("db", container="db"))
    wait_for_health(host, "db", "healthy")
    host.stop_engine()
    assert wait_for_incident(host, "container engine", "escalated")["severity"] == "CRITICAL"
    assert list_incident_subjects(host) == ["container engine"]
    host.start_engine()
    for name in ("web", "db"):
        assert "went down with the engine" in wait_for_incident(host, name, "resolved")["summary"]
    wait_until_restarted(host, "web", kill_main_process(host, "web"))
    wait_for_incident(host, "container engine", "verifying", "resolved")


@pytest.mark.long
def test_daemon_expects_outage_of_compose_up_within_start_period(docker_host):
    host = docker_host
    healthcheck = {"test": "test -e /tmp/ready", "interval": "1s", "start_period": "5m"}

    def deploy_project(start_duration_s):
        script = f"sleep {start_duration_s}; touch /tmp/ready; exec sleep 9999"
        database = {"command": ["sh", "-c", script], "healthcheck": healthcheck}
        web = {"depends_on": {"db": {"condition": "service_healthy"}}}
        host.write_compose_file("shop", {"db": database, "web": web})
        host.run_compose("shop", "up", "--detach", "--force-recreate", timeout_s=300)

    deploy_project(0)
    start_daemon(host, SHOP_TOML)
    deploy_project(100)
    incident = wait_for_incident(host, "shop", "resolved")
    assert (incident["severity"], list_restarts(incident)) == ("WARNING", [])
