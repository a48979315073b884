"""Finds services, containers and listeners, and matches them with the `[[service]]` tables."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError, format_error
from autoops.host import attribution, containers, network, paths, processes, services
from autoops.host.containers import local
from autoops.host.containers.connection import open_engine
from autoops.host.containers.ports import PublishingContainer, is_port_proxy
from autoops.host.containers.selection import ContainerSelector
from autoops.host.network import ListeningSocket
from autoops.host.services import ServiceState
from autoops.skills.coverage.system_names import is_system_name
from autoops.skills.discovery.containers import discover_workloads
from autoops.skills.discovery.servers import DiscoveredServer, discover_servers
from autoops.state.drill_lease import CANARY_PREFIX
from autoops.tools.services.backends.factory import open_backend

_DHCP_CLIENT_PORTS = (68, 546)


@dataclass
class Component:
    """One row: a service, a container or Compose project, or a process that only listens."""

    name: str
    kind: str
    service: ServiceConfig | None = None
    """None if the component is not configured."""
    new_keys: dict[str, str] = field(default_factory=dict)
    """The keys that identify an unconfigured container in a new `[[service]]`."""
    servers: list[DiscoveredServer] = field(default_factory=list)
    containers: list[PublishingContainer] = field(default_factory=list)
    listeners: dict[ListeningSocket, int | None] = field(default_factory=dict)
    """Each socket, with a process that holds it if one is visible."""
    state: ServiceState | None = None
    """The state of a configured system service."""
    error: str = ""
    """Why the component cannot be examined."""

    @property
    def protection_reason(self) -> str:
        names = [name for server in self.servers for name in server.service.names]
        names += self.state.names if self.state else ()
        return services.get_protection_reason(names) if names else ""

    @property
    def is_supervisor(self) -> bool:
        return any(server.is_supervisor for server in self.servers)

    @property
    def is_job(self) -> bool:
        return bool(self.state and self.state.is_job and not self.servers)

    @property
    def has_healthchecks(self) -> bool:
        return bool(self.containers) and all("health" in item.status for item in self.containers)

    @property
    def published_ports(self) -> set[tuple[int, str]]:
        mappings = (mapping for container in self.containers for mapping in container.ports or ())
        return {(mapping.public_port, mapping.type) for mapping in mappings if mapping.public_port}

    def format_ports(self) -> tuple[str, ...]:
        ports = self.published_ports | {(item.port, item.protocol) for item in self.listeners}
        return tuple(f"{port}/{protocol}" for port, protocol in sorted(ports))


class Inventory:
    """Reads the machine. It connects to no server, except a container engine that is running."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.errors: list[str] = []
        self.omitted: set[str] = set()
        self.components = [
            Component(service.name, "container" if service.is_containerized else "service", service)
            for service in ctx.config.services
            if not service.name.startswith(CANARY_PREFIX)
        ]
        if not paths.is_admin():
            self.errors.append("the processes of other users: run as an administrator")
        for add_components in (self._add_servers, self._add_containers, self._add_listeners):
            try:
                add_components()
            except (HostError, OSError) as error:
                self.errors.append(format_error(error))

    def _add_servers(self) -> None:
        configured = [c for c in self.components if c.service and c.service.is_system_service]
        for component in configured:
            try:
                with closing(services.ServiceManager()) as manager:
                    component.state = manager.get_state(component.name)
            except HostError as error:
                component.error = str(error)
        for server in discover_servers():
            owner = _find_by_name(configured, server.service.names) or _find_by_name(
                configured, server.service.parent_unit_names
            )
            if owner:
                owner.servers.append(server)
            elif is_system_name(server.name):
                self.omitted.add(server.name)
            else:
                self.components.append(Component(server.name, "service", servers=[server]))

    def _add_containers(self) -> None:
        config = self._ctx.config
        configured = {c.name: c for c in self.components if c.kind == "container"}
        if not (configured or containers.may_have_engine(config.containers)):
            return
        try:
            address = containers.find_engine_address(config.containers) or ""
            is_dormant = local.is_podman_idle(address) or local.is_docker_unit_stopped(address)
            workloads = [] if is_dormant else discover_workloads(open_engine(config.containers))
        except HostError as error:
            for component in configured.values():
                component.error = str(error)
            raise
        selector = ContainerSelector(config)
        for workload in workloads:
            unlisted = []
            for container in workload.containers:
                if (owner := selector.find_owner(container)) and owner in configured:
                    configured[owner].containers.append(container)
                elif not selector.is_ignored(container):
                    unlisted.append(container)
            if unlisted:
                keys = workload.build_service_keys([c.name for c in self.components])
                self.components.append(
                    Component(keys["name"], "container", None, keys, containers=unlisted)
                )

    def _add_listeners(self) -> None:
        ephemeral_ports = network.get_ephemeral_ports()
        sockets = [
            item
            for item in network.list_listeners()
            if item.protocol == "tcp"
            or not (item.port in ephemeral_ports or item.port in _DHCP_CLIENT_PORTS)
        ]
        unmanaged: dict[object, Component] = {}
        for socket, pids in sorted(network.find_owner_pids(sockets).items(), key=_get_port):
            # The service manager retains a copy of each socket that it opens.
            pid = min(pids, key=lambda pid: pid == 1, default=None)
            process = processes.get_summary(pid) if pid else None
            program = process.name if process else ""
            unit = (attribution.get_unit(pid) if pid else None) or ""
            if component := self._find_owner(socket, pid, program, unit):
                component.listeners[socket] = pid
            elif self._is_system_listener(socket, program, unit):
                self.omitted.add(f"port {socket.port}/{socket.protocol}")
            else:
                label = f"port {socket.port}/{socket.protocol}"
                name = f"{label} ({program})" if program else label
                key = pid if pid and pid != 1 else label
                unmanaged.setdefault(key, Component(name, "listener")).listeners[socket] = pid
        self.components += unmanaged.values()

    def _is_system_listener(self, socket: ListeningSocket, program: str, unit: str) -> bool:
        is_dashboard = (socket.protocol, socket.port) == ("tcp", self._ctx.config.web.port)
        name = unit.removesuffix(".service")
        # These units also contain the processes that a user or autoops starts.
        is_shared_unit = name.startswith(("user@", "autoops", "containerd", "atd"))
        is_system_unit = is_system_name(name) and not is_shared_unit
        return is_dashboard or is_system_unit or is_system_name(program)

    def _find_owner(
        self, socket: ListeningSocket, pid: int | None, program: str, unit: str
    ) -> Component | None:
        # A `command` comes first: without a scope of its own, it is also inside another unit.
        for component in sorted(self.components, key=lambda component: bool(component.servers)):
            is_published = (socket.port, socket.protocol) in component.published_ports
            if is_published and (not pid or is_port_proxy(program)):
                return component
            if pid and self._owns_process(component, pid, program, unit):
                return component
        return None

    def _owns_process(self, component: Component, pid: int, program: str, unit: str) -> bool:
        if component.service and component.service.command:
            with suppress(HostError), open_backend(self._ctx, component.service) as backend:
                return backend.owns_process(pid)
            return False
        if component.is_supervisor and program not in ("sshd", "dropbear", "dockerd"):
            return False
        return (
            any(pid in server.service.pids for server in component.servers)
            or any(local.is_container_process(pid, item.id) for item in component.containers)
            or bool(component.state and unit in component.state.names)
        )


def _find_by_name(components: list[Component], names: Iterable[str]) -> Component | None:
    matches = (c for name in names for c in components if services.is_same_service(c.name, name))
    return next(matches, None)


def _get_port(item: tuple[ListeningSocket, list[int]]) -> tuple[int, str, bool]:
    return item[0].port, item[0].protocol, ":" in item[0].address
