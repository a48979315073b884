"""`[[backup]]`."""

import os
import re
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from autoops.config.base import ConfigTable
from autoops.config.schedule import CycleTiming
from autoops.units import HOUR, Duration
lazy from autoops.config.databases import validate_database_urls

BUILTIN_JOB_NAME = "autoops"
"""The built-in job, which saves autoops's own configuration and state."""
_MIN_AFTER_TIMEOUT_S = 30.0


class BackupConfig(ConfigTable, frozen=True):
    name: str
    """The prefix of each archive's name, or the tag of each restic snapshot."""
    sources: tuple[Path, ...] = ()
    """Files and directories. Symbolic links below them are saved as links."""
    databases: tuple[str, ...] = ()
    """PostgreSQL and MySQL databases to dump, such as `postgresql:///shop`."""
    destination: Path | None = None
    """An existing directory for `.tar.zst` archives."""
    restic: str | None = None
    """A restic repository, instead of a destination."""
    password_file: Path | None = None
    """A file with the repository's password. Without it, restic's environment variables apply."""
    keep: int = 7
    """How many complete versions are retained. At most as many incomplete ones are retained."""
    exclude: tuple[str, ...] = ()
    """Names (`*.tmp`), path suffixes (`cache/thumbs`) or full paths (`/srv/site/cache`)."""
    timeout: Duration = Duration(12 * HOUR)
    """A scheduled run that takes longer is terminated and counts as failed."""
    schedule: CycleTiming | None = None
    """An interval or a cron expression. Without it, the job runs with the daily-ops cycle."""
    keep_daily: int = 0
    """Also retains the last complete version of each of this many days that have one."""
    keep_weekly: int = 0
    """Like `keep_daily`, for ISO weeks."""
    keep_monthly: int = 0
    """Like `keep_daily`, for calendar months."""
    before_command: tuple[str, ...] = ()
    """Runs before the sources and the destination are examined. If it fails, the backup fails."""
    after_command: tuple[str, ...] = ()
    """Runs once after each backup, even a failed or interrupted one."""
    hook_timeout: Duration | None = None
    """The time limit of each of the two commands."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r'(?![-. ])[^\x00-\x1f/\\:*?"<>|,]{1,48}', self.name):
            raise ValueError(
                'name becomes part of file names; use up to 48 letters, digits, "-" or "_"'
            )
        if not self.sources and not self.databases:
            raise ValueError('sources is empty; list what to save, as in sources = ["/srv/site"]')
        if self.databases:
            validate_database_urls(self.databases)
        if bool(self.destination) == bool(self.restic):
            raise ValueError("set either destination (a directory) or restic (a repository)")
        if self.destination in self.sources:
            raise ValueError(f"{self.destination} is both source and destination; change one")
        if self.password_file and not self.restic:
            raise ValueError("archives are not encrypted; password_file needs restic instead")
        for pattern in self.exclude_patterns:
            if not pattern or "**" in pattern or pattern.startswith("!"):
                raise ValueError(
                    f'exclude cannot use "{pattern}"; write a name like "*.tmp" or a path like'
                    ' "/srv/*/cache", without "**" or "!"'
                )
        self._validate_limits()
        self._validate_hooks()

    def _validate_hooks(self) -> None:
        for key, command in self.hooks.items():
            if not command[0].strip():
                raise ValueError(f'{key} names no program; write it like ["mount", "/mnt/backup"]')
            if any("\0" in argument for argument in command):
                raise ValueError(f"{key} contains a NUL character; remove it")

    def _validate_limits(self) -> None:
        if self.keep < 1:
            raise ValueError("keep must be at least 1")
        for key, count in self.retention_counts.items():
            if count < 0:
                raise ValueError(f"{key} is {count}; it must be 0 or more")
        for key, timeout in (("timeout", self.timeout), ("hook_timeout", self.hook_timeout)):
            if timeout is not None and timeout < 1:
                raise ValueError(f'{key} must be at least "1s"')

    def get_local_directory(self, config_dir: Path) -> Path | None:
        """Return the directory that contains the versions, or None for a remote repository."""
        if not self.restic:
            return self.destination
        if re.match(r"(?!local:)\w{2,}:", self.restic):  # one letter is a Windows drive
            return None
        return config_dir / os.path.expanduser(self.restic.removeprefix("local:"))

    def drop_schedule(self) -> Self:
        """Return a copy that can be encoded as JSON, which a schedule cannot."""
        return replace(self, schedule=None)

    @property
    def retention_counts(self) -> dict[str, int]:
        """The retention keys that are not 0, with their values."""
        keys = ("keep", "keep_daily", "keep_weekly", "keep_monthly")
        return {key: count for key in keys if (count := getattr(self, key))}

    @property
    def hooks(self) -> dict[str, tuple[str, ...]]:
        """The hook commands that are set, by key."""
        keys = ("before_command", "after_command")
        return {key: command for key in keys if (command := getattr(self, key))}

    @property
    def before_timeout_s(self) -> float:
        return self.hook_timeout or min(self.timeout, HOUR)

    @property
    def after_timeout_s(self) -> float:
        return self.hook_timeout or max(self.before_timeout_s, _MIN_AFTER_TIMEOUT_S)

    @property
    def exclude_patterns(self) -> tuple[str, ...]:
        """`exclude`, without the prefixes and suffixes that only other backup tools need."""
        return tuple(
            pattern.removeprefix("./").removeprefix("**/").removesuffix("/**").rstrip("/")
            for pattern in self.exclude
        )
