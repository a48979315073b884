"""Opens log files with FILE_SHARE_DELETE. Python's `open` omits it, so a writer's rename fails."""

import msvcrt
import sys

from autoops.host.windows import api

assert sys.platform == "win32"

_GENERIC_READ = 0x8000_0000


def open_shared(path: str, flags: int) -> int:
    return msvcrt.open_osfhandle(api.open_path(path, _GENERIC_READ), flags)


def find_data_offset(descriptor: int, offset: int) -> int:
    """Return `offset`: holes are not detected, so the caller reads through them."""
    del descriptor
    return offset
