import json
import os
import re
import subprocess
import sys

from msgspec.structs import replace

from autoops import guard
from autoops.base.playbook import NoAction
from autoops.model import RULES_CALLER, ActionStatus, Status
from autoops.tools.backups import checksums, job_state, operations
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.records import RestoreTestRun
from autoops.tools.backups.worker import get_work_lock_name
from autoops.tools.registry import get_plans, is_check_enabled
from autoops.units import DAY, HOUR
from tests.support.polling import wait_until
from tests.tools.backups.trees import corrupt_one_byte


def corrupt_without_timestamp_change(job, archive):
    """Corrupt `archive` as a failing disk does, so that its times match the job state."""
    corrupt_one_byte(archive)
    ctx = job.create_context()
    state = job_state.load(ctx, ctx.config.backups[0])
    for version in state.versions:
        version.checksums = tuple(
            replace(s, times=checksums.stat_file(job.destination, s)) for s in version.checksums
        )
    job_state.save(ctx, ctx.config.backups[0], state)


def test_check_is_disabled_without_jobs(instance):
    assert not is_check_enabled("backups", instance.open_context("").config)


def test_job_is_overdue_by_elapsed_time_since_registration(job, clock):
    assert job.get_finding(clock) is None
    clock.step_wall_clock(30 * DAY)
    clock.sleep(DAY + HOUR)
    assert job.get_finding(clock) is None
    clock.sleep(DAY)
    assert job.get_finding(clock).kind == "backup_overdue"
    ctx = job.create_context(clock)
    with ctx.locks.acquire(get_work_lock_name(ctx.config.backups[0])):
        assert BackupsCheck(ctx).run_check().pending == ("site",)
    for _ in range(2):  # a run that finds nothing changed counts too
        job.run_routine(clock)
        assert job.get_finding(clock) is None
        clock.sleep(2 * DAY)
        assert job.get_finding(clock).kind == "backup_overdue"


def test_corruption_is_detected_and_playbook_creates_new_backup(job):
    archive = job.get_archive_path(job.run_routine())
    os.utime(archive)
    assert job.get_finding() is None
    corrupt_one_byte(archive)
    finding, ctx = job.get_finding(), job.create_context(caller=RULES_CALLER)
    assert (finding.kind, finding.severity) == ("backup_corrupt", Status.CRITICAL)
    assert archive.name in finding.summary
    [plan] = get_plans(ctx, finding)
    assert plan.action.get_targets(ctx) == ("backup:site", f"path:{job.destination / 'site-*'}")
    assert guard.execute_action(ctx, plan.action, "test").result is ActionStatus.DONE
    assert job.get_finding() is None
    assert [v["state"] for v in job.instance.run_json("restore", "site")] == ["damaged", "complete"]


def test_silent_corruption_of_older_version_is_reported_after_run(job):
    older_archive = job.get_archive_path(job.run_routine())
    job.modify_and_run()
    corrupt_without_timestamp_change(job, older_archive)
    assert job.get_finding() is None
    assert not job.run_routine()["backup"].data["unchanged"]
    finding = job.get_finding()
    assert (finding.kind, older_archive.name in finding.summary) == ("backup_corrupt", True)
    assert finding.evidence["replaced"] is True
    assert [type(plan) for plan in get_plans(job.create_context(), finding)] == [NoAction]
    job.run_routine()
    assert job.get_finding() is None


def test_restore_test_is_weekly_bounded_and_leaves_no_files(job, clock, monkeypatch):
    monkeypatch.setattr(operations, "MAX_RESTORE_TEST_BYTES", 100)
    (job.source / "large").write_bytes(bytes(1000))
    assert "trial-restore" in job.run_routine(clock)
    clock.sleep(6 * DAY)
    assert "trial-restore" not in job.run_routine(clock)
    clock.sleep(2 * DAY)
    job.run_routine(clock)
    restore_tests = job.create_context().store.records.list_latest(RestoreTestRun, 9)
    assert [(run.passed, run.restored_bytes) for run in restore_tests] == [(True, 1011)] * 2
    assert restore_tests[0].detail.endswith("wrote 2 files (11 B)")
    assert not any((job.instance.home.private_dir / "backup-work").iterdir())


def test_failed_restore_test_is_reported(job):
    corrupt_one_byte(job.get_archive_path(job.run_routine()))
    ctx = job.create_context()
    assert operations.verify_restore(ctx, ctx.config.backups[0]).failed
    assert re.search(r"restore test of \S+ failed", job.get_finding().summary)


def test_scheduled_run_is_killed_at_timeout(job):
    with open(job.source / "huge", "wb") as file:
        file.truncate(500_000_000_000)
    job.configure(timeout="1s")
    assert "did not finish in 1 s" in job.run_routine(caller=RULES_CALLER)["backup"].detail
    assert job.get_finding().kind == "backup_failed"


def test_non_interactive_backup_imports_no_heavy_modules_in_caller(job):
    script = """
import json, pathlib, sys
from autoops.context import open_context
from autoops.home import Home
from autoops.skills.daily_ops import backups
from autoops.tools.backups.check import BackupsCheck
ctx = open_context(Home.from_directory(pathlib.Path(sys.argv[1])))
results = [entry.result for entry in backups.run_backups(ctx, "site")]
BackupsCheck(ctx).run_check()
print(json.dumps([results, list(sys.modules)]))
"""
    output = subprocess.check_output([sys.executable, "-c", script, job.instance.directory])
    results, modules = json.loads(output)
    assert results == ["done", "done"]
    assert not {"tarfile", "blake3", "concurrent.futures", "hashlib"} & set(modules)


def test_daemon_replaces_corrupt_backup(job):
    corrupt_one_byte(job.get_archive_path(job.run_routine()))
    job.instance.start_daemon()
    wait_until(lambda: len(job.list_archives()) == 2)
    assert job.restore_with_cli()["data"]["files"] == 2
    wait_until(
        lambda: [i.finding.kind for i in job.instance.list_incidents("site")] == ["backup_corrupt"]
    )
