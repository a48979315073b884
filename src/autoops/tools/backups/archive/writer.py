"""Turns sources into a tar stream and its manifest."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from autoops.host import accounts, attributes
from autoops.host.trees import DirectoryHandle, FileStat, FileType, open_root
from autoops.host.types.trees import ExtendedAttributes
from autoops.tools.backups import databases
from autoops.tools.backups.archive import sparse, tar_header
from autoops.tools.backups.archive.source_links import SourceLink, build_path_member
from autoops.tools.backups.archive.tar_header import Extent, TarMember
from autoops.tools.backups.profiles import SourceTotals
from autoops.tools.backups.sources import BackupSources, to_archive_name

_MAX_READ_ATTEMPTS = 3


class ArchiveWriter:
    """Writes the tar stream.

    An unreadable file goes to `skipped_files`; a write error is raised.
    """

    def __init__(
        self,
        sources: BackupSources,
        write: Callable[[bytes], None],
        write_manifest: Callable[[bytes], None],
        progress: Callable[[int], None],
        work_directory: Path,
        timeout_s: float,
    ) -> None:
        """`work_directory` holds one database copy at a time, and `timeout_s` limits each copy."""
        self._database_copy, self._timeout_s = work_directory / "database", timeout_s
        self.saved_totals, self.skipped_files = SourceTotals(), sources.list_missing_sources()
        self._sources, self._write, self._write_manifest = sources, write, write_manifest
        self._report_progress = progress
        self._hard_link_targets: dict[tuple[int, int], tuple[str, FileStat]] = {}

    def write_sources(self, links: tuple[SourceLink, ...]) -> None:
        written_parents: set[Path] = set()
        for root in self._sources.roots.values():
            # Parents are saved without their entries: their modes may keep a source private.
            for parent in reversed(root.parents[:-1]):
                if parent not in written_parents:
                    written_parents.add(parent)
                    self._write(tar_header.encode_header(build_path_member(parent)))
            for directory, name, path, file_stat in self._sources.walk_entries(
                root, self.skipped_files
            ):
                for chunk in self._encode_entry(directory, name, path, file_stat):
                    self._write(chunk)
        roots = [f"{to_archive_name(root)}/".lstrip("/") for root in self._sources.roots.values()]
        for member in dict.fromkeys(member for link in links for member in link.members):
            if not f"{member.path}/".startswith(tuple(roots)):
                self._write(tar_header.encode_header(member))
        self._write(tar_header.END_OF_ARCHIVE)

    def _encode_entry(
        self, directory: DirectoryHandle, name: str, path: str, file_stat: FileStat
    ) -> Iterator[bytes]:
        if not name:
            if path:
                xattrs = self._read_xattrs(directory, directory.path)
                yield tar_header.encode_header(
                    build_member(path, tar_header.DIRECTORY, file_stat, xattrs=xattrs)
                )
            return
        link_target = (
            self._hard_link_targets.get((file_stat.device, file_stat.inode))
            if file_stat.link_count > 1
            else None
        )
        try:
            if link_target and _has_same_content(link_target[1], file_stat):
                yield tar_header.encode_header(
                    build_member(path, tar_header.HARD_LINK, file_stat, target=link_target[0])
                )
            elif file_stat.kind is FileType.LINK:
                yield tar_header.encode_header(
                    build_member(
                        path, tar_header.SYMLINK, file_stat, target=directory.read_link(name)
                    )
                )
            else:
                file, file_stat = directory.open(name)
                with file:
                    if file_stat.size & databases.PAGE_MASK or not databases.is_database(
                        file, file_stat
                    ):
                        yield from self._encode_file(
                            file, directory.join_path(name), path, file_stat
                        )
                    else:
                        yield from self._encode_database(directory, name, file, path, file_stat)
                if file_stat.link_count > 1:
                    self._hard_link_targets[file_stat.device, file_stat.inode] = path, file_stat
        except FileNotFoundError:
            return  # as if it had been deleted just before the backup
        except OSError as error:
            error.filename = directory.join_path(name)
            self.skipped_files.add(error)
        else:
            self.saved_totals.file_count += 1

    def _encode_database(
        self, directory: DirectoryHandle, name: str, file: BinaryIO, path: str, file_stat: FileStat
    ) -> Iterator[bytes]:
        source, copy_path = directory.join_path(name), self._database_copy
        try:
            has_copy = databases.take_snapshot(directory, name, file, copy_path, self._timeout_s)
        except databases.DatabaseSnapshotError as error:
            self.skipped_files.add(str(error))
            has_copy = False
        if not has_copy:
            yield from self._encode_file(file, source, path, file_stat)
            for suffix in databases.LOG_SUFFIXES:
                with suppress(FileNotFoundError):
                    log_file, log_stat = directory.open(name + suffix)
                    with log_file:
                        yield from self._encode_file(
                            log_file, source + suffix, path + suffix, log_stat
                        )
                    self.saved_totals.file_count += 1
            return
        try:
            with open_root(copy_path.parent) as work_directory:
                snapshot, copy_stat = work_directory.open(copy_path.name)
            with snapshot:
                xattrs = self._read_xattrs(file, source)
                member = build_member(
                    path, tar_header.FILE, file_stat, copy_stat.size, xattrs=xattrs
                )
                yield from self._stream_content(snapshot, source, member, copy_stat)
        finally:
            databases.delete_snapshot(copy_path)

    def _encode_file(
        self, file: BinaryIO, source: str, path: str, file_stat: FileStat
    ) -> Iterable[bytes]:
        xattrs = self._read_xattrs(file, source)
        is_small = (
            file_stat.size < sparse.CHUNK_BYTES
            and file_stat.size - file_stat.allocated_bytes < sparse.MIN_HOLE_BYTES
        )
        if not is_small or (data := _read_if_stable(file, file_stat)) is None:
            member = build_member(path, tar_header.FILE, file_stat, file_stat.size, xattrs=xattrs)
            return self._stream_content(file, source, member, file_stat)
        header = tar_header.encode_header(
            build_member(path, tar_header.FILE, file_stat, len(data), xattrs=xattrs)
        )
        self._add_to_manifest(path, len(data), blake3(data).hexdigest())
        return (b"".join((header, data, tar_header.build_padding(len(data)))),)

    def _stream_content(
        self, file: BinaryIO, source: str, member: TarMember, file_stat: FileStat
    ) -> Iterator[bytes]:
        hasher, extents, stored_bytes = blake3(), sparse.find_extents(file, file_stat), 0
        read_errors: list[str] = []
        yield tar_header.encode_header(member, extents)
        for chunk in _read_chunks(file, file_stat.size, extents, hasher, read_errors):
            yield chunk
            stored_bytes += len(chunk)
            self._report_progress(self.saved_totals.size_bytes + stored_bytes)
        yield tar_header.build_padding(stored_bytes)
        digest = hasher.hexdigest()
        if read_errors or _is_torn(file, file_stat, digest):
            reason = read_errors[0] if read_errors else "rewritten during the read"
            self.skipped_files.add(f"{source}: {reason}, so the saved copy may be unusable")
        self._add_to_manifest(member.path, file_stat.size, digest)

    def _add_to_manifest(self, path: str, size: int, digest: str) -> None:
        self.saved_totals.size_bytes += size
        if self.saved_totals.file_count % 16 == 0:
            self._report_progress(self.saved_totals.size_bytes)
        self._write_manifest(format_b3sum_line(digest, path))

    def _read_xattrs(
        self, source: BinaryIO | DirectoryHandle, source_path: str
    ) -> ExtendedAttributes:
        try:
            return attributes.read(source)
        except OSError as error:
            self.skipped_files.add(f"the extended attributes of {source_path}: {error.strerror}")
            return ()


def build_member(
    path: str,
    member_type: bytes,
    file_stat: FileStat,
    size: int = 0,
    target: str = "",
    xattrs: ExtendedAttributes = (),
) -> TarMember:
    uid, gid = file_stat.uid, file_stat.gid
    user, group = accounts.get_owner_names(uid, gid)
    return TarMember(
        path,
        member_type,
        file_stat.mode,
        uid,
        gid,
        file_stat.mtime_ns,
        size,
        target,
        xattrs,
        user,
        group,
    )


def _has_same_content(previous_stat: FileStat, current_stat: FileStat) -> bool:
    return (
        previous_stat.size == current_stat.size and previous_stat.mtime_ns == current_stat.mtime_ns
    )


def _read_if_stable(file: BinaryIO, file_stat: FileStat) -> bytes | None:
    """Return the content of a small file, or None if it changed during every attempt to read it."""
    size, mtime_ns = file_stat.size, file_stat.mtime_ns
    for _ in range(_MAX_READ_ATTEMPTS):
        data, stat_after_read = file.read(min(size, sparse.CHUNK_BYTES)), os.fstat(file.fileno())
        if (len(data), mtime_ns) == (stat_after_read.st_size, stat_after_read.st_mtime_ns):
            return data
        size, mtime_ns = stat_after_read.st_size, stat_after_read.st_mtime_ns
        file.seek(0)
    return None


def _read_chunks(
    file: BinaryIO, size: int, extents: list[Extent] | None, hasher: blake3, read_errors: list[str]
) -> Iterator[bytes]:
    """Yield exactly as many bytes as the header declares. After a read error they are zeros."""
    for hole_length, offset, length in sparse.split_extents(extents, size):
        chunk = b""
        try:
            file.seek(offset)
            while not read_errors and len(chunk) < length:
                if not (data := file.read(length - len(chunk))):
                    read_errors.append("truncated during the read")
                chunk += data
        except OSError as error:
            read_errors.append(str(error.strerror))
        sparse.hash_hole(hasher, hole_length)
        hasher.update(chunk := chunk.ljust(length, b"\0"))
        yield chunk


def _is_torn(file: BinaryIO, file_stat: FileStat, digest: str) -> bool:
    """Return whether the saved part of `file` changed during the read. Appending does not count."""
    try:
        if os.fstat(file.fileno()).st_mtime_ns == file_stat.mtime_ns:
            return False
    except OSError:
        return True
    hasher = blake3()
    for _ in _read_chunks(file, file_stat.size, sparse.find_extents(file, file_stat), hasher, []):
        pass
    return hasher.hexdigest() != digest


def format_b3sum_line(digest: str, path: str) -> bytes:
    escaped_path = path.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    return os.fsencode(
        f"{digest}  {path}\n" if escaped_path == path else f"\\{digest}  {escaped_path}\n"
    )
