"""Verifies by size, times and BLAKE3 digest that a stored file is unchanged."""

from collections.abc import Callable
from pathlib import Path

lazy from blake3 import blake3

from autoops.errors import AutoopsError
from autoops.host import file_metadata
from autoops.model import FrozenStruct

MARKER_FILE = ".autoops-backups"
"""Marks a destination, so that an empty mount point is not mistaken for it."""


class CorruptBackupError(AutoopsError):
    """A stored backup differs from what was written."""


class ChecksumError(CorruptBackupError):
    """One file of a version is corrupt. The other files can still be read."""


class FileChecksum(FrozenStruct, frozen=True):
    name: str
    size: int
    digest: str
    times: tuple[int, int] = (0, 0)
    """The file's mtime and ctime when the digest last matched."""


def stat_file(directory: Path, checksum: FileChecksum) -> tuple[int, int]:
    """Return mtime and ctime. Raise `CorruptBackupError` if the file is missing or resized."""
    path = directory / checksum.name
    try:
        file_stat, ctime_ns = path.stat(), file_metadata.get_ctime_ns(path)
    except FileNotFoundError:
        raise CorruptBackupError(f"{path} is missing") from None
    if file_stat.st_size != checksum.size:
        raise CorruptBackupError(
            f"{path} has {file_stat.st_size:,} bytes, expected {checksum.size:,}"
        )
    return file_stat.st_mtime_ns, ctime_ns


def verify_file(
    directory: Path, checksum: FileChecksum, progress: Callable[[int], None] = lambda _: None
) -> FileChecksum:
    """Hash the file. Return `checksum` with the current times, or raise `CorruptBackupError`."""
    times, hasher = stat_file(directory, checksum), blake3()
    buffer = memoryview(bytearray(1024 * 1024))
    with open(directory / checksum.name, "rb", buffering=0) as file:
        try:
            while length := file.readinto(buffer):
                hasher.update(buffer[:length])
                progress(file.tell())
        except OSError as error:
            raise CorruptBackupError(
                f"{directory / checksum.name} cannot be read: {error.strerror}"
            ) from None
    if hasher.hexdigest() != checksum.digest:
        raise CorruptBackupError(f"{directory / checksum.name} no longer matches its hash")
    return FileChecksum(checksum.name, checksum.size, checksum.digest, times)


def format_missing_marker_error(directory: Path) -> str:
    return (
        f"{directory} lacks its marker, so its disk is probably not mounted; mount it or,"
        f" if it is a new disk, create the empty file {directory / MARKER_FILE}"
    )
