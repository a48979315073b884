"""A backup file that is being written. It is valid only after it was read back from disk."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from blake3 import blake3

from autoops.errors import HostError
from autoops.host import file_metadata
from autoops.store.connection import open_private
from autoops.tools.backups.checksums import FileChecksum

READ_BACK_STEP_BYTES = 8 * 1024 * 1024
"""Only whole steps are read back, because a partly filled page would be read from memory."""
_MISMATCH_REASON = "the data read differs from the data written"


class Checkpoint(NamedTuple):
    offset: int
    hasher: blake3
    """The hash state of the data before `offset`."""


class PendingFile:
    """Syncs and reads back on another thread, behind the writer, so that this adds little time."""

    def __init__(self, path: Path, file: BinaryIO, pool: ThreadPoolExecutor) -> None:
        self.path, self._file, self._pool = path, file, pool
        self._written_hasher, self._read_back_hasher = blake3(), blake3()
        self._written_bytes = self._read_back_offset = 0
        self._read_back_future: Future[None] | None = None

    def write(self, data: bytes) -> None:
        self._written_hasher.update(data)
        self._written_bytes += self._file.write(data)
        future, unread_bytes = self._read_back_future, self._written_bytes - self._read_back_offset
        if unread_bytes >= READ_BACK_STEP_BYTES and (not future or future.done()):
            self._schedule_read_back(
                self._written_bytes - self._written_bytes % READ_BACK_STEP_BYTES
            )

    def create_checkpoint(self) -> Checkpoint:
        self._verify_written_data()
        return Checkpoint(self._written_bytes, self._written_hasher.copy())

    def truncate(self, checkpoint: Checkpoint) -> None:
        """Discard what was written after `checkpoint`."""
        self._rewind_read_back(checkpoint)
        self._written_bytes = self._file.truncate(self._file.seek(checkpoint.offset))
        self._written_hasher = checkpoint.hasher.copy()

    def overwrite(self, checkpoint: Checkpoint, data: bytes) -> None:
        """Replace the bytes at `checkpoint`. The rest is read again, since the hash has changed."""
        self._rewind_read_back(checkpoint)
        self._file.seek(checkpoint.offset)
        self._file.write(data)
        self._file.seek(self._written_bytes)
        self._schedule_read_back(checkpoint.offset + len(data)).result()
        if self._read_back_hasher.digest() != checkpoint.hasher.copy().update(data).digest():
            raise self._build_verification_error(_MISMATCH_REASON)
        self._schedule_read_back(self._written_bytes).result()
        self._written_hasher = self._read_back_hasher.copy()

    def finalize(self, final_name: str) -> FileChecksum:
        """Close and verify the file. Return its checksum, under the name `final_name`."""
        with self._file:
            self._verify_written_data()
        return FileChecksum(final_name, self._written_bytes, self._written_hasher.hexdigest())

    def _verify_written_data(self) -> None:
        self._schedule_read_back(self._written_bytes).result()
        if self._read_back_hasher.digest() != self._written_hasher.digest():
            raise self._build_verification_error(_MISMATCH_REASON)

    def _rewind_read_back(self, checkpoint: Checkpoint) -> None:
        self._verify_written_data()
        self._read_back_offset, self._read_back_hasher = checkpoint.offset, checkpoint.hasher.copy()

    def _schedule_read_back(self, end_offset: int) -> Future[None]:
        if self._read_back_future:
            self._read_back_future.result()
        self._file.flush()
        start_offset, self._read_back_offset = self._read_back_offset, end_offset
        self._read_back_future = self._pool.submit(self._read_back, start_offset, end_offset)
        return self._read_back_future

    def _read_back(self, start_offset: int, end_offset: int) -> None:
        os.fsync(self._file.fileno())
        file_metadata.drop_cache(self._file)
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(start_offset)
                while chunk := file.read(min(end_offset - file.tell(), READ_BACK_STEP_BYTES // 8)):
                    self._read_back_hasher.update(chunk)
        except OSError as error:
            raise self._build_verification_error(str(error.strerror)) from None

    def _build_verification_error(self, reason: str) -> HostError:
        return HostError(f"read-back verification of {self.path} failed: {reason}")


@contextmanager
def create_pending_file(path: Path) -> Iterator[PendingFile]:
    """Create a private file, and delete it afterwards unless the caller has renamed it."""
    try:
        with open(path, "xb", opener=open_private) as file, ThreadPoolExecutor(1) as pool:
            yield PendingFile(path, file, pool)
    finally:
        path.unlink(missing_ok=True)
