"""Selects the line of a program's output that best explains its failure."""

import re
from collections.abc import Sequence

_CAUSE_PATTERN = r"(?i)error|exception|fatal|emerg|panic"
_SYMPTOM_PATTERN = rf"{_CAUSE_PATTERN}|crit|fail|cannot|can't|denied|no such|not found"
_CONTINUATION_PATTERN = r"\s|(?:LINE \d+|DETAIL|HINT|CONTEXT|STATEMENT|QUERY): "
"""Matches a frame of a stack trace, or a line that PostgreSQL appends to an error."""
_MAX_CAUSE_DISTANCE, _MAX_LINE_LENGTH = 10, 2000


def select_error_line(lines: Sequence[str], *, or_last_line: bool = True) -> str:
    """Return the last of `lines` that names an error; otherwise the last line, or ""."""
    lines = [line[:_MAX_LINE_LENGTH] for line in lines if line.strip()]
    lines = [line for line in lines if not re.match(_CONTINUATION_PATTERN, line)] or lines
    for pattern in (_CAUSE_PATTERN, _SYMPTOM_PATTERN, "") if or_last_line else (_CAUSE_PATTERN,):
        for line in reversed(lines[-_MAX_CAUSE_DISTANCE:] if pattern == _CAUSE_PATTERN else lines):
            if re.search(pattern, line):
                return line.strip()
    return ""
