import os
import shutil
from types import SimpleNamespace

import pytest

from autoops.base import quarantine
from autoops.base.quarantine import FileChangedError, QuarantineFullError
from autoops.host import trees
from autoops.skills.daily_ops.retention import enforce_retention
from autoops.units import DAY
from tests.support.platforms import IS_WINE, NON_UNICODE_NAME, requires_linux


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context("", clock=clock)


@pytest.fixture
def source_path(tmp_path):
    (path := tmp_path / "source").mkdir()
    (path / "file").write_bytes(b"x" * 100_000)
    return path


@pytest.fixture
def source_directory(source_path):
    with trees.open_root(trees.resolve_trusted_path(source_path)) as handle:
        yield handle


def create_batch(ctx, directory, origin="origin", **options):
    with quarantine.open_batch(ctx, origin, **options) as batch:
        batch.add(directory, "file")
        batch.commit()
    return batch.path


def test_manifest_maps_original_paths_to_copies(ctx, source_path, source_directory):
    name = "other" if IS_WINE else NON_UNICODE_NAME
    (source_path / name).write_bytes(b"content" + bytes(600_000))
    with quarantine.open_batch(ctx, "origin") as batch:
        for entry_name in ("file", name, "absent"):
            batch.add(source_directory, entry_name)
            batch.commit()
    with open(batch.path / quarantine.MANIFEST_NAME, "ab") as manifest:
        manifest.write(b'{"path": "/truncated by a cra')
    *file_items, absent_item = quarantine.read_items(batch.path)
    assert {item.path: (batch.path / item.content).read_bytes() for item in file_items} == {
        str(path): path.read_bytes() for path in source_path.iterdir()
    }
    assert (absent_item.path, absent_item.file_stat) == (str(source_path / "absent"), None)


@requires_linux("sparse files")
def test_sparse_file_counts_against_quota_not_disk_space(
    ctx, source_path, source_directory, monkeypatch
):
    os.truncate(source_path / "file", 20_000_000)
    with pytest.raises(QuarantineFullError):
        quarantine.check_capacity(ctx, "origin", [source_directory.stat("file")], quota=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=51_000_000))
    quarantine.check_capacity(ctx, "origin", [source_directory.stat("file")])
    batch = create_batch(ctx, source_directory)
    (item,) = quarantine.read_items(batch)
    assert (batch / item.content).read_bytes() == (source_path / "file").read_bytes()
    assert (batch / item.content).stat().st_blocks * 512 < 1_000_000


def test_full_quota_refuses_new_batch_and_evicts_nothing(ctx, source_directory):
    first_batch = create_batch(ctx, source_directory, quota=150_000)
    with pytest.raises(QuarantineFullError, match=r"quota is 150 kB.*review and delete"):
        quarantine.check_capacity(ctx, "origin", [source_directory.stat("file")], quota=150_000)
    with pytest.raises(QuarantineFullError):
        create_batch(ctx, source_directory, quota=150_000)
    assert list(first_batch.parent.iterdir()) == [first_batch]
    assert create_batch(ctx, source_directory, "another origin", quota=150_000).exists()
    shutil.rmtree(first_batch)
    assert create_batch(ctx, source_directory, quota=150_000).exists()


def test_batch_count_is_limited_unless_quota_is_none(ctx, source_directory, monkeypatch):
    monkeypatch.setattr(quarantine, "MAX_BATCH_COUNT", 1)
    first_batch = create_batch(ctx, source_directory)
    with pytest.raises(QuarantineFullError, match="limit of 1 batches"):
        create_batch(ctx, source_directory)
    assert create_batch(ctx, source_directory, quota=None).exists()
    assert first_batch.exists()


def test_batch_exceeding_free_space_reserve_is_refused(ctx, source_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_050_000))
    with pytest.raises(QuarantineFullError, match="must keep 50 MB"):
        create_batch(ctx, source_directory, quota=None)
    assert list(quarantine.get_quarantine_directory(ctx.home).iterdir()) == []


def test_write_during_or_after_copy_is_detected(ctx, source_path, source_directory, monkeypatch):
    def append_data(*_):
        with open(source_path / "file", "ab") as file:
            file.write(b"more")

    with quarantine.open_batch(ctx, "origin") as batch:
        item = batch.add(source_directory, "file")
        assert quarantine.is_unchanged(source_directory, "file", item)
        append_data()
        assert not quarantine.is_unchanged(source_directory, "file", item)
        monkeypatch.setattr(quarantine, "copy_content", append_data)
        with pytest.raises(FileChangedError):
            batch.add(source_directory, "file")


def test_commit_syncs_each_copy_once_before_manifest(ctx, source_directory, monkeypatch):
    synced_inodes = []
    with quarantine.open_batch(ctx, "origin") as batch:
        monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino))
        for _ in range(2):
            item = batch.add(source_directory, "file")
            batch.commit()
    copy_inode, manifest_inode = (
        (batch.path / name).stat().st_ino for name in (item.content, quarantine.MANIFEST_NAME)
    )
    assert synced_inodes.count(copy_inode) == 1
    assert synced_inodes.index(copy_inode) < synced_inodes.index(manifest_inode)


def test_retention_deletes_only_expired_batches(ctx, source_directory, clock):
    batch = create_batch(ctx, source_directory)
    clock.sleep(29 * DAY)
    enforce_retention(ctx)
    assert batch.exists()
    clock.sleep(2 * DAY)
    enforce_retention(ctx)
    assert not batch.exists()


def test_retention_without_metadata_starts_at_discovery(ctx, clock):
    format_1_batch, uncommitted_batch = (
        quarantine.get_quarantine_directory(ctx.home) / f"0000000{n}-a-b" for n in "12"
    )
    for batch in (format_1_batch, uncommitted_batch):
        batch.mkdir(parents=True)
        os.utime(batch, (0, 0))
    (format_1_batch / "manifest.json").write_text("{}")
    clock.sleep(100 * DAY)
    quarantine.delete_expired_batches(ctx)
    assert (format_1_batch.exists(), uncommitted_batch.exists()) == (True, False)
    clock.sleep(31 * DAY)
    quarantine.delete_expired_batches(ctx)
    assert not format_1_batch.exists()
