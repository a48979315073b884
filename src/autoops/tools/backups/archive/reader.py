"""Reads an archive's members back, checking each file against the manifest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from blake3 import blake3

from autoops.tools.backups.archive import sparse, tar_header
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.archive.zstd_frames import FrameDecompressor
from autoops.tools.backups.checksums import ChecksumError, CorruptBackupError

_MAX_MANIFEST_LINE_BYTES = 10_000_000


def read_archive(
    archive: BinaryIO, manifest: BinaryIO
) -> Iterator[tuple[TarMember, sparse.MemberContent]]:
    """Yield each member with its content, which raises `ChecksumError` if its hash is wrong.

    The following members can still be read after a `ChecksumError`, but not after any other
    `CorruptBackupError`.
    """
    with FrameDecompressor(archive) as stream:
        while member := tar_header.read_header(stream.read):
            if member.type == tar_header.FILE:
                line = manifest.readline(_MAX_MANIFEST_LINE_BYTES).removeprefix(b"\\")
                read_content = _read_sparse if member.sparse else _read_verified
                content = read_content(stream, member, line[:64].decode("latin-1"))
                yield member, content
                with suppress(ChecksumError):  # the caller did not read this file
                    for _ in content:
                        pass
            elif member.size:
                raise CorruptBackupError(
                    f"{member.path} has the unsupported tar type {member.type!r}"
                )
            else:
                yield member, iter(())
    if manifest.read(1):
        raise CorruptBackupError("the archive lacks files that its manifest lists")


def _read_verified(
    stream: FrameDecompressor, member: TarMember, expected_digest: str
) -> sparse.MemberContent:
    hasher, remaining_bytes = blake3(), member.size
    while remaining_bytes > sparse.CHUNK_BYTES:
        hasher.update(chunk := stream.read(sparse.CHUNK_BYTES))
        remaining_bytes -= sparse.CHUNK_BYTES
        yield chunk
    hasher.update(chunk := stream.read(remaining_bytes))
    stream.read(-member.size % tar_header.BLOCK_BYTES)
    if hasher.hexdigest() != expected_digest:
        raise ChecksumError(f"{member.path} does not match its hash")
    yield chunk


def _read_sparse(
    stream: FrameDecompressor, member: TarMember, expected_digest: str
) -> sparse.MemberContent:
    hasher, extents = blake3(), tar_header.read_sparse_map(stream.read, member.size)
    for hole_length, _, length in sparse.split_extents(extents, member.size):
        sparse.hash_hole(hasher, hole_length)
        hasher.update(chunk := stream.read(length))
        yield hole_length
        yield chunk
    stream.read(-sum(length for _, length in extents) % tar_header.BLOCK_BYTES)
    if hasher.hexdigest() != expected_digest:
        raise ChecksumError(f"{member.path} does not match its hash")
