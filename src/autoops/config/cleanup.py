"""`[[cleanup]]`."""

import re
from pathlib import Path

from autoops.config.base import ConfigChoice, ConfigTable
from autoops.units import Duration, Size

_LOG_NAME_PATTERN = re.compile(r"(?<![a-z])log(s|files)?(?![a-z])", re.IGNORECASE)


class CleanupKind(ConfigChoice):
    LOGS = "logs"
    TEMP = "temp"


class CleanupConfig(ConfigTable, frozen=True):
    path: Path
    """The directory to clean, recursively. The directory itself is never removed."""
    older_than: Duration
    """A file that was written, changed or read more recently is never deleted.

    This applies even on a full disk. Renaming or reading a rotated log does not count.
    """
    pattern: str | tuple[str, ...] = "*"
    """Only files whose name matches one of these, such as `*.log`."""
    exclude: str | tuple[str, ...] = ()
    """Files and directories to skip, by name or by path below `path`, in any letter case."""
    larger_than: Size | None = None
    """Only files larger than this."""
    max_size: Size | None = None
    """Delete old files, oldest first, only while the matching files total more than this."""
    compress_after: Duration | None = None
    """Files of this age are compressed with gzip until `older_than` deletes them."""
    trim: bool = False
    """When the disk is full, an open log may be truncated to its last `keep_tail` bytes."""
    keep_tail: Size = Size(250_000)
    kind: CleanupKind | None = None
    """Selects the tool that applies the rule: `cleanup-logs` or `cleanup-temp`.

    The default is `logs` if the rule compresses, trims, or has the word "log" in its path or
    pattern.
    """

    def __post_init__(self) -> None:
        if re.search(r"[*?]", str(self.path)):
            raise ValueError('path cannot be a glob; name the directory, and add pattern = "*.log"')
        if not self.patterns or not all(map(str.strip, self.patterns + self.excludes)):
            raise ValueError("an empty pattern or exclude matches nothing; remove it")
        if pattern := next((text for text in self.patterns if re.search(r"[/\\]", text)), None):
            raise ValueError(f'pattern "{pattern}" must be a file name; put its directory in path')
        if self.compress_after is not None and self.compress_after >= self.older_than:
            raise ValueError("compress_after must be shorter than older_than, which deletes files")

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.pattern,) if isinstance(self.pattern, str) else self.pattern

    @property
    def excludes(self) -> tuple[str, ...]:
        return (self.exclude,) if isinstance(self.exclude, str) else self.exclude

    @property
    def effective_kind(self) -> CleanupKind:
        if self.kind:
            return self.kind
        has_log_name = any(map(_LOG_NAME_PATTERN.search, (*self.path.parts, *self.patterns)))
        is_log_rule = has_log_name or self.trim or self.compress_after is not None
        return CleanupKind.LOGS if is_log_rule else CleanupKind.TEMP
