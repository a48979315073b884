"""Removes what Docker, Kubernetes and syslog wrap around the line that a program wrote."""

import re

from autoops.model import FrozenStruct
from autoops.tools.logs.json_levels import decode_fields
from autoops.tools.logs.levels import find_level
from autoops.tools.logs.reader import ANSI_SEQUENCE_PATTERN

ANSI_ESCAPE = re.compile(rf"(?:\x1b|\\u001[bB]){ANSI_SEQUENCE_PATTERN}")
"""A terminal escape sequence, raw or as JSON escapes it."""

_CRI_HEADER = re.compile(r"\S{1,80} (std(?:out|err)) ([FP]) ")
_SYSLOG_HEADER = re.compile(
    r"(?:[A-Z][a-z]{2} [ \d]?\d [\d:.]++|\d{4}-[\d:.TZ+-]++) \S++ ([\w./@-]++\[\d++\]): "
)


class LogRecord(FrozenStruct, frozen=True):
    text: str
    stream: str = ""
    """Distinguishes the writers whose lines are interleaved in one file."""
    is_partial: bool = False
    """A container runtime split the line, and the next record of `stream` continues it."""


def unwrap_line(line: str) -> LogRecord:
    if "\x1b" in line or "\\u001" in line:
        line = ANSI_ESCAPE.sub("", line)
    if line.startswith("{") and '"log"' in line:
        fields = decode_fields(line) or {}
        if isinstance(text := fields.get("log"), str) and not find_level(line):
            stream = str(fields.get("stream", ""))
            return LogRecord(text.rstrip("\r\n"), stream, bool(stream) and not text.endswith("\n"))
    elif header := _CRI_HEADER.match(line):
        return LogRecord(line[header.end() :], header[1], header[2] == "P")
    elif (header := _SYSLOG_HEADER.match(line)) and not find_level(header[0]):
        return LogRecord(line[header.end() :], header[1])
    return LogRecord(line)
