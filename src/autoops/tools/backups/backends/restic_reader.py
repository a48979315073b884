"""Reads a restic snapshot as archive members.

restic overwrites files and follows links, so it restores into a private staging directory.
"""

import errno
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from msgspec.structs import replace

from autoops.errors import HostError
from autoops.host import attributes
from autoops.host.trees import DirectoryHandle, FileStat, FileType, open_root
from autoops.tools.backups.archive import sparse, tar_header
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.archive.writer import build_member
from autoops.tools.backups.backends.base import BackupVersion
from autoops.tools.backups.backends.restic_client import ResticClient, escape_pattern
from autoops.tools.backups.backends.restic_writer import MIN_STREAMED_BYTES, SnapshotMetadata
from autoops.tools.backups.databases import is_sidecar_of
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import BackupSources, CappedMessageList, to_archive_name


class SnapshotReader:
    def __init__(
        self,
        client: ResticClient,
        version: BackupVersion,
        metadata: SnapshotMetadata,
        selection: PathSelection,
    ) -> None:
        self._client, self._version, self._metadata = client, version, metadata
        self._selection = selection
        self._owners = {(uid, gid): names for uid, gid, *names in metadata.owners}
        self._streamed_members: dict[str, list[TarMember]] = {}
        """By parent directory, the files that are read from restic directly and not staged."""
        self._directories: dict[str, TarMember] = {}
        self._failures: dict[str, str] = {}

    def list_members(self) -> Iterator[TarMember]:
        members = self._client.list_members(self._version.id)
        return (member for member in members if not self._is_internal(member.path))

    def plan_staging(self, parent: Path, fallback_directory: Path) -> tuple[Path, list[TarMember]]:
        """Return the directory to stage in, and the files to stream instead.

        A file that fills the staging directory makes the other files fail too, so
        `fallback_directory` is used if only it has enough space. Half of its free space is left
        unused.
        """
        streamed_members, fits = self._select_streamed_members(shutil.disk_usage(parent).free)
        if not fits:
            fallback_streamed, fits = self._select_streamed_members(
                shutil.disk_usage(fallback_directory).free // 2
            )
            if fits:
                return fallback_directory, fallback_streamed
        return parent, streamed_members

    def restore_to_staging(
        self, staging_directory: Path, streamed_members: list[TarMember]
    ) -> None:
        """Run `restic restore` into `staging_directory`, without `streamed_members`."""
        for member in streamed_members:
            self._streamed_members.setdefault(member.path.rpartition("/")[0], []).append(member)
        skipped_patterns = [f"/{escape_pattern(member.path)}" for member in streamed_members]
        if "" in self._selection.names:
            options = [f"--exclude={pattern}" for pattern in skipped_patterns]
        else:
            names = [*self._selection.names, *self._select_database_copies()]
            options = [f"--include=/{escape_pattern(name)}" for name in names]
            options += [f"--include=!{pattern}" for pattern in skipped_patterns]
        if self._client.can_restore_sparse:
            options.append("--sparse")
        options = ["--verify", "--no-lock", f"--target={staging_directory}", *options]
        result = self._client.run("restore", self._version.id, *options, allowed_exit_codes=(1,))
        if result.exit_code:
            self._record_failures(result.stderr, staging_directory)

    def read_members(
        self, staging_directory: Path, failures: CappedMessageList, *, consume: bool
    ) -> Iterator[tuple[TarMember, sparse.MemberContent]]:
        """Yield the members. With `consume`, delete each staged file after use to free space."""
        prefix_length = len(to_archive_name(staging_directory)) + 1
        streamed_members = dict(self._streamed_members)
        hard_link_targets: dict[int, str] = {}
        staged_sources = BackupSources((staging_directory,), skip_sidecars=False)
        for directory, name, archive_path, file_stat in staged_sources.walk_entries(
            staging_directory, failures
        ):
            if not (path := archive_path[prefix_length:]) or self._is_internal(path):
                continue
            if not name:
                xattrs = attributes.read(directory)
                member = build_member(path, tar_header.DIRECTORY, file_stat, xattrs=xattrs)
                yield self._set_owner(member), iter(())
                yield from map(self._stream_file, streamed_members.pop(path, ()))
            elif file_stat.kind is FileType.LINK:
                member = build_member(
                    path, tar_header.SYMLINK, file_stat, target=directory.read_link(name)
                )
                yield self._set_owner(member), iter(())
            elif (
                file_stat.link_count > 1
                and (target := hard_link_targets.setdefault(file_stat.inode, path)) != path
            ):
                yield build_member(path, tar_header.HARD_LINK, file_stat, target=target), iter(())
            elif not self._has_failed(path):
                yield from self._read_file(staging_directory, directory, name, path, failures)
                if consume and file_stat.link_count == 1:
                    with suppress(PermissionError):
                        directory.unlink(name)
        # These directories were not staged, because all their selected files are streamed.
        for parent, members in streamed_members.items():
            ancestor_paths = map(
                str, reversed((PurePosixPath(parent), *PurePosixPath(parent).parents))
            )
            for ancestor in filter(None, map(self._directories.get, ancestor_paths)):
                yield self._set_owner(ancestor), iter(())
            yield from map(self._stream_file, members)
        for path, reason in self._failures.items():
            failures.add(f"/{path}: {reason}")

    def _read_file(
        self,
        staging_directory: Path,
        directory: DirectoryHandle,
        name: str,
        path: str,
        failures: CappedMessageList,
    ) -> Iterator[tuple[TarMember, sparse.MemberContent]]:
        with ExitStack() as stack:
            try:
                file, file_stat = directory.open(name)
                xattrs = attributes.read(stack.enter_context(file))
                member = build_member(path, tar_header.FILE, file_stat, file_stat.size, "", xattrs)
                if copy_name := self._metadata.databases.get(path):
                    with open_root(staging_directory / self._version.metadata_directory) as copies:
                        file, file_stat = copies.open(copy_name)
                    stack.enter_context(file)
                    member = replace(member, size=file_stat.size)
            except OSError as error:
                failures.add(f"/{path}: {error.strerror}")
                return
            yield self._apply_metadata(member, _read_content(file, file_stat))

    def _stream_file(self, member: TarMember) -> tuple[TarMember, sparse.MemberContent]:
        def read_content() -> sparse.MemberContent:
            try:
                yield from self._client.dump(self._version.id, member.path)
            except HostError as error:
                raise OSError(errno.EIO, str(error), f"/{member.path}") from None

        xattrs = self._metadata.attributes.get(member.path, ())
        return self._apply_metadata(replace(member, attributes=xattrs), read_content())

    def _apply_metadata(
        self, member: TarMember, content: sparse.MemberContent
    ) -> tuple[TarMember, sparse.MemberContent]:
        member = self._set_owner(member)
        is_unrecorded = not self._version.is_assessed and member.size >= sparse.MIN_HOLE_BYTES
        if is_unrecorded or member.path in self._metadata.sparse_files:
            return replace(member, sparse=True), sparse.detect_holes(content)
        return member, sparse.fill_holes(content)

    def _set_owner(self, member: TarMember) -> TarMember:
        user, group = self._owners.get((member.uid, member.gid), ("", ""))
        return replace(member, user=user, group=group)

    def _is_internal(self, path: str) -> bool:
        """Return whether `path` is metadata, or a sidecar that a database copy already includes."""
        directory = self._version.metadata_directory
        return is_sidecar_of(path, self._metadata.databases) or (
            bool(directory) and f"{path}/".startswith(f"{directory}/")
        )

    def _select_database_copies(self) -> list[str]:
        directory, copies = self._version.metadata_directory, self._metadata.databases
        selected_copies = [
            copy_name for path, copy_name in copies.items() if self._selection.includes(path)
        ]
        if selected_copies and len(selected_copies) == len(copies):
            return [directory]
        return [f"{directory}/{copy_name}" for copy_name in selected_copies]

    def _select_streamed_members(self, free_bytes: int) -> tuple[list[TarMember], bool]:
        """Select large sparse files whose holes restic fills, then the largest until the rest fits.

        Also return whether the rest then fits in `free_bytes`.
        """
        sparse_files, databases = self._metadata.sparse_files, self._metadata.databases
        densified_files = () if self._client.can_restore_sparse else sparse_files
        size = self._version.source_bytes
        if not densified_files and size is not None and size * 3 < free_bytes:
            return [], True
        streamed_members, candidates, staged_bytes = [], [], 0
        for member in filter(
            lambda m: self._selection.includes_or_is_ancestor(m.path), self.list_members()
        ):
            is_large = member.size >= MIN_STREAMED_BYTES
            is_densified = member.path in densified_files
            if member.type == tar_header.DIRECTORY:
                self._directories[member.path] = member
            elif member.path in databases:
                staged_bytes += 3 * member.size  # the plain file, its copy and the restored file
            elif "\ufffd" in member.path or not (is_large or is_densified):
                staged_bytes += 0 if member.path in sparse_files else member.size
            elif is_large and is_densified:
                streamed_members.append(member)
            elif is_densified or member.path not in sparse_files:
                candidates.append(member)
                staged_bytes += member.size
        for member in sorted(candidates, key=lambda m: -m.size):
            # A staged file exists twice while it is copied to the target directory.
            if staged_bytes + member.size >= free_bytes:
                streamed_members.append(member)
                staged_bytes -= member.size
        return streamed_members, staged_bytes < free_bytes

    def _record_failures(self, errors: str, staging_directory: Path) -> None:
        """Record the files that `errors` names. restic leaves each incomplete, and continues."""
        error_reports = re.findall(r"ignoring error for (.*?): (.*)", errors)
        total_match = re.search(r"There were (\d+) errors", errors)
        if not total_match or int(total_match[1]) != len(error_reports):
            raise HostError(f"restic restore failed: {errors.strip().rpartition('\n')[2][:500]}")
        copies = {
            f"{self._version.metadata_directory}/{copy_name}": path
            for path, copy_name in self._metadata.databases.items()
        }
        for location, reason in error_reports:
            name = location.removeprefix(str(staging_directory)).replace("\\", "/").lstrip("/")
            self._failures.setdefault(copies.get(name, name), reason)

    def _has_failed(self, path: str) -> bool:
        """Return whether restic may have reported an error for `path`.

        A reported name is cut at the first ": ", and some characters in it are altered.
        """
        if not self._failures:
            return False
        if not path.isprintable() or "\\" in path or path.partition(": ")[0] in self._failures:
            self._failures.setdefault(path, "restic reported errors that may concern this file")
        return path in self._failures


def _read_content(file: BinaryIO, file_stat: FileStat) -> sparse.MemberContent:
    extents = sparse.find_extents(file, file_stat)
    for hole_length, offset, length in sparse.split_extents(extents, file_stat.size):
        if hole_length:
            yield hole_length
            file.seek(offset)
        yield file.read(length)
