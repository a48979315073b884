"""`autoops drill` with the real checks and playbooks."""

import signal

import psutil
import pytest

from autoops.state.drill_results import DrillResult
from autoops.tools.faults.registry import DRILLS, FAULTS
from tests.support.drill_residue import (
    RELAXED_THRESHOLDS_TOML,
    find_drill_processes,
    find_drill_residue,
    read_drill_lease,
)
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

ESCALATED_FAULTS = {"inject_log_errors", "crash_loop", "open_port"}
LONG_INTERVAL_CONFIG = RELAXED_THRESHOLDS_TOML + '[checks]\ninterval = "3m"\n'


def start_undetected_drill(instance, *faults, extra_config=""):
    """Start a drill with a long check interval, so that its fault stays active."""
    instance.write_config(LONG_INTERVAL_CONFIG + extra_config)
    process = instance.start_cli("drill", *faults)
    wait_until(lambda: (lease := read_drill_lease(instance)) and lease.injected_at)
    return process


def list_drill_results(instance):
    return instance.open_context(write=False).store.records.list_latest(DrillResult, 100)


@requires_linux("Windows skips one of the drills")
def test_all_drills_pass_without_residue(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML)

    drills = instance.run_json("drill", exit_code=None)

    assert [(d["fault"], d["outcome"], d["reason"], d["clean"]) for d in drills] == [
        (name, "passed", "", True) for name in DRILLS
    ]
    for drill in drills[1:]:
        assert drill["detect_s"] >= 0
        assert (drill["recover_s"] is None) == (drill["fault"] in ESCALATED_FAULTS)
    assert find_drill_residue(instance) == []
    assert (
        "15 of 15 drills passed" in (instance.home.reports_dir / "redteam-scorecard.md").read_text()
    )


def test_drill_uses_running_daemon(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("services"))
    daemon = instance.start_daemon()

    [drill] = instance.run_json("drill", "Kill-Service")

    assert (drill["fault"], drill["outcome"], drill["clean"]) == ("kill_service", "passed", True)
    assert instance.run_json("incidents", drill["incident"])
    log_text = "".join(path.read_text() for path in instance.home.logs_dir.glob("ops-*.log"))
    assert log_text.count("is watching") == 1
    assert daemon.poll() is None
    assert find_drill_residue(instance) == []


@pytest.mark.long
@requires_linux("Windows skips one of the drills")
def test_all_drills_pass_with_running_daemon(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML)
    instance.start_daemon()

    assert {drill["outcome"] for drill in instance.run_json("drill")} == {"passed"}
    assert find_drill_residue(instance) == []


def test_drill_with_disabled_check_is_missed_and_exits_nonzero(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + '[checks]\ndisabled = ["services"]\n')

    [drill] = instance.run_json("drill", "kill_service", exit_code=1)

    assert (drill["outcome"], drill["detect_s"], drill["clean"]) == ("missed", None, True)
    assert "checks.disabled" in drill["reason"]
    assert find_drill_residue(instance) == []


def test_halt_reverts_fault_and_stops_run(instance):
    drill_process = start_undetected_drill(instance, "fill_disk", "kill_service")

    [drill] = instance.run_json("drill", "--halt")

    assert (drill["fault"], drill["outcome"], drill["clean"]) == ("fill_disk", "aborted", True)
    assert drill_process.wait(60) == 1
    assert [result.fault for result in list_drill_results(instance)] == ["fill_disk"]
    assert find_drill_residue(instance) == []
    assert instance.run_json("drill", "--halt") == []


@pytest.mark.long
@requires_linux("it sends SIGINT")
def test_concurrent_drill_is_rejected_and_sigint_cleans_up(instance):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    drill_process = start_undetected_drill(instance, "fill_disk")

    assert "in progress" in instance.run_cli("drill", "kill_service", exit_code=1).stderr
    drill_process.send_signal(signal.SIGINT)

    assert drill_process.wait(60) != 0
    assert [(result.outcome, result.clean) for result in list_drill_results(instance)] == [
        ("aborted", True)
    ]
    assert find_drill_residue(instance) == []


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(name, marks=() if name == "hold_deleted_file" else pytest.mark.long)
        for name in FAULTS
    ],
)
def test_killed_drill_stops_load_and_next_command_cleans_up(instance, fault):
    instance.write_config(RELAXED_THRESHOLDS_TOML)
    drill_process = instance.start_cli("drill", fault)
    wait_until(lambda: any(e.action == "inject-fault" for e in _list_audit_entries(instance)))

    drill_process.kill()
    drill_process.wait()

    wait_until(lambda: not find_drill_processes(instance))
    instance.run_cli("resume", exit_code=None)
    assert find_drill_residue(instance) == []
    assert [result.clean for result in list_drill_results(instance)] == [True]


def test_daemon_cleans_up_killed_drill(instance):
    instance.write_config(LONG_INTERVAL_CONFIG)
    instance.start_daemon()
    drill_process = start_undetected_drill(instance, "hold_deleted_file")

    drill_process.kill()

    wait_until(lambda: not read_drill_lease(instance))
    assert find_drill_residue(instance) == []
    assert [result.reason for result in list_drill_results(instance)] == [
        "the process that ran the drill exited"
    ]


@requires_linux("its service is sleep")
def test_unrelated_critical_incident_aborts_run(instance):
    service_config = '[[service]]\nname = "real"\ncommand = ["sleep", "300"]\nrepair = "never"\n'
    drill_process = start_undetected_drill(
        instance, "fill_disk", "kill_service", extra_config=service_config
    )

    [service] = instance.run_json("check", exit_code=None)["checks"]["services"]["services"]
    psutil.Process(service["pid"]).kill()

    assert drill_process.wait(60) == 1
    [result] = list_drill_results(instance)
    assert (result.outcome, result.clean) == ("aborted", True)
    assert "a real critical incident opened" in result.reason
    assert find_drill_residue(instance) == []


def test_dry_run_and_unknown_fault_create_no_files(instance):
    assert 'no fault "kill"' in instance.run_cli("drill", "kill", exit_code=2).stderr
    drills = instance.run_json("drill", "--dry-run")

    assert [drill["fault"] for drill in drills] == list(DRILLS)
    assert all(drill["reason"].startswith("dry run") for drill in drills)
    assert not instance.directory.exists()


def _list_audit_entries(instance):
    store = instance.open_context(write=False).store
    try:
        return store.audit_log.list_latest(50)
    finally:
        store.close()
