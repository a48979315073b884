"""Opens a file that another program is writing, without blocking that program."""

import sys
from io import FileIO

if sys.platform == "win32":
    from autoops.host.windows import logfiles as native
else:
    from autoops.host.linux import logfiles as native


def open_log(path: str) -> FileIO:
    """Open `path` for reading without blocking.

    The writer can still rename, truncate or delete the file.
    """
    return FileIO(path, opener=native.open_shared)


def find_data_offset(file: FileIO, offset: int) -> int:
    """Return the end of the hole that contains `offset`, or `offset` if no hole is known there."""
    return native.find_data_offset(file.fileno(), offset)
