"""Tests the Windows implementation of trees, protected paths, open files and drives."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from autoops.host import mounts, processes, truncation
from autoops.host.in_use import OpenFileDetector
from autoops.host.logfiles import open_log
from autoops.host.protected import get_cleanup_exemption_reason, get_protection_reason
from autoops.host.trees import FileType, open_root, resolve_trusted_path, walk
from tests.support.instance import build_checks_config
from tests.support.platforms import (
    IS_WINDOWS,
    IS_WINE,
    NON_UNICODE_NAME,
    requires_native_windows,
    requires_windows,
)

if IS_WINDOWS:
    import _winapi

    import win32api
    import win32file

    from autoops.host.windows import acls

pytestmark = requires_windows

NEEDS_JUNCTIONS = requires_native_windows("Wine makes no junctions")
NEEDS_ACLS = requires_native_windows("Wine keeps no access lists")


def raise_error(error):
    raise error


def create_junction(link, target):
    _winapi.CreateJunction(str(target), str(link))
    return link


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "Tree").mkdir()
    with open_root(resolve_trusted_path(tmp_path / "Tree")) as root:
        yield root


def create_file(directory, name, data=b"x"):
    with directory.create(name) as file:
        file.write(data)
    return Path(directory.join_path(name))


def test_walk_and_remove_support_long_paths(directory):
    subdirectory = directory.open_directory()
    for _ in range(10):
        with subdirectory as parent:
            parent.create_directory("d" * 100)
            subdirectory = parent.open_directory("d" * 100)
    with subdirectory:
        create_file(subdirectory, "leaf")
        if not IS_WINE:  # Wine cannot get such a long path from a handle
            assert resolve_trusted_path(Path(subdirectory.path)) == Path(subdirectory.path)
    for entry in walk(
        directory, on_error=raise_error, on_leave=lambda parent, name: parent.remove_directory(name)
    ):
        if entry.file_stat.kind is FileType.FILE:
            entry.directory.unlink(entry.name)
    assert not os.listdir(directory.path)


def test_iter_entries_large_directory_returns_all_names(directory):
    names = {f"{number:0200}" for number in range(100)}
    for name in names:
        create_file(directory, name)
    assert {name for name, _ in directory.iter_entries()} == names


@pytest.mark.parametrize("name", ["..\\x", "C:\\Windows", "file:stream", "C:"])
def test_create_rejects_path_or_stream_name(directory, name):
    with pytest.raises(OSError, match="one entry"):
        directory.create(name)


def test_resolve_returns_canonical_path(directory):
    long_path = Path(directory.path, "A Long Name")
    long_path.mkdir()
    for path_variant in (
        str(long_path).lower(),
        win32api.GetShortPathName(str(long_path)),
        f"\\\\?\\{long_path}",
    ):
        assert str(resolve_trusted_path(Path(path_variant, "absent"))) == f"{long_path}\\absent"


def test_read_only_file_can_be_replaced_and_deleted(directory):
    create_file(directory, "a").chmod(0o444)
    with directory.open_replacement("a", directory.stat("a").mode) as file:
        file.write(b"new")
    assert (directory.stat("a").size, directory.stat("a").mode & 0o200) == (3, 0)
    assert OpenFileDetector(remote=False).delete_if_unused(directory, "a", directory.stat("a"))
    assert not os.listdir(directory.path)


@pytest.mark.parametrize("variable", ["WINDIR", "PROGRAMFILES"])
def test_system_directory_aliases_are_protected(variable):
    real_path = os.environ[variable]
    short_path = win32api.GetShortPathName(real_path)
    for path in (
        real_path,
        real_path.upper(),
        short_path,
        f"{real_path}.",
        f"\\\\?\\{real_path}",
        f"{short_path}\\Temp\\x",
    ):
        assert "system directory" in get_protection_reason(Path(path)), path


def test_protected_paths_differ_from_cleanup_exempt_paths(tmp_path):
    data = Path(os.environ["PROGRAMDATA"])
    assert all(map(get_protection_reason, (Path(data.anchor), data, Path.home())))
    for path in (data / "ssh", tmp_path / "$RECYCLE.BIN", tmp_path / ".SSH"):
        assert (bool(get_protection_reason(path)), bool(get_cleanup_exemption_reason(path))) == (
            False,
            True,
        )
    assert not get_cleanup_exemption_reason(data / "shop/logs")
    assert not get_cleanup_exemption_reason(tmp_path)


def test_running_executable_is_in_use(directory, instance):
    program = shutil.copy(os.environ["COMSPEC"], directory.join_path("busy.exe"))
    shell = instance.spawn_process(
        [program, "/k", "echo up"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert shell.stdout.readline()
    detector, file_stat = OpenFileDetector(remote=False), directory.stat("busy.exe")
    assert detector.is_file_in_use(directory, "busy.exe", file_stat)
    assert not detector.delete_if_unused(directory, "busy.exe", file_stat)


def test_process_working_directory_is_in_use(tmp_path, instance):
    (tmp_path / "idle").mkdir()
    (tmp_path / "busy").mkdir()
    command = [sys.executable, "-c", "print(flush=True); input()"]
    worker = instance.spawn_process(
        command, cwd=tmp_path / "busy", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert worker.stdout.readline()
    assert OpenFileDetector(remote=False).is_directory_in_use(str(tmp_path / "busy"))
    assert not OpenFileDetector(remote=False).is_directory_in_use(str(tmp_path / "idle"))


def test_is_being_written_distinguishes_writer_from_reader(directory):
    path = create_file(directory, "app.log", bytes(10_000))
    file, _ = directory.open("app.log")
    with file, path.open("rb"):
        assert not truncation.is_being_written(file, "app.log")
        with path.open("ab"):
            assert truncation.is_being_written(file, "app.log")
            open_files = processes.list_open_files(
                mounts.find_mount(path, mounts.list_mounts()), timeout_s=120
            )
            assert [open_file.pid for open_file in open_files if open_file.path == str(path)] == [
                os.getpid()
            ]


def test_open_log_allows_rotation(directory):
    path = create_file(directory, "app.log", b"line")
    with open_log(str(path)) as log:
        path.rename(path.with_suffix(".1"))
        assert log.read() == b"line"


def test_backup_saves_open_file_and_reports_locked_file(directory, instance, tmp_path):
    (tmp_path / "backups").mkdir()
    job = f"name = 'site'\nsources = ['{directory.path}']\ndestination = '{tmp_path / 'backups'}'"
    instance.write_config(f"{build_checks_config()}[[backup]]\n{job}")
    locked_path = create_file(directory, "mail.pst")
    lock = win32file.CreateFile(
        str(locked_path), win32file.GENERIC_WRITE, 0, None, win32file.OPEN_EXISTING, 0, None
    )
    with create_file(directory, "app.log").open("ab"):
        result = instance.run_cli("backup", exit_code=None)
    lock.Close()
    assert f"{locked_path}: Another program has it locked" in result.stdout
    instance.run_cli("restore", "site", "--to", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").rglob("*") if path.is_file()] == ["app.log"]


def test_missing_drive_maps_to_own_mount_point():
    mount_points = {mount.path for mount in mounts.list_mounts()}
    missing_drive = next(
        Path(f"{letter}:/") for letter in "QRTUV" if Path(f"{letter}:/") not in mount_points
    )
    assert mounts.get_mount_point(missing_drive / "backups") == missing_drive
    with pytest.raises(OSError, match=missing_drive.drive):
        mounts.get_usage(missing_drive)


@NEEDS_JUNCTIONS
def test_walk_lists_junction_without_following(directory, tmp_path):
    (tmp_path / "outside").mkdir()
    (outside_file := tmp_path / "outside/original").touch()
    link = create_junction(directory.join_path("link"), outside_file.parent)
    assert [(f.path, f.file_stat.kind) for f in walk(directory, on_error=raise_error)] == [
        ("link", FileType.LINK)
    ]
    with pytest.raises(NotADirectoryError):
        open_root(Path(link))
    assert resolve_trusted_path(Path(link, "original")) == outside_file.resolve()
    assert Path(directory.read_link("link")) == outside_file.parent
    directory.unlink("link")
    assert outside_file.exists()


@NEEDS_JUNCTIONS
def test_system_directory_is_protected_through_junction(tmp_path):
    link = create_junction(tmp_path / "link", os.environ["WINDIR"])
    try:
        assert "system directory" in get_protection_reason(link / "Temp")
    finally:
        link.rmdir()


@requires_native_windows("Wine has no such names")
@pytest.mark.parametrize("name", ["nul", "dot.", "space ", NON_UNICODE_NAME])
def test_reserved_win32_names_are_preserved(directory, name):
    create_file(directory, name)
    assert [entry_name for entry_name, _ in directory.iter_entries()] == [name]
    directory.unlink(name)


@NEEDS_ACLS
def test_open_replacement_preserves_acl(directory):
    guests_sid = "S-1-5-32-546"
    acls.set_protected_dacl(
        path := create_file(directory, "key"), acls.build_private_sddl(f"(A;;FR;;;{guests_sid})")
    )
    assert directory.stat("key").mode == 0o600
    with directory.open_replacement("key", 0o600):
        pass
    assert guests_sid in acls.FileSecurity.from_path(path).list_granted_sids(0x1)


@NEEDS_ACLS
def test_open_replacement_mode_600_sets_private_acl(directory):
    acls.set_protected_dacl(Path(directory.path), acls.build_private_sddl("(A;OICI;FR;;;BU)"))
    for name, mode in (("key", 0o600), ("page", 0o644)):
        with directory.open_replacement(name, mode):
            pass
        reader = acls.FileSecurity.from_path(Path(directory.join_path(name))).find_untrusted_sid(
            0x1
        )
        assert (directory.stat(name).mode, bool(reader)) == (mode, name == "page")


@requires_native_windows("Wine has no sparse files")
def test_trim_to_tail_frees_space_and_preserves_tail(directory):
    with create_file(directory, "app.log", b"line\n" * 1_000_000).open("ab", buffering=0) as writer:
        file, _ = directory.open("app.log", write=True)
        with file:
            truncation.trim_to_tail(file, "app.log", 100_000)
            assert truncation.get_allocated_bytes(file) < 500_000
        writer.write(b"last\n")
    assert Path(writer.name).read_bytes().endswith(b"line\n" * 20_000 + b"last\n")


def test_read_preserves_mtime_and_ctime(directory):
    Path(directory.path, "a").write_text("text")
    stat_before = directory.stat("a")
    time.sleep(0.05)  # exceed the resolution of file times
    with directory.open("a")[0] as file:
        assert file.read() == b"text"
    stat_after = directory.stat("a")
    assert (stat_after.mtime_ns, stat_after.ctime_ns) == (
        stat_before.mtime_ns,
        stat_before.ctime_ns,
    )
