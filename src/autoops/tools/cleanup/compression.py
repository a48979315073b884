"""Compresses an old log with gzip, and preserves its age.

No call can set a file's ctime, so the copy would seem new. The gzip header therefore records when
the copy was made, and a ctime close to that time is ignored.
"""

import itertools
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from typing import BinaryIO
lazy from gzip import GzipFile

from autoops.host import attributes
from autoops.host.atomic_write import PARTIAL_SUFFIX
from autoops.host.trees import DirectoryHandle, WalkEntry
from autoops.model import generate_id

GZIP_SUFFIX = ".gz"
SUFFIX_PATTERNS = (GZIP_SUFFIX, f"-{'[0-9]' * 8}T{'[0-9]' * 6}Z{GZIP_SUFFIX}")
"""Globs for what `_generate_copy_names` appends to a name."""
_SKIPPED_SUFFIXES = (
    GZIP_SUFFIX,
    ".bz2",
    ".lz4",
    ".tgz",
    ".xz",
    ".z",
    ".zip",
    ".zst",
    ".7z",
    PARTIAL_SUFFIX,
)
_GZIP_MAGIC, _MTIME_FIELD = b"\x1f\x8b", slice(4, 8)  # RFC 1952: MTIME, in little-endian seconds
_MAX_COMPRESSION_DURATION_S = 300
_CHUNK_BYTES = 1 << 18


def can_compress(entry: WalkEntry) -> bool:
    return entry.file_stat.size > 0 and not entry.name.lower().endswith(_SKIPPED_SUFFIXES)


def is_own_copy(entry: WalkEntry, changed_ns: int) -> bool:
    """Return whether `changed_ns` is only the time at which the file was compressed."""
    if not entry.name.endswith(GZIP_SUFFIX):
        return False
    header = entry.directory.read(entry.name, _MTIME_FIELD.stop)
    compressed_at_s = int.from_bytes(header[_MTIME_FIELD], "little")
    return (
        header.startswith(_GZIP_MAGIC)
        and -2 <= changed_ns / 1e9 - compressed_at_s <= _MAX_COMPRESSION_DURATION_S
    )


def create_compressed_copy(entry: WalkEntry, last_used_ns: int) -> tuple[str, int]:
    """Write and verify a gzip copy with the same permissions and mtime, and atime `last_used_ns`.

    Return its name and size. An existing file is never replaced.
    """
    directory, partial_name = entry.directory, f".{generate_id()}{PARTIAL_SUFFIX}"
    try:
        size = _write_verified_copy(entry, partial_name)
        directory.set_times(partial_name, last_used_ns, entry.file_stat.mtime_ns)
        names = _generate_copy_names(entry.name)
        name = next(name for name in names if _link_exclusively(directory, partial_name, name))
    finally:
        with suppress(FileNotFoundError):
            directory.unlink(partial_name)
    directory.sync()
    return name, size


def _generate_copy_names(name: str) -> Iterator[str]:
    yield name + GZIP_SUFFIX
    for timestamp in itertools.count(int(time.time())):
        yield f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(timestamp))}{GZIP_SUFFIX}"


def _link_exclusively(directory: DirectoryHandle, source_name: str, name: str) -> bool:
    """Give the file `source_name` the name `name`. Return False if `name` exists."""
    try:
        directory.create_hard_link(name, directory, source_name)
    except OSError:
        if directory.stat(name):
            return False
        directory.rename(source_name, name)  # FAT and some network filesystems have no hard links
    return True


def _write_verified_copy(entry: WalkEntry, name: str) -> int:
    directory, source_path = entry.directory, entry.directory.join_path(entry.name)
    source, file_stat = directory.open(entry.name)
    with (
        source,
        directory.open_replacement(name, file_stat.mode, (file_stat.uid, file_stat.gid)) as file,
    ):
        with GzipFile("", "wb", compresslevel=6, fileobj=file) as gzip_file:
            expected_checksum = _compute_checksum(source, gzip_file)
        size = file.tell()
        file.seek(_MTIME_FIELD.start, os.SEEK_SET)
        file.write(int(time.time()).to_bytes(4, "little"))
        if attributes.write(file, attributes.read(source), file_stat.mode) != file_stat.mode:
            raise OSError(f"cannot set the ACL of {source_path} on its compressed copy")
    try:
        with directory.open(name)[0] as file, GzipFile("", "rb", fileobj=file) as gzip_file:
            if _compute_checksum(gzip_file) != expected_checksum:
                raise OSError("checksum mismatch")
    except (OSError, EOFError, zlib.error) as error:
        raise OSError(f"cannot verify the compressed copy of {source_path}: {error}") from None
    return size


def _compute_checksum(
    source: BinaryIO | BufferedIOBase, destination: BufferedIOBase | None = None
) -> tuple[int, int]:
    size = checksum = 0
    while chunk := source.read(_CHUNK_BYTES):
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
        if destination:
            destination.write(chunk)
    return size, checksum
