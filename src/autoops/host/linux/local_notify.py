"""syslog and sd_notify. Neither blocks or raises: a failing journal must not delay a repair."""

import os
import socket
import sys
from contextlib import suppress

from autoops.model import Status

assert sys.platform == "linux"

_DAEMON_FACILITY = 3 << 3
_PRIORITY = {Status.CRITICAL: 3, Status.WARNING: 4, Status.UNKNOWN: 4, Status.OK: 5}


def write_system_log(severity: Status, text: str, source: str = "autoops") -> bool:
    """Return whether the log accepted `text`. The logs check skips the source `autoops`."""
    return _send_datagram(
        "/dev/log", f"<{_DAEMON_FACILITY | _PRIORITY[severity]}>{source}[{os.getpid()}]: {text}"
    )


def notify_supervisor(state: str) -> None:
    """Send `state`, such as `READY=1` or `WATCHDOG=1`, to systemd if `NOTIFY_SOCKET` is set."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        _send_datagram("\0" + address[1:] if address.startswith("@") else address, state)


def notify_desktop(title: str, body: str) -> None:
    """Do nothing: a Linux server has no desktop, and its administrator reads the journal."""
    del title, body


def _send_datagram(address: str, text: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client_socket:
        client_socket.sendto(text.encode(errors="backslashreplace"), socket.MSG_DONTWAIT, address)
        return True
    return False
