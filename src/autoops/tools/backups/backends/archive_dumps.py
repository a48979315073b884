"""Writes a tar member whose size is unknown until its content ends.

The header is in an uncompressed zstd frame of a fixed size, which is overwritten afterwards.
"""

from collections.abc import Callable
from contextlib import closing

from blake3 import blake3

from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.pending_file import PendingFile
from autoops.tools.backups.archive.writer import format_b3sum_line
from autoops.tools.backups.archive.zstd_frames import FrameCompressor, build_raw_frame
from autoops.tools.backups.dumps.client import DumpError, DumpStream
from autoops.tools.backups.dumps.records import build_directory_members, build_dump_member


class ArchiveDumpWriter:
    def __init__(
        self,
        archive: PendingFile,
        manifest: PendingFile,
        compressor: FrameCompressor,
        created_at: float,
    ) -> None:
        self._archive, self._manifest, self._compressor = archive, manifest, compressor
        self._created_at, self._directory_header = created_at, b""

    def write_dump(self, path: str, start_dump: Callable[[], DumpStream]) -> None:
        """Append the dump as `path`. After a `DumpError`, the archive is as it was before."""
        [directory] = build_directory_members([path], self._created_at)
        directory_header = tar_header.encode_header(directory)
        prefix = b"" if directory_header == self._directory_header else directory_header

        def build_header_frame(size_bytes: int) -> bytes:
            member = build_dump_member(path, size_bytes, self._created_at)
            return build_raw_frame(prefix + tar_header.encode_header(member, has_pax_size=True))

        checkpoint, hasher, size_bytes = self._archive.create_checkpoint(), blake3(), 0
        self._archive.write(build_header_frame(0))
        try:
            with closing(start_dump()) as chunks:
                for chunk in chunks:
                    hasher.update(chunk)
                    size_bytes += len(chunk)
                    self._compressor.write(chunk)
        except DumpError:
            self._compressor.flush()
            self._archive.truncate(checkpoint)
            raise
        self._compressor.write(tar_header.build_padding(size_bytes))
        self._compressor.flush()
        self._archive.overwrite(checkpoint, build_header_frame(size_bytes))
        self._manifest.write(format_b3sum_line(hasher.hexdigest(), path))
        self._directory_header = directory_header
