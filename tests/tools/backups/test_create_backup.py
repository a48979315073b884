import os
import shutil
import sqlite3
import subprocess
import tracemalloc
from contextlib import closing

import pytest

from autoops.context import ProgressListener
from autoops.errors import ConfigError, HostError
from autoops.host import file_metadata
from autoops.host.trees import DirectoryHandle
from autoops.model import ActionStatus
from autoops.skills.daily_ops.backups import run_backups
from autoops.tools.backups import checksums
from autoops.tools.backups.archive import pending_file
from autoops.tools.backups.records import BackupRun
from autoops.tools.backups.sources import to_archive_name
from autoops.tools.backups.work_directory import remove_tree
from tests.support.platforms import IS_WINDOWS, requires_linux
from tests.support.polling import wait_until
from tests.tools.backups.trees import corrupt_one_byte, create_edge_case_files, snapshot_tree


class CallbackOnceListener(ProgressListener):
    """Calls `callback` once, as soon as the first bytes have been saved."""

    def __init__(self, callback):
        self.callbacks = [callback]

    def on_progress(self, task, done=0, total=None):
        if task.startswith("Backing up") and self.callbacks:
            self.callbacks.pop()()


def test_restore_preserves_edge_case_names_paths_links_and_times(job):
    create_edge_case_files(job.source)
    job.run_routine()
    job.restore_with_cli()
    assert snapshot_tree(job.restored_source) == snapshot_tree(job.source)


@requires_linux("it compares modes")
@pytest.mark.skipif(not (shutil.which("tar") and shutil.which("zstd")), reason="needs tar, zstd")
def test_tar_and_restore_both_reproduce_source_tree(job, tmp_path):
    create_edge_case_files(job.source)
    assert job.instance.run_json("backup", "site", "--trial")["outcome"] == "complete"
    assert {path.stat().st_mode & 0o777 for path in job.destination.iterdir()} == {0o600}

    job.output_directory.mkdir()
    tar_result = subprocess.run(
        ["tar", "-xpf", *job.list_archives(), "-C", job.output_directory], capture_output=True
    )
    warnings = [line for line in tar_result.stderr.splitlines() if b"hdrcharset" not in line]
    assert (tar_result.returncode, warnings) == (0, [])
    assert snapshot_tree(job.restored_source) == snapshot_tree(job.source)

    remove_tree(job.output_directory)
    job.restore_with_cli()
    assert snapshot_tree(job.restored_source) == snapshot_tree(job.source)


@requires_linux("it builds the tree through descriptors")
def test_tree_of_depth_2000_is_restored(job):
    def descend_tree(root, create):
        descriptor = os.open(root, os.O_RDONLY)
        for _ in range(2000):
            if create:
                os.mkdir("dd", dir_fd=descriptor)
            parent_descriptor = descriptor
            descriptor = os.open("dd", os.O_RDONLY, dir_fd=parent_descriptor)
            os.close(parent_descriptor)
        os.close(os.open("bottom", os.O_CREAT if create else os.O_RDONLY, dir_fd=descriptor))
        os.close(descriptor)

    try:
        descend_tree(job.source, create=True)
        assert [entry.result for entry in job.run_routine().values()] == [ActionStatus.DONE] * 2
        assert job.restore_with_cli()["data"]["files"] == 3
        descend_tree(job.restored_source, create=False)
    finally:
        remove_tree(job.source)
        remove_tree(job.output_directory)


def test_memory_use_is_independent_of_file_size(job):
    with open(job.source / "huge", "wb") as file:
        file.truncate(200_000_000)
    tracemalloc.start()
    try:
        assert job.run_routine()["trial-restore"].result is ActionStatus.DONE
        assert tracemalloc.get_traced_memory()[1] < 60_000_000
    finally:
        tracemalloc.stop()


def test_unchanged_sources_create_no_version(job):
    job.run_routine()
    assert job.run_routine()["backup"].data["unchanged"]
    stat_before = (job.source / "a").stat()
    (job.source / "a").write_text("FIRST")
    os.utime(job.source / "a", ns=(stat_before.st_atime_ns, stat_before.st_mtime_ns))
    assert not job.run_routine()["backup"].data["unchanged"]
    assert len(job.list_archives()) == 2


@pytest.mark.parametrize("corrupt_file", [os.unlink, corrupt_one_byte])
def test_unchanged_sources_are_saved_again_if_archive_is_corrupt(job, corrupt_file):
    corrupt_file(job.get_archive_path(job.run_routine()))
    assert not job.run_routine()["backup"].data["unchanged"]
    assert job.restore_with_cli()["data"]["files"] == 2


