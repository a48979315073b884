"""Updates the observed states of a root, reading only the files whose stat signature changed."""

import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from autoops.context import Context
from autoops.host import hashing, mounts, trees
from autoops.host.trees import DirectoryHandle, FileStat, FileType
from autoops.tools.files import file_state
from autoops.tools.files.content_store import open_parent
from autoops.tools.files.hash_worker import HashWorker
from autoops.tools.files.root_baseline import (
    PAGE_ROW_COUNT,
    FileObservation,
    RootBaseline,
    split_path,
)
from autoops.tools.files.roots import WatchRoot
from autoops.units import HOUR

ScanSteps = Generator[None]
"""A scan that yields often, so that its caller can meet a deadline. It may stop at any yield."""

SWAP_FILE_GRACE_S = HOUR
TEMPORARY_FILE_GRACE_S = 2.0
REWRITE_GRACE_S = 0.1
"""A file that is being saved is briefly missing or empty."""

_TEMPORARY_NAME = re.compile(
    r"(?P<swap>\..+\.(?:sw[a-px]|kate-swp)|\.#.+|#.+#)"
    r"|.+(?:~|\.tmp|\.partial|\.dpkg-new|\.dpkg-tmp)|4913|sed\w{6}|\.goutputstream-\w+"
)
_PLACEHOLDER_DIRECTORY_STATE = "folder 0 0 0 "
_TIME_SLICE_S = 0.04


def get_grace_period_s(name: str) -> float:
    """Return how long a temporary file with this `name` may exist without being reported."""
    match = _TEMPORARY_NAME.fullmatch(name)
    return 0.0 if not match else SWAP_FILE_GRACE_S if match["swap"] else TEMPORARY_FILE_GRACE_S


