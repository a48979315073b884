"""Decides whether a line begins an error event, so that an event of many lines counts once."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from autoops.tools.logs.envelopes import LogRecord, unwrap_line
from autoops.tools.logs.level_names import LogLevel
from autoops.tools.logs.levels import find_level

_MAX_PRECEDING_LINES, _MAX_FOLLOWING_LINES = 50, 500
_MAX_MESSAGE_LINES = 3
"""Lines without a level that may separate a logged message from its stack trace."""

_PLAIN_ERROR = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d[\d:.,Z+-]*+ (?:(?:- )?ERROR[ :]|\[(?:ERROR|error)\] )"
)
"""A fast path: the most common layouts skip parsing, which dominates the cost of many errors."""
_TRACEBACK = re.compile(r"(?:  \+ Exception Group )?Traceback \(most recent call last\):")
_UNCAUGHT_EXCEPTION = re.compile(
    r"Exception in thread |Unhandled [Ee]xception[.:]|thread '.*' (?:\(\d+\) )?panicked at "
    r"|\S+:\d+:in [`'].*\([\w:]*(?:Error|Exception)\)$"  # Ruby
    r"|terminate called after throwing "  # C++
    r"|[\d/:. ]*+http2?: panic serving "  # Go's net/http
)
_EXCEPTION = re.compile(
    r"(?:Uncaught )?(?:[\w$]++\.)*+(?:[A-Z][\w$]*)?(?:Error|Exception)(?: \[\w+\])?(?::|$)",
    re.ASCII,
)
_JAVA_PACKAGE = re.compile(r"(?:[a-z]\w*\.){2}")
_JAVA_CAUSE = "Caused by: "
_CHAINED_EXCEPTION_PREFIXES = (
    "During handling of the above exception",
    "The above exception was the direct cause",
)
_INDENTS = ("\t", "  ", "#011")  # rsyslog escapes a tab
_TIME = re.compile(r"\d\d:\d\d")


def extract_error(line: str, preceding: Iterable[str], following: Iterable[str]) -> str | None:
    """Return the line that describes the error event that `line` begins, or None if it begins none.

    `preceding` and `following` are the adjacent lines, nearest first, and are consumed lazily.
    """
    if _PLAIN_ERROR.match(line):
        return line
    record = unwrap_line(line)
    text = record.text
    preceding_records = _unwrap_stream(islice(preceding, _MAX_PRECEDING_LINES), record.stream)
    if record.stream:
        prefix, preceding_records = _join_partial_records(preceding_records)
        if prefix and (_is_trace_header(prefix) or _get_level(prefix) is LogLevel.ERROR):
            return None
        text = prefix + text
    level, level_end = find_level(text) or (None, 0)
    if level and _TIME.search(text, 0, level_end) and not _is_trace_header(text):
        return line if level is LogLevel.ERROR else None  # no continuation line has a timestamp
    if level is not LogLevel.ERROR and not _is_trace_header(text):
        return None
    if _is_continuation(text, (other_record.text for other_record in preceding_records)):
        return None
    if _TRACEBACK.match(text):  # the exception is on its last line
        following_lines = (
            other_record.text
            for other_record in _unwrap_stream(
                islice(following, _MAX_FOLLOWING_LINES), record.stream
            )
        )
        return next((text for text in following_lines if not text.startswith(_INDENTS)), line)
    return line


def _is_trace_header(text: str) -> bool:
    return bool(_TRACEBACK.match(text) or _EXCEPTION.match(text) or _UNCAUGHT_EXCEPTION.match(text))


def _get_level(text: str) -> LogLevel | None:
    return level_match[0] if (level_match := find_level(text)) else None


def _unwrap_stream(lines: Iterable[str], stream: str) -> Iterator[LogRecord]:
    return (record for record in map(unwrap_line, lines) if record.stream == stream)


def _join_partial_records(
    preceding_records: Iterator[LogRecord],
) -> tuple[str, Iterator[LogRecord]]:
    """Return the joined partial records at the start of `preceding_records`, and the rest."""
    prefix = ""
    for record in preceding_records:
        if not record.is_partial:
            return prefix, chain([record], preceding_records)
        prefix = record.text + prefix
    return prefix, preceding_records


def _is_continuation(text: str, preceding_lines: Iterator[str]) -> bool:
    if _UNCAUGHT_EXCEPTION.match(text):
        return False
    if text.startswith(_JAVA_CAUSE):
        return True
    if _is_trace_header(text):
        return _is_trace_attached(text, preceding_lines)
    if text.startswith(_INDENTS):
        parent_line = next((line for line in preceding_lines if not line.startswith(_INDENTS)), "")
        return bool(_get_level(parent_line)) or _is_trace_header(parent_line)
    # A message may quote another program's error on its second line.
    parent_line = next(preceding_lines, "") if text.partition(":")[0].isalpha() else ""
    return _has_timestamp(parent_line) and _get_level(parent_line) in (
        LogLevel.WARNING,
        LogLevel.ERROR,
    )


def _has_timestamp(text: str) -> bool:
    """Return whether a time precedes the level of `text`."""
    return bool((level_match := find_level(text)) and _TIME.search(text, 0, level_match[1]))


def _is_trace_attached(header: str, preceding_lines: Iterator[str]) -> bool:
    """Return whether the trace belongs to a logged message or to the trace before it."""
    is_traceback, message_line_count = bool(_TRACEBACK.match(header)), 0
    for line in preceding_lines:
        if line.startswith(_CHAINED_EXCEPTION_PREFIXES):
            return True
        if not line or line.startswith(_INDENTS):
            if message_line_count or not line.lstrip().startswith(('File "', "at ")):
                continue
            # A Python traceback ends with its exception, whereas other traces begin with it.
            return not is_traceback and line.lstrip().startswith("File")
        if _UNCAUGHT_EXCEPTION.match(line):
            return is_traceback
        if _is_trace_header(line) or line.startswith(_JAVA_CAUSE):
            return False
        if level := _get_level(line):
            # An uncaught exception follows whatever was logged last, which is usually INFO.
            return level is not LogLevel.INFO or bool(_JAVA_PACKAGE.match(header))
        message_line_count += 1
        if message_line_count > _MAX_MESSAGE_LINES:
            break
    return False
