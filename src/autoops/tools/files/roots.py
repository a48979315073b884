"""The watched roots: each `[[watch]]`, the configuration directory and the Claude workspace."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from autoops.base.globs import compile_globs
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import trees
from autoops.tools.files import mount_changes, package_changes
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.content_store import ContentStore
from autoops.tools.files.root_baseline import RootBaseline
lazy from autoops.base import quarantine

_STORE_KEY_PREFIX = "files:"


@dataclass(frozen=True)
class WatchRoot:
    path: Path
    is_configured: bool
    restore: bool = False
    is_shallow: bool = False
    """Subdirectories are not watched."""
    ignore_regex: re.Pattern[str] | None = None
    """Matches the baseline paths that are not watched."""
    is_canary: bool = False
    """The root belongs to a drill, so no package or deployment writes to it."""
    own_parents: frozenset[str] = frozenset()
    """Directories that autoops creates on demand, such as the parents of a backup destination."""

    @property
    def subject(self) -> str:
        return str(self.path)

    @property
    def ignored_pattern(self) -> str:
        return self.ignore_regex.pattern if self.ignore_regex else ""

    def is_ignored(self, path: str) -> bool:
        return bool(self.ignore_regex and self.ignore_regex.match(path))

    def covers_path(self, path: str) -> bool:
        """Return whether a scan reaches `path`: neither it nor an ancestor is excluded."""
        path_prefixes = list_path_prefixes(path)
        return not any(map(self.is_ignored, path_prefixes)) and not (
            self.is_shallow and len(path_prefixes) > 1
        )

    def get_full_path(self, path: str) -> str:
        """Convert the baseline path `path` to an absolute path."""
        return self.subject.rstrip(os.sep) + path.replace("/", os.sep) if path else self.subject

    def get_baseline_path(self, full_path: Path) -> str | None:
        """Reverse `get_full_path`, also through links. Return None for a path outside the root."""
        resolved_path = Path(os.path.realpath(full_path.parent), full_path.name)
        for candidate_path, root_path in (
            (full_path, self.path),
            (resolved_path, Path(os.path.realpath(self.path))),
        ):
            if candidate_path.is_relative_to(root_path):
                return "".join(f"/{name}" for name in candidate_path.relative_to(root_path).parts)
        return None

    def find_overlap(self, path: Path) -> str | None:
        """Return the baseline path of the part of this root that is at or below `path`, if any."""
        target = Path(os.path.realpath(path))
        if self.path.is_relative_to(path) or Path(self.resolve_path()).is_relative_to(target):
            return ""
        baseline_path = self.get_baseline_path(target)
        return self.get_baseline_path(path) if baseline_path is None else baseline_path

    def resolve_path(self) -> str:
        try:
            return str(trees.resolve_trusted_path(self.path))
        except OSError:
            return self.subject  # the scan reports the error


def list_path_prefixes(path: str) -> list[str]:
    """Return `["/a", "/a/b"]` for `/a/b`."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(2, len(names) + 1)]


def list_roots(ctx: Context) -> list[WatchRoot]:
    config, home = ctx.config, ctx.home
    own_paths = [*home.internal_directories, home.drills_dir, *_list_own_output_paths(ctx)]
    roots_by_path: dict[Path, WatchRoot] = {}
    for watch in config.watches:
        ignore_globs = [
            *_list_descendant_patterns(watch.path, own_paths),
            *(_anchor_pattern(watch.path, pattern) for pattern in watch.ignore),
        ]
        root = WatchRoot(
            watch.path,
            True,
            watch.restore,
            ignore_regex=compile_globs([*ignore_globs, *_list_backup_patterns(ctx, watch.path)]),
            is_canary=watch.path.is_relative_to(home.drills_dir),
            own_parents=frozenset(_list_parents(watch.path, own_paths)),
        )
        roots_by_path.setdefault(watch.path, root)
    for path, is_shallow in ((home.config_dir, True), (config.claude.workspace, False)):
        if path:
            ignore_globs = [
                *_list_descendant_patterns(path, own_paths),
                *_list_log_patterns(ctx, path),
            ]
            ignore_globs += _list_editor_patterns(home.config_file.name) if is_shallow else []
            roots_by_path.setdefault(
                path,
                WatchRoot(
                    path, False, is_shallow=is_shallow, ignore_regex=compile_globs(ignore_globs)
                ),
            )
    return list(roots_by_path.values())


def get_configured_root(ctx: Context, path: Path) -> WatchRoot:
    for root in list_roots(ctx):
        if root.is_configured and root.path == path:
            return root
    raise AutoopsError(f"{path} is not configured as a [[watch]]")


def find_root_baseline(database: BaselineDatabase, root: WatchRoot) -> RootBaseline | None:
    metadata = database.get_root_metadata(root.subject)
    return metadata and RootBaseline(database, metadata)


