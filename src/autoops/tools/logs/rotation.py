"""Finds the file that each cursor belongs to, after logs were renamed, copied or trimmed."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from autoops.model import FrozenStruct, Instant
from autoops.tools.logs.reader import LogCursor, NotTextError, open_log_file
lazy from autoops.tools.logs.compressed_reader import open_compressed
lazy from autoops.tools.logs.olddir import find_old_directories

COMPRESSED_EXTENSIONS = (".gz", ".xz", ".bz2", ".zst", ".zip", ".lz4", ".7z", ".z")

_ROTATION_SUFFIX = re.compile(r"[._-](?:\d[\d._:T-]*|old|bak)", re.IGNORECASE)
_GENERATION = re.compile(r"\.(\d{1,3})(?:\.[a-z]\w*)*$")


class FollowedFile(FrozenStruct, frozen=True, omit_defaults=True):
    log_path: str = msgspec.field(name="log")
    """The log that the file's matches count for. A rotated file keeps its original path here."""
    cursor: LogCursor
    rotated_at: Instant | None = msgspec.field(default=None, name="rotated")
    """When the file stopped matching the configured path, or last grew since then."""
    newest_rotation_ns: int | None = None
    """The latest mtime of its rotations. While the log is empty, only this reveals a new one."""


def list_original_paths(path: str) -> Iterator[str]:
    """Yield the paths that `path` may be a rotation of: app.log for app.log.1 or app.1.log."""
    directory, name = os.path.split(path)
    for stem, extension in ((name, ""), os.path.splitext(name)):
        for index in range(1, len(stem)):
            if stem[index] in "._-" and _ROTATION_SUFFIX.fullmatch(stem, index):
                yield os.path.join(directory, stem[:index] + extension)


