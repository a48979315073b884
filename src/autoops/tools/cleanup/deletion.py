"""Deletes what the rules of a scope allow. No other code deletes a user's file for its age.

Only regular files are deleted, each through a handle on its directory, and only if no process uses
the file. A dry run performs every step except the change itself.
"""

import errno
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from autoops.context import Context
from autoops.host import atomic_write, protected
from autoops.host.in_use import OpenFileDetector
from autoops.host.trees import (
    DirectoryHandle,
    ErrorCallback,
    FileStat,
    FileType,
    LeaveCallback,
    WalkEntry,
    open_root,
    walk,
)
from autoops.tools.cleanup import compression
from autoops.tools.cleanup.ages import AgeCalculator, FileAge
from autoops.tools.cleanup.scopes import CleanupRule, CleanupScope
from autoops.tools.cleanup.statistics import CleanupStatistics

_MIN_AGE_CUTOFF: FileAge = (-(1 << 127), 0, 0)


def find_age_cutoff(files: Iterable[tuple[FileAge, int]], required_weight: float) -> FileAge:
    """Return the age up to which files must be deleted, oldest first, to free `required_weight`."""
    candidate_heap: list[tuple[int, int, int, int]] = []  # negated, so that the youngest is on top
    total_weight = 0
    for (last_used_ns, mtime_ns, inode), weight in files:
        heapq.heappush(candidate_heap, (-last_used_ns, -mtime_ns, -inode, weight))
        total_weight += weight
        while candidate_heap and total_weight - candidate_heap[0][3] >= required_weight:
            total_weight -= heapq.heappop(candidate_heap)[3]
    return (
        (-candidate_heap[0][0], -candidate_heap[0][1], -candidate_heap[0][2])
        if candidate_heap
        else _MIN_AGE_CUTOFF
    )


