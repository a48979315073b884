"""A link's authors are its owner, and users who could move it because they can write its parent."""

import os
import stat
import sys
from pathlib import Path

assert sys.platform == "linux"

_RUNTIME_TREES = ("/run", "/var/cache", "/var/log", "/var/spool")
_STATE_TREE = "/var/lib"


def read_link_with_authors(path: Path) -> tuple[str, frozenset[int]] | None:
    if not path.is_symlink():
        return None
    link_stat, parent_stat = path.lstat(), path.parent.lstat()
    trusted_users = {0, os.geteuid()}
    authors = {link_stat.st_uid, parent_stat.st_uid} - trusted_users
    is_shared = parent_stat.st_mode & stat.S_IWOTH or (
        parent_stat.st_mode & stat.S_IWGRP and parent_stat.st_gid not in (0, os.getegid())
    )
    if is_shared and not authors and not parent_stat.st_mode & stat.S_ISVTX:
        authors = {-1}
    return os.readlink(path), frozenset(authors)


def is_runtime_data(path: Path) -> bool:
    # ACME clients keep certificates in /var/lib, so a single file there may be configuration.
    is_state_directory = path.is_relative_to(_STATE_TREE) and path.is_dir()
    return is_state_directory or any(map(path.is_relative_to, _RUNTIME_TREES))
