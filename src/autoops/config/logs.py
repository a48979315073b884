"""`[[log]]`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import re2

from autoops.config.base import ConfigTable
from autoops.units import DAY, MINUTE, Duration

_LINE_ANCHORS = {r"\A": "^", r"\z": "$", r"\Z": "$"}


class LogConfig(ConfigTable, frozen=True):
    path: Path | None = None
    """A file or a glob. If unset, "journal" or "eventlog", the table configures the system log."""
    match: tuple[str, ...] = ()
    """RE2 patterns. Without any, a line counts when its level is error or worse."""
    ignore: tuple[str | int, ...] = ()
    """RE2 patterns for lines that never count; for the system log also units, providers and ids."""
    encoding: str = "utf-8"
    """A byte order mark overrides it."""
    limit: int = 10
    """This many matches in the window open an incident."""
    window: Duration = Duration(MINUTE)
    """How long a match counts, from the time when it was read."""
    channels: tuple[str, ...] = ("System", "Application")
    """The Windows Event Log channels to read."""

    def is_system(self, config_dir: Path) -> bool:
        """Return whether this is the system log. The loader resolves "journal" as a path."""
        return self.path is None or (
            self.path.parent == config_dir and self.path.name.lower() in ("journal", "eventlog")
        )

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise ValueError("limit must be at least 1")
        if not 0.1 <= self.window <= 30 * DAY:
            raise ValueError('window must be between "100ms" and "30d"')
        if not self.channels:
            raise ValueError('channels is empty; list one, such as "System"')
        try:
            b"\xff\n".decode(self.encoding, "replace")
        except LookupError, ValueError:
            raise ValueError(
                f'encoding "{self.encoding}" is not known; use a name such as "utf-8",'
                ' "utf-16-le", "cp1252" or "shift_jis"'
            ) from None
        _validate_patterns("match", self.match)
        _validate_patterns("ignore", [str(pattern) for pattern in self.ignore])


def compile_alternation(patterns: Sequence[str]) -> Any:
    """Compile `patterns` into one RE2 regex over UTF-8 bytes, or raise `ValueError`.

    No match spans lines.
    """
    return _compile_pattern("|".join(f"(?m:{pattern})" for pattern in patterns))


def _compile_pattern(pattern: str) -> Any:
    pattern = re.sub(r"\\.", lambda escape: _LINE_ANCHORS.get(escape[0], escape[0]), pattern)
    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def _validate_patterns(key: str, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if not pattern:
            raise ValueError(f"{key} has an empty pattern, which matches every line; remove it")
        if re.search(r"[\b\n]", pattern):
            raise ValueError(
                f"{key} pattern {pattern!r} has a backslash that was read as an escape;"
                r" put it in single quotes, as in '\berror\b'"
            )
        try:
            _compile_pattern(pattern)
        except ValueError as error:
            raise ValueError(
                f"{key} pattern '{pattern[:200]}' is not valid ({str(error)[:200]}); put a"
                " backslash before a literal ( [ * + or ?, and use no lookaround or backreference"
            ) from None
    if patterns:
        try:
            compile_alternation(patterns)
        except ValueError as error:
            raise ValueError(f"{key}: {error}; split it over several [[log]] tables") from None
