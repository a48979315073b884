"""Directory events from ReadDirectoryChangesW, collected at one completion port."""

import ctypes
import itertools
import os
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from autoops.host.windows import api

assert sys.platform == "win32"

# FILE_NOTIFY_CHANGE_*: names, attributes, size, last write, creation and security.
_NOTIFY_FILTER = 0x15F
_LIST_DIRECTORY = 0x1
_OVERLAPPED = 0x4000_0000
_ERROR_NOTIFY_ENUM_DIR = 1022
_INFINITE = 0xFFFF_FFFF
_CLOSE_KEY = 0  # no watch has this key
_BUFFER_BYTES = 16_384
_RECORD = struct.Struct("III")  # FILE_NOTIFY_INFORMATION: next offset, action, length of the name
_BATCH_INTERVAL_S = 0.01  # the delay after a batch, so that a busy writer cannot cause a busy loop

_create_completion_port = api.bind_function(
    "kernel32", "CreateIoCompletionPort", HANDLE, HANDLE, HANDLE, ctypes.c_size_t, DWORD
)
_get_completion_status = api.bind_function(
    "kernel32", "GetQueuedCompletionStatus", BOOL, HANDLE, LPVOID, LPVOID, LPVOID, DWORD
)
_post_completion_status = api.bind_function(
    "kernel32", "PostQueuedCompletionStatus", BOOL, HANDLE, DWORD, ctypes.c_size_t, LPVOID
)
_read_changes = api.bind_function(
    *("kernel32", "ReadDirectoryChangesW", BOOL),
    *(HANDLE, LPVOID, DWORD, BOOL, DWORD, LPVOID, LPVOID, LPVOID),
)
_cancel_io = api.bind_function("kernel32", "CancelIoEx", BOOL, HANDLE, LPVOID)


class _Watch:
    """One watch. The kernel writes to its buffer, so keep it until the request completes."""

    def __init__(self, directory: str, recursive: bool, inode: int) -> None:
        self.directory, self.recursive, self.inode = directory, recursive, inode
        self.handle = api.open_path(directory, _LIST_DIRECTORY, _OVERLAPPED)
        self.is_cancelled = False
        self._buffer = (DWORD * (_BUFFER_BYTES // 4))()
        self._request = api.Overlapped()

    def request_changes(self) -> bool:
        request = ctypes.byref(self._request)
        arguments = (self.handle, self._buffer, _BUFFER_BYTES, self.recursive)
        return bool(_read_changes(*arguments, _NOTIFY_FILTER, None, request, None))

    def cancel(self) -> None:
        self.is_cancelled = True
        _cancel_io(self.handle, None)

    def iter_changed_paths(self) -> Iterator[str]:
        data, offset = bytes(self._buffer), 0
        while True:
            next_offset, _, length = _RECORD.unpack_from(data, offset)
            name = data[offset + _RECORD.size :][:length].decode("utf-16-le", "surrogatepass")
            yield os.path.join(self.directory, name)
            if not next_offset:
                return
            offset += next_offset


class DirectoryWatcher:
    """Calls `on_change`, from its own thread, with the paths that changed.

    The argument is None if events were lost, so that any path may have changed. The constructor
    raises `OSError` if no completion port is available.
    """

    def __init__(self, on_change: Callable[[set[str] | None], None]) -> None:
        self._on_change = on_change
        self._port = api.check_result(_create_completion_port(-1, None, 0, 1))
        self._keys = itertools.count(_CLOSE_KEY + 1)
        self._pending_watches: dict[int, _Watch] = {}
        self._active_watches: dict[tuple[str, bool], _Watch] = {}
        self._lock = threading.Lock()
        self._thread = threading.Thread(
            target=self._read_events, name="directory-events", daemon=True
        )
        self._thread.start()

    def watch(self, directory: str, *, root: str | None = None) -> bool:
        """Watch the entries of `directory`. Return False if that fails, so the caller must poll.

        With `root`, that whole tree is watched through one handle: a handle on each directory would
        prevent users from renaming its ancestors.
        """
        directory, recursive = root or directory, root is not None
        try:
            inode = os.stat(api.to_extended_path(directory)).st_ino
            with self._lock:
                existing_watch = self._active_watches.get((directory, recursive))
                if existing_watch and existing_watch.inode != inode:  # the directory was replaced
                    self._active_watches.pop((directory, recursive)).cancel()
                elif existing_watch:
                    return True
                return self._add_watch(_Watch(directory, recursive, inode))
        except OSError:
            return False

    def close(self) -> None:
        with self._lock:
            for watch in self._pending_watches.values():
                watch.cancel()
        _post_completion_status(self._port, 0, _CLOSE_KEY, None)
        self._thread.join()
        api.close_handle(self._port)

    def _add_watch(self, watch: _Watch) -> bool:
        key = next(self._keys)
        if not (
            _create_completion_port(watch.handle, self._port, key, 0) and watch.request_changes()
        ):
            api.close_handle(watch.handle)
            return False
        self._pending_watches[key] = self._active_watches[watch.directory, watch.recursive] = watch
        return True

    def _read_events(self) -> None:
        size, key, request = DWORD(), ctypes.c_size_t(), LPVOID()
        output_pointers = [ctypes.byref(part) for part in (size, key, request)]
        is_closing = False
        while not is_closing or self._pending_watches:
            succeeded = _get_completion_status(self._port, *output_pointers, _INFINITE)
            is_valid = bool(succeeded) or ctypes.get_last_error() == _ERROR_NOTIFY_ENUM_DIR
            if not request:
                is_closing = True
                continue
            with self._lock:
                changed_paths = self._handle_completion(key.value, size.value, is_valid)
            if changed_paths is None or changed_paths:
                self._on_change(changed_paths)
                time.sleep(_BATCH_INTERVAL_S)

    def _handle_completion(self, key: int, size: int, is_valid: bool) -> set[str] | None:
        watch = self._pending_watches[key]
        if watch.is_cancelled:
            api.close_handle(self._pending_watches.pop(key).handle)
            return set()
        changed_paths = (
            set(watch.iter_changed_paths()) if size else None
        )  # a size of 0 means that the buffer overflowed
        if is_valid and watch.request_changes():
            return changed_paths
        # The drive is gone, or the directory was deleted, which completes when the handle closes.
        api.close_handle(self._pending_watches.pop(key).handle)
        del self._active_watches[watch.directory, watch.recursive]
        return {watch.directory, *(changed_paths or ())}
