"""Drills on the services of the reference server."""

import time

import pytest

from tests.hosts.fixtures import boot_linux_host
from tests.reference import client
from tests.reference.drilled_server import (
    DRILL_KEYS,
    FAULTS,
    NGINX_FILE,
    UNIT_DRILLS,
    DrilledServer,
)
from tests.support.polling import wait_until

pytestmark = [pytest.mark.host, pytest.mark.timeout(900)]

SAMPLE_DRILLS = [
    ("kill_service", "postgresql"),
    ("kill_service", "redis-server"),
    ("hang_service", "shop"),
    ("break_config", "nginx"),
]
DISABLED_CHECK = '[checks]\ndisabled = ["services"]\n'


@pytest.fixture(scope="module")
def shared_server():
    """Each pytest process boots its own host, and runs any subset of the tests on it."""
    with boot_linux_host() as host:
        yield DrilledServer(host)


@pytest.fixture
def server(shared_server):
    shared_server.configure()
    return shared_server


@pytest.mark.parametrize(
    "drills",
    [
        pytest.param(SAMPLE_DRILLS, id="sample"),
        pytest.param(UNIT_DRILLS, id="all", marks=pytest.mark.long),
    ],
)
def test_drill_of_each_service_passes_with_client_downtime(server, monkeypatch, drills):
    monkeypatch.setattr(client, "SLOW_INTERVAL_S", 0.1)
    host, client_downtimes_s = server.host, {}
    earlier_incident_ids = {incident["id"] for incident in host.run_json("incidents")}
    host.run("redis-cli", "SET", "unsaved", "retained")
    daemon_pid = host.start_process("autoops", "run")
    wait_until(lambda: host.run_json("status", exit_code=None)["watcher"]["since"])

    with client.AvailabilityClient(host.machine) as site_client:
        for fault, name in drills:
            started_at = time.time()
            result = server.run_drill(fault, name)
            assert (result["outcome"], result["reason"], result["clean"]) == ("passed", "", True)
            outages = [outage for outage in site_client.outages if outage.end > started_at]
            client_downtimes_s[fault, name] = sum(o.end - o.start for o in outages)
    server.stop_process(daemon_pid)

    rows = {(row["fault"], row["service"]): row for row in host.run_json("scorecard")["drills"]}
    client_downtimes_s.pop(("kill_service", "cron"), None)  # the site does not need it
    downtimes_s = {drill: rows[drill]["last"]["downtime_s"] for drill in client_downtimes_s}
    print({drill: (s, round(client_downtimes_s[drill], 2)) for drill, s in downtimes_s.items()})
    assert downtimes_s == pytest.approx(client_downtimes_s, abs=1)
    assert host.get_output("redis-cli", "GET", "unsaved") == "retained"
    assert host.read_file(NGINX_FILE) == server.original_nginx_config
    real_incidents = [
        i
        for i in host.run_json("incidents")
        if not i["drill"] and i["id"] not in earlier_incident_ids
    ]
    assert [i["summary"] for i in real_incidents if i["check"] not in ("health", "updates")] == []


def test_drill_with_disabled_check_fails_and_revokes_proof(server):
    assert server.run_drill("kill_service", "worker")["outcome"] == "passed"
    server.configure(DISABLED_CHECK)

    result = server.run_drill("kill_service", "worker")

    assert (result["outcome"], result["clean"]) == ("missed", True)
    assert "checks.disabled" in result["reason"]
    assert result["downtime_s"] > 2
    assert server.is_working(8100)
    verifications = server.host.run_json("report", exit_code=None)["report"]["proofs"]
    assert [v["at"] for v in verifications if v["subject"] == "kill_service on worker"] == [None]


@pytest.mark.parametrize(
    ("fault", "service", "port"),
    [
        pytest.param("kill_service", "worker", 8100, marks=pytest.mark.long),
        ("hang_service", "postgresql", 80),
        pytest.param("break_config", "nginx", 80, marks=pytest.mark.long),
    ],
)
def test_fault_after_sigkill_of_autoops_is_reverted(server, fault, service, port):
    server.inject_and_die(fault, service)
    assert not server.is_working(port)

    server.wait_for_revert()

    assert server.is_working(port)
    assert server.host.read_file(NGINX_FILE) == server.original_nginx_config


