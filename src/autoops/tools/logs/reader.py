"""Reads the complete lines after a cursor, and tests whether a cursor belongs to a log file."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from zlib import crc32

import msgspec

from autoops.errors import AutoopsError
from autoops.host.logfiles import find_data_offset, open_log
from autoops.model import FrozenStruct

MAX_LINE_BYTES = 256 * 1024
"""A longer line is truncated to this size for matching."""
ANSI_SEQUENCE_PATTERN = r"\[[0-9;]*[A-Za-z]"  # follows ESC in a terminal escape sequence

_HEAD_BYTES, _TAIL_BYTES = 1024, 256
_CONTEXT_BYTES = 40 * 1024  # two records of a line that Docker has split
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ENCODINGS_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_BINARY_MAGIC_NUMBERS = (
    b"\x1f\x8b",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"BZh9",
    b"PK\x03\x04",
    b"LPKSHHRH",
)
_WIDE_TEXT = re.compile(rb"(?:[^\0]\0{1,3}){6}")
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x06\x10-\x1a]")
_ANSI_ESCAPE = re.compile(rf"\x1b{ANSI_SEQUENCE_PATTERN}".encode())
_NUL_SEQUENCE = re.compile(rb"\0{4,}")


class NotTextError(AutoopsError):
    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.advice = advice


class LogCursor(FrozenStruct, frozen=True, omit_defaults=True):
    """A read position. The checksums detect a file that was truncated and has grown again."""

    inode: int
    offset: int = 0
    head_checksum: int | None = msgspec.field(default=None, name="head")
    """The CRC-32 of the first bytes, up to `offset`."""
    tail_checksum: int | None = msgspec.field(default=None, name="tail")
    """The CRC-32 of the last bytes before `offset`."""
    is_in_long_line: bool = msgspec.field(default=False, name="skipping")
    """`offset` is inside a line longer than `MAX_LINE_BYTES`, whose start was already matched."""


BlockIterator = Iterator[tuple[bytes, LogCursor]]


@contextmanager
def open_log_file(path: str, encoding: str) -> Iterator[LogFile]:
    """Open the regular file `path`, or raise `OSError` or `NotTextError`."""
    mode = os.stat(path).st_mode  # first, since even opening a pipe or a device has effects
    if stat.S_ISDIR(mode):
        raise NotTextError(
            "it is a directory", f"Set `path` to its files, as in {os.path.join(path, '*.log')}"
        )
    if not stat.S_ISREG(mode):
        raise NotTextError("it is a pipe, socket or device", "Make the program log to a file.")
    with open_log(path) as file:
        yield LogFile(file, encoding)


class LogFile:
    def __init__(self, file: FileIO, encoding: str) -> None:
        self._file = file
        stat_result = os.fstat(file.fileno())
        self.inode, self.size = stat_result.st_ino, stat_result.st_size
        self.uid = stat_result.st_uid
        # On Windows, `st_blksize` does not exist.
        self._block_bytes: int = getattr(stat_result, "st_blksize", 4096)
        self.has_decode_errors = False
        """In some block, most non-ASCII characters were invalid in `encoding`."""
        self._head = self._read_bytes(0, _HEAD_BYTES)
        self._bom = next((bom for bom in _ENCODINGS_BY_BOM if self._head.startswith(bom)), b"")
        name = codecs.lookup(encoding).name
        self.encoding = _ENCODINGS_BY_BOM.get(self._bom) or _ENCODINGS_WITHOUT_BOM.get(name, name)
        self._newline = "\n".encode(self.encoding)

    def matches_cursor(self, cursor: LogCursor) -> bool:
        """Return whether this file has the content that `cursor` has read, whatever its inode."""
        if cursor.offset > self.size:
            return False
        actual_cursor = self._create_cursor(cursor.offset)
        # A trim turns the head into a hole, and leaves the rest at its offset.
        is_trimmed = self.inode == cursor.inode and not any(self._head)
        is_same_head = actual_cursor.head_checksum == cursor.head_checksum or (
            is_trimmed and cursor.offset > _HEAD_BYTES
        )
        return cursor.head_checksum is None or (
            is_same_head and actual_cursor.tail_checksum == cursor.tail_checksum
        )

    def find_shifted_cursor(self, cursor: LogCursor) -> LogCursor | None:
        """Return where `cursor` is after a trim removed the first blocks of the file."""
        if self.inode != cursor.inode or self.has_same_head(cursor):
            return None
        last_offset = min(self.size, cursor.offset - 1)
        last_offset -= (last_offset - cursor.offset) % self._block_bytes
        for offset in range(last_offset, _TAIL_BYTES - 1, -self._block_bytes):
            if (
                shifted_cursor := self._create_cursor(offset, cursor.is_in_long_line)
            ).tail_checksum == cursor.tail_checksum:
                return shifted_cursor
        return None

    def has_same_head(self, cursor: LogCursor) -> bool:
        return cursor.head_checksum == crc32(self._head[: cursor.offset])

    def get_end_cursor(self) -> LogCursor:
        """Return a cursor after the last complete line."""
        start = max(0, self.size - 4096) & ~3
        complete_bytes = self._count_complete_line_bytes(self._read_bytes(start, self.size - start))
        return self._create_cursor(
            start + complete_bytes if complete_bytes or not start else self.size
        )

    def read_preceding(self, cursor: LogCursor) -> bytes:
        """Return the last lines before `cursor`, in the form that `read_blocks` yields."""
        start = max(0, cursor.offset - _CONTEXT_BYTES) & ~3
        data = self._read_bytes(start, cursor.offset - start)
        text = self._normalize_text(data) if data else b""
        return text.partition(b"\n")[2] if start else text

    def read_blocks(self, cursor: LogCursor, block_bytes: int) -> BlockIterator:
        """Yield blocks of complete lines as plain UTF-8 with LF, each with the cursor after it."""
        self._require_text()
        offset, is_in_long_line = max(cursor.offset, len(self._bom)), cursor.is_in_long_line
        while offset < self.size and (
            data := self._read_bytes(offset, min(block_bytes, self.size - offset))
        ):
            consumed_bytes, text = self._count_complete_line_bytes(data), b""
            if data.startswith(bytes(4)):  # a hole, left by a trim or by a truncation
                if (data_offset := self._find_data_offset(offset)) > offset + len(data):
                    offset, is_in_long_line = min(data_offset, self.size), False
                    continue
                nul_bytes = (
                    len(data) if data == bytes(len(data)) else len(data) - len(data.lstrip(b"\0"))
                )
                consumed_bytes, is_in_long_line = nul_bytes - nul_bytes % len(self._newline), False
            elif consumed_bytes:
                text = self._normalize_text(data[:consumed_bytes])
                text, is_in_long_line = text.partition(b"\n")[2] if is_in_long_line else text, False
            elif len(data) >= MAX_LINE_BYTES:
                text = b"" if is_in_long_line else self._normalize_text(data[:MAX_LINE_BYTES])
                consumed_bytes, is_in_long_line = len(data) & ~3, True
            else:
                return  # the last line is incomplete
            tail_data = (
                data[consumed_bytes - _TAIL_BYTES : consumed_bytes]
                if consumed_bytes >= _TAIL_BYTES
                else None
            )
            offset += consumed_bytes
            yield text, self._create_cursor(offset, is_in_long_line, tail_data)

    def _create_cursor(
        self, offset: int, is_in_long_line: bool = False, tail_data: bytes | None = None
    ) -> LogCursor:
        if not offset:
            return LogCursor(self.inode)
        tail_data = tail_data or self._read_bytes(
            max(0, offset - _TAIL_BYTES), min(offset, _TAIL_BYTES)
        )
        return LogCursor(
            self.inode, offset, crc32(self._head[:offset]), crc32(tail_data), is_in_long_line
        )

    def _read_bytes(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _find_data_offset(self, offset: int) -> int:
        return find_data_offset(self._file, offset)

    def _count_complete_line_bytes(self, data: bytes) -> int:
        newline_bytes = len(self._newline)
        if newline_bytes == 1:
            return (
                data.rfind(self._newline) + 1
                or data.rfind(b"\r") + 1
                or max(0, data.find(bytes(4)))  # the start of a hole also ends a line
            )
        index = data.rfind(self._newline)
        while index > 0 and index % newline_bytes:  # the match spans two characters
            index = data.rfind(self._newline, 0, index + newline_bytes - 1)
        return index + newline_bytes if index >= 0 else 0

    def _normalize_text(self, data: bytes) -> bytes:
        if self.encoding != "utf-8" or not data.isascii():
            text = data.decode(self.encoding, "replace")
            if invalid_count := text.count("\ufffd"):
                self.has_decode_errors |= 2 * invalid_count > len(text) - len(
                    text.encode("ascii", "ignore")
                )
            data = text.encode(errors="replace")
        if b"\0" in data:
            data = _NUL_SEQUENCE.sub(b"\n", data).replace(b"\0", b"")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\x1b" in data:
            data = _ANSI_ESCAPE.sub(b"", data)
        return data if data.endswith(b"\n") else data + b"\n"

    def _require_text(self) -> None:
        head = self._head.strip(b"\0")
        if len(self._newline) > 1:
            if not self._bom and b"\0" not in self._head and self._head.count(b"\n") > 1:
                raise NotTextError(
                    f"it is not {self.encoding} text", "Correct `encoding` in [[log]]."
                )
        elif (
            head.startswith(_BINARY_MAGIC_NUMBERS)
            or len(_CONTROL_CHARACTER.findall(head)) > 8 + len(head) // 32
        ):
            raise NotTextError("it is compressed or binary, not text", "Configure only text logs.")
        elif _WIDE_TEXT.search(head):
            raise NotTextError(
                "it looks like UTF-16 without a byte order mark",
                'Set encoding = "utf-16-le" or "utf-16-be" in its [[log]] table.',
            )
