"""Compares the results of scheduled cycles with the state of a real HTTP server."""

import os
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoops import guard
from autoops.agents.lead import run_cycle
from autoops.config.services import ServiceConfig
from autoops.host.probes import ProbeResult, probe_url
from autoops.host.services import ServicePhase, ServiceState
from autoops.incidents import lifecycle
from autoops.model import ActionStatus, CheckReport, Cycle, Finding, IncidentState, Instant, Status
from autoops.reporting.period_report import ReportPeriod, build_period_report
from autoops.skills.incident_response.responder import respond_to_incident
from autoops.skills.monitoring.check_runner import run_checks_until_confirmed
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.skills.monitoring.full_disks import find_causing_incident
from autoops.state import outages
from autoops.tools.alerts.outbox import list_receivers
from autoops.tools.services import crash_loops, probe_evaluator
from autoops.tools.services.actions.manage_service import ManageService, ServiceVerb
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.downtime import DowntimeRecorder
from autoops.tools.services.history import ServiceHistory
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.processes import build_python_command
from tests.tools.services.support import (
    as_operator,
    build_service_table,
    get_pid,
    kill_service,
    run_services_check,
    start_services,
)

pytestmark = requires_linux("it sends SIGSTOP")

SERVER_SOURCE = """
import pathlib, socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
status_file = pathlib.Path(sys.argv[2])
if sys.argv[3:]:
    status_file.unlink(missing_ok=True)
while True:
    with server.accept()[0] as client:
        if client.recv(999):
            status = status_file.read_bytes() if status_file.exists() else b"200"
            client.sendall(b"HTTP/1.1 " + status + b" Reason\\r\\nContent-Length: 0\\r\\n\\r\\n")
"""


class HttpTestService:
    """Responds with the status in `status_file`, which `resets_on_restart` deletes at start."""

    def __init__(self, tmp_path, name, *, resets_on_restart=False, **keys):
        port, self.status_file = find_free_port(), tmp_path / f"{name}.status"
        self.url = f"http://127.0.0.1:{port}/"
        command = build_python_command(
            SERVER_SOURCE, port, self.status_file, *["resets"] * resets_on_restart
        )
        self.table = build_service_table(
            name, command, **({"probe": self.url, "probe_timeout": "30s"} | keys)
        )

    def wait_until_listening(self):
        wait_until(lambda: not probe_url(self.url, 30).is_unresponsive)


@pytest.fixture
def start_environment(instance, clock, receiver):
    def start_and_check(*servers, tables=()):
        notify_toml = f'[notify]\nurls = ["{receiver.url}"]\n'
        ctx = start_services(
            instance, notify_toml, *(server.table for server in servers), *tables, clock=clock
        )
        for server in servers:
            server.wait_until_listening()
        clock.sleep(100)
        run_cycle(ctx, Cycle.MONITORING)
        return ctx

    return start_and_check


def freeze_service(ctx, name):
    process = psutil.Process(get_pid(ctx, name))
    os.kill(process.pid, signal.SIGSTOP)
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    return process.pid


def list_restarts(ctx):
    entries = ctx.store.audit_log.list_since(0)
    return [
        e.description
        for e in entries
        if e.action == "restart-service" and e.result is ActionStatus.DONE
    ]


@pytest.fixture(autouse=True)
def disable_alert_delivery(monkeypatch):
    monkeypatch.setattr("autoops.incidents.alert_delivery.list_due_receivers", lambda *_, **__: [])


def list_alerts(ctx):
    return ctx.store.outbox.list_pending(list_receivers(ctx.config)[0].key)


def test_one_cycle_restarts_frozen_process_without_probe(start_environment):
    ctx = start_environment(tables=[build_service_table("worker")])
    frozen_pid = freeze_service(ctx, "worker")
    cycle_result = run_cycle(ctx, Cycle.MONITORING)
    assert [(finding.subject, finding.kind) for finding in cycle_result.anomalies] == [
        ("worker", "hung")
    ]
    assert get_pid(ctx, "worker") not in (None, frozen_pid)
    assert [incident.ended_by_repair for incident in ctx.store.incidents.list_latest(9)] == [True]