def test_break_config_after_reboot_is_reverted(server):
    server.inject_and_die("break_config")
    server.host.run_shell("systemctl stop 'autoops-drill-*.timer'")  # only the next boot may revert

    server.host.reboot()
    server.wait_for_revert()

    assert server.host.read_file(NGINX_FILE) == server.original_nginx_config
    assert "the machine was restarted" in server.host.run_shell("cat /var/log/autoops/ops-*.log")
    server.host.run_cli("cycle", "monitoring", exit_code=None)  # starts the worker again


def test_dry_run_names_dependents_and_downtime(server):
    [preview] = server.host.run_json("drill", "hang_service", "--service", "Shop", "--dry-run")

    assert "affected: shop, nginx; expected downtime: " in preview["reason"]


@pytest.mark.parametrize(
    ("fault", "service", "outcome", "reason"),
    [
        ("hang_service", "cron", "missed", "no probe, so a hang goes unnoticed"),
        ("break_config", "shop", "skipped", "no last good version"),
        ("kill_service", "redis-server", "skipped", "nginx depends on it, and does not have drill"),
    ],
)
def test_impossible_drill_injects_nothing(server, fault, service, outcome, reason):
    if service == "redis-server":
        server.configure(old=f'{DRILL_KEYS}name = "nginx"', new='name = "nginx"')
    pid = server.host.get_unit_property(service, "MainPID")

    result = server.run_drill(fault, service)

    assert (result["outcome"], result["service"]) == (outcome, service)
    assert reason in result["reason"]
    assert server.host.get_unit_property(service, "MainPID") == pid


@pytest.mark.long
def test_drill_at_downtime_limit_is_reverted(server):
    server.configure('[drills]\nmax_downtime = "2s"\n')

    result = server.run_drill("hang_service", "nginx")

    assert (result["outcome"], result["exceeded_limit"], result["clean"]) == ("aborted", True, True)
    assert server.is_working()


@pytest.mark.long
def test_hang_with_tcp_probe_is_missed(server):
    server.configure(old="redis://127.0.0.1", new="tcp://127.0.0.1:6379")

    result = server.run_drill("hang_service", "redis-server")

    assert result["outcome"] == "missed"
    assert "passes while it is suspended" in result["reason"]


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_drill_of_command_without_daemon_passes(server, fault):
    result = server.run_drill(fault, "worker")

    assert (result["outcome"], result["reason"], result["clean"]) == ("passed", "", True)


@pytest.mark.long
def test_drills_do_not_use_restart_budget(server):
    server.configure("max_restarts = 1\n")

    assert [server.run_drill("kill_service", "worker")["outcome"] for _ in range(2)] == [
        "passed"
    ] * 2


@pytest.mark.long
def test_dependent_that_does_not_reconnect_fails_drill(server):
    pid = server.host.get_unit_property("nginx", "MainPID")
    server.configure(
        '[[service]]\nname = "consumer"\ncommand = ["sleep", "1d"]\ndepends_on = ["nginx"]\n'
        f'probe_command = ["grep", "-qx", "{pid}", "/run/nginx.pid"]\n{DRILL_KEYS}'
    )

    result = server.run_drill("kill_service", "nginx")

    assert result["outcome"] == "unrepaired"
    assert "consumer" in result["reason"]
    assert "restart_on" in result["reason"]
    server.host.run_cli("tool", "manage-services", "stop", "consumer")


@pytest.mark.long
@pytest.mark.parametrize(("start", "is_drilled"), [("* * * * *", True), ("0 0 29 2 *", False)])
def test_scheduled_service_drill_runs_only_in_window(server, start, is_drilled):
    server.configure(
        '[drills]\nscheduled = true\ncooldown = "0s"\nservice_faults = ["kill_service"]\n'
        f'window = {{ start = "{start}", for = "5m" }}\n'
    )

    cycle = server.host.run_json("cycle", "redteam", exit_code=None)

    [result] = cycle["steps"]["random-attack"]["drills"]
    assert (result["outcome"], result["service"] is not None) == ("passed", is_drilled)


@pytest.mark.long
def test_break_config_after_edit_and_loss_of_store_retains_edit(server):
    server.inject_and_die("break_config")
    server.host.run_shell(f"echo '# edit' >>{NGINX_FILE}; rm /var/lib/autoops/state/autoops.db*")

    server.wait_for_revert()

    assert server.host.read_file(NGINX_FILE) == f"{server.original_nginx_config}\n# edit\n"
    server.host.write_file(NGINX_FILE, server.original_nginx_config)
    server.host.run("systemctl", "restart", "nginx")
