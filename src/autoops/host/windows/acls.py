"""File owners and ACLs. Accounts are identified by SID, since their names are localized."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pywintypes
import win32file
import win32security

from autoops.host.windows import api

assert sys.platform == "win32"

SYSTEM = "S-1-5-18"
ADMINISTRATORS = "S-1-5-32-544"
_TRUSTED_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
_OWNER_ALIAS_SIDS = ("S-1-3-0", "S-1-3-4")  # CREATOR OWNER and OWNER RIGHTS
EVERYONE = "S-1-1-0"

_ALL_RIGHTS = 0xFFFF_FFFF
_OWNER_AND_DACL = win32security.OWNER_SECURITY_INFORMATION | win32security.DACL_SECURITY_INFORMATION
_DENY_ACE_TYPES = (
    win32security.ACCESS_DENIED_ACE_TYPE,
    win32security.ACCESS_DENIED_OBJECT_ACE_TYPE,
)


@contextmanager
def translate_errors(path: object = None) -> Iterator[None]:
    """Convert pywin32's errors to `OSError`, with `path` as the file name."""
    try:
        yield
    except pywintypes.error as error:
        raise api.create_os_error(error.winerror, None if path is None else str(path)) from None


@cache
def is_admin() -> bool:
    """Return whether this process is an elevated administrator's."""
    group = win32security.ConvertStringSidToSid(ADMINISTRATORS)
    return bool(win32security.CheckTokenMembership(0, group))


@cache
def get_own_sid() -> str:
    return get_process_sid(api.CURRENT_PROCESS)


def get_process_sid(process_handle: int) -> str:
    with translate_errors():
        token = win32security.OpenProcessToken(process_handle, win32security.TOKEN_QUERY)
        user, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
    return win32security.ConvertSidToStringSid(user)


def is_trusted(sid: str) -> bool:
    """Return whether the account `sid` can gain no privilege from this process."""
    return sid in (SYSTEM, ADMINISTRATORS, _TRUSTED_INSTALLER, *_OWNER_ALIAS_SIDS, get_own_sid())


def get_account_name(sid: str) -> str:
    try:
        return win32security.LookupAccountSid("", win32security.ConvertStringSidToSid(sid))[0]
    except pywintypes.error:
        return sid


class FileSecurity:
    """The owner and ACL of a file or directory. A link is not followed."""

    def __init__(self, descriptor: Any) -> None:
        owner = descriptor.GetSecurityDescriptorOwner()
        self.owner = win32security.ConvertSidToStringSid(owner) if owner else EVERYONE
        self._dacl = descriptor.GetSecurityDescriptorDacl()

    @classmethod
    def from_path(cls, path: Path) -> FileSecurity:
        read_control, open_reparse_point = 0x2_0000, 0x20_0000
        with api.closing_handle(
            api.open_path(str(path), read_control, open_reparse_point)
        ) as handle:
            return cls.from_handle(handle, path)

    @classmethod
    def from_handle(cls, handle: int, path: object) -> FileSecurity:
        with translate_errors(path):
            return cls(
                win32security.GetSecurityInfo(handle, win32security.SE_FILE_OBJECT, _OWNER_AND_DACL)
            )

    def list_granted_sids(self, rights: int) -> list[str]:
        """Return the accounts that are granted any of `rights`. Deny entries are ignored."""
        return [sid for sid, mask in self._iter_grants() if mask & rights]

    def find_untrusted_sid(self, rights: int) -> str | None:
        return next((sid for sid in self.list_granted_sids(rights) if not is_trusted(sid)), None)

    def _iter_grants(self) -> Iterator[tuple[str, int]]:
        if self._dacl is None:  # no ACL, as on FAT
            yield EVERYONE, _ALL_RIGHTS
            return
        for index in range(self._dacl.GetAceCount()):
            try:
                (ace_type, flags), mask, *_, sid = self._dacl.GetAce(index)
            except NotImplementedError:  # a conditional entry, which may grant anything
                yield EVERYONE, _ALL_RIGHTS
                continue
            if ace_type not in _DENY_ACE_TYPES and not flags & win32security.INHERIT_ONLY_ACE:
                yield win32security.ConvertSidToStringSid(sid), mask


def build_private_sddl(*extra_aces: str) -> str:
    """Return SDDL that gives all rights to SYSTEM, Administrators and, if unelevated, this user."""
    accounts = [SYSTEM, ADMINISTRATORS] if is_admin() else [SYSTEM, ADMINISTRATORS, get_own_sid()]
    entries = [*(f"(A;OICI;FA;;;{sid})" for sid in accounts), *extra_aces]
    return f"O:{accounts[-1]}D:P{''.join(entries)}"


def create_directory(directory: Path, sddl: str) -> None:
    """Create `directory` and its ACL in one atomic step."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = parse_sddl(sddl)
    with translate_errors(directory):
        win32file.CreateDirectoryW(api.to_extended_path(directory), attributes)


def set_protected_dacl(path: Path, sddl: str) -> None:
    """Replace the ACL of `path` and disable inheritance. Its descendants inherit the new ACL."""
    information_flags = (
        win32security.DACL_SECURITY_INFORMATION | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    )
    dacl = parse_sddl(sddl).GetSecurityDescriptorDacl()
    with translate_errors(path):
        win32security.SetNamedSecurityInfo(
            str(path), win32security.SE_FILE_OBJECT, information_flags, None, None, dacl, None
        )


def parse_sddl(sddl: str) -> Any:
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        sddl, win32security.SDDL_REVISION_1
    )


def set_dacl(handle: int, descriptor: Any, *, inherit: bool = False) -> None:
    """Give an open file the ACL of `descriptor`. With None, the file only inherits its ACL."""
    dacl = descriptor.GetSecurityDescriptorDacl() if descriptor else win32security.ACL()
    information_flags = win32security.DACL_SECURITY_INFORMATION | (
        win32security.UNPROTECTED_DACL_SECURITY_INFORMATION
        if inherit or not descriptor
        else win32security.PROTECTED_DACL_SECURITY_INFORMATION
    )
    unchanged: Any = None  # the type stubs require an owner, a group and a SACL
    with translate_errors():
        win32security.SetSecurityInfo(
            handle,
            win32security.SE_FILE_OBJECT,
            information_flags,
            unchanged,
            unchanged,
            dacl,
            unchanged,
        )


def copy_dacl(source: int, target: int) -> None:
    with translate_errors():
        descriptor = win32security.GetSecurityInfo(
            source, win32security.SE_FILE_OBJECT, win32security.DACL_SECURITY_INFORMATION
        )
    if descriptor.GetSecurityDescriptorDacl() is not None:  # FAT has no ACLs
        control, _ = descriptor.GetSecurityDescriptorControl()
        set_dacl(target, descriptor, inherit=not control & win32security.SE_DACL_PROTECTED)
