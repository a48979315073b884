"""On Windows the copy runs with the caller's rights, and new files inherit the directory's ACL."""

import sys
from pathlib import Path
from typing import BinaryIO

from autoops.host.types.trees import FileStat
from autoops.host.windows.trees import DirectoryHandle

assert sys.platform == "win32"


def is_write_locked(file: BinaryIO) -> bool:
    """Test the lock by reading its range.

    Windows locks are mandatory, even past the end of file.
    """
    try:
        file.seek(0x4000_0002)  # SHARED_FIRST in SQLite's os.h
        file.read(1)
    except PermissionError:
        return True
    finally:
        file.seek(0)
    return False


def confine_process(directory: DirectoryHandle, database_stat: FileStat) -> Path:
    del database_stat
    return Path(directory.path)
