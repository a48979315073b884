"""The changes that autoops makes in a watched root are accepted, and no others."""

import gzip
import os
from contextlib import closing

import pytest

from autoops import guard
from autoops.model import ActionStatus, IncidentState
from autoops.skills.daily_ops import cleanup
from autoops.tools.backups.actions.create_backup import CreateBackup
from autoops.tools.backups.actions.restore_backup import RestoreBackup
from autoops.tools.cleanup.actions.free_disk_space import FreeDiskSpace
from autoops.tools.cleanup.actions.trim_log import TrimLog
from autoops.tools.cleanup.deletion import DirectoryCleaner
from autoops.tools.files import own_changes
from autoops.tools.files.acceptance import accept_changes
from autoops.tools.files.check import FilesCheck
from autoops.tools.services import config_files, config_versions
from autoops.tools.services.actions.restore_config import RestoreConfig
from autoops.units import DAY
from tests.support.platforms import requires_linux
from tests.tools.files.support import wait_for_next_tick


def configure_cleanup(tree, clock, rule, extra_toml=""):
    clock.step_wall_clock(10 * DAY)
    cleanup_table = f"[[cleanup]]\npath = '{tree / 'sub'}'\n{rule}"
    tree.configure(f"restore = true\n{cleanup_table}\n{extra_toml}", clock=clock)
    accept_changes(tree.ctx, tree.subject)
    accept_changes(tree.ctx, str(tree.instance.directory))


def execute_action(tree, action):
    entry = guard.execute_action(tree.operator_ctx, action, "a test")
    assert entry.result is ActionStatus.DONE, entry.detail
    return entry


def test_cleanup_with_concurrent_tampering_accepts_only_own_changes(
    restorable_tree, clock, monkeypatch
):
    def clean_during_intrusion(cleaner):
        (restorable_tree / "a.conf").unlink()
        original_clean(cleaner)
        (restorable_tree / "sub/backdoor").write_text("payload")
        assert restorable_tree.run_cycle() is None

    (restorable_tree / "sub/old").mkdir()
    (restorable_tree / "sub/old/file").write_text("expired")
    configure_cleanup(restorable_tree, clock, "older_than = '1d'")
    original_clean = DirectoryCleaner.clean
    monkeypatch.setattr(DirectoryCleaner, "clean", clean_during_intrusion)
    assert [entry.result for entry in cleanup.run_cleanup(restorable_tree.ctx)] == [
        ActionStatus.DONE
    ]
    assert restorable_tree.get_differences() == {"a.conf": "removed", "sub/backdoor": "added"}
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == {"a.conf": "alpha"}


def test_daemon_during_and_after_cleanup_yields_no_finding(restorable_tree, clock, monkeypatch):
    def run_cleanup_and_check(cleaner):
        original_clean(cleaner)
        wait_for_next_tick()
        clock.sleep(1)
        reports.extend(check.run_check() for _ in range(2))

    configure_cleanup(restorable_tree, clock, "older_than = '1d'")
    original_clean, reports = DirectoryCleaner.clean, []
    monkeypatch.setattr(DirectoryCleaner, "clean", run_cleanup_and_check)
    with closing(FilesCheck(restorable_tree.ctx)) as check:
        check.subscribe(lambda: None)
        check.run_check()
        cleanup.run_cleanup(restorable_tree.ctx)
        reports.append(check.run_check())
    assert not (restorable_tree / "sub/b.conf").exists()
    assert [report.findings for report in reports] == [()] * 3


def test_compression_is_accepted_unless_source_was_tampered(restorable_tree, clock):
    (restorable_tree / "sub/app.log").write_bytes(b"line\n" * 1000)
    configure_cleanup(restorable_tree, clock, "older_than = '90d'\ncompress_after = '1d'")
    (restorable_tree / "sub/b.conf").write_text("tampered")
    cleanup.run_cleanup(restorable_tree.ctx)
    assert restorable_tree.get_differences() == {"sub/b.conf": "removed", "sub/b.conf.gz": "added"}
    (restorable_tree / "sub/app.log.gz").unlink()
    restorable_tree.run_cycle()
    assert gzip.decompress((restorable_tree / "sub/app.log.gz").read_bytes()) == b"line\n" * 1000
    assert (restorable_tree / "sub/b.conf").read_text() == "beta"


