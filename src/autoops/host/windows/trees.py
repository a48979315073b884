"""Directory handles based on NtCreateFile. `linux.trees` documents the contract."""

import errno
import msvcrt
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from autoops.host.atomic_write import PARTIAL_SUFFIX
from autoops.host.types.trees import FileStat, FileType
from autoops.host.windows import acls, api, file_metadata, handles, links
from autoops.host.windows.handles import (
    CREATE,
    DELETE,
    READ_CONTROL,
    READ_DATA,
    TRAVERSE,
    WRITE_ATTRIBUTES,
    WRITE_DAC,
    WRITE_DATA,
)
from autoops.host.windows.links import resolve_trusted_path
from autoops.model import generate_id

assert sys.platform == "win32"

__all__ = ["DirectoryHandle", "open_root", "resolve_trusted_path"]

_WRITE_ACCESS = WRITE_DATA | handles.APPEND_DATA | WRITE_ATTRIBUTES
_SET_MODE_ACCESS = WRITE_ATTRIBUTES | READ_CONTROL | WRITE_DAC
_FORBIDDEN_NAME_CHARACTERS = frozenset("\\/:\0")  # a colon would name a stream of another file
_LOCKED_MESSAGE = "Another program has it locked; close that program, or exclude the file"


class DirectoryHandle(AbstractContextManager["DirectoryHandle", None]):
    """An open directory. Each method takes the name of one entry, and enters no reparse point."""

    __slots__ = ("_device", "_handle", "path")

    def __init__(self, handle: int, path: str, device: int) -> None:
        self._handle, self._device = handle, device
        self.path = path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._handle:
            api.close_handle(self._handle)
            self._handle = 0

    def join_path(self, name: str) -> str:
        return self.path.removesuffix("\\") + "\\" + name

    def fstat(self) -> FileStat:
        with self._add_error_path(""):
            return self._stat_entry("")

    def get_mount_id(self) -> int:
        """Return the volume's id. A mounted volume is a reparse point, so no walk enters it."""
        return self._device

    def open_directory(self, *names: str) -> DirectoryHandle:
        if not names:
            with self._add_error_path(""):
                return DirectoryHandle(
                    handles.open_relative(self._handle, "", TRAVERSE), self.path, self._device
                )
        directory = self
        for name in names:
            parent = directory
            try:
                with parent._add_error_path(name):
                    handle = parent._open(name, TRAVERSE, FileType.DIRECTORY)
                directory = DirectoryHandle(handle, parent.join_path(name), self._device)
            finally:
                if parent is not self:
                    parent.close()
        return directory

    def iter_entries(
        self, on_error: Callable[[OSError], None] | None = None
    ) -> Iterator[tuple[str, FileStat]]:
        """Open each entry to stat it, since a listing has stale sizes and times for open files."""
        for name in self._iter_names():
            try:
                file_stat = self.stat(name)
            except OSError as error:
                if not on_error:
                    raise
                on_error(error)
            else:
                if file_stat:
                    yield name, file_stat

    def stat(self, name: str) -> FileStat | None:
        with suppress(FileNotFoundError), self._add_error_path(name):
            return self._stat_entry(_validate_name(name))
        return None

    def read_link(self, name: str) -> str:
        with self._open_entry(name, 0) as handle:
            return links.read_link(handle)

    def open(self, name: str, *, write: bool = False) -> tuple[BinaryIO, FileStat]:
        """Open a file, preserving its access time. Others can still write, rename and delete it."""
        access = READ_DATA | READ_CONTROL | (_WRITE_ACCESS if write else 0)
        with self._add_error_path(name):
            try:
                handle = self._open(name, access | WRITE_ATTRIBUTES, FileType.FILE)
                handles.preserve_access_time(handle)
            except PermissionError:
                handle = self._open(name, access, FileType.FILE)
            descriptor = _convert_to_descriptor(handle)
            try:
                file_stat = handles.get_file_stat(handle, self._device)
            except OSError:
                os.close(descriptor)
                raise
        return open(descriptor, "r+b" if write else "rb", buffering=0), file_stat

    @contextmanager
    def open_exclusive(self, name: str, access: int) -> Iterator[tuple[int, FileStat]]:
        """Yield an unshared handle. Raise a sharing violation if the file is open elsewhere."""
        with self._open_entry(name, access | READ_CONTROL, FileType.FILE, share=0) as handle:
            yield handle, handles.get_file_stat(handle, self._device)

    def read(self, name: str, max_bytes: int) -> bytes:
        with self.open(name)[0] as file:
            return file.read(max_bytes)

    def create(self, name: str, mode: int = 0o600) -> BinaryIO:
        """Create a file that inherits its ACL. It cannot be opened again until it is closed."""
        del mode
        with self._add_error_path(name):
            return open(
                _convert_to_descriptor(
                    self._open(name, _WRITE_ACCESS | _SET_MODE_ACCESS, disposition=CREATE, share=0)
                ),
                "wb",
            )

    @contextmanager
    def open_replacement(
        self,
        name: str,
        mode: int = 0o600,
        owner: tuple[int, int] | None = None,
        install: Callable[[str, str], None] | None = None,
    ) -> Iterator[BinaryIO]:
        """Yield a replacement that keeps the old file's ACL, if that ACL matches `mode`."""
        del owner
        partial_name = f".{generate_id()}{PARTIAL_SUFFIX}"
        try:
            with self.create(partial_name) as file:
                handle = msvcrt.get_osfhandle(file.fileno())
                with (
                    suppress(FileNotFoundError),
                    self._open_entry(name, READ_CONTROL) as old_handle,
                ):
                    if handles.get_file_type(old_handle) is FileType.FILE:
                        acls.copy_dacl(old_handle, handle)
                with self._add_error_path(name):
                    file_metadata.set_mode(handle, mode)
                yield file
                file.flush()
                with self._add_error_path(name):
                    os.fsync(file.fileno())
            (install or self.rename)(partial_name, name)
        except BaseException:
            with suppress(OSError):
                self.unlink(partial_name)
            raise
        if not install:
            self.sync()

    def create_directory(self, name: str, mode: int = 0o700) -> None:
        """Create a subdirectory that inherits this directory's ACL."""
        del mode
        with self._add_error_path(name):
            api.close_handle(
                self._open(name, 0, disposition=CREATE, options=handles.DIRECTORY_ONLY)
            )

    def create_symlink(self, name: str, target: str) -> None:
        # `os.symlink` takes a path. An open file in this directory prevents redirecting it.
        placeholder_name = f".{generate_id()}{PARTIAL_SUFFIX}"
        with self._add_error_path(name):
            handle = self._open(
                placeholder_name,
                DELETE,
                disposition=CREATE,
                options=handles.DELETE_ON_CLOSE,
                share=0,
            )
            with api.closing_handle(handle):
                directory_path = os.path.dirname(handles.get_final_path(handle))
                is_directory = os.path.isdir(
                    os.path.join(links.strip_extended_prefix(directory_path), target)
                )
                os.symlink(target, os.path.join(directory_path, _validate_name(name)), is_directory)

    def create_hard_link(self, name: str, source: DirectoryHandle, source_name: str) -> None:
        with (
            source._open_entry(source_name, WRITE_ATTRIBUTES) as handle,
            self._add_error_path(name),
        ):
            handles.create_hard_link(handle, self._handle, _validate_name(name))

    def set_mode(self, name: str, mode: int) -> None:
        with self._open_entry(name, _SET_MODE_ACCESS) as handle:
            file_metadata.set_mode(handle, mode)

    def set_owner(self, name: str, uid: int, gid: int) -> None:
        """Do nothing: Windows has no numeric ids."""
        del name, uid, gid

    def set_access(self, mode: int, owner: tuple[int, int]) -> None:
        del owner
        with (
            self._add_error_path(""),
            api.closing_handle(handles.open_relative(self._handle, "", _SET_MODE_ACCESS)) as handle,
        ):
            file_metadata.set_mode(handle, mode)

    def set_times(self, name: str, atime_ns: int, mtime_ns: int) -> None:
        with self._open_entry(name, WRITE_ATTRIBUTES) as handle:
            handles.set_times(handle, atime_ns, mtime_ns)

    def unlink(self, name: str) -> None:
        with self._open_entry(name, DELETE) as handle:
            if handles.get_file_type(handle) is FileType.DIRECTORY:
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            handles.delete(handle)

    def remove_directory(self, name: str) -> None:
        with self._open_entry(name, DELETE, FileType.DIRECTORY) as handle:
            handles.delete(handle)

    def rename(
        self, name: str, new_name: str, target_directory: DirectoryHandle | None = None
    ) -> None:
        target = target_directory or self
        with self._open_entry(name, DELETE) as handle, target._add_error_path(new_name):
            handles.rename(handle, target._handle, _validate_name(new_name))

    def exchange(self, first: str, second: str) -> bool:
        """Return False: Windows cannot swap two entries atomically."""
        del first, second
        return False

    def sync(self) -> None:
        """Do nothing: NTFS journals changes to a directory."""

    def _iter_names(self) -> Iterator[str]:
        with (
            self._add_error_path(""),
            api.closing_handle(handles.open_relative(self._handle, "", READ_DATA)) as scan_handle,
        ):
            yield from handles.iter_names(scan_handle)

    def _stat_entry(self, name: str) -> FileStat:
        try:
            handle = handles.open_relative(self._handle, name, READ_CONTROL)
        except PermissionError:
            handle = handles.open_relative(self._handle, name, 0)
        with api.closing_handle(handle):
            return handles.get_file_stat(handle, self._device)

    def _open(
        self, name: str, access: int, file_type: FileType | None = None, **options: int
    ) -> int:
        handle = handles.open_relative(self._handle, _validate_name(name), access, **options)
        try:
            if file_type is FileType.DIRECTORY and handles.get_file_type(handle) is not file_type:
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            if file_type is FileType.FILE and handles.get_file_type(handle) is not file_type:
                raise OSError(errno.EINVAL, "Not a regular file")
        except OSError:
            api.close_handle(handle)
            raise
        return handle

    @contextmanager
    def _open_entry(
        self, name: str, access: int, file_type: FileType | None = None, **options: int
    ) -> Iterator[int]:
        with (
            self._add_error_path(name),
            api.closing_handle(self._open(name, access, file_type, **options)) as handle,
        ):
            yield handle

    @contextmanager
    def _add_error_path(self, name: str) -> Iterator[None]:
        """Set the full path on an `OSError` from a system call that had only the entry's name."""
        try:
            yield
        except OSError as error:
            if not error.filename or error.filename.startswith("\\\\?\\"):
                error.filename = self.join_path(name) if name else self.path
            if error.winerror == handles.ERROR_SHARING_VIOLATION:
                error.strerror = _LOCKED_MESSAGE
            raise

    def _traverse_directory(self, name: str) -> DirectoryHandle:
        """Like `open_directory`, but also enter a volume that an administrator mounted there."""
        try:
            return self.open_directory(name)
        except NotADirectoryError:
            with suppress(OSError), self._open_entry(name, READ_CONTROL) as handle:
                if links.is_volume(target := links.read_trusted_link(handle, self.join_path(name))):
                    return _open_volume_root(target, self.join_path(name))
            raise


def open_root(path: Path) -> DirectoryHandle:
    """Open an absolute `path` that contains no link. See `resolve_trusted_path`."""
    if not path.is_absolute():
        raise OSError(errno.EINVAL, "Not an absolute path", str(path))
    directory = _open_volume_root(path.anchor, path.anchor)
    for name in path.parts[1:]:
        with directory as parent:
            directory = parent._traverse_directory(name)
    return directory


def _open_volume_root(volume: str, path: str) -> DirectoryHandle:
    device = os.stat(volume).st_dev
    return DirectoryHandle(api.open_path(volume, TRAVERSE | handles.READ_ATTRIBUTES), path, device)


def _convert_to_descriptor(handle: int) -> int:
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _validate_name(name: str) -> str:
    if (
        name in ("", ".", "..")
        or len(name) > 255
        or not _FORBIDDEN_NAME_CHARACTERS.isdisjoint(name)
    ):
        raise OSError(errno.EINVAL, "Not the name of one entry in a directory", name)
    return name
