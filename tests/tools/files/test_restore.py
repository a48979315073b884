import json
import os
import shutil
import time
from pathlib import Path

import pytest

from autoops import guard
from autoops.admin import overrides
from autoops.base import quarantine
from autoops.base.playbook import NoAction
from autoops.errors import AutoopsError
from autoops.host import hashing, trees
from autoops.model import ActionStatus, IncidentState
from autoops.tools import registry
from autoops.tools.files import content_store, file_state
from autoops.tools.files.acceptance import accept_changes
from autoops.tools.files.actions.restore_files import RestoreFiles
from autoops.tools.files.actions.restore_quarantined import RestoreQuarantined
from autoops.tools.registry import get_plans
from tests.support.platforms import IS_WINE, NON_UNICODE_NAME


def run_restore(tree):
    (plan,) = get_plans(tree.ctx, tree.check_for_finding())
    return guard.execute_action(tree.ctx, plan.action, "a test")


def snapshot_tree(directory):
    return {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else read_content(path))
        for path in directory.rglob("*")
    }


def read_content(path):
    return path.is_file() and path.read_bytes()


def test_restore_reverts_all_change_types_and_undo_reapplies_them(restorable_tree):
    original_snapshot = snapshot_tree(restorable_tree.path)
    (restorable_tree / "a.conf").unlink()
    (restorable_tree / "a.conf/inside").mkdir(parents=True)
    (restorable_tree / "a.conf/inside" / ("x" if IS_WINE else NON_UNICODE_NAME)).write_text(
        "payload"
    )
    shutil.rmtree(restorable_tree / "sub")
    (restorable_tree / "sub").write_text("now a file")
    (restorable_tree / "link").unlink()
    if not IS_WINE:  # Wine cannot create symbolic links
        (restorable_tree / "link").symlink_to("elsewhere")
    tampered_snapshot = snapshot_tree(restorable_tree.path)
    entry = run_restore(restorable_tree)
    assert (
        entry.result,
        snapshot_tree(restorable_tree.path),
        restorable_tree.check_for_finding(),
    ) == (ActionStatus.DONE, original_snapshot, None)
    undo_entry = guard.execute_action(
        restorable_tree.ctx, registry.deserialize_action(entry.undo), "a test"
    )
    assert (
        undo_entry.result,
        snapshot_tree(restorable_tree.path),
        restorable_tree.check_for_finding(),
    ) == (ActionStatus.DONE, tampered_snapshot, None)


def test_restore_with_links_modifies_nothing_outside_root(restorable_tree, tmp_path):
    outside_directory = tmp_path / "outside"
    outside_directory.mkdir()
    (outside_directory / "b.conf").write_text("precious")
    outside_snapshot, original_snapshot = (
        snapshot_tree(outside_directory),
        snapshot_tree(restorable_tree.path),
    )
    shutil.rmtree(restorable_tree / "sub")
    (restorable_tree / "sub").symlink_to(outside_directory)
    (restorable_tree / "a.conf").unlink()
    (restorable_tree / "a.conf").hardlink_to(outside_directory / "b.conf")
    assert run_restore(restorable_tree).result is ActionStatus.DONE
    assert (snapshot_tree(outside_directory), snapshot_tree(restorable_tree.path)) == (
        outside_snapshot,
        original_snapshot,
    )
    shutil.rmtree(restorable_tree.path)
    restorable_tree.path.symlink_to(outside_directory)
    assert (run_restore(restorable_tree).result, snapshot_tree(outside_directory)) == (
        ActionStatus.REFUSED,
        outside_snapshot,
    )


def test_restore_deleted_root_recreates_accepted_state(restorable_tree):
    (restorable_tree / "a.conf").write_text("second edition")
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    original_snapshot = snapshot_tree(restorable_tree.path)
    shutil.rmtree(restorable_tree.path)
    assert (run_restore(restorable_tree).result, snapshot_tree(restorable_tree.path)) == (
        ActionStatus.DONE,
        original_snapshot,
    )
    content_directory = content_store.ContentStore(
        restorable_tree.ctx.home, restorable_tree.path
    ).directory
    assert sorted({*map(Path.read_text, content_directory.iterdir())} - {"a.conf"}) == [
        "beta",
        "second edition",
    ]