def test_intermittently_stopped_process_is_not_frozen(start_environment, clock):
    ctx = start_environment(
        tables=[
            build_service_table(
                "worker", build_python_command("while True: __import__('time').sleep(0.001)")
            )
        ]
    )
    for _ in range(4):
        process = psutil.Process(freeze_service(ctx, "worker"))
        assert not run_services_check(ctx).findings
        switch_count = process.num_ctx_switches().voluntary
        process.resume()
        wait_until(lambda: process.num_ctx_switches().voluntary > switch_count)  # noqa: B023
        clock.sleep(5)


def test_server_errors_alert_in_one_cycle_and_count_as_downtime(start_environment, tmp_path, clock):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service)
    started_at = clock.now()
    clock.sleep(70)
    run_cycle(ctx, Cycle.MONITORING)
    web_service.status_file.write_text("502")
    failed_at = clock.now()
    assert run_cycle(ctx, Cycle.MONITORING).status is Status.CRITICAL
    assert [alert.severity for alert in list_alerts(ctx)] == ["CRITICAL"]
    assert list_restarts(ctx) == []
    clock.sleep(30 - clock.now().seconds_since(failed_at))
    run_cycle(ctx, Cycle.MONITORING)
    web_service.status_file.unlink()
    run_cycle(ctx, Cycle.MONITORING)
    (availability,) = build_period_report(ctx, ReportPeriod.DAILY).availability
    assert (availability.outage_count, availability.downtime_s) == (1, pytest.approx(30))
    assert availability.percent == pytest.approx(
        100 * (1 - 30 / clock.now().seconds_since(started_at))
    )


@pytest.mark.parametrize("resets_on_restart", [True, False])
def test_probe_error_restart_counts_as_repair_only_if_effective(
    start_environment, tmp_path, resets_on_restart, monkeypatch
):
    web_service = HttpTestService(
        tmp_path, "web", resets_on_restart=resets_on_restart, restart_on=["crashed", "probe_error"]
    )
    ctx = start_environment(web_service)
    sleep = ctx.clock.sleep  # the fake clock must not outrun the real server's start
    monkeypatch.setattr(
        ctx.clock, "sleep", lambda s: (web_service.wait_until_listening(), sleep(s))
    )
    web_service.status_file.write_text("500")
    run_cycle(ctx, Cycle.MONITORING)
    assert list_restarts(ctx) == ["restart web"]
    web_service.status_file.unlink(missing_ok=True)
    run_cycle(ctx, Cycle.MONITORING)
    (incident,) = ctx.store.incidents.list_latest(9)
    assert (incident.state, incident.ended_by_repair) == (IncidentState.RESOLVED, resets_on_restart)
    assert bool(incident.alert_state) != resets_on_restart


def test_restart_on_without_crashed_disables_crash_restart(start_environment):
    ctx = start_environment(tables=[build_service_table("worker", restart_on=["Hung"])])
    kill_service(ctx, "worker")
    run_cycle(ctx, Cycle.MONITORING)
    assert 'does not list "crashed"' in ctx.store.incidents.list_latest(1)[0].note
    assert list_restarts(ctx) == []


def test_probe_with_wrong_port_is_alerted_and_restarts_nothing(start_environment, tmp_path, clock):
    ctx = start_environment(
        HttpTestService(tmp_path, "web", probe=f"http://127.0.0.1:{find_free_port()}/")
    )
    (incident,) = ctx.store.incidents.list_latest(9)
    assert incident.finding.kind == "probe_misconfigured"
    assert incident.state is IncidentState.ESCALATED
    clock.sleep(600)
    run_cycle(ctx, Cycle.MONITORING)
    assert (len(list_alerts(ctx)), list_restarts(ctx)) == (1, [])


