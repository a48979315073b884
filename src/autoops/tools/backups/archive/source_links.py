"""The symbolic links that a configured source path passes through, as `current -> releases/7`."""

import os
from collections.abc import Iterator
from pathlib import Path

from autoops.host import accounts, attributes
from autoops.model import FrozenStruct
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.sources import BackupSources, to_archive_name


class SourceLink(FrozenStruct, frozen=True):
    configured_name: str
    real_name: str
    """Both are archive names. The files are saved below `real_name`."""
    members: tuple[TarMember, ...]
    """Each link in the path, preceded by its parent directories."""


def find_source_links(sources: BackupSources) -> tuple[SourceLink, ...]:
    return tuple(
        SourceLink(
            to_archive_name(path), to_archive_name(real_path), tuple(_build_link_members(path))
        )
        for path, real_path in sources.real_paths.items()
        if path != real_path
    )


def build_path_member(path: Path) -> TarMember:
    """Return the member for a directory or a symbolic link, without a directory's entries."""
    file_stat, target = path.lstat(), os.readlink(path) if _is_link(path) else ""
    user, group = accounts.get_owner_names(file_stat.st_uid, file_stat.st_gid)
    return TarMember(
        to_archive_name(path),
        tar_header.SYMLINK if target else tar_header.DIRECTORY,
        mode=file_stat.st_mode & 0o7777,
        uid=file_stat.st_uid,
        gid=file_stat.st_gid,
        mtime_ns=file_stat.st_mtime_ns,
        target=target,
        attributes=() if target else attributes.read(path),
        user=user,
        group=group,
    )


def _build_link_members(path: Path) -> Iterator[TarMember]:
    """Yield the links in `path`. It has been resolved before, so they form no cycle."""
    for ancestor in reversed((path, *path.parents)):
        location = Path(os.path.realpath(ancestor.parent), ancestor.name)
        if _is_link(location):
            yield from map(build_path_member, (*reversed(location.parents[:-1]), location))
            yield from _build_link_members(location.parent / os.readlink(location))


def _is_link(path: Path) -> bool:
    return path.is_symlink() or path.is_junction()