def test_restore_corrupt_copy_fails_without_changes(restorable_tree):
    for file in content_store.ContentStore(
        restorable_tree.ctx.home, restorable_tree.path
    ).directory.iterdir():
        file.write_text("corrupt")
    (restorable_tree / "a.conf").write_text("edited")
    entry = run_restore(restorable_tree)
    assert (entry.result, (restorable_tree / "a.conf").read_text()) == (
        ActionStatus.FAILED,
        "edited",
    )
    assert "is corrupt" in entry.detail


def test_restore_over_quarantine_quota_changes_nothing(restorable_tree, monkeypatch):
    monkeypatch.setitem(quarantine.check_capacity.__kwdefaults__, "quota", 1_000_000)
    (restorable_tree / "earlier").write_text("only copy")
    previous_batch = Path(run_restore(restorable_tree).data["quarantine"])
    (restorable_tree / "a.conf").write_text("edited")
    for index in range(3):
        (restorable_tree / f"video{index}").write_text(str(index) * 400_000)
    expected_files = restorable_tree.read_files()
    incident = restorable_tree.run_cycle()
    assert (incident.state, restorable_tree.read_files()) == (
        IncidentState.ESCALATED,
        expected_files,
    )
    assert "does not fit in the quarantine" in incident.note
    assert quarantine.list_batches(restorable_tree.ctx.home) == [previous_batch]


def test_restore_quota_exceeded_during_copy_changes_nothing(restorable_tree, monkeypatch):
    monkeypatch.setitem(quarantine.open_batch.__wrapped__.__kwdefaults__, "quota", 500_000)
    for index in range(3):
        (restorable_tree / f"video{index}").write_text(str(index) * 400_000)
    expected_files = restorable_tree.read_files()
    assert (run_restore(restorable_tree).result, restorable_tree.read_files()) == (
        ActionStatus.FAILED,
        expected_files,
    )
    assert quarantine.list_batches(restorable_tree.ctx.home) == []


def test_content_store_multiple_groups_saves_every_file(restorable_tree, monkeypatch):
    monkeypatch.setattr(content_store, "_MAX_GROUP_FILE_COUNT", 3)
    monkeypatch.setattr(content_store, "_MAX_GROUP_BYTES", 10)
    for index in range(12):
        (restorable_tree / f"page{index:02}").write_text("x" * index)
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    expected_files = restorable_tree.read_files()
    shutil.rmtree(restorable_tree.path)
    assert (run_restore(restorable_tree).result, restorable_tree.read_files()) == (
        ActionStatus.DONE,
        expected_files,
    )


def test_restore_renamed_file_without_saved_copy_succeeds(restorable_tree, monkeypatch):
    monkeypatch.setattr(content_store, "MAX_FILE_BYTES", 10)
    (restorable_tree / "large").write_text("more than the limit")
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    expected_files = restorable_tree.read_files()
    (restorable_tree / "large").rename(restorable_tree / "a-new-name")
    assert (run_restore(restorable_tree).result, restorable_tree.read_files()) == (
        ActionStatus.DONE,
        expected_files,
    )


def test_restore_without_saved_copy_does_not_consume_budget(restorable_tree, monkeypatch):
    monkeypatch.setattr(content_store, "MAX_FILE_BYTES", 10)
    (restorable_tree / "large").write_text("more than the limit")
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    (restorable_tree / "large").write_text("changed, and more than the limit")
    entry = run_restore(restorable_tree)
    assert entry.result is ActionStatus.REFUSED
    assert "large: no copy of it was saved" in entry.detail
    (restorable_tree / "a.conf").write_text("tampered")
    run_restore(restorable_tree)
    assert (restorable_tree / "a.conf").read_text() == "alpha"


def test_undo_preserves_later_edit_and_reverts_other_files(restorable_tree):
    for name in ("a.conf", "sub/b.conf"):
        (restorable_tree / name).write_text("deployed")
    entry = run_restore(restorable_tree)
    (restorable_tree / "a.conf").write_text("later edit")
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    (undo_entry,) = overrides.undo(restorable_tree.operator_ctx, entry.id)
    assert (undo_entry.result, restorable_tree.check_for_finding()) == (ActionStatus.FAILED, None)
    assert "a.conf: it was edited after the restore" in undo_entry.detail
    assert restorable_tree.read_files() == {"a.conf": "later edit", "sub/b.conf": "deployed"}


