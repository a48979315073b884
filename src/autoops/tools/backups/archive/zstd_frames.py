"""A zstd stream of independent frames, processed on worker threads in bounded memory."""

import os
from collections import deque
from collections.abc import Callable
from compression import zstd
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, Self

from autoops.errors import HostError
from autoops.tools.backups.checksums import CorruptBackupError

FRAME_BYTES = 2 * 1024 * 1024

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,  # 3 saves about 6% and takes much longer
    zstd.CompressionParameter.checksum_flag: True,
}
_WORKER_COUNT = min(4, os.cpu_count() or 1)


class FrameCompressor:
    """Compresses a stream. Every frame is decompressed and compared before it is written.

    A file that reads back unchanged is therefore known to decompress to the original data.
    """

    def __init__(
        self, write: Callable[[bytes], None], check_free_space: Callable[[], None]
    ) -> None:
        self._write, self._check_free_space = write, check_free_space
        self._chunks: list[bytes] = []
        self._buffered_bytes = 0
        self._pool = ThreadPoolExecutor(_WORKER_COUNT)
        self._pending_frames: deque[Future[bytes]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def write(self, data: bytes) -> None:
        self._chunks.append(data)
        self._buffered_bytes += len(data)
        if self._buffered_bytes >= FRAME_BYTES:
            self._submit_frame(max_pending_count=2 * _WORKER_COUNT)

    def flush(self) -> None:
        self._submit_frame(max_pending_count=0)

    def _submit_frame(self, max_pending_count: int) -> None:
        self._pending_frames.append(self._pool.submit(_compress_frame, self._chunks))
        self._chunks, self._buffered_bytes = [], 0
        while len(self._pending_frames) > max_pending_count:
            frame = self._pending_frames.popleft().result()
            self._check_free_space()
            self._write(frame)


class FrameDecompressor:
    def __init__(self, file: BinaryIO) -> None:
        self._stream = zstd.ZstdFile(file)
        self._pool = ThreadPoolExecutor(1)
        self._next_block = self._pool.submit(self._stream.read, FRAME_BYTES)
        self._block, self._offset = b"", 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def read(self, size: int) -> bytes:
        """Return exactly `size` bytes, or raise `CorruptBackupError`."""
        data = self._block[self._offset : self._offset + size]
        self._offset += size
        while (missing_bytes := size - len(data)) > 0:
            try:
                self._block, self._offset = self._next_block.result(), missing_bytes
            except (zstd.ZstdError, EOFError) as error:
                raise CorruptBackupError(f"cannot decompress the archive: {error}") from None
            if not self._block:
                raise CorruptBackupError(
                    f"archive is truncated: expected {size} bytes, read {len(data)}"
                )
            self._next_block = self._pool.submit(self._stream.read, FRAME_BYTES)
            data += self._block[:missing_bytes]
        return data


def build_raw_frame(data: bytes) -> bytes:
    """Return a frame with up to 128 KiB of `data` in one uncompressed block, as in RFC 8878."""
    frame_header = b"\x28\xb5\x2f\xfd\xa0" + len(data).to_bytes(4, "little")  # a single segment
    return frame_header + (len(data) << 3 | 1).to_bytes(3, "little") + data  # 1: the last block


def _compress_frame(chunks: list[bytes]) -> bytes:
    data = b"".join(chunks)
    frame = zstd.compress(data, options=_OPTIONS)
    # With a length, the output buffer is allocated once. One more byte lets it reach the checksum.
    if zstd.ZstdDecompressor().decompress(frame, len(data) + 1) != data:
        raise HostError("compressed data did not match its source; test this machine's memory")
    return frame