class RotationResolver:
    """One pass that updates `followed_files`, in place, to match the files on disk."""

    def __init__(
        self,
        followed_files: dict[str, FollowedFile],
        matched_paths: Collection[str],
        encoding: str,
        now: Instant,
    ) -> None:
        self._followed_files, self._matched_paths = followed_files, matched_paths
        self._encoding, self._now = encoding, now
        self._directory_cache: dict[str, dict[str, os.stat_result]] = {}
        self._old_directories: dict[str, set[str]] = {}
        self._missed_rotations: dict[str, FollowedFile] = {}
        self.compressed_files: dict[str, FollowedFile] = {}
        """The compressed rotations that may have unread lines, by path. They are not followed."""

    def relocate_files(self, moved_files: dict[str, FollowedFile]) -> dict[str, FollowedFile]:
        """Find the new path of each of `moved_files`, and return those that were not found."""
        # Search for all of them by inode first, because different files can have the same content.
        for find in (
            self._find_renamed,
            self._find_copy,
            self._find_trimmed,
            self._find_compressed,
        ):
            moved_files = {path: file for path, file in moved_files.items() if not find(path, file)}
        self._follow_missed_rotations()
        return moved_files

    def add_rotations_since(self, log_path: str, after_ns: int) -> None:
        """Add the rotations of `log_path` that were modified after `after_ns`."""
        self._add_missed_rotations(log_path, log_path, after_ns)
        self._follow_missed_rotations()

    def get_newest_rotation_ns(self, log_path: str) -> int:
        """Return the latest mtime of the rotations of `log_path`, or 0 if it has none."""
        return max(
            (
                stat_result.st_mtime_ns
                for stat_result in self._list_rotations(log_path, log_path).values()
            ),
            default=0,
        )

    def is_copy(self, path: str) -> bool:
        """Return whether `path` duplicates a followed log, as during logrotate's `copytruncate`."""
        return any(
            self._is_copy_of(path, original_path) for original_path in list_original_paths(path)
        )

    def _is_copy_of(self, path: str, log_path: str) -> bool:
        if log_path in self._followed_files:
            with (
                suppress(OSError, NotTextError),
                open_log_file(path, self._encoding) as copy,
                open_log_file(log_path, self._encoding) as file,
            ):
                return file.matches_cursor(copy.get_end_cursor())
        return False

    def _find_renamed(self, path: str, followed_file: FollowedFile) -> bool:
        for candidate_path, stat_result in self._stat_sibling_files(path).items():
            if (
                stat_result.st_ino != followed_file.cursor.inode
                or candidate_path in self._followed_files
                or _is_compressed(candidate_path)
            ):
                continue
            # Inodes are reused, and an empty file has no checksum, so its name must match.
            if (
                followed_file.cursor.offset or _is_rotation(candidate_path, followed_file.log_path)
            ) and self._try_follow(candidate_path, followed_file):
                self._add_missed_rotations(
                    path, followed_file.log_path, stat_result.st_mtime_ns, candidate_path
                )
                return True
        return False

    def _find_copy(self, path: str, followed_file: FollowedFile) -> bool:
        if followed_file.cursor.head_checksum is None:
            return False
        sibling_stats = self._stat_sibling_files(path)
        for candidate_path in sorted(
            sibling_stats, key=lambda name: -sibling_stats[name].st_mtime_ns
        ):
            is_related = candidate_path == path or _is_rotation(
                candidate_path, followed_file.log_path
            )
            if (
                is_related
                and candidate_path not in self._followed_files
                and self._try_follow(candidate_path, followed_file, candidate_path != path)
            ):
                self._add_missed_rotations(
                    path,
                    followed_file.log_path,
                    sibling_stats[candidate_path].st_mtime_ns,
                    candidate_path,
                )
                return True
        return False

    def _find_trimmed(self, path: str, followed_file: FollowedFile) -> bool:
        with suppress(OSError, NotTextError), open_log_file(path, self._encoding) as file:
            if path not in self._followed_files and (
                cursor := file.find_shifted_cursor(followed_file.cursor)
            ):
                self._followed_files[path] = replace(followed_file, cursor=cursor)
                return True
        return False

    def _find_compressed(self, path: str, followed_file: FollowedFile) -> bool:
        if followed_file.cursor.head_checksum is None:
            return False
        rotations = self._list_rotations(path, followed_file.log_path)
        for candidate_path in sorted(
            filter(_is_compressed, rotations),
            key=lambda rotation_path: -rotations[rotation_path].st_mtime_ns,
        ):
            with suppress(OSError), open_compressed(candidate_path, self._encoding) as file:
                if file.has_same_head(followed_file.cursor) and file.matches_cursor(
                    followed_file.cursor
                ):
                    self.compressed_files[candidate_path] = followed_file
                    self._add_missed_rotations(
                        path,
                        followed_file.log_path,
                        rotations[candidate_path].st_mtime_ns,
                        candidate_path,
                    )
                    return True
        return False

    def _try_follow(
        self, path: str, followed_file: FollowedFile, may_be_shorter: bool = False
    ) -> bool:
        cursor = followed_file.cursor
        try:
            with open_log_file(path, self._encoding) as file:
                if file.matches_cursor(cursor):
                    cursor = replace(cursor, inode=file.inode)
                elif may_be_shorter and file.size < cursor.offset and file.has_same_head(cursor):
                    # The log was read further after this copy was made.
                    cursor = file.get_end_cursor()
                else:
                    return False
        except OSError, NotTextError:
            return False
        if path in self._matched_paths:
            log_path = (
                followed_file.log_path if _is_rotation(path, followed_file.log_path) else path
            )
            self._followed_files[path] = FollowedFile(log_path, cursor)
        else:
            self._followed_files[path] = FollowedFile(followed_file.log_path, cursor, self._now)
        return True

    def _add_missed_rotations(
        self, path: str, log_path: str, after_ns: int, located_path: str = ""
    ) -> None:
        """Add the files that were created and rotated after `located_path` was last written."""
        if path != log_path:
            return
        for candidate_path, stat_result in self._list_rotations(path, log_path).items():
            # A compressor may give an older generation a new mtime.
            is_older = 0 < _get_generation(located_path) < _get_generation(candidate_path)
            is_unmatched = _is_compressed(candidate_path) or (
                candidate_path not in self._matched_paths
                and os.path.basename(candidate_path).startswith(os.path.basename(log_path))
            )
            if stat_result.st_mtime_ns > after_ns and is_unmatched and not is_older:
                self._missed_rotations[candidate_path] = FollowedFile(
                    log_path, LogCursor(stat_result.st_ino), self._now
                )

    def _follow_missed_rotations(self) -> None:
        for path, followed_file in self._missed_rotations.items():
            if _is_compressed(path):
                self.compressed_files.setdefault(path, followed_file)
            elif path not in self._followed_files and not self._is_copy_of(
                path, followed_file.log_path
            ):
                self._followed_files[path] = followed_file

    def _list_rotations(self, path: str, log_path: str) -> dict[str, os.stat_result]:
        """Return the rotations of `log_path`, except those that are still being compressed."""
        sibling_stats, rotations = self._stat_sibling_files(path), {}
        prefixes = tuple(os.path.splitext(name)[0] for name in _get_base_names(log_path))
        for candidate_path, stat_result in sibling_stats.items():
            if os.path.basename(candidate_path).startswith(prefixes) and stat.S_ISREG(
                stat_result.st_mode
            ):
                original_path = (
                    os.path.splitext(candidate_path)[0]
                    if _is_compressed(candidate_path)
                    else candidate_path
                )
                is_complete = original_path == candidate_path or original_path not in sibling_stats
                if candidate_path != original_path == log_path or (
                    is_complete and _is_rotation(original_path, log_path)
                ):
                    rotations[candidate_path] = stat_result
        return rotations

    def _stat_sibling_files(self, path: str) -> dict[str, os.stat_result]:
        sibling_stats: dict[str, os.stat_result] = {}
        if path not in self._old_directories:
            self._old_directories[path] = find_old_directories(path)
        own_directories = {os.path.dirname(path), os.path.dirname(_resolve_link(path))}
        for directory in own_directories | self._old_directories[path]:
            if directory not in self._directory_cache:
                self._directory_cache[directory] = dict(_stat_directory_entries(directory))
            sibling_stats |= self._directory_cache[directory]
        return sibling_stats


def _is_rotation(path: str, log_path: str) -> bool:
    """Compare base names only, since `path` may be in an `olddir`."""
    return not _get_base_names(log_path).isdisjoint(list_original_paths(os.path.basename(path)))


def _get_base_names(log_path: str) -> set[str]:
    return {os.path.basename(log_path), os.path.basename(_resolve_link(log_path))}


def _is_compressed(path: str) -> bool:
    return path.lower().endswith(COMPRESSED_EXTENSIONS)


def _get_generation(path: str) -> int:
    """Return 2 for `app.log.2` or `app.log.2.gz`, and 0 if `path` has no such number."""
    return int(match[1]) if (match := _GENERATION.search(path)) else 0


def _resolve_link(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def _stat_directory_entries(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        for name in os.listdir(directory):
            with suppress(OSError):
                yield (path := os.path.join(directory, name)), os.stat(path)
