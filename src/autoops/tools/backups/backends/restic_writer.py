"""Creates one restic snapshot with consistent database copies, and detects torn files.

A torn file is one that was rewritten while restic read it. Besides the sources, a snapshot holds a
directory named `METADATA_DIRECTORY`, with the `SnapshotMetadata` and the copies of SQLite
databases.
"""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from autoops import codec
from autoops.errors import HostError
from autoops.host import accounts, attributes, paths
from autoops.host.trees import DirectoryHandle, FileStat, FileType, open_root
from autoops.host.types.trees import ExtendedAttributes
from autoops.model import FrozenStruct
from autoops.redact import redact
from autoops.tools.backups import databases
from autoops.tools.backups.archive.source_links import SourceLink, find_source_links
from autoops.tools.backups.archive.sparse import MIN_HOLE_BYTES
from autoops.tools.backups.backends.restic_client import (
    ResticClient,
    escape_pattern,
    parse_messages,
)
from autoops.tools.backups.dumps.records import DumpRecord
from autoops.tools.backups.profiler import is_log
from autoops.tools.backups.profiles import SourceBaseline, SourceTotals
from autoops.tools.backups.sources import BackupSources, CappedMessageList, to_archive_name

METADATA_DIRECTORY, METADATA_FILE = "autoops-metadata", "metadata.json"
CONFIG_FILE = "autoops.toml"
MIN_STREAMED_BYTES = 8_000_000
"""Streaming a file starts a restic process, so smaller files without holes are always staged."""
_INCOMPLETE_EXIT_CODE = 3  # restic's exit code for a snapshot that lacks some files
_LOCK_TIMEOUT_S = 900.0  # only another client's check or prune blocks a backup
_SINGLE_READ_BYTES = 512 * 1024  # restic's read buffer
_MAX_COMPARED_FILES = 50


class SnapshotMetadata(FrozenStruct, frozen=True):
    """What a restore needs and restic does not store. Files are identified by archive name."""

    baseline: SourceBaseline = {}
    links: tuple[SourceLink, ...] = ()
    databases: dict[str, str] = {}
    """The name, in the metadata directory, of each database's consistent copy."""
    sparse_files: frozenset[str] = frozenset()
    attributes: dict[str, ExtendedAttributes] = {}
    """The attributes of the files that a restore may stream. `restic dump` gives only content."""
    owners: tuple[tuple[int, int, str, str], ...] = ()
    """The uid, gid, user name and group name. restic restores only the numbers."""
    dumps: tuple[DumpRecord, ...] = ()


