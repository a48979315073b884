"""The standard directories on Windows."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from autoops.errors import HostError
from autoops.home import Home
from autoops.host.windows import acls

assert sys.platform == "win32"

is_admin = acls.is_admin

_ADD_ENTRIES = 0x2 | 0x4 | 0x5000_0000  # add files, add directories, GENERIC_WRITE, GENERIC_ALL


def get_system_home() -> Home:
    directory = _get_program_data_path() / "autoops"
    return Home(directory, directory, directory / "logs")


def get_volatile_root() -> Path:
    """Return a private directory. In Windows\\Temp, another user could create the path first."""
    if is_admin():
        return Path(os.environ["SYSTEMROOT"], "System32/config/systemprofile/AppData/Local/Temp")
    return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local", "Temp")


def create_private_directory(directory: Path) -> None:
    for missing_directory in reversed(
        [path for path in (directory, *directory.parents) if not path.is_dir()]
    ):
        try:
            acls.create_directory(missing_directory, acls.build_private_sddl())
        except FileExistsError:
            if not missing_directory.is_dir():
                raise


def verify_home_ownership(home: Home, *, write: bool) -> None:
    """Raise `HostError` if an untrusted account owns part of a home in ProgramData.

    Any user can create a directory there, and by default add files to an existing one. With
    `write`, that right is removed from the data directory.
    """
    if not is_admin() or _get_program_data_path() not in home.data_dir.parents:
        return
    with suppress(FileNotFoundError):
        if _require_trusted_owner(home.data_dir).find_untrusted_sid(_ADD_ENTRIES) and write:
            acls.set_protected_dacl(home.data_dir, acls.build_private_sddl())
    for path in (home.config_file, *home.internal_directories, home.private_dir, home.drills_dir):
        with suppress(FileNotFoundError):
            _require_trusted_owner(path)


def _require_trusted_owner(path: Path) -> acls.FileSecurity:
    security = acls.FileSecurity.from_path(path)
    if not acls.is_trusted(security.owner):
        raise HostError(
            f"{path} belongs to {acls.get_account_name(security.owner)}, who could use it to"
            " gain administrator rights; move it away, or check its contents and run:"
            f' icacls "{path}" /setowner *{acls.ADMINISTRATORS} /T'
        )
    return security


def _get_program_data_path() -> Path:
    return Path(os.environ.get("PROGRAMDATA") or r"C:\ProgramData")
