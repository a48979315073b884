"""Tests of the APIs for which Wine has only stubs."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from autoops.home import Home
from autoops.host import access, failsafe_timer, firewall, installation, paths, systemlog, updates
from autoops.host.service_impact import read_service_impact
from autoops.host.services import ServiceManager, ServicePhase, ServiceWatcher
from autoops.model import IncidentState
from tests.host.windows.service_support import modifies_host
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML, find_drill_residue
from tests.support.instance import AutoopsInstance, build_checks_config
from tests.support.platforms import requires_native_windows
from tests.support.polling import wait_until

pytestmark = requires_native_windows("Wine has only stubs")

APPLICATION_READ_OPTIONS = {"channels": ["Application"], "errors_only": True, "limit": 1000}


def run_command(*command):
    subprocess.run(command, check=True, capture_output=True)


def run_powershell(expression):
    command = ["powershell", "-NoProfile", "-Command", f"ConvertTo-Json @({expression})"]
    return json.loads(subprocess.check_output(command))


def test_firewall_state_matches_powershell():
    disabled_profiles = run_powershell(
        "Get-NetFirewallProfile -PolicyStore ActiveStore"
        " | Where-Object Enabled -eq False | ForEach-Object Name"
    )

    state = firewall.read_state()

    assert {line.partition(":")[0] for line in state.rules if ": off" in line} == {
        f"profile {name}" for name in disabled_profiles
    }
    assert state == firewall.read_state()


def test_update_status_comes_from_windows_update():
    if ServiceManager().get_state("wuauserv").phase is ServicePhase.MASKED:
        pytest.skip("Windows Update is disabled here")

    assert updates.read_update_status().manager == "windows-update"


def test_check_missing_channel_is_unknown(instance):
    instance.write_config(build_checks_config("logs") + '[[log]]\nchannels = ["No/Such"]\n')

    assert "No/Such" in instance.run_cli("check", exit_code=3).stdout


def test_path_writable_by_users_is_untrusted(tmp_path):
    assert access.get_untrusted_reason(Path(os.environ["SYSTEMROOT"], "System32", "sc.exe")) == ""
    run_command("icacls", tmp_path, "/grant", "*S-1-5-32-545:M")
    assert access.get_untrusted_reason(tmp_path)


def test_drill_all_applicable_faults_pass(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML)

    drills = instance.run_json("drill", exit_code=None)

    assert {d["fault"]: d["outcome"] for d in drills if d["outcome"] != "passed"} == {
        "hold_deleted_file": "skipped"
    }
    assert find_drill_residue(instance) == []


@modifies_host
def test_event_log_errors_trigger_watch_and_are_read_once():
    source, change_event = f"autoops-test-{os.getpid()}", threading.Event()
    initial_batch = systemlog.read_events(None, **APPLICATION_READ_OPTIONS)
    stop_watching = systemlog.watch_events(["Application"], change_event.set)

    systemlog.write_errors(source, ["first \x01 日本語", "second"])

    def filter_messages(batch):
        return [event.message.split()[-1] for event in batch.events if event.source == source]

    def read_complete_batch():
        batch = systemlog.read_events(initial_batch.cursor, **APPLICATION_READ_OPTIONS)
        return len(filter_messages(batch)) > 1 and batch

    batch = wait_until(read_complete_batch)
    assert filter_messages(batch) == ["日本語", "second"]
    assert filter_messages(systemlog.read_events(batch.cursor, **APPLICATION_READ_OPTIONS)) == []
    assert change_event.wait(60)
    stop_watching()


@modifies_host
def test_firewall_new_rule_appears_in_state():
    previous_rules, name = set(firewall.read_state().rules), f"name=autoops-test-{os.getpid()}"
    netsh_command = ("netsh", "advfirewall", "firewall")
    rule_options = ("dir=in", "action=block", "protocol=tcp", "localport=29999")
    run_command(*netsh_command, "add", "rule", name, *rule_options)
    try:
        added_rules = set(firewall.read_state().rules) - previous_rules
    finally:
        run_command(*netsh_command, "delete", "rule", name)

    assert added_rules == {"block Domain,Private,Public tcp port 29999"}


@modifies_host
def test_stopped_service_with_trigger_is_idle(create_service):
    service = create_service()

    run_command(
        "sc", "triggerinfo", service.name, "start/custom/7c0a8d52-33c1-4f0e-9b55-0d6e1f4a2b90"
    )

    assert service.get_state().phase is ServicePhase.IDLE


@modifies_host
def test_start_without_pause_permission_succeeds(create_service):
    service = create_service()

    run_command("sc", "sdset", service.name, "D:(A;;CCLCSWRPLORCSD;;;BA)(A;;GA;;;SY)")

    assert service.start().pid


@modifies_host
def test_scm_recovery_opens_no_incident(instance, create_service):
    service = create_service()
    run_command("sc", "failure", service.name, "reset=", "60", "actions=", "restart/8000")
    previous_state = service.start()
    instance.write_config(
        f'{build_checks_config("services")}[[service]]\nname = "{service.name}"\n'
    )
    instance.start_daemon()
    assert read_service_impact(ServiceManager().get_state(service.name)).has_restart_policy

    service.kill()

    service.wait_for_phase(ServicePhase.RECOVERING)
    assert service.wait_for_phase(ServicePhase.RUNNING).run_id != previous_state.run_id
    assert instance.list_incidents() == []


@modifies_host
def test_service_watcher_does_not_block_deletion(create_service):
    service = create_service()
    with closing(ServiceWatcher([service.name], lambda _: None)) as events:
        wait_until(lambda: events.is_subscribed)

        service.remove()

        service.wait_for_phase(ServicePhase.MISSING)
        wait_until(lambda: not events.is_subscribed)


@modifies_host
def test_restart_includes_dependents(create_service):
    dependency = create_service()
    dependent = create_service(dependencies=[dependency])
    previous_state = dependent.start()

    ServiceManager().restart(dependency.name, 60)

    assert dependent.wait_for_phase(ServicePhase.RUNNING).run_id != previous_state.run_id


@modifies_host
def test_failsafe_timer_starts_service(create_service):
    service, timer = create_service(), f"autoops-test-{os.getpid()}"
    try:
        failsafe_timer.arm(
            timer, [shutil.which("sc.exe"), "start", service.name], "a test of autoops"
        )
        wait_until(lambda: ServiceManager().get_state(service.name).pid, 120)
        assert service.wait_for_phase(ServicePhase.RUNNING).pid
    finally:
        failsafe_timer.disarm(timer)
    failsafe_timer.disarm(timer)


@modifies_host
def test_host_drills_on_service_and_event_log_pass(instance, create_service):
    service = create_service()
    service.start()
    instance.write_config(
        f'{RELAXED_THRESHOLDS_TOML}[[service]]\nname = "{service.name}"\n'
        'drill = true\nstable_for = "1s"\n'
    )

    drills = instance.run_json("drill", "kill_service", "inject_log_errors", "--scope", "host")

    assert [(drill["outcome"], drill["clean"]) for drill in drills] == [("passed", True)] * 2


@pytest.fixture
def installable_instance(instance):
    """An instance that only administrators can write to. The teardown uninstalls autoops."""
    if installation.read_manifest():
        pytest.skip("autoops is installed on this machine")
    if reason := access.get_untrusted_reason(Path(sys._base_executable)):
        pytest.skip(f"needs a Python that is installed for all users: {reason}")
    directory = Path(os.environ["PROGRAMDATA"], f"autoops-test-{os.getpid()}")
    paths.create_private_directory(directory)
    installed_instance = AutoopsInstance(Home.from_directory(directory / "home"))
    yield installed_instance
    installed_instance.run_cli("uninstall")
    installed_instance.close()
    shutil.rmtree(directory)
    assert run_powershell("Get-ScheduledTask | Where-Object TaskName -like AutoOps*") == []


@modifies_host
@pytest.mark.timeout(900)
def test_daemon_task_restarts_after_kill_and_commands_keep_running(installable_instance):
    ping = '["ping", "-n", "900", "127.0.0.1"]'
    installable_instance.write_config(
        f'{build_checks_config("services")}[[service]]\nname = "ping"\ncommand = {ping}\n'
    )
    installable_instance.run_cli("install")

    def list_ping_processes():
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if (p.info["cmdline"] or [])[1:] == ["-n", "900", "127.0.0.1"]]

    worker = wait_until(list_ping_processes)
    psutil.Process(first_pid := installation.get_job_status("run").pid).kill()

    wait_until(lambda: installation.get_job_status("run").pid not in (0, first_pid), 180)
    installable_instance.run_cli("uninstall")
    assert list_ping_processes() == worker
    assert all(
        incident.state is IncidentState.RESOLVED
        for incident in installable_instance.list_incidents()
    )


@modifies_host
@pytest.mark.timeout(900)
def test_install_cycles_creates_four_runnable_tasks(installable_instance):
    schedule = '[schedule]\ndaily_ops = "0 3 * * 1-5"\nredteam = "0 4 1 1 *"\n'
    installable_instance.write_config(
        f"{build_checks_config()}{schedule}[drills]\nscheduled = true\n"
    )

    installable_instance.run_cli("install", "--cycles")

    names = run_powershell("Get-ScheduledTask AutoOps* | ForEach-Object TaskName")
    assert sorted(names) == [f"AutoOps-{n}" for n in ("DailyOps", "Infra", "Monitor", "RedTeam")]
    wait_until(
        lambda: run_powershell("(Get-ScheduledTaskInfo AutoOps-Monitor).LastTaskResult") == [0]
    )
