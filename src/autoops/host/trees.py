"""Race-free traversal of a directory tree that other users may be modifying.

All access goes through a `DirectoryHandle`, whose methods take one name and follow no link.
Replacing a directory with a link, at any moment, makes a call fail; it cannot redirect the call.
Paths within a tree are relative to its root, and use `/` on every platform.

    with open_root(resolve_trusted_path(path)) as root:
        for entry in walk(root, on_error=errors.append):
            if entry.file_stat.kind is FileType.FILE:
                entry.directory.unlink(entry.name)
"""

import os
import sys
from collections.abc import Callable, Iterator

from msgspec import Struct

from autoops.host.types.trees import FileStat, FileType

if sys.platform == "win32":
    from autoops.host.windows.trees import DirectoryHandle, open_root, resolve_trusted_path
else:
    from autoops.host.linux.trees import DirectoryHandle, open_root, resolve_trusted_path

__all__ = [
    "DirectoryHandle",
    "DirectoryStack",
    "DirectoryVisit",
    "FileStat",
    "FileType",
    "WalkEntry",
    "open_root",
    "resolve_trusted_path",
    "walk",
    "walk_directories",
]

type ErrorCallback = Callable[[OSError], None]
type LeaveCallback = Callable[[DirectoryHandle, str], None]

_MAX_OPEN_HANDLES = 32


class WalkEntry(Struct, frozen=True, gc=False):
    directory: DirectoryHandle
    """The parent directory. It is open only until the walk continues."""
    name: str
    path: str
    file_stat: FileStat


class DirectoryVisit(Struct, frozen=True):
    directory: DirectoryHandle
    """Open only until the walk continues."""
    path: str
    """Empty for the root."""
    subdirectories: list[str]
    """The caller appends the names of the subdirectories to visit."""


def walk(
    root: DirectoryHandle,
    *,
    on_error: ErrorCallback,
    should_descend: Callable[[WalkEntry], bool] = lambda _: True,
    on_leave: LeaveCallback | None = None,
    cross_mounts: bool = False,
) -> Iterator[WalkEntry]:
    """Yield every entry below `root`, unsorted, with each directory before its contents.

    `should_descend` is called for each directory after it was yielded. The other parameters are
    those of `walk_directories`.
    """
    for visit in walk_directories(
        root, on_error=on_error, on_leave=on_leave, cross_mounts=cross_mounts
    ):
        directory, prefix = visit.directory, visit.path and visit.path + "/"
        try:
            for name, file_stat in directory.iter_entries(on_error):
                yield (entry := WalkEntry(directory, name, prefix + name, file_stat))
                if file_stat.kind is FileType.DIRECTORY and should_descend(entry):
                    visit.subdirectories.append(name)
        except OSError as error:
            on_error(error)


def walk_directories(
    root: DirectoryHandle,
    *,
    on_error: ErrorCallback,
    on_leave: LeaveCallback | None = None,
    cross_mounts: bool = False,
) -> Iterator[DirectoryVisit]:
    """Yield `root`, then each subdirectory that the caller requests, depth first, to any depth.

    An error in opening a directory goes to `on_error`. A vanished directory is skipped, and so is
    another mount (including a bind mount) unless `cross_mounts`. `on_leave(parent, name)` is called
    after a directory's last descendant, so it can remove the directory or set its times.
    """
    directory_stack = DirectoryStack(root, None if cross_mounts else root.get_mount_id())
    pending_names: list[list[str]] = [[]]
    try:
        yield DirectoryVisit(root, "", pending_names[0])
        while pending_names[-1] or directory_stack.names:
            try:
                if not pending_names[-1]:
                    pending_names.pop()
                    name = directory_stack.pop()
                    if on_leave:
                        on_leave(directory_stack.get_current(), name)
                    continue
                directory = directory_stack.push(pending_names[-1].pop())
            except FileNotFoundError:
                continue
            except OSError as error:
                on_error(error)
                continue
            if directory:
                pending_names.append([])
                path = directory.path[len(root.path) :].replace(os.sep, "/").removeprefix("/")
                yield DirectoryVisit(directory, path, pending_names[-1])
    finally:
        directory_stack.close()


class DirectoryStack:
    """The directories from a root to the current one.

    Only the last `_MAX_OPEN_HANDLES` stay open.
    """

    def __init__(self, root: DirectoryHandle, mount_id: int | None = None) -> None:
        """With `mount_id`, directories on other mounts are not entered."""
        self.names: list[str] = []
        self._root, self._mount_id = root, mount_id
        self._handles: list[DirectoryHandle] = []

    def get_current(self) -> DirectoryHandle:
        if self.names and not self._handles:
            try:
                for name in self.names:  # reopen from the root: `..` may now lead elsewhere
                    self._retain_handle((self._handles or [self._root])[-1].open_directory(name))
                if self._is_other_mount(self._handles[-1]):
                    raise OSError(
                        f"{self._handles[-1].path}: a filesystem was mounted on it during the walk"
                    )
            except OSError:
                self.close()
                raise
        return self._handles[-1] if self.names else self._root

    def push(self, name: str) -> DirectoryHandle | None:
        """Enter the subdirectory `name`. Return None if it is on another mount."""
        directory = self.get_current().open_directory(name)
        if self._is_other_mount(directory):
            directory.close()
            return None
        self.names.append(name)
        self._retain_handle(directory)
        return directory

    def pop(self) -> str:
        if self._handles:
            self._handles.pop().close()
        return self.names.pop()

    def close(self) -> None:
        while self._handles:
            self._handles.pop().close()

    def _retain_handle(self, directory: DirectoryHandle) -> None:
        self._handles.append(directory)
        if len(self._handles) > _MAX_OPEN_HANDLES:
            self._handles.pop(0).close()

    def _is_other_mount(self, directory: DirectoryHandle) -> bool:
        return self._mount_id is not None and directory.get_mount_id() != self._mount_id
