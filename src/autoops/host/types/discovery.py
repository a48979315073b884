"""The data that discovery reports about a running service."""

from pathlib import Path

from autoops.model import FrozenStruct

type Endpoint = int | str
"""A TCP port on this machine, or the path of a Unix socket."""


class RunningService(FrozenStruct, frozen=True):
    name: str
    names: tuple[str, ...]
    """Every name that the service manager has for the service."""
    pids: tuple[int, ...]
    is_persistent: bool = True
    """The service starts at boot, or an administrator wrote its unit."""
    parent_unit_names: tuple[str, ...] = ()
    """The units that the service is a part of, such as `postgresql.service`."""
    required_names: tuple[str, ...] = ()
    """Hard dependencies: the service manager does not run the service without them."""
    ordered_after_names: tuple[str, ...] = ()
    """Weak dependencies: the service manager only starts them before or with the service."""


class Upstream(FrozenStruct, frozen=True):
    endpoint: Endpoint | None
    """None if the upstream is on another machine."""
    is_http: bool


class ServerConfig(FrozenStruct, frozen=True):
    paths: tuple[Path, ...] = ()
    upstreams: tuple[Upstream, ...] = ()
    """The servers that a reverse proxy forwards requests to."""
    proxy_ports: tuple[int, ...] = ()
    """The listening ports that forward requests, if the configuration shows them."""
