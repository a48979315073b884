"""The commands, end to end, around a plugin that is healthy while a file exists."""

import json
import re
import signal
import sys

import pytest

from autoops.model import IncidentState
from tests.support import history
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until


@pytest.fixture
def flag_file(tmp_path):
    return tmp_path / "flag"


def build_plugin_config(flag_file, repair="auto"):
    check_script = (
        f"import os; print('[b]flag'); raise SystemExit(2 - 2 * os.path.exists({str(flag_file)!r}))"
    )
    repair_script = f"open({str(flag_file)!r}, 'a').write('x')"
    return f"""
        [[check]]
        name = "flag"
        command = {json.dumps([sys.executable, "-Sc", check_script])}
        repair_command = {json.dumps([sys.executable, "-Sc", repair_script])}
        repair = "{repair}"
        interval = "1s"
    """


def test_check_without_config_creates_no_files(instance):
    process_result = instance.run_cli("check", "--json", exit_code=None)
    result = json.loads(process_result.stdout)
    assert process_result.returncode == ["OK", "WARNING", "CRITICAL", "UNKNOWN"].index(
        result["status"]
    )
    assert result["checks"].keys() == {"health", "services", "logs", "network", "files"}
    assert not instance.directory.exists()


def test_check_returns_nagios_exit_code_without_repair(instance, flag_file):
    instance.write_config(build_checks_config() + build_plugin_config(flag_file))
    assert instance.run_cli("check", exit_code=2).stdout.startswith("CRITICAL ")
    assert not flag_file.exists()
    instance.write_config("profil = 1")
    assert 'did you mean "profile"' in instance.run_cli("check", exit_code=3).stderr


def test_monitoring_cycle_repairs_verifies_and_alerts(instance, flag_file, receiver):
    instance.write_config(
        build_checks_config()
        + build_plugin_config(flag_file)
        + f'\n[notify]\nurls = ["{receiver.url}"]'
    )
    assert instance.run_json("cycle", "monitoring", "--dry-run")["status"] == "CRITICAL"
    assert not flag_file.exists()
    assert instance.run_json("cycle", "monitoring")["anomalies"][0]["subject"] == "flag"
    [incident] = instance.run_json("incidents")
    assert (incident["state"], len(incident["actions"]), len(receiver.messages)) == (
        "resolved",
        1,
        1,
    )
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}[+-]\d\d:\d\d", incident["opened_at"])
    assert "[b]flag" in instance.run_cli("incidents", incident["id"]).stdout
    assert "rules" in instance.run_cli("audit").stdout
    assert instance.run_json("status")["watcher"]["kind"] == "scheduler"
    report = instance.run_cli("report").stdout
    assert "1 incident, 1 repaired" in report
    assert r"\[b\]flag" in report
    assert "that the drill kill_service passes" in report.partition("Never tested")[2]


def test_approve_executes_pending_plan(instance, flag_file):
    instance.write_config(build_checks_config() + build_plugin_config(flag_file, "ask"))
    instance.run_cli("cycle", "monitoring")
    [incident] = instance.run_json("incidents")
    assert f"autoops approve {incident['id']}" in instance.run_cli("status").stdout
    instance.run_cli("approve", incident["id"], "--dry-run")
    assert not flag_file.exists()
    instance.run_cli("approve", incident["id"])
    assert flag_file.read_text() == "x"


def test_status_failing_paused_check_is_not_labeled_ok(instance, flag_file):
    instance.write_config(build_checks_config() + build_plugin_config(flag_file, "never"))
    instance.run_cli("cycle", "monitoring")
    assert re.search(r"CRITICAL +plugins", instance.run_cli("status").stdout)
    instance.run_cli("pause", "flag")
    assert re.search(r"paused +plugins", instance.run_cli("status").stdout)


def test_status_check_failed_by_drill_is_not_labeled_ok(instance):
    ctx = instance.open_context()
    history.record_heartbeat(ctx)
    history.save_check_report(ctx, "services", history.add_incident(ctx, drill="d1").finding)
    assert re.search(r"drill +services", instance.run_cli("status").stdout)


