"""Paths that autoops refuses to change, even if the configuration names them."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from autoops.host.container_storage import find_engine_data_directory
from autoops.host.types.trees import get_file_identity

if sys.platform == "win32":
    from autoops.host.windows import protected as native
else:
    from autoops.host.linux import protected as native


def is_cleanup_exempt_name(name: str) -> bool:
    """Return whether cleanup skips every file or directory with this name."""
    return native.CLEANUP_EXEMPT_NAME.fullmatch(name) is not None


def get_protection_reason(path: Path) -> str:
    """Return why `path` must not be rewritten as a whole, or an empty string.

    The root, system and home directories themselves are protected, and so is everything in the
    system's program trees, also through a link or a mount. `/etc/ssh` is not protected.
    """
    return PathProtection().get_reason(path)


def get_cleanup_exemption_reason(path: Path) -> str:
    """Return why nothing in `path` may be deleted by age, or an empty string.

    Unlike `get_protection_reason`, this also covers `SETTINGS_TREES`.
    """
    real_path = Path(os.path.realpath(path))
    if name := next(filter(is_cleanup_exempt_name, real_path.parts), None):
        return f"the contents of {name} are needed regardless of their age"
    if directory := find_engine_data_directory(real_path):
        return f"{directory} holds the images and volumes of a container engine"
    return PathProtection(native.SYSTEM_TREES + native.SETTINGS_TREES).get_reason(path)


def list_cleanup_exempt_directories() -> set[Path]:
    """Return the real paths of the exempt directories, at which a cleanup walk must stop."""
    directories = [*native.SYSTEM_DIRECTORIES, *native.SYSTEM_TREES, *native.SETTINGS_TREES]
    return {
        Path(os.path.realpath(directory))
        for directory in (*directories, *native.list_home_directories())
    }


def is_required_directory(directory: Path) -> bool:
    """Return whether a program may fail to start without `directory`, even if it is empty."""
    return directory.parent in native.PROGRAM_DATA_ROOTS


class PathProtection:
    """`get_protection_reason` for many paths, with one lookup of the protected directories."""

    def __init__(self, trees: tuple[Path, ...] = native.SYSTEM_TREES) -> None:
        self._trees = _DirectorySet(trees)
        self._system_directories = _DirectorySet(native.SYSTEM_DIRECTORIES + trees)
        self._home_directories = _DirectorySet(native.list_home_directories())

    def get_reason(self, path: Path) -> str:
        real_path = Path(os.path.realpath(path))
        name = str(path) if real_path == path else f"{path} leads to {real_path}, which"
        if real_path in self._system_directories:
            return f"{name} is a system directory"
        if real_path in self._home_directories:
            return f"{name} is a home directory"
        for parent in (real_path, *real_path.parents):
            if parent in native.LOCAL_TREES:
                break
            if parent in self._trees:
                return f"{name} is inside the system directory {parent}"
        return ""


class _DirectorySet:
    """A set of directories that also matches their other paths through links and mounts."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._paths = set(directories)
        self._identities = set(map(get_file_identity, self._paths)) - {None}

    def __contains__(self, path: Path) -> bool:
        return path in self._paths or get_file_identity(path) in self._identities
