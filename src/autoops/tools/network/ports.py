"""Compares listening ports with the accepted set. The first run accepts all open ports."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from autoops.base.report_builder import ReportBuilder
from autoops.context import Context
from autoops.host import network
from autoops.host.network import ListeningSocket
from autoops.model import Finding, Status
from autoops.tools.network.grace_periods import GracePeriodTracker, is_loopback
from autoops.tools.network.socket_owners import SocketOwner, find_owners, find_program_checksums
from autoops.units import format_count

MAX_FINDING_COUNT = 10
_ACCEPTED_KEY = "network:ports"
_DHCP_CLIENT_PORTS = (68, 546)  # opened briefly at each DHCP renewal
_STABLE_DURATION_S = 5.0  # a restart of the listener does not open a second incident
_PORT_PATTERN = re.compile(r"(?:port\s*)?:?([0-9]{1,5})(?:\s*/\s*(tcp|udp))?")

AcceptedPorts = dict[str, str]
"""By port (`8080/tcp`): the program checksum if the number may be dynamic, or else ""."""


class PortMonitor:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._accepted: AcceptedPorts | None = None
        self._owners: dict[ListeningSocket, SocketOwner] = {}
        self._grace_periods = GracePeriodTracker(ctx)

    def run_check(self, builder: ReportBuilder) -> None:
        listeners = _list_listeners()
        builder.summary_parts.append(format_count(len(listeners), "listening port"))
        builder.details["ports"] = list(listeners)
        if self._accepted is None or not listeners.keys() <= self._accepted.keys():
            # Read the ports again, because another process may have accepted some.
            self._accepted = _load_or_create_baseline(self._ctx, listeners)
        new_listeners = {
            port: socket for port, socket in listeners.items() if port not in self._accepted
        }
        self._resolve_owners(list(new_listeners.values()))
        unexpected_listeners = {
            port: (socket, owner)
            for port, socket in new_listeners.items()
            if (owner := self._owners.get(socket))
            and not owner.is_expected
            and not self._transfer_acceptance(port, owner, listeners)
        }
        self._accept_activation_sockets(new_listeners)
        sockets_in_grace_period = self._grace_periods.select_in_grace_period(
            [s for s, _ in unexpected_listeners.values()], builder.now
        )
        ports = [
            port
            for port in unexpected_listeners
            if new_listeners[port] not in sockets_in_grace_period
        ]
        builder.pending += (
            f"port {port}" for port in unexpected_listeners if port not in ports[:MAX_FINDING_COUNT]
        )
        builder.findings += (
            _build_finding(port, *unexpected_listeners[port]) for port in ports[:MAX_FINDING_COUNT]
        )
        if overflow_ports := ports[MAX_FINDING_COUNT:]:
            builder.findings.append(_build_overflow_finding(overflow_ports))

    def _resolve_owners(self, sockets: Sequence[ListeningSocket]) -> None:
        """Find the owners of `sockets`. Scan the processes only for sockets not seen before."""
        self._owners = {
            socket: self._owners[socket] for socket in sockets if socket in self._owners
        }
        if unresolved_sockets := [socket for socket in sockets if socket not in self._owners]:
            owners = find_owners(self._ctx, unresolved_sockets)
            # A daemon that forks during the scan appears to belong to no service, so scan again.
            if unexpected := [socket for socket, owner in owners.items() if not owner.is_expected]:
                owners |= find_owners(self._ctx, unexpected)
            open_sockets = set(network.list_listeners())
            self._owners |= {s: owner for s, owner in owners.items() if s in open_sockets}

    def _accept_activation_sockets(self, new_listeners: Mapping[str, ListeningSocket]) -> None:
        """Accept socket-activated services' ports, which only systemd holds during a restart."""
        owners = {port: self._owners.get(socket) for port, socket in new_listeners.items()}
        if added := {
            p: "" for p, o in owners.items() if o and o.is_expected and o.is_socket_activated
        }:
            _store_accepted(self._ctx, added)

    def _transfer_acceptance(
        self, port: str, owner: SocketOwner, listeners: Mapping[str, ListeningSocket]
    ) -> bool:
        """Move a program's acceptance to `port` if it gets a new dynamic port at each start."""
        if (
            not owner.program_checksum
            or owner.program_checksum not in (self._accepted or {}).values()
        ):
            return False

        def transfer_port() -> AcceptedPorts:
            accepted = _load_accepted(self._ctx) or {}
            for old_port, program in accepted.items():
                if program == owner.program_checksum and old_port not in listeners:
                    accepted[port] = accepted.pop(old_port)
                    self._ctx.store.key_value.put(_ACCEPTED_KEY, accepted)
                    break
            return accepted

        self._accepted = self._ctx.store.run_in_transaction(transfer_port)
        return port in self._accepted


