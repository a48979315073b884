"""Extended attributes for files under test."""

import errno
import os
import struct

import pytest

ACL_XATTR_NAME = "system.posix_acl_access"
_UNDEFINED_ID = 0xFFFF_FFFF
# Version 2; then the owner has rw, user 4321 r, the group nothing, the mask r and others nothing.
_ACL_ENTRIES = (
    (1, 6, _UNDEFINED_ID),
    (2, 4, 4321),
    (4, 0, _UNDEFINED_ID),
    (16, 4, _UNDEFINED_ID),
    (32, 0, _UNDEFINED_ID),
)
SINGLE_READER_ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHI", *entry) for entry in _ACL_ENTRIES
)
"""An ACL that makes the file's mode 640, although the group has no read permission."""
NET_RAW_CAPABILITY = struct.pack("<5I", 0x0200_0001, 1 << 13, 0, 0, 0)
"""`security.capability`, as `ping` has it."""


def set_xattr(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EPERM, errno.EINVAL):
            raise
        pytest.skip(f"{name} cannot be set here")


def get_xattrs(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}
