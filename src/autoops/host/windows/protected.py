"""The directories that Windows and its users require."""

import os
import re
import sys
import winreg
from contextlib import suppress
from pathlib import Path

assert sys.platform == "win32"

_SYSTEM_ROOT = Path(os.environ["SYSTEMROOT"])
_SYSTEM_DRIVE = Path(_SYSTEM_ROOT.anchor)
_PROGRAM_DATA = Path(os.environ.get("PROGRAMDATA") or _SYSTEM_DRIVE / "ProgramData")
_USERS_DIRECTORY = _SYSTEM_DRIVE / "Users"
_PROFILE_LIST_KEY = r"SOFTWARE\Microsoft\Windows NT\CurrentVersion\ProfileList"
_PROGRAM_VARIABLES = ("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432")

SYSTEM_DIRECTORIES = (_SYSTEM_DRIVE, _PROGRAM_DATA, _USERS_DIRECTORY)
"""Protected directories whose contents are not protected."""
SYSTEM_TREES = tuple(
    {
        _SYSTEM_ROOT,
        *(
            _SYSTEM_DRIVE / name
            for name in ("Program Files", "Program Files (x86)", "Boot", "Recovery")
        ),
        *(Path(os.environ[name]) for name in _PROGRAM_VARIABLES if os.environ.get(name)),
    }
)
"""Protected with all their contents."""
LOCAL_TREES: tuple[Path, ...] = ()
SETTINGS_TREES = tuple(
    _PROGRAM_DATA / name for name in ("Microsoft", "Package Cache", "ssh", "Docker")
)
"""Trees that may be restored but not cleaned: their files are needed regardless of age."""
PROGRAM_DATA_ROOTS = (_PROGRAM_DATA,)
"""Installers create their subdirectories of these only once."""

# Keys, a user's registry hives, and the system files in the root of every drive.
CLEANUP_EXEMPT_NAME = re.compile(
    r"\.ssh|\.gnupg|(ntuser|usrclass)\.dat.*|desktop\.ini"
    r"|system volume information|\$recycle\.bin|config\.msi|(pagefile|swapfile|hiberfil)\.sys",
    re.IGNORECASE,
)


def list_home_directories() -> set[Path]:
    """Return the directory of every user profile, including relocated ones."""
    homes = {Path(os.path.expanduser("~"))}
    with suppress(OSError):
        homes.update(_USERS_DIRECTORY.iterdir())
    with (
        suppress(OSError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROFILE_LIST_KEY) as profiles,
    ):
        for index in range(winreg.QueryInfoKey(profiles)[0]):
            with (
                suppress(OSError),
                winreg.OpenKey(profiles, winreg.EnumKey(profiles, index)) as key,
            ):
                directory, _ = winreg.QueryValueEx(key, "ProfileImagePath")
                homes.add(Path(winreg.ExpandEnvironmentStrings(directory)))
    return {home for home in homes if home.is_absolute()}
