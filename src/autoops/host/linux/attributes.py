"""Extended attributes through listxattr(2) and related calls."""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from autoops.host.types.trees import ExtendedAttributes

assert sys.platform == "linux"

_MAX_TOTAL_BYTES = 1_000_000
ACL = "system.posix_acl_access"


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def read(source: HasFileno | Path) -> ExtendedAttributes:
    target = source if isinstance(source, Path) else source.fileno()
    attributes, total_bytes = [], 0
    try:
        for name in sorted(os.listxattr(target)):
            with suppress(PermissionError):  # the directory is searchable but not readable
                attributes.append((name, value := os.getxattr(target, name)))
                if (total_bytes := total_bytes + len(value)) > _MAX_TOTAL_BYTES:
                    raise OSError(errno.E2BIG, "Extended attributes exceed 1 MB")
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    return tuple(attributes)


def write(target: HasFileno, attributes: ExtendedAttributes, mode: int) -> int:
    # Set the ACL last: it changes the mode, which may forbid the owner to set other attributes.
    for name, value in sorted(attributes, key=lambda attribute: attribute[0] == ACL):
        try:
            os.setxattr(target.fileno(), name, value)
        except OSError:
            if name == ACL:  # the group bits were the ACL's mask, not the group's permissions
                mode &= ~stat.S_IRWXG
    return mode
