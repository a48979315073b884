"""Serves responses of the shape that the engine's API documents."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

from autoops.host.containers.client import ContainerEngine


@contextmanager
def serve_responses(responses):
    """Answer each path in `responses` on loopback, and yield a client. Other paths get a 404."""

    def serve_clients():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    path = client.recv(9999).split()[1].partition(b"?")[0].decode()
                    client.sendall(responses.get(path, b"HTTP/1.1 404 Not Found\r\n\r\n"))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_clients, daemon=True).start()
        yield ContainerEngine(f"tcp://127.0.0.1:{server.getsockname()[1]}")
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


def build_response(body, version="1.41"):
    return f"HTTP/1.1 200 OK\r\nApi-Version: {version}\r\n\r\n{json.dumps(body)}".encode()