def test_undo_incident_reverts_all_restores(restorable_tree):
    for release, name in (("first", "sub/b.conf"), ("second", "new")):
        (restorable_tree / "a.conf").write_text(release)
        (restorable_tree / name).write_text(release)
        incident = restorable_tree.run_cycle()
    assert restorable_tree.read_files() == {"a.conf": "alpha", "sub/b.conf": "beta"}
    assert [
        entry.result for entry in overrides.undo(restorable_tree.operator_ctx, incident.id)
    ] == [ActionStatus.DONE] * 2
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == {
        "a.conf": "second",
        "sub/b.conf": "first",
        "new": "second",
    }
    with pytest.raises(AutoopsError, match="undone already"):
        overrides.undo(restorable_tree.operator_ctx, incident.id)


def test_undo_reads_format_1_batch(restorable_tree):
    batch = quarantine.get_quarantine_directory(restorable_tree.ctx.home) / "00000001-a-b"
    batch.mkdir(parents=True)
    digest = hashing.create_hasher(b"deployed").hexdigest()
    (batch / digest).write_text("deployed")
    with trees.open_root(trees.resolve_trusted_path(restorable_tree.path)) as directory:
        state_line = file_state.format_state_line(directory.stat("a.conf"), digest)
    entries = dict.fromkeys(("/a.conf", "/new", "/sub/b.conf"), state_line)
    (batch / "manifest.json").write_text(json.dumps({"format": 1, "entries": entries}))
    (restorable_tree / "sub/b.conf").write_text("later edit")
    os.utime(restorable_tree / "sub/b.conf", (time.time() + 60,) * 2)
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    guard.execute_action(
        restorable_tree.operator_ctx, RestoreQuarantined(restorable_tree.path, batch.name), "a test"
    )
    assert restorable_tree.read_files() == {
        "a.conf": "deployed",
        "new": "deployed",
        "sub/b.conf": "later edit",
    }
    assert restorable_tree.check_for_finding() is None


def test_restore_dry_run_changes_nothing(restorable_tree):
    (restorable_tree / "new").write_text("x")
    restorable_tree.check_for_finding()
    entry = guard.execute_action(
        restorable_tree.instance.open_context(write=False),
        RestoreFiles(restorable_tree.path),
        "a test",
    )
    assert (entry.result, entry.data["quarantined"]) == (
        ActionStatus.DRY_RUN,
        [str(restorable_tree / "new")],
    )
    assert (restorable_tree / "new").exists()


def test_restore_not_enabled_is_refused(tree):
    (tree / "new").write_text("x")
    assert [type(plan) for plan in get_plans(tree.ctx, tree.check_for_finding())] == [NoAction]
    for path in (tree.path, tree / "sub"):
        assert (
            guard.execute_action(tree.ctx, RestoreFiles(path), "a test").result
            is ActionStatus.REFUSED
        )


def test_restore_in_home_directory_is_refused(restorable_tree, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, restorable_tree.subject)
    (restorable_tree / "new").write_text("x")
    assert (run_restore(restorable_tree).result, (restorable_tree / "new").exists()) == (
        ActionStatus.REFUSED,
        True,
    )


@pytest.mark.usefixtures("no_package_manager", "no_quiet_period")
@pytest.mark.parametrize("is_canary", [True, False])
def test_unconfigured_root_state_and_canary_batches_are_deleted(tree_without_baseline, is_canary):
    home = tree_without_baseline.instance.home
    if is_canary:
        tree_without_baseline.path = shutil.copytree(
            tree_without_baseline.path, home.drills_dir / "canary"
        )
    tree_without_baseline.configure("restore = true").check_for_finding()
    (tree_without_baseline / "new").write_text("x")
    batch = Path(run_restore(tree_without_baseline).data["quarantine"])
    tree_without_baseline.ctx = tree_without_baseline.instance.open_context("")
    tree_without_baseline.check_for_finding()
    assert (list((home.private_dir / "saved").iterdir()), batch.exists()) == ([], not is_canary)
    (tree_without_baseline / "new").write_text("x")
    assert tree_without_baseline.configure().check_for_finding() is None
