"""The file that a `command` service writes to."""

import os
from contextlib import suppress
from pathlib import Path

from autoops.home import Home
from autoops.host import atomic_write

MAX_BYTES = 10_000_000
RETAINED_BYTES = 1_000_000
_TAIL_BYTES = 16_000


def get_path(home: Home, name: str) -> Path:
    return home.logs_dir / "services" / f"{name}.log"


def get_rotated_path(path: Path) -> Path:
    return path.with_name(path.name + ".1")


def get_size(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def rotate_if_oversized(path: Path) -> None:
    """Truncate `path` if it exceeds `MAX_BYTES`, and save its tail in the rotated file.

    The service appends directly to `path`, so it needs no helper and never waits for autoops.
    """
    if get_size(path) <= MAX_BYTES:
        return
    with suppress(OSError), path.open("r+b") as file:
        file.seek(-RETAINED_BYTES, os.SEEK_END)
        tail_data = file.read(2 * RETAINED_BYTES)
        file.truncate(0)
        atomic_write.write(get_rotated_path(path), tail_data)


def read_tail(path: Path, start_offset: int) -> list[str]:
    """Return the last lines of `path` after `start_offset`."""
    try:
        with path.open("rb") as file:
            end_offset = file.seek(0, os.SEEK_END)
            file.seek(
                max(end_offset - _TAIL_BYTES, start_offset if start_offset <= end_offset else 0)
            )
            return file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return []
