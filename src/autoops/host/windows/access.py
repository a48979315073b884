"""ACLs and the `autoops` group. A reason that has a fix ends with `; ` and the fix."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pywintypes
import win32net
import win32security

from autoops.home import Home
from autoops.host.types.installation import SHARED_FILES, list_private_paths
from autoops.host.types.trees import iter_lookup_paths
from autoops.host.windows import acls, links

assert sys.platform == "win32"

GROUP = "autoops"

_net: Any = win32net
_LOCAL_SERVICE = "S-1-5-19"
# S-1-5-11 is Authenticated Users, and S-1-5-32-545 is Users.
_UNPRIVILEGED_SIDS = {acls.EVERYONE, "S-1-5-11", "S-1-5-32-545", _LOCAL_SERVICE}
_GENERIC_ALL, _GENERIC_WRITE, _GENERIC_READ = 0x1000_0000, 0x4000_0000, 0x8000_0000
_READ = 0x1 | _GENERIC_READ | _GENERIC_ALL
_ADD_FILE = 0x2 | _GENERIC_WRITE
_WRITE = _ADD_FILE | 0x4
_DELETE = 0x1_0000
# FILE_DELETE_CHILD, WRITE_DAC and WRITE_OWNER.
_CONTROL_RIGHTS = 0x40 | 0x4_0000 | 0x8_0000 | _GENERIC_ALL
_READ_AND_EXECUTE = "0x1200a9"


def get_untrusted_reason(path: Path, *, recursive: bool = False, owner_only: bool = False) -> str:  # noqa: ARG001
    """Return how an account other than an elevated administrator could modify `path`.

    Ancestors may let any user add a subdirectory, as C:\\ and ProgramData do. A file's parent must
    not let users add a file, which could be a library that the program loads. `owner_only` concerns
    POSIX group permissions, and has no effect here.
    """
    for target in dict.fromkeys((path.absolute(), path.resolve())):
        for directory in reversed(target.parents):
            rights = _CONTROL_RIGHTS | (_DELETE if directory != directory.parent else 0)
            if directory == target.parent and not target.is_dir():
                rights |= _ADD_FILE
            if reason := _get_modifiable_reason(directory, rights):
                return reason
        if reason := _get_modifiable_reason(target):
            return reason
    for descendant in path.rglob("*") if recursive else ():
        is_link = descendant.lstat().st_reparse_tag if os.path.lexists(descendant) else False
        get_reason = get_untrusted_reason if is_link else _get_modifiable_reason
        if reason := get_reason(descendant):
            return reason
    return ""


def get_unsafe_executable_reason(path: Path) -> str:
    """Return how an unprivileged user could modify the file that `path` resolves to.

    A program loads the libraries and modules beside it, so its directory is tested too. Unlike
    `get_untrusted_reason`, this trusts the account that runs autoops.
    """
    real_path = Path(os.path.realpath(path, strict=True))
    parent_reason = _get_untrusted_access_reason(real_path.parent, _ADD_FILE)
    return (
        _get_replaceable_reason(path)
        or _get_untrusted_access_reason(real_path, _WRITE)
        or parent_reason
    )


def is_trusted_directory(directory: Path) -> bool:
    """Return False: no directory is trusted, so the caller works in its own directory."""
    del directory
    return False


def get_exposure_reason(path: Path) -> str:
    """Return a reason if `path` exists and an untrusted account can read it."""
    with suppress(FileNotFoundError):
        if sid := acls.FileSecurity.from_path(path.resolve()).find_untrusted_sid(_READ):
            return _format_grant_reason(sid, "read", path)
    return ""


def get_unreadable_reason(path: Path) -> str:
    """Return a reason if an unprivileged user cannot read `path`. Its ancestors do not matter."""
    with suppress(FileNotFoundError):
        security = acls.FileSecurity.from_path(path.resolve())
        if _UNPRIVILEGED_SIDS.isdisjoint(security.list_granted_sids(_READ)):
            return f"unprivileged accounts cannot read {path}"
    return ""


def can_group_read(path: Path) -> bool:
    return _get_group_sid() in acls.FileSecurity.from_path(path).list_granted_sids(_READ)


def group_exists() -> bool:
    with suppress(pywintypes.error):
        return bool(_net.NetLocalGroupGetInfo(None, GROUP, 0))
    return False


def create_group() -> None:
    if not group_exists():
        with acls.translate_errors(f"the group {GROUP}"):
            _net.NetLocalGroupAdd("", 1, {"name": GROUP, "comment": "May read autoops's status"})


def remove_group() -> None:
    if group_exists():
        with acls.translate_errors(f"the group {GROUP}"):
            _net.NetLocalGroupDel("", GROUP)


def share_state(home: Home) -> None:
    """Let the group and the dashboard's account read the database and the dashboard's token.

    SQLite recreates its `-wal` and `-shm` files, so files in the state directory inherit the right.
    """
    reader_sids = [_get_group_sid(), *([_LOCAL_SERVICE] if home.web_token_file.exists() else [])]
    for path in list_private_paths(home):
        _restrict_access(path)
    _restrict_access(home.state_dir, *(f"(A;OINP;FR;;;{sid})" for sid in reader_sids))
    for name in SHARED_FILES:
        _restrict_access(home.state_dir / name, *(f"(A;;FR;;;{sid})" for sid in reader_sids))
    _restrict_access(
        home.data_dir, *(f"(A;;0x1000a0;;;{sid})" for sid in reader_sids), only_if_private=True
    )


def unshare_state(home: Home) -> None:
    for path in (home.state_dir, *(home.state_dir / name for name in SHARED_FILES)):
        _restrict_access(path)
    _restrict_access(home.data_dir, only_if_private=True)


def make_world_readable(directory: Path) -> None:
    """Make a tree readable by all and writable only by the administrators."""
    _restrict_access(
        directory, f"(A;OICI;{_READ_AND_EXECUTE};;;BU)", f"(A;OICI;{_READ_AND_EXECUTE};;;LS)"
    )


def _get_modifiable_reason(path: Path, rights: int = _WRITE | _DELETE | _CONTROL_RIGHTS) -> str:
    try:
        security = acls.FileSecurity.from_path(path)
    except FileNotFoundError, NotADirectoryError:
        return ""  # creating it requires write access to the parent
    if not _is_elevated_only(security.owner):
        owner = acls.get_account_name(security.owner)
        return f"{path} belongs to {owner}; choose a path in Program Files or ProgramData"
    for sid in security.list_granted_sids(rights):
        if not _is_elevated_only(sid):
            return _format_grant_reason(sid, "change", path)
    return ""


def _get_replaceable_reason(path: Path) -> str:
    """Return how an unprivileged user could redirect `path`, or create it first."""
    for component in iter_lookup_paths(
        Path(os.path.abspath(path)), links.read_link_target, links.MAX_LINK_COUNT
    ):
        try:
            reason = _get_untrusted_access_reason(component, 0)
        except FileNotFoundError, NotADirectoryError:
            return (
                _get_untrusted_access_reason(component.parent, _WRITE)
                if component.name
                else f"drive {component} does not exist"
            )
        if reason:
            return reason
    return ""


def _get_untrusted_access_reason(path: Path, rights: int) -> str:
    """Return a reason if an untrusted account has any of `rights` on `path`.

    Ownership, and the rights to replace `path` or to change its ACL, imply every right.
    """
    security = acls.FileSecurity.from_path(path)
    if not acls.is_trusted(security.owner):
        return (
            f"{path} belongs to {acls.get_account_name(security.owner)};"
            " choose a path that only administrators can change"
        )
    if sid := security.find_untrusted_sid(rights | _CONTROL_RIGHTS | (_DELETE if path.name else 0)):
        return (
            f"{acls.get_account_name(sid)} can change {path};"
            " choose a path that only administrators can change, such as Program Files"
        )
    return ""


def _is_elevated_only(sid: str) -> bool:
    """Return whether only elevated processes have `sid`.

    An administrator's own SID is also in that user's unelevated processes.
    """
    return sid == acls.SYSTEM or (acls.is_trusted(sid) and sid != acls.get_own_sid())


def _format_grant_reason(sid: str, verb: str, path: Path) -> str:
    return (
        f"{acls.get_account_name(sid)} can {verb} {path};"
        f' run icacls "{path}" /inheritance:d, and then icacls "{path}" /remove:g *{sid}'
    )


def _restrict_access(path: Path, *extra_aces: str, only_if_private: bool = False) -> None:
    """Make `path` private, except for `extra_aces`.

    With `only_if_private`, skip a path that its owner has made readable to others.
    """
    with suppress(FileNotFoundError):
        if not (only_if_private and acls.FileSecurity.from_path(path).find_untrusted_sid(_READ)):
            acls.set_protected_dacl(path, acls.build_private_sddl(*extra_aces))


def _get_group_sid() -> str:
    with acls.translate_errors(f"the group {GROUP}"):
        return win32security.ConvertSidToStringSid(win32security.LookupAccountName("", GROUP)[0])
