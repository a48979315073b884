"""Helpers that create, compare and corrupt the file trees of the backup tests."""

import json
import os
import shutil
import stat
from pathlib import Path

from tests.support.platforms import IS_ROOT, IS_WINDOWS, IS_WINE


def create_edge_case_files(root):
    """Create every kind of entry and metadata that a backup must preserve."""
    (root / "empty").mkdir(mode=0o750)
    (root / "nothing").touch()
    (root / "large").write_bytes(os.urandom(1000) * 3500)
    linux_only_names = ("caf\udce9", "line\nbreak", "back\\slash", "-r[f]*")
    for name in ("日本語 ファイル", *(["-r[f]"] if IS_WINDOWS else linux_only_names)):
        (root / name).write_text("odd")
    long_path = _to_extended_length_path(root) / ("d" * 200) / ("e" * 200)
    long_path.mkdir(parents=True)
    (long_path / ("f" * 255)).write_text("long")
    if not IS_WINE:  # Wine creates no symbolic links
        (root / "relative").symlink_to("a")
        (root / "dangling").symlink_to(os.path.normpath("/nowhere/" + "x" * 150))
    os.link(root / "a", root / "sub" / "twin")
    if IS_ROOT:
        os.chown(root / "large", 3_000_000, 1234)
    (root / "large").chmod(0o4711)
    os.utime(root / "nothing", ns=(0, 1_234_567_890_123_456_789))
    (root / "sub/b" if IS_WINDOWS else root / "sub").chmod(0o555)


def snapshot_tree(root):
    snapshot, root = {}, _to_extended_length_path(root)
    for path in (root, *root.rglob("*")):
        file_stat = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        link_count = file_stat.st_nlink if stat.S_ISREG(file_stat.st_mode) else None
        stat_fields = (
            file_stat.st_mode,
            file_stat.st_uid,
            file_stat.st_gid,
            file_stat.st_mtime_ns,
            link_count,
            hash(content),
        )
        snapshot[path.relative_to(root)] = stat_fields
    return snapshot


def corrupt_one_byte(path):
    stat_before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat_before.st_atime_ns, stat_before.st_mtime_ns))


def _to_extended_length_path(path):
    return Path(f"\\\\?\\{path}") if IS_WINDOWS else path


def write_documents(directory, file_count, prefix="report"):
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(file_count):
        (directory / f"{prefix}{index}.txt").write_text(f"{prefix} {index}: all is well\n" * 50)


def read_files(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def strip_assessments(job):
    """Reduce the version descriptions to those of release 0.1.0, and delete the job state."""
    for path in job.destination.glob("*.json"):
        description = json.loads(path.read_text())
        for key in ("is_assessed", "doubt", "baseline", "links", "metadata_directory"):
            del description[key]
        path.write_text(json.dumps(description))
    job.instance.delete_state()


def clear_directory(directory):
    for path in directory.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
