"""The start of a PostgreSQL session, up to the request for a password.

The server logs nothing when a client disconnects at that request, because psql does the same.
"""

import struct
import sys
import time
from urllib.parse import SplitResult, unquote

from autoops.errors import HostError
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.model import ProbeRequest, ProbeResult, decode_message

if sys.platform == "linux":
    from autoops.host.linux.postgresql_slots import check_connection_slots

_PROTOCOL_VERSION = 3 << 16
_GSS_ENCRYPTION_REQUEST = struct.pack("!IHH", 8, 1234, 5680)
_TERMINATE = b"X\0\0\0\4"
_AUTHENTICATION_OK = bytes(4)
_MAX_MESSAGE_BYTES = 30_000
_CANNOT_CONNECT_NOW = b"57P03"
# SQLSTATE prefixes: invalid authorization, unknown database, insufficient privilege.
_LOGIN_REJECTIONS = (b"28", b"3D000", b"42501")
_REJECTED_LOGIN_INTERVAL_S = 30.0

_rejection_times_s: dict[SplitResult, float] = {}
"""The server logs each rejected login, as with `ident`, so such logins are tried less often."""


def probe_postgresql(connection: ProbeConnection, request: ProbeRequest) -> ProbeResult:
    url = request.url
    rejected_at_s = _rejection_times_s.pop(url, None)
    if rejected_at_s and time.monotonic() - rejected_at_s < _REJECTED_LOGIN_INTERVAL_S:
        _negotiate_encryption(connection)
        _rejection_times_s[url] = rejected_at_s
    elif not (result := _start_session(connection, url)).is_ok:
        return result
    if sys.platform == "linux":
        return ProbeResult(check_connection_slots(connection.stream))
    return ProbeResult()


def _negotiate_encryption(connection: ProbeConnection) -> None:
    """Test without a login: any reply proves that the server can start a backend process."""
    connection.send(_GSS_ENCRYPTION_REQUEST)
    connection.peek(1)


def _start_session(connection: ProbeConnection, url: SplitResult) -> ProbeResult:
    user, database = unquote(url.username or "postgres"), unquote(url.path[1:] or "postgres")
    parameters = f"user\0{user}\0database\0{database}\0application_name\0autoops\0\0".encode()
    connection.send(struct.pack("!II", 8 + len(parameters), _PROTOCOL_VERSION) + parameters)
    while True:
        match _read_message(connection):
            case b"E", body:
                return _parse_error_response(body, url)
            case b"R", body if body != _AUTHENTICATION_OK:
                return ProbeResult()
            case b"Z", _:  # `trust` authentication accepted the login
                connection.drain(_TERMINATE)
                return ProbeResult()


def _read_message(connection: ProbeConnection) -> tuple[bytes, bytes]:
    message_type, length = struct.unpack("!cI", connection.read(5))
    if message_type in b"ERSKNZv" and 4 <= length <= _MAX_MESSAGE_BYTES:
        return message_type, connection.read(length - 4)
    if message_type == b"E":  # a server that cannot fork reports it as plain text, with no length
        text = length.to_bytes(4) + connection.read_available(_MAX_MESSAGE_BYTES)
        return message_type, b"M" + text
    raise HostError("the response is not the PostgreSQL protocol; check the port")


def _parse_error_response(body: bytes, url: SplitResult) -> ProbeResult:
    fields = {field[:1]: field[1:] for field in body.split(b"\0")}
    code, message = fields.get(b"C", b""), fields.get(b"M", b"")
    if code.startswith(_LOGIN_REJECTIONS):
        _rejection_times_s[url] = time.monotonic()
        return ProbeResult()
    return ProbeResult(decode_message(message), is_starting=code == _CANNOT_CONNECT_NOW)
