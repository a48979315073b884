"""Holes, owners, linked sources, failing files and overwritten files, with each backend."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from blake3 import blake3

from autoops.base import claude_client, quarantine
from autoops.host import accounts, file_metadata
from autoops.host.trees import DirectoryHandle
from autoops.tools.backups.sources import to_archive_name
from tests.support.platforms import IS_ROOT, requires_linux
from tests.tools.backups.trees import read_files, strip_assessments

requires_tar = pytest.mark.skipif(
    not (shutil.which("tar") and shutil.which("zstd")), reason="needs tar and zstd"
)


def write_sparse_files(directory):
    layouts = {"lastlog": (30_000_001, [0, 5_000_123, 30_000_000]), "tail" * 40: (9_000_000, [7])}
    for name, (size, offsets) in {**layouts, "void": (200_000, [])}.items():
        with open(directory / name, "wb") as file:
            file.truncate(size)
            for offset in offsets:
                os.pwrite(file.fileno(), b"x", offset)


def get_allocated_bytes(directory):
    return sum(path.stat().st_blocks * 512 for path in directory.rglob("*") if path.is_file())


@requires_linux("it makes sparse files")
def test_restore_preserves_holes_and_allocated_zeros(any_job):
    write_sparse_files(any_job.source)
    (any_job.source / "sub" / "swap").write_bytes(bytes(2_000_000))
    any_job.create_backup()
    any_job.restore_into_empty_directory()
    assert read_files(any_job.restored_source) == read_files(any_job.source)
    assert 2_000_000 <= get_allocated_bytes(any_job.restored_source) < 2_200_000


@requires_linux("it makes sparse files")
@requires_tar
def test_gnu_tar_restores_holes_and_manifest_hashes_match(job):
    write_sparse_files(job.source)
    job.create_backup()
    job.output_directory.mkdir()
    subprocess.check_call(["tar", "-xpf", *job.list_archives(), "-C", job.output_directory])
    assert read_files(job.restored_source) == read_files(job.source)
    assert get_allocated_bytes(job.restored_source) < 200_000
    [manifest] = job.destination.glob("*.b3sum")
    for digest, name in map(str.split, manifest.read_text().splitlines()):
        assert blake3((job.output_directory / name).read_bytes()).hexdigest() == digest


@requires_linux("it counts allocated blocks")
def test_legacy_archive_zeros_are_restored_as_holes(job):
    (job.source / "lastlog").write_bytes((bytes(1_000_000) + b"x") * 5)
    job.create_backup()
    strip_assessments(job)
    job.restore_into_empty_directory()
    assert read_files(job.restored_source) == read_files(job.source)
    assert get_allocated_bytes(job.restored_source) < 200_000


def test_restore_reports_oversized_file_and_restores_others(any_job, mount_tmpfs):
    (any_job.source / "large").write_bytes(b"data" * 2_500_000)
    any_job.create_backup()
    mount_tmpfs(any_job.output_directory, "2m")
    entry = any_job.restore_in_process()
    assert entry.data["failed"] == [f"{any_job.restored_source / 'large'}: No space left on device"]
    assert read_files(any_job.restored_source) == {"a": b"first", "sub/b": b"second"}


@pytest.mark.skipif(not IS_ROOT, reason="needs root")
def test_owners_are_restored_by_name(any_job, monkeypatch):
    os.chown(any_job.source / "a", 4321, 4321)
    os.chown(any_job.source / "sub", 4321, 4322)
    owner_names = {(4321, 4321): ("daemon", "daemon"), (4321, 4322): ("unknown-here", "")}
    with monkeypatch.context() as patch:
        patch.setattr(accounts, "get_owner_names", lambda *ids: owner_names.get(ids, ("", "")))
        any_job.create_backup()
    any_job.restore_into_empty_directory()
    file, directory = any_job.restored_source / "a", (any_job.restored_source / "sub").stat()
    assert (file.owner(), file.group()) == ("daemon", "daemon")
    assert (directory.st_uid, directory.st_gid) == (4321, 4322)


@requires_linux("it makes a FIFO and a name that is not UTF-8")
def test_archive_has_owner_names_and_hdrcharset_and_reports_fifo(job):
    os.mkfifo(job.source / "pipe")
    (job.source / "caf\udce9").write_text("odd")
    entry = job.create_backup()
    assert (entry.result, entry.data["special_files"]) == ("done", [str(job.source / "pipe")])
    assert str(job.source / "pipe") in entry.detail
    with tarfile.open(job.list_archives()[0]) as archive:
        binary_members = [
            tar_info for tar_info in archive if tar_info.pax_headers.get("hdrcharset") == "BINARY"
        ]
    assert [(Path(i.name).name, i.uname) for i in binary_members] == [
        ("caf\udce9", job.source.owner())
    ]


@requires_linux("it compares link targets")
def test_symlinked_source_is_restored_at_configured_path(any_job, tmp_path):
    (tmp_path / "app").mkdir(mode=0o751)
    (link := tmp_path / "app" / "current").symlink_to(any_job.source)
    any_job.configure(sources=[link])
    any_job.create_backup()
    expected = read_files(any_job.source)
    shutil.rmtree(any_job.source)
    shutil.rmtree(link.parent)
    any_job.restore_into_empty_directory(paths=(str(link / "sub" / "b"),))
    assert read_files(any_job.output_directory / to_archive_name(link)) == {"sub/b": b"second"}
    any_job.output_directory = Path("/")
    assert any_job.restore_in_process().data["complete"]
    assert (link.readlink(), read_files(link)) == (any_job.source, expected)
    assert link.parent.stat().st_mode & 0o777 == 0o751


def test_overwrite_quarantines_differing_files(any_job):
    any_job.create_backup()
    any_job.restore_into_empty_directory()
    (any_job.restored_source / "a").write_text("FIRST")
    batch = Path(any_job.restore_in_process(overwrite=True).data["quarantine"])
    [item] = quarantine.read_items(batch)
    assert item.path == str(any_job.restored_source / "a")
    assert (batch / item.content).read_text() == "FIRST"
    assert read_files(any_job.restored_source) == read_files(any_job.source)


def test_overwrite_restores_nothing_if_quarantine_is_full(job, monkeypatch):
    job.create_backup()
    job.restored_source.mkdir(parents=True)
    (job.restored_source / "a").write_text("mine")
    disk_usage = shutil.disk_usage(job.output_directory)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage._replace(free=100))
    entry = job.restore_in_process(overwrite=True)
    assert "does not fit in the quarantine" in entry.detail
    assert "restore --to another directory" in entry.detail
    assert (entry.result, read_files(job.restored_source)) == ("failed", {"a": b"mine"})


def test_overwrite_skips_file_modified_after_quarantine_copy(job, monkeypatch):
    def commit_then_edit(batch, commit=quarantine.QuarantineBatch.commit):
        commit(batch)
        (job.restored_source / "a").write_text("edited again")

    job.create_backup()
    job.restore_into_empty_directory()
    (job.restored_source / "a").write_text("edited")
    monkeypatch.setattr(quarantine.QuarantineBatch, "commit", commit_then_edit)
    assert "changed during the restore" in job.restore_in_process(overwrite=True).detail
    assert (job.restored_source / "a").read_text() == "edited again"


def test_overwrite_syncs_files_before_rename_and_filesystem_last(job, monkeypatch):
    def record_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: (calls.append(name), function(*a))[1])

    job.create_backup()
    job.restore_into_empty_directory()
    calls = []
    for owner, name in (
        (os, "fsync"),
        (DirectoryHandle, "rename"),
        (file_metadata, "sync_filesystem"),
    ):
        record_calls(owner, name)
    assert job.restore_in_process(overwrite=True).data["complete"]
    assert calls == ["fsync", "rename", "fsync", "rename", "sync_filesystem"]


def test_backup_of_home_excludes_credentials(any_job):
    home = any_job.instance.home
    any_job.configure(sources=[home.data_dir])
    claude_client.save_credentials(home, {"ANTHROPIC_API_KEY": "dummy-secret"})
    home.web_token_file.write_text("dummy-secret")
    assert any_job.create_backup().data["outcome"] == "complete"
    any_job.restore_into_empty_directory()
    files = read_files(any_job.output_directory / to_archive_name(home.data_dir))
    assert {name for name in files if "autoops.db" in name} == {"state/autoops.db"}
    assert [name for name, content in files.items() if b"dummy-secret" in content] == []
