"""One HTTP GET request, with no proxy and no redirect.

`http.client` is not used: it imports `ssl` and `email`, a fifth of the daemon's memory.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import SplitResult, quote

from autoops.errors import HostError
from autoops.host.probes.connection import ProbeConnection, encode_host
from autoops.host.probes.model import ProbeRequest, ProbeResult
from autoops.units import Size
lazy from autoops.host.probes.tls import start_tls

MAX_BODY_BYTES = 1_000_000
"""How much of a body is searched for the expected text."""

_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)? ([1-9]\d\d)")
_STATUS_LINE_BYTES = len("HTTP/1.1 200")
_SWITCHING_PROTOCOLS = 101
_BODILESS_STATUSES = (_SWITCHING_PROTOCOLS, 204, 304)


def probe_http(connection: ProbeConnection, request: ProbeRequest) -> ProbeResult:
    url, cert_expires_at = request.url, None
    if url.scheme == "https":
        cert_expires_at = start_tls(connection, url.hostname or "", request.ca_file)
    connection.send(_build_request(url))
    status = peek_final_status(connection)
    error_message = _check_status(status, request.expected_statuses)
    if not error_message and request.expected_text is not None:
        error_message = _check_body(connection, status, request.expected_text)
    connection.drain()
    return ProbeResult(error_message, http_status=status, cert_expires_at=cert_expires_at)


def _build_request(url: SplitResult) -> bytes:
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return b"GET %b HTTP/1.1\r\nHost: %b\r\nUser-Agent: autoops\r\nConnection: close\r\n\r\n" % (
        quote(target, safe="%/:=&?~+!$,;'@()*[]").encode(),
        encode_host(url.netloc),
    )


def peek_final_status(connection: ProbeConnection) -> int:
    """Skip interim responses, such as 103 Early Hints."""
    while True:
        if not (match := _STATUS_LINE.match(connection.peek(_STATUS_LINE_BYTES))):
            raise HostError("the response is not HTTP; use the server's own protocol, or tcp://")
        if (status := int(match[1])) >= 200 or status == _SWITCHING_PROTOCOLS:
            return status
        while connection.read_line():
            pass


def _check_status(status: int, expected_statuses: tuple[int, ...]) -> str:
    if not expected_statuses:
        return f"HTTP {status}" if status >= 500 else ""
    if status in expected_statuses:
        return ""
    return f"HTTP {status}, expected {' or '.join(map(str, expected_statuses))}"


def _check_body(connection: ProbeConnection, status: int, expected_text: str) -> str:
    expected_bytes, body, searched_range = expected_text.encode(), bytearray(), "the body"
    try:
        has_body = status not in _BODILESS_STATUSES
        pieces = read_body(connection, read_headers(connection), MAX_BODY_BYTES) if has_body else ()
        for data in pieces:
            body += data
            if expected_bytes in body[-len(data) - len(expected_bytes) :]:
                return ""
            if len(body) >= MAX_BODY_BYTES:
                searched_range = f"the first {Size(MAX_BODY_BYTES)} of the body"
                break
    except TimeoutError, ConnectionError:
        searched_range = f"the incomplete body ({len(body)} bytes)"
    return f'HTTP {status}, but {searched_range} does not contain "{expected_text}"'


def read_headers(connection: ProbeConnection) -> dict[bytes, bytes]:
    """Consume the status line and the headers. Return the headers in lower case."""
    headers = {}
    while line := connection.read_line():
        name, _, value = line.lower().partition(b":")
        headers[name] = value.strip()
    return headers


def read_body(
    connection: ProbeConnection, headers: dict[bytes, bytes], default_byte_count: int
) -> Iterator[bytes]:
    """Yield the body in pieces; at most `default_byte_count` bytes if its length is undeclared."""
    if b"chunked" not in headers.get(b"transfer-encoding", b""):
        byte_count = default_byte_count
        with suppress(KeyError, ValueError):
            byte_count = int(headers[b"content-length"])
        yield from _read_up_to(connection, byte_count)
        return
    while byte_count := _parse_chunk_size(connection.read_line()):
        yield from _read_up_to(connection, byte_count)
        connection.read_line()


def _parse_chunk_size(line: bytes) -> int:
    if not (match := re.match(rb"[0-9A-Fa-f]{1,16}\b", line)):
        raise HostError("the chunked HTTP body has an invalid chunk size")
    return int(match[0], 16)


def _read_up_to(connection: ProbeConnection, byte_count: int) -> Iterator[bytes]:
    while byte_count > 0 and (data := connection.read_available(byte_count)):
        byte_count -= len(data)
        yield data
