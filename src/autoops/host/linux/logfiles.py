"""Opens log files. On Linux, an open file does not block rotation."""

import os
import sys

assert sys.platform == "linux"


def open_shared(path: str, flags: int) -> int:
    # Opening a FIFO would otherwise wait for a writer.
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def find_data_offset(descriptor: int, offset: int) -> int:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError:  # no data follows, or the filesystem does not report holes
        return offset
