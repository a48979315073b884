"""A client of the Docker Engine API, which Podman also serves. Each request is one connection."""

import socket
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from autoops.errors import HostError, format_error
from autoops.host.containers.model import (
    ContainerDetails,
    ContainerEvent,
    ContainerSummary,
    LogLine,
)
from autoops.host.probes.connection import ProbeConnection
from autoops.host.probes.http import peek_final_status, read_body, read_headers
from autoops.host.probes.model import decode_message
from autoops.units import DAY, Duration
lazy from autoops.host.containers.logs import parse_log

_PREFERRED_VERSION = (1, 44)
_MAX_RESPONSE_BYTES = 64 * 2**20
_NOT_FOUND = 404
_STATE_ACTIONS = (
    *("create", "start", "restart", "kill", "die", "died", "stop", "oom", "pause", "unpause"),
    *("rename", "update", "destroy", "remove", "cleanup", "health_status"),
)
"""Podman filters by its own names, `died` and `remove`. Each healthcheck emits three others."""
_STATE_FILTERS = {"type": ["container"], "event": list(_STATE_ACTIONS)}
_EVENT_BUFFER_SIZE = 256


class EngineUnavailableError(HostError):
    """The engine refused the connection, closed it, or did not answer in time."""


class EngineResponseError(HostError):
    """The engine answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ContainerEngine:
    """Thread-safe. Every failure is a `HostError` that names the address."""

    def __init__(self, address: str, timeout_s: float = 5.0) -> None:
        self.address, self.timeout_s = address, timeout_s
        self.podman_version = (0, 0)
        """Valid after the first request. It stays zero for Docker."""
        self._version_prefix = ""

    @property
    def is_podman(self) -> bool:
        return self.podman_version > (0, 0)

    def ping(self) -> None:
        """Check that the engine answers, and negotiate the API version if that is not done."""
        with self._translate_errors(self.timeout_s), closing(self._connect(self.timeout_s)) as link:
            headers = self._send_request(link, "GET", "/_ping")
        if self._version_prefix:
            return
        try:
            version = _parse_version(headers[b"api-version"].decode())
            self.podman_version = _parse_version(
                headers.get(b"libpod-api-version", b"0.0").decode()
            )
            if version > _PREFERRED_VERSION:
                versions = self._decode(b"".join(self._stream("GET", "/version")), dict[str, Any])
                minimum = _parse_version(versions.get("MinAPIVersion", "1.0"))
                version = max(_PREFERRED_VERSION, minimum)
        except KeyError, ValueError:
            raise HostError(f"{self.address} is not the API of Docker or Podman") from None
        self._version_prefix = "/v{}.{}".format(*version)

    def get_json[T](
        self, path: str, result_type: type[T], timeout_s: float | None = None, **query: object
    ) -> T:
        """GET `path`, such as `/info` or `/system/df`, and decode it as `result_type`."""
        body = bytearray()
        for piece in self._stream("GET", self._build_target(path, query), timeout_s):
            body += piece
            if len(body) > _MAX_RESPONSE_BYTES:
                raise HostError(f"{self.address} sent over {_MAX_RESPONSE_BYTES} bytes for {path}")
        return self._decode(body, result_type)

    def post_json[T](self, path: str, document: object, result_type: type[T]) -> T:
        """POST `document` to `path`, and decode the response. An empty one counts as `{}`."""
        pieces = self._stream(
            "POST", self._build_target(path, {}), body=msgspec.json.encode(document)
        )
        return self._decode(b"".join(pieces) or b"{}", result_type)

    def list_containers(self, **filters: list[str]) -> list[ContainerSummary]:
        """Return the containers, including stopped ones, that match the API's `filters`."""
        return self.get_json("/containers/json", list[ContainerSummary], all=1, filters=filters)

    def inspect_container(self, name_or_id: str) -> ContainerDetails | None:
        """Return None if no such container exists. The engine also accepts a prefix of an id."""
        try:
            return self.get_json(_build_path(name_or_id, "json"), ContainerDetails)
        except EngineResponseError as error:
            if error.status == _NOT_FOUND:
                return None
            raise

    def read_log(
        self, name_or_id: str, *, since_ns: int = 0, tail_count: int | None = None
    ) -> Generator[LogLine]:
        """Yield stdout and stderr, oldest line first. `since_ns` is inclusive."""
        query = {"stdout": 1, "stderr": 1, "timestamps": 1, "tail": tail_count}
        query_since = {"since": _format_time(since_ns) if since_ns else None}
        target = self._build_target(_build_path(name_or_id, "logs"), query | query_since)
        with closing(self._stream("GET", target)) as pieces:
            yield from parse_log(pieces)

    def control_container(
        self, name_or_id: str, operation: str, timeout_s: float, stop_timeout_s: int | None = None
    ) -> None:
        """Run `start`, `stop`, `restart` or `unpause`, and wait at most `timeout_s`."""
        target = self._build_target(_build_path(name_or_id, operation), {"t": stop_timeout_s})
        b"".join(self._stream("POST", target, timeout_s))

    def list_events(self, since_ns: int, **filters: list[str]) -> list[ContainerEvent]:
        """Return the past changes of container states that the engine still has."""
        return self._list_past_events(since_ns, _STATE_FILTERS | filters)

    def has_discarded_events(self) -> bool:
        """Return whether Docker's event buffer, which is empty at its start, has overflowed."""
        return len(self._list_past_events(0, {})) >= _EVENT_BUFFER_SIZE

    def open_events(self, since_ns: int) -> EventStream:
        """Subscribe to the changes of container states, starting with the past ones."""
        target = self._build_events_target(since_ns, filters=_STATE_FILTERS)
        with self._translate_errors(self.timeout_s):
            connection = self._connect(self.timeout_s)

        def read_pieces() -> Iterator[bytes]:
            with self._translate_errors(DAY), closing(connection):
                # Podman sends the response headers only with the first event.
                connection.deadline_s = time.monotonic() + DAY
                headers = self._send_request(connection, "GET", target)
                for piece in read_body(connection, headers, sys.maxsize):
                    connection.deadline_s = time.monotonic() + DAY
                    yield piece

        return EventStream(connection, self._parse_events(read_pieces()))

    def _list_past_events(
        self, since_ns: int, filters: dict[str, list[str]]
    ) -> list[ContainerEvent]:
        self._negotiate_version()
        until = _format_time(time.time_ns())
        # With `until`, Podman may end the response before it has read the past events.
        bound = {"stream": "false"} if self.is_podman else {"until": until}
        target = self._build_events_target(since_ns, filters=filters, **bound)
        return list(self._parse_events(self._stream("GET", target)))

    def _build_events_target(self, since_ns: int, **query: object) -> str:
        return self._build_target("/events", {"since": _format_time(max(since_ns, 10**9)), **query})

    def _negotiate_version(self) -> None:
        if not self._version_prefix:
            self.ping()

    def _parse_events(self, pieces: Iterator[bytes]) -> Iterator[ContainerEvent]:
        pending = b""
        for piece in pieces:
            *lines, pending = (pending + piece).split(b"\n")
            yield from (self._decode(line, ContainerEvent) for line in lines if line.strip())

    def _build_target(self, path: str, query: dict[str, Any]) -> str:
        self._negotiate_version()
        parameters = {
            key: msgspec.json.encode(value) if isinstance(value, dict) else value
            for key, value in query.items()
            if value not in (None, {})
        }
        return f"{self._version_prefix}{path}?{urlencode(parameters)}"

    def _stream(
        self, method: str, target: str, timeout_s: float | None = None, body: bytes = b""
    ) -> Generator[bytes]:
        timeout_s = timeout_s or self.timeout_s
        with self._translate_errors(timeout_s), closing(self._connect(timeout_s)) as connection:
            headers = self._send_request(connection, method, target, body)
            yield from read_body(connection, headers, sys.maxsize)

    def _connect(self, timeout_s: float) -> ProbeConnection:
        return ProbeConnection.open(urlsplit(self.address), time.monotonic() + timeout_s)

    def _send_request(
        self, connection: ProbeConnection, method: str, target: str, body: bytes = b""
    ) -> dict[bytes, bytes]:
        """Return the response's headers, or raise the engine's error."""
        connection.send(
            f"{method} {target} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: autoops\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
            "Connection: close\r\n\r\n".encode()
            + body
        )
        try:
            status = peek_final_status(connection)
        except HostError:
            raise HostError(f"{self.address} is not the API of Docker or Podman") from None
        headers = read_headers(connection)
        if status < 400 or target == "/_ping":
            return headers
        if status == 400:  # an upgraded engine may have dropped the negotiated version
            self._version_prefix = ""
        message = b"".join(read_body(connection, headers, 65536))
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            message = str(msgspec.json.decode(message)["message"]).encode()
        raise EngineResponseError(f"{self.address} answered: {decode_message(message)}", status)

    def _decode[T](self, body: bytes | bytearray, result_type: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=result_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise HostError(f"{self.address} sent an unexpected response: {error}") from None

    @contextmanager
    def _translate_errors(self, timeout_s: float) -> Iterator[None]:
        prefix = f"the container engine at {self.address}"
        try:
            yield
        except PermissionError:
            raise HostError(
                f"{prefix} denies access; run autoops as root, or as a user in the socket's group"
            ) from None
        except OSError as error:
            self._version_prefix = ""
            reason = _describe_connection_error(error, timeout_s)
            raise EngineUnavailableError(f"{prefix} {reason}") from None


class EventStream:
    """Iteration blocks, and ends or raises `HostError` when the connection is lost."""

    def __init__(self, connection: ProbeConnection, events: Iterator[ContainerEvent]) -> None:
        self._connection, self._events = connection, events

    def __iter__(self) -> Iterator[ContainerEvent]:
        return self._events

    def interrupt(self) -> None:
        """End the iteration, from any thread."""
        with suppress(OSError):
            self._connection.stream.shutdown(socket.SHUT_RDWR)


def _describe_connection_error(error: OSError, timeout_s: float) -> str:
    if isinstance(error, TimeoutError):
        return f"did not answer in {Duration(timeout_s)}"
    if isinstance(error, ConnectionRefusedError):
        return "is not running: " + ("no such socket" if error.filename else "connection refused")
    if isinstance(error, ConnectionError):
        return "closed the connection without a response"
    return f"is unreachable: {format_error(error)}"


def _build_path(name_or_id: str, operation: str) -> str:
    return f"/containers/{quote(name_or_id, safe='')}/{operation}"


def _format_time(time_ns: int) -> str:
    return "{}.{:09}".format(*divmod(time_ns, 10**9))


def _parse_version(text: str) -> tuple[int, int]:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)
