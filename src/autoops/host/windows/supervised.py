"""Windows has no switch of account without a password, so every child runs as the current user."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autoops.host.types.accounts import Account

assert sys.platform == "win32"


def find_account(name: str) -> Account | None:
    del name
    return None


def build_supervised_command(command: Sequence[str], input_file: Path | None) -> list[str]:
    assert not input_file  # only a temporary server's client reads a file, and Windows has none
    return list(command)


def build_process_options(account: Account | None) -> dict[str, Any]:
    del account
    return {}
