"""Mounts from /proc/self/mountinfo, as proc_pid_mountinfo(5) describes it."""

import os
import re
import select
import sys
import time
from pathlib import Path
from typing import NamedTuple

from autoops.host.linux.kernel_files import KernelFile
from autoops.host.types.mounts import FilesystemUsage, Mount

assert sys.platform == "linux"

_MOUNTINFO = "/proc/self/mountinfo"
_PSEUDO_FILESYSTEM_TYPES = {
    *("binder", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts"),
    *("efivarfs", "fusectl", "mqueue", "nfsd", "nsfs", "proc", "pstore", "resctrl"),
    *("rpc_pipefs", "securityfs", "selinuxfs", "sysfs", "tracefs", "fuse.lxcfs"),
}
_NO_CAPACITY_TYPES = {
    *("autofs", "hugetlbfs", "ramfs", "fuse.gvfsd-fuse", "fuse.portal"),
    *_PSEUDO_FILESYSTEM_TYPES,
}
_IMAGE_TYPES = {
    *("cramfs", "erofs", "iso9660", "romfs", "squashfs", "udf"),
    *("fuse.snapfuse", "fuse.squashfuse"),
}
_OVERLAY_TYPES = {"aufs", "overlay", "fuse.fuse-overlayfs"}
_IN_MEMORY_TYPES = {"devtmpfs", "rootfs", "tmpfs"}
# The kernel answers statfs locally for these types. Any other type is assumed to need a server.
_LOCAL_TYPES = {
    *("btrfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "overlay", "vfat", "xfs", "zfs"),
    *("cgroup", "cgroup2", "proc", "ramfs", "squashfs", "sysfs"),
    *_IN_MEMORY_TYPES,
}
# A filesystem that turns itself read-only after an error sends no mount event.
_REFRESH_INTERVAL_S = 10.0


class _MountinfoLine(NamedTuple):
    id: str
    parent_id: str
    device: str
    root: str
    path: Path
    options: list[str]
    type: str
    source: str
    superblock_options: list[str]


class MountTable:
    """A cache of the mounts, for frequent callers."""

    def __init__(self) -> None:
        self._file = KernelFile(_MOUNTINFO)
        self._poller = select.poll()
        self._poller.register(self._file.descriptor, select.POLLPRI)
        self._text, self._refresh_at = b"", 0.0
        self._mounts: list[Mount] = []

    def get_mounts(self) -> list[Mount]:
        """Return the same list object until a mount changes."""
        if self._poller.poll(0) or time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_INTERVAL_S
            if (text := self._file.read()) != self._text:
                self._text, self._mounts = text, parse_mountinfo(text)
        return self._mounts

    def close(self) -> None:
        self._file.close()


def list_mounts() -> list[Mount]:
    """Return every reachable mount, including pseudo filesystems and bind mounts."""
    return parse_mountinfo(Path(_MOUNTINFO).read_bytes())


def parse_mountinfo(mountinfo: bytes) -> list[Mount]:
    lines = {line.id: line for line in map(_parse_line, mountinfo.rstrip(b"\n").split(b"\n"))}
    occupied_points = {
        (line.parent_id, line.path) for line in lines.values() if line.parent_id != line.id
    }

    def list_ancestry(line: _MountinfoLine) -> list[_MountinfoLine]:
        chain = [line]
        while (parent := lines.get(chain[-1].parent_id)) and parent not in chain:
            chain.append(parent)
        return chain

    visible_mounts = []
    for line in lines.values():
        chain = list_ancestry(line)
        is_shadowed = any(
            (ancestor.parent_id, parent_path) in occupied_points
            for ancestor in chain
            for parent_path in ancestor.path.parents
        )
        if not is_shadowed and (line.id, line.path) not in occupied_points:
            visible_mounts.append(
                _build_mount(line, any(ancestor.type not in _LOCAL_TYPES for ancestor in chain))
            )
    return visible_mounts


def get_usage(path: Path) -> FilesystemUsage:
    """Return the usage of the filesystem of `path`, as df counts it. Blocks if the mount hangs."""
    statvfs = os.statvfs(path)
    used_bytes = max(0, statvfs.f_blocks - statvfs.f_bfree) * statvfs.f_frsize
    free_bytes = max(0, statvfs.f_bavail) * statvfs.f_frsize
    # Filesystems without an inode limit report no inodes, or more free ones than the total.
    if not 0 <= statvfs.f_ffree <= statvfs.f_files:
        return FilesystemUsage(used_bytes, free_bytes)
    return FilesystemUsage(
        used_bytes, free_bytes, statvfs.f_files - statvfs.f_ffree, statvfs.f_ffree
    )


def get_allocated_bytes(file_stat: os.stat_result) -> int:
    """Return the disk space that a file uses, which for a sparse file is less than its size."""
    return file_stat.st_blocks * 512


def read_link_target(path: Path) -> Path | None:
    return path.readlink() if os.path.islink(path) else None


def _parse_line(raw_line: bytes) -> _MountinfoLine:
    # The source may be empty, so consecutive spaces must not be merged.
    fields = [os.fsdecode(_unescape_field(field)) for field in raw_line.split(b" ")]
    mount_id, parent_id, device, root, path, options = fields[:6]
    filesystem_type, source, superblock = fields[fields.index("-", 6) + 1 :][:3]
    flags, super_flags = options.split(","), superblock.split(",")
    return _MountinfoLine(
        mount_id, parent_id, device, root, Path(path), flags, filesystem_type, source, super_flags
    )


def _unescape_field(field: bytes) -> bytes:
    if b"\\" not in field:
        return field
    return re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), field)


def _build_mount(line: _MountinfoLine, may_hang: bool) -> Mount:
    # Newer kernels leave a failed ext4 `rw`, and add `emergency_ro`.
    is_filesystem_read_only = (
        "ro" in line.superblock_options or "emergency_ro" in line.superblock_options
    )
    # A container's overlay duplicates the underlying filesystem, unless autoops runs in it.
    is_container_overlay = line.type in _OVERLAY_TYPES and line.path != Path("/")
    return Mount(
        path=line.path,
        type=line.type,
        source=line.source,
        device=line.device,
        read_only=is_filesystem_read_only or "ro" in line.options,
        filesystem_read_only=is_filesystem_read_only,
        has_failed=is_filesystem_read_only and "ro" not in line.options,
        is_filesystem_root=line.root == "/",
        has_capacity=not (
            is_container_overlay or line.type in _NO_CAPACITY_TYPES or line.type in _IMAGE_TYPES
        ),
        is_pseudo_filesystem=line.type in _PSEUDO_FILESYSTEM_TYPES or line.type == "devtmpfs",
        is_automount=line.type == "autofs",
        in_memory=line.type in _IN_MEMORY_TYPES,
        may_hang=may_hang,
        subtree=line.root.removesuffix("//deleted"),
    )
