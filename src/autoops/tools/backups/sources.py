"""Walks and scans the sources of a job. It follows no link, and skips excluded paths."""

import marshal
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath

from blake3 import blake3

from autoops.base.globs import compile_globs
from autoops.errors import format_error
from autoops.host import attributes
from autoops.host.mounts import list_mounts
from autoops.host.trees import (
    DirectoryHandle,
    FileStat,
    FileType,
    open_root,
    resolve_trusted_path,
    walk_directories,
)
from autoops.host.types.trees import ExtendedAttributes
from autoops.tools.backups import databases
from autoops.tools.backups.profiler import MountFileCounter, SourceProfiler, read_sample
from autoops.tools.backups.profiles import FileSample, SourceProfile, SourceTotals

MAX_LISTED_COUNT = 50
"""The most messages that a `CappedMessageList` stores. It still counts the rest."""
_NAME_FLAGS = re.IGNORECASE if PurePath("A") == PurePath("a") else re.NOFLAG
"""Like `PurePath.match`, names ignore case on Windows."""
_HASH_BATCH_SIZE = 1000
_MARSHAL_VERSION = 2  # the last version in which equal values always give equal bytes

# The parent directory, the name in it, the archive name, and the metadata.
# A directory has its own handle and an empty name.
type SourceEntry = tuple[DirectoryHandle, str, str, FileStat]
type OnOmitted = Callable[[str, FileStat], None]


@dataclass
class CappedMessageList:
    messages: list[str] = field(default_factory=list)
    total_count: int = 0

    def add(self, message: str | OSError) -> None:
        self.total_count += 1
        if len(self.messages) < MAX_LISTED_COUNT:
            self.messages.append(message if isinstance(message, str) else format_error(message))

    def __str__(self) -> str:
        return self.messages[0] + (
            f", and {self.total_count - 1:,} more" if self.total_count > 1 else ""
        )


@dataclass(frozen=True)
class SourceScan:
    totals_by_source: dict[str, SourceTotals]
    """By configured path. A missing source has no entry."""
    totals: SourceTotals
    fingerprint: str
    """A hash that changes whenever the content of a backup might change."""
    read_errors: CappedMessageList
    special_files: CappedMessageList
    """FIFOs, sockets and devices, which hold no data and are not saved."""
    profiles: dict[str, SourceProfile | None]
    """By configured path. None for a missing source."""
    link_count: int


