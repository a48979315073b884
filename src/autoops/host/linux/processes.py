"""The per-process data from /proc that psutil does not provide in a usable form."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from autoops.host.linux import procfs
from autoops.host.linux.mounts import get_allocated_bytes
from autoops.host.types.mounts import Mount, OpenFile

assert sys.platform == "linux"


def list_open_files(
    mount: Mount | None,
    *,
    deleted_only: bool = False,
    timeout_s: float = 10.0,
    pids: Iterable[int] | None = None,
) -> Iterator[OpenFile]:
    """Yield each descriptor of a regular file on the filesystem of `mount`, or on any for None.

    No other filesystem is accessed, so a hung one cannot block the scan. Filesystems are identified
    by mount id, since each btrfs subvolume has its own `st_dev`.
    """
    # Start with our own mounts: a process in a container may hold a file from a mount that it
    # cannot see.
    devices = _read_devices_by_mount_id(os.getpid())
    for pid, descriptor, target in procfs.list_descriptors(timeout_s, pids):
        if not target.startswith("/") or (deleted_only and not target.endswith(" (deleted)")):
            continue
        with suppress(OSError):
            flags, mount_id = procfs.read_fdinfo(pid, descriptor)
            if mount_id not in devices:  # the process may have mounts of its own
                devices |= {mount_id: ""} | _read_devices_by_mount_id(pid)
            if mount and devices[mount_id] != mount.device:
                continue
            file_stat = os.stat(f"/proc/{pid}/fd/{descriptor}")
            is_deleted = file_stat.st_nlink == 0
            if stat.S_ISREG(file_stat.st_mode) and (is_deleted or not deleted_only):
                yield OpenFile(
                    path=target.removesuffix(" (deleted)") if is_deleted else target,
                    size_bytes=get_allocated_bytes(file_stat),
                    pid=pid,
                    process_name=os.fsdecode(procfs.read_file(pid, "comm").rstrip(b"\n")),
                    inode=file_stat.st_ino,
                    is_deleted=is_deleted,
                    is_writing=bool(flags & os.O_ACCMODE),
                    device=file_stat.st_dev,
                )


def get_command_line(pid: int) -> list[str]:
    """Return the arguments of `pid`, or [] if they cannot be read.

    A program that sets its own title, as nginx does, leaves one string with spaces and NUL padding.
    psutil does not split that string, and returns the padding as empty arguments.
    """
    with suppress(OSError):
        arguments = os.fsdecode(procfs.read_file(pid, "cmdline")).rstrip("\0").split("\0")
        return arguments if len(arguments) > 1 else arguments[0].split()
    return []


def get_swapped_bytes(pid: int) -> int:
    fields = procfs.read_file(pid, "status").partition(b"\nVmSwap:")[2].split(None, 1)
    return int(fields[0]) * 1024 if fields else 0


def _read_devices_by_mount_id(pid: int) -> dict[bytes, str]:
    lines = procfs.read_file(pid, "mountinfo").split(b"\n")
    rows = (line.split(b" ", 3) for line in lines if line)
    return {row[0]: row[2].decode() for row in rows}
