import shutil
import threading

import pytest

from autoops.host.directory_events import DirectoryWatcher
from autoops.tools.files import check, tracker
from autoops.tools.files.acceptance import accept_changes
from autoops.tools.files.check import FilesCheck
from autoops.tools.files.scanner import RootScanner
from tests.support.instance import build_checks_config
from tests.support.platforms import IS_WINE, skip_on_wine
from tests.support.polling import wait_until


@pytest.fixture
def start_daemon_check(tree_without_baseline):
    started_checks = []

    def start_check():
        started_checks.append(files_check := FilesCheck(tree_without_baseline.ctx))
        files_check.wake_event = threading.Event()
        files_check.subscribe(files_check.wake_event.set)
        files_check.run_check()
        return files_check

    yield start_check
    for files_check in started_checks:
        files_check.close()


def test_daemon_change_in_new_directory_triggers_wakeup(tree_without_baseline, start_daemon_check):
    def get_added_count():
        return (
            finding := tree_without_baseline.get_finding(files_check.run_check())
        ) and finding.evidence["counts"]["added"]

    files_check = start_daemon_check()
    (tree_without_baseline / "new/deeper").mkdir(parents=True)
    assert files_check.wake_event.wait(60)
    wait_until(lambda: get_added_count() == 2)
    (tree_without_baseline / "new/deeper/file").write_text("x")
    wait_until(lambda: get_added_count() == 3)
    shutil.rmtree(tree_without_baseline / "new")
    wait_until(lambda: not files_check.run_check().findings)


def test_daemon_idle_check_run_skips_scan(tree_without_baseline, start_daemon_check, monkeypatch):
    files_check = start_daemon_check()
    files_check.run_check()
    monkeypatch.delattr(RootScanner, "iter_steps")
    regular_file_count = 4 if IS_WINE else 3  # under Wine, the link is a file
    assert files_check.run_check().summary == f"{regular_file_count} files unchanged"


def test_daemon_file_truncated_during_save_is_unchanged(
    tree_without_baseline, start_daemon_check, clock
):
    tree_without_baseline.configure(clock=clock)
    files_check = start_daemon_check()
    with open(tree_without_baseline / "a.conf", "w") as file:
        wait_until(lambda: files_check.run_check().pending)
        file.write("alpha")
    report = wait_until(lambda: not (report := files_check.run_check()).pending and report)
    assert (report.findings, report.changes) == ((), ())


def test_daemon_external_accept_clears_finding(tree_without_baseline, start_daemon_check):
    files_check = start_daemon_check()
    (tree_without_baseline / "a.conf").write_text("edited")
    wait_until(lambda: files_check.run_check().findings)
    accept_changes(tree_without_baseline.ctx, tree_without_baseline.subject)
    assert not files_check.run_check().findings


def test_daemon_replaced_root_is_still_watched(tree_without_baseline, start_daemon_check):
    files_check = start_daemon_check()
    moved_path = tree_without_baseline.path.rename(tree_without_baseline.path.with_name("moved"))
    wait_until(lambda: files_check.run_check().findings)
    shutil.copytree(moved_path, tree_without_baseline.path, symlinks=True)
    wait_until(lambda: not files_check.run_check().findings)
    (tree_without_baseline / "sub/b.conf").write_text("edited")
    wait_until(lambda: files_check.run_check().findings)


def test_daemon_without_events_falls_back_to_polling(
    tree_without_baseline, start_daemon_check, clock, monkeypatch
):
    monkeypatch.setattr(DirectoryWatcher, "watch", lambda *_, **__: False)
    tree_without_baseline.configure(clock=clock)
    files_check = start_daemon_check()
    (tree_without_baseline / "a.conf").write_text("edited")
    clock.sleep(tracker.FULL_SCAN_INTERVAL_S / 10)
    wait_until(lambda: files_check.run_check().findings)


@skip_on_wine("so many files are too slow there")
def test_daemon_long_initial_scan_is_pending_and_resumes(
    tree_without_baseline, start_daemon_check, monkeypatch
):
    monkeypatch.setattr(check, "_FIRST_SCAN_BUDGET_S", 0)
    monkeypatch.setattr(check, "_INCREMENTAL_SCAN_BUDGET_S", 0)
    for index in range(3500):
        (tree_without_baseline / str(index)).touch()
    files_check = start_daemon_check()
    assert tree_without_baseline.subject in files_check.run_check().pending
    assert any(not files_check.run_check().pending for _ in range(10_000))
    assert files_check.run_check().summary == "3,503 files unchanged"


def test_daemon_restores_tampered_file_and_undo_reapplies_edit(tree_without_baseline):
    instance = tree_without_baseline.configure(
        f"restore = true\n{build_checks_config('files')}"
    ).instance
    instance.start_daemon()
    (tree_without_baseline / "a.conf").write_text("tampered")
    wait_until(
        lambda: [
            incident
            for incident in instance.list_incidents(tree_without_baseline.subject)
            if incident.repaired_at
        ]
    )
    assert (tree_without_baseline / "a.conf").read_text() == "alpha"
    entries = tree_without_baseline.ctx.store.audit_log.list_for_incident(
        instance.list_incidents(tree_without_baseline.subject)[0].id
    )
    instance.run_cli("undo", next(entry.id for entry in entries if entry.undo))
    assert instance.run_json("check")["checks"]["files"]["status"] == "OK"
    assert (tree_without_baseline / "a.conf").read_text() == "tampered"


def test_daemon_watch_nested_in_config_directory_owns_incident(instance):
    nested_directory = instance.directory / "deep/watched"
    nested_directory.mkdir(parents=True)
    instance.write_config(f"{build_checks_config('files')}[[watch]]\npath = '{nested_directory}'")
    instance.start_daemon()
    (nested_directory / "new").write_text("x")
    wait_until(lambda: instance.list_incidents(str(nested_directory)))
    assert instance.list_incidents(str(instance.directory)) == []
