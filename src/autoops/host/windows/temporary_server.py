"""Windows cannot run a temporary server: it would need a TCP port and an unprivileged account."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path

from autoops.errors import HostError
from autoops.host.types.accounts import Account

assert sys.platform == "win32"


def create_directory(prefix: str) -> AbstractContextManager[tuple[Path, Account | None]]:
    del prefix
    raise HostError("a temporary database server is not supported on Windows")


def remove_directories(prefix: str) -> None:
    del prefix


def isolate_thread() -> None:
    pass
