"""Opens a client of the configured engine."""

from autoops.config.containers import ContainersConfig
from autoops.host.containers import find_engine_address, list_usual_sockets, local
from autoops.host.containers.client import ContainerEngine, EngineUnavailableError


class EngineDormantError(EngineUnavailableError):
    """The engine is not running, and nothing has failed. A connection might start it."""


def open_engine(config: ContainersConfig, timeout_s: float = 5.0) -> ContainerEngine:
    """Raise `HostError` if there is no engine, or if a request would start a stopped Docker."""
    if not (address := find_engine_address(config)):
        searched = ", ".join(list_usual_sockets()) or "DOCKER_HOST"
        raise EngineUnavailableError(f"no container engine was found at {searched}")
    if local.is_docker_unit_stopped(address):
        raise EngineDormantError("the container engine is not running: docker.service is stopped")
    return ContainerEngine(address, timeout_s)
