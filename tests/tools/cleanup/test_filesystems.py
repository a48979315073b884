"""Locks, open files and trimming on real filesystems."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from autoops import guard
from autoops.host import mounts, process_tree, truncation
from autoops.model import ActionStatus
from autoops.skills.daily_ops.cleanup import run_cleanup
from autoops.tools.cleanup.actions.free_disk_space import FreeDiskSpace
from autoops.tools.cleanup.actions.trim_log import TrimLog
from autoops.tools.logs.reader import MAX_LINE_BYTES, LogCursor, open_log_file
from tests.support.filesystems import mount_filesystem
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

pytestmark = requires_linux("it mounts filesystems")
FILESYSTEM_TYPES = ["btrfs", "ext4", "xfs", "tmpfs"]
WRITER_SCRIPT = """
import itertools, os, select, sys
descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
for number in itertools.count():
    os.write(descriptor, b"%063d\\n" % number)
    if number > 1_000_000 or select.select([sys.stdin], [], [], 0)[0]:
        break
print(number, flush=True)
"""


@pytest.fixture
def mount_root(cleanup, tmp_path):
    with ExitStack() as stack:
        yield lambda filesystem_type: stack.enter_context(
            mount_filesystem(filesystem_type, cleanup.root, tmp_path / "image")
        )


def create_subvolume(path):
    subprocess.run(["btrfs", "-q", "subvolume", "create", path], check=True)


def trim_log(path, tail_bytes):
    with open(path, "r+b", buffering=0) as file:
        truncation.trim_to_tail(file, path.name, tail_bytes)


def read_log(path, cursor):
    with open_log_file(str(path), "utf-8") as file:
        assert file.matches_cursor(cursor)
        blocks = list(file.read_blocks(cursor, MAX_LINE_BYTES))
    return b"".join(text for text, _ in blocks), blocks[-1][1]


def test_locked_directories_and_open_files_in_btrfs_subvolumes_are_skipped(cleanup, mount_root):
    mount_root("btrfs")
    create_subvolume(cleanup.root / "subvolume")
    retained_files = [
        cleanup.create_file(name)
        for name in ("locked/old", "subvolume/locked/old", "subvolume/open")
    ]
    idle_file = cleanup.create_file("subvolume/idle")
    cleanup.spawn_holder(retained_files[0].parent, "flock")
    cleanup.spawn_holder(retained_files[1].parent, "flock")
    cleanup.spawn_holder(retained_files[2])
    [entry] = run_cleanup(cleanup.create_context(), "temp")
    assert entry.data["deleted"] == [str(idle_file)]
    assert entry.detail.endswith("left 1 file in use; skipped 2 locked directories")


def test_deleted_file_in_btrfs_subvolume_is_attributed_to_mount(cleanup, mount_root, tmp_path):
    mount_root("btrfs")
    create_subvolume(cleanup.root / "subvolume")
    log = cleanup.create_file("subvolume/app.log", data=os.urandom(100_000))
    holder = cleanup.spawn_holder(log)
    assert not process_tree.has_deleted_file_open(holder.pid, cleanup.root)
    log.unlink()
    assert process_tree.has_deleted_file_open(holder.pid, cleanup.root)
    assert process_tree.has_deleted_file_open(holder.pid, None)
    assert not process_tree.has_deleted_file_open(holder.pid, tmp_path)


@pytest.mark.parametrize("filesystem_type", FILESYSTEM_TYPES)
def test_repeated_trims_lose_no_appended_line(cleanup, mount_root, filesystem_type):
    mount_root(filesystem_type)
    log = cleanup.create_file("app.log", 0, b"")
    writer = cleanup.instance.spawn_process(
        [sys.executable, "-S", "-c", WRITER_SCRIPT, log],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    wait_until(lambda: log.stat().st_size > 2_000_000)
    for _ in range(10):
        trim_log(log, 1_000_000)
        numbers = [int(line) for line in log.read_bytes().lstrip(b"\0").split(b"\n")[1:-1]]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
    last_number = int(writer.communicate(b"\n")[0])
    trim_log(log, 1_000_000)
    content = log.read_bytes().lstrip(b"\0")
    assert 1_000_000 <= len(content) < 1_100_000
    assert content.endswith(b"%063d\n" % last_number)


@pytest.mark.parametrize("filesystem_type", ["btrfs", "xfs"])
@pytest.mark.parametrize("action_name", ["trim", "delete"])
def test_freed_space_is_measured(cleanup, mount_root, filesystem_type, action_name):
    mount_root(filesystem_type)
    logs = [cleanup.create_file(f"{days}.log", days, os.urandom(8 << 20)) for days in (30, 20, 10)]
    subprocess.run(["sync", "--file-system", cleanup.root], check=True)
    cleanup.spawn_holder(logs[2], "ab")
    warning_percent = mounts.get_usage(cleanup.root).percent
    toml = f"[[disk]]\npath = '{cleanup.root}'\nwarning = {warning_percent}\n"
    toml += cleanup.build_rule(trim=True)
    action = (
        TrimLog(logs[2], cleanup.root) if action_name == "trim" else FreeDiskSpace(cleanup.root)
    )
    entry = guard.execute_action(cleanup.create_context(toml), action, "test")
    assert entry.result is ActionStatus.DONE, entry.detail
    assert 7 << 20 < entry.data["freed_bytes"] < 9 << 20, entry.detail
    assert logs[1].exists()


def test_trim_fails_without_hole_punching_support(cleanup, mount_root):
    mount_root("ramfs")
    log = cleanup.create_file("app.log", 0, b"line\n" * 10_000)
    with pytest.raises(OSError, match="cannot punch holes"):
        trim_log(log, 1000)
    assert log.read_bytes() == b"line\n" * 10_000


def test_log_reader_resumes_at_cursor_after_trim(cleanup, mount_root):
    mount_root("tmpfs")
    log = cleanup.create_file("app.log", 0, b"")
    cursor = LogCursor(log.stat().st_ino)
    for trim_index in range(3):
        lines = b"".join(b"ERROR %d %d\n" % (trim_index, number) for number in range(9000))
        with open(log, "ab") as file:
            file.write(lines)
        text, cursor = read_log(log, cursor)
        assert text == lines
        trim_log(log, 10_000)


def test_log_reader_seeks_past_hole(cleanup):
    log = cleanup.create_file("app.log", 0, b"")
    with open(log, "r+b") as file:
        file.seek(1 << 40)
        file.write(b"ERROR after the hole\n")
    assert read_log(log, LogCursor(log.stat().st_ino))[0] == b"ERROR after the hole\n"
    log.unlink()
