"""Gives paths in a watched root their desired states, after quarantining their current ones.

Nothing changes until every copy is on disk. If the copies do not fit, or a path is no longer in
its expected state, nothing changes at all.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from autoops.base import quarantine
from autoops.base.quarantine import (
    FileChangedError,
    QuarantineBatch,
    QuarantineFullError,
    QuarantineItem,
)
from autoops.errors import AutoopsError, HostError
from autoops.host import protected
from autoops.host.trees import DirectoryHandle, FileStat, FileType
from autoops.tools.files import content_store, file_state, mount_changes, roots, tamper_detection
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.entry_swap import EntrySwapper, create_temporary_name
from autoops.tools.files.file_state import FileState
from autoops.tools.files.root_baseline import RootBaseline, is_within, split_path
from autoops.tools.files.roots import WatchRoot
from autoops.units import format_count


class StateTransition(NamedTuple):
    """A baseline path with two state lines. None means that the path is absent."""

    path: str
    expected: str | None
    desired: str | None
    mtime_ns: int | None = None
    """The mtime to give a regular file; by default, the time of the write."""


@dataclass
class StateWriteResult:
    batch: Path
    restored_paths: list[str] = field(default_factory=list)
    removed_paths: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    completed_transitions: list[StateTransition] = field(default_factory=list)

    def format_summary(self) -> str:
        text = (
            f"restored {format_count(len(self.restored_paths), 'file')}"
            f" and quarantined {len(self.removed_paths):,}"
        )
        if self.restored_paths or self.removed_paths:
            text += f"; the previous versions are kept for {quarantine.RETENTION} in {self.batch}"
        if self.errors:
            text += f"; skipped {format_count(len(self.errors), 'path')}, such as {self.errors[0]}"
        return text


def get_refusal_reason(database: BaselineDatabase, root: WatchRoot) -> str:
    """Return why no file in `root` may be rewritten, or "" if files may be."""
    root_baseline = roots.find_initialized_baseline(database, root)
    if not root_baseline or (metadata := root_baseline.metadata).is_lost:
        return f"{root.path} has no accepted baseline"
    if (real_path := root.resolve_path()) != metadata.real_path:
        return f"{root.path} now resolves to {real_path} instead of {metadata.real_path}"
    return protected.get_protection_reason(Path(real_path))


def describe_changed_mount(root: WatchRoot, mount_point: str) -> str:
    return (
        f"the filesystem at {root.get_full_path(mount_point)} is not the one that the baseline"
        " recorded; mount the original filesystem, or accept the current files"
    )


def require_same_mounts(
    root: WatchRoot, root_baseline: RootBaseline, transitions: list[StateTransition]
) -> None:
    for mount_point in mount_changes.find_changed_mounts(root_baseline):
        if any(is_within(transition.path, mount_point) for transition in transitions):
            raise HostError(describe_changed_mount(root, mount_point))


def find_blocked_paths(
    root_baseline: RootBaseline, transitions: list[StateTransition], content_directory: Path
) -> dict[str, str]:
    """Return why each impossible transition is blocked, by path. See `StateWriter`."""
    present_digests = {
        FileState.parse(transition.expected).content
        for transition in transitions
        if transition.expected
    }
    protection, blockers = protected.PathProtection(), {}
    for path, _, desired, _ in transitions:
        state = FileState.parse(desired) if desired else None
        if reason := protection.get_reason(Path(f"{root_baseline.metadata.real_path}{path}")):
            blockers[path] = reason
        elif state and state.kind is FileType.SPECIAL:
            blockers[path] = "a socket, pipe or device cannot be restored"
        elif (
            state
            and state.kind is FileType.FILE
            and not (
                state.content in present_digests or (content_directory / state.content).is_file()
            )
        ):
            blockers[path] = (
                f"no copy of it was saved (the limits are {content_store.MAX_FILE_BYTES} per file"
                f" and {content_store.MAX_TOTAL_BYTES} per watch)"
            )
    return blockers


def list_replaced_stats(
    root_baseline: RootBaseline, transitions: list[StateTransition]
) -> Iterator[FileStat]:
    """Return the existing entries that `transitions` would put in the quarantine."""
    file_stats = (
        content_store.stat_entry(root_baseline.metadata.real_path, transition.path)
        for transition in transitions
    )
    return filter(None, file_stats)


def format_item_state(item: QuarantineItem) -> str | None:
    return file_state.format_state_line(item.file_stat, item.content) if item.file_stat else None


class StateWriter:
    def __init__(
        self,
        root: WatchRoot,
        root_baseline: RootBaseline,
        batch: QuarantineBatch,
        content_directory: Path,
    ) -> None:
        """`content_directory` holds the desired files, named by their digests."""
        self._root, self._root_baseline = root, root_baseline
        self._batch, self._content_directory = batch, content_directory
        self._real_path = root_baseline.metadata.real_path
        self._writer_detector = tamper_detection.create_writer_detector(root_baseline)
        self._result = StateWriteResult(batch.path)
        self._mount_ids: set[int] = set()
        self._pending_stats: dict[str, FileStat | None] = {}
        """The paths still to be changed, as they were when they were quarantined."""

    def write_transitions(self, transitions: list[StateTransition]) -> StateWriteResult:
        """Apply `transitions`. Raise `AutoopsError`, with nothing changed, if they cannot start."""
        transitions = sorted(transitions, key=lambda transition: transition.path)
        blockers = find_blocked_paths(self._root_baseline, transitions, self._content_directory)
        for transition in transitions:
            with self._record_errors(
                transition.path, abort_on=(QuarantineFullError, FileChangedError)
            ):
                if reason := blockers.get(transition.path):
                    raise HostError(reason)
                self._quarantine_entry(transition)
        require_same_mounts(self._root, self._root_baseline, transitions)
        self._batch.commit()
        original_stats = dict(self._pending_stats)
        for transition in reversed(transitions):  # the entries of a directory, then the directory
            if transition.path in self._pending_stats:
                with self._record_errors(transition.path):
                    self._remove_entry(transition)
        for transition in transitions:
            if transition.path in self._pending_stats:
                with self._record_errors(transition.path):
                    self._write_entry(transition)
                    self._result.completed_transitions.append(transition)
        self._sync_directories()
        if not (
            self._result.restored_paths or self._result.removed_paths
        ) and self._are_originals_unchanged(original_stats):
            self._batch.discard()
        return self._result

    def _sync_directories(self) -> None:
        """Make the changes durable, with one call for each parent directory that still exists."""
        paths_by_parent = {
            split_path(transition.path)[0]: transition.path
            for transition in self._result.completed_transitions
        }
        for path in paths_by_parent.values():
            with (
                self._record_errors(path),
                suppress(FileNotFoundError, NotADirectoryError),
                self._open_parent(path) as (parent, _),
            ):
                parent.sync()

    def _are_originals_unchanged(self, original_stats: dict[str, FileStat | None]) -> bool:
        """Check the entries on disk, since a step can fail after it has replaced its entry."""
        with suppress(OSError, AutoopsError):
            for path, file_stat in original_stats.items():
                if file_stat:
                    with self._open_parent(path) as (parent, name):
                        _require_same_entry(parent, name, file_stat)
            return True
        return False

    def _quarantine_entry(self, transition: StateTransition) -> None:
        path, replacement = transition.path, transition.desired
        mount_id = None
        try:
            with content_store.open_parent(self._real_path, path) as (parent, name):
                self._mount_ids.add(mount_id := parent.get_mount_id())
                item = self._batch.add(parent, name, replacement)
        except FileNotFoundError, NotADirectoryError:
            if mount_id is not None:  # the parent exists, so the copy failed
                raise
            # The parent is absent, and is restored first.
            item = self._batch.record(
                QuarantineItem(str(Path(self._real_path, path[1:])), replacement=replacement)
            )
        if format_item_state(item) != transition.expected:
            raise FileChangedError(
                f"{self._root.get_full_path(path)} changed again; nothing was replaced"
            )
        self._pending_stats[path] = item.file_stat

    def _remove_entry(self, transition: StateTransition) -> None:
        """Remove an entry that is not desired, or that a rename could not replace."""
        expected_stat, desired = self._pending_stats[transition.path], transition.desired
        if not expected_stat:
            return
        is_directory = expected_stat.kind is FileType.DIRECTORY
        if desired and desired.startswith(FileType.DIRECTORY) == is_directory:
            return
        with self._open_parent(transition.path) as (parent, name):
            if is_directory:
                _require_same_entry(parent, name, expected_stat)
                parent.remove_directory(name)
            else:
                EntrySwapper(parent, self._writer_detector).remove_entry(name, expected_stat)
            self._pending_stats[transition.path] = None
            self._result.removed_paths.append(self._root.get_full_path(transition.path))

    def _write_entry(self, transition: StateTransition) -> None:
        if not transition.desired:
            return
        state = FileState.parse(transition.desired)
        expected_stat = self._pending_stats[transition.path]
        with self._open_parent(transition.path) as (parent, name):
            if state.kind is FileType.FILE:
                self._write_file(parent, name, state, transition)
            elif state.kind is FileType.LINK:
                parent.create_symlink(staged_name := create_temporary_name(), state.content)
                try:
                    parent.set_owner(staged_name, state.uid, state.gid)
                    EntrySwapper(parent, self._writer_detector).replace_entry(
                        staged_name, name, expected_stat
                    )
                finally:
                    with suppress(FileNotFoundError):
                        parent.unlink(staged_name)
            else:
                _require_same_entry(parent, name, expected_stat)
                if not expected_stat:
                    parent.create_directory(name)
                with parent.open_directory(name) as directory:
                    directory.set_access(state.mode, (state.uid, state.gid))
            self._result.restored_paths.append(self._root.get_full_path(transition.path))

    def _write_file(
        self, parent: DirectoryHandle, name: str, state: FileState, transition: StateTransition
    ) -> None:
        def install_file(staged_name: str, name: str) -> None:
            if transition.mtime_ns is not None:
                parent.set_times(staged_name, transition.mtime_ns, transition.mtime_ns)
            swapper = EntrySwapper(parent, self._writer_detector)
            swapper.replace_entry(staged_name, name, self._pending_stats[transition.path])

        # A renamed file that was too large for the content store is restored from the new batch.
        copies = [path / state.content for path in (self._content_directory, self._batch.path)]
        copy_path = next(filter(Path.is_file, copies), copies[0])
        with (
            copy_path.open("rb") as source,
            parent.open_replacement(
                name, state.mode, (state.uid, state.gid), install_file
            ) as target,
        ):
            if quarantine.copy_content(source, target, copy_path.stat().st_size) != state.content:
                raise HostError(f"its saved copy {copy_path} is corrupt")

    @contextmanager
    def _open_parent(self, path: str) -> Iterator[tuple[DirectoryHandle, str]]:
        with content_store.open_parent(self._real_path, path) as (parent, name):
            if parent.get_mount_id() not in self._mount_ids:
                raise HostError(f"a filesystem was mounted or unmounted at {parent.path}")
            yield parent, name

    @contextmanager
    def _record_errors(
        self, path: str, abort_on: tuple[type[Exception], ...] = ()
    ) -> Iterator[None]:
        """Record an exception as an error of `path`, and skip the remaining steps for `path`."""
        try:
            yield
        except abort_on:
            raise
        except (OSError, AutoopsError) as error:
            self._pending_stats.pop(path, None)
            reason = error.strerror if isinstance(error, OSError) and error.strerror else error
            self._result.errors.append(f"{self._root.get_full_path(path)}: {reason}")


def _require_same_entry(parent: DirectoryHandle, name: str, expected_stat: FileStat | None) -> None:
    if not quarantine.is_same_entry(parent.stat(name), expected_stat):
        raise FileChangedError("another process has just changed it")
