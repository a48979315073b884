"""Owners, modes and the `autoops` group. A reason that has a fix ends with `; ` and the fix."""

import errno
import grp
import os
import pwd
import stat
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote

from autoops.home import Home
from autoops.host import commands
from autoops.host.linux.mounts import read_link_target
from autoops.host.types.installation import SHARED_FILES, list_private_paths
from autoops.host.types.trees import MAX_LINK_COUNT, iter_lookup_paths

assert sys.platform == "linux"

GROUP = "autoops"


def get_untrusted_reason(path: Path, *, recursive: bool = False, owner_only: bool = False) -> str:
    """Return how a user other than root could modify or create `path`.

    A sticky directory such as /tmp is untrusted: once it is emptied, any user can take the name.
    With `owner_only`, so is write permission for the group root, which may gain a member.
    """
    for component in iter_lookup_paths(path.absolute(), read_link_target):
        if reason := _get_writable_reason(component, owner_only):
            return reason
    for descendant in path.rglob("*") if recursive else ():
        if descendant.is_symlink():
            reason = get_untrusted_reason(descendant, owner_only=owner_only)
        else:
            reason = _get_writable_reason(descendant, owner_only)
        if reason:
            return reason
    return ""


def get_unsafe_executable_reason(path: Path) -> str:
    """Return how a user other than root could modify the existing file that `path` resolves to.

    Unlike `get_untrusted_reason`, this covers only the current state, in which no user can replace
    root's file in a sticky directory such as /tmp.
    """
    link_count = 0
    for component in iter_lookup_paths(path.absolute(), read_link_target):
        file_stat = component.lstat()
        if file_stat.st_uid != 0:
            return f"{component} belongs to user {file_stat.st_uid}; chown it to root, or move it"
        if stat.S_ISLNK(file_stat.st_mode):
            if (link_count := link_count + 1) > MAX_LINK_COUNT:
                return f"{path} has over {MAX_LINK_COUNT} symbolic links; use the real path"
        elif _is_replaceable_by_others(component, file_stat):
            return f"other users can write to {component}; run chmod go-w on it, or move the file"
    return ""


def is_trusted_directory(directory: Path) -> bool:
    """Return whether only root and this user can replace a component of the real path."""
    file_stats = {path: path.stat() for path in (directory, *directory.parents)}
    return all(
        file_stat.st_uid in (0, os.geteuid()) and not _is_replaceable_by_others(path, file_stat)
        for path, file_stat in file_stats.items()
    )


def get_exposure_reason(path: Path) -> str:
    """Return a reason if `path` exists and a user other than its owner can read it."""
    with suppress(FileNotFoundError):
        file_stat = path.stat()
        parent_modes = [parent.stat().st_mode for parent in path.resolve().parents]
        is_reachable = all(mode & (stat.S_IXGRP | stat.S_IXOTH) for mode in parent_modes)
        if is_reachable and file_stat.st_mode & (stat.S_IRGRP | stat.S_IROTH):
            return f"other users can read {path}; run: chmod go= {quote(str(path))}"
    return ""


def get_unreadable_reason(path: Path) -> str:
    """Return a reason if an unprivileged user cannot read `path`."""
    for component in iter_lookup_paths(path.absolute(), read_link_target):
        with suppress(FileNotFoundError):
            required_bit = stat.S_IXOTH if component.is_dir() else stat.S_IROTH
            if not component.stat().st_mode & required_bit:
                return f"other users cannot access {component}"
    return ""


def can_group_read(path: Path) -> bool:
    file_stat = path.stat()
    return file_stat.st_gid == grp.getgrnam(GROUP).gr_gid and bool(file_stat.st_mode & stat.S_IRGRP)


def group_exists() -> bool:
    with suppress(KeyError):
        return bool(grp.getgrnam(GROUP))
    return False


def create_group() -> None:
    if not group_exists():
        _run_admin_command("groupadd", "--system", GROUP)


