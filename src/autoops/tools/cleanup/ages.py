"""Decides when a file was last used: the newest of its mtime, ctime and atime.

Rotated logs are the exception. Each rotation renames them, which renews ctime, and each backup
reads them, which renews atime. For them, the time of arrival in the directory replaces ctime.
"""

import re
import zlib
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from itertools import islice

import msgspec

from autoops.codec import encode
from autoops.config.cleanup import CleanupKind
from autoops.context import Context
from autoops.host import file_metadata
from autoops.host.trees import DirectoryHandle, FileStat, FileType, WalkEntry
from autoops.model import FrozenStruct
from autoops.tools.cleanup import compression
from autoops.tools.cleanup.scopes import CleanupScope

type FileAge = tuple[int, int, int]
"""The time of last use in nanoseconds; then mtime and inode, which break ties."""

_MAX_ARRIVAL_COUNT = 20_000
_MAX_LISTED_COUNT = 200_000
_MAX_ROTATION_NS = 60 * 10**9
"""The longest time between renaming the generations of a log and creating the next one."""
_COMPRESSED_SUFFIX_REGEX = r"\.(?:gz|bz2|xz|zst|lz4|zip|z)"
_INDEX_REGEX = r"\.\d{1,4}"
_DATE_REGEX = r"[._-]\d{4}-?\d\d-?\d\d(?:[T_.-]?\d+)*Z?"
_LOG_NAME_PATTERN = re.compile(r"(?i)(?<![a-z])(?:sys|mail)?log(?![a-z])|\.(?:out|err)(?![a-z])")
_NUMBERED_NAME_PATTERN = re.compile(rf"(?i){_INDEX_REGEX}(?:{_COMPRESSED_SUFFIX_REGEX})?\Z")
_ROTATED_NAME_PATTERN = re.compile(
    rf"(?i)(?:{_INDEX_REGEX}|{_DATE_REGEX})(?:{_COMPRESSED_SUFFIX_REGEX})?\Z"
)
_ROTATED_LOG_NAME_PATTERN = re.compile(
    rf"(?i)(?:(?:{_INDEX_REGEX}|{_DATE_REGEX})(?:\.[a-z]+)?|\.old|{_COMPRESSED_SUFFIX_REGEX})\Z"
)
_GENERATION_SUFFIX_PATTERN = re.compile(
    rf"(?i){_DATE_REGEX}|(?:{_INDEX_REGEX}|\.old|{_COMPRESSED_SUFFIX_REGEX})(?![^.])"
)


class _ArrivalRecord(FrozenStruct, frozen=True):
    """The logs that the last complete cleanup of a scope saw."""

    scanned_ns: int = msgspec.field(name="swept_ns")
    arrivals_ns: dict[str, int]
    """The arrival time of each log, by `_get_file_key`."""