class BackupSources:
    def __init__(
        self,
        paths: tuple[Path, ...],
        exclude_patterns: tuple[str, ...] = (),
        excluded_paths: frozenset[str] = frozenset(),
        *,
        skip_sidecars: bool = True,
    ) -> None:
        """`excluded_paths` holds real paths.

        A sidecar is the `-wal`, `-shm` or `-journal` file of a SQLite database.
        """
        self._sidecar_suffixes = databases.SIDECAR_SUFFIXES if skip_sidecars else ()
        self.exclude_patterns, self.excluded_paths = exclude_patterns, excluded_paths
        self.snapshot_paths: dict[str, Path] = {}
        """By real path, a copy that is read instead of a database that this process has open.

        Closing the database itself would release the process's SQLite locks on it.
        """
        self._name_regex = compile_globs(
            (PurePath(pattern).name for pattern in exclude_patterns), _NAME_FLAGS
        )
        """Rejects most entries by their name, because `PurePath.match` is slow."""
        self.missing_sources: dict[Path, OSError] = {}
        self.real_paths: dict[Path, Path] = {}
        """The real path of each source that exists."""
        self.roots: dict[Path, Path] = {}
        """The real path of each source that is not within another, in archive order."""
        for path in paths:
            try:
                os.lstat(real_path := resolve_trusted_path(path))
                self.real_paths[path] = real_path
            except OSError as error:
                self.missing_sources[path] = error
        for path in filter(self._is_configured_sidecar, paths):
            self.missing_sources.pop(path, None)
            self.real_paths.pop(path, None)
        for real_path, path in sorted(
            (real_path, path) for path, real_path in self.real_paths.items()
        ):
            if not any(self._is_covered_by_root(root, real_path) for root in self.roots.values()):
                self.roots[path] = real_path

    def walk_entries(
        self, root: Path, errors: CappedMessageList, on_omitted: OnOmitted = lambda *_: None
    ) -> Iterator[SourceEntry]:
        """Yield entries depth first, each directory directly before its content, as tar expects.

        Special files and sidecars go to `on_omitted` instead.
        """
        try:
            if root.is_dir():
                with open_root(root) as directory:
                    yield from self._walk_tree(directory, to_archive_name(root), errors, on_omitted)
            else:
                with open_root(root.parent) as directory:
                    for suffix in self._sidecar_suffixes:
                        with suppress(OSError):  # the name may be too long
                            if file_stat := directory.stat(root.name + suffix):
                                on_omitted(f"{root}{suffix}", file_stat)
                    if file_stat := directory.stat(root.name):
                        yield directory, root.name, to_archive_name(root), file_stat
                    else:
                        errors.add(f"{root}: deleted during the backup")
        except OSError as error:
            errors.add(error)

    def scan(self, progress: Callable[[int], None]) -> SourceScan:
        """Measure the sources, reading only a sample. Any later change alters the fingerprint."""
        errors, special_files = self.list_missing_sources(), CappedMessageList()
        totals_by_source, hasher = {}, blake3()
        profiles: dict[str, SourceProfile | None] = dict.fromkeys(map(str, self.missing_sources))
        fingerprint_items: list[tuple[object, ...]] = []
        link_count = newest_ns = 0

        def add_omitted(path: str, file_stat: FileStat) -> None:
            nonlocal newest_ns
            if file_stat.kind is FileType.SPECIAL:
                special_files.add(path)
            elif file_stat.size and not path.endswith("-shm"):  # a commit may be only in the log
                fingerprint_items.append((path, file_stat.size, file_stat.mtime_ns))
                newest_ns = max(newest_ns, file_stat.ctime_ns)

        for path, root in self.roots.items():
            profiler = SourceProfiler(to_archive_name(root))
            mount_counter = MountFileCounter(root, list_mounts())
            for directory, name, archive_path, file_stat in self.walk_entries(
                root, errors, add_omitted
            ):
                # A directory's times are omitted, because excluded entries change them too.
                change_fields = (
                    (file_stat.size, file_stat.mtime_ns, file_stat.ctime_ns)
                    if name
                    else _read_xattrs(directory)
                )
                fingerprint_items.append(
                    (archive_path, file_stat.mode, file_stat.uid, file_stat.gid, change_fields)
                )
                if file_stat.ctime_ns > newest_ns:
                    newest_ns = file_stat.ctime_ns
                if not name:
                    mount_counter.enter_directory(directory.path, profiler.file_count)
                elif file_stat.kind is FileType.FILE:
                    profiler.add_file(archive_path, file_stat.size)
                else:
                    profiler.add_link(file_stat.size)
                    link_count += 1
                if len(fingerprint_items) >= _HASH_BATCH_SIZE:
                    hasher.update(marshal.dumps(fingerprint_items, _MARSHAL_VERSION))
                    fingerprint_items.clear()
                    progress(profiler.file_count)
            totals_by_source[str(path)] = profiler.totals
            mount_file_counts = mount_counter.get_counts(profiler.file_count)
            profiles[str(path)] = profiler.build_profile(
                partial(self.read_sample, str(path)), mount_file_counts
            )
        for path in self.real_paths.keys() - self.roots.keys():
            nested_sources = BackupSources((path,), self.exclude_patterns, self.excluded_paths)
            nested_sources.snapshot_paths = self.snapshot_paths
            profiles |= nested_sources.scan(lambda _: None).profiles
        fingerprint_items += [
            (str(path), str(real_path))
            for path, real_path in self.real_paths.items()
            if path != real_path
        ]
        hasher.update(marshal.dumps(fingerprint_items, _MARSHAL_VERSION))
        databases.wait_for_next_tick(newest_ns)
        return SourceScan(
            totals_by_source=totals_by_source,
            totals=SourceTotals(
                sum(totals.file_count for totals in totals_by_source.values()),
                sum(totals.size_bytes for totals in totals_by_source.values()),
            ),
            fingerprint=hasher.hexdigest(),
            read_errors=errors,
            special_files=special_files,
            profiles=profiles,
            link_count=link_count,
        )

    def read_sample(self, source: str, name: str) -> FileSample | None:
        path = self._resolve_path(source, name)
        return read_sample(self.snapshot_paths.get(str(path), path), name) if path else None

    def get_size(self, source: str, name: str) -> int | None:
        with suppress(OSError):
            return path.lstat().st_size if (path := self._resolve_path(source, name)) else None
        return None

    def list_names(self, source: str) -> Iterator[str]:
        entries = self.walk_entries(self.real_paths[Path(source)], CappedMessageList())
        return (archive_path for _, name, archive_path, _ in entries if name)

    def list_missing_sources(self) -> CappedMessageList:
        """Return a new message list that holds the error of each missing source."""
        errors = CappedMessageList()
        for error in self.missing_sources.values():
            errors.add(error)
        return errors

    def _resolve_path(self, source: str, name: str) -> Path | None:
        """Return the path for an archive name, or None if that is not within `source` now."""
        root = self.real_paths[Path(source)]
        path, root_name = PurePath(name), to_archive_name(root)
        return root / path.relative_to(root_name) if path.is_relative_to(root_name) else None

    def _is_sidecar(self, directory: DirectoryHandle, name: str) -> bool:
        database = name.rpartition("-")[0]
        return directory.join_path(database) in self.snapshot_paths or databases.is_database_entry(
            directory, database
        )

    def _is_configured_sidecar(self, path: Path) -> bool:
        """Return whether a source is the sidecar of a database that is a source too.

        The database's copy includes its log, and a log read at another time would corrupt it.
        """
        if not path.name.endswith(self._sidecar_suffixes):
            return False
        database = self.real_paths.get(Path(str(path).rpartition("-")[0]))
        with suppress(OSError):
            if database:
                with open_root(database.parent) as directory:
                    return databases.is_database_entry(directory, database.name)
        return False

    def _walk_tree(
        self,
        root: DirectoryHandle,
        root_name: str,
        errors: CappedMessageList,
        on_omitted: OnOmitted,
    ) -> Iterator[SourceEntry]:
        for visit in walk_directories(root, on_error=errors.add, cross_mounts=True):
            directory, directory_name = visit.directory, f"{root_name}/{visit.path}".strip("/")
            prefix = directory_name and directory_name + "/"
            try:
                yield directory, "", directory_name, directory.fstat()
                for name, file_stat in directory.iter_entries(errors.add):
                    path = directory.join_path(name)
                    if (
                        name.endswith(self._sidecar_suffixes)
                        and file_stat.kind is FileType.FILE
                        and self._is_sidecar(directory, name)
                    ):
                        on_omitted(path, file_stat)
                    elif self._is_excluded(path, name):
                        continue
                    elif file_stat.kind is FileType.SPECIAL:
                        on_omitted(path, file_stat)
                    elif file_stat.kind is FileType.DIRECTORY:
                        visit.subdirectories.append(name)
                    elif snapshot_path := self.snapshot_paths.get(path):
                        with open_root(snapshot_path.parent) as snapshot_directory:
                            yield snapshot_directory, snapshot_path.name, prefix + name, file_stat
                    else:
                        yield directory, name, prefix + name, file_stat
            except OSError as error:
                errors.add(error)

    def _is_excluded(self, path: str, name: str) -> bool:
        if path in self.excluded_paths:
            return True
        is_candidate = self._name_regex and self._name_regex.match(name)
        return bool(is_candidate) and any(map(PurePath(path).match, self.exclude_patterns))

    def _is_covered_by_root(self, root: Path, path: Path) -> bool:
        """Return whether the walk of `root` reaches `path`.

        If it does not, `path` becomes a root: a configured source is saved even if it is inside an
        excluded directory.
        """
        ancestors = [ancestor for ancestor in (path, *path.parents) if root in ancestor.parents]
        return path.is_relative_to(root) and not any(
            self._is_excluded(str(s), s.name) for s in ancestors
        )


def to_archive_name(path: PurePath) -> str:
    """Convert `/srv/site` to `srv/site`, and `C:\\site` to `C/site`."""
    return "/".join((path.drive.replace(":", "").replace("\\", "/"), *path.parts[1:])).strip("/")


def _read_xattrs(directory: DirectoryHandle) -> ExtendedAttributes:
    with suppress(OSError):  # the writer reports the error
        return attributes.read(directory)
    return ()
