"""The platform-independent types for filesystems and open files."""

from pathlib import Path

from autoops.model import FrozenStruct


class Mount(FrozenStruct, frozen=True):
    path: Path
    type: str
    source: str
    device: str
    """The same for every mount of one filesystem."""
    read_only: bool = False
    """The mount or its filesystem is read-only."""
    filesystem_read_only: bool = False
    """The filesystem is read-only through every mount."""
    has_failed: bool = False
    """The filesystem is read-only although it was mounted read-write."""
    is_filesystem_root: bool = True
    """False for a bind mount of a subdirectory."""
    has_capacity: bool = True
    """False for a kernel interface, a read-only image or a view of another filesystem."""
    is_pseudo_filesystem: bool = False
    """The kernel generates the entries, as in /proc and /dev, so none is worth saving."""
    is_automount: bool = False
    """Accessing the path mounts another filesystem on it."""
    in_memory: bool = False
    may_hang: bool = False
    """Access depends on a server or another process, which may never respond."""
    subtree: str = "/"
    """The directory or file of the filesystem that appears at `path`."""


class FilesystemUsage(FrozenStruct, frozen=True):
    """Block and inode usage. A quantity that has no limit is reported as 0 of 0."""

    used_bytes: int
    free_bytes: int
    """The space available to an unprivileged user, without the blocks reserved for root."""
    used_inodes: int = 0
    free_inodes: int = 0

    @property
    def total_bytes(self) -> int:
        return self.used_bytes + self.free_bytes

    @property
    def total_inodes(self) -> int:
        return self.used_inodes + self.free_inodes

    @property
    def percent(self) -> float:
        return 100 * self.used_bytes / (self.total_bytes or 1)

    @property
    def inode_percent(self) -> float:
        return 100 * self.used_inodes / (self.total_inodes or 1)


class OpenFile(FrozenStruct, frozen=True):
    path: str
    """For a deleted file, its last path."""
    size_bytes: int
    pid: int
    process_name: str
    inode: int
    is_deleted: bool
    is_writing: bool
    device: int = 0
    """`st_dev`. Inode numbers repeat across the subvolumes of one btrfs filesystem."""