@pytest.mark.parametrize("keys", [{}, {"depends_on": ["db"]}])
def test_failure_is_attributed_to_frozen_database(start_environment, tmp_path, keys):
    web_service = HttpTestService(tmp_path, "web", **keys)
    ctx = start_environment(web_service, tables=[build_service_table("db", repair="never")])
    freeze_service(ctx, "db")
    web_service.status_file.write_text("500")
    for _ in range(2):
        run_cycle(ctx, Cycle.MONITORING)
        ctx.clock.sleep(60)
    (incident,) = ctx.store.incidents.list_latest(9)
    assert (incident.finding.subject, incident.finding.evidence["affected"]) == ("db", ["web"])


def test_failure_is_attributed_to_database_stopped_between_cycles(
    start_environment, tmp_path, clock, monkeypatch
):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service, tables=[build_service_table("db")])
    clock.sleep(10)
    stopped_state = ServiceState(ServicePhase.CRASHED, run_id="1", stopped_at=clock.wall)
    get_state = CommandBackend.get_state  # only a service manager records the time of a stop
    monkeypatch.setattr(
        CommandBackend,
        "get_state",
        lambda r: stopped_state if r.service.name == "db" else get_state(r),
    )
    web_service.status_file.write_text("500")
    clock.sleep(200)
    assert list_kinds_over_time(ctx) == [{"crashed"}] * 3


def test_failure_stays_attributed_to_database_after_second_crash(start_environment, tmp_path):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service, tables=[build_service_table("db")])
    kill_service(ctx, "db")
    web_service.status_file.write_text("500")
    assert list_kinds_over_time(ctx) == [{"crashed"}] * 3
    guard.execute_action(as_operator(ctx), RestartService("db"), "a restart that does not last")
    run_services_check(ctx)
    kill_service(ctx, "db")
    assert list_kinds_over_time(ctx) == [{"crashed"}] * 3


def test_probe_errors_are_deferred_while_unprobed_database_starts(
    start_environment, tmp_path, clock
):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service, tables=[build_service_table("db")])
    guard.execute_action(as_operator(ctx), RestartService("db"), "a deploy")
    web_service.status_file.write_text("500")
    assert list_kinds_over_time(ctx) == [set(), set(), {"probe_error"}]


def test_probe_errors_are_deferred_during_package_operation(
    start_environment, tmp_path, monkeypatch
):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service)
    monkeypatch.setattr("autoops.host.packages.is_package_manager_running", lambda: True)
    web_service.status_file.write_text("500")
    assert list_kinds_over_time(ctx) == [set(), set(), {"probe_error"}]


def list_kinds_over_time(ctx):
    """Return the kinds of finding in each of three periods of 10 s."""
    periods = []
    for _ in range(3):
        periods.append(set())
        for _ in range(2):
            periods[-1] |= {finding.kind for finding in run_services_check(ctx).findings}
            ctx.clock.sleep(5)
    return periods


def test_misconfigured_probe_leaves_no_open_outage_after_restart(
    start_environment, tmp_path, clock
):
    ctx = start_environment(
        HttpTestService(tmp_path, "web", probe=f"http://127.0.0.1:{find_free_port()}/")
    )
    kill_service(ctx, "web")
    run_cycle(ctx, Cycle.MONITORING)
    clock.sleep(30)
    assert [finding.kind for finding in run_cycle(ctx, Cycle.MONITORING).anomalies] == [
        "probe_misconfigured"
    ]
    assert outages.load_open(ctx.store, "web") is None


def test_unverified_expected_text_does_not_trigger_restart(
    start_environment, instance, tmp_path, clock
):
    web_service = HttpTestService(tmp_path, "web", restart_on=["probe_error"])
    start_environment(web_service)
    ctx = start_services(instance, web_service.table + 'probe_contains = "typo"', clock=clock)
    assert run_cycle(ctx, Cycle.MONITORING).status is Status.CRITICAL
    assert list_restarts(ctx) == []


