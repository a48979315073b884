"""Reads a rotated log that was compressed before its last lines were read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from typing import IO, cast, override
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy from compression import zstd

from autoops.host.logfiles import open_log
from autoops.tools.logs.reader import MAX_LINE_BYTES, LogFile

_CHUNK_BYTES = 64 * 1024


class _CompressedLogFile(LogFile):
    """Offsets refer to the decompressed text. A read may seek backward by one block at most."""

    def __init__(self, file: FileIO, extension: str, encoding: str) -> None:
        with _translate_errors():
            self._stream = _open_stream(file, extension)
        self._buffer, self._buffer_offset = bytearray(), 0
        super().__init__(file, encoding)
        self.size = sys.maxsize  # known only when the stream ends

    @override
    def _read_bytes(self, offset: int, size: int) -> bytes:
        while self._buffer_offset + len(self._buffer) < offset + size:
            with _translate_errors():
                chunk = self._stream.read(_CHUNK_BYTES)
            if not chunk:
                break
            self._buffer += chunk
            excess_bytes = min(
                len(self._buffer), max(0, offset - MAX_LINE_BYTES - self._buffer_offset)
            )
            del self._buffer[:excess_bytes]
            self._buffer_offset += excess_bytes
        start = offset - self._buffer_offset
        return bytes(self._buffer[start : start + size])

    @override
    def _find_data_offset(self, offset: int) -> int:
        return offset


@contextmanager
def open_compressed(path: str, encoding: str) -> Iterator[LogFile]:
    """Open `path`. Opening and reading raise `OSError`, also for corrupt or unknown formats."""
    with open_log(path) as file:
        yield _CompressedLogFile(file, os.path.splitext(path)[1].lower(), encoding)


def _open_stream(file: FileIO, extension: str) -> IO[bytes]:
    match extension:
        case ".gz":
            return cast("IO[bytes]", gzip.open(file))
        case ".bz2":
            return bz2.open(file)
        case ".xz":
            return lzma.open(file)
        case ".zst":
            return cast("IO[bytes]", zstd.open(file))
        case ".zip":
            archive = zipfile.ZipFile(file)
            return archive.open(archive.infolist()[0])
    raise ValueError(f"the format {extension} is not supported")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each decompressor has its own unrelated exception types
        raise OSError(f"decompression failed: {error}") from error