@requires_linux("it trims a file that this process has open")
def test_free_disk_space_and_trim_log_are_accepted(restorable_tree, clock):
    (restorable_tree / "sub/app.log").write_text("line\n" * 200_000)
    (restorable_tree / "sub/expired").write_text("x" * 500_000)
    disk_table = f"[[disk]]\npath = '{restorable_tree / 'sub'}'\nsize = '1MB'"
    configure_cleanup(
        restorable_tree, clock, "older_than = '1d'\ntrim = true\nkeep_tail = '10kB'", disk_table
    )
    with open(restorable_tree / "sub/app.log", "a"):
        guard.execute_action(
            restorable_tree.operator_ctx, FreeDiskSpace(restorable_tree / "sub"), "a test"
        )
        assert (os.listdir(restorable_tree / "sub"), restorable_tree.check_for_finding()) == (
            ["app.log"],
            None,
        )
        execute_action(
            restorable_tree, TrimLog(restorable_tree / "sub/app.log", restorable_tree / "sub")
        )
        assert restorable_tree.check_for_finding() is None


@pytest.mark.parametrize("destination", [".", "var/backups/site"])
def test_backup_and_restore_into_root_are_accepted(restorable_tree, tmp_path, destination):
    (source := tmp_path / "source/directory").mkdir(parents=True)
    (source / "file").write_text("content")
    (source / "second name").hardlink_to(source / "file")
    job_table = (
        f"name = 'site'\nsources = ['{source.parent}']\n"
        f"destination = '{restorable_tree / destination}'"
    )
    restorable_tree.configure(f"restore = true\n[[backup]]\n{job_table}")
    (restorable_tree / destination).mkdir(parents=True, exist_ok=True)
    execute_action(restorable_tree, CreateBackup("site"))
    assert restorable_tree.check_for_finding() is None
    execute_action(restorable_tree, RestoreBackup("site", restorable_tree / "restored/here"))
    assert restorable_tree.check_for_finding() is None
    assert len(list((restorable_tree / "restored").rglob("directory/*"))) == 2


def test_configuration_rollback_is_accepted(restorable_tree):
    service_table = (
        f"[[service]]\nname = 'app'\ncommand = ['app']\nconfig = ['{restorable_tree / 'sub'}']"
    )
    ctx = restorable_tree.configure(f"restore = true\n{service_table}").ctx
    good_version, _ = config_files.read_version(ctx.home, [restorable_tree / "sub"])
    config_versions.save_last_good(ctx, "app", good_version, 0)
    (restorable_tree / "sub/b.conf").write_text("typo")
    (restorable_tree / "sub/new.conf").write_text("typo")
    accept_changes(ctx, restorable_tree.subject)
    edited_version, _ = config_files.read_version(ctx.home, [restorable_tree / "sub"])
    execute_action(
        restorable_tree, RestoreConfig("app", good_version.id, edited_version.id, restart=False)
    )
    assert (restorable_tree.check_for_finding(), restorable_tree.read_files()) == (
        None,
        {"a.conf": "alpha", "sub/b.conf": "beta"},
    )


def test_own_change_overwritten_by_other_process_requires_approval(restorable_tree):
    with own_changes.track(restorable_tree.ctx, [restorable_tree.path]) as change_log:
        (restorable_tree / "a.conf").write_text("by autoops")
        change_log.add_written(restorable_tree / "a.conf")
        (restorable_tree / "a.conf").write_text("by an intruder")
    assert restorable_tree.run_cycle().state is IncidentState.AWAITING_APPROVAL


def test_killed_action_changes_require_approval(restorable_tree, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(own_changes._TrackingSession, "finish", lambda *_: None)
        with own_changes.track(restorable_tree.ctx, [restorable_tree.path]):
            (restorable_tree / "sub/b.conf").unlink()
    assert restorable_tree.run_cycle().state is IncidentState.AWAITING_APPROVAL
    (restorable_tree / "a.conf").write_text("tampered")
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == {"a.conf": "alpha"}
