"""Identifies the storage that a path leads to, in a form that survives a reboot."""

import sys
from pathlib import Path, PurePosixPath

from autoops.host.types.mounts import Mount

if sys.platform == "win32":

    def get_filesystem_id(mount: Mount) -> str:
        return mount.device  # derived from the volume, not from the order of detection

else:
    from autoops.host.linux.filesystem_ids import get_filesystem_id


def get_storage_id(mount: Mount, path: Path) -> str:
    """Return the filesystem of `mount`, and the location of `path` within that filesystem.

    The result is equal for two mounts that show the same files at `path`, such as a directory and
    a bind mount of it onto itself, which a systemd sandbox creates.
    """
    location = PurePosixPath(mount.subtree, *path.relative_to(mount.path).parts)
    return f"{mount.type}:{get_filesystem_id(mount)}:{location}"
