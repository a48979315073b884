"""Reads an engine's own record of whether a client stopped a container's last run.

The record outlasts events and reboots. Each function returns None if it cannot be read.
"""

from pathlib import Path

import msgspec

from autoops.host.containers.client import ContainerEngine
from autoops.host.containers.model import ApiObject, ContainerDetails, ContainerRunState

_PODMAN_FLAG_VERSION = (5, 0)


class _DockerStateFile(ApiObject, frozen=True):
    has_been_manually_stopped: bool
    state: ContainerRunState


class _PodmanState(ApiObject, frozen=True):
    stopped_by_user: bool = False


class _PodmanDetails(ApiObject, frozen=True):
    state: _PodmanState = _PodmanState()


def read_docker_flag(details: ContainerDetails) -> bool | None:
    """Return whether a client sent any signal. The API omits this flag."""
    directory = Path(details.hostname_path).parent
    if directory.name != details.id:
        return None
    try:
        data = (directory / "config.v2.json").read_bytes()
        saved = msgspec.json.decode(data, type=_DockerStateFile)
    except OSError, ValueError:
        return None
    is_same_run = saved.state.started_at == details.state.started_at
    return saved.has_been_manually_stopped if is_same_run else None


def read_podman_flag(engine: ContainerEngine, details: ContainerDetails) -> bool | None:
    """Return whether a client stopped or killed the container."""
    if engine.podman_version < _PODMAN_FLAG_VERSION:
        return None
    path = f"/libpod/containers/{details.id}/json"
    return engine.get_json(path, _PodmanDetails).state.stopped_by_user
