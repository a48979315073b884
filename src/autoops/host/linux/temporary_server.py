"""The directory and network isolation of a temporary server."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from autoops.errors import HostError
from autoops.host.linux import commands, supervised
from autoops.host.types.accounts import Account

assert sys.platform == "linux"

_ACCOUNT_NAME = "nobody"
"""Never the live server's account, which could log in to that server and modify its files."""
_MAX_PARENT_LENGTH = 30  # the path of a socket is limited to 107 bytes
# `read` returns when the parent dies. The delay lets the supervised processes end first.
_REAPER_SCRIPT = 'read -r _; sleep 2; rm -rf -- "$0"'


@contextmanager
def create_directory(prefix: str) -> Iterator[tuple[Path, Account | None]]:
    account = supervised.find_account(_ACCOUNT_NAME)
    if not account and os.geteuid() == 0:
        raise HostError(f"there is no account {_ACCOUNT_NAME} to run a temporary server")
    directory = Path(tempfile.mkdtemp(prefix=prefix, dir=_select_parent()))
    reaper = commands.ProcessGroup(
        ["/bin/sh", "-c", _REAPER_SCRIPT, directory],
        env=commands.build_base_environment(),
        may_daemonize=True,  # so that it outlives a kill of autoops's whole unit
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
    )
    with reaper.leader:
        try:
            (server_directory := directory / "server").mkdir(0o700)
            if account:
                os.chown(server_directory, account.uid, account.gid)
                directory.chmod(0o711)
            yield server_directory, account
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            if not directory.exists():
                reaper.kill()


def remove_directories(prefix: str) -> None:
    for path in _select_parent().glob(f"{prefix}*"):
        with suppress(OSError):
            if path.lstat().st_uid == os.geteuid():
                shutil.rmtree(path)


def isolate_thread() -> None:
    with suppress(OSError):  # needs CAP_SYS_ADMIN
        os.unshare(os.CLONE_NEWNET)


def _select_parent() -> Path:
    """Return `TMPDIR` if the server can use it, or else /var/tmp, which is not in memory."""
    path = Path(os.environ.get("TMPDIR", ""))
    with suppress(OSError):
        is_reachable = all(p.stat().st_mode & stat.S_IXOTH for p in (path, *path.parents))
        if path.is_absolute() and len(str(path)) <= _MAX_PARENT_LENGTH and is_reachable:
            return path
    return Path("/var/tmp")