class RootScanner:
    def __init__(
        self,
        ctx: Context,
        root: WatchRoot,
        root_baseline: RootBaseline,
        *,
        add_watch: Callable[[str], None] | None = None,
        force_rehash: bool = False,
    ) -> None:
        """Call `add_watch` before listing each directory. `force_rehash` ignores signatures."""
        self._ctx, self._root, self._root_baseline = ctx, root, root_baseline
        self._add_watch, self._force_rehash = add_watch, force_rehash
        self._observations: list[FileObservation] = []
        self._now = ctx.now().wall
        self._rewrite_grace_s = REWRITE_GRACE_S if add_watch else 0.0
        self._yield_at = time.monotonic() + _TIME_SLICE_S
        self._real_path = root.subject
        self._device = self._entry_count = 0
        self._hash_worker = HashWorker[tuple[str, FileStat, str | None]]()

    def run(self, paths: Iterable[str] = ("",)) -> None:
        for _ in self.iter_steps(paths):
            self._ctx.listener.on_progress(f"Reading {self._root.subject}", self._entry_count)

    def iter_steps(self, paths: Iterable[str] = ("",)) -> ScanSteps:
        """Scan each of `paths` and its descendants."""
        with closing(self._hash_worker):
            for path in paths:
                yield from self._scan_path(path)
        self._flush_observations()

    def _scan_path(self, path: str) -> ScanSteps:
        try:
            self._real_path = str(trees.resolve_trusted_path(self._root.path))
            yield from self._scan_descendant(path) if path else self._scan_root()
        except FileNotFoundError, NotADirectoryError:
            self._record_missing(path)
        except OSError as error:
            self._record_read_error(path, error)
        if time.monotonic() > self._yield_at:
            yield from self._yield_control()

    def _scan_root(self) -> ScanSteps:
        try:
            root_directory = trees.open_root(Path(self._real_path))
        except NotADirectoryError:
            with open_parent(self._real_path, "") as (parent, name):
                yield from self._scan_entry(parent, name, "")
            return
        with root_directory:
            file_stat = root_directory.fstat()
            # `init` and `install` create autoops's own directories and change their permissions.
            self._record_observation(
                "",
                file_state.format_state_line(file_stat)
                if self._root.is_configured
                else _PLACEHOLDER_DIRECTORY_STATE,
                None,
                file_stat,
            )
            yield from self._scan_tree(root_directory, "")

    def _scan_descendant(self, path: str) -> ScanSteps:
        with open_parent(self._real_path, path) as (parent, name):
            if (yield from self._scan_entry(parent, name, path)):
                with parent.open_directory(name) as directory:
                    yield from self._scan_tree(directory, path)

    def _scan_entry(
        self, parent: DirectoryHandle, name: str, path: str
    ) -> Generator[None, None, bool]:
        """Scan one entry, and return whether it is a watched directory."""
        file_stat = parent.stat(name)
        if path and self._is_excluded(path, file_stat):
            self._root_baseline.delete_subtree(path)
        elif not file_stat:
            self._record_missing(path)
        else:
            self._clear_replaced_directory(path, file_stat)
            yield from self._record_entry_state(parent, name, path, file_stat)
            return file_stat.kind is FileType.DIRECTORY
        return False

    def _scan_tree(self, top_directory: DirectoryHandle, tree_path: str) -> ScanSteps:
        self._device = top_directory.fstat().device
        for visit in trees.walk_directories(
            top_directory, on_error=self._record_walk_error, cross_mounts=True
        ):
            path = f"{tree_path}/{visit.path}" if visit.path else tree_path
            if self._add_watch:
                self._add_watch(visit.directory.path)
            try:
                yield from self._scan_directory(visit.directory, path + "/", visit.subdirectories)
            except OSError as error:
                self._record_read_error(path, error)
        yield from self._drain_worker()

    def _scan_directory(
        self, directory: DirectoryHandle, prefix: str, subdirectories: list[str]
    ) -> ScanSteps:
        root_baseline = self._root_baseline
        stat_signatures, entry_count = root_baseline.get_stat_signatures(prefix), 0
        has_exclusions = self._root.ignore_regex or self._root.is_shallow
        for name, file_stat in directory.iter_entries():
            path = prefix + name
            if has_exclusions and self._is_excluded(path, file_stat):
                continue
            entry_count += 1
            if stat_signatures is None:
                is_known = (stat_signature := root_baseline.get_stat_signature(path)) is not None
            else:
                is_known, stat_signature = name in stat_signatures, stat_signatures.pop(name, None)
            if (
                stat_signature is None
                or self._force_rehash
                or stat_signature != file_state.get_stat_signature(file_stat)
            ):
                if is_known:
                    self._clear_replaced_directory(path, file_stat)
                if not self._try_submit_to_worker(directory, name, path, file_stat):
                    yield from self._record_entry_state(directory, name, path, file_stat)
                elif self._hash_worker.can_advance:
                    yield from self._collect_worker_results()
            if file_stat.kind is FileType.DIRECTORY and self._should_descend(
                directory, name, file_stat
            ):
                subdirectories.append(name)
            if len(self._observations) >= PAGE_ROW_COUNT or time.monotonic() > self._yield_at:
                yield from self._yield_control()
        self._entry_count += entry_count
        if stat_signatures is None:
            yield from self._drain_worker()
            self._flush_observations()
            if root_baseline.count_entries(prefix) == entry_count:
                return
        yield from self._reconcile_names(
            directory,
            prefix,
            root_baseline.list_names(prefix) if stat_signatures is None else stat_signatures,
        )

    def _reconcile_names(
        self, directory: DirectoryHandle, prefix: str, names: Iterable[str]
    ) -> ScanSteps:
        """Update the rows of those `names` that are now absent or excluded."""
        for name in names:
            file_stat = directory.stat(name)
            if self._is_excluded(prefix + name, file_stat):
                self._root_baseline.delete_subtree(prefix + name)
            elif not file_stat:
                self._record_missing(prefix + name)
            if time.monotonic() > self._yield_at:
                yield from self._yield_control()

    def _clear_replaced_directory(self, path: str, file_stat: FileStat) -> None:
        """Mark a directory's descendants as missing if another type of entry has replaced it."""
        if file_stat.kind is not FileType.DIRECTORY and (
            self._root_baseline.get_observed_state(path) or ""
        ).startswith(FileType.DIRECTORY):
            self._record_missing(path, include_self=False)

    def _try_submit_to_worker(
        self, directory: DirectoryHandle, name: str, path: str, file_stat: FileStat
    ) -> bool:
        """Return whether the worker queued the file. To save memory, the daemon has no worker."""
        if self._add_watch or file_stat.kind is not FileType.FILE:
            return False
        token = path, file_stat, file_state.get_stable_stat_signature(file_stat)
        return self._hash_worker.try_submit(directory.path, name, file_stat.size, token)

    def _collect_worker_results(self) -> ScanSteps:
        for (path, file_stat, stat_signature), digest in self._hash_worker.advance_batch():
            if digest:
                self._record_observation(
                    path, file_state.format_state_line(file_stat, digest), stat_signature, file_stat
                )
            else:
                yield from self._scan_path(path)  # to record the error
        self._flush_observations()  # while the worker hashes the next batch

    def _drain_worker(self) -> ScanSteps:
        while self._hash_worker.has_pending:
            yield from self._collect_worker_results()

    def _record_entry_state(
        self, directory: DirectoryHandle, name: str, path: str, file_stat: FileStat
    ) -> ScanSteps:
        stat_signature = file_state.get_stable_stat_signature(file_stat)
        try:
            if file_stat.kind is FileType.FILE:
                state_line = yield from self._read_file_state(directory, name)
            else:
                target = directory.read_link(name) if file_stat.kind is FileType.LINK else ""
                state_line = file_state.format_state_line(file_stat, target)
        except FileNotFoundError:
            self._record_missing(path)
        except OSError as error:
            if file_stat.kind is FileType.FILE:  # its mode and owner can still be compared
                state_line = self._root_baseline.get_observed_state(path) or ""
                if not state_line.startswith(prefix := file_state.format_state_line(file_stat)):
                    state_line = prefix + file_state.UNREADABLE_DIGEST
                self._record_observation(path, state_line, None, file_stat)
            self._record_read_error(path, error)
        else:
            self._record_observation(path, state_line, stat_signature, file_stat)

    def _read_file_state(self, directory: DirectoryHandle, name: str) -> Generator[None, None, str]:
        file, file_stat = directory.open(name)
        hasher = hashing.create_hasher()
        with file:
            # Stop at the size, or a growing file would never end. Pseudo-files report size 0.
            remaining_bytes = file_stat.size or hashing.CHUNK_BYTES
            while remaining_bytes and (
                chunk := file.read(min(remaining_bytes, hashing.CHUNK_BYTES))
            ):
                hasher.update(chunk)
                remaining_bytes -= len(chunk)
                if time.monotonic() > self._yield_at:
                    yield from self._yield_control()
        return file_state.format_state_line(file_stat, hasher.hexdigest())

    def _record_observation(
        self, path: str, state_line: str, stat_signature: str | None, file_stat: FileStat
    ) -> None:
        directory, name = split_path(path)
        due_at: float = self._now
        if self._root_baseline.metadata.is_initialized and file_stat.kind is not FileType.DIRECTORY:
            if grace_s := get_grace_period_s(name):
                due_at = min(due_at, file_stat.ctime_ns / 1e9) + grace_s
            elif not file_stat.size:
                due_at += self._rewrite_grace_s
        self._observations.append((directory, name, state_line, stat_signature, due_at))

    def _record_missing(self, path: str, *, include_self: bool = True) -> None:
        self._flush_observations()
        if not path and not self._root.is_configured:
            self._root_baseline.record_observations(
                [("", "", _PLACEHOLDER_DIRECTORY_STATE, None, self._now)], is_initial_scan=True
            )
            include_self = False
        self._root_baseline.mark_missing(
            path, self._now + self._rewrite_grace_s, include_self=include_self
        )

    def _record_read_error(self, path: str, error: OSError) -> None:
        self._flush_observations()
        self._root_baseline.mark_unreadable(path, error.strerror or str(error))

    def _record_walk_error(self, error: OSError) -> None:
        path = str(error.filename or self._real_path).removeprefix(self._real_path.rstrip(os.sep))
        self._record_read_error(path.replace(os.sep, "/"), error)

    def _is_excluded(self, path: str, file_stat: FileStat | None) -> bool:
        if self._root.is_shallow and file_stat and file_stat.kind is FileType.DIRECTORY:
            row = self._root_baseline.get_row(path)
            return not (row and row.expected_state)  # unless it replaced a file
        return self._root.is_ignored(path)

    def _should_descend(self, directory: DirectoryHandle, name: str, file_stat: FileStat) -> bool:
        """Return whether to scan a subdirectory. Pseudo filesystems and automounts are skipped."""
        if self._root.is_shallow:
            return False
        if file_stat.device == self._device:
            return True
        path = Path(directory.join_path(name))
        return not any(
            mount.is_pseudo_filesystem or mount.is_automount
            for mount in mounts.list_mounts()
            if Path(mount.path) == path
        )

    def _flush_observations(self) -> None:
        if self._observations:
            self._root_baseline.record_observations(
                self._observations, is_initial_scan=not self._root_baseline.metadata.is_initialized
            )
            self._observations.clear()

    def _yield_control(self) -> Iterator[None]:
        self._flush_observations()
        yield
        self._now, self._yield_at = self._ctx.now().wall, time.monotonic() + _TIME_SLICE_S
