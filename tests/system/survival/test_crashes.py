"""autoops killed at random times, and many autoops processes running concurrently."""

import os
import random
import subprocess
import time
from collections import Counter

import pytest

from autoops.model import ActionStatus, IncidentState
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML, find_drill_residue
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.system.survival.workload import WorkloadFixture, count_lines

pytestmark = requires_linux("the test searches the mounts for drill residue")

CHECKS_TOML = build_checks_config("services", "logs", "files")
DRILLS = ("kill_service", "tamper_files", "fill_disk", "inject_log_errors")
POPEN_OPTIONS = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
LONG_MARKS = [pytest.mark.long, pytest.mark.timeout(7200)]


@pytest.mark.parametrize("kill_count", [4, pytest.param(1000, marks=LONG_MARKS)])
def test_random_kills_lose_no_state_and_repeat_no_action(instance, receiver, kill_count):
    workload, rng = WorkloadFixture(instance, receiver, CHECKS_TOML), random.Random(kill_count)
    instance.run_cli("cycle", "monitoring")
    instance.run_cli("backup", "data")
    faults = [
        workload.kill_worker,
        workload.delete_flag_file,
        workload.modify_watched_file,
        workload.write_error_lines,
    ]
    for index in range(kill_count):
        rng.choice(faults)()
        workload.create_temporary_files(200)
        (workload.source_directory / "page").write_text(rng.randbytes(1_500_000).hex(" "))
        commands = [("run",), ("backup", "data"), ("cleanup",), ("drill", rng.choice(DRILLS))]
        previous_entry_ids = {entry.id for entry in workload.list_audit_entries()}
        process = instance.start_cli(*commands[index % 4], **POPEN_OPTIONS)
        # Delay the kill from the first action. On a busy machine it would otherwise hit startup.
        deadline = time.monotonic() + 8
        while process.poll() is None and time.monotonic() < deadline:
            if {entry.id for entry in workload.list_audit_entries()} - previous_entry_ids:
                break
            time.sleep(0.01)
        time.sleep(rng.random() ** 3)
        process.kill()
        assert "Traceback" not in process.communicate()[1]
        with workload.open_store() as store:
            assert store.fetch_rows("PRAGMA integrity_check") == [("ok",)]
        assert list(workload.backup_directory.glob("*.json"))
    workload.revert_faults()
    instance.start_daemon()

    wait_until(lambda: not workload.list_unresolved_summaries(), 120)
    wait_until(lambda: not find_drill_residue(instance))
    result_counts = Counter(entry.result for entry in workload.list_audit_entries())
    print(dict(result_counts))
    assert ActionStatus.STARTED not in result_counts
    assert len(workload.list_workers()) == 1
    attempt_counts = Counter(
        e.action for e in workload.list_audit_entries() if e.result is not ActionStatus.REFUSED
    )
    assert count_lines(workload.repair_log) <= attempt_counts["repair-check"]
    start_attempt_count = attempt_counts["restart-service"] + attempt_counts["start-command"]
    assert count_lines(workload.start_log) <= start_attempt_count
    with workload.open_store() as store:
        wait_until(lambda: not store.outbox.count_pending())
        assert not store.list_corrupt_files()
    alert_text = "".join(message["message"] for message in receiver.messages)
    resolved_incidents = [
        i for i in instance.list_incidents() if i.state is IncidentState.RESOLVED and not i.drill
    ]
    assert [i.finding.summary for i in resolved_incidents if i.id not in alert_text] == []
    for version in workload.backup_directory.glob("*.json"):
        name = version.stem.removeprefix("data-")
        instance.run_cli(
            "restore", "data", "--version", name, "--to", workload.backup_directory.with_name(name)
        )
    instance.run_cli("backup", "data", "--accept-size")
    assert not list(workload.backup_directory.glob("*.partial"))


def test_drill_teardown_removes_partial_config_fragment(instance):
    instance.open_context(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    instance.home.fragments_dir.mkdir(exist_ok=True)
    (instance.home.fragments_dir / ".a0.partial").write_text("canary-")
    instance.run_cli("drill", "tamper_files")
    assert find_drill_residue(instance) == []


@pytest.mark.parametrize("with_daemon", [True, pytest.param(False, marks=LONG_MARKS)])
def test_20_concurrent_commands_repair_once_without_lock_errors(instance, receiver, with_daemon):
    workload = WorkloadFixture(instance, receiver, CHECKS_TOML)
    instance.start_daemon() if with_daemon else instance.run_cli("cycle", "monitoring")
    wait_until(workload.list_workers)
    commands = [("cycle", "monitoring")] * 8 + [("status",), ("check",), ("incidents",)] * 2
    commands += [
        ("cleanup",),
        ("report",),
        ("audit",),
        ("backup", "data"),
        ("resume",),
        ("metrics",),
    ]
    workload.delete_flag_file()
    workload.kill_worker()

    processes = [instance.start_cli(*command, **POPEN_OPTIONS) for command in commands]

    stderr_outputs = [process.communicate()[1] for process in processes]
    assert [text for text in stderr_outputs if "Traceback" in text or "lock" in text] == []
    assert [process.returncode for process in processes[:8]] == [0] * 8
    wait_until(lambda: os.path.exists(workload.flag_file) and workload.list_workers())
    assert (count_lines(workload.repair_log), count_lines(workload.start_log)) == (1, 2)
    assert len(instance.list_incidents("worker")) == 1