def remove_group() -> None:
    if group_exists():
        _run_admin_command("groupdel", GROUP)


def share_state(home: Home) -> None:
    """Let the group read the database and the dashboard's token, and nothing else.

    SQLite gives the `-wal` and `-shm` files the owner and mode of their database.
    """
    gid = grp.getgrnam(GROUP).gr_gid
    # Until now, these paths may have been protected only by a private parent directory.
    home.private_dir.chmod(0o700)
    for path in list_private_paths(home):
        _restrict_to_owner(path)
    for name in SHARED_FILES:
        with suppress(FileNotFoundError):
            _grant_group_access(home.state_dir / name, gid, 0o640)
    _grant_group_access(home.state_dir, gid, 0o750)
    if not home.data_dir.stat().st_mode & stat.S_IXOTH:
        _grant_group_access(home.data_dir, gid, 0o710)


def unshare_state(home: Home) -> None:
    if not group_exists():
        return
    for path in (home.data_dir, home.state_dir, *home.state_dir.glob("*")):
        with suppress(FileNotFoundError):
            if path.stat().st_gid == grp.getgrnam(GROUP).gr_gid:
                _restrict_to_owner(path)
                os.chown(path, -1, 0)


def make_world_readable(directory: Path) -> None:
    """Make a tree readable by all and writable only by its owner, regardless of the umask."""
    for path in (directory, *directory.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)


def _get_writable_reason(path: Path, owner_only: bool) -> str:
    try:
        file_stat = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return ""  # creating it requires write access to the parent
    if stat.S_ISLNK(file_stat.st_mode):
        return ""  # replacing it requires write access to the parent
    if file_stat.st_mode & stat.S_ISVTX and file_stat.st_mode & stat.S_IWOTH:
        return f"every user can write in {path}; choose a path outside it"
    if file_stat.st_uid != 0:
        return (
            f"{path} belongs to user {file_stat.st_uid}; choose a path whose directories root owns"
        )
    if owner_only and file_stat.st_mode & stat.S_IWGRP:
        return f"group {file_stat.st_gid} can write {path}; run: chmod go-w {quote(str(path))}"
    if _has_other_writers(path, file_stat):
        return f"other users can write {path}; run: chmod go-w {quote(str(path))}"
    return ""


def _is_replaceable_by_others(path: Path, file_stat: os.stat_result) -> bool:
    is_sticky = stat.S_ISDIR(file_stat.st_mode) and file_stat.st_mode & stat.S_ISVTX
    return not is_sticky and _has_other_writers(path, file_stat)


def _has_other_writers(path: Path, file_stat: os.stat_result) -> bool:
    """Return whether a user other than the owner and root can write to `path`.

    Conda installs its files with mode 775 and owner root:root, which admits no other user.
    """
    if file_stat.st_mode & stat.S_IWOTH:
        return True
    # With an ACL, the group bits are its mask, so any user or group in the ACL may have them.
    return bool(file_stat.st_mode & stat.S_IWGRP) and (
        file_stat.st_gid != 0 or _has_acl(path) or _root_group_has_other_members()
    )


def _has_acl(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError as error:
        return error.errno != errno.ENOTSUP


def _root_group_has_other_members() -> bool:
    try:
        member_names = set(grp.getgrgid(0).gr_mem)
    except KeyError:
        return True
    return bool(member_names - {"root"}) or any(
        user.pw_gid == 0 and user.pw_uid != 0 for user in pwd.getpwall()
    )


def _restrict_to_owner(path: Path) -> None:
    with suppress(FileNotFoundError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & 0o700)


def _grant_group_access(path: Path, gid: int, mode: int) -> None:
    os.chown(path, -1, gid)
    path.chmod(mode)


def _run_admin_command(*command: str) -> None:
    commands.run(command, timeout_s=60).require_success(f"{' '.join(command)} failed")
