"""Expands the `path` of a `[[log]]` table into the files to read and the directories to watch."""

import glob
import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from autoops.home import Home
from autoops.tools.logs.rotation import COMPRESSED_EXTENSIONS

MAX_FILE_COUNT = 5000


class LogPathExpander:
    def __init__(
        self, path: Path, home: Home, allowed_paths: Collection[str] | None = None
    ) -> None:
        self._allowed_paths = allowed_paths
        self.path = str(path)
        self._own_prefixes = tuple(
            f"{directory}{os.sep}" for directory in home.internal_directories
        )
        self._home = home
        # An existing directory is taken literally, even if its name contains brackets.
        self._base_directory = next(
            (directory for directory in path.parents if os.path.isdir(directory)), path.parent
        )
        self._parts = path.relative_to(self._base_directory).parts
        self._has_wildcards = any(glob.has_magic(part) for part in self._parts)

    def list_files(self) -> list[str]:
        """Return at most `MAX_FILE_COUNT + 1` files. A literal path is returned even if absent."""
        if not self._has_wildcards or os.path.lexists(self.path):
            return [] if self.is_own_file(self.path) else [self.path]
        matches = (
            path
            for path in self._expand_glob(self._parts)
            if not path.lower().endswith(COMPRESSED_EXTENSIONS)
            and os.path.exists(path)
            and not os.path.isdir(path)
            and not self.is_own_file(path)
            and (self._allowed_paths is None or path in self._allowed_paths)
        )
        return sorted(islice(matches, MAX_FILE_COUNT + 1))

    def list_directories(self) -> set[str]:
        """Return the directories in which a matching file, or one of its parents, can appear."""
        directories = {str(self._base_directory)}
        for depth in range(1, len(self._parts) + (self._parts[-1:] == ("**",))):
            directories.update(
                islice(self._expand_glob((*self._parts[:depth], "")), MAX_FILE_COUNT)
            )
        return {os.path.normpath(directory) for directory in directories}

    def is_relevant_path(self, path: str) -> bool:
        """Return whether a change to `path` can affect `list_files` or `list_directories`."""
        name = os.path.basename(path)
        if path in (self.path, str(self._base_directory)):
            return True
        if self._parts and fnmatch(name, self._parts[-1]):
            return not name.lower().endswith(COMPRESSED_EXTENSIONS) and not self.is_own_file(path)
        return any(fnmatch(name, part) for part in self._parts[:-1]) and os.path.isdir(path)

    def is_own_file(self, path: str) -> bool:
        """Return whether `path` is one of autoops's own files, which are not read.

        Service output is stored in the log directory, and is read if `self.path` is inside it.
        """
        if not path.startswith(self._own_prefixes):
            return False
        log_directory = self._home.logs_dir
        is_daily_log = fnmatch(path, os.path.join(glob.escape(str(log_directory)), "ops-*.log*"))
        return is_daily_log or not Path(self.path).is_relative_to(log_directory)

    def _expand_glob(self, parts: tuple[str, ...]) -> Iterator[str]:
        return glob.iglob(
            os.path.join(glob.escape(str(self._base_directory)), *parts), recursive=True
        )
