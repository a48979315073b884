"""Drills on real containers. The engine hosts have no systemd, so the timer is a file."""

import json

import pytest

from tests.hosts.fixtures import boot_engine_host
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.tools.services.containers.engine_support import (
    build_service_table,
    get_pid,
    wait_for_health,
)

pytestmark = pytest.mark.host

TIMER_FILE = "/var/tmp/timer.json"
FAKE_TIMER = f"""
import json, os, pathlib, signal, sys
from autoops import cli
from autoops.host import failsafe_timer
from autoops.skills.drills import failsafe, service_drill

path = pathlib.Path("{TIMER_FILE}")
failsafe_timer.get_unavailable_reason = lambda: ""
failsafe_timer.list_paths = lambda name: []
failsafe_timer.arm = lambda name, command, _: path.write_text(json.dumps(list(command)))
failsafe_timer.disarm = lambda name: path.unlink(missing_ok=True)
"""
KILL_AFTER_INJECTION = (
    "service_drill.wait_for_result = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
)
CONFIG_PATH, CONFIG_TEXT = "/srv/web.conf", "PORT=8080\n"
SERVER_SCRIPT = ". /web.conf; echo ok >/tmp/index.html; exec httpd -f -p $PORT -h /tmp"
PROBE = "http://127.0.0.1:8080/"
HEALTHCHECK = f"wget -q -O /dev/null {PROBE}"


@pytest.fixture(scope="module")
def shared_host():
    with boot_engine_host() as host:
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.run_shell("docker ps -aq | xargs -r docker rm -f; rm -rf /var/lib/autoops")
    shared_host.write_file(CONFIG_PATH, CONFIG_TEXT)
    return shared_host


def build_table(name, **keys):
    return build_service_table(name, **{"drill": True, "probe_interval": "500ms", **keys})


def configure(host, *tables):
    host.write_config(build_checks_config("services") + "".join(tables))


def start_web(host, *options, **keys):
    host.start_container("web", f"--volume={CONFIG_PATH}:/web.conf", *options, script=SERVER_SCRIPT)
    configure(host, build_table("web", container="web", config=[CONFIG_PATH], **keys))
    wait_until(lambda: is_working(host))


def start_shop(host):
    web = {
        "command": ["sh", "-c", SERVER_SCRIPT.replace("$", "$$")],
        "volumes": [f"{CONFIG_PATH}:/web.conf"],
        "depends_on": ["db"],
    }
    host.write_compose_file("shop", {"db": {}, "web": web})
    host.run_compose("shop", "up", "--detach")
    wait_until(lambda: is_working(host))


def is_working(host):
    script = f"import urllib.request as r; r.urlopen('{PROBE}', timeout=1)"
    return host.run("python", "-c", script, exit_code=None).returncode == 0


def run_drills(host, service, *arguments):
    command = ("drill", *arguments, "--service", service, "--json")
    result = host.run("python", "-c", FAKE_TIMER + "cli.main()", *command, exit_code=None)
    assert "Traceback" not in result.stderr, result.stderr
    assert not host.path_exists(TIMER_FILE)
    return json.loads(result.stdout)


def assert_passed(results):
    assert {(r["outcome"], r["reason"], r["clean"]) for r in results} == {("passed", "", True)}


def test_drill_without_systemd_is_skipped(host):
    start_web(host)
    pid = get_pid(host, "web")

    [result] = host.run_json("drill", "kill_service", "--service", "web")

    assert result["outcome"] == "skipped"
    assert "no timer can be armed" in result["reason"]
    assert get_pid(host, "web") == pid


@pytest.mark.parametrize(
    ("policy", "kill_response"),
    [
        ("unless-stopped", "service-manager-restart"),
        pytest.param("no", "restart-service", marks=pytest.mark.long),
    ],
)
def test_drills_of_container_pass(host, policy, kill_response):
    start_web(host, f"--restart={policy}", probe=PROBE)

    kill, hang, _ = results = run_drills(host, "web")

    assert_passed(results)
    assert kill["response"] == [kill_response]
    assert hang["downtime_s"] >= 3
    assert host.read_file(CONFIG_PATH) == CONFIG_TEXT
    assert is_working(host)


