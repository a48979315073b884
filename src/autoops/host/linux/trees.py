"""Directory handles based on openat(2) and O_NOFOLLOW."""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import DEFAULT_BUFFER_SIZE, FileIO
from pathlib import Path
from typing import BinaryIO

from autoops.host.atomic_write import PARTIAL_SUFFIX
from autoops.host.linux import abi, attributes
from autoops.host.types.trees import MAX_LINK_COUNT, ExtendedAttributes, FileStat, FileType
from autoops.model import generate_id

assert sys.platform == "linux"

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TRAVERSE_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW  # needs no read permission
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_FILE_TYPES = {
    stat.S_IFREG: FileType.FILE,
    stat.S_IFDIR: FileType.DIRECTORY,
    stat.S_IFLNK: FileType.LINK,
}
_CONTENT_BOUND_ATTRIBUTES = ("security.capability", "security.evm", "security.ima")


class DirectoryHandle(AbstractContextManager["DirectoryHandle", None]):
    """An open directory. Each method takes the name of one entry, and never follows a link.

    Failures are `OSError`s with the full path. A link in place of a directory raises
    `NotADirectoryError`.
    """

    __slots__ = ("_descriptor", "path")

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor = descriptor
        self.path = path
        """The path at the time of opening. Use it for messages and matching, never to open."""

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def fileno(self) -> int:
        return self._descriptor

    def join_path(self, name: str) -> str:
        return f"/{name}" if self.path == "/" else f"{self.path}/{name}"

    def fstat(self) -> FileStat:
        return _convert_stat(os.fstat(self._descriptor))

    def get_mount_id(self) -> int:
        """Return an id that differs between any two mounts, even bind mounts of one filesystem."""
        with open(f"/proc/self/fdinfo/{self._descriptor}", "rb", buffering=0) as file:
            return int(file.read(4096).partition(b"mnt_id:")[2].split()[0])

    def open_directory(self, *names: str) -> DirectoryHandle:
        """Return a new handle on the subdirectory at `names`, or on this directory if none."""
        directory = DirectoryHandle(os.dup(self._descriptor), self.path) if not names else self
        for name in names:
            parent = directory
            try:
                directory = DirectoryHandle(
                    parent._open(name, _DIRECTORY_FLAGS), parent.join_path(name)
                )
            finally:
                if parent is not self:
                    parent.close()
        return directory

    def iter_entries(
        self, on_error: Callable[[OSError], None] | None = None
    ) -> Iterator[tuple[str, FileStat]]:
        """Yield each name and its `FileStat`, unsorted, in constant memory.

        Entries that vanish are skipped. Other errors go to `on_error`, or are raised without it.
        """
        # scandir shares the position of its descriptor, so open a separate descriptor.
        with _ErrorPathContext(self, ""):
            scan_descriptor = os.open(".", _DIRECTORY_FLAGS, dir_fd=self._descriptor)
        try:
            with os.scandir(scan_descriptor) as listing:
                for entry in listing:
                    try:
                        stat_result = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    except OSError as error:
                        error.filename = self.join_path(entry.name)
                        if not on_error:
                            raise
                        on_error(error)
                    else:
                        yield entry.name, _convert_stat(stat_result)
        finally:
            os.close(scan_descriptor)

    def stat(self, name: str) -> FileStat | None:
        with suppress(FileNotFoundError), _ErrorPathContext(self, name):
            return _convert_stat(
                os.stat(_validate_name(name), dir_fd=self._descriptor, follow_symlinks=False)
            )
        return None

    def read_link(self, name: str) -> str:
        with _ErrorPathContext(self, name):
            return os.readlink(_validate_name(name), dir_fd=self._descriptor)

    def open(self, name: str, *, write: bool = False) -> tuple[BinaryIO, FileStat]:
        """Return a regular file, unbuffered, and its `FileStat`. Other types fail at once.

        Reading preserves the access time where permitted. `write` opens for reading and writing.
        """
        descriptor, stat_result = self._open_file(
            name, _READ_FLAGS | os.O_RDWR if write else _READ_FLAGS
        )
        return FileIO(descriptor, "r+" if write else "r"), _convert_stat(stat_result)

    def read(self, name: str, max_bytes: int) -> bytes:
        """Read a regular file with one system call, without the cost of a file object."""
        descriptor, _ = self._open_file(name, _READ_FLAGS)
        try:
            return os.read(descriptor, max_bytes)
        finally:
            os.close(descriptor)

    def create(self, name: str, mode: int = 0o600) -> BinaryIO:
        """Create a file. Raise `FileExistsError` if `name` exists, even as a link."""
        descriptor = self._open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        return open(descriptor, "wb", DEFAULT_BUFFER_SIZE)  # an explicit size avoids an isatty call

    @contextmanager
    def open_replacement(
        self,
        name: str,
        mode: int = 0o600,
        owner: tuple[int, int] | None = None,
        install: Callable[[str, str], None] | None = None,
    ) -> Iterator[BinaryIO]:
        """Yield a file that is synced and atomically replaces `name`, unless the block raises.

        It keeps the old file's ACL and other attributes, if the old file also had `mode`.
        `install(temporary_name, name)` replaces the final rename; the caller must then `sync`.
        """
        partial_name = f".{generate_id()}{PARTIAL_SUFFIX}"
        try:
            unnamed_file = self._create_unnamed_file()
            with unnamed_file or self.create(partial_name) as file:
                yield file
                file.flush()
                with _ErrorPathContext(self, name):
                    if owner:
                        os.fchown(file.fileno(), *owner)  # first, since it clears set-id bits
                    preserved_attributes = self._read_preserved_attributes(name, mode)
                    os.fchmod(file.fileno(), attributes.write(file, preserved_attributes, mode))
                    os.fsync(file.fileno())
                    if unnamed_file:
                        descriptor_path = f"/proc/self/fd/{file.fileno()}"
                        os.link(descriptor_path, partial_name, dst_dir_fd=self._descriptor)
            (install or self.rename)(partial_name, name)
        except BaseException:
            with suppress(OSError):
                self.unlink(partial_name)
            raise
        if not install:
            self.sync()

    def create_directory(self, name: str, mode: int = 0o700) -> None:
        with _ErrorPathContext(self, name):
            os.mkdir(_validate_name(name), mode, dir_fd=self._descriptor)

    def create_symlink(self, name: str, target: str) -> None:
        with _ErrorPathContext(self, name):
            os.symlink(target, _validate_name(name), dir_fd=self._descriptor)

    def create_hard_link(self, name: str, source: DirectoryHandle, source_name: str) -> None:
        with _ErrorPathContext(self, name):
            os.link(
                _validate_name(source_name),
                _validate_name(name),
                src_dir_fd=source._descriptor,
                dst_dir_fd=self._descriptor,
                follow_symlinks=False,
            )

    def set_mode(self, name: str, mode: int) -> None:
        """Set the mode of an entry, unless it is a link. Call this after `set_owner`."""
        # chmod(2) always follows a link, so apply it to the inode of an O_PATH descriptor.
        path_descriptor = self._open(name, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISLNK(os.fstat(path_descriptor).st_mode):
                with _ErrorPathContext(self, name):
                    os.chmod(f"/proc/self/fd/{path_descriptor}", mode)
        finally:
            os.close(path_descriptor)

    def set_owner(self, name: str, uid: int, gid: int) -> None:
        with _ErrorPathContext(self, name):
            os.chown(_validate_name(name), uid, gid, dir_fd=self._descriptor, follow_symlinks=False)

    def set_access(self, mode: int, owner: tuple[int, int]) -> None:
        """Set the mode and owner of this directory itself."""
        with _ErrorPathContext(self, ""):
            os.fchown(self._descriptor, *owner)
            os.fchmod(self._descriptor, mode)

    def set_times(self, name: str, atime_ns: int, mtime_ns: int) -> None:
        with _ErrorPathContext(self, name):
            times = (atime_ns, mtime_ns)
            os.utime(_validate_name(name), ns=times, dir_fd=self._descriptor, follow_symlinks=False)

    def unlink(self, name: str) -> None:
        with _ErrorPathContext(self, name):
            os.unlink(_validate_name(name), dir_fd=self._descriptor)

    def remove_directory(self, name: str) -> None:
        with _ErrorPathContext(self, name):
            os.rmdir(_validate_name(name), dir_fd=self._descriptor)

    def rename(
        self, name: str, new_name: str, target_directory: DirectoryHandle | None = None
    ) -> None:
        """Rename an entry atomically, replacing any entry at `new_name`."""
        target = target_directory or self
        with _ErrorPathContext(target, new_name):
            os.rename(
                _validate_name(name),
                _validate_name(new_name),
                src_dir_fd=self._descriptor,
                dst_dir_fd=target._descriptor,
            )

    def exchange(self, first: str, second: str) -> bool:
        """Atomically swap two entries. Return False if the filesystem does not support that."""
        try:
            with _ErrorPathContext(self, second):
                abi.exchange_names(self._descriptor, _validate_name(first), _validate_name(second))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP):
                raise
            return False
        return True

    def sync(self) -> None:
        """Make the creations, renames and removals in this directory durable."""
        with _ErrorPathContext(self, ""):
            os.fsync(self._descriptor)

    def _create_unnamed_file(self) -> BinaryIO | None:
        """Return an O_TMPFILE file, which vanishes if the process is killed.

        Return None if the filesystem has no such files, as with NFS and FAT.
        """
        with suppress(OSError):
            flags = os.O_WRONLY | abi.O_TMPFILE
            return open(os.open(".", flags, 0o600, dir_fd=self._descriptor), "wb")
        return None

    def _read_preserved_attributes(self, name: str, mode: int) -> ExtendedAttributes:
        with suppress(OSError):
            if (old := self.stat(name)) and old.kind is FileType.FILE and old.mode == mode:
                with self.open(name)[0] as old_file:
                    return tuple(
                        (key, value)
                        for key, value in attributes.read(old_file)
                        if key not in _CONTENT_BOUND_ATTRIBUTES
                    )
        return ()

    def _open_file(self, name: str, flags: int) -> tuple[int, os.stat_result]:
        try:
            descriptor = self._open(name, flags | os.O_NOATIME)
        except PermissionError:  # O_NOATIME is for the file's owner and root
            descriptor = self._open(name, flags)
        stat_result = os.fstat(descriptor)
        if not stat.S_ISREG(stat_result.st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file", self.join_path(name))
        return descriptor, stat_result

    def _open(self, name: str, flags: int, mode: int = 0o600) -> int:
        try:
            return os.open(_validate_name(name), flags, mode, dir_fd=self._descriptor)
        except OSError as error:
            error.filename = self.join_path(name)
            raise


def open_root(path: Path) -> DirectoryHandle:
    """Open an absolute `path` that contains no link. See `resolve_trusted_path`."""
    if not path.is_absolute():
        raise OSError(errno.EINVAL, "Not an absolute path", str(path))
    directory = DirectoryHandle(os.open("/", _DIRECTORY_FLAGS), "/")
    for depth, name in enumerate(path.parts[1:], start=2):
        with directory as parent:
            flags = _DIRECTORY_FLAGS if depth == len(path.parts) else _TRAVERSE_FLAGS
            directory = DirectoryHandle(parent._open(name, flags), parent.join_path(name))
    return directory


def resolve_trusted_path(path: Path) -> Path:
    """Return `path`, which need not exist, with its links resolved.

    Raise `PermissionError` for a link that neither root nor this user owns, since it could redirect
    a privileged process to any path.
    """
    real_path, remaining_parts, link_count = Path("/"), list(reversed(path.absolute().parts[1:])), 0
    while remaining_parts:
        name = remaining_parts.pop()
        component = real_path.parent if name == ".." else real_path / name
        target = _read_trusted_link(component)
        if target is None:
            real_path = component
            continue
        if (link_count := link_count + 1) > MAX_LINK_COUNT:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        remaining_parts += reversed(
            Path(target).parts
        )  # an absolute target starts with "/", which resets `real_path`
    return real_path


def _read_trusted_link(path: Path) -> str | None:
    try:
        path_descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except FileNotFoundError, NotADirectoryError:
        return None
    try:
        stat_result = os.fstat(path_descriptor)
        if not stat.S_ISLNK(stat_result.st_mode):
            return None
        if stat_result.st_uid not in (0, os.geteuid()):
            reason = "This is another user's link; configure its target directory instead"
            raise PermissionError(errno.EACCES, reason, str(path))
        return os.readlink("", dir_fd=path_descriptor)
    finally:
        os.close(path_descriptor)


class _ErrorPathContext(AbstractContextManager[object, None]):
    """Sets the full path on an `OSError` from a system call that had only the entry's name."""

    def __init__(self, directory: DirectoryHandle, name: str) -> None:
        self._directory, self._name = directory, name

    def __exit__(
        self, _error_type: object, error: BaseException | None, _traceback: object
    ) -> None:
        if isinstance(error, OSError):
            error.filename = (
                self._directory.join_path(self._name) if self._name else self._directory.path
            )


def _validate_name(name: str) -> str:
    if "/" in name or "\0" in name or name in ("", ".", ".."):
        raise OSError(errno.EINVAL, "Not the name of one entry in a directory", name)
    return name


def _convert_stat(stat_result: os.stat_result) -> FileStat:
    mode = stat_result.st_mode
    return FileStat(
        _FILE_TYPES.get(mode & 0o170000) or FileType.SPECIAL,
        mode & 0o7777,
        stat_result.st_uid,
        stat_result.st_gid,
        stat_result.st_size,
        stat_result.st_blocks * 512,
        stat_result.st_atime_ns,
        stat_result.st_mtime_ns,
        stat_result.st_ctime_ns,
        stat_result.st_dev,
        stat_result.st_ino,
        stat_result.st_nlink,
    )
