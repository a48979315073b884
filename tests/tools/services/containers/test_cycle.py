"""Real containers under one-shot commands, which have no event stream."""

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
    run_cycle,
    wait_for_health,
    wait_for_status,
    write_config,
)

pytestmark = pytest.mark.host


def start_listed_containers(host, *names):
    for name in names:
        host.start_container(name)
    write_config(host, *(build_service_table(name, container=name) for name in names))


def test_cycle_restarts_only_crashed_container(engine_host):
    host = engine_host
    start_listed_containers(host, "crashed", "stopped", "removed")
    kill_main_process(host, "crashed")
    host.run_docker("stop", "stopped")
    host.run_docker("rm", "--force", "removed")
    wait_until(lambda: "crashed" in get_findings(host))
    run_cycle(host)
    findings = get_findings(host)
    assert findings.keys() == {"stopped", "removed"}
    assert findings["stopped"] == "stopped was stopped on request"
    assert findings["removed"].endswith('has no container "removed"')
    assert get_pid(host, "crashed")


def test_cycle_after_engine_restart_tells_stop_from_crash_without_events(docker_host):
    host = docker_host
    start_listed_containers(host, "crashed", "stopped", "running")
    kill_main_process(host, "crashed")
    host.run_docker("stop", "stopped")
    host.stop_engine()
    assert list(get_findings(host)) == ["container engine"]
    host.start_engine()
    run_cycle(host)
    assert get_findings(host) == {"stopped": "stopped was stopped on request"}
    assert get_pid(host, "crashed")
    assert get_pid(host, "running")


def test_cycle_restarts_unhealthy_container(podman_host):
    host = podman_host
    host.start_container("web", *HEALTHCHECK_OPTIONS, script=BREAKABLE_SCRIPT)
    write_config(host, build_service_table("web", container="web"))
    pid = get_pid(host, "web")
    break_healthcheck(host, "web")
    host.run_shell("for _ in 1 2 3; do podman healthcheck run web || true; done")
    wait_for_health(host, "web", "unhealthy")
    run_cycle(host)
    assert get_pid(host, "web") not in (0, pid)


def test_manage_services_stops_and_starts_project(docker_host):
    host = docker_host
    host.write_compose_file("shop", {"init": {"command": ["true"]}, "web": {}})
    host.run_compose("shop", "up", "--detach")
    write_config(host, build_service_table("shop", compose_project="Shop"))
    wait_for_status(host, "shop-init-1", "exited")
    init_state = host.inspect_container("shop-init-1")["State"]
    host.run_cli("tool", "manage-services", "stop", "shop")
    assert (get_pid(host, "shop-web-1"), get_findings(host)) == (0, {})
    [stop] = (entry for entry in host.run_json("audit") if entry["description"] == "stop shop")
    host.run_cli("undo", stop["id"])
    pid = get_pid(host, "shop-web-1")
    host.run_cli("tool", "manage-services", "restart", "shop")
    assert get_pid(host, "shop-web-1") not in (0, pid)
    assert host.inspect_container("shop-init-1")["State"] == init_state


def test_project_log_has_every_member_and_removed_member_is_reported(docker_host):
    host = docker_host
    script = "echo token=s3cr3tvalue; seq 100; exec sleep 9999"
    services = {name: {"command": ["sh", "-c", script]} for name in ("db", "web")}
    host.write_compose_file("shop", services)
    host.run_compose("shop", "up", "--detach")
    write_config(host, build_service_table("shop", compose_project="shop"))
    run_cycle(host)
    host.run_docker("stop", "shop-web-1")
    arguments = ("tool", "read-log", "--source=container:shop", "--containing=token")
    lines = host.run_json(*arguments)["lines"]
    assert sorted(line.partition(":")[0] for line in lines) == ["shop-db-1", "shop-web-1"]
    assert "s3cr3tvalue" not in "".join(lines)

    host.run_docker("rm", "shop-web-1")
    assert "shop (container shop-web-1) was removed" in host.run_cli("check", exit_code=2).stdout
    host.write_compose_file("shop", {"db": services["db"]})
    assert "1 of 1 service healthy" in host.run_cli("check").stdout


def test_check_reports_engine_only_if_it_is_in_use(docker_host):
    host = docker_host
    write_config(host)
    host.start_container("web")
    run_cycle(host)
    engine_pid = host.read_file("/run/engine.pid").strip()
    host.run("kill", "-STOP", engine_pid)
    assert "did not answer" in get_findings(host)["container engine"]
    host.run("kill", "-CONT", engine_pid)
    host.run_docker("rm", "--force", "web")
    run_cycle(host)
    host.stop_engine()
    assert get_findings(host) == {}


def test_check_without_socket_permission_is_unknown(docker_host):
    host = docker_host
    host.write_file("/tmp/home/autoops.toml", build_service_table("web", container="web"))
    host.run("chown", "-R", "nobody", "/tmp/home")
    command = ("env", "AUTOOPS_HOME=/tmp/home", "autoops", "tool", "check-services")
    output = host.get_output(*command, user="nobody", exit_code=None)
    assert output.startswith("UNKNOWN")
    assert "unix:///run/docker.sock denies access" in output
