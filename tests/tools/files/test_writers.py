"""A write in progress is never restored, and a write that races with a restore is never lost."""

import mmap
import os

import pytest

from autoops.base import quarantine
from autoops.host import trees
from autoops.host.writers import WriterDetector
from autoops.model import IncidentState
from autoops.skills.incident_response import responder
from autoops.tools.files.entry_swap import EntrySwapper
from autoops.tools.files.playbook import MAX_DEFERRAL_S
from tests.support.platforms import requires_linux

ORIGINAL_FILES = {"a.conf": "alpha", "sub/b.conf": "beta"}


@pytest.fixture
def fake_clock_tree(tree_without_baseline, no_package_manager, clock):
    assert (
        tree_without_baseline.configure("restore = true", clock=clock).check_for_finding() is None
    )
    return tree_without_baseline


def test_restore_skips_open_file_until_closed(restorable_tree):
    (restorable_tree / "uploads").mkdir()
    with open(restorable_tree / "uploads/large", "wb", buffering=0) as file:
        file.write(b"first")
        (restorable_tree / "a.conf").write_text("tampered")
        restorable_tree.run_cycle()
        assert restorable_tree.read_files() == ORIGINAL_FILES | {"uploads/large": "first"}
        file.write(b" second")
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == ORIGINAL_FILES
    batch = quarantine.list_batches(restorable_tree.ctx.home)[-1]
    copies = [batch / item.content for item in quarantine.read_items(batch) if item.content]
    assert [copy.read_text() for copy in copies] == ["first second"]


@requires_linux("a mapping that outlives its descriptor")
@pytest.mark.parametrize("remote", [False, True])
def test_writer_detector_finds_descriptors_and_mappings_via_hard_link(tmp_path, remote):
    def has_writer():
        return WriterDetector(remote=remote).has_writer(directory, "file")

    (tmp_path / "file").write_text("content")
    (tmp_path / "other name").hardlink_to(tmp_path / "file")
    with trees.open_root(tmp_path) as directory, open(tmp_path / "file"):
        assert not has_writer()
        with open(tmp_path / "other name", "r+b") as file:
            assert has_writer()
            mapping = mmap.mmap(file.fileno(), 0, trackfd=False)
        with mapping:
            assert has_writer()


def test_restore_is_deferred_until_changes_stop(fake_clock_tree, clock):
    for index in range(6):
        (fake_clock_tree / f"page{index}").write_text("release 2")
        fake_clock_tree.run_cycle()
        clock.sleep(1.5)
        fake_clock_tree.run_cycle()
    assert len(fake_clock_tree.read_files()) == len(ORIGINAL_FILES) + 6
    clock.sleep(4)
    fake_clock_tree.run_cycle()
    assert fake_clock_tree.read_files() == ORIGINAL_FILES
    assert len(quarantine.list_batches(fake_clock_tree.ctx.home)) == 1


def test_continuous_changes_escalate_and_are_restored_after_stopping(fake_clock_tree, clock):
    (fake_clock_tree / "a.conf").write_text("tampered")
    incident = fake_clock_tree.run_cycle()
    clock.sleep(MAX_DEFERRAL_S + 1)
    (fake_clock_tree / "a.conf").write_text("tampered again")
    fake_clock_tree.check_for_finding()
    assert responder.respond_to_incident(fake_clock_tree.ctx, incident.id).retry_in_s
    incident = fake_clock_tree.ctx.store.incidents.get(incident.id)
    assert (incident.state, bool(incident.alert_state)) == (IncidentState.ESCALATED, True)
    assert "still changing" in incident.note
    clock.sleep(5)
    fake_clock_tree.run_cycle()
    assert fake_clock_tree.read_files() == ORIGINAL_FILES


@requires_linux("Windows cannot rename over an open file")
@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("name", ["a.conf", "added"])
@pytest.mark.parametrize("method", ["append", "rename", "open"])
def test_restore_write_racing_with_rename_is_preserved(
    restorable_tree, monkeypatch, method, name, can_exchange
):
    descriptors, require_idle = [], EntrySwapper._require_idle

    def write_after_idle_check(*arguments):
        require_idle(*arguments)
        monkeypatch.setattr(EntrySwapper, "_require_idle", require_idle)
        if method == "open":
            descriptors.append(os.open(restorable_tree / name, os.O_WRONLY | os.O_APPEND))
        elif method == "append":
            with open(restorable_tree / name, "a") as file:
                file.write(" late")
        else:
            (restorable_tree / "temporary").write_text("early late")
            (restorable_tree / "temporary").replace(restorable_tree / name)

    monkeypatch.setattr(EntrySwapper, "_require_idle", write_after_idle_check)
    if not can_exchange:
        monkeypatch.setattr(trees.DirectoryHandle, "exchange", lambda *_: False)
    (restorable_tree / name).write_text("early")
    restorable_tree.run_cycle()
    for descriptor in descriptors:
        os.write(descriptor, b" late")
        os.close(descriptor)
    assert restorable_tree.read_files() == ORIGINAL_FILES | {name: "early late"}