def accept_ports(ctx: Context, subject: str) -> str | None:
    """Accept one port, or all new ones. A closed port with no protocol is accepted as TCP."""
    normalized_subject = unicodedata.normalize("NFKC", subject).strip().lower()
    match = _PORT_PATTERN.fullmatch(normalized_subject)
    if normalized_subject != "ports" and not (match and 0 < int(match[1]) < 65536):
        return None
    listeners = _list_listeners()
    accepted = _load_or_create_baseline(ctx, listeners)
    if match:
        candidate_ports = [
            f"{int(match[1])}/{protocol}"
            for protocol in ([match[2]] if match[2] else ("tcp", "udp"))
        ]
        ports = [port for port in candidate_ports if port in listeners] or candidate_ports[:1]
    else:
        ports = [port for port in listeners if port not in accepted]
    added = dict.fromkeys(ports, "") | _map_port_programs(
        {port: listeners[port] for port in ports if port in listeners}
    )
    _store_accepted(ctx, added)
    if 0 < len(ports) <= MAX_FINDING_COUNT:
        return ", ".join(f"port {port}" for port in ports)
    return format_count(len(ports), "new port")


def _list_listeners() -> dict[str, ListeningSocket]:
    """Return one socket for each port, sorted.

    UDP on an ephemeral port is a client, and omitted.
    """
    ephemeral_ports = network.get_ephemeral_ports()
    listeners: dict[str, ListeningSocket] = {}
    for socket in sorted(
        network.list_listeners(), key=lambda s: (s.port, s.protocol, is_loopback(s), s.address)
    ):
        if socket.protocol == "tcp" or not (
            socket.port in ephemeral_ports or socket.port in _DHCP_CLIENT_PORTS
        ):
            listeners.setdefault(f"{socket.port}/{socket.protocol}", socket)
    return listeners


def _load_accepted(ctx: Context) -> AcceptedPorts | None:
    return ctx.store.key_value.get(_ACCEPTED_KEY, AcceptedPorts)


def _store_accepted(ctx: Context, added: AcceptedPorts) -> None:
    ctx.store.run_in_transaction(
        lambda: ctx.store.key_value.put(_ACCEPTED_KEY, (_load_accepted(ctx) or {}) | added)
    )


def _load_or_create_baseline(
    ctx: Context, listeners: Mapping[str, ListeningSocket]
) -> AcceptedPorts:
    if (stored := _load_accepted(ctx)) is not None:
        return stored
    if ctx.read_only:
        return dict.fromkeys(listeners, "")
    baseline = _map_port_programs(listeners)

    def insert_if_absent() -> AcceptedPorts:
        if (existing := _load_accepted(ctx)) is not None:
            return existing
        ctx.store.key_value.put(_ACCEPTED_KEY, baseline)
        return baseline

    return ctx.store.run_in_transaction(insert_if_absent)


def _map_port_programs(ports: Mapping[str, ListeningSocket]) -> AcceptedPorts:
    programs = find_program_checksums(list(ports.values()))
    return {port: programs.get(socket, "") for port, socket in ports.items()}


def _build_finding(port: str, socket: ListeningSocket, owner: SocketOwner) -> Finding:
    process = owner.process
    container_text = f", for the container {owner.container_name}" if owner.container_name else ""
    return Finding(
        "network",
        f"port {port}",
        "new_port",
        Status.WARNING,
        f"Port {port} is newly open on {socket.address}: "
        f"{process or 'a process that is not visible to autoops'}, user {owner.user}"
        f"{container_text}",
        {
            "port": socket.port,
            "address": socket.address,
            "pid": process and process.pid,
            "process": process and process.name,
            "user": owner.user,
            "units": [owner.unit] if owner.unit else [],
        },
        advice=f"If it is expected, run: autoops accept {port}",
        stable_duration_s=_STABLE_DURATION_S,
    )


def _build_overflow_finding(ports: Sequence[str]) -> Finding:
    return Finding(
        "network",
        "ports",
        "new_ports",
        Status.WARNING,
        f"Too many ports are newly open to report separately: {len(ports):,} more, from {ports[0]}",
        {"ports": list(ports[:100])},
        advice="If they are all expected, run: autoops accept ports",
        stable_duration_s=_STABLE_DURATION_S,
    )