def test_one_missing_source_is_partial_and_all_missing_fails(job, tmp_path):
    job.configure(sources=[job.source, tmp_path / "gone"])
    result = job.instance.run_json("backup", "site", exit_code=3)
    assert result["outcome"] == "partial"
    [skipped] = result["actions"][0]["data"]["skipped"]
    assert skipped.startswith(f"{tmp_path / 'gone'}: {'' if IS_WINDOWS else 'No such file'}")
    assert job.get_finding().kind == "backup_partial"
    shutil.rmtree(job.source)
    assert job.instance.run_json("backup", "site", exit_code=1)["outcome"] == "failed"
    assert job.get_finding().kind == "backup_failed"
    runs = job.create_context().store.records.list_latest(BackupRun, 5)
    assert [run.outcome for run in runs] == ["partial", "failed"]


def test_unreadable_file_is_reported_and_others_are_saved(job, monkeypatch):
    def open_or_deny(directory, name, original_open=DirectoryHandle.open):
        if name == "a":
            raise PermissionError(13, "Permission denied")
        return original_open(directory, name)

    monkeypatch.setattr(DirectoryHandle, "open", open_or_deny)  # file modes do not restrict root
    data = job.run_routine()["backup"].data
    assert data["outcome"] == "partial"
    assert data["skipped"] == [f"{job.source / 'a'}: Permission denied"]
    assert "partial" in job.restore_with_cli()["detail"]
    assert (job.restored_source / "sub" / "b").read_text() == "second"


@pytest.mark.parametrize(
    ("modify_file", "expected_outcome"),
    [
        (lambda file: (file.seek(0, os.SEEK_END), file.write(b"more")), "complete"),
        (lambda file: file.write(b"rewritten"), "partial"),
        (lambda file: file.truncate(10), "partial"),
    ],
    ids=["appended", "rewritten", "truncated"],
)
def test_file_modified_during_read_is_partial_unless_appended(job, modify_file, expected_outcome):
    modified_file = job.source / "busy"
    modified_file.write_bytes(bytes(3_000_000))
    job.configure(sources=[modified_file])
    with open(modified_file, "r+b", buffering=0) as file:
        entries = job.run_routine(listener=CallbackOnceListener(lambda: modify_file(file)))
        assert entries["backup"].data["outcome"] == expected_outcome
    assert job.restore_with_cli()["data"]["bytes"] == 3_000_000
    assert not job.run_routine()["backup"].data["unchanged"]


def test_file_deleted_during_backup_is_not_an_error(job):
    listener = CallbackOnceListener(lambda: shutil.rmtree(job.source / "sub"))
    data = job.run_routine(listener=listener)["backup"].data
    assert (data["outcome"], data["files"]) == ("complete", 1)


def test_destination_is_never_created_and_requires_marker_after_first_run(job):
    job.destination.rmdir()
    assert "mount or create it" in job.run_routine()["backup"].detail
    assert not job.destination.exists()
    job.destination.mkdir()
    job.run_routine()
    job.destination.rename(job.destination.with_name("unmounted"))
    job.destination.mkdir()
    assert "not mounted" in job.get_finding().summary
    assert job.run_routine()["backup"].result is ActionStatus.FAILED
    assert not any(job.destination.iterdir())


def test_destination_inside_source_is_excluded_by_real_path(job, tmp_path):
    (job.source / "saved").mkdir()
    (tmp_path / "alias").symlink_to(job.source / "saved")
    job.configure(destination=tmp_path / "alias")
    assert job.run_routine()["backup"].data["files"] == 2
    assert job.run_routine()["backup"].data["unchanged"]


def test_full_destination_fails_and_retains_existing_versions(job, monkeypatch):
    job.run_routine()
    files_before, disk_usage = sorted(job.destination.iterdir()), shutil.disk_usage(job.destination)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage._replace(free=100))
    assert "100 B free" in job.modify_and_run()["backup"].detail
    assert sorted(job.destination.iterdir()) == files_before


def test_archive_failing_read_back_is_discarded(job, monkeypatch):
    def corrupt_written_file(file):
        os.lseek(file.fileno(), 9, os.SEEK_SET)
        os.write(file.fileno(), b"?")

    monkeypatch.setattr(file_metadata, "drop_cache", corrupt_written_file)
    assert "read-back verification of" in job.run_routine()["backup"].detail
    assert {path.suffix for path in job.destination.iterdir()} == {"", ".toml"}


