"""Files in /proc and /sys that are read on every check run."""

import os
import sys
from pathlib import Path

assert sys.platform == "linux"


class KernelFile:
    """A file that stays open, since opening costs more than reading."""

    def __init__(self, path: str | Path) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115 - `close` ends it
        self.descriptor = self._file.fileno()

    def read(self) -> bytes:
        """Return the whole content. The kernel returns a table about one page at a time."""
        content = bytearray()
        while chunk := os.pread(self.descriptor, 16384, len(content)):
            content += chunk
        return bytes(content)

    def read_head(self, size: int = 4096) -> bytes:
        """Return the first `size` bytes, with one system call."""
        return os.pread(self.descriptor, size, 0)

    def close(self) -> None:
        self._file.close()
