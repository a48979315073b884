"""Accepts the changes that autoops itself makes in a watched root.

    with own_changes.track(ctx, [directory]) as changes:
        ...
        changes.add_removed(path)
        changes.add_written(other_path)

The check reports nothing new about the affected roots until the block ends. Then a recorded path
is accepted if it is still as the action left it. Any other change is reported as usual.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.trees import FileType
from autoops.model import Status
from autoops.tools.files import acceptance, file_state, mount_changes, roots, tamper_detection
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.content_store import stat_entry
from autoops.tools.files.root_baseline import BaselineRow, RootBaseline, is_within
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import RootScanner

_LOCK_TIMEOUT_S = 5.0

type StrPath = str | Path


class _RecordedChange(NamedTuple):
    state: str | None = None
    """The state line that the action produced. None if it removed the entry or `inode` is set."""
    inode: tuple[int, int] | None = None
    """The device and inode of an entry whose content the action does not know."""
    source: str | None = None


class OwnChangeRecorder:
    """The paths that one action has changed. Paths outside all watched roots are ignored.

    `source` names a file that the new content derives from. If that file differed from the
    baseline before the action, neither the result nor the removal of `source` is accepted.
    """

    def __init__(self, tracked_roots: Iterable[WatchRoot] = ()) -> None:
        self.changes_by_root: dict[WatchRoot, dict[str, _RecordedChange]] = {
            root: {} for root in tracked_roots
        }
        self.stat_signatures: dict[tuple[int, int], str] = {}
        """Keyed by inode, because a new hard link changes the signature of every name."""

    def add_removed(self, path: StrPath) -> None:
        self.add_state(path, None)

    def add_state(self, path: StrPath, state: str | None, source: StrPath | None = None) -> None:
        """Record the exact state line that the action gave `path`."""
        for root, relative_path in self._locate_in_roots(path):
            self.changes_by_root[root][relative_path] = _RecordedChange(
                state, None, _locate_source(root, source)
            )

    def add_written(self, path: StrPath, source: StrPath | None = None) -> None:
        """Record the current state of `path`. Call it immediately after the action's last write."""
        for root, relative_path in self._locate_in_roots(path):
            if not (file_stat := stat_entry(root.resolve_path(), relative_path)):
                continue
            if file_stat.kind is FileType.DIRECTORY:
                self.changes_by_root[root][relative_path] = _RecordedChange(
                    file_state.format_state_line(file_stat)
                )
            else:
                inode = file_stat.device, file_stat.inode
                self.stat_signatures[inode] = file_state.get_stat_signature(file_stat)
                self.changes_by_root[root][relative_path] = _RecordedChange(
                    None, inode, _locate_source(root, source)
                )

    def _locate_in_roots(self, path: StrPath) -> Iterator[tuple[WatchRoot, str]]:
        for root in self.changes_by_root:
            if (
                relative_path := root.get_baseline_path(Path(path))
            ) is not None and root.covers_path(relative_path):
                yield root, relative_path


@contextmanager
def track(ctx: Context, targets: Iterable[Path]) -> Iterator[OwnChangeRecorder]:
    """Track an action that changes only `targets` and what is below them.

    A failure of the baseline, as on a full disk, is logged and never fails the action.
    """
    scopes = {} if ctx.read_only else _find_scopes(ctx, list(targets))
    change_log, sessions = OwnChangeRecorder(scopes), []
    with ExitStack() as stack:
        for root, paths in scopes.items():
            with _log_errors(ctx, root):
                lock_name = roots.get_action_lock_name(root)
                stack.enter_context(ctx.locks.acquire(lock_name, timeout_s=_LOCK_TIMEOUT_S))
                sessions.append(session := _TrackingSession(ctx, root, paths))
                session.begin()
        try:
            yield change_log
        finally:
            for session in sessions:
                with _log_errors(ctx, session.root):
                    session.finish(change_log)


