"""Long scans, in which a second process does the hashing."""

import os

import pytest

from autoops.tools.files import hash_worker
from autoops.tools.files.root_baseline import PAGE_ROW_COUNT
from tests.support.platforms import IS_WINDOWS

UNUSUAL_NAMES = ["日本語 ü", *([] if IS_WINDOWS else ["line\nbreak", os.fsdecode(b"\xff")])]


class HashProcessSpy:
    """Makes the process hash every eligible file, however slow it is, and counts the files."""

    def __init__(self, monkeypatch):
        self.process_groups, self.hashed_count, self.before_send = [], 0, lambda batch: None
        spy = self

        class InstrumentedHashProcess(hash_worker._HashProcess):
            def __init__(self):
                super().__init__()
                spy.process_groups.append(self._group)

            def is_idle(self):
                self._request_task.wait()
                return super().is_idle()

            def send_batch(self, batch):
                if batch:
                    spy.before_send(batch)
                super().send_batch(batch)

            def receive_digests(self):
                digests = super().receive_digests()
                spy.hashed_count += sum(map(bool, digests))
                return digests

        monkeypatch.setattr(hash_worker, "_HashProcess", InstrumentedHashProcess)
        monkeypatch.setattr(hash_worker, "START_THRESHOLD_FILE_COUNT", 1)
        monkeypatch.setattr(hash_worker, "BATCH_FILE_COUNT", 7)
        monkeypatch.setattr(os, "cpu_count", lambda: 2)


@pytest.fixture
def large_tree(tree_without_baseline):
    for name in [*map(str, range(30)), *UNUSUAL_NAMES]:
        (tree_without_baseline / "sub" / name).write_bytes(os.fsencode(name) * 100)
    (tree_without_baseline / "empty").touch()
    (tree_without_baseline / "large").write_bytes(bytes(1_000_000))
    return tree_without_baseline


def touch_all_files(tree):
    for path in (tree / "sub").iterdir():
        os.utime(path, (1, 1))


def test_hash_worker_matches_inline_hashing_and_exits_after_scan(large_tree, monkeypatch):
    assert large_tree.check_for_finding() is None
    spy = HashProcessSpy(monkeypatch)
    touch_all_files(large_tree)
    (large_tree / "sub/7").write_text("edited")
    (large_tree / "sub/new").write_text("new")
    assert large_tree.get_differences() == {"sub/7": "changed", "sub/new": "added"}
    assert spy.hashed_count >= 30 + len(UNUSUAL_NAMES)
    assert not any(group.leader.poll() is None for group in spy.process_groups)


def test_scan_after_worker_death_hashes_inline(large_tree, monkeypatch):
    def kill_worker(batch):
        if spy.hashed_count:
            spy.process_groups[-1].kill()

    with monkeypatch.context() as patch:
        spy = HashProcessSpy(patch)
        spy.before_send = kill_worker
        report = large_tree.run_check()
    assert 0 < spy.hashed_count < 30
    assert large_tree.get_finding(report) is None
    touch_all_files(large_tree)
    assert large_tree.check_for_finding() is None


def test_scan_file_deleted_before_hashing_is_reported_removed(large_tree, monkeypatch):
    large_tree.check_for_finding()
    touch_all_files(large_tree)
    HashProcessSpy(monkeypatch).before_send = lambda batch: (
        any(name == "3" for _, files in batch for name, _ in files)
        and (large_tree / "sub/3").unlink()
    )
    assert large_tree.get_differences() == {"sub/3": "removed"}


def test_scan_large_directory_with_pending_hash_detects_removal(large_tree, monkeypatch):
    for index in range(PAGE_ROW_COUNT):
        (large_tree / f"sub/more-{index}").touch()
    large_tree.check_for_finding()
    (large_tree / "sub/3").unlink()
    (large_tree / "sub/new").write_text("new")
    HashProcessSpy(monkeypatch)
    assert large_tree.get_differences() == {"sub/3": "removed", "sub/new": "added"}