def test_finding_names_manually_stopped_dependency(start_environment, tmp_path):
    web_service = HttpTestService(tmp_path, "web", depends_on=["db"])
    ctx = start_environment(web_service, tables=[build_service_table("db")])
    guard.execute_action(as_operator(ctx), ManageService("db", ServiceVerb.STOP), "maintenance")
    web_service.status_file.write_text("500")
    (finding,) = run_cycle(ctx, Cycle.MONITORING).anomalies
    assert finding.summary.endswith("db, which it needs, was stopped on request")


def test_manual_stop_is_not_recorded_as_outage(instance, clock):
    ctx = instance.open_context("", clock=clock)
    recorder = DowntimeRecorder(ctx, "web", clock.now())
    clock.sleep(1)
    stopped_at = clock.wall
    clock.sleep(3600)
    recorder.record_expected_stop(clock.now())
    clock.sleep(1)
    state = ServiceState(ServicePhase.RUNNING, started_at=clock.wall, stopped_at=stopped_at)
    recorder.record_observation(state, clock.now(), is_available=True)
    assert outages.list_since(ctx.store, 0, clock.now()) == []


def test_killed_proxy_does_not_wait_for_backend_that_failed_earlier(start_environment, clock):
    ctx = start_environment(
        tables=[
            build_service_table("proxy", depends_on=["backend"]),
            build_service_table("backend", repair="never"),
        ]
    )
    kill_service(ctx, "backend")
    run_cycle(ctx, Cycle.MONITORING)
    clock.sleep(300)
    kill_service(ctx, "proxy")
    run_cycle(ctx, Cycle.MONITORING)
    assert list_restarts(ctx) == ["restart proxy"]


@given(st.lists(st.integers(1, 200), max_size=20))
def test_crash_loop_requires_three_restarts_without_stable_run(run_lengths_s):
    service, uptime_s, short_run_count = ServiceConfig("web"), 0.0, 0
    history = ServiceHistory("0", Instant(0, "boot", 0))
    for restart_count, length_s in enumerate(run_lengths_s, start=1):
        started_at = Instant(0, "boot", uptime_s)
        state = ServiceState(ServicePhase.RUNNING, auto_restart_count=restart_count)
        history = crash_loops.update_restart_counts(
            replace(history, started_at=started_at), state, started_at
        )
        short_run_count += 1
        assert crash_loops.is_crash_looping(service, history, state, started_at) == (
            short_run_count >= 3
        )
        uptime_s += length_s
        ended_at = Instant(0, "boot", uptime_s)
        history = crash_loops.update_restart_counts(history, state, ended_at)
        if length_s >= 60:
            short_run_count = 0
            assert not crash_loops.is_crash_looping(service, history, state, ended_at)


@pytest.mark.parametrize(
    ("is_down", "message", "is_log_incident"),
    [
        (False, "connect() failed", True),
        (True, "connect() failed", False),
        (True, "Shop returned nothing", False),
        (True, "invoice 17 has no customer", True),
    ],
)
def test_log_errors_are_incident_unless_outage_explains_them(
    instance, clock, tmp_path, is_down, message, is_log_incident
):
    log_file = tmp_path / "errors.log"
    log_file.touch()
    instance.write_config(
        build_checks_config("services", "logs")
        + build_service_table("shop-api")
        + f'[[log]]\npath = "{log_file}"'
    )
    ctx = instance.open_context(clock=clock)
    run_cycle(ctx, Cycle.MONITORING)
    clock.sleep(100)
    if is_down:
        kill_service(ctx, "shop-api")
    log_file.write_text(f"ERROR {message}\n" * 50)
    for _ in range(2):
        run_cycle(ctx, Cycle.MONITORING)
    subjects = {incident.finding.subject for incident in ctx.store.incidents.list_latest(9)}
    assert ("shop-api" in subjects, str(log_file) in subjects) == (is_down, is_log_incident)


