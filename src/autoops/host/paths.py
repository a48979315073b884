"""The platform's standard directories, and whether autoops runs as an administrator."""

import os
import sys
import zlib
from pathlib import Path

lazy from platformdirs import PlatformDirs

from autoops.home import Home

if sys.platform == "win32":
    from autoops.host.windows import paths as native
else:
    from autoops.host.linux import paths as native

is_admin = native.is_admin
get_system_home = native.get_system_home
create_private_directory = native.create_private_directory
verify_home_ownership = native.verify_home_ownership
"""Raise `HostError` if another user created part of the home in advance."""


def get_default_home() -> Home:
    if is_admin():
        return get_system_home()
    directories = PlatformDirs("autoops", appauthor=False)
    return Home(directories.user_config_path, directories.user_data_path, directories.user_log_path)


def get_volatile_directory(home: Home) -> Path:
    """Return the directory for the state while the home's disk is unwritable. It may not exist."""
    return native.get_volatile_root() / f"autoops-{zlib.crc32(os.fsencode(home.state_dir)):08x}"


def create_home(home: Home) -> None:
    """Create the home's missing directories as private. Existing ones keep their permissions."""
    for directory in (
        home.data_dir,
        home.state_dir,
        home.private_dir,
        home.logs_dir,
        home.reports_dir,
    ):
        if not directory.is_dir():
            create_private_directory(directory)
    verify_home_ownership(home, write=True)
