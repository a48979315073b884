"""Parses the time that a log line states."""

import re
from contextlib import suppress
from datetime import datetime

from autoops.units import HOUR

_MAX_HEADER_BYTES = 100
_TIMESTAMP = re.compile(
    rb"(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?)(?: ?(Z|UTC|[+-]\d\d(?::?\d\d)?)\b)?"
)


def parse_line_time(line: bytes, read_at: float) -> float:
    """Return the wall-clock time in `line`, or `read_at` if it has none in the hour before that.

    A time without a zone is taken as local. The limit rejects a time from another zone.
    """
    if match := _TIMESTAMP.search(line, 0, _MAX_HEADER_BYTES):
        text = match[1].replace(b"/", b"-") + (match[2] or b"").replace(b"UTC", b"Z")
        with suppress(ValueError, OverflowError, OSError):
            written_at = datetime.fromisoformat(text.decode()).timestamp()
            if 0 <= read_at - written_at < HOUR:
                return written_at
    return read_at