class SnapshotWriter:
    def __init__(
        self, client: ResticClient, sources: BackupSources, work_directory: Path, timeout_s: float
    ) -> None:
        self.skipped_files = sources.list_missing_sources()
        self._client, self._sources, self._timeout_s = client, sources, timeout_s
        self._metadata_directory = work_directory / METADATA_DIRECTORY
        self._databases: dict[str, str] = {}
        self._sparse_files: set[str] = set()
        self._attributes: dict[str, ExtendedAttributes] = {}
        self._large_files: dict[str, FileStat] = {}
        """By path, the state before the backup of each file that restic reads in several calls."""
        self._stats_after_read: dict[str, os.stat_result | None] = {}
        self._summary: dict[str, Any] = {}

    def write(
        self, baseline: SourceBaseline, dumps: tuple[DumpRecord, ...], tags: list[str]
    ) -> tuple[str, SourceTotals, int]:
        """Run `restic backup`. Return the snapshot id, its source totals and the added bytes."""
        self._write_metadata(baseline, dumps)
        result = self._client.run(
            *("backup", "--json", "--verbose=2", "--host", platform.node()),
            *(f"--tag={tag}" for tag in tags),
            *(f"--exclude={pattern}" for pattern in self._build_exclusions()),
            *map(str, (*self._sources.roots.values(), self._metadata_directory)),
            allowed_exit_codes=(_INCOMPLETE_EXIT_CODE,),
            on_line=self._handle_line,
            lock_timeout_s=_LOCK_TIMEOUT_S,
        )
        if not (snapshot_id := self._summary.get("snapshot_id")):
            raise HostError(f"restic reported no snapshot id: {redact(result.error_summary)}")
        messages = parse_messages(result.stderr.encode().split(b"\n"))
        failed_paths = [str(m.get("item")) for m in messages if m.get("message_type") == "error"]
        for failed_path in filter(self._is_required_file, dict.fromkeys(failed_paths)):
            self.skipped_files.add(f"{failed_path}: restic could not read it")
        # restic skips a source that has just vanished, and still exits with 0.
        if (result.exit_code and not failed_paths) or "does not exist, skipping" in result.stderr:
            self.skipped_files.add(redact(result.error_summary))
        for path in self._find_torn_files(snapshot_id):
            self.skipped_files.add(
                f"{path}: rewritten during the read, so the saved copy may be unusable"
            )
        metadata_sizes = [path.stat().st_size for path in self._metadata_directory.iterdir()]
        saved_totals = SourceTotals(
            self._summary["total_files_processed"] - len(metadata_sizes),
            self._summary["total_bytes_processed"] - sum(metadata_sizes),
        )
        return snapshot_id, saved_totals, self._summary["data_added"]

    def _write_metadata(self, baseline: SourceBaseline, dumps: tuple[DumpRecord, ...]) -> None:
        paths.create_private_directory(self._metadata_directory)
        owners, newest_ns = set(), 0
        for root in self._sources.roots.values():
            owners |= {
                (file_stat.st_uid, file_stat.st_gid) for file_stat in map(os.stat, root.parents)
            }
            for directory, name, archive_path, file_stat in self._sources.walk_entries(
                root, CappedMessageList()
            ):
                owners.add((file_stat.uid, file_stat.gid))
                if file_stat.kind is not FileType.FILE:
                    continue
                if file_stat.size - file_stat.allocated_bytes >= MIN_HOLE_BYTES:
                    self._sparse_files.add(archive_path)
                if self._is_streamable(archive_path, file_stat) or (
                    file_stat.size and not file_stat.size & databases.PAGE_MASK
                ):
                    with suppress(OSError):  # restic reports a file that cannot be read
                        self._inspect_file(directory, name, archive_path)
                if file_stat.size > _SINGLE_READ_BYTES and archive_path not in self._databases:
                    self._large_files[directory.join_path(name)] = file_stat
                    newest_ns = max(newest_ns, file_stat.ctime_ns)
        metadata = SnapshotMetadata(
            baseline=baseline,
            links=find_source_links(self._sources),
            databases=self._databases,
            sparse_files=frozenset(self._sparse_files),
            attributes=self._attributes,
            owners=tuple((*ids, *accounts.get_owner_names(*ids)) for ids in sorted(owners)),
            dumps=dumps,
        )
        (self._metadata_directory / METADATA_FILE).write_text(codec.encode(metadata))
        databases.wait_for_next_tick(newest_ns)

    def _inspect_file(self, directory: DirectoryHandle, name: str, archive_path: str) -> None:
        file, file_stat = directory.open(name)
        with file:
            if databases.is_database(file, file_stat):
                copy_path = self._metadata_directory / f"{len(self._databases)}.sqlite"
                try:
                    if databases.take_snapshot(directory, name, file, copy_path, self._timeout_s):
                        self._databases[archive_path] = copy_path.name
                except databases.DatabaseSnapshotError as error:
                    self.skipped_files.add(str(error))
            elif self._is_streamable(archive_path, file_stat) and (xattrs := attributes.read(file)):
                self._attributes[archive_path] = xattrs

    def _is_streamable(self, archive_path: str, file_stat: FileStat) -> bool:
        return file_stat.size >= MIN_STREAMED_BYTES or archive_path in self._sparse_files

    def _build_exclusions(self) -> list[str]:
        roots = self._sources.roots.values()
        # restic applies patterns to the directories above a source as well.
        ancestors = {ancestor for root in roots for ancestor in (root, *root.parents)}
        excluded_paths = (
            path for path in sorted(self._sources.excluded_paths) if Path(path) not in ancestors
        )
        patterns = list(map(escape_pattern, excluded_paths))
        for pattern in self._sources.exclude_patterns:
            if PurePath(pattern).is_absolute() or not any(s.match(pattern) for s in ancestors):
                patterns.append(pattern)
            else:
                patterns += [f"{escape_pattern(str(root))}/**/{pattern}" for root in roots]
        return [*patterns, f"!{escape_pattern(str(self._metadata_directory))}"]

    def _handle_line(self, line: bytes) -> None:
        """Record the state of a large file as soon as restic reports that it has read the file."""
        for message in parse_messages([line]):
            if "snapshot_id" in message:
                self._summary = message
            elif (path := message.get("item")) in self._large_files:
                self._stats_after_read[path] = _stat_if_present(path)

    def _is_required_file(self, failed_path: str) -> bool:
        """Return False for a deleted file, and for a sidecar that a database copy includes."""
        if databases.is_sidecar_of(to_archive_name(PurePath(failed_path)), self._databases):
            return False
        return (
            "\ufffd" in failed_path
            or not os.path.isabs(failed_path)
            or not _is_missing(failed_path)
        )

    def _find_torn_files(self, snapshot_id: str) -> Iterator[str]:
        compared_count = 0
        for path, stat_before in self._large_files.items():
            stat_after = self._stats_after_read.get(path) or _stat_if_present(path)
            if (
                not stat_after
                or stat_after.st_ino != stat_before.inode
                or stat_after.st_mtime_ns == stat_before.mtime_ns
            ):
                continue
            if stat_after.st_size > stat_before.size and is_log(PurePath(path).as_posix()):
                continue
            compared_count += 1
            if compared_count > _MAX_COMPARED_FILES or not self._is_prefix(snapshot_id, Path(path)):
                yield path

    def _is_prefix(self, snapshot_id: str, path: Path) -> bool:
        """Return whether `path` still starts with its saved content, as after an append."""
        with (
            suppress(OSError, HostError),
            open_root(path.parent) as directory,
            directory.open(path.name)[0] as file,
        ):
            chunks = self._client.dump(snapshot_id, to_archive_name(path))
            return all(file.read(len(chunk)) == chunk for chunk in chunks)
        return False


def _stat_if_present(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
