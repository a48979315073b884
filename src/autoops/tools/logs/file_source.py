"""The log source that reads the files of one `[[log]]` table."""

import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from autoops.config.logs import LogConfig
from autoops.context import Context
from autoops.model import FrozenStruct, Instant
from autoops.tools.logs.match_window import MatchWindow
from autoops.tools.logs.matcher import LineMatcher
from autoops.tools.logs.path_expansion import MAX_FILE_COUNT, LogPathExpander
from autoops.tools.logs.reader import (
    MAX_LINE_BYTES,
    LogCursor,
    LogFile,
    NotTextError,
    open_log_file,
)
from autoops.tools.logs.rotation import FollowedFile, RotationResolver
from autoops.tools.logs.source import LogSource, ReadOptions
from autoops.units import MINUTE, Size
lazy from autoops.host import attribution
lazy from autoops.tools.logs.compressed_reader import open_compressed
lazy from autoops.tools.logs.timestamps import parse_line_time
lazy from autoops.tools.services import output_log

MISSING_GRACE_S = 10.0
"""How long a log may be missing, as during a rotation, before it is reported."""
ROTATED_IDLE_TIMEOUT_S = 10 * MINUTE
"""How long an idle rotated file is followed, for a writer that has not reopened its log."""
_BACKLOG_BLOCK_BYTES = 1024 * 1024
_DECOMPRESSION_TIMEOUT_S = 60
_PERMISSION_ADVICE = "Run autoops as a user who can read it."


class _FileSourceState(FrozenStruct, frozen=True):
    followed_files: dict[str, FollowedFile] = msgspec.field(default={}, name="trails")
    match_windows: dict[str, MatchWindow] = msgspec.field(default={}, name="tallies")
    missing_since: Instant | None = None


