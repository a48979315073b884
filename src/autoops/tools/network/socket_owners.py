"""Finds the process that owns a listening socket, and whether it is a configured service."""

import os
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import PurePath

from autoops.context import Context
from autoops.host import network, processes
from autoops.host.network import ListeningSocket
from autoops.model import FrozenStruct
lazy from autoops.host import attribution
lazy from autoops.host.containers import ports
lazy from autoops.host.containers.selection import ContainerSelector
lazy from autoops.tools.services.lookup import find_service_by_pid


class SocketOwner(FrozenStruct, frozen=True):
    process: processes.ProcessSummary | None
    user: str
    is_expected: bool
    """The process is a configured service or the dashboard."""
    program_checksum: str
    """A checksum of the user, protocol and command line. Empty if the port cannot be dynamic."""
    unit: str | None = None
    is_socket_activated: bool = False
    container_name: str = ""
    """The container that publishes the port, if `process` is the engine's proxy."""


def find_owners(
    ctx: Context, sockets: Sequence[ListeningSocket]
) -> dict[ListeningSocket, SocketOwner]:
    ephemeral_ports = network.get_ephemeral_ports()
    get_summary, get_command_line = cache(processes.get_summary), cache(processes.get_command_line)
    is_configured = cache(lambda pid: bool(ctx.config.services and find_service_by_pid(ctx, pid)))
    map_published_ports = cache(lambda: ports.map_published_ports(ctx.config.containers))
    owners = {}
    for socket, pids in network.find_owner_pids(sockets).items():
        pid = _select_primary_pid(pids)
        process, arguments = (get_summary(pid), get_command_line(pid)) if pid else (None, [])
        user = process.user if process else network.get_socket_user(socket)
        program_checksum = (
            _compute_program_checksum(socket, arguments)
            if _may_be_dynamic_port(socket, ephemeral_ports)
            else ""
        )
        unit = attribution.get_unit(pid) if pid else None
        container = None
        if process and ports.is_port_proxy(process.name):
            container = map_published_ports().get((socket.port, socket.protocol))
        is_expected = (
            _is_dashboard(ctx, socket, arguments)
            or _is_unit_configured(ctx, unit)
            or bool(container and ContainerSelector(ctx.config).find_owner(container))
            or any(map(is_configured, pids))
        )
        owners[socket] = SocketOwner(
            process,
            user,
            is_expected,
            program_checksum,
            unit,
            1 in pids and pid != 1,
            container.name if container else "",
        )
    return owners


def find_program_checksums(sockets: Sequence[ListeningSocket]) -> dict[ListeningSocket, str]:
    """Return only the program checksums of dynamic ports, without querying the service manager."""
    ephemeral_ports = network.get_ephemeral_ports()
    dynamic_sockets = [
        socket for socket in sockets if _may_be_dynamic_port(socket, ephemeral_ports)
    ]
    pids_by_socket = network.find_owner_pids(dynamic_sockets) if dynamic_sockets else {}
    return {
        socket: _compute_program_checksum(socket, processes.get_command_line(pid))
        for socket, pids in pids_by_socket.items()
        if (pid := _select_primary_pid(pids))
    }


def _select_primary_pid(pids: Sequence[int]) -> int | None:
    """Prefer any pid to 1: the service manager keeps a copy of each socket that it opens."""
    return min(pids, key=lambda pid: pid == 1, default=None)


def _may_be_dynamic_port(socket: ListeningSocket, ephemeral_ports: range) -> bool:
    """Include UDP ports below 1024, from which RPC daemons select theirs at random."""
    return socket.port in ephemeral_ports or (socket.protocol == "udp" and socket.port < 1024)


def _is_unit_configured(ctx: Context, unit: str | None) -> bool:
    """Compare names only, which works while systemd re-executes. A template matches instances."""
    name = (unit or "").removesuffix(".service")
    configured_names = {
        s.name.removesuffix(".service") for s in ctx.config.services if s.is_system_service
    }
    return name in configured_names or name.partition("@")[0] in configured_names


def _is_dashboard(ctx: Context, socket: ListeningSocket, arguments: Sequence[str]) -> bool:
    """Match the dashboard's configured port, or its command line in case it was given `--port`."""
    if (socket.protocol, socket.port) == ("tcp", ctx.config.web.port):
        return True
    return "web" in arguments and any(
        PurePath(argument).stem == "autoops" for argument in arguments[:5]
    )


def _compute_program_checksum(socket: ListeningSocket, arguments: Sequence[str]) -> str:
    text = " ".join((network.get_socket_user(socket), socket.protocol, *arguments))
    return f"{zlib.crc32(os.fsencode(text)):08x}" if arguments else ""