def test_daemon_reloads_valid_config_and_ignores_invalid_config(instance, flag_file):
    instance.write_config(build_checks_config())
    process = instance.start_daemon()
    assert "is already running" in instance.run_cli("run", exit_code=1).stderr
    instance.write_config(build_checks_config() + build_plugin_config(flag_file))
    wait_until(flag_file.exists)
    instance.write_config("[[oops")
    wait_until(lambda: instance.list_incidents("configuration"))
    flag_file.unlink()
    wait_until(flag_file.exists)
    assert instance.run_json("status")["watcher"]["pid"]
    process.kill()
    process.wait()
    wait_until(lambda: instance.run_json("status")["watcher"]["kind"] == "nothing")
    flag_file.unlink()
    instance.run_cli("run", exit_code=1)
    instance.start_daemon("--last-good")
    wait_until(flag_file.exists)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_daemon_runs_cycles_sends_heartbeat_and_exits_on_sigterm(instance, receiver):
    heartbeat_config = f'[notify]\nheartbeat = "http://127.0.0.1:{receiver.server_port}/"'
    instance.write_config(
        f'{build_checks_config()}[schedule]\ndaily-ops = "1s"\n{heartbeat_config}'
    )
    process = instance.start_daemon()
    wait_until(
        lambda: receiver.get_request_count and list(instance.home.reports_dir.glob("weekly-*.md"))
    )
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    assert "was stopped" in instance.run_cli("status").stdout


def test_watch_only_alert_is_delivered_after_receiver_recovers(instance, flag_file, receiver):
    receiver.is_available = False
    instance.write_config(
        build_checks_config()
        + build_plugin_config(flag_file)
        + f'\n[notify]\nurls = ["{receiver.url}"]'
    )
    instance.start_daemon("--watch-only")
    wait_until(lambda: instance.run_json("status")["alerts"]["problems"])
    receiver.is_available = True
    wait_until(lambda: instance.run_json("status")["alerts"]["waiting"] == 0)
    [message] = receiver.messages
    assert "watch-only" in message["message"]
    assert [incident.state for incident in instance.list_incidents("flag")] == [
        IncidentState.ESCALATED
    ]
    assert not flag_file.exists()


def test_enabling_repair_mode_repairs_escalated_incident(instance, flag_file):
    instance.write_config(
        f'mode = "watch"\n{build_checks_config()}{build_plugin_config(flag_file)}'
    )
    instance.start_daemon()
    wait_until(lambda: [i for i in instance.list_incidents("flag") if i.alert_state])
    instance.write_config(build_checks_config() + build_plugin_config(flag_file))
    wait_until(flag_file.exists)


def test_free_disk_space_without_path_cleans_full_disk(instance, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    (spool / "old").write_bytes(b"x" * 100_000)
    disk_config = f"[[disk]]\npath = '{spool}'\nsize = '100kB'\n"
    instance.write_config(f"{disk_config}[[cleanup]]\npath = '{spool}'\nolder_than = '1ms'")
    instance.run_cli("tool", "free-disk-space", exit_code=None)
    assert list(spool.iterdir()) == []


def test_tool_lists_required_tools_and_suggests_close_name(instance):
    expected_names = """check-system-health check-services check-eventlog check-network
        check-files backup cleanup-logs cleanup-temp generate-report manage-services
        check-updates check-firewall
        restart-service free-disk-space escalate random-attack cleanup-attack stress_cpu
        stress_memory fill_disk kill_service tamper_files inject_log_errors"""
    assert {tool["name"] for tool in instance.run_json("tool", "list")} >= set(
        expected_names.split()
    )
    assert 'did you mean "backup"' in instance.run_cli("tool", "backp", exit_code=2).stderr
    assert (
        "missing argument `name`" in instance.run_cli("tool", "restart-service", exit_code=1).stderr
    )
    assert instance.run_json("tool", "check-services")["status"] == "OK"
