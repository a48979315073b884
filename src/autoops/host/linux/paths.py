"""The standard directories on Linux."""

import os
import sys
from pathlib import Path

from autoops.home import Home

assert sys.platform == "linux"


def is_admin() -> bool:
    return os.geteuid() == 0


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # the test that sd_booted(3) makes


def get_system_home() -> Home:
    return Home(Path("/etc/autoops"), Path("/var/lib/autoops"), Path("/var/log/autoops"))


def get_volatile_root() -> Path:
    """Return a tmpfs directory. Never /tmp, where another user could create the path first."""
    if is_admin():
        return Path("/run")
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")


def create_private_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)


def verify_home_ownership(home: Home, *, write: bool) -> None:
    """Do nothing: only root can create the directories of the system home."""
    del home, write
