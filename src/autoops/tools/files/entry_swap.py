"""Replaces or removes one quarantined entry without losing a concurrent write.

A test followed by a rename leaves a window in which another process can write the file or rename
another one over it. So the entry is first moved to a temporary name, atomically, and tested there.
"""

from contextlib import suppress

from autoops.base.quarantine import FileChangedError, is_same_entry
from autoops.host import atomic_write
from autoops.host.trees import DirectoryHandle, FileStat, FileType
from autoops.host.writers import WriterDetector
from autoops.model import generate_id

_CHANGED_MESSAGE = "another process is writing to it or has just changed it"


class EntrySwapper:
    """Operates on entries of `directory` that are not directories themselves.

    Each method raises `FileChangedError`, with the entry left in place, unless the entry matches
    `expected_stat` and has no writer.
    """

    def __init__(self, directory: DirectoryHandle, writer_detector: WriterDetector) -> None:
        self._directory, self._writer_detector = directory, writer_detector

    def remove_entry(self, name: str, expected_stat: FileStat) -> None:
        self._directory.unlink(self._detach(name, expected_stat))

    def replace_entry(self, staged_name: str, name: str, expected_stat: FileStat | None) -> None:
        """Rename `staged_name` to `name`. `expected_stat` is None if `name` must not exist."""
        directory = self._directory
        if not expected_stat:
            self._rename_exclusive(staged_name, name)
            return
        self._require_idle(name, expected_stat)
        staged_stat = directory.stat(staged_name)
        if not directory.exchange(staged_name, name):
            detached_name = self._detach(name, expected_stat)
            try:
                self._rename_exclusive(staged_name, name)
            except BaseException:
                self._reattach(detached_name, name)
                raise
            directory.unlink(detached_name)
        elif self._is_idle(staged_name, expected_stat):
            directory.unlink(staged_name)
        else:
            try:
                directory.exchange(staged_name, name)
            finally:
                if not self._is_idle(staged_name, staged_stat):
                    self._preserve_conflict(staged_name)
            raise FileChangedError(_CHANGED_MESSAGE)

    def _detach(self, name: str, expected_stat: FileStat) -> str:
        """Move `name` to a temporary name, and return the temporary name."""
        self._require_idle(name, expected_stat)
        self._directory.rename(name, detached_name := create_temporary_name())
        if not self._is_idle(detached_name, expected_stat):
            self._reattach(detached_name, name)
            raise FileChangedError(_CHANGED_MESSAGE)
        return detached_name

    def _reattach(self, detached_name: str, name: str) -> None:
        try:
            self._rename_exclusive(detached_name, name)
        except FileChangedError:
            self._preserve_conflict(detached_name)

    def _preserve_conflict(self, name: str) -> None:
        """Keep an entry whose name another process has taken. The check reports it as added."""
        self._directory.rename(name, f"autoops-conflict-{generate_id()}")

    def _rename_exclusive(self, source: str, name: str) -> None:
        directory = self._directory
        try:
            # Unlike a rename, a hard link never replaces an entry.
            directory.create_hard_link(name, directory, source)
        except OSError:  # the name exists, or the filesystem has no hard links
            if directory.stat(name):
                raise FileChangedError(_CHANGED_MESSAGE) from None
            directory.rename(source, name)
        else:
            directory.unlink(source)

    def _require_idle(self, name: str, expected_stat: FileStat) -> None:
        if not self._is_idle(name, expected_stat):
            raise FileChangedError(_CHANGED_MESSAGE)

    def _is_idle(self, name: str, expected_stat: FileStat | None) -> bool:
        # In this order, a writer that closes the file between the two tests fails the second.
        with suppress(OSError):
            is_file = expected_stat is not None and expected_stat.kind is FileType.FILE
            has_writer = is_file and self._writer_detector.has_writer(self._directory, name)
            return not has_writer and is_same_entry(self._directory.stat(name), expected_stat)
        return False


def create_temporary_name() -> str:
    return f".{generate_id()}{atomic_write.PARTIAL_SUFFIX}"
