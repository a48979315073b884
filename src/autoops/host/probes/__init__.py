"""Tests whether a server answers in its own protocol, without credentials.

Each protocol is a module that is imported at its first use, so the daemon loads only the configured
ones. No probe may make a healthy server log an error at every attempt.
"""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from autoops.errors import HostError, format_error
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.model import ProbeRequest, ProbeResult
from autoops.units import Duration
lazy from autoops.host.probes.http import probe_http
lazy from autoops.host.probes.mysql import probe_mysql
lazy from autoops.host.probes.postgresql import probe_postgresql
lazy from autoops.host.probes.redis import probe_redis
lazy from autoops.host.probes.smtp import probe_smtp

__all__ = ["ProbeResult", "probe_url"]

type ProtocolProbe = Callable[[ProbeConnection, ProbeRequest], ProbeResult]

_PROTOCOLS: dict[str, Callable[[], ProtocolProbe]] = {
    "http": lambda: probe_http,
    "https": lambda: probe_http,
    "mysql": lambda: probe_mysql,
    "postgresql": lambda: probe_postgresql,
    "redis": lambda: probe_redis,
    "smtp": lambda: probe_smtp,
    "tcp": lambda: _accept_connection,
    "unix": lambda: _probe_unix_socket,
}


def probe_url(
    url: str,
    timeout_s: float,
    ca_file: Path | None = None,
    *,
    expected_statuses: tuple[int, ...] = (),
    expected_text: str | None = None,
) -> ProbeResult:
    """Probe `url`, and return any error in the result.

    `timeout_s` covers every step, including name resolution. `ca_file` is a PEM file that replaces
    the system's certificate authorities.
    """
    start_s = time.monotonic()
    try:
        request = ProbeRequest(urlsplit(url), ca_file, expected_statuses, expected_text)
        with closing(ProbeConnection.open(request.url, start_s + timeout_s)) as connection:
            result = _PROTOCOLS[request.url.scheme]()(connection, request)
    except TimeoutError:
        return ProbeResult(f"no answer in {Duration(timeout_s)}", is_unresponsive=True)
    except ConnectionRefusedError as error:
        reason = format_error(error) if error.filename else "connection refused"
        return ProbeResult(reason, is_unresponsive=True, is_refused=True)
    except ConnectionError:
        return ProbeResult("connection closed without a response", is_unresponsive=True)
    except (HostError, OSError, ValueError) as error:
        return ProbeResult(format_error(error))
    return replace(result, duration_s=time.monotonic() - start_s)


def _accept_connection(_connection: ProbeConnection, _request: ProbeRequest) -> ProbeResult:
    return ProbeResult()


def _probe_unix_socket(connection: ProbeConnection, request: ProbeRequest) -> ProbeResult:
    if not request.expected_statuses and request.expected_text is None:
        return ProbeResult()
    return probe_http(connection, replace(request, url=urlsplit("http://localhost/")))
