"""The SMTP greeting, followed by QUIT."""

from autoops.errors import HostError
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.model import ProbeRequest, ProbeResult, decode_message


def probe_smtp(connection: ProbeConnection, _: ProbeRequest) -> ProbeResult:
    if not connection.peek(3).isdigit():
        raise HostError("the response is not SMTP; check the port")
    # A client that sends before the last line of the greeting is treated as a spammer.
    while (line := connection.read_line())[3:4] == b"-":
        pass
    connection.drain(b"QUIT\r\n")
    return ProbeResult("" if line.startswith(b"220") else decode_message(line))
