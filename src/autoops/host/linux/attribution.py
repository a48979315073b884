"""Finds the systemd unit of a process from its cgroup."""

import os
import sys
from contextlib import suppress

from autoops.host.linux import process_tree, procfs

assert sys.platform == "linux"

_SCAN_TIMEOUT_S = 1.0


def get_unit(pid: int) -> str | None:
    """Return the innermost service unit that contains `pid`, such as `nginx.service`."""
    names = reversed(process_tree.get_cgroup(pid).split("/"))
    return next((name for name in names if name.endswith(".service")), None)


def find_writer_units(path: str) -> set[str]:
    """Return the units that have `path` open for writing. This scans every process."""
    real_path, units = os.path.realpath(path), set()
    for pid, descriptor, target in procfs.list_descriptors(_SCAN_TIMEOUT_S):
        if target == real_path:
            with suppress(OSError):
                flags, _ = procfs.read_fdinfo(pid, descriptor)
                if flags & os.O_ACCMODE and (unit := get_unit(pid)):
                    units.add(unit)
    return units
