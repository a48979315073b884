"""Drills run through the tools, as Claude runs them: in one process, with no daemon."""

import pytest

from autoops.agents import registry
from autoops.config.drills import DrillScope
from autoops.errors import AutoopsError
from autoops.model import ActionStatus, Caller, Status
from autoops.skills.drills import runner, selection
from autoops.skills.drills.reaper import end_abandoned_drill
from autoops.state import pauses
from autoops.state.drill_results import DrillResult
from autoops.tools.faults import sandbox
from autoops.tools.faults.registry import FAULTS
from autoops.units import Duration
from tests.support.drill_residue import (
    RELAXED_THRESHOLDS_TOML,
    find_drill_processes,
    find_drill_residue,
    read_drill_lease,
)
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

BASIC_FAULTS = list(FAULTS)[:6]


def call_tool(instance, name, **arguments):
    tool = registry.get_tool(name)
    return tool.run(
        instance.open_context(caller=Caller("claude")), tool.arguments_type(**arguments)
    )


def run_drill_sequence(instance, fault):
    assert call_tool(instance, fault).status is Status.OK
    findings = call_tool(instance, "check-host").anomalies
    call_tool(instance, "respond")
    return findings, call_tool(instance, "cleanup-attack").result


@pytest.mark.parametrize("fault", BASIC_FAULTS)
def test_single_check_and_response_pass_drill(instance, fault):
    instance.write_config(
        RELAXED_THRESHOLDS_TOML + build_checks_config("health", "services", "logs", "files")
    )

    _, result = run_drill_sequence(instance, fault)

    assert (result.outcome, result.reason, result.clean) == ("passed", "", True)
    assert find_drill_residue(instance) == []


@pytest.mark.parametrize("fault", ["tamper_files", "inject_log_errors"])
def test_findings_are_independent_of_marker(instance, monkeypatch, fault):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("logs", "files"))
    observations = []
    for marker in (sandbox.MARKER, "an ordinary remark"):
        monkeypatch.setattr(sandbox, "MARKER", marker)
        findings, result = run_drill_sequence(instance, fault)
        observations.append((result.outcome, [(f.check, f.kind, f.severity) for f in findings]))

    assert observations[0] == observations[1]
    assert (observations[0][0], len(observations[0][1])) == ("passed", 1)


@pytest.mark.parametrize("fault", ["tamper_files", "fill_disk", "kill_service"])
def test_all_drill_files_contain_marker(instance, fault):
    instance.write_config(
        RELAXED_THRESHOLDS_TOML + build_checks_config("health", "services", "files")
    )
    call_tool(instance, fault)

    files = [
        p
        for p in (*instance.home.drills_dir.rglob("*"), *instance.home.fragments_dir.iterdir())
        if p.is_file()
    ]
    unmarked_files = [p for p in files if b"[REDTEAM-TEST]" not in p.name.encode() + p.read_bytes()]
    call_tool(instance, "cleanup-attack")

    assert len(files) > 2
    assert unmarked_files == []


def test_fault_reverted_without_repair_does_not_pass(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("services"))
    call_tool(instance, "kill_service")
    assert call_tool(instance, "cleanup-attack").result.outcome == "missed"

    call_tool(instance, "kill_service")
    call_tool(instance, "check-services")
    result = call_tool(instance, "cleanup-attack").result

    assert (result.outcome, result.recover_s) == ("unrepaired", None)
    assert find_drill_residue(instance) == []
    assert call_tool(instance, "cleanup-attack").result is None


