"""Selects a probe for a server, by trying candidates on the server's local sockets.

A known program is sent only its own protocol. An unknown listener is sent one HTTP GET request, and
only if it sends no greeting first.
"""

import re
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import quote

from autoops.config.addresses import DEFAULT_PORTS
from autoops.host import discovery, network
from autoops.host.network import ListeningSocket
from autoops.host.probes import probe_url
from autoops.host.types.discovery import Upstream
from autoops.model import FrozenStruct
from autoops.skills.discovery.servers import DiscoveredServer

_SCHEMES = {
    **dict.fromkeys(("apache2", "caddy", "httpd", "lighttpd", "nginx"), "http"),
    **dict.fromkeys(("mariadbd", "mysqld"), "mysql"),
    **dict.fromkeys(("postgres", "postmaster"), "postgresql"),
    **dict.fromkeys(("keydb-server", "redis-sentinel", "redis-server", "valkey-server"), "redis"),
}
_NON_HTTP_PROGRAM = re.compile(
    r"php-fpm.*|rpc.*|.*syslog.*|beam\.smp|epmd|memcached|mongod|mosquitto|named|dnsmasq|unbound"
    r"|smbd|slapd|dovecot|pgbouncer|sqlservr|p910\dd|ser2net|socat|ssh|stunnel.*|tor|squid"
)
# These ports do not serve HTTP. A printer or a log collector would treat a request as data.
_NON_HTTP_PORTS = {
    *(1433, 1521, 1883, 2003, 2181, 3306, 3389, 5044, 5432, 5672, 5900, 6379, 9042, 9092),
    *(9100, 11211, 24224, 27017),
}
_FIRST_UNPRIVILEGED_PORT = 1024
_HTTP_PATHS = ("/", "/health", "/healthz")
_TIMEOUT_S = 3.0
_GREETING_TIMEOUT_S = 0.3
_MAX_RESPONSE_S = 1.0
_MAX_PORT_COUNT = 5


class ProbeSelection(FrozenStruct, frozen=True):
    url: str = ""
    """Empty if no probe passed."""
    expected_statuses: tuple[int, ...] = ()
    failure: str = ""
    """The URL and error of a probe that suits the server but failed."""


def select_probe(server: DiscoveredServer, upstreams: Collection[Upstream]) -> ProbeSelection:
    """Return the first probe that passes. `upstreams` are those of all local reverse proxies."""
    failure = ""
    for selection in _try_candidates(server, upstreams):
        if selection.url:
            return selection
        failure = failure or selection.failure
    return ProbeSelection(failure=failure)


def suggest_probe(server: DiscoveredServer) -> str:
    """Return an untested probe URL for a known program, or an empty string."""
    for listener in _sort_listeners(server, ()):
        if scheme := get_scheme(server, listener):
            return build_url(scheme, listener)
    return ""


def guess_http_probe(server: DiscoveredServer) -> str:
    """Return an untested probe URL for the first port that may serve HTTP, or an empty string."""
    listeners = (item for item in _sort_listeners(server, ()) if _is_http_candidate(server, item))
    return next((build_url("http", listener) for listener in listeners), "")


def get_scheme(server: DiscoveredServer, listener: ListeningSocket) -> str:
    """Return the protocol of a known program or port, or an empty string."""
    scheme = _SCHEMES.get(server.programs[listener], "")
    return scheme or ("smtp" if listener.port in (DEFAULT_PORTS["smtp"], 587) else "")


def _try_candidates(
    server: DiscoveredServer, upstreams: Collection[Upstream]
) -> Iterator[ProbeSelection]:
    for listener in _sort_listeners(server, upstreams):
        if scheme := get_scheme(server, listener) or _detect_scheme(server, listener):
            url = build_url(scheme, listener)
            yield _try_http(url) if scheme == "http" else _try_url(url)
    for upstream in upstreams:
        if upstream.endpoint in server.socket_paths:
            yield _try_unix_socket(f"unix://{quote(str(upstream.endpoint))}", upstream.is_http)


def _sort_listeners(
    server: DiscoveredServer, upstreams: Collection[Upstream]
) -> list[ListeningSocket]:
    """Return one listener for each stable port, starting with the ports that serve the site."""
    site_ports = {*server.config.proxy_ports, *(upstream.endpoint for upstream in upstreams)}
    ephemeral_ports = network.get_ephemeral_ports()
    listeners: dict[int, ListeningSocket] = {}
    for listener in sorted(
        server.programs,
        key=lambda item: (item.port not in site_ports, item.port, ":" in item.address),
    ):
        # A port that the kernel chose would be a different one after a restart.
        if (
            listener.port not in ephemeral_ports
            or listener.port in site_ports
            or get_scheme(server, listener)
            or re.search(rf"\b{listener.port}\b", discovery.read_launch_text(server.service.pids))
        ):
            listeners.setdefault(listener.port, listener)
    return list(listeners.values())[:_MAX_PORT_COUNT]


def _is_http_candidate(server: DiscoveredServer, listener: ListeningSocket) -> bool:
    port = listener.port
    is_reserved = port < _FIRST_UNPRIVILEGED_PORT and port != DEFAULT_PORTS["http"]
    program = server.programs[listener]
    return not (is_reserved or port in _NON_HTTP_PORTS or _NON_HTTP_PROGRAM.fullmatch(program))


def _detect_scheme(server: DiscoveredServer, listener: ListeningSocket) -> str:
    if not _is_http_candidate(server, listener):
        return ""
    address = (_get_local_address(listener), listener.port)
    with suppress(OSError), socket.create_connection(address, _TIMEOUT_S) as stream:
        stream.settimeout(_GREETING_TIMEOUT_S)
        try:
            return "smtp" if re.match(rb"220[ -].*SMTP", stream.recv(512)) else ""
        except TimeoutError:
            return "http"
    return ""


def _try_url(url: str) -> ProbeSelection:
    result = probe_url(url, _TIMEOUT_S)
    return (
        ProbeSelection(url)
        if result.is_ok
        else ProbeSelection(failure=f"{url}: {result.error_message}")
    )


def _try_http(root_url: str) -> ProbeSelection:
    """Select a path that exists and responds fast, preferring `/`, which visitors request."""
    fallback = ProbeSelection()
    for path in _HTTP_PATHS:
        url = root_url.removesuffix("/") + path
        result = probe_url(url, _TIMEOUT_S)
        if not result.http_status:
            break
        if result.http_status < 400 and result.duration_s < _MAX_RESPONSE_S:
            return ProbeSelection(url)
        if path == "/":
            # 400 is the reply of a TLS port, or to an unknown Host, and is often logged.
            is_usable = result.is_ok and result.http_status != 400
            failure = f"{url}: HTTP {result.http_status}"
            fallback = ProbeSelection(url) if is_usable else ProbeSelection(failure=failure)
    return fallback


def _try_unix_socket(url: str, is_http: bool) -> ProbeSelection:
    status = probe_url(url, _TIMEOUT_S, expected_statuses=(200,)).http_status if is_http else None
    if status and status < 500 and status != 400:
        return ProbeSelection(url, tuple(sorted({200, status})))
    return _try_url(url)


def build_url(scheme: str, listener: ListeningSocket) -> str:
    address = _get_local_address(listener)
    host = f"[{address}]" if ":" in address else address
    port = "" if listener.port == DEFAULT_PORTS.get(scheme) else f":{listener.port}"
    return f"{scheme}://{host}{port}" + ("/" if scheme == "http" else "")


def _get_local_address(listener: ListeningSocket) -> str:
    address = listener.address.removeprefix("::ffff:")
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
