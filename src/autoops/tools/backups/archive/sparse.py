"""File content as a stream of data and holes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from blake3 import blake3

from autoops.host import file_metadata
from autoops.host.trees import FileStat
from autoops.tools.backups.archive.tar_header import BLOCK_BYTES, Extent

CHUNK_BYTES = 1024 * 1024
MIN_HOLE_BYTES = 64 * 1024
"""A file with fewer unallocated bytes than this is saved as an ordinary one."""

_ZEROS = bytes(CHUNK_BYTES)
_ZERO_PAGE = bytes(4096)

type MemberContent = Iterator[bytes | int]
"""An integer is the length of a hole."""


def find_extents(file: BinaryIO, file_stat: FileStat) -> list[Extent] | None:
    """Return the ranges that hold data, aligned to tar blocks, or None if there are no holes."""
    if file_stat.size - file_stat.allocated_bytes < MIN_HOLE_BYTES:
        return None
    extents: list[Extent] = []
    for data_start, data_end in file_metadata.find_data_ranges(file, file_stat.size):
        start = data_start - data_start % BLOCK_BYTES
        end = min(file_stat.size, data_end + -data_end % BLOCK_BYTES)
        if extents and start <= sum(extents[-1]):
            start = extents.pop()[0]
        extents.append((start, end - start))
    return None if extents == [(0, file_stat.size)] else extents


def split_extents(extents: Sequence[Extent] | None, size: int) -> Iterator[tuple[int, int, int]]:
    """Yield the length of a hole, and the offset and length of the chunk of data after it.

    If `extents` is None, the file has no holes.
    """
    position = 0
    for start, length in [(0, size)] if extents is None else extents:
        for offset in range(start, start + length, CHUNK_BYTES):
            chunk_length = min(CHUNK_BYTES, start + length - offset)
            yield offset - position, offset, chunk_length
            position = offset + chunk_length
    if position < size:
        yield size - position, size, 0


def hash_hole(hasher: blake3, length: int) -> None:
    """Hash `length` zeros, because the manifest has the hash that `b3sum` gives the whole file."""
    for _ in range(length // CHUNK_BYTES):
        hasher.update(_ZEROS)
    hasher.update(_ZEROS[: length % CHUNK_BYTES])


def detect_holes(content: Iterable[bytes | int]) -> MemberContent:
    """Turn pages of zeros into holes, for content whose holes were not recorded."""
    for chunk in content:
        if isinstance(chunk, int) or _ZERO_PAGE not in chunk:
            yield chunk
        elif chunk == _ZEROS:
            yield CHUNK_BYTES
        else:
            for offset in range(0, len(chunk), len(_ZERO_PAGE)):
                page = chunk[offset : offset + len(_ZERO_PAGE)]
                yield len(page) if page == _ZERO_PAGE else page


def write_sparse(file: BinaryIO, content: MemberContent) -> None:
    position = 0
    for chunk in content:
        if isinstance(chunk, int):
            position += chunk
        else:
            if position != file.tell():
                file.seek(position)
            position += file.write(chunk)
    file.truncate(position)


def fill_holes(content: MemberContent) -> Iterator[bytes]:
    for chunk in content:
        if isinstance(chunk, int):
            yield from (_ZEROS[: chunk - offset] for offset in range(0, chunk, CHUNK_BYTES))
        else:
            yield chunk
