"""Accepts the current state of watched files as their baseline."""

import os
from collections.abc import Iterable
from contextlib import closing, nullcontext
from pathlib import Path

from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import packages
from autoops.host.trees import FileType
from autoops.model import Target
from autoops.tools.files import mount_changes, package_changes, roots
from autoops.tools.files.baseline import (
    BaselineDatabase,
    CorruptBaselineError,
    move_corrupt_baseline,
)
from autoops.tools.files.content_store import ContentStore
from autoops.tools.files.root_baseline import RootBaseline
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import RootScanner
from autoops.units import format_count

_LOCK_TIMEOUT_S = 30.0


def accept_changes(ctx: Context, subject: str) -> str | None:
    """Make the current state of the path `subject` its baseline, and describe what changed.

    `subject` may be a root, a directory or a file. Return None if it is not a watched path.
    """
    if not subject.strip() or "\0" in subject:
        return None
    full_path = Path(os.path.abspath(os.path.expanduser(subject)))
    locations = [
        (root, path)
        for root in roots.list_roots(ctx)
        if (path := root.get_baseline_path(full_path)) is not None
    ]
    if not locations:
        return None
    targets = [Target.for_path(root.path) for root, _ in locations]  # the locks of a restore
    with (
        nullcontext(True)
        if ctx.read_only
        else ctx.locks.acquire(*targets, timeout_s=_LOCK_TIMEOUT_S) as is_acquired
    ):
        if not is_acquired:
            raise AutoopsError(f"{full_path} is being restored; try again when that has finished")
        try:
            return _accept_in_roots(ctx, locations)
        except CorruptBaselineError:
            if ctx.read_only:
                raise
            move_corrupt_baseline(ctx.home.private_dir)
            return _accept_in_roots(ctx, locations)


def accept_paths(
    ctx: Context,
    root: WatchRoot,
    root_baseline: RootBaseline,
    paths: Iterable[str],
    *,
    recursive: bool,
) -> int:
    """Durably accept the observed state of `paths`, and return how many paths differed."""
    accepted_count = 0
    with root_baseline.database.transaction():
        for path in paths:
            accepted_count += root_baseline.accept_path(path, recursive=recursive)
            while path:  # the baseline must also contain the parent directories
                row = root_baseline.get_row(path := path.rpartition("/")[0])
                if (
                    not row
                    or not row.observed_state
                    or (row.expected_state or "").startswith(FileType.DIRECTORY)
                ):
                    break
                accepted_count += root_baseline.accept_path(path)
    if root.restore and not ctx.read_only:
        for _ in ContentStore(ctx.home, root.path).save(root_baseline, enabled=True):
            ctx.listener.on_progress(f"Saving {root.subject}")
    root_baseline.database.checkpoint()
    return accepted_count


def find_scan_start(root_baseline: RootBaseline, path: str) -> str:
    """Return `path` or its topmost unobserved ancestor, so that a scan records new parents."""
    ancestors = ("", *roots.list_path_prefixes(path))
    return next(
        (parent for parent in ancestors if not root_baseline.get_observed_state(parent)), path
    )


def _accept_in_roots(ctx: Context, locations: list[tuple[WatchRoot, str]]) -> str | None:
    with closing(BaselineDatabase(ctx.home.private_dir, write=not ctx.read_only)) as database:
        messages = [_accept_in_root(ctx, database, root, path) for root, path in locations]
    return "; ".join(dict.fromkeys(filter(None, messages))) or None


def _accept_in_root(
    ctx: Context, database: BaselineDatabase, root: WatchRoot, path: str
) -> str | None:
    if not root.covers_path(path):
        return None
    root_baseline = roots.find_root_baseline(database, root)
    if (
        path
        and not os.path.lexists(root.get_full_path(path))
        and not (root_baseline and root_baseline.get_row(path))
    ):
        return None
    root_baseline = roots.ensure_root_baseline(ctx, database, root)
    packages_ns = packages.get_database_mtime_ns()
    is_initial_scan = not root_baseline.metadata.is_initialized
    RootScanner(ctx, root, root_baseline).run(
        ["" if is_initial_scan else find_scan_start(root_baseline, path)]
    )
    unreadable_count, read_errors = root_baseline.get_read_errors(1)
    if "" in read_errors:
        raise AutoopsError(f"cannot read {root.subject}: {read_errors['']}")
    if path and not root_baseline.get_row(path):
        return None
    if not path:
        root_baseline.update_metadata(is_lost=False, real_path=root.resolve_path())
    if is_initial_scan:
        roots.finish_initial_scan(ctx, root, root_baseline, packages_ns)
    elif root.is_configured:
        mount_changes.accept_mounts(root_baseline, path)
    root_baseline = roots.ensure_root_baseline(ctx, database, root)
    accepted_count = accept_paths(ctx, root, root_baseline, [path], recursive=True)
    if is_initial_scan:
        file_count = root_baseline.count_entries()
        message = f"the current state of {root.subject} ({format_count(file_count, 'file')})"
    else:
        message = f"{format_count(accepted_count, 'change')} to {root.get_full_path(path)}"
        if accepted_count and root.is_configured:
            package_changes.record_package_owners(root_baseline)
    return (
        f"{message}, but {format_count(unreadable_count, 'path')} could not be read"
        if unreadable_count and not path
        else message
    )
