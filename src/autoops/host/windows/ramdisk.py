"""Windows has no in-memory filesystem, so a drill uses a directory with limits instead."""

from pathlib import Path


def mount(directory: Path, size_bytes: int, inode_count: int) -> bool:
    del directory, size_bytes, inode_count
    return False


def unmount(directory: Path) -> None:
    del directory
