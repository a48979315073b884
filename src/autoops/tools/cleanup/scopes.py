"""Determines which paths the `[[cleanup]]` rules cover, and which they must skip."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from autoops.base.globs import compile_globs
from autoops.config.cleanup import CleanupConfig
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import mounts, paths, protected, trees
from autoops.host.container_storage import is_engine_data_directory
from autoops.host.types.trees import get_file_identity
from autoops.tools.cleanup.compression import SUFFIX_PATTERNS

_PLATFORM_CASE_FLAG = re.IGNORECASE if os.path.normcase("A") == "a" else re.NOFLAG


class CleanupRule:
    """A `[[cleanup]]` entry with compiled patterns."""

    def __init__(self, rule_config: CleanupConfig) -> None:
        self.config = rule_config
        patterns = list(rule_config.patterns)
        if rule_config.compress_after is not None:  # the rule covers its compressed copies too
            patterns += [pattern + suffix for pattern in patterns for suffix in SUFFIX_PATTERNS]
        self.matches_all_files = "*" in patterns and rule_config.larger_than is None
        self._include_regex = (
            None if "*" in patterns else compile_globs(patterns, _PLATFORM_CASE_FLAG)
        )
        excludes = map(self._normalize_exclude, rule_config.excludes)
        # An exclude matches at any depth, and also matches everything below it.
        globs = (glob for e in excludes for glob in (e, f"{e}/*", f"*/{e}", f"*/{e}/*"))
        self._exclude_regex = compile_globs(globs, re.IGNORECASE)

    def is_excluded(self, path: str) -> bool:
        return bool(self._exclude_regex and self._exclude_regex.match(path))

    def matches_file(self, name: str, path: str) -> bool:
        """Return whether the rule covers the file `name`. `path` is relative to the rule's path."""
        if self._include_regex and not self._include_regex.match(name):
            return False
        return not self.is_excluded(path)

    def _normalize_exclude(self, exclude: str) -> str:
        """Return `exclude` as a relative path with `/` separators."""
        path = PurePath(exclude)
        base = self.config.path if path.is_relative_to(self.config.path) else path.anchor
        return os.path.normpath(path.relative_to(base)).replace(os.sep, "/")


@dataclass
class CleanupScope:
    """One directory with its rules."""

    root: Path
    """The real path, without symbolic links."""
    rules: Sequence[CleanupRule]
    mount: mounts.Mount
    excluded_paths: set[str] = field(default_factory=set)
    excluded_ids: set[tuple[int, int]] = field(default_factory=set)
    """`excluded_paths` by device and inode, since a bind mount gives a directory other paths."""
    subdirectory: str = ""
    """If not empty, only this directory below the root is cleaned."""

    def allows_entry(self, directory: str, name: str, file_stat: trees.FileStat) -> bool:
        """Return whether the entry `name` in the absolute `directory` may be changed or entered."""
        return not (
            protected.is_cleanup_exempt_name(name)
            or (file_stat.device, file_stat.inode) in self.excluded_ids
            or f"{directory}{os.sep}{name}" in self.excluded_paths
            or (
                file_stat.kind is trees.FileType.DIRECTORY
                and is_engine_data_directory(f"{directory}{os.sep}{name}")
            )
        )


def build_scope(ctx: Context, path: Path, rule_configs: Iterable[CleanupConfig]) -> CleanupScope:
    """Return the scope of `path`. Raise `AutoopsError` or `OSError` if no rule may clean it.

    A subdirectory that has rules of its own is excluded.
    """
    root, mount_table = trees.resolve_trusted_path(path), mounts.list_mounts()
    if reason := protected.get_cleanup_exemption_reason(path):
        raise AutoopsError(f"{reason}; set path to a directory that holds only what may be deleted")
    scope = CleanupScope(
        root,
        [CleanupRule(rule_config) for rule_config in rule_configs],
        mounts.find_mount(root, mount_table),
        {str(mount.path) for mount in mount_table},  # a single file can be mounted too
    )

    def identify_directory(directory: Path) -> tuple[str, tuple[int, int] | None]:
        mount = mounts.find_mount(directory, mount_table)
        if mount.may_hang and mount.device != scope.mount.device:
            return str(directory), None  # it is not in this tree, and `stat` might hang
        return os.path.realpath(directory), get_file_identity(directory)

    for directory, description, includes_descendants in _iter_reserved_directories(ctx):
        real_path, identity = identify_directory(directory)
        for ancestor in (root, *root.parents) if includes_descendants else (root,):
            if str(ancestor) == real_path or (identity and identity == get_file_identity(ancestor)):
                relation = "is" if ancestor == root else "is inside"
                raise AutoopsError(
                    f"{path} {relation} {description}; set path to another directory"
                )
    other_directories = [directory for directory, *_ in _iter_reserved_directories(ctx)] + [
        rule.path for rule in ctx.config.cleanups
    ]
    for real_path, identity in map(
        identify_directory, (*other_directories, *protected.list_cleanup_exempt_directories())
    ):
        scope.excluded_paths.add(real_path)
        scope.excluded_ids.update([identity] if identity else [])
    return scope


def group_by_directory(rule_configs: Iterable[CleanupConfig]) -> dict[Path, list[CleanupConfig]]:
    rules_by_directory: dict[Path, list[CleanupConfig]] = {}
    for rule_config in rule_configs:
        rules_by_directory.setdefault(rule_config.path, []).append(rule_config)
    return rules_by_directory


def _iter_reserved_directories(ctx: Context) -> Iterator[tuple[Path, str, bool]]:
    """Yield each directory, its description, and whether its subdirectories are reserved too."""
    home = ctx.home
    for directory in (*home.internal_directories, paths.get_volatile_directory(home)):
        yield directory, "a directory that autoops manages itself", True
    for directory in (home.data_dir, home.config_dir):
        yield directory, "the home of autoops", False
    yield Path(__file__).parents[2], "autoops's own code", True
    yield Path(sys.prefix), "the Python that runs autoops", sys.prefix != sys.base_prefix
    for job in ctx.config.backups:
        if destination := job.get_local_directory(home.config_dir):
            yield destination, f'the destination of the backup "{job.name}"', True
