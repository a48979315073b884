"""Finds the API of Docker or Podman. `client` has the client, and `model` the types."""

import os
import sys
from urllib.parse import unquote, urlsplit

from autoops.config.containers import ContainersConfig, normalize_engine_address
from autoops.errors import HostError

_SOCKET_NAMES = ("docker.sock", "podman/podman.sock")


def find_engine_address(config: ContainersConfig) -> str | None:
    """Return the configured address, `DOCKER_HOST`, or the first usual socket that exists.

    Nothing is connected to, so a socket-activated engine is not started.
    """
    try:
        if config.socket is not None:
            return normalize_engine_address("socket", config.socket)
        if address := os.environ.get("DOCKER_HOST"):
            return normalize_engine_address("DOCKER_HOST", address)
    except ValueError as error:
        raise HostError(str(error)) from None
    return next((f"unix://{path}" for path in list_usual_sockets() if os.path.exists(path)), None)


def may_have_engine(config: ContainersConfig) -> bool:
    """Return whether there is an address to try: any but that of a socket that does not exist."""
    try:
        url = urlsplit(find_engine_address(config) or "unix:")
    except HostError:
        return True
    return url.scheme != "unix" or os.path.exists(unquote(url.path))


def list_usual_sockets() -> list[str]:
    """Return the paths of the system's engine sockets, then those of the user's rootless ones."""
    if sys.platform == "win32":
        return []
    directories = ("/run", os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")
    return [f"{directory}/{name}" for directory in directories for name in _SOCKET_NAMES]
