"""The MySQL and MariaDB handshake, without a password.

A server blocks a client's address after `max_connect_errors` abandoned handshakes, and MariaDB
logs a warning for each rejected login. The loopback address is never blocked. So the probe
abandons the handshake if it is sure that the server sees that address, and otherwise completes it.
"""

import struct
import sys
from contextlib import closing, suppress

from autoops.errors import HostError
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.model import ProbeRequest, ProbeResult, decode_message

if sys.platform == "linux":
    from autoops.host.linux.local_servers import find_local_server

_OK, _GREETING, _SWITCH_AUTHENTICATION, _ERROR = b"\x00", b"\x0a", b"\xfe", b"\xff"
_QUIT = b"\x01\x00\x00\x00\x01"
_MAX_PACKET_BYTES = 4096
_HOST_NOT_ALLOWED, _SHUTDOWN_IN_PROGRESS = 1130, 1053
_CAPABILITIES = 0x88201  # LONG_PASSWORD, PROTOCOL_41, SECURE_CONNECTION and PLUGIN_AUTH
_UTF8_COLLATION = 33
_LOGIN_HEADER = struct.pack("<IIB23x", _CAPABILITIES, 1 << 24, _UTF8_COLLATION)
# MariaDB logs an abandoned login if the account has a second plugin, as root has, and it treats an
# unknown name like an arbitrary account. This built-in account is locked and has one plugin.
_LOCKED_ACCOUNT = b"mariadb.sys"
_WRONG_PROTOCOL_MESSAGE = "the response is not the MySQL protocol; check the port"


def probe_mysql(connection: ProbeConnection, request: ProbeRequest) -> ProbeResult:
    if result := _read_greeting(connection):
        return result
    should_abandon = _is_loopback_client(connection)
    try:
        # The server greets one client beyond max_connections, in case it is an administrator.
        # Only a second, simultaneous connection shows that ordinary clients are refused.
        with closing(ProbeConnection.open(request.url, connection.deadline_s)) as second_connection:
            if result := _read_greeting(second_connection):
                return result
            _end_handshake(second_connection, should_abandon)
    finally:
        _end_handshake(connection, should_abandon)
    return ProbeResult()


def _read_greeting(connection: ProbeConnection) -> ProbeResult | None:
    """Return None if the server awaits a login, and otherwise the result of the probe."""
    _, packet = _read_packet(connection)
    if packet.startswith(_GREETING):
        return None
    if not packet.startswith(_ERROR):
        raise HostError(_WRONG_PROTOCOL_MESSAGE)
    code, message = int.from_bytes(packet[1:3], "little"), packet[3:]
    if code == _HOST_NOT_ALLOWED:
        return ProbeResult()
    text = decode_message(message[6:] if message.startswith(b"#") else message)  # "#" + SQLSTATE
    return ProbeResult(text, is_starting=code == _SHUTDOWN_IN_PROGRESS)


def _end_handshake(connection: ProbeConnection, should_abandon: bool) -> None:
    user = _LOCKED_ACCOUNT if should_abandon else b"autoops"
    with suppress(ConnectionError):
        # The unknown plugin name makes the server request another before it checks the login.
        _send_packet(connection, 1, _LOGIN_HEADER + user + b"\0\0none\0")
        sequence_number, packet = _read_packet(connection)
        if packet.startswith(_SWITCH_AUTHENTICATION) and not should_abandon:
            _send_packet(connection, sequence_number + 1, b"")
            _, packet = _read_packet(connection)
        if packet.startswith(_OK):
            connection.drain(_QUIT)


def _is_loopback_client(connection: ProbeConnection) -> bool:
    """Return whether the server sees a loopback client. Behind a tunnel or proxy, it does not."""
    if sys.platform == "linux" and connection.stream.getsockname()[0] in ("127.0.0.1", "::1"):
        return find_local_server(connection.stream, ("mysqld", "mariadbd")) is not None
    return False


def _read_packet(connection: ProbeConnection) -> tuple[int, bytes]:
    header = connection.read(4)
    if (length := int.from_bytes(header[:3], "little")) > _MAX_PACKET_BYTES:
        raise HostError(_WRONG_PROTOCOL_MESSAGE)
    return header[3], connection.read(length)


def _send_packet(connection: ProbeConnection, sequence_number: int, payload: bytes) -> None:
    connection.send(len(payload).to_bytes(3, "little") + bytes([sequence_number % 256]) + payload)
