"""PING, for Redis and Valkey."""

from autoops.errors import HostError
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.model import ProbeRequest, ProbeResult, decode_message

_HEALTHY_REPLY_PREFIXES = (
    b"+PONG",
    b"-NOAUTH",
    b"-NOPERM",
    b"-DENIED",
    b"-ERR operation not permitted",
)


def probe_redis(connection: ProbeConnection, _: ProbeRequest) -> ProbeResult:
    connection.send(b"*1\r\n$4\r\nPING\r\n")
    reply = connection.read_line() if connection.peek(1) in (b"+", b"-") else b""
    if reply.startswith(_HEALTHY_REPLY_PREFIXES):
        return ProbeResult()
    if not reply.startswith(b"-"):
        raise HostError("the response is not the Redis protocol; check the port")
    return ProbeResult(decode_message(reply[1:]), is_starting=reply.startswith(b"-LOADING"))
