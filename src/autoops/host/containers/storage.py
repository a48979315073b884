"""Where an engine stores its data, and how much."""

import os

from msgspec import field

from autoops.host.containers.client import ContainerEngine
from autoops.host.containers.model import ApiObject, ContainerDetails, ContainerSummary

READABLE_LOG_DRIVERS = ("json-file", "local", "journald", "k8s-file")
_UNREPORTED_LOG_FILES = ("local-logs/container.log", "container-cached.log")
"""Docker's `local` driver, and its cache for the drivers that cannot be read."""


class _EngineInfo(ApiObject, frozen=True):
    docker_root_dir: str = ""


class ImageUsage(ApiObject, frozen=True):
    size: int = 0
    shared_size: int = 0
    """The part of `size` that other images share; -1 if unknown."""
    container_count: int = field(default=0, name="Containers")


class ContainerUsage(ContainerSummary, frozen=True):
    size_rw: int = 0


class VolumeSize(ApiObject, frozen=True):
    size: int = 0
    """-1 if unknown."""


class VolumeUsage(ApiObject, frozen=True):
    name: str = ""
    usage_data: VolumeSize | None = None


class BuildCacheUsage(ApiObject, frozen=True):
    size: int = 0
    is_shared: bool = field(default=False, name="Shared")
    """An image has the same layer."""


class EngineDiskUsage(ApiObject, frozen=True):
    """The response of `/system/df`. Sizes are in bytes."""

    layers_size: int = 0
    """0 in Podman."""
    images: tuple[ImageUsage, ...] | None = None
    containers: tuple[ContainerUsage, ...] | None = None
    volumes: tuple[VolumeUsage, ...] | None = None
    build_cache: tuple[BuildCacheUsage, ...] | None = None


def get_data_directory(engine: ContainerEngine) -> str:
    """Return the engine's data directory, or "" if this machine has no such directory."""
    directory = engine.get_json("/info", _EngineInfo).docker_root_dir
    return directory if engine.address.startswith("unix:") and os.path.isdir(directory) else ""


def find_log_file(container: ContainerDetails, data_directory: str) -> str:
    """Return the current log file of `container`, or "" if this user can see none."""
    directory = f"{data_directory}/containers/{container.id}"
    paths = (container.log_path, *(f"{directory}/{name}" for name in _UNREPORTED_LOG_FILES))
    return next(filter(os.path.isfile, paths), "") if data_directory else ""