class DirectoryCleaner:
    """Cleans one scope, with cutoffs fixed at construction. It can walk the scope repeatedly."""

    def __init__(self, ctx: Context, scope: CleanupScope, statistics: CleanupStatistics) -> None:
        self._scope, self._statistics = scope, statistics
        self._report_progress = ctx.listener.on_progress
        self._open_file_detector = OpenFileDetector(remote=scope.mount.may_hang)
        self._now_ns = int(ctx.now().wall * 1e9)
        self._has_compression = any(rule.config.compress_after is not None for rule in scope.rules)
        self._age_calculator = AgeCalculator(ctx, scope)
        self._remaining_entry_counts: Counter[str] = Counter()
        """By directory, how many of its entries were seen and not removed."""
        self._old_directories: set[str] = set()
        self._emptied_directories: set[str] = set()
        self._rule_cutoffs = [
            (rule, self._get_cutoff_ns(rule.config.older_than)) for rule in scope.rules
        ]
        self._size_cutoffs = {
            rule: self._compute_size_cutoff(rule, cutoff_ns, rule.config.max_size)
            for rule, cutoff_ns in self._rule_cutoffs
            if rule.config.max_size is not None
        }

    def clean(self) -> None:
        """Delete expired files, compress old ones, and remove old directories that are empty."""

        def process_file(entry: WalkEntry, age: FileAge) -> None:
            if self._has_expired(entry, age):
                self._delete_file(entry, age)
            elif self._has_compression and self._is_compression_due(entry, age):
                self._compress_file(entry, age)

        self._process_files(self._walk_files(self._remove_directory_if_empty), process_file)
        if not self._statistics.dry_run:
            self._age_calculator.save_arrivals()

    def iter_deletable_files(self) -> Iterator[tuple[FileAge, FileStat]]:
        """Yield the files that `clean` would delete. Change nothing."""
        for entry in self._walk_files():
            try:
                age = self._age_calculator.get_age(entry)
                if self._has_expired(entry, age) and self._check_not_in_use(entry):
                    yield age, entry.file_stat
            except OSError as error:
                self._statistics.record_error(error)

    def delete_selected(self, should_delete: Callable[[FileAge, FileStat], bool]) -> None:
        """Delete the expired files for which `should_delete` returns True."""

        def process_file(entry: WalkEntry, age: FileAge) -> None:
            if self._has_expired(entry, age) and should_delete(age, entry.file_stat):
                self._delete_file(entry, age)

        self._process_files(self._walk_files(), process_file)

    def _process_files(
        self, files: Iterable[WalkEntry], process_file: Callable[[WalkEntry, FileAge], None]
    ) -> None:
        try:
            for entry in files:
                try:
                    process_file(entry, self._age_calculator.get_age(entry))
                except OSError as error:
                    self._statistics.record_error(error)
        finally:
            self._open_file_detector.flush()

    def _walk_files(
        self, on_leave: LeaveCallback | None = None, on_error: ErrorCallback | None = None
    ) -> Iterator[WalkEntry]:
        scope, remaining_entry_counts = self._scope, self._remaining_entry_counts
        subdirectory_prefix = scope.subdirectory and scope.subdirectory + "/"
        remaining_entry_counts.clear()
        with open_root(scope.root) as root:
            if self._is_locked(root):
                return
            entries = walk(
                root,
                on_error=on_error or self._statistics.record_error,
                should_descend=self._should_enter,
                on_leave=on_leave,
            )
            for entry_index, entry in enumerate(entries):
                if entry_index % 1024 == 1023:
                    self._report_progress(f"Cleaning {scope.root}", entry_index)
                directory, file_stat = entry.directory.path, entry.file_stat
                remaining_entry_counts[directory] += 1
                if (
                    file_stat.kind is FileType.FILE
                    and scope.allows_entry(directory, entry.name, file_stat)
                    and entry.path.startswith(subdirectory_prefix)
                ):
                    yield entry

    def _should_enter(self, entry: WalkEntry) -> bool:
        scope, file_stat = self._scope, entry.file_stat
        rules = [
            (rule, cutoff_ns)
            for rule, cutoff_ns in self._rule_cutoffs
            if not rule.is_excluded(entry.path)
        ]
        if not rules or not scope.allows_entry(entry.directory.path, entry.name, file_stat):
            return False
        entry_prefix, subdirectory_prefix = f"{entry.path}/", f"{scope.subdirectory}/"
        if scope.subdirectory and not (
            entry_prefix.startswith(subdirectory_prefix)
            or subdirectory_prefix.startswith(entry_prefix)
        ):
            return False
        # A directory's atime is ignored: listing renews it, as `du` and this walk do.
        changed_ns = max(file_stat.mtime_ns, file_stat.ctime_ns)
        if len(rules) == len(self._rule_cutoffs) and any(
            changed_ns <= cutoff_ns for _, cutoff_ns in rules
        ):
            self._old_directories.add(entry.directory.join_path(entry.name))
        try:
            with entry.directory.open_directory(entry.name) as directory:
                return not self._is_locked(directory)
        except OSError:
            return True  # the walk fails to open it too, and reports the error

    def _is_locked(self, directory: DirectoryHandle) -> bool:
        if is_locked := self._open_file_detector.is_directory_locked(directory):
            self._statistics.locked_directories.add(directory.path)
        return is_locked

    def _remove_directory_if_empty(self, parent: DirectoryHandle, name: str) -> None:
        """Remove an old, empty directory. A rule with a filter removes only those it emptied."""
        path = parent.join_path(name)
        is_empty = not self._remaining_entry_counts.pop(path, 0)
        is_old = path in self._old_directories
        is_removable = path in self._emptied_directories or any(
            r.matches_all_files for r in self._scope.rules
        )
        self._old_directories.discard(path)
        self._emptied_directories.discard(path)
        if (
            not (is_empty and is_old and is_removable)
            or protected.is_required_directory(Path(path))
            or self._open_file_detector.is_directory_in_use(path)
        ):
            return
        try:
            if not self._statistics.dry_run:
                parent.remove_directory(name)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # ENOTEMPTY: a file was just created in it
                raise
        else:
            self._statistics.removed_directories.append(path)
            self._statistics.change_log.add_removed(path)
            self._record_entry_removed(parent)

    def _has_expired(self, entry: WalkEntry, age: FileAge) -> bool:
        """Return whether to delete `entry`. Count it if only its ctime or atime retains it."""
        # autoops's own abandoned partial files need no matching rule.
        if atomic_write.is_abandoned(entry.name, age[0], self._now_ns):
            return True
        for rule, cutoff_ns in self._rule_cutoffs:
            size_cutoff = self._size_cutoffs.get(rule, age)
            if age <= size_cutoff and self._matches_rule(rule, cutoff_ns, entry, age):
                return True
        mtime_age = (entry.file_stat.mtime_ns, age[1], age[2])
        if age > mtime_age and any(
            age[0] > cutoff_ns
            and self._size_cutoffs.get(rule) != _MIN_AGE_CUTOFF
            and self._matches_rule(rule, cutoff_ns, entry, mtime_age)
            for rule, cutoff_ns in self._rule_cutoffs
        ):
            self._statistics.retained_count += 1
        return False

    def _is_compression_due(self, entry: WalkEntry, age: FileAge) -> bool:
        return any(
            rule.config.compress_after is not None
            and self._matches_rule(
                rule, self._get_cutoff_ns(rule.config.compress_after), entry, age
            )
            for rule in self._scope.rules
        ) and compression.can_compress(entry)

    def _matches_rule(
        self, rule: CleanupRule, cutoff_ns: int, entry: WalkEntry, age: FileAge
    ) -> bool:
        min_size = rule.config.larger_than
        return (
            age[0] <= cutoff_ns
            and (min_size is None or entry.file_stat.size > min_size)
            and rule.matches_file(entry.name, entry.path)
        )

    def _compute_size_cutoff(self, rule: CleanupRule, cutoff_ns: int, max_size: int) -> FileAge:
        """Return the age up to which files must be deleted for the rest to fit in `max_size`."""
        total_bytes, expired_files = 0, []
        # Errors are ignored here, because the next walk reports them.
        for entry in self._walk_files(on_error=lambda _: None):
            if rule.matches_file(entry.name, entry.path):
                total_bytes += (size := min(entry.file_stat.size, entry.file_stat.allocated_bytes))
                with suppress(OSError):
                    age = self._age_calculator.get_age(entry)
                    if self._matches_rule(rule, cutoff_ns, entry, age) and (
                        not self._is_in_use(entry)
                    ):
                        expired_files.append((age, size))
        return find_age_cutoff(expired_files, total_bytes - max_size)

    def _is_in_use(self, entry: WalkEntry) -> bool:
        return self._open_file_detector.is_file_in_use(entry.directory, entry.name, entry.file_stat)

    def _check_not_in_use(self, entry: WalkEntry) -> bool:
        is_in_use = self._is_in_use(entry)
        self._statistics.in_use_count += is_in_use
        return not is_in_use

    def _delete_file(self, entry: WalkEntry, age: FileAge) -> None:
        statistics, directory, file_stat = self._statistics, entry.directory, entry.file_stat
        if statistics.dry_run:
            is_deleted = not self._is_in_use(entry)
        else:
            is_deleted = self._open_file_detector.delete_if_unused(directory, entry.name, file_stat)
        if not is_deleted:
            statistics.in_use_count += 1
            return
        self._age_calculator.record_unlink(file_stat, age)
        statistics.deleted_paths.append(directory.join_path(entry.name))
        statistics.change_log.add_removed(directory.join_path(entry.name))
        statistics.deleted_bytes += file_stat.size
        statistics.freed_bytes += file_stat.allocated_bytes if file_stat.link_count == 1 else 0
        self._record_entry_removed(directory)

    def _compress_file(self, entry: WalkEntry, age: FileAge) -> None:
        if entry.file_stat.link_count > 1:  # a compressed copy would take more space, not less
            self._statistics.hard_linked_count += 1
            return
        if not self._check_not_in_use(entry):
            return
        if not self._statistics.dry_run:
            copy_name, size = compression.create_compressed_copy(entry, age[0])
            source = entry.directory.join_path(entry.name)
            self._statistics.change_log.add_written(entry.directory.join_path(copy_name), source)
            if not self._open_file_detector.delete_if_unused(
                entry.directory, entry.name, entry.file_stat
            ):
                entry.directory.unlink(copy_name)
                self._statistics.in_use_count += 1  # opened after it was copied
                return
            self._statistics.change_log.add_removed(source)
            self._statistics.saved_bytes += entry.file_stat.size - size
        self._statistics.compressed_paths.append(entry.directory.join_path(entry.name))

    def _record_entry_removed(self, directory: DirectoryHandle) -> None:
        self._remaining_entry_counts[directory.path] -= 1
        self._emptied_directories.add(directory.path)

    def _get_cutoff_ns(self, seconds: float) -> int:
        return self._now_ns - int(seconds * 1e9)
