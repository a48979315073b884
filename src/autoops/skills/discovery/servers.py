"""Lists the running services with their programs, sockets and configuration, without connecting."""

from collections.abc import Collection, Mapping

from autoops.host import discovery, network, processes, services
from autoops.host.discovery import Endpoint, RunningService, ServerConfig
from autoops.host.network import ListeningSocket
from autoops.model import FrozenStruct

_SUPERVISORS = {
    *("atd", "containerd", "cron", "crond", "dockerd", "inetd", "k3s-server", "kubelet"),
    *("libvirtd", "podman", "sshd", "supervisord", "xinetd"),
}
_SSH_PROGRAMS = {"sshd", "dropbear"}


class DiscoveredServer(FrozenStruct, frozen=True):
    service: RunningService
    programs: dict[ListeningSocket, str]
    """Each TCP listener, with the name of the program that holds it."""
    socket_paths: frozenset[str]
    config: ServerConfig
    is_supervisor: bool
    """The service runs other programs, whose sockets do not indicate its own health."""

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def endpoints(self) -> set[Endpoint]:
        return {*(listener.port for listener in self.programs), *self.socket_paths}

    @property
    def is_protected(self) -> bool:
        return bool(services.get_protection_reason(self.service.names))


def discover_servers() -> list[DiscoveredServer]:
    """Return the services that are worth watching, sorted by name."""
    listener_pids = get_tcp_listener_pids()
    servers = (_inspect_service(service, listener_pids) for service in discovery.list_services())
    return sorted(filter(None, servers), key=lambda server: server.name)


def get_tcp_listener_pids() -> dict[ListeningSocket, list[int]]:
    return network.find_owner_pids(
        [listener for listener in network.list_listeners() if listener.protocol == "tcp"]
    )


def _inspect_service(
    service: RunningService, listener_pids: Mapping[ListeningSocket, Collection[int]]
) -> DiscoveredServer | None:
    names = {pid: _get_program_name(pid) for pid in service.pids}
    programs = {
        listener: names[pid]
        for listener, pids in listener_pids.items()
        for pid in pids
        if pid in names
    }
    if services.get_protection_reason(service.names):
        is_relevant = bool(_SSH_PROGRAMS.intersection(names.values()))
    else:
        is_relevant = service.is_persistent or bool(programs)
    if not is_relevant:
        return None
    if _SUPERVISORS.intersection(names.values()):
        return DiscoveredServer(service, {}, frozenset(), ServerConfig(), is_supervisor=True)
    command_lines: dict[str, str] = {}
    for pid, name in names.items():
        command_lines[name] = " ".join(
            (command_lines.get(name, ""), *processes.get_command_line(pid))
        )
    socket_paths = frozenset(discovery.list_unix_listeners(service.pids))
    config = discovery.read_server_config(command_lines)
    return DiscoveredServer(service, programs, socket_paths, config, is_supervisor=False)


def _get_program_name(pid: int) -> str:
    process = processes.get_summary(pid)
    return process.name.casefold().removesuffix(".exe") if process else ""
