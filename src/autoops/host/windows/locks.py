"""Byte-range locks, which belong to a handle.

Windows can test a byte only by locking it, and `is_locked` must not make `try_lock` fail. So each
lock is two bytes: `try_lock` competes for the first, and `is_locked` tests the second.
"""

import ctypes
import msvcrt
import sys
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from autoops.host.windows import api

assert sys.platform == "win32"

_FAIL_IMMEDIATELY, _EXCLUSIVE = 0x1, 0x2
_ERROR_LOCK_VIOLATION = 33

_lock_file = api.bind_function(
    "kernel32", "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID
)


def try_lock(descriptor: int, offset: int) -> bool:
    if not _lock_byte(descriptor, 2 * offset, _EXCLUSIVE | _FAIL_IMMEDIATELY):
        return False
    # Can block only until an `is_locked` test ends.
    return _lock_byte(descriptor, 2 * offset + 1, _EXCLUSIVE)


def is_locked(descriptor: int, offset: int) -> bool:
    """Test the lock. The shared lock that the test takes lasts until `descriptor` is closed."""
    return not _lock_byte(descriptor, 2 * offset + 1, _FAIL_IMMEDIATELY)


def _lock_byte(descriptor: int, offset: int, flags: int) -> bool:
    overlapped = api.Overlapped(offset=offset)
    if _lock_file(msvcrt.get_osfhandle(descriptor), flags, 0, 1, 0, ctypes.byref(overlapped)):
        return True
    if (code := ctypes.get_last_error()) != _ERROR_LOCK_VIOLATION:
        raise api.create_os_error(code)
    return False
