"""Identifies a filesystem by a value that survives a reboot, unlike its device number or name."""

import fcntl
import os
import sys
from pathlib import Path

from autoops.host.types.mounts import Mount

assert sys.platform == "linux"

# These derive `f_fsid` from their UUID. Most others, XFS included, use the device number.
_STABLE_FSID_TYPES = {"btrfs", "ext2", "ext3", "ext4", "tmpfs"}
_XFS_IOC_FSGEOMETRY_V1, _XFS_GEOMETRY_BYTES, _XFS_UUID = 0x80705864, 112, slice(64, 80)


def get_filesystem_id(mount: Mount) -> str:
    """Return an empty string if the filesystem cannot be queried."""
    try:
        if mount.type in _STABLE_FSID_TYPES:
            return f"{os.statvfs(mount.path).f_fsid:x}"
        if mount.type == "xfs":
            return _read_xfs_uuid(mount.path).hex()
        if mount.source.startswith("/dev/"):
            return f"{os.statvfs(mount.path).f_blocks} blocks"
    except OSError:
        return ""
    return mount.source  # a network share, a ZFS dataset or an overlay


def _read_xfs_uuid(path: Path) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        geometry = fcntl.ioctl(descriptor, _XFS_IOC_FSGEOMETRY_V1, bytes(_XFS_GEOMETRY_BYTES))
    finally:
        os.close(descriptor)
    return geometry[_XFS_UUID]
