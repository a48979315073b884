"""A file that reserves space in a local restic repository.

restic must write a lock and a new index to delete anything, so it cannot prune a full disk.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_FILE = ".autoops-reserve"
_MIN_BYTES, _CHUNK_BYTES = 256 * 1024, 64 * 1024


def allocate_reserve(repository: Path) -> None:
    """Grow the reserve to cover the index, using at most half of the free space."""
    with suppress(OSError):  # a backup works without it
        index_bytes = sum(path.stat().st_size for path in (repository / "index").iterdir())
        path = repository / RESERVE_FILE
        size = path.lstat().st_size if os.path.lexists(path) else 0
        required_bytes = min(
            _MIN_BYTES + 2 * index_bytes, (shutil.disk_usage(repository).free + size) // 2
        )
        if size < required_bytes:
            path.unlink(missing_ok=True)  # so that "x" follows no link that another user created
            with open(path, "xb") as file:  # random, so that no filesystem compresses it
                file.writelines(
                    os.urandom(_CHUNK_BYTES) for _ in range(0, required_bytes, _CHUNK_BYTES)
                )


def release_reserve(repository: Path) -> None:
    with suppress(OSError):
        (repository / RESERVE_FILE).unlink()
