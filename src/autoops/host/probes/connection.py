"""A buffered stream socket on which all operations share one deadline."""

import socket
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Self
from urllib.parse import SplitResult, unquote

from autoops.config.addresses import get_port
from autoops.errors import HostError

_MAX_LINE_BYTES = 65536
_MAX_DRAIN_BYTES = 1_048_576
_DRAIN_TIMEOUT_S = 0.1


class ProbeConnection:
    """Reads raise `TimeoutError` at the deadline, and `ConnectionError` at the end of stream."""

    def __init__(self, stream: socket.socket, deadline_s: float) -> None:
        self.stream, self.deadline_s = stream, deadline_s
        self._buffer = b""

    @classmethod
    def open(cls, url: SplitResult, deadline_s: float) -> Self:
        if url.scheme == "unix":
            return cls(_connect_unix(unquote(url.path), deadline_s), deadline_s)
        port = get_port(url) or 0
        return cls(_connect_tcp(url.hostname or "", port, deadline_s), deadline_s)

    def close(self) -> None:
        self.stream.close()

    def update_timeout(self) -> None:
        self.stream.settimeout(_get_remaining_s(self.deadline_s))

    def send(self, data: bytes) -> None:
        self.update_timeout()
        self.stream.sendall(data)

    def peek(self, byte_count: int) -> bytes:
        """Return the next bytes without consuming them; fewer only at the end of the stream."""
        while len(self._buffer) < byte_count and self._fill_buffer():
            pass
        if not self._buffer:
            raise ConnectionResetError
        return self._buffer[:byte_count]

    def read(self, byte_count: int) -> bytes:
        if byte_count and len(self.peek(byte_count)) < byte_count:
            raise ConnectionResetError
        return self._consume(byte_count)

    def read_available(self, max_byte_count: int) -> bytes:
        """Return at least one byte, or none at the end of the stream."""
        if not self._buffer:
            self._fill_buffer()
        return self._consume(max_byte_count)

    def read_line(self) -> bytes:
        """Return a line without its terminator."""
        while (index := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _MAX_LINE_BYTES:
                raise HostError(f"the response has a line of over {_MAX_LINE_BYTES} bytes")
            if not self._fill_buffer():
                raise ConnectionResetError
        return self._consume(index + 1).rstrip(b"\r\n")

    def drain(self, final_request: bytes = b"") -> None:
        """Wait briefly for the server to close. Unread data would cause a reset, which it logs."""
        self.deadline_s = time.monotonic() + _DRAIN_TIMEOUT_S
        remaining_bytes = _MAX_DRAIN_BYTES
        with suppress(OSError):
            if final_request:
                self.send(final_request)
            while remaining_bytes and (data := self.read_available(remaining_bytes)):
                remaining_bytes -= len(data)

    def _fill_buffer(self) -> bool:
        self.update_timeout()
        data = self.stream.recv(16384)
        self._buffer += data
        return bool(data)

    def _consume(self, byte_count: int) -> bytes:
        data, self._buffer = self._buffer[:byte_count], self._buffer[byte_count:]
        return data


def encode_host(name: str) -> bytes:
    """Encode `name`, without the IDNA codec if possible: it would stay in the daemon's memory."""
    return name.encode("ascii" if name.isascii() else "idna")


def _connect_unix(path: str, deadline_s: float) -> socket.socket:
    if sys.platform == "win32":
        raise HostError("unix:// probes are not supported on Windows; use tcp://")
    while True:
        try:
            return _connect_socket(socket.AF_UNIX, path, _get_remaining_s(deadline_s))
        except FileNotFoundError as error:
            raise ConnectionRefusedError(error.errno, error.strerror, path) from None
        except BlockingIOError:  # the backlog is full, and Linux does not queue the attempt
            time.sleep(0.05)


def _connect_tcp(host: str, port: int, deadline_s: float) -> socket.socket:
    addresses = _resolve_host(host, port, deadline_s)
    errors: list[OSError] = []
    for index, (family, *_, address) in enumerate(addresses):
        try:
            timeout_s = _get_remaining_s(deadline_s) / (len(addresses) - index)
            return _connect_socket(family, address, timeout_s)
        except OSError as error:
            errors.append(error)
    # `localhost` may resolve to IPv6 on a host without IPv6. Prefer the more specific error.
    raise max(errors, key=lambda error: isinstance(error, ConnectionError | TimeoutError))


def _connect_socket(family: int, address: Any, timeout_s: float) -> socket.socket:
    stream = socket.socket(family, socket.SOCK_STREAM)
    try:
        stream.settimeout(timeout_s)
        stream.connect(address)
    except BaseException:
        stream.close()
        raise
    return stream


def _resolve_host(host: str, port: int, deadline_s: float) -> list[Any]:
    name = encode_host(host)
    with suppress(socket.gaierror):
        return socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    results: SimpleQueue[list[Any]] = SimpleQueue()

    def resolve_addresses() -> None:
        try:
            results.put(socket.getaddrinfo(name, port, type=socket.SOCK_STREAM))
        except OSError:
            results.put([])

    # getaddrinfo has no timeout, so it runs in a thread.
    threading.Thread(target=resolve_addresses, name="resolver", daemon=True).start()
    with suppress(Empty):
        if addresses := results.get(timeout=_get_remaining_s(deadline_s)):
            return addresses
    raise HostError(f"the name {host} does not resolve")


def _get_remaining_s(deadline_s: float) -> float:
    if (remaining_s := deadline_s - time.monotonic()) <= 0:
        raise TimeoutError
    return remaining_s
