import shlex

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

LOG_TABLE = '[[log]]\nwindow = "1h"\nlimit = 3\nignore = ["harmless"]\n'
TRACEBACK = 'Traceback (most recent call last):\n  File "app.py", line 1\nKeyError: 7'


def configure_services(host, *tables, checks=("logs",)):
    services = "".join(f"[[service]]\n{table}\n" for table in tables)
    host.write_config(build_checks_config(*checks) + LOG_TABLE + services)


def configure_containers(host, *names):
    configure_services(host, *(f'name = "{name}"\ncontainer = "{name}"' for name in names))


def write_output(host, name, script, descriptor=1):
    """Write the output of `script` as the container's process, and wait until it is logged."""
    pid = host.inspect_container(name)["State"]["Pid"]
    marker = host.read_file("/proc/sys/kernel/random/uuid").strip()
    host.run("nsenter", "-t", pid, "-m", "-p", "/bin/sh", "-c",
             f"PATH=/bin; ({script}; echo {marker}) >/proc/1/fd/{descriptor}")  # fmt: skip
    wait_until(lambda: marker in host.run_shell(f"docker logs --tail 5 {name} 2>&1"))


def read_rows(host):
    """Run a cycle, and return the row of each container subject by its service."""
    host.run_cli("cycle", "monitoring", exit_code=None)
    report = host.run_json("check", exit_code=None)["checks"]["logs"]
    return {
        row["path"].removeprefix("container:"): row
        for row in report["sources"]
        if row["path"].startswith("container:")
    }


def count_matches(host):
    return {name: row["matches"] for name, row in read_rows(host).items()}


def list_incidents(host):
    return host.run_json("incidents")


def test_cycles_count_each_new_error_once(engine_host):
    host = engine_host
    host.start_container("plain", script="echo ERROR old; echo INFO ready; exec sleep 999")
    host.start_container("tty", "--tty")
    host.start_container("unlisted")
    host.start_container("silent", "--log-driver=none")
    configure_containers(host, "plain", "tty", "silent")
    rows = read_rows(host)
    assert (rows["plain"]["matches"], "not_checked" in rows["silent"]) == (0, True)

    for name in ("plain", "tty", "unlisted"):
        write_output(host, name, f"echo {shlex.quote(TRACEBACK)}; echo ERROR harmless")
    write_output(host, "plain", "echo INFO on stderr; echo ERROR on stderr", descriptor=2)
    assert count_matches(host) == {"plain": 2, "tty": 1, "silent": 0}
    assert list_incidents(host) == []

    write_output(host, "plain", "seq -s '\nERROR request ' 0 3000")
    assert count_matches(host) == {"plain": 3002, "tty": 1, "silent": 0}
    [incident] = list_incidents(host)
    assert incident["subject"] == "container:plain"
    assert "plain: " in incident["summary"]


def test_cycles_follow_recreated_project_and_rotated_log(docker_host):
    host = docker_host
    logging = {"driver": "local", "options": {"max-size": "20k", "max-file": "5"}}
    host.write_compose_file("shop", {"web": {}, "db": {"logging": logging}})
    host.run_compose("shop", "up", "--detach")
    configure_services(host, 'name = "shop"\ncompose_project = "shop"')
    assert count_matches(host) == {"shop": 0}
    write_output(host, "shop-db-1", "seq -s '\nERROR query ' 0 1000")
    write_output(host, "shop-web-1", "echo ERROR first")
    assert count_matches(host) == {"shop": 1001}

    command = ["sh", "-c", "echo ERROR at start; exec sleep 999"]
    host.write_compose_file("shop", {"web": {"command": command}, "db": {"logging": logging}})
    host.run_compose("shop", "up", "--detach")
    host.run_compose("shop", "run", "web", "echo", "ERROR one-off")
    assert count_matches(host) == {"shop": 1002}


def test_daemon_reports_burst_and_resumes_after_engine_restart(docker_host):
    host = docker_host
    host.start_container("app", "--restart=always")
    configure_containers(host, "app")
    read_rows(host)
    pid = host.start_process("autoops", "run")
    write_output(host, "app", "echo ERROR one")
    host.stop_engine()
    host.start_engine()
    write_output(host, "app", "echo ERROR two; echo ERROR three")
    [incident] = wait_until(lambda: list_incidents(host))
    assert "3 error lines in container:app" in incident["summary"]
    host.run("kill", "-9", pid)
    assert count_matches(host) == {"app": 3}


def test_errors_before_crash_join_incident_of_service(docker_host):
    host = docker_host
    script = "until [ -e /tmp/fail ]; do sleep 0.1; done; seq -s '\nERROR query ' 0 20; exit 1"
    host.start_container("app", script=script)
    table = 'name = "app"\ncontainer = "app"\nrepair = "never"'
    configure_services(host, table, checks=("logs", "services"))
    read_rows(host)
    host.run_docker("exec", "app", "touch", "/tmp/fail", exit_code=None)
    host.run_docker("wait", "app")
    wait_until(lambda: count_matches(host) == {"app": 0})
    assert [incident["subject"] for incident in list_incidents(host)] == ["app"]
