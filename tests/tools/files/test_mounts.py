"""A mount or an unmount at or below a root escalates, and a reboot does not look like one."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from autoops.admin import overrides
from autoops.model import ActionStatus, IncidentState
from autoops.tools.files.acceptance import accept_changes
from autoops.tools.files.check import FilesCheck
from tests.support.filesystems import IMAGE_BYTES
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

pytestmark = requires_linux("mount namespaces")


def run_command(*command):
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture
def volume(tmp_path, mount_namespace):
    """A directory on the same filesystem as the root."""
    (path := tmp_path / "volume").mkdir()
    (path / "data").write_text("only copy")
    return path


@pytest.mark.parametrize("mount_point", ["..", ".", "sub", "a.conf"])
def test_bind_mount_escalates_until_unmounted(tree_without_baseline, volume, mount_point, request):
    (parent := tree_without_baseline.path.with_name("parent")).mkdir()
    tree_without_baseline.path = tree_without_baseline.path.rename(parent / "tree")
    tree = request.getfixturevalue("restorable_tree")
    original_files, target = tree.read_files(), (tree / mount_point).resolve()
    run_command("mount", "--bind", volume / "data" if target.is_file() else volume, target)
    incident = tree.run_cycle()
    assert (incident.state, "is not the one" in incident.note) == (IncidentState.ESCALATED, True)
    assert {path.name: path.read_text() for path in volume.iterdir()} == {"data": "only copy"}
    run_command("umount", target)
    assert (tree.run_cycle().state, tree.read_files()) == (IncidentState.RESOLVED, original_files)


@pytest.mark.parametrize("mount_point", [".", "sub"])
def test_accepted_mount_is_restored_and_its_unmount_escalates(restorable_tree, volume, mount_point):
    original_files = restorable_tree.read_files()
    run_command("mount", "--bind", volume, restorable_tree / mount_point)
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    (volume / "data").write_text("tampered")
    incident = restorable_tree.run_cycle()
    assert (volume / "data").read_text() == "only copy"
    run_command("umount", restorable_tree / mount_point)
    assert (restorable_tree.run_cycle().state, restorable_tree.read_files()) == (
        IncidentState.ESCALATED,
        original_files,
    )
    assert [
        entry.result for entry in overrides.undo(restorable_tree.operator_ctx, incident.id)
    ] == [ActionStatus.REFUSED]


def test_changes_while_unmounted_require_approval(restorable_tree, volume):
    (volume / "obsolete").touch()
    run_command("mount", "--bind", volume, restorable_tree.path)
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    run_command("umount", restorable_tree.path)
    assert restorable_tree.run_cycle().state is IncidentState.ESCALATED
    (volume / "data").write_text("edited elsewhere")
    (volume / "added").write_text("new")
    (volume / "obsolete").unlink()
    run_command("mount", "--bind", volume, restorable_tree.path)
    restorable_tree.run_cycle()
    assert restorable_tree.run_cycle().state is IncidentState.AWAITING_APPROVAL
    assert restorable_tree.read_files() == {"data": "edited elsewhere", "added": "new"}


def test_tampering_outside_new_mount_is_restored(restorable_tree, volume):
    run_command("mount", "--bind", volume, restorable_tree / "sub")
    (restorable_tree / "a.conf").write_text("tampered")
    restorable_tree.run_cycle()
    assert restorable_tree.run_cycle().state is IncidentState.ESCALATED
    assert restorable_tree.read_files() == {"a.conf": "alpha", "sub/data": "only copy"}


@pytest.mark.parametrize("mount_point", [".", "sub"])
def test_self_bind_mount_does_not_block_restore(restorable_tree, mount_namespace, mount_point):
    run_command("mount", "--bind", restorable_tree / mount_point, restorable_tree / mount_point)
    (restorable_tree / "sub/b.conf").write_text("tampered")
    restorable_tree.run_cycle()
    assert (restorable_tree / "sub/b.conf").read_text() == "beta"


def test_daemon_mount_below_root_yields_finding(restorable_tree, volume):
    with closing(FilesCheck(restorable_tree.ctx)) as check:
        check.subscribe(lambda: None)
        check.run_check()
        run_command("mount", "--bind", volume, restorable_tree / "sub")
        wait_until(lambda: check.run_check().findings)


@pytest.mark.parametrize("filesystem_type", ["ext4", "xfs", "btrfs"])
def test_mount_identity_depends_on_filesystem_not_device_number(
    restorable_tree, tmp_path, mount_namespace, filesystem_type
):
    if not shutil.which(f"mkfs.{filesystem_type}"):
        pytest.skip(f"mkfs.{filesystem_type} is not installed")
    first_image, second_image, other_mount_point = (
        tmp_path / name for name in ("first", "second", "elsewhere")
    )
    for image in (first_image, second_image):
        with open(image, "wb") as file:
            file.truncate(IMAGE_BYTES)
        run_command(f"mkfs.{filesystem_type}", "-q", image)
    run_command("mount", "-o", "loop", first_image, restorable_tree.path)
    (restorable_tree / "file").write_text("original")
    accept_changes(restorable_tree.ctx, restorable_tree.subject)
    run_command("umount", restorable_tree.path)
    other_mount_point.mkdir()
    # This takes the loop device that `first_image` had.
    run_command("mount", "-o", "loop", second_image, other_mount_point)
    run_command("mount", "-o", "loop", first_image, restorable_tree.path)
    (restorable_tree / "file").write_text("tampered")
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == {"file": "original"}
    run_command("mount", "--bind", other_mount_point, restorable_tree.path)
    assert (restorable_tree.run_cycle().state, restorable_tree.read_files()) == (
        IncidentState.ESCALATED,
        {},
    )


@pytest.mark.parametrize("is_mounted", [False, True])
def test_baseline_without_mounts_records_only_original_filesystem(
    restorable_tree, volume, is_mounted
):
    with (
        closing(sqlite3.connect(restorable_tree.ctx.home.private_dir / "files.db")) as database,
        database,
    ):
        database.execute("UPDATE roots SET mounts = x'', scanned_at = 0")
    if is_mounted:
        run_command("mount", "--bind", volume, restorable_tree.path)
    (restorable_tree / "added").write_text("payload")
    restorable_tree.run_cycle()
    assert (restorable_tree / "added").exists() == is_mounted
