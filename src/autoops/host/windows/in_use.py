"""Detects open files with an exclusive open, which fails if another process has the file open."""

import sys

from autoops.host.types.trees import FileStat
from autoops.host.windows import api, handles
from autoops.host.windows.trees import DirectoryHandle

assert sys.platform == "win32"


class OpenFileDetector:
    def __init__(self, *, remote: bool) -> None:
        """Ignore `remote`: a file server enforces share modes for all of its clients."""
        del remote

    def is_file_in_use(
        self, directory: DirectoryHandle, name: str, expected_stat: FileStat
    ) -> bool:
        """Return whether the file is open, running, or differs from `expected_stat`.

        Raise `OSError` if that cannot be determined.
        """
        return not _try_exclusive_access(directory, name, expected_stat, delete=False)

    def delete_if_unused(
        self, directory: DirectoryHandle, name: str, expected_stat: FileStat
    ) -> bool:
        """Return whether the file was deleted. It cannot be opened between test and deletion."""
        return _try_exclusive_access(directory, name, expected_stat, delete=True)

    def flush(self) -> None:
        """Do nothing: a file's space is free as soon as the file is deleted."""

    def is_directory_locked(self, directory: DirectoryHandle) -> bool:
        """Return False: Windows has no convention for locking a directory against cleanup."""
        del directory
        return False

    def is_directory_in_use(self, path: str) -> bool:
        """Return whether `path` is a working directory, or a process otherwise blocks removal."""
        try:
            api.close_handle(api.open_path(path, handles.DELETE, handles.OPEN_REPARSE_POINT))
        except OSError as error:
            return error.winerror == handles.ERROR_SHARING_VIOLATION
        return False


def _try_exclusive_access(
    directory: DirectoryHandle, name: str, expected_stat: FileStat, *, delete: bool
) -> bool:
    # A running program has no handle on its executable, but blocks opening it for writing.
    access = handles.DELETE | (handles.WRITE_DATA if expected_stat.mode & 0o200 else 0)
    try:
        with directory.open_exclusive(name, access) as (handle, file_stat):
            if file_stat.differs_from(expected_stat):
                return False
            if delete:
                handles.delete(handle)
    except OSError as error:
        if error.winerror != handles.ERROR_SHARING_VIOLATION:
            raise
        return False
    return True