@pytest.mark.parametrize(
    ("healthcheck", "outcome"),
    [(HEALTHCHECK, "passed"), pytest.param("true", "missed", marks=pytest.mark.long)],
)
def test_hang_without_probe_is_scored_by_healthcheck(host, healthcheck, outcome):
    start_web(host, f"--health-cmd={healthcheck}", "--health-interval=1s")
    wait_for_health(host, "web", "healthy")

    [result] = run_drills(host, "web", "hang_service")

    assert result["outcome"] == outcome, result
    assert result["downtime_s"] >= 3
    assert ("healthcheck of web passes" in result["reason"]) == (outcome == "missed")


def test_drill_of_auto_removed_container_is_skipped(host):
    start_web(host, "--rm")

    [result] = run_drills(host, "web", "kill_service", "--dry-run")

    assert "the engine would delete web" in result["reason"]


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [("on-failure", "skipped"), pytest.param("always", "passed", marks=pytest.mark.long)],
)
def test_kill_of_redis_container_needs_restart_after_clean_exit(host, policy, outcome):
    program = '#!/bin/sh\ntrap "echo saved; exit 0" TERM\nwhile :; do sleep 0.2; done\n'
    host.write_file("/srv/redis-server", program, 0o755)
    options = (f"--restart={policy}", "--volume=/srv/redis-server:/redis-server")
    host.start_container("cache", *options, script="exec /redis-server")
    configure(host, build_table("cache", container="cache"))

    [result] = run_drills(host, "cache", "kill_service")

    assert result["outcome"] == outcome, result
    assert ("saved" in host.run_docker("logs", "cache")) == (outcome == "passed")


def test_kill_with_compose_dependent_needs_its_consent(host):
    start_shop(host)
    db_table = build_table("db", container="shop-db-1")
    for table, reason in [
        ("", "the container shop-web-1 depends on it"),
        (build_table("shop", compose_project="shop", drill=False), "shop depends on it, and does"),
        (build_table("shop", compose_project="shop", probe=PROBE), "affected: db, shop;"),
    ]:
        configure(host, db_table, table)
        assert reason in run_drills(host, "db", "kill_service", "--dry-run")[0]["reason"]

    [result] = run_drills(host, "db", "kill_service")

    assert_passed([result])
    assert result["response"] == ["restart-service"]


@pytest.mark.long
def test_drills_of_compose_project_pass(host):
    start_shop(host)
    configure(host, build_table("shop", compose_project="shop", probe=PROBE, config=[CONFIG_PATH]))
    db_pid = get_pid(host, "shop-db-1")

    assert_passed(run_drills(host, "shop", "kill_service", "hang_service"))
    assert get_pid(host, "shop-db-1") == db_pid
    assert_passed(run_drills(host, "shop", "break_config"))


@pytest.mark.parametrize(
    ("fault", "policy"),
    [
        ("hang_service", "no"),
        pytest.param("kill_service", "no", marks=pytest.mark.long),
        pytest.param("break_config", "no", marks=pytest.mark.long),
        pytest.param("break_config", "always", marks=pytest.mark.long),
    ],
)
def test_timer_command_after_sigkill_of_autoops_restores_container(host, fault, policy):
    start_web(host, f"--restart={policy}", probe=PROBE)
    source = f"{FAKE_TIMER}{KILL_AFTER_INJECTION}cli.main()"
    host.run("python", "-c", source, "drill", fault, "--service", "web", exit_code=None)
    assert not is_working(host)
    command = json.loads(host.read_file(TIMER_FILE))
    arguments = command[command.index("autoops.skills.drills.failsafe") + 1 :]

    host.run("env", "-u", "DOCKER_HOST", "python", "-c", f"{FAKE_TIMER}failsafe.main()", *arguments)

    assert is_working(host)
    assert host.read_file(CONFIG_PATH) == CONFIG_TEXT
    assert not host.path_exists(TIMER_FILE)