@pytest.mark.parametrize("corrupt_offset", [None, 0, 150_000, 299_999])
def test_pending_file_verifies_every_byte_during_write(tmp_path, monkeypatch, corrupt_offset):
    def corrupt_written_file(file):
        with open(file.name, "r+b") as raw_file:
            if corrupt_offset is not None and raw_file.seek(0, os.SEEK_END) > corrupt_offset:
                raw_file.seek(corrupt_offset)
                raw_file.write(b"?")

    monkeypatch.setattr(pending_file, "READ_BACK_STEP_BYTES", 16384)
    monkeypatch.setattr(file_metadata, "drop_cache", corrupt_written_file)
    with pending_file.create_pending_file(tmp_path / "pending") as pending:
        for _ in range(100):
            pending.write(b"abc" * 1000)
        if corrupt_offset is None:
            assert checksums.verify_file(tmp_path, pending.finalize("pending")).size == 300_000
        else:
            with pytest.raises(HostError, match="read-back verification of"):
                pending.finalize("pending")
    assert not (tmp_path / "pending").exists()


@requires_linux("it needs a sparse file of 50 GB")
def test_killed_backup_leaves_no_version_and_partial_files_are_removed(job):
    with open(job.source / "huge", "wb") as file:
        file.truncate(50_000_000_000)
    process = job.instance.start_cli("backup", "site", stderr=subprocess.DEVNULL)
    wait_until(lambda: any(job.destination.glob(".*.partial")))
    process.kill()
    process.wait()
    assert job.instance.run_json("restore", "site") == []
    (job.source / "huge").unlink()
    assert job.run_routine()["backup"].result is ActionStatus.DONE
    assert len(list(job.destination.iterdir())) == 5


def test_exclude_matches_name_suffix_and_absolute_path(job):
    for name in ("x.tmp", "cache/y", "sub/cache/z", "sub/logs/old", "logs/old"):
        (job.source / name).parent.mkdir(exist_ok=True)
        (job.source / name).touch()
    job.configure(exclude=["*.tmp", f"{job.source}/cache/", "**/sub/logs"])
    job.run_routine()
    job.restore_with_cli()
    files = {
        p.relative_to(job.restored_source).as_posix()
        for p in job.restored_source.rglob("*")
        if p.is_file()
    }
    assert files == {"a", "sub/b", "sub/cache/z", "logs/old"}


def test_dry_run_writes_nothing(job):
    result = job.instance.run_json("backup", "--dry-run")
    assert "would save 2 files" in result["actions"][0]["detail"]
    assert not any(job.destination.iterdir())
    assert [path.name for path in job.instance.directory.iterdir()] == ["autoops.toml"]


def test_builtin_job_saves_state_consistently_without_config(instance, tmp_path):
    ctx = instance.open_context("")
    ctx.store.key_value.put("test:note", "kept")
    (instance.home.private_dir / "quarantine").mkdir()
    (instance.home.private_dir / "quarantine" / "evil").touch()
    with closing(sqlite3.connect(instance.home.private_dir / "other.db")) as other_connection:
        other_connection.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE t(x); INSERT INTO t VALUES (7)"
        )
        assert [entry.result for entry in run_backups(ctx)] == [ActionStatus.DONE] * 2
    instance.run_cli("restore", "autoops", "--to", tmp_path / "out")
    home = tmp_path / "out" / to_archive_name(instance.directory)
    files = {path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()}
    assert files == {"autoops.toml", "state/autoops.db", "state/private/other.db"}
    with closing(sqlite3.connect(home / "state/private/other.db")) as other_connection:
        assert other_connection.execute("SELECT x FROM t").fetchall() == [(7,)]
    with closing(sqlite3.connect(home / "state/autoops.db")) as store_connection:
        assert store_connection.execute("SELECT 1 FROM memory WHERE key = 'test:note'").fetchall()


@pytest.mark.parametrize(
    ("keys", "expected_error"),
    [
        ({"name": "../up"}, "file names"),
        ({"name": "autoops"}, "built-in"),
        ({"sources": []}, "sources is empty"),
        ({"restic": "/r"}, "either destination"),
        ({"password_file": "p"}, "not encrypted"),
        ({"keep": 0}, "at least 1"),
        ({"exclude": ["a/**/b"]}, "exclude cannot"),
    ],
)
def test_invalid_job_config_raises_config_error(job, keys, expected_error):
    job.configure(**keys)
    with pytest.raises(ConfigError, match=expected_error):
        job.run_routine()
