"""Finds which servers depend on which."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from autoops.host import discovery
from autoops.host.discovery import Endpoint, TcpConnection
from autoops.host.probes import probe_url
from autoops.skills.discovery.probe_selection import get_scheme
from autoops.skills.discovery.servers import DiscoveredServer

_LOOPBACK_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\]):(\d+)")
_LOOPBACK_URL = re.compile(r"\b(\w+)(?:\+\w+)?://(?:[^\s/]*@)?(?:localhost|127\.0\.0\.1)(?![\w.:])")
_URL_PORTS = {"postgres": 5432, "postgresql": 5432, "redis": 6379, "mysql": 3306}
_CLIENT_LIBRARIES = {"postgresql": ("libpq",), "mysql": ("libmariadb", "libmysqlclient")}
_REQUEST_COUNT = 3
_TIMEOUT_S = 3.0


def discover_dependencies(
    servers: Sequence[DiscoveredServer], probe_urls: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return an acyclic graph by server name. Requests are sent only to `probe_urls`."""
    # sshd and cron connect on behalf of other programs, and no program needs them to run.
    servers = [server for server in servers if not (server.is_protected or server.is_supervisor)]
    connections = discovery.list_tcp_connections()
    finders = (  # the strongest evidence first, so that a cycle loses its weakest edge
        lambda server: _find_by_endpoint(servers, (u.endpoint for u in server.config.upstreams)),
        lambda server: _find_by_name(servers, server.service.required_names),
        lambda server: _find_by_endpoint(servers, _list_connected_endpoints(server, connections)),
        lambda server: _find_by_endpoint(servers, _list_configured_ports(server)),
        lambda server: _find_by_requests(servers, server, probe_urls.get(server.name, "")),
        lambda server: _find_by_library(servers, server, connections),
        lambda server: _find_by_name(
            [other for other in servers if other.endpoints], server.service.ordered_after_names
        ),
    )
    return build_acyclic_graph(
        (server.name, other.name)
        for finder in finders
        for server in servers
        for other in finder(server)
    )


def build_acyclic_graph(edges: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Add the edges in order, and skip each one that would close a cycle."""
    graph: dict[str, list[str]] = {}
    for source, target in edges:
        extended_graph = graph | {source: sorted({*graph.get(source, ()), target})}
        try:
            TopologicalSorter(extended_graph).prepare()
        except CycleError:
            continue
        graph = extended_graph
    return graph


def _find_by_endpoint(
    servers: Sequence[DiscoveredServer], endpoints: Iterable[Endpoint | None]
) -> list[DiscoveredServer]:
    endpoints = set(endpoints)
    return [server for server in servers if server.endpoints & endpoints]


def _find_by_name(
    servers: Sequence[DiscoveredServer], names: Collection[str]
) -> list[DiscoveredServer]:
    return [
        server
        for server in servers
        if any(name in names for name in (*server.service.names, *server.service.parent_unit_names))
    ]


def _list_connected_endpoints(
    server: DiscoveredServer, connections: Collection[TcpConnection]
) -> Iterator[Endpoint]:
    for connection in connections:
        is_outgoing = connection.local_port not in server.endpoints
        if connection.pid in server.service.pids and connection.is_local and is_outgoing:
            yield connection.remote_port
    yield from discovery.list_unix_connections(server.service.pids)


def _list_configured_ports(server: DiscoveredServer) -> Iterator[int]:
    """Yield the local ports in the server's arguments and environment, as in `DATABASE_URL`."""
    text = discovery.read_launch_text(server.service.pids)
    yield from map(int, _LOOPBACK_PORT.findall(text))
    yield from filter(None, map(_URL_PORTS.get, _LOOPBACK_URL.findall(text)))


def _find_by_requests(
    servers: Sequence[DiscoveredServer], server: DiscoveredServer, url: str
) -> list[DiscoveredServer]:
    """Return the servers that get a new connection during every request to `server`.

    This finds an application that connects for each request. A server that also gets connections
    between the requests has other clients, and so proves nothing.
    """
    if not url.startswith("http") or server.config.upstreams:
        return []
    candidates = [other for other in servers if other is not server and other.programs]
    idle_hit_counts = dict.fromkeys((other.name for other in candidates), 0)
    previous_pairs = _list_port_pairs()
    for _ in range(_REQUEST_COUNT):
        pairs_before = _list_port_pairs()
        probe_url(url, _TIMEOUT_S)
        pairs_after = _list_port_pairs()
        for other in _find_by_endpoint(candidates, set().union(*(pairs_before - previous_pairs))):
            idle_hit_counts[other.name] += 1
        candidates = _find_by_endpoint(candidates, set().union(*(pairs_after - pairs_before)))
        previous_pairs = pairs_after
    return [other for other in candidates if idle_hit_counts[other.name] < _REQUEST_COUNT - 1]


def _list_port_pairs() -> set[frozenset[int]]:
    connections = discovery.list_tcp_connections()
    return {
        frozenset((connection.local_port, connection.remote_port))
        for connection in connections
        if connection.is_local
    }


def _find_by_library(
    servers: Sequence[DiscoveredServer],
    server: DiscoveredServer,
    connections: Collection[TcpConnection],
) -> Iterator[DiscoveredServer]:
    """Yield the only local database of a kind, if `server` has loaded its client library.

    A short connection to a Unix socket leaves no other evidence.
    """
    if not server.endpoints or any(get_scheme(server, item) for item in server.programs):
        return
    names = list(map(os.path.basename, discovery.list_mapped_files(server.service.pids)))
    remote_ports = {
        item.remote_port
        for item in connections
        if not item.is_local and item.pid in (None, *server.service.pids)
    }
    for scheme, prefixes in _CLIENT_LIBRARIES.items():
        databases = [s for s in servers if any(get_scheme(s, e) == scheme for e in s.programs)]
        is_client = any(name.startswith(prefixes) for name in names)
        if is_client and len(databases) == 1 and _URL_PORTS[scheme] not in remote_ports:
            yield from databases
