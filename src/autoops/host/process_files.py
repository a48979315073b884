"""Finds the files in which a running program keeps its data."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def get_working_directory(pid: int) -> Path | None:
    with suppress(psutil.Error, OSError):
        return Path(directory) if (directory := psutil.Process(pid).cwd()) else None
    return None


def list_open_files(pids: Iterable[int]) -> set[Path]:
    paths: set[Path] = set()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            paths.update(Path(file.path) for file in psutil.Process(pid).open_files())
    return paths
