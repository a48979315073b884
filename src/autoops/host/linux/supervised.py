"""Child processes that end with their parent, even if the parent is killed with SIGKILL."""

import os
import pwd
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from autoops.host.types.accounts import Account

assert sys.platform == "linux"

# The parent holds the only write end of stdin, so `read` returns when the parent closes it or dies.
# A background job ignores SIGQUIT. PostgreSQL releases its shared memory on that signal.
_SUPERVISOR_SCRIPT = """
ulimit -c 0
exec 3<&0
(read -r _ <&3; kill -QUIT 0; sleep 1; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" <"$0" 3<&-
"""


def find_account(name: str) -> Account | None:
    """Return the account `name`, or None if it does not exist or this process is not root."""
    with suppress(KeyError):
        entry = pwd.getpwnam(name)
        if os.geteuid() == 0:
            return Account(name, entry.pw_uid, entry.pw_gid, entry.pw_dir)
    return None


def build_supervised_command(command: Sequence[str], input_file: Path | None) -> list[str]:
    """Wrap `command`, which must start in its own session with a pipe as stdin."""
    return ["/bin/sh", "-c", _SUPERVISOR_SCRIPT, str(input_file or os.devnull), *command]


def build_process_options(account: Account | None) -> dict[str, Any]:
    """Return the `Popen` options that start a process as `account`, or as the current user."""
    if not account:
        return {}
    return {"user": account.uid, "group": account.gid, "extra_groups": [], "cwd": "/"}
