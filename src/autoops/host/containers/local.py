"""What the host knows about a local engine and its containers, beyond the engine's API."""

import os
import re
import sys
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from autoops.errors import HostError
from autoops.host.services import ServiceManager, ServicePhase

if sys.platform == "linux":
    from autoops.host.linux import process_tree

_CONTAINER_ID = re.compile(rb"[0-9a-f]{64}")
_INACTIVE_PHASES = (
    ServicePhase.IDLE,
    ServicePhase.STOPPING,
    ServicePhase.STOPPED,
    ServicePhase.MASKED,
)


def is_docker_unit_stopped(address: str) -> bool:
    """Return whether `address` is Docker's system socket, and its unit was stopped or not started.

    While `docker.socket` is active, a connection would start the unit.
    """
    if _get_socket_path(address) != "/run/docker.sock":
        return False
    with suppress(HostError), closing(ServiceManager()) as manager:
        return manager.get_state("docker.service").phase in _INACTIVE_PHASES
    return False


def is_podman_idle(address: str) -> bool:
    """Return whether `address` is a usual Podman socket, and no container's monitor process runs.

    Podman has no daemon: a connection starts its API service.
    """
    if not _get_socket_path(address).endswith("/podman/podman.sock"):
        return False
    pids = filter(str.isdigit, os.listdir("/proc"))
    return not any(_read_process_file(int(pid), "comm") == b"conmon\n" for pid in pids)


def is_container_process(pid: int, container_id: str) -> bool:
    """Return whether `pid` runs in the container. A remote engine's pids mean nothing here."""
    return container_id.encode() in _read_identifying_text(pid)


def may_be_container_process(pid: int) -> bool:
    """Return whether `pid` has a cgroup or a hostname file that is named after a container id."""
    return _CONTAINER_ID.search(_read_identifying_text(pid)) is not None


def list_container_pids(main_pid: int) -> list[int]:
    if sys.platform == "linux":
        return process_tree.list_descendants(main_pid)
    return []


def _get_socket_path(address: str) -> str:
    url = urlsplit(address)
    return os.path.realpath(unquote(url.path)) if url.scheme == "unix" else ""


def _read_identifying_text(pid: int) -> bytes:
    # Podman can run a container without a cgroup of its own.
    mounts = _read_process_file(pid, "mountinfo").splitlines()
    hostname_mounts = (mount for mount in mounts if b" /etc/hostname " in mount)
    return b" ".join((_read_process_file(pid, "cgroup"), *hostname_mounts))


def _read_process_file(pid: int, name: str) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""
