"""Named kernel locks between threads and processes. The kernel releases a dead holder's locks.

Each lock is a byte of one file, so acquiring a lock needs no disk space.
"""

import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoops.host.polling import wait_until

if sys.platform == "win32":
    from autoops.host.windows import locks as native
else:
    from autoops.host.linux import locks as native


class LockManager:
    def __init__(self, file: Path) -> None:
        self.file = file

    @contextmanager
    def acquire(self, *names: str, timeout_s: float = 0.0) -> Iterator[bool]:
        """Yield whether all `names` were acquired in `timeout_s`, and hold them for the block."""
        descriptor = self._open()
        deadline = time.monotonic() + timeout_s
        try:
            # A fixed order prevents a deadlock between two callers.
            offsets = sorted({_get_lock_offset(name) for name in names})
            yield all(_acquire_byte(descriptor, offset, deadline) for offset in offsets)
        finally:
            os.close(descriptor)

    def is_locked(self, name: str) -> bool:
        try:
            descriptor = os.open(self.file, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return native.is_locked(descriptor, _get_lock_offset(name))
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return os.open(self.file, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:
            if not self.file.exists():
                raise
            return os.open(self.file, os.O_RDONLY)  # locks also work on a read-only filesystem


def _acquire_byte(descriptor: int, offset: int, deadline: float) -> bool:
    return wait_until(lambda: native.try_lock(descriptor, offset), deadline - time.monotonic())


def _get_lock_offset(name: str) -> int:
    return zlib.crc32(os.fsencode(name)) >> 1
