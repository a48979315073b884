"""restic jobs that run concurrently with other restic clients and with writers."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest

from autoops.context import ProgressListener
from autoops.errors import HostError
from autoops.host import commands
from autoops.tools.backups import operations
from autoops.tools.backups.backends import restic_client, restic_writer
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.tools.backups.trees import clear_directory, corrupt_one_byte, read_files, write_documents


@pytest.fixture
def job(job):
    job.use_restic()
    return job


def start_other_client(job):
    """Start a restic process that holds a shared lock until its standard input is closed."""
    command = job.build_restic_command("backup", "--quiet", "--stdin")
    process = job.instance.spawn_process(command, stdin=subprocess.PIPE)
    wait_until(lambda: any((job.destination / "locks").iterdir()))
    return process


def test_lock_timeout_leaves_snapshot_unverified(job, monkeypatch):
    monkeypatch.setattr(restic_client, "LOCK_TIMEOUT_S", 0.0)
    start_other_client(job)
    entry = job.create_backup()
    assert entry.data["outcome"] == "unverified"
    assert "saved, not yet verified" in entry.detail
    assert (job.get_finding().kind, job.list_states()) == ("backup_unverified", ["unverified"])


@pytest.mark.long
def test_backup_waits_for_lock_release(job):
    class LockReleasingListener(ProgressListener):
        def on_progress(self, task, done=0, total=None):
            if task.startswith("Waiting for a lock"):
                other_client.communicate(b"data")

    other_client = start_other_client(job)
    assert job.run_routine(listener=LockReleasingListener())["backup"].data["outcome"] == "complete"
    assert other_client.returncode == 0


def test_restore_test_streams_file_above_write_limit(job, monkeypatch):
    monkeypatch.setattr(operations, "MAX_RESTORE_TEST_BYTES", 100)
    clear_directory(job.source)
    (job.source / "dump").write_bytes(os.urandom(300_000))
    data = job.run_routine()["trial-restore"].data
    assert (data["passed"], data["restored_bytes"]) == (True, 300_000)
    pack = max(job.destination.glob("data/*/*"), key=lambda path: path.stat().st_size)
    pack.chmod(0o600)
    corrupt_one_byte(pack)
    ctx = job.create_context()
    assert operations.verify_restore(ctx, ctx.config.backups[0]).failed


def test_file_rewritten_during_read_is_partial_but_appended_is_not(job, monkeypatch):
    def modify_then_handle(writer, line, handle=restic_writer.SnapshotWriter._handle_line):
        for path, mode in modes.items():
            if path.name.encode() in line and b"verbose_status" in line:
                with open(path, mode) as file:
                    file.write(b"new")
        handle(writer, line)

    modes = {job.source / "rewritten.bin": "r+b", job.source / "appended.bin": "ab"}
    for path in modes:
        path.write_bytes(b"old!" * 200_000)
    monkeypatch.setattr(restic_writer.SnapshotWriter, "_handle_line", modify_then_handle)
    [skipped] = job.create_backup().data["skipped"]
    assert skipped.startswith(f"{job.source / 'rewritten.bin'}: rewritten during the read")
    job.instance.delete_state()
    assert job.list_states() == ["partial"]


@pytest.mark.long
def test_restore_reports_corrupt_file_and_restores_others(job):
    job.create_backup()
    (job.source / "large").write_bytes(os.urandom(300_000))
    job.create_backup()
    pack = max(job.destination.glob("data/*/*"), key=lambda path: path.stat().st_size)
    pack.chmod(0o600)
    corrupt_one_byte(pack)
    [failure] = job.restore_in_process().data["failed"]
    assert "large" in failure
    assert read_files(job.restored_source) == {"a": b"first", "sub/b": b"second"}


@pytest.mark.long
@requires_linux("restic would store other paths")
def test_legacy_snapshots_are_assessed_from_listings(job):
    write_documents(job.source, 20)
    expected = read_files(job.source)
    for _ in range(2):
        tags = ("--tag=autoops-job:site", "--tag=autoops-origin:old")
        job.run_restic("backup", "--host", platform.node(), *tags, job.source)
        clear_directory(job.source)
    assert job.list_states() == ["unverified", "doubted"]
    job.restore_into_empty_directory()
    assert read_files(job.restored_source) == expected


def test_open_stream_has_no_output_limit(monkeypatch):
    monkeypatch.setattr(commands, "MAX_OUTPUT_BYTES", 10)
    command = [sys.executable, "-c", "for n in range(50_000): print(n)"]
    with commands.open_stream(command, timeout_s=60) as stream:
        assert list(map(json.loads, stream.output)) == list(range(50_000))
        assert stream.wait().exit_code == 0


def test_open_stream_kills_process_at_timeout():
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    with (
        pytest.raises(HostError, match="did not finish"),
        commands.open_stream(command, timeout_s=0.05) as stream,
    ):
        stream.output.read()


@pytest.mark.long
def test_file_too_large_to_stage_is_streamed_with_xattrs(job, mount_tmpfs):
    (large_file := job.source / "large").write_bytes(b"data" * 2_500_000)
    os.setxattr(large_file, "trusted.tag", b"saved")
    job.create_backup()
    mount_tmpfs(job.output_directory, "15m")
    assert job.restore_in_process().data["complete"]
    assert read_files(job.restored_source) == read_files(job.source)
    assert os.getxattr(job.restored_source / "large", "trusted.tag") == b"saved"


def test_small_file_exceeding_target_fails_no_other_file(job, mount_tmpfs):
    (job.source / "0-large").write_bytes(os.urandom(1_500_000))
    with open(job.source / "0-sparse", "wb") as file:
        file.truncate(2_000_000)
    job.create_backup()
    mount_tmpfs(job.output_directory, "1m")
    [failure] = job.restore_in_process().data["failed"]
    assert "0-large" in failure
    assert (job.restored_source / "sub" / "b").read_text() == "second"
    assert (job.restored_source / "0-sparse").read_bytes() == bytes(2_000_000)


@pytest.mark.long
def test_prune_deletes_excess_snapshots_on_full_disk(job, mount_tmpfs):
    repository = job.destination.rename(job.destination.with_name("repository"))
    mount_tmpfs(job.destination, "4m")
    shutil.copytree(repository, job.destination, dirs_exist_ok=True)
    for _ in range(2):
        (job.source / "a").write_bytes(os.urandom(500_000))
        job.create_backup()
    with pytest.raises(OSError, match="No space"):
        (job.destination / "filler").write_bytes(bytes(4_200_000))
    job.configure(keep=1)
    assert job.create_backup().data["outcome"] == "complete"
    assert job.list_states() == ["complete"]