class _TrackingSession:
    def __init__(self, ctx: Context, root: WatchRoot, paths: list[str]) -> None:
        self._ctx, self.root, self._paths = ctx, root, paths
        self._differing_paths: set[str] | None = None
        """The paths that differed from the baseline before the action; None if unknown."""

    def begin(self) -> None:
        with self._scan_paths() as root_baseline:
            self._differing_paths = {row.path for row in root_baseline.list_differences()}
            if self.root.restore:
                tamper_detection.classify_changes(self._ctx, self.root, root_baseline)
            root_baseline.update_metadata(action_started_at=float(self._ctx.now().wall))

    def finish(self, change_log: OwnChangeRecorder) -> None:
        recorded_changes = change_log.changes_by_root[self.root]
        with self._scan_paths() as root_baseline:
            changed_mounts = (
                mount_changes.find_changed_mounts(root_baseline) if self.root.is_configured else []
            )
            sources = {change.source for change in recorded_changes.values()} - {None}
            suspect_paths = (
                sources if self._differing_paths is None else sources & self._differing_paths
            )
            written_paths = []
            with root_baseline.database.transaction():
                for path, recorded_change in recorded_changes.items():
                    row = root_baseline.get_row(path)
                    if (
                        not row
                        or row.expected_state == row.observed_state
                        or suspect_paths & {path, recorded_change.source}
                        or any(is_within(path, mount_point) for mount_point in changed_mounts)
                    ):
                        continue
                    if not _is_as_recorded(root_baseline, row, recorded_change, change_log):
                        # A restore would revert the action's change together with the later one.
                        root_baseline.set_cause(path, tamper_detection.CAUSE_OWN_ACTION)
                    elif row.observed_state:
                        written_paths.append(path)
                    else:
                        # Unlike `acceptance.accept_paths`, this accepts no parent directory.
                        root_baseline.accept_path(path)
            acceptance.accept_paths(
                self._ctx, self.root, root_baseline, written_paths, recursive=False
            )
            root_baseline.update_metadata(action_started_at=0)

    @contextmanager
    def _scan_paths(self) -> Iterator[RootBaseline]:
        with closing(BaselineDatabase(self._ctx.home.private_dir, write=True)) as database:
            if not (root_baseline := roots.find_initialized_baseline(database, self.root)):
                raise AutoopsError("the root has no baseline")
            self._paths = sorted(
                {acceptance.find_scan_start(root_baseline, path) for path in self._paths}
            )
            RootScanner(self._ctx, self.root, root_baseline).run(self._paths)
            if self.root.is_configured and "" in self._paths:
                mount_changes.migrate_mount_layout(root_baseline)
            yield root_baseline


def _find_scopes(ctx: Context, targets: list[Path]) -> dict[WatchRoot, list[str]]:
    """Return the roots that overlap `targets`, each with the baseline paths of the overlap."""
    scopes = {}
    for root in sorted(roots.list_roots(ctx), key=lambda root: root.subject):  # the locking order
        # A target that is a symbolic link may be changed itself, or be followed.
        overlap_paths = (
            find(target)
            for target in targets
            for find in (root.get_baseline_path, root.find_overlap)
        )
        paths = sorted(
            {path for path in overlap_paths if path is not None and root.covers_path(path)}
        )
        if paths and roots.had_baseline(ctx, root):
            scopes[root] = paths
    return scopes


def _is_as_recorded(
    root_baseline: RootBaseline,
    row: BaselineRow,
    recorded_change: _RecordedChange,
    change_log: OwnChangeRecorder,
) -> bool:
    if not recorded_change.inode:
        return row.observed_state == recorded_change.state
    current_stat = stat_entry(root_baseline.metadata.real_path, row.path)
    return bool(
        row.observed_state
        and current_stat
        and file_state.get_stat_signature(current_stat)
        == change_log.stat_signatures[recorded_change.inode]
    )


def _locate_source(root: WatchRoot, source: StrPath | None) -> str | None:
    return None if source is None else root.get_baseline_path(Path(source))


@contextmanager
def _log_errors(ctx: Context, root: WatchRoot) -> Iterator[None]:
    try:
        yield
    except (AutoopsError, OSError) as error:
        ctx.log(
            f"cannot update the baseline of {root.subject}: {format_error(error)}", Status.WARNING
        )