def test_cleanup_deletes_only_keys_of_its_canary(instance):
    ctx = instance.open_context(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    name = f"canary-{call_tool(instance, 'tamper_files').drill}"
    other_keys = {f"{name}2", f"/srv/my-{name}/app.log"}
    for key in (name, f"/drills/{name}/app.log", rf"C:\drills\{name}\app.log", *other_keys):
        ctx.store.key_value.put(f"test:{key}", 1)

    call_tool(instance, "cleanup-attack")

    assert ctx.store.key_value.get_by_prefix("test:", int).keys() == other_keys


def test_cli_fault_stays_active_until_cleanup(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("services"))

    attack_result = instance.run_json("tool", "stress_memory")
    assert instance.run_json("check", exit_code=None)["anomalies"][0]["subject"].endswith(
        attack_result["drill"]
    )
    assert "has not ended" in instance.run_cli("tool", "fill_disk", exit_code=1).stderr
    assert instance.run_json("tool", "cleanup-attack")["result"]["clean"]

    assert find_drill_residue(instance) == []


@pytest.mark.parametrize("event", ["expiry", "reboot"])
def test_abandoned_fault_is_reverted_as_aborted(instance, clock, event):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    call_tool(instance, "tamper_files")
    ctx = instance.open_context(clock=clock)
    assert not end_abandoned_drill(ctx)

    clock.sleep(read_drill_lease(instance).duration_s + 60) if event == "expiry" else clock.reboot()

    assert end_abandoned_drill(ctx)
    assert [r.outcome for r in ctx.store.records.list_latest(DrillResult, 9)] == ["aborted"]
    assert find_drill_residue(instance) == []


@pytest.mark.long
def test_canary_load_stops_at_lease_expiry(instance):
    ctx = instance.open_context(RELAXED_THRESHOLDS_TOML + build_checks_config("services"))
    lease = runner.start_drill(ctx, "stress_cpu", DrillScope.CANARY, owner=None, extra_lease_s=-117)

    assert lease.duration_s < 10
    assert find_drill_processes(instance)
    wait_until(lambda: not find_drill_processes(instance))


def test_revert_ignores_pause_and_watch_only_mode(instance):
    instance.write_config(
        'mode = "watch"\n' + RELAXED_THRESHOLDS_TOML + build_checks_config("files")
    )
    call_tool(instance, "tamper_files")
    ctx = instance.open_context()
    pauses.start_pause(ctx, pauses.ALL_SUBJECTS, Duration(600))

    assert call_tool(instance, "cleanup-attack").result.clean

    audited_actions = [(e.action, e.result) for e in ctx.store.audit_log.list_latest(9)]
    assert audited_actions == [
        (a, ActionStatus.DONE) for a in ("stage-drill", "inject-fault", "revert-fault")
    ]
    assert find_drill_residue(instance) == []
    assert "paused" in call_tool(instance, "tamper_files").result.reason


def test_undo_record_precedes_writes_and_partial_injection_is_reverted(instance, monkeypatch):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("health"))
    original_write, undo_records = sandbox.Sandbox.write_file, []

    def write_or_fail(self, path, *args, **options):
        undo_records.append(read_drill_lease(instance))
        if path.name == "build-3.tmp":
            raise OSError(28, "No space left on device")
        original_write(self, path, *args, **options)

    monkeypatch.setattr(sandbox.Sandbox, "write_file", write_or_fail)

    result = call_tool(instance, "fill_disk").result

    assert (result.outcome, result.clean) == ("aborted", True)
    assert "No space left" in result.reason
    assert len(undo_records) == 5
    assert all(undo_records)
    assert find_drill_residue(instance) == []


def test_failed_revert_is_reported_and_retried(instance, monkeypatch):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    call_tool(instance, "tamper_files")

    def fail_unmount(directory):
        raise AutoopsError(f"cannot unmount {directory}")

    with monkeypatch.context() as patch:
        patch.setattr("autoops.host.ramdisk.unmount", fail_unmount)
        cleanup_result = call_tool(instance, "cleanup-attack")
    assert (cleanup_result.status, cleanup_result.result.clean) == (Status.CRITICAL, False)
    assert "left behind: cannot unmount" in cleanup_result.result.reason

    ctx = instance.open_context()
    assert end_abandoned_drill(ctx)
    assert find_drill_residue(instance) == []
    assert len(ctx.store.records.list_latest(DrillResult, 9)) == 1


def test_existing_incident_blocks_only_related_drills(instance):
    low_threshold_config = RELAXED_THRESHOLDS_TOML.replace(
        "warning = 99, critical = 100 }", 'warning = "0.01%", critical = "0.02%" }', 1
    )
    instance.write_config(
        low_threshold_config.replace('"0.02%" }', '"0.02%", for = "0" }')
        + build_checks_config("health", "files")
    )

    assert (
        "would add to an open incident: Memory"
        in call_tool(instance, "stress_memory").result.reason
    )
    assert run_drill_sequence(instance, "tamper_files")[1].outcome == "passed"


def test_halt_succeeds_with_invalid_config(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("services"))
    call_tool(instance, "stress_memory")
    instance.write_config("[checks")

    assert instance.run_json("drill", "--halt")[0]["clean"]
    assert find_drill_residue(instance) == []


def test_non_interactive_caller_cannot_exceed_configured_scope(instance):
    with pytest.raises(AutoopsError, match=r"need drills\.scope"):
        call_tool(instance, "fill_disk", scope=DrillScope.HOST)
    assert not read_drill_lease(instance)


def test_choose_fault_without_daemon_excludes_daemon_only_faults(instance):
    ctx = instance.open_context(RELAXED_THRESHOLDS_TOML)

    chosen_faults = {selection.choose_fault(ctx, DrillScope.CANARY) for _ in range(30)}

    assert len(chosen_faults) > 3
    assert not chosen_faults & {"control", "crash_loop", "hang_service"}


def test_scheduled_drill_is_skipped_during_cooldown(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    call_tool(instance, "tamper_files")
    call_tool(instance, "cleanup-attack")

    [result] = runner.run_scheduled_drill(instance.open_context())

    assert result.outcome == "skipped"
    assert "cooling down" in result.reason


def test_service_review_omits_drill_service(instance):
    instance.write_config(build_checks_config("services"))
    instance.run_cli("tool", "kill_service")
    try:
        review = instance.run_json("tool", "manage-services")
        assert (review["status"], review["services"]) == ("OK", [])
    finally:
        instance.run_cli("tool", "cleanup-attack", exit_code=None)


def test_daily_ops_ignores_drill_files(instance):
    instance.write_config(build_checks_config("health"))
    instance.run_cli("tool", "fill_disk")
    try:
        steps = instance.run_json("cycle", "daily-ops")["steps"]
        assert not [name for name, step in steps.items() if "canary" in step["summary"]]
        assert list(instance.home.drills_dir.rglob("*.tmp"))
    finally:
        instance.run_cli("tool", "cleanup-attack")
