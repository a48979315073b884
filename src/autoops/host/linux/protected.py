"""The directories that Linux and its users require."""

import os
import pwd
import re
import sys
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"


def _parse_paths(text: str) -> tuple[Path, ...]:
    return tuple(map(Path, text.split()))


SYSTEM_DIRECTORIES = _parse_paths(
    "/ /etc /home /media /mnt /opt /run /srv /usr/local /var /var/cache /var/lib /var/spool"
)
"""Protected directories whose contents are not protected."""
SYSTEM_TREES = _parse_paths(
    "/bin /boot /dev /efi /lib /lib32 /lib64 /libx32 /nix /proc /sbin /snap /sys /usr"
)
"""Protected with all their contents, except for `LOCAL_TREES`."""
LOCAL_TREES = _parse_paths("/dev/shm /usr/local")
SETTINGS_TREES = _parse_paths(
    "/etc /run/systemd /run/udev /var/log/journal /var/mail /var/spool/cron /var/spool/mail"
    " /usr/local/bin /usr/local/etc /usr/local/include /usr/local/lib /usr/local/libexec"
    " /usr/local/sbin /usr/local/share"
    " /var/lib/containerd /var/lib/containers /var/lib/dnf /var/lib/docker /var/lib/dpkg"
    " /var/lib/pacman /var/lib/rpm /var/lib/snapd /var/lib/systemd /var/lib/mysql"
    " /var/lib/postgresql /var/lib/pgsql"
)
"""Trees that may be restored but not cleaned: their files are needed regardless of age."""
PROGRAM_DATA_ROOTS = _parse_paths("/run/lock /var/log")
"""Packages create their subdirectories of these only once, at installation."""

# Keys, login records, and the files of running services and sessions in /tmp and /var/tmp.
CLEANUP_EXEMPT_NAME = re.compile(
    r"\.ssh|\.gnupg|lost\+found|a?quota\.(user|group)|[bw]tmp|lastlog|faillog"
    r"|systemd-private-.*|snap-private-tmp|\.(X11|ICE|XIM|font)-unix|\.X\d+-lock"
)
_REGULAR_USER_UIDS = range(1000, 65534)
_SHARED_DIRECTORIES = _parse_paths("/tmp /var/tmp")


def list_home_directories() -> set[Path]:
    """Return the homes of login users. A service account's home is often just a cache or spool."""
    homes = {Path("/root"), Path(os.path.expanduser("~"))}
    homes.update(Path(user.pw_dir) for user in pwd.getpwall() if user.pw_uid in _REGULAR_USER_UIDS)
    with suppress(OSError):
        homes.update(Path("/home").iterdir())
    return {home for home in homes if home.is_absolute() and home not in _SHARED_DIRECTORIES}