@pytest.mark.parametrize(("powered_off_s", "expected_s"), [(0, 60), (36_000, 10)])
def test_reboot_counts_as_outage_excluding_powered_off_time(
    instance, clock, powered_off_s, expected_s
):
    ctx, running_state = instance.open_context("", clock=clock), ServiceState(ServicePhase.RUNNING)
    recorder = DowntimeRecorder(ctx, "web", clock.now())
    recorder.record_observation(
        ServiceState(ServicePhase.STOPPING), clock.now(), is_available=False
    )
    clock.step_wall_clock(powered_off_s)
    clock.reboot()
    recorder.record_observation(
        replace(running_state, started_at=clock.wall), clock.now(), is_available=True
    )
    recorded_outages = outages.list_since(ctx.store, 0, clock.now())
    assert sum(outage.at - outage.started_at for outage in recorded_outages) == expected_s


def test_service_failure_on_full_disk_joins_disk_incident(start_environment, tmp_path):
    web_service = HttpTestService(tmp_path, "web")
    ctx = start_environment(web_service)
    disk_finding = Finding(
        "health", "/srv", "disk_full", Status.CRITICAL, "/srv is full", {"percent": 100}
    )
    IncidentDetector(ctx.store, "health").update_incidents(
        ctx, CheckReport("health", "", (disk_finding,)), ctx.now()
    )
    web_service.status_file.write_text("500")
    run_checks_until_confirmed(ctx, ["services"])
    (incident,) = ctx.store.incidents.list_latest(9)
    respond_to_incident(ctx, incident.id)
    assert "/srv is full; DOWN since then: web" in list_alerts(ctx)[-1].title


def test_misconfigured_probe_is_not_attributed_to_unrelated_failure(instance, tmp_path):
    web_service = HttpTestService(tmp_path, "web", probe_contains="mistyped")
    ctx = start_services(instance, web_service.table, build_service_table("worker"))
    web_service.wait_until_listening()
    kill_service(ctx, "worker")
    findings = run_services_check(instance.open_context(write=False)).findings
    assert {finding.subject for finding in findings} == {"web", "worker"}


def test_recovered_flapping_disk_is_not_outage_cause(instance, clock):
    ctx = instance.open_context("", clock=clock)
    disk_finding = Finding(
        "health", "/srv", "disk_full", Status.CRITICAL, "/srv is full", {"percent": 100}
    )
    incident = replace(lifecycle.open_incident(disk_finding, clock.now()), is_flapping=True)
    service_finding = Finding("services", "web", "probe_error", Status.CRITICAL, "web fails")
    ctx.store.incidents.save(incident)
    assert find_causing_incident(ctx.store, service_finding, clock.now()) == incident
    ctx.store.incidents.save(lifecycle.apply_event(incident, lifecycle.CheckPassed(), clock.now()))
    assert find_causing_incident(ctx.store, service_finding, clock.now()) is None


def test_probe_blocked_by_frozen_dependency_counts_as_outage(instance, clock, monkeypatch):
    monkeypatch.setattr(probe_evaluator, "probe_service", lambda _: ProbeResult(duration_s=2))
    ctx, state = instance.open_context("", clock=clock), ServiceState(ServicePhase.RUNNING)
    recorder = DowntimeRecorder(ctx, "web", clock.now())
    history = ServiceHistory("run", clock.now())
    probe_monitor = probe_evaluator.ProbeMonitor(
        ServiceConfig("web", probe="http://127.0.0.1/"), lambda _: None
    )
    probe_monitor.shorten_interval()
    probe_monitor.update(history, clock.now(), may_start_task=True)
    probe_monitor.task.wait()
    clock.sleep(2)
    probe_monitor.update(history, clock.now(), may_start_task=False)
    for observed_at, is_available in probe_monitor.list_observations(history) * 2:
        recorder.record_observation(state, observed_at, is_available=is_available)
    assert [o.at - o.started_at for o in outages.list_since(ctx.store, 0, clock.now())] == [2]


def test_outage_starts_when_daemon_observes_exit(instance, clock):
    recorder = DowntimeRecorder(instance.open_context("", clock=clock), "web", None)
    recorder.record_observation(ServiceState(ServicePhase.RUNNING), clock.now(), is_available=True)
    clock.sleep(4)
    recorder.record_observation(ServiceState(ServicePhase.CRASHED), clock.now(), is_available=False)
    assert recorder.outage.started_at == clock.wall
