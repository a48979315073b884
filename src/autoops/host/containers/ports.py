"""Finds the container behind a port that an engine's helper process listens on."""

from msgspec import field

from autoops.config.containers import ContainersConfig
from autoops.errors import HostError
from autoops.host.containers.model import ApiObject, ContainerSummary
lazy from autoops.host.containers.connection import open_engine

_PROXY_PROGRAMS = ("docker-proxy", "dockerd", "rootlesskit", "conmon", "rootlessport", "pasta")
_TIMEOUT_S = 1.0


class PortMapping(ApiObject, frozen=True):
    public_port: int = 0
    type: str = "tcp"


class ContainerMount(ApiObject, frozen=True):
    source: str = ""
    is_writable: bool = field(default=False, name="RW")


class PublishingContainer(ContainerSummary, frozen=True):
    ports: tuple[PortMapping, ...] | None = None
    mounts: tuple[ContainerMount, ...] | None = None


def is_port_proxy(program: str) -> bool:
    return program.startswith(_PROXY_PROGRAMS)


def map_published_ports(config: ContainersConfig) -> dict[tuple[int, str], ContainerSummary]:
    """Return the running containers by port and protocol, or none if the engine fails."""
    try:
        engine = open_engine(config, _TIMEOUT_S)
        containers = engine.get_json("/containers/json", list[PublishingContainer])
    except HostError:
        return {}
    return {
        (mapping.public_port, mapping.type): container
        for container in containers
        for mapping in container.ports or ()
    }
