"""tmpfs, through mount(8)."""

import os
import sys
from pathlib import Path

from autoops.errors import HostError
from autoops.host import commands

assert sys.platform == "linux"


def mount(directory: Path, size_bytes: int, inode_count: int) -> bool:
    """Mount a tmpfs. Return False if this user or container is not permitted to."""
    if os.geteuid():
        return False
    options = f"size={size_bytes},nr_inodes={inode_count},mode=0700,nosuid,nodev,noexec"
    try:
        result = commands.run(
            ["mount", "-t", "tmpfs", "-o", options, "autoops-drill", directory], timeout_s=10
        )
    except HostError:
        return False
    return result.exit_code == 0


def unmount(directory: Path) -> None:
    if os.path.ismount(directory):
        # Unmount lazily, because a check may be reading the directory.
        result = commands.run(["umount", "--lazy", directory], timeout_s=10)
        result.require_success(f"cannot unmount {directory}")
