"""Sockets on a host's loopback interface, owned by this process so that they outlast a reboot."""

import os
import socket
from http.client import HTTPConnection


def create_socket(machine):
    """Return a TCP socket in the host's network namespace. Raise OSError if the host is down."""
    with (
        open("/proc/thread-self/ns/net") as own_namespace,
        open(f"/proc/{machine.get_init_pid()}/ns/net") as host_namespace,
    ):
        os.setns(host_namespace, os.CLONE_NEWNET)  # affects only the calling thread
        try:
            return socket.socket()
        finally:
            os.setns(own_namespace, os.CLONE_NEWNET)


def fetch_page(machine, port, timeout_s, headers=None):
    """Return the status code and the text of `/` on `port` in the host."""
    with create_socket(machine) as sock:
        sock.settimeout(timeout_s)
        sock.connect(("127.0.0.1", port))
        connection = HTTPConnection("127.0.0.1", port)
        connection.sock = sock
        connection.request("GET", "/", headers=headers or {})
        with connection.getresponse() as response:
            return response.status, response.read().decode()
