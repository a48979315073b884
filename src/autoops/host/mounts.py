"""The mounted filesystems and their usage."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from autoops.host.types.mounts import FilesystemUsage, Mount
from autoops.host.types.trees import MAX_LINK_COUNT

if sys.platform == "win32":
    from autoops.host.windows import mounts as native
else:
    from autoops.host.linux import mounts as native

__all__ = [
    "FilesystemUsage",
    "Mount",
    "MountTable",
    "find_mount",
    "get_allocated_bytes",
    "get_mount_point",
    "get_usage",
    "list_mounts",
]


MountTable = native.MountTable
get_allocated_bytes = native.get_allocated_bytes
get_usage = native.get_usage
list_mounts = native.list_mounts


def get_mount_point(path: Path) -> Path:
    """Return the mount point of `path`, which need not exist."""
    return find_mount(path, list_mounts()).path


def find_mount(path: Path, mount_table: Sequence[Mount]) -> Mount:
    """Return the mount of `path`. Follow links, but access no mount that may hang."""
    mounts_by_path = {mount.path: mount for mount in mount_table}
    remaining_parts, current_path, link_count = list(reversed(path.absolute().parts)), Path(), 0
    mount = mount_table[0]
    while remaining_parts:
        current_path = Path(os.path.normpath(current_path / remaining_parts.pop()))
        mount = next(
            (
                mounts_by_path[ancestor]
                for ancestor in (current_path, *current_path.parents)
                if ancestor in mounts_by_path
            ),
            mount,
        )
        if current_path.drive and current_path.drive.lower() != mount.path.drive.lower():
            # A share without a letter, or a drive that is not ready.
            return Mount(
                Path(current_path.anchor),
                "",
                current_path.anchor,
                current_path.anchor,
                may_hang=True,
            )
        if (
            not mount.may_hang
            and link_count < MAX_LINK_COUNT
            and (target := native.read_link_target(current_path))
        ):
            remaining_parts += reversed(target.parts)
            current_path, link_count = current_path.parent, link_count + 1
    return mount
