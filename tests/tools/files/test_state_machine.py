"""Random operations on a real watched tree. No action of autoops loses any content."""

import os
import random
import shutil
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from autoops.admin import overrides
from autoops.base import quarantine
from autoops.errors import AutoopsError
from autoops.host.trees import FileType
from autoops.model import IncidentState
from autoops.skills.incident_response import responder
from autoops.state import pauses
from autoops.units import HOUR, Duration
from tests.support.platforms import IS_ROOT, requires_linux

pytestmark = requires_linux("it renames and deletes files that are open")

FILE_NAMES = ("a.conf", "b.conf", "c")
DIRECTORY_NAMES = (".", "sub", "new", "new/deeper", "c")
QUOTA_BYTES = 600_000


class TreeStateMachine:
    """Each step is a user's operation or a command of autoops, after which the invariants hold."""

    def __init__(self, tree, volume, seed):
        self.tree, self.volume, self.random = tree, volume, random.Random(seed)
        self.serial_numbers = count()
        self.open_files = []
        self.mount_point = None
        self.paused_contents = set()
        """Written during a pause, and since then neither accepted nor reverted on request."""
        self.removed_contents = set()
        """Removed from the tree by autoops at any time."""
        self.step_weights = {
            self.write_file: 8,
            self.start_slow_write: 2,
            self.continue_slow_write: 3,
            self.rename_entry: 3,
            self.link_file: 1,
            self.delete_entry: 2,
            self.toggle_mount: 2 * IS_ROOT,
            self.toggle_pause: 2,
            self.run_cycle: 10,
            self.approve_restore: 2,
            self.undo_incident: 3,
            self.accept_tree: 1,
        }

    def run_steps(self, step_count):
        steps, weights = zip(*self.step_weights.items(), strict=True)
        try:
            for step in self.random.choices(steps, weights, k=step_count):
                print(step.__name__)
                step()
        finally:
            for open_file in self.open_files:
                open_file.close()
            if self.mount_point:
                subprocess.run(["umount", "--lazy", self.mount_point], check=True)

    def assert_tampering_is_restored(self):
        """Assert that a restore still happens, since inaction satisfies the other invariants."""
        self.mount_point, self.open_files = None, []
        overrides.resume(self.tree.operator_ctx, None)
        self.accept_tree()
        shutil.rmtree(quarantine.get_quarantine_directory(self.tree.ctx.home), ignore_errors=True)
        expected_files = self.read_tree()
        (self.tree / "backdoor").write_text("payload")
        self.tree.run_cycle()
        assert self.read_tree() == expected_files

    def choose_path(self):
        return self.tree / self.random.choice(DIRECTORY_NAMES) / self.random.choice(FILE_NAMES)

    def choose_entry(self):
        entries = [path for path in self.tree.path.rglob("*") if not self.contains_mount(path)]
        return self.random.choice(sorted(entries)) if entries else None

    def contains_mount(self, path):
        return self.mount_point and self.mount_point.is_relative_to(path)

    def create_content(self):
        return f"content {next(self.serial_numbers)};".encode() * self.random.choice(
            (1, 1, 1, 9000)
        )

    def open_with_new_content(self):
        """Return None if the chosen path conflicts with an entry of another type."""
        path = self.choose_path()
        with suppress(NotADirectoryError, FileExistsError, IsADirectoryError, FileNotFoundError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = open(path, "wb", buffering=0)  # noqa: SIM115
            file.write(content := self.create_content())
            if pauses.list_active(self.tree.ctx):
                self.paused_contents.add((path, content))
            return file
        return None

    def write_file(self):
        if file := self.open_with_new_content():
            file.close()

    def start_slow_write(self):
        if file := self.open_with_new_content():
            self.open_files.append(file)

    def continue_slow_write(self):
        if self.open_files:
            open_file = self.random.choice(self.open_files)
            open_file.write(self.create_content())
            if self.random.random() < 0.7:
                self.open_files.remove(open_file)
                open_file.close()

    def rename_entry(self):
        if source := self.choose_entry():
            with suppress(OSError):
                source.rename(self.choose_path())
            self.paused_contents.clear()  # a rename after the pause is a new change

    def link_file(self):
        if (source := self.choose_entry()) and source.is_file():
            with suppress(OSError):
                self.choose_path().hardlink_to(source)
            self.paused_contents.clear()  # a new link updates the ctime, so it is a new change

    def delete_entry(self):
        if path := self.choose_entry():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def toggle_mount(self):
        self.paused_contents.clear()
        if self.mount_point:
            subprocess.run(["umount", "--lazy", self.mount_point], check=True)
            self.mount_point = None
        elif (
            path := self.tree / self.random.choice((".", "sub"))
        ).is_dir() and not path.is_symlink():
            subprocess.run(["mount", "--bind", self.volume, path], check=True)
            self.mount_point = path

    def toggle_pause(self):
        if not overrides.resume(self.tree.operator_ctx, None):
            overrides.pause(self.tree.operator_ctx, None, Duration(HOUR))

    def accept_tree(self):
        if not self.mount_point:  # so that the volume is never part of the baseline
            overrides.accept(self.tree.operator_ctx, self.tree.subject)
            self.paused_contents.clear()

    def run_cycle(self):
        files_before = self.read_tree()
        self.check_command(self.tree.run_cycle)
        files_after = self.read_tree()
        if pauses.list_active(self.tree.ctx):
            assert files_after == files_before
        assert self.paused_contents & files_before.items() <= files_after.items()

    def approve_restore(self):
        for incident in self.tree.instance.list_incidents(self.tree.subject):
            if incident.state is IncidentState.AWAITING_APPROVAL:
                self.check_command(responder.approve_plan, self.tree.operator_ctx, incident.id)
                self.paused_contents.clear()

    def undo_incident(self):
        if incidents := self.tree.instance.list_incidents(self.tree.subject):
            incident = self.random.choice(incidents)
            self.check_command(overrides.undo, self.tree.operator_ctx, incident.id)
            self.paused_contents.clear()

    def check_command(self, command, *arguments):
        def count_links():
            return [os.fstat(open_file.fileno()).st_nlink for open_file in self.open_files]

        files_before, volume_before, links_before = (
            self.read_tree(),
            read_files(self.volume),
            count_links(),
        )
        with suppress(AutoopsError):  # such as an incident with nothing to undo
            command(*arguments)
        self.removed_contents |= set(files_before.values()) - set(self.read_tree().values())
        assert self.removed_contents <= self.read_quarantine()
        assert read_files(self.volume) == volume_before
        assert count_links() == links_before

    def read_tree(self):
        return read_files(self.tree.path)

    def read_quarantine(self):
        return {
            (batch / item.content).read_bytes()
            for batch in quarantine.list_batches(self.tree.ctx.home)
            for item in quarantine.read_items(batch)
            if item.file_stat and item.file_stat.kind is FileType.FILE
        }


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("seed", "step_count"),
    [
        *((seed, 80) for seed in range(3)),
        *(pytest.param(seed, 200, marks=pytest.mark.long) for seed in range(3, 43)),
    ],
)
def test_no_action_loses_content(restorable_tree, tmp_path, monkeypatch, request, seed, step_count):
    if IS_ROOT:
        request.getfixturevalue("mount_namespace")
    if seed % 3 == 2:
        monkeypatch.setitem(quarantine.check_capacity.__kwdefaults__, "quota", QUOTA_BYTES)
    (volume := tmp_path / "volume").mkdir()
    (volume / "data").write_text("only copy")
    (restorable_tree / "link").unlink()  # a write through it would be attributed to the wrong path
    overrides.accept(restorable_tree.operator_ctx, restorable_tree.subject)
    machine = TreeStateMachine(restorable_tree, volume, seed)
    machine.run_steps(step_count)
    machine.assert_tampering_is_restored()
