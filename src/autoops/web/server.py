"""The dashboard's listening sockets and HTTP server."""

import errno
import os
import socket
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from autoops.config.web import WebConfig
from autoops.errors import AutoopsError

LOOPBACK = "127.0.0.1"
_HINTS_BY_ERRNO = {
    errno.EADDRINUSE: "stop the program that uses the port, or choose another port with --port",
    errno.EADDRNOTAVAIL: "listen on an address that this machine has",
    errno.EACCES: "choose port 1024 or higher",
}


def create_listeners(web_config: WebConfig) -> list[socket.socket]:
    """Listen on the configured address, and always on loopback, where the pages are served."""
    configured_address = str(ip_address(web_config.listen))
    extra_addresses = [] if configured_address in (LOOPBACK, "0.0.0.0") else [LOOPBACK]
    return [
        _create_listener(address, web_config.port)
        for address in (*extra_addresses, configured_address)
    ]


def serve(app: ASGIApp, sockets: list[socket.socket]) -> None:
    config = uvicorn.Config(
        app,
        access_log=False,  # a URL can contain the token
        log_level="error",
        proxy_headers=False,  # a header must not make a remote client appear local
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run(sockets)


def _create_listener(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        code = error.errno or 0
        hint = _HINTS_BY_ERRNO.get(code, "check [web] listen and port")
        raise AutoopsError(
            f"cannot listen on {address}, port {port}: {os.strerror(code)}; {hint}"
        ) from None
    # Connections inherit TCP_NODELAY. Without it, each body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
