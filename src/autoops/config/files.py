"""`[[watch]]`."""

from pathlib import Path

from autoops.config.base import ConfigTable


class WatchConfig(ConfigTable, frozen=True):
    path: Path
    """A file, or a directory with its contents. If it is missing, its creation is a change."""
    restore: bool = False
    """Keep a private copy of the contents, quarantine added files and revert changes."""
    ignore: tuple[str, ...] = ()
    """Glob patterns. An ignored directory is ignored with all of its contents.

    `*.pyc` matches a name at any depth. A pattern with a slash, such as `cache/*`, matches the path
    below `path`, or the full path.
    """

    def __post_init__(self) -> None:
        if any(wildcard in str(self.path) for wildcard in "*?") and not self.path.exists():
            raise ValueError("path cannot be a glob; name the directory, and exclude with ignore")
        if not all(pattern.strip("/\\ ") for pattern in self.ignore):
            raise ValueError('ignore has an empty pattern; write one like "*.tmp" or "cache/*"')
