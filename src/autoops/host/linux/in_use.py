"""Detects open files with a write lease, which the kernel refuses if the file is open elsewhere.

A lease also detects mapped and running files and processes in containers, and needs no process
scan. Without leases, /proc is searched instead.
"""

import errno
import fcntl
import math
import os
import re
import sys
import time
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import BinaryIO

from autoops.host.linux import locks, procfs
from autoops.host.linux.file_leases import has_lease_conflict
from autoops.host.linux.trees import DirectoryHandle
from autoops.host.types.trees import FileStat

assert sys.platform == "linux"

_SNAPSHOT_LIFETIME_S = 5.0
_CLOSER_THREAD_COUNT, _BATCH_SIZE = 4, 24  # at most 216 files are open, of the usual limit of 1,024


class OpenFileDetector:
    def __init__(self, *, remote: bool) -> None:
        """Use no leases if `remote`: a remote filesystem also refuses them for unused files."""
        self._remote = remote
        self._snapshot = _OpenFileSnapshot()
        self._closer_pool = _FileCloserPool()

    def is_file_in_use(
        self, directory: DirectoryHandle, name: str, expected_stat: FileStat
    ) -> bool:
        """Return whether the file is open, mapped, locked, or differs from `expected_stat`.

        Raise `OSError` if that cannot be determined.
        """
        file, file_stat = directory.open(name)
        with file:
            return file_stat.differs_from(expected_stat) or self._is_in_use(file, directory, name)

    def delete_if_unused(
        self, directory: DirectoryHandle, name: str, expected_stat: FileStat
    ) -> bool:
        """Return whether the file was deleted. Its space may not be free until `flush` returns."""
        file, file_stat = directory.open(name)
        try:
            if file_stat.differs_from(expected_stat) or self._is_in_use(file, directory, name):
                file.close()
                return False
            directory.unlink(name)
        except BaseException:
            file.close()
            raise
        # Close at once: NFS renames a deleted file while it is open, and a file's other hard links
        # would appear to be in use.
        if self._remote or file_stat.link_count > 1:
            file.close()
        else:
            self._closer_pool.add(file)
        return True

    def flush(self) -> None:
        self._closer_pool.flush()

    def is_directory_locked(self, directory: DirectoryHandle) -> bool:
        """Return whether `directory` has a flock(2), which by systemd's convention bars cleanup.

        The lock itself is tested: /proc/locks omits other PID namespaces, and on btrfs and
        overlayfs its device numbers differ from `st_dev`.
        """
        try:
            fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # otherwise the filesystem has no locks
        fcntl.flock(directory, fcntl.LOCK_UN)
        return False

    def is_directory_in_use(self, path: str) -> bool:
        """Return whether a visible process has `path` open or as its working directory."""
        return path in self._get_snapshot().paths

    def _is_in_use(self, file: BinaryIO, directory: DirectoryHandle, name: str) -> bool:
        is_open = None if self._remote else has_lease_conflict(file.fileno(), fcntl.F_WRLCK)
        if is_open is not None:
            return is_open
        if locks.is_locked(file.fileno(), offset=0, length=0):
            return True
        snapshot = self._get_snapshot()
        if name not in snapshot.names and not snapshot.is_complete:
            reason = "Cannot tell whether it is in use; run autoops as its owner or as root"
            raise PermissionError(errno.EACCES, reason, directory.join_path(name))
        return name in snapshot.names

    def _get_snapshot(self) -> _OpenFileSnapshot:
        if time.monotonic() - self._snapshot.scanned_at > _SNAPSHOT_LIFETIME_S:
            self._snapshot = _OpenFileSnapshot()
            self._snapshot.scan()
        return self._snapshot


class _OpenFileSnapshot:
    """The paths that other processes have open.

    Files are matched by name, since paths differ inside a container.
    """

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.names: set[str] = set()
        self.is_complete = os.geteuid() == 0  # /proc may hide other users' processes altogether
        self.scanned_at = -math.inf

    def scan(self) -> None:
        for pid in procfs.list_pids():
            try:
                self._add_process(pid)
            except PermissionError:
                self.is_complete = False
            except OSError:
                pass  # the process has exited
        self.names.update(path.rpartition("/")[2] for path in self.paths)
        self.scanned_at = time.monotonic()

    def _add_process(self, pid: int) -> None:
        self.paths.add(os.readlink(f"/proc/{pid}/cwd"))
        if pid == os.getpid():
            return  # this process has opened the files and directories that it is testing
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                self.paths.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        mapped_names = re.findall(rb"/([^/\n]+)\n", procfs.read_file(pid, "maps"))
        self.names.update(map(os.fsdecode, set(mapped_names)))


class _FileCloserPool:
    """Closes deleted files on several threads.

    The last close frees a file's blocks, and may wait for the disk, as with the mount option
    `discard`. Closing several files at once is about three times as fast.
    """

    def __init__(self) -> None:
        self._batch: list[BinaryIO] = []
        self._queue: Queue[list[BinaryIO]] = Queue(_CLOSER_THREAD_COUNT)
        self._threads: list[Thread] = []

    def add(self, file: BinaryIO) -> None:
        self._batch.append(file)
        if len(self._batch) == _BATCH_SIZE:
            if len(self._threads) < _CLOSER_THREAD_COUNT:
                self._threads.append(Thread(target=self._run_worker, daemon=True))
                self._threads[-1].start()
            self._queue.put(self._batch)
            self._batch = []

    def flush(self) -> None:
        _close_files(self._batch)
        for _ in self._threads:
            self._queue.put([])
        for thread in self._threads:
            thread.join()
        self._batch, self._threads = [], []

    def _run_worker(self) -> None:
        while batch := self._queue.get():
            _close_files(batch)


def _close_files(files: list[BinaryIO]) -> None:
    for file in files:
        with suppress(OSError):  # nothing was written, and the descriptor is gone either way
            file.close()
