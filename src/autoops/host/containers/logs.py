"""Parses the body of a container's log, requested with timestamps."""

from collections.abc import Iterable, Iterator

from autoops.host.containers.model import LogLine, parse_time_ns

_HEADER_BYTES = 8
_MAX_LINE_BYTES = 65536


def parse_log(pieces: Iterable[bytes]) -> Iterator[LogLine]:
    """Yield the lines of a framed or a TTY log. A line is truncated at 64 KiB."""
    pending = b""
    for payload, is_frame in _split_records(pieces):
        # The engine splits a long line into several frames, and each has a timestamp.
        data = payload.partition(b" ")[2] if pending and is_frame else payload
        *lines, pending = (pending + data).split(b"\n")
        pending = pending[:_MAX_LINE_BYTES]
        yield from map(_parse_line, lines)
    if pending:
        yield _parse_line(pending)


def _split_records(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each payload, and whether it is a frame. A TTY log starts with a digit, a frame not."""
    buffer, is_framed = bytearray(), None
    for piece in filter(None, pieces):
        if is_framed is None:
            is_framed = not piece[:1].isdigit()
        if not is_framed:
            yield piece, False
            continue
        buffer += piece
        while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[4:_HEADER_BYTES])):
            yield bytes(buffer[_HEADER_BYTES:end]), True
            del buffer[:end]


def _parse_line(line: bytes) -> LogLine:
    text = line[:_MAX_LINE_BYTES].decode(errors="replace").rstrip("\r")
    timestamp, _, message = text.partition(" ")
    time_ns = parse_time_ns(timestamp)
    return LogLine(time_ns, message if time_ns else text)
