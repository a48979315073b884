"""Copies what `restore --overwrite` is about to replace to the quarantine, all of it or none."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from autoops.base import quarantine
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.trees import DirectoryHandle, FileStat, FileType
from autoops.tools.backups import databases
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.extractor import is_contained, peek_database
from autoops.tools.backups.archive.sparse import CHUNK_BYTES, MemberContent
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.checksums import CorruptBackupError
from autoops.tools.backups.selection import PathSelection


class RestoreConflicts:
    """The entries in the target directory that a restore would replace or delete."""

    def __init__(self, root: DirectoryHandle) -> None:
        self.replaceable_entries: dict[str, FileStat] = {}
        """By archive name, each entry in the state in which it may be replaced."""
        self.differing_entries: dict[str, FileStat] = {}
        """The entries whose content is not in the version."""
        self._root = root

    def scan(
        self, members: Iterable[tuple[TarMember, MemberContent]], selection: PathSelection
    ) -> None:
        current_parent, directory = "\0", None
        # The restore stops at the same corruption, and reports it.
        with ExitStack() as stack, suppress(CorruptBackupError):
            for member, content in members:
                if member.type == tar_header.DIRECTORY or not selection.includes(member.path):
                    continue
                parent_path, _, name = member.path.rpartition("/")
                if parent_path != current_parent:
                    stack.close()
                    current_parent, directory = parent_path, None
                    with suppress(OSError):
                        directory = stack.enter_context(self._open_parent(member.path))
                if directory and is_contained(member):
                    with suppress(OSError):  # an unclassified entry is not replaced
                        self._classify_entry(directory, name, member, content)

    def copy_to_quarantine(self, ctx: Context, origin: str) -> Path | None:
        """Return the batch, if one was needed. Raise `AutoopsError` unless every copy is made."""
        if not self.differing_entries:
            return None
        try:
            quarantine.check_capacity(ctx, origin, self.differing_entries.values(), quota=None)
            with quarantine.open_batch(ctx, origin, quota=None) as batch:
                for path in self.differing_entries:
                    with self._open_parent(path) as directory:
                        if file_stat := batch.add(directory, path.rpartition("/")[2]).file_stat:
                            self.replaceable_entries[path] = file_stat
                batch.commit()
        except (AutoopsError, OSError) as error:
            raise AutoopsError(
                "nothing was restored, because --overwrite first copies what it replaces:"
                f" {format_error(error)}; move those files away yourself, or restore --to another"
                " directory"
            ) from None
        return batch.path

    def _classify_entry(
        self, directory: DirectoryHandle, name: str, member: TarMember, content: MemberContent
    ) -> None:
        is_database, content = peek_database(member, content)
        has_log = False
        for suffix in databases.SIDECAR_SUFFIXES if is_database else ():
            sidecar_stat = directory.stat(name + suffix)
            if sidecar_stat and sidecar_stat.kind is not FileType.DIRECTORY:
                self.differing_entries[member.path + suffix] = sidecar_stat
                has_log = True  # a log can only be read together with its database
        if not (file_stat := directory.stat(name)):
            return
        if file_stat.kind is FileType.DIRECTORY or (
            not has_log and self._is_identical(directory, name, file_stat, member, content)
        ):
            self.replaceable_entries[member.path] = file_stat
        else:
            self.differing_entries[member.path] = file_stat

    def _is_identical(
        self,
        directory: DirectoryHandle,
        name: str,
        file_stat: FileStat,
        member: TarMember,
        content: MemberContent,
    ) -> bool:
        if member.type == tar_header.HARD_LINK:
            target_stat = self.replaceable_entries.get(member.target)
            return bool(
                target_stat
                and target_stat.device == file_stat.device
                and target_stat.inode == file_stat.inode
            )
        if member.type == tar_header.SYMLINK:
            return file_stat.kind is FileType.LINK and directory.read_link(name) == member.target
        if file_stat.kind is not FileType.FILE or file_stat.size != member.size:
            return False
        with suppress(CorruptBackupError, OSError), directory.open(name)[0] as file:
            return all(_read_and_compare(file, chunk) for chunk in content)
        return False

    def _open_parent(self, path: str) -> DirectoryHandle:
        return self._root.open_directory(*path.split("/")[:-1])


def _read_and_compare(file: BinaryIO, chunk: bytes | int) -> bool:
    if isinstance(chunk, bytes):
        return file.read(len(chunk)) == chunk
    lengths = (min(CHUNK_BYTES, chunk - offset) for offset in range(0, chunk, CHUNK_BYTES))
    return all(file.read(length) == bytes(length) for length in lengths)
