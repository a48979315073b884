"""Reads symbolic links and junctions, and resolves those that have a trusted owner."""

import errno
import os
import re
import sys
from pathlib import Path

from autoops.host.types.trees import FileType
from autoops.host.windows import acls, api, handles

assert sys.platform == "win32"

MAX_LINK_COUNT = 63  # Windows's own limit

_VOLUME = re.compile(r"\\\\\?\\Volume\{[-0-9a-f]+\}\\?", re.IGNORECASE)


def strip_extended_prefix(path: str) -> str:
    """Reverse `api.to_extended_path`, if `path` has a drive letter or UNC form."""
    if path.startswith("\\\\?\\UNC\\"):
        return "\\" + path[7:]
    return path[4:] if path.startswith("\\\\?\\") and path[5:6] == ":" else path


def is_volume(target: str) -> bool:
    """Return whether `target` is a volume, as for a drive that is mounted on a directory."""
    return _VOLUME.fullmatch(target) is not None


def read_link_target(path: Path) -> Path | None:
    """Return the target of a symbolic link or junction, or None for any other path."""
    try:
        target = os.readlink(api.to_extended_path(path))
    except OSError, ValueError:
        return None
    return None if is_volume(target) else Path(strip_extended_prefix(target))


def read_link(handle: int) -> str:
    # A directory cannot be renamed while a descendant is open, so this path cannot be redirected.
    try:
        return strip_extended_prefix(os.readlink(handles.get_final_path(handle)))
    except ValueError:
        reason = "Unsupported type of reparse point; autoops neither enters nor reads it"
        raise OSError(errno.EINVAL, reason) from None


def read_trusted_link(handle: int, path: str) -> str:
    if not acls.is_trusted(acls.FileSecurity.from_handle(handle, path).owner):
        reason = "This is another user's link; configure its target directory instead"
        raise PermissionError(errno.EACCES, reason, path)
    try:
        return read_link(handle)
    except OSError as error:
        error.filename = path
        raise


def resolve_trusted_path(path: Path) -> Path:
    """Return `path`, which need not exist, in canonical form and with its links resolved.

    Raise `PermissionError` for a link that neither an administrator nor this user owns, since it
    could redirect a privileged process to any path.
    """
    remaining_parts = list(reversed(Path(strip_extended_prefix(os.path.abspath(path))).parts))
    real_path, link_count = Path(), 0
    while remaining_parts:
        name = remaining_parts.pop()
        if Path(name).anchor:  # a drive letter may map to a directory or a share
            real_path = Path(os.path.realpath(real_path / name))
            continue
        component, target = (
            (real_path.parent, None) if name == ".." else _inspect_component(real_path / name)
        )
        if target is None or is_volume(target):
            real_path = component
        elif (link_count := link_count + 1) > MAX_LINK_COUNT:
            raise OSError(errno.ELOOP, "Too many levels of links", str(path))
        else:
            remaining_parts += reversed(Path(target).parts)
    return real_path


def _inspect_component(path: Path) -> tuple[Path, str | None]:
    try:
        handle = api.open_path(str(path), handles.READ_ATTRIBUTES, handles.OPEN_REPARSE_POINT)
    except FileNotFoundError, NotADirectoryError:
        return path, None
    with api.closing_handle(handle):
        if handles.get_file_type(handle) is not FileType.LINK:
            return path.with_name(os.path.basename(handles.get_final_path(handle))), None
    access = handles.READ_ATTRIBUTES | handles.READ_CONTROL
    with api.closing_handle(
        api.open_path(str(path), access, handles.OPEN_REPARSE_POINT)
    ) as link_handle:
        return path, read_trusted_link(link_handle, str(path))
