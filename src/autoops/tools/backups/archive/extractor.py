"""Extracts members into a directory. No member name or link can make it write outside."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import cast

from autoops.base import quarantine
from autoops.host import accounts, attributes, file_metadata
from autoops.host.atomic_write import PARTIAL_SUFFIX
from autoops.host.trees import DirectoryHandle, DirectoryStack, FileStat, FileType
from autoops.model import generate_id
from autoops.tools.backups import databases
from autoops.tools.backups.archive import sparse, tar_header
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.checksums import ChecksumError
from autoops.tools.backups.profiles import SourceTotals
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import CappedMessageList
from autoops.tools.files.own_changes import OwnChangeRecorder


class ArchiveExtractor:
    """Extracts members, which must arrive depth first. With `dry_run`, it only counts them.

    An existing entry is replaced only if it is in `replaceable`, in the state recorded there. If
    `replaceable` is None, the metadata of existing directories is not changed either. `change_log`
    receives each change, for the baselines of watched roots.
    """

    def __init__(
        self,
        root: DirectoryHandle | None,
        selection: PathSelection,
        replaceable: Mapping[str, FileStat] | None = None,
        *,
        dry_run: bool = False,
        change_log: OwnChangeRecorder | None = None,
    ) -> None:
        self.extracted = SourceTotals()
        self.existing_paths, self.failures = CappedMessageList(), CappedMessageList()
        self.has_corruption = False
        self.unmatched_names = set(selection.names)
        self.unresolved_hard_links: dict[str, list[TarMember]] = {}
        """The hard links whose target was not restored, by the path of that target."""
        self._change_log = change_log or OwnChangeRecorder()
        self._root, self._selection, self._dry_run = root, selection, dry_run
        self._overwrite, self._replaceable = replaceable is not None, replaceable or {}
        self._pending_directories: list[TarMember | None] = []
        """For each directory on the stack, the member whose metadata is set when it is popped."""
        self._current_path = ""
        self._failed_paths: set[str] = set()
        self._database_files: set[str] = set()
        """The databases and sidecars that this restore has written."""
        self._filesystems: dict[int, DirectoryHandle] = {}

    @cached_property
    def _directory_stack(self) -> DirectoryStack:
        assert self._root
        return DirectoryStack(self._root)

    def extract_member(self, member: TarMember, content: sparse.MemberContent) -> None:
        path = member.path
        is_selected = self._selection.includes(path)
        if not is_selected and not self._selection.includes_or_is_ancestor(path):
            return
        if self.unmatched_names:
            self.unmatched_names -= {path, ""}
        try:
            if not is_contained(member):
                raise OSError(errno.EINVAL, "The path is outside the target directory", path)
            if self._dry_run:
                self._preview_member(member)
            elif member.type == tar_header.DIRECTORY:
                self._change_directory(path.rpartition("/")[0])
                self._enter_directory(
                    path.rpartition("/")[2], member, reset_metadata=is_selected and self._overwrite
                )
                self._current_path = path
            elif is_selected:
                self._extract_non_directory(member, content)
        except (OSError, ChecksumError) as error:
            self._record_failure(path, error)

    def sync(self) -> None:
        """Finish the open directories, and flush every filesystem that was written to."""
        self._change_directory("")
        if self._root and not self._dry_run:
            self._register_filesystem(self._root)
        for directory in self._filesystems.values():
            try:
                file_metadata.sync_filesystem(directory)
            except OSError as error:
                self.failures.add(error)

    def close(self) -> None:
        """Set the metadata of the directories that are still open, and close all handles."""
        self._change_directory("")
        while self._filesystems:
            self._filesystems.popitem()[1].close()

    def _record_failure(self, path: str, error: OSError | ChecksumError) -> None:
        self._failed_paths.add(path)
        if isinstance(error, ChecksumError):
            self.has_corruption = True
            self.failures.add(str(error))
        elif isinstance(error, FileExistsError):
            self.existing_paths.add(str(error.filename))
        else:
            if self._root and (not error.filename or PARTIAL_SUFFIX in str(error.filename)):
                error.filename = os.path.join(self._root.path, path)
            self.failures.add(error)

    def _preview_member(self, member: TarMember) -> None:
        if member.type == tar_header.DIRECTORY:
            return
        *parent_names, name = member.path.split("/")
        if self._root and not self._overwrite:
            with suppress(FileNotFoundError), self._root.open_directory(*parent_names) as directory:
                if directory.stat(name):
                    raise FileExistsError(errno.EEXIST, "", directory.join_path(name))
        self.extracted.file_count += 1
        self.extracted.size_bytes += member.size

    def _extract_non_directory(self, member: TarMember, content: sparse.MemberContent) -> None:
        if member.type == tar_header.HARD_LINK and (
            member.target in self._failed_paths or not self._selection.includes(member.target)
        ):
            self.unresolved_hard_links.setdefault(member.target, []).append(member)
            return
        parent_path, _, name = member.path.rpartition("/")
        self._change_directory(parent_path)
        directory = self._directory_stack.get_current()
        is_database, stale_suffixes = False, []
        if name.endswith(databases.SIDECAR_SUFFIXES):
            self._check_sidecar(directory, name, member.path)
        elif not member.size & databases.PAGE_MASK:
            is_database, content = peek_database(member, content)
        if is_database:
            stale_suffixes = self._find_stale_sidecars(directory, name, member.path)
        if (
            member.size <= sparse.CHUNK_BYTES
            and member.path not in self._replaceable
            and not stale_suffixes
        ):
            self._create_entry(directory, name, member, content, sync=False)
        else:
            self._replace_entry(directory, name, member, content, stale_suffixes)
        self._change_log.add_written(directory.join_path(name))
        if is_database:
            self._database_files.add(member.path)
        self.extracted.file_count += 1
        self.extracted.size_bytes += member.size

    def _replace_entry(
        self,
        directory: DirectoryHandle,
        name: str,
        member: TarMember,
        content: sparse.MemberContent,
        stale_suffixes: list[str],
    ) -> None:
        """Replace the entry `name` only after the new file is complete, verified and on disk."""
        exists = self._check_replaceable(directory, name, member.path)
        partial_name = f".{generate_id()}{PARTIAL_SUFFIX}"
        try:
            self._create_entry(directory, partial_name, member, content, sync=exists)
            for suffix in ("", *stale_suffixes):
                self._check_replaceable(directory, name + suffix, member.path + suffix)
            for suffix in stale_suffixes:
                directory.unlink(name + suffix)
                self._change_log.add_removed(directory.join_path(name + suffix))
            directory.rename(partial_name, name)
        finally:
            with suppress(FileNotFoundError):
                directory.unlink(partial_name)

    def _check_replaceable(self, directory: DirectoryHandle, name: str, path: str) -> bool:
        """Return whether the entry exists. Raise `OSError` if it must not be replaced."""
        if not (file_stat := directory.stat(name)):
            return False
        if not self._overwrite:
            raise FileExistsError(errno.EEXIST, "", directory.join_path(name))
        if not quarantine.is_same_entry(file_stat, self._replaceable.get(path)):
            reason = "The file changed during the restore; stop the program that writes it"
            raise OSError(errno.EBUSY, reason, directory.join_path(name))
        return True

    def _find_stale_sidecars(self, directory: DirectoryHandle, name: str, path: str) -> list[str]:
        """Return the suffixes of the sidecars to delete before the database `name` is restored.

        SQLite would apply a log from another state of the database, and so corrupt it.
        """
        sidecars = {
            suffix: file_stat
            for suffix in databases.SIDECAR_SUFFIXES
            if path + suffix not in self._database_files
            and (file_stat := directory.stat(name + suffix))
        }
        if self._overwrite or directory.stat(name):
            return list(sidecars)
        for suffix in databases.LOG_SUFFIXES:
            if suffix in sidecars and sidecars[suffix].size:
                reason = f"{name}{suffix} would corrupt the database; move it, or use --overwrite"
                raise OSError(errno.EBUSY, reason, directory.join_path(name))
        return []

    def _check_sidecar(self, directory: DirectoryHandle, name: str, path: str) -> None:
        """Raise `FileExistsError` if `name` is the sidecar of a database that is not restored."""
        database_name, database_path = name.rpartition("-")[0], path.rpartition("-")[0]
        is_restored = database_path in self._database_files or database_path in self._replaceable
        if not is_restored and databases.is_database_entry(directory, database_name):
            raise FileExistsError(errno.EEXIST, "", directory.join_path(database_name))
        if self._overwrite or not directory.stat(name):
            self._database_files.add(path)

    def _create_entry(
        self,
        directory: DirectoryHandle,
        name: str,
        member: TarMember,
        content: sparse.MemberContent,
        *,
        sync: bool,
    ) -> None:
        if member.type == tar_header.FILE:
            _write_file(
                directory, name, member, content, sync or not file_metadata.CAN_SYNC_FILESYSTEM
            )
        elif member.type == tar_header.SYMLINK:
            directory.create_symlink(name, member.target)
            _apply_metadata(directory, name, member)
        elif member.type == tar_header.HARD_LINK:
            assert self._root
            *parent_names, target_name = member.target.split("/")
            with self._root.open_directory(*parent_names) as source:
                directory.create_hard_link(name, source, target_name)
        else:
            raise OSError(errno.EINVAL, "Not a file, directory or link", member.path)

    def _change_directory(self, path: str) -> None:
        if path == self._current_path:
            return
        names, common_depth = path.split("/") if path else [], 0
        for open_name, name in zip(self._directory_stack.names, names, strict=False):
            if open_name != name:
                break
            common_depth += 1
        self._current_path = "\0"  # matches no path, in case a step below fails
        while len(self._directory_stack.names) > common_depth:
            self._leave_directory()
        for name in names[common_depth:]:
            self._enter_directory(name, None, reset_metadata=False)
        self._current_path = path

    def _enter_directory(
        self, name: str, member: TarMember | None, *, reset_metadata: bool
    ) -> None:
        parent, is_new = self._directory_stack.get_current(), True
        try:
            parent.create_directory(name)
        except FileExistsError:
            if (file_stat := parent.stat(name)) and file_stat.kind is not FileType.DIRECTORY:
                reason = "Expected a directory, found a file or link; move it away"
                raise OSError(errno.ENOTDIR, reason, parent.join_path(name)) from None
            member, is_new = member if reset_metadata else None, False
        self._directory_stack.push(name)
        self._pending_directories.append(member)
        if not is_new:  # only an existing directory can be a mount point
            self._register_filesystem(self._directory_stack.get_current())

    def _register_filesystem(self, directory: DirectoryHandle) -> None:
        if (device := directory.fstat().device) not in self._filesystems:
            self._filesystems[device] = directory.open_directory()

    def _leave_directory(self) -> None:
        name = self._directory_stack.pop()
        if member := self._pending_directories.pop():
            try:
                _apply_metadata(self._directory_stack.get_current(), name, member)
                self._change_log.add_written(self._directory_stack.get_current().join_path(name))
            except OSError as error:
                self.failures.add(error)


def is_contained(member: TarMember) -> bool:
    """Return whether the path of `member` stays inside the target directory."""
    names = member.path.split("/")
    return {"", ".", ".."}.isdisjoint(names) and "\0" not in member.path + member.target


def peek_database(
    member: TarMember, content: sparse.MemberContent
) -> tuple[bool, sparse.MemberContent]:
    """Return whether a member is a SQLite database, and its unconsumed content."""
    if not member.size or member.size & databases.PAGE_MASK:
        return False, content
    first_chunk = next(filter(None, content), b"")
    is_database = isinstance(first_chunk, bytes) and first_chunk.startswith(databases.SQLITE_HEADER)
    return is_database, chain([first_chunk], content)


def _get_owner(member: TarMember) -> tuple[int, int]:
    return accounts.get_owner_ids(member.user, member.group, member.uid, member.gid)


def _write_file(
    directory: DirectoryHandle,
    name: str,
    member: TarMember,
    content: sparse.MemberContent,
    sync: bool,
) -> None:
    file = directory.create(name)
    try:
        with file:
            if member.sparse:
                sparse.write_sparse(file, content)
            else:
                file.writelines(cast("Iterator[bytes]", content))
            file.flush()
            file_metadata.set_metadata(
                file, _get_owner(member), member.mode, member.mtime_ns, member.attributes
            )
            if sync:
                os.fsync(file.fileno())
    except BaseException:
        directory.unlink(name)
        raise


def _apply_metadata(directory: DirectoryHandle, name: str, member: TarMember) -> None:
    with suppress(OSError):  # only an administrator can change the owner
        directory.set_owner(name, *_get_owner(member))
    mode = member.mode
    if member.attributes and member.type == tar_header.DIRECTORY:
        with directory.open_directory(name) as subdirectory:
            mode = attributes.write(subdirectory, member.attributes, mode)
    directory.set_mode(name, mode)
    directory.set_times(name, member.mtime_ns, member.mtime_ns)