class FileLogSource(LogSource):
    def __init__(
        self, ctx: Context, table: LogConfig, key: str, allowed_paths: Collection[str] | None = None
    ) -> None:
        """`allowed_paths` restricts the files that `table` matches. They need not exist."""
        super().__init__(ctx, table, key)
        assert table.path
        self.path_expander = LogPathExpander(table.path, ctx.home, allowed_paths)
        self.update_watches: Callable[[FileLogSource, set[str], Iterable[str]], None] | None = None
        """A callback that receives the directories and files to watch, before they are read."""
        self._is_optional = allowed_paths is not None
        self._matcher = LineMatcher(table)
        saved_state = ctx.store.key_value.get(key, _FileSourceState)
        self._is_new = saved_state is None
        saved_state = saved_state or _FileSourceState()
        self._followed_files = saved_state.followed_files
        self.match_windows = saved_state.match_windows
        self._missing_since = saved_state.missing_since
        self._read_signatures: dict[str, tuple[int, ...]] = {}
        """The stat signature of each file when it was last read to its end."""
        self._directories: set[str] = set()
        self._unlocated_files: dict[str, FollowedFile] = {}
        self._backlog_paths: set[str] = set()
        self._decode_error_times: dict[str, Instant] = {}

    def read_all(self, options: ReadOptions) -> None:
        self.error_findings = {}
        directories = self.path_expander.list_directories()
        # Watch before listing, so that no new file is missed.
        if self.update_watches and directories != self._directories:
            self.update_watches(self, directories, self._followed_files)
        self._directories = directories
        matched_paths = self._list_files(directories)
        stat_signatures = {
            path: _get_stat_signature(path) for path in (*matched_paths, *self._followed_files)
        }
        previous_paths = set(self._followed_files)
        self._reconcile_files(matched_paths, stat_signatures, options)
        if self.update_watches:
            self.update_watches(self, directories, self._followed_files)
        self._read_signatures = {
            path: signature
            for path, signature in self._read_signatures.items()
            if path in self._followed_files
        }
        self._backlog_paths &= self._followed_files.keys()
        for path in list(self._followed_files):
            if path not in self._read_signatures or (
                self._read_signatures[path] != stat_signatures.get(path)
            ):
                self._read_file(path, options)
        self._unfollow_idle_rotations(matched_paths, options.now)
        self._evaluate_missing_log(
            any(stat_signatures[path] for path in matched_paths), bool(previous_paths), options
        )
        log_paths = sorted(
            {followed_file.log_path for followed_file in self._followed_files.values()}
            | self.error_findings.keys()
        )
        self.detail_rows = {
            log_path: self.detail_rows.get(log_path) or {"path": log_path, "matches": 0}
            for log_path in log_paths
        }
        self.has_unsaved_changes |= self._is_new or previous_paths != self._followed_files.keys()
        self._is_new = False
        self._update_read_status(options.now)

    def read_changed(self, paths: Iterable[str], options: ReadOptions) -> None:
        """Read only `paths`, unless one of them is new or was rotated."""
        if all(path in self._followed_files and self._read_file(path, options) for path in paths):
            self._update_read_status(options.now)
        else:
            self.read_all(options)

    def resume_reading(self, options: ReadOptions) -> None:
        if self.missing_subjects:
            self.read_all(options)
        else:
            self.read_changed(list(self._backlog_paths), options)

    def find_writer_units(self, subject: str) -> list[str]:
        for service in self.ctx.config.services:
            if service.command and subject == str(output_log.get_path(self.ctx.home, service.name)):
                return [service.name]
        return sorted(attribution.find_writer_units(subject))

    def _get_state(self) -> object:
        return _FileSourceState(self._followed_files, self.match_windows, self._missing_since)

    def _list_files(self, directories: set[str]) -> dict[str, None]:
        files = self.path_expander.list_files()
        if len(files) > MAX_FILE_COUNT:
            reason = f"the pattern matches more than the limit of {MAX_FILE_COUNT:,} files"
            self._record_unknown(
                self.path_expander.path, reason, "Narrow the pattern, or remove old logs."
            )
            files = [
                path
                for path, followed_file in self._followed_files.items()
                if not followed_file.rotated_at
            ]
        if files != [self.path_expander.path]:
            for directory in directories:
                if os.path.isdir(directory) and not os.access(directory, os.R_OK | os.X_OK):
                    self._record_unknown(
                        self.path_expander.path,
                        f"permission to list {directory} was denied",
                        _PERMISSION_ADVICE,
                    )
        return dict.fromkeys(files)

    def _reconcile_files(
        self,
        matched_paths: dict[str, None],
        stat_signatures: dict[str, tuple[int, ...]],
        options: ReadOptions,
    ) -> None:
        moved_files, empty_logs = {}, self._select_empty_logs()
        for path, followed_file in list(self._followed_files.items()):
            if self._read_signatures.get(path) != stat_signatures[path] and not self._is_same_file(
                path, followed_file
            ):
                moved_files[path] = self._followed_files.pop(path)
                self._read_signatures.pop(path, None)
                self.has_unsaved_changes = True
        resolver = RotationResolver(
            self._followed_files, matched_paths, self.table.encoding, options.now
        )
        # A file that was renamed again during the previous search is found in this one.
        resolver.relocate_files(
            {
                path: followed_file
                for path, followed_file in self._unlocated_files.items()
                if not stat_signatures.get(path)
            }
        )
        self._unlocated_files = resolver.relocate_files(moved_files)
        for path, followed_file in empty_logs.items():
            if (
                followed_file.newest_rotation_ns is not None
                and self._read_signatures.get(path) != stat_signatures[path]
            ):
                resolver.add_rotations_since(path, followed_file.newest_rotation_ns)
        for path, followed_file in resolver.compressed_files.items():
            self._read_compressed_file(path, followed_file, options)
        inodes = {(stat_signatures.get(path) or ())[:2] for path in self._followed_files}
        for path in matched_paths:
            stat_signature = stat_signatures[path]
            if path in self._followed_files:
                continue
            if stat_signature and stat_signature[1] and stat_signature[:2] in inodes:
                continue  # another name for a file that is followed
            if self._is_new or not resolver.is_copy(path):
                self._follow_file(path, stat_signature)
                inodes.add(stat_signature[:2])
        rotated_logs = {
            followed_file.log_path
            for followed_file in self._followed_files.values()
            if followed_file.rotated_at
        }
        for path, followed_file in self._select_empty_logs().items():
            if (
                moved_files
                or path in rotated_logs
                or self._read_signatures.get(path) != stat_signatures.get(path)
            ):
                newest_ns = resolver.get_newest_rotation_ns(path)
                self._followed_files[path] = replace(followed_file, newest_rotation_ns=newest_ns)
                self.has_unsaved_changes |= newest_ns != followed_file.newest_rotation_ns

    def _select_empty_logs(self) -> dict[str, FollowedFile]:
        return {
            path: followed_file
            for path, followed_file in self._followed_files.items()
            if path == followed_file.log_path and not followed_file.cursor.offset
        }

    def _read_compressed_file(
        self, path: str, followed_file: FollowedFile, options: ReadOptions
    ) -> None:
        """Read to the end in one call, since a compressed stream cannot be resumed."""
        deadline = time.monotonic() + _DECOMPRESSION_TIMEOUT_S
        try:
            with open_compressed(path, self.table.encoding) as file:
                preceding = file.read_preceding(followed_file.cursor)
                blocks = file.read_blocks(followed_file.cursor, MAX_LINE_BYTES)
                for lines, _ in self._matcher.scan_blocks(blocks, preceding, is_backlog=False):
                    self._count_lines(followed_file.log_path, lines, options)
                    if time.monotonic() > deadline:
                        raise TimeoutError(
                            f"reading exceeded the timeout of {_DECOMPRESSION_TIMEOUT_S} s"
                        )
        except (OSError, NotTextError) as error:
            self._record_unknown(path, str(error), "Use logrotate's `delaycompress`.")

    def _is_same_file(self, path: str, followed_file: FollowedFile) -> bool:
        try:
            with open_log_file(path, self.table.encoding) as file:
                return file.inode == followed_file.cursor.inode and file.matches_cursor(
                    followed_file.cursor
                )
        except FileNotFoundError, NotADirectoryError, NotTextError:
            return False
        except OSError:
            return True  # if it becomes readable again, it must not be read from its start

    def _follow_file(self, path: str, stat_signature: tuple[int, ...]) -> None:
        try:
            with open_log_file(path, self.table.encoding) as file:
                self._followed_files[path] = FollowedFile(
                    path, file.get_end_cursor() if self._is_new else LogCursor(file.inode)
                )
        except FileNotFoundError, NotADirectoryError:
            pass
        except (OSError, NotTextError) as error:
            self._record_read_error(path, error)
            if stat_signature and self._is_new and isinstance(error, OSError):
                self._followed_files[path] = FollowedFile(
                    path, LogCursor(stat_signature[1], stat_signature[2])
                )

    def _read_file(self, path: str, options: ReadOptions) -> bool:
        """Read the new lines of `path`. Return False if its cursor belongs to another file."""
        followed_file, stat_signature = self._followed_files[path], _get_stat_signature(path)
        self._read_signatures.pop(path, None)
        self._backlog_paths.discard(path)
        try:
            with open_log_file(path, self.table.encoding) as file:
                if file.inode != followed_file.cursor.inode or not file.matches_cursor(
                    followed_file.cursor
                ):
                    return False
                self._scan_file(path, file, options)
        except FileNotFoundError, NotADirectoryError:
            return False
        except (OSError, NotTextError) as error:
            self._record_read_error(followed_file.log_path, error)
            return True
        if path not in self._backlog_paths:
            self._read_signatures[path] = stat_signature
        if path == followed_file.log_path:
            self.error_findings.pop(path, None)
        return True

    def _scan_file(self, path: str, file: LogFile, options: ReadOptions) -> None:
        followed_file = self._followed_files[path]
        is_backlog = (
            not options.is_daemon
            and file.size - followed_file.cursor.offset > 8 * _BACKLOG_BLOCK_BYTES
        )
        preceding = b"" if self.table.match else file.read_preceding(followed_file.cursor)
        blocks = file.read_blocks(
            followed_file.cursor, _BACKLOG_BLOCK_BYTES if is_backlog else MAX_LINE_BYTES
        )
        for lines, cursor in self._matcher.scan_blocks(blocks, preceding, is_backlog=is_backlog):
            self._count_lines(followed_file.log_path, lines, options)
            self._followed_files[path] = replace(
                followed_file, cursor=cursor, rotated_at=followed_file.rotated_at and options.now
            )
            self.has_unsaved_progress = True
            if cursor.is_in_long_line:
                note = f"a line longer than {Size(MAX_LINE_BYTES)} was truncated for matching"
                self.detail_rows[followed_file.log_path] = {
                    "path": followed_file.log_path,
                    "matches": 0,
                    "note": note,
                }
            if options.is_expired and cursor.offset < file.size:
                self._backlog_paths.add(path)
                break
        # Levels and ASCII patterns match in spite of a wrong encoding; other patterns cannot.
        if file.has_decode_errors and not "".join(self.table.match).isascii():
            self._decode_error_times[followed_file.log_path] = options.now

    def _count_lines(self, log_path: str, lines: list[bytes], options: ReadOptions) -> None:
        """Record `lines`. A cycle may read them minutes late, so it parses their timestamps."""
        boundary_lines = [] if options.is_daemon else lines[:1] + lines[-1:]
        times = [parse_line_time(line, float(options.now.wall)) for line in boundary_lines]
        self._record_matches(log_path, lines, options.now, times)

    def _update_read_status(self, now: Instant) -> None:
        self.backlog_subjects = {
            self._followed_files[path].log_path for path in self._backlog_paths
        }
        for log_path, failed_at in list(self._decode_error_times.items()):
            if now.seconds_since(failed_at) < self.table.window:
                reason = f"its text is not valid {self.table.encoding}"
                self._record_unknown(
                    log_path, reason, 'Set its encoding in [[log]], such as "cp1252".'
                )
            else:
                del self._decode_error_times[log_path]

    def _unfollow_idle_rotations(self, matched_paths: dict[str, None], now: Instant) -> None:
        for path, followed_file in list(self._followed_files.items()):
            is_idle = (
                followed_file.rotated_at
                and now.seconds_since(followed_file.rotated_at) > ROTATED_IDLE_TIMEOUT_S
            )
            if is_idle and path not in matched_paths and path not in self._backlog_paths:
                del self._followed_files[path]

    def _evaluate_missing_log(
        self, is_present: bool, was_present: bool, options: ReadOptions
    ) -> None:
        now, path = options.now, self.path_expander.path
        was_expected, self.missing_subjects = bool(self.missing_subjects), set()
        if is_present or path in self.error_findings:
            self._missing_since = None
            return
        if self._is_optional or self.path_expander.is_own_file(path):
            return
        self._missing_since = self._missing_since or now
        # A one-shot check run cannot wait, so it needs the rotated file as evidence.
        may_be_rotating = (
            was_present or was_expected if options.is_daemon else self._was_just_rotated()
        )
        if may_be_rotating and now.seconds_since(self._missing_since) < MISSING_GRACE_S:
            self.missing_subjects = {path}
        else:
            self._record_unknown(path, "no such file", "Correct its path in [[log]], or remove it.")

    def _was_just_rotated(self) -> bool:
        for path in self._followed_files:
            with suppress(OSError):
                if time.time() - os.stat(os.path.dirname(path)).st_mtime < MISSING_GRACE_S:
                    return True
        return False

    def _record_read_error(self, log_path: str, error: OSError | NotTextError) -> None:
        if isinstance(error, NotTextError):
            if not self._is_optional:
                self._record_unknown(log_path, str(error), error.advice)
        else:
            advice = (
                _PERMISSION_ADVICE
                if isinstance(error, PermissionError)
                else "Check the file and its disk."
            )
            self._record_unknown(log_path, error.strerror or str(error), advice)


def _get_stat_signature(path: str) -> tuple[int, ...]:
    """Return the device, inode, size, mtime and ctime, or () if `os.stat` fails."""
    try:
        stat_result = os.stat(path)
    except OSError:
        return ()
    return (
        stat_result.st_dev,
        stat_result.st_ino,
        stat_result.st_size,
        stat_result.st_mtime_ns,
        stat_result.st_ctime_ns,
    )
