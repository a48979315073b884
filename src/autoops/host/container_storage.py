"""Recognizes a container engine's files on disk, also while the engine is not running."""

import os
from pathlib import Path

_DATA_DIRECTORY_MARKERS = (
    "volumes/metadata.db",  # Docker
    "userns.lock",  # Podman
    "io.containerd.metadata.v1.bolt",
)


def is_engine_data_directory(directory: str | Path) -> bool:
    """Return whether an engine stores its images, containers and volumes in `directory`."""
    return any(os.access(f"{directory}/{marker}", os.F_OK) for marker in _DATA_DIRECTORY_MARKERS)


def find_engine_data_directory(real_path: Path) -> Path | None:
    """Return the engine's data directory that is or contains `real_path`."""
    return next(filter(is_engine_data_directory, (real_path, *real_path.parents)), None)