class AgeCalculator:
    """Computes the ages of the files of one scope during one cleanup."""

    def __init__(self, ctx: Context, scope: CleanupScope) -> None:
        rule_configs = [rule.config for rule in scope.rules]
        self._key_value_store, self._now_ns = ctx.store.key_value, int(ctx.now().wall * 1e9)
        self._has_compression = any(
            rule_config.compress_after is not None for rule_config in rule_configs
        )
        self._is_log_scope = all(
            rule_config.effective_kind is CleanupKind.LOGS for rule_config in rule_configs
        )
        # Rules with other excludes see other files, so they need a record of their own.
        excludes = sorted({rule_config.excludes for rule_config in rule_configs})
        self._key = f"cleanup:arrivals:{zlib.crc32(encode((scope.root, excludes)).encode()):08x}"
        self._previous_record = self._key_value_store.get(self._key, _ArrivalRecord)
        self._arrivals_ns: dict[str, int] = {}
        self._birth_times_ns: dict[str, dict[str, list[int]]] = {}
        """By directory, as `_read_birth_times_ns` returns them."""
        self._unlinked_ages: dict[tuple[int, int], FileAge] = {}

    def get_age(self, entry: WalkEntry) -> FileAge:
        """Return the age of `entry`. Raise `OSError` if the file must be opened and cannot be."""
        file_stat, is_rotated_log = entry.file_stat, self._is_rotated_log(entry.name)
        changed_ns, read_ns = file_stat.ctime_ns, 0 if is_rotated_log else file_stat.atime_ns
        if is_rotated_log or _NUMBERED_NAME_PATTERN.search(entry.name):
            changed_ns = self._get_arrival_ns(entry)
            self._record_arrival(file_stat, changed_ns)
        elif _LOG_NAME_PATTERN.search(entry.name):  # it may be rotated before the next cleanup
            self._record_arrival(file_stat, changed_ns)
        unlinked_age = self._unlinked_ages.get((file_stat.device, file_stat.inode))
        if unlinked_age and unlinked_age[1] == file_stat.mtime_ns:
            changed_ns = unlinked_age[0]
        elif (
            self._has_compression
            and changed_ns > file_stat.mtime_ns
            and compression.is_own_copy(entry, changed_ns)
        ):
            # The copy's atime holds the age of the original, unless a reader has renewed it.
            changed_ns = min(changed_ns, file_stat.atime_ns)
        return max(file_stat.mtime_ns, changed_ns, read_ns), file_stat.mtime_ns, file_stat.inode

    def record_unlink(self, file_stat: FileStat, age: FileAge) -> None:
        """Preserve `age` for the file's other hard links, whose ctime the unlink has renewed."""
        if file_stat.link_count > 1:
            self._unlinked_ages[file_stat.device, file_stat.inode] = age

    def save_arrivals(self) -> None:
        """Store the arrival times. Call this after `get_age` has seen every file of the scope."""
        if len(self._arrivals_ns) > _MAX_ARRIVAL_COUNT:
            self._key_value_store.delete(self._key)
        else:
            self._key_value_store.put(self._key, _ArrivalRecord(self._now_ns, self._arrivals_ns))

    def _is_rotated_log(self, name: str) -> bool:
        if _LOG_NAME_PATTERN.search(name):
            return _ROTATED_LOG_NAME_PATTERN.search(name) is not None
        return self._is_log_scope and _ROTATED_NAME_PATTERN.search(name) is not None

    def _get_arrival_ns(self, entry: WalkEntry) -> int:
        """Return when the file was created in the scope or moved into it."""
        file_stat, previous_record = entry.file_stat, self._previous_record
        birth_ns = _read_birth_time_ns(entry.directory, entry.name)
        if previous_record and (
            recorded_ns := previous_record.arrivals_ns.get(_get_file_key(file_stat))
        ):
            return max(recorded_ns, birth_ns or 0)
        if birth_ns is None or file_stat.ctime_ns <= max(birth_ns, file_stat.mtime_ns):
            return file_stat.ctime_ns
        # A move preserves the birth time, so it shows as an old file that the last cleanup missed.
        was_moved_in = (
            previous_record and max(birth_ns, file_stat.mtime_ns) < previous_record.scanned_ns
        )
        return birth_ns if not was_moved_in and self._was_rotated(entry) else file_stat.ctime_ns

    def _was_rotated(self, entry: WalkEntry) -> bool:
        """Return whether a rotation, and not a move into the directory, explains the ctime.

        A rotation renames the generations of a log and then creates a new one. A move creates none.
        """
        directory, ctime_ns = entry.directory, entry.file_stat.ctime_ns
        if directory.path not in self._birth_times_ns:
            self._birth_times_ns[directory.path] = _read_birth_times_ns(directory)
        times_ns = self._birth_times_ns[directory.path].get(_get_base_name(entry.name), [])
        index = bisect_left(times_ns, ctime_ns)
        return index < len(times_ns) and times_ns[index] - ctime_ns <= _MAX_ROTATION_NS

    def _record_arrival(self, file_stat: FileStat, arrival_ns: int) -> None:
        if len(self._arrivals_ns) <= _MAX_ARRIVAL_COUNT:
            self._arrivals_ns[_get_file_key(file_stat)] = arrival_ns


def _read_birth_times_ns(directory: DirectoryHandle) -> dict[str, list[int]]:
    """Return the sorted birth times of the files in `directory`, by `_get_base_name`."""
    times_ns = defaultdict(list)
    for name, file_stat in islice(directory.iter_entries(lambda _: None), _MAX_LISTED_COUNT):
        with suppress(OSError):
            if file_stat.kind is FileType.FILE and (
                birth_ns := _read_birth_time_ns(directory, name)
            ):
                times_ns[_get_base_name(name)].append(birth_ns)
    return {base_name: sorted(birth_times_ns) for base_name, birth_times_ns in times_ns.items()}


def _read_birth_time_ns(directory: DirectoryHandle, name: str) -> int | None:
    with directory.open(name)[0] as file:
        return file_metadata.get_birth_time_ns(file)


def _get_base_name(name: str) -> str:
    """Return `app.log` for each of its generations, such as `app.log.2.gz` and `app.2.log`."""
    return _GENERATION_SUFFIX_PATTERN.sub("", name)


def _get_file_key(file_stat: FileStat) -> str:
    """Return a key that survives a rename and a reboot, which `FileStat.device` may not."""
    return f"{file_stat.inode}:{file_stat.mtime_ns}"