def find_initialized_baseline(database: BaselineDatabase, root: WatchRoot) -> RootBaseline | None:
    root_baseline = find_root_baseline(database, root)
    return root_baseline if root_baseline and root_baseline.metadata.is_initialized else None


def ensure_root_baseline(ctx: Context, database: BaselineDatabase, root: WatchRoot) -> RootBaseline:
    """Return the baseline of `root`, creating an empty one if there is none."""
    while not (root_baseline := find_root_baseline(database, root)):
        database.add_root(root.subject, root.resolve_path(), is_lost=had_baseline(ctx, root))
    return root_baseline


def had_baseline(ctx: Context, root: WatchRoot) -> bool:
    """Return whether `root` has ever had a baseline.

    This flag is in the main store, so that deleting the baseline cannot hide a change.
    """
    return bool(ctx.store.key_value.get(_STORE_KEY_PREFIX + root.subject, bool))


def get_action_lock_name(root: WatchRoot) -> str:
    """Return the name of the lock that autoops holds while it changes files in `root`."""
    return f"files:changing:{root.subject}"


def finish_initial_scan(
    ctx: Context, root: WatchRoot, root_baseline: RootBaseline, packages_ns: int
) -> None:
    """Mark the baseline as initialized. `packages_ns` must be read before the scan starts."""
    if root.is_configured:
        package_changes.record_package_owners(root_baseline)
        mount_changes.accept_mounts(root_baseline, "")
    root_baseline.update_metadata(
        scanned_at=float(ctx.now().wall),
        ignored_pattern=root.ignored_pattern,
        packages_ns=packages_ns,
        is_initialized=True,
    )
    root_baseline.database.checkpoint()
    ctx.store.key_value.put(_STORE_KEY_PREFIX + root.subject, True)


def delete_root_state(ctx: Context, root: Path) -> None:
    """Delete a root's baseline and content store and, for a canary, its quarantine batches."""
    if ctx.read_only:
        return
    ctx.store.key_value.delete(_STORE_KEY_PREFIX + str(root))
    ContentStore(ctx.home, root).discard()
    if root.is_relative_to(ctx.home.drills_dir):
        quarantine.delete_canary_batches(ctx.home, str(root))
    with closing(BaselineDatabase(ctx.home.private_dir, write=True)) as database:
        database.delete_root(str(root))


def _list_own_output_paths(ctx: Context) -> Iterator[Path]:
    if ctx.config.metrics.textfile:
        yield ctx.config.metrics.textfile
    for job in ctx.config.backups:
        if directory := job.get_local_directory(ctx.home.config_dir):
            yield directory


def _list_backup_patterns(ctx: Context, root: Path) -> Iterator[str]:
    """Yield globs for the files of each backup job whose destination is `root` itself."""
    for job in ctx.config.backups:
        destination = job.get_local_directory(ctx.home.config_dir)
        if destination and os.path.realpath(destination) == os.path.realpath(root):
            yield "/*" if job.restic else f"/{glob.escape(job.name)}-*"
            yield from ("/.autoops-backups", "/autoops-*Z-*.toml", "/.*.partial")


def _list_editor_patterns(name: str) -> list[str]:
    """Return globs for the swap, lock, undo and backup files of `name`. autoops reads none."""
    return [f"/{name}?*", f"/.{name}*", f"/.#{name}", f"/#{name}#"]


def _list_parents(root: Path, paths: Iterable[Path]) -> Iterator[str]:
    for path in _locate_descendants(root, paths):
        yield from ("", *list_path_prefixes(path)[:-1])


def _list_descendant_patterns(root: Path, paths: Iterable[Path]) -> Iterator[str]:
    return map(glob.escape, _locate_descendants(root, paths))


def _locate_descendants(root: Path, paths: Iterable[Path]) -> Iterator[str]:
    real_path = Path(os.path.realpath(root))
    for path in (Path(os.path.realpath(path)) for path in paths):
        if path != real_path and path.is_relative_to(real_path):
            yield f"/{path.relative_to(real_path).as_posix()}"


def _list_log_patterns(ctx: Context, root: Path) -> Iterator[str]:
    for log in ctx.config.logs:
        if log.path and log.path.is_relative_to(root):
            pattern = f"/{log.path.relative_to(root).as_posix()}"
            if not fnmatch.fnmatchcase(f"/{ctx.home.config_file.name}", pattern):
                yield from (pattern, f"{pattern}[.-][0-9]*")  # with its rotations


def _anchor_pattern(root: Path, pattern: str) -> str:
    path = Path(pattern)
    with suppress(ValueError):
        return f"/{path.relative_to(root).as_posix()}"
    text = path.as_posix()
    if "/" not in pattern.replace(os.sep, "/").rstrip("/") or text.startswith("**/"):
        return f"*/{text.removeprefix('**/')}"
    return f"/{text.lstrip('/')}"
