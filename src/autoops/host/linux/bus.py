"""A D-Bus client for systemd."""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from jeepney import (
    DBusAddress,
    DBusErrorResponse,
    HeaderFields,
    MatchRule,
    Message,
    MessageFlag,
    MessageType,
    Properties,
    message_bus,
    new_method_call,
)
from jeepney.io.blocking import open_dbus_connection

from autoops.errors import HostError, format_error
from autoops.host.linux.paths import has_systemd

assert sys.platform == "linux"

SYSTEMD_BUS_NAME = "org.freedesktop.systemd1"
MANAGER_PATH = "/org/freedesktop/systemd1"
MANAGER_INTERFACE, UNIT_INTERFACE, SERVICE_INTERFACE = (
    f"{SYSTEMD_BUS_NAME}.{name}" for name in ("Manager", "Unit", "Service")
)
_SYSTEM_BUS_PATH = "/run/dbus/system_bus_socket"
_TIMEOUT_S = 10.0
_MAX_IDLE_CONNECTION_COUNT = 2
_ACCESS_DENIED_ERRORS = ("AccessDenied", "InteractiveAuthorizationRequired")


class BusReplyError(HostError):
    """The call was delivered, and the reply is a D-Bus error."""

    def __init__(self, reply: Message) -> None:
        self.name: str = reply.header.fields[HeaderFields.error_name].rpartition(".")[2]
        if self.name in _ACCESS_DENIED_ERRORS:
            super().__init__("systemd denied the request from this user; run autoops as root")
        else:
            super().__init__(f"systemd: {reply.body[0] if reply.body else self.name}")


class SystemdBus:
    """One D-Bus connection. It is not thread-safe, except for `interrupt`."""

    def __init__(self, socket_path: str = _SYSTEM_BUS_PATH) -> None:
        if not has_systemd():
            raise HostError(
                "systemd is not running here; set `command` so that autoops starts the service"
            )
        with _translate_errors():
            self._connection = open_dbus_connection(f"unix:path={socket_path}", auth_timeout=5)
        self._socket_path = socket_path
        self._signals: deque[Message] = deque(maxlen=1000)
        self._is_reusable = True

    @staticmethod
    def acquire(socket_path: str = _SYSTEM_BUS_PATH) -> SystemdBus:
        """Return a pooled connection, or else a new one.

        A restart calls systemd in several steps, and connecting takes longer than most of them.
        """
        with suppress(IndexError):
            bus = _idle_connections[socket_path].pop()
            if not bus._connection.selector.select(0):  # readable: dbus may have closed it
                return bus
            bus.close()
        return SystemdBus(socket_path)

    def release(self) -> None:
        """Return the connection to the pool, or close it if it cannot be reused."""
        self._signals.clear()
        idle_connections = _idle_connections[self._socket_path]
        if self._is_reusable and len(idle_connections) < _MAX_IDLE_CONNECTION_COUNT:
            idle_connections.append(self)
        else:
            self.close()

    def call(self, method: str, signature: str | None = None, *arguments: object) -> Any:
        """Call `method` of the systemd manager, and return the first value of the reply."""
        [body] = self._send_and_receive([_create_call(method, signature, *arguments)])
        return body[0] if body else None

    def call_without_reply(self, method: str, signature: str, *arguments: object) -> None:
        """Call `method` and ignore the result. systemd still handles calls in order."""
        self._send_without_reply(_create_call(method, signature, *arguments))

    def read_properties(self, path: str, properties: Sequence[tuple[str, str]]) -> list[Any]:
        """Return the values of `properties`, which are (interface, name) pairs.

        `GetAll` would return hundreds of properties, which are slow to parse.
        """
        messages = [
            Properties(DBusAddress(path, SYSTEMD_BUS_NAME, interface)).get(name)
            for interface, name in properties
        ]
        return [body[0][1] for body in self._send_and_receive(messages)]

    def add_signal_match(self, *, first_argument: str = "", **fields: str) -> None:
        rule = MatchRule(type="signal", **fields)
        if first_argument:
            rule.add_arg_condition(0, first_argument)
        self._is_reusable = False  # unread signals would accumulate in the pool
        self._send_and_receive([message_bus.AddMatch(rule)])

    def receive_signal(self, timeout_s: float) -> tuple[str, str, tuple[Any, ...]] | None:
        """Return the path, name and arguments of the next signal, or None after `timeout_s`."""
        with _translate_errors():
            try:
                message = (
                    self._signals.popleft()
                    if self._signals
                    else self._connection.receive(timeout=max(timeout_s, 0))
                )
            except TimeoutError:
                return None
        fields = message.header.fields
        return fields.get(HeaderFields.path), fields.get(HeaderFields.member), message.body

    def run_job(self, timeout_s: float, method: str, signature: str, *arguments: object) -> str:
        """Queue a job, and return its result (such as `done`), or "" after `timeout_s`."""
        rule = MatchRule(
            type="signal", sender=SYSTEMD_BUS_NAME, path=MANAGER_PATH, member="JobRemoved"
        )
        try:
            request = _create_call(method, signature, *arguments)
            _, (job,) = self._send_and_receive([message_bus.AddMatch(rule), request])
            deadline = time.monotonic() + timeout_s
            while signal := self.receive_signal(deadline - time.monotonic()):
                _, name, body = signal
                if name == "JobRemoved" and body[1] == job:
                    return str(body[3])
            return ""
        finally:
            with suppress(HostError):
                self._send_without_reply(message_bus.RemoveMatch(rule))

    def interrupt(self) -> None:
        """Make a blocked call on this connection fail. Any thread may call this."""
        with suppress(OSError):
            self._connection.sock.shutdown(2)

    def close(self) -> None:
        self._connection.close()

    def _send_without_reply(self, message: Message) -> None:
        message.header.flags |= MessageFlag.no_reply_expected
        with _translate_errors():
            self._connection.send(message)

    def _send_and_receive(self, messages: list[Message]) -> list[tuple[Any, ...]]:
        """Send `messages` in one write, so that systemd wakes once. Return the reply bodies."""
        serials = [next(self._connection.outgoing_serial) for _ in messages]
        replies: dict[int, Message] = {}
        was_reusable, self._is_reusable = self._is_reusable, False
        with _translate_errors():
            self._connection.sock.sendall(
                b"".join(map(Message.serialise, messages, serials, strict=True))
            )
            while len(replies) < len(serials):
                message = self._connection.receive(timeout=_TIMEOUT_S)
                if message.header.message_type is MessageType.signal:
                    self._signals.append(message)
                elif (serial := message.header.fields.get(HeaderFields.reply_serial)) in serials:
                    replies[serial] = message
        self._is_reusable = was_reusable
        for reply in replies.values():
            if reply.header.message_type is MessageType.error:
                raise BusReplyError(reply)
        return [replies[serial].body for serial in serials]


_idle_connections: defaultdict[str, list[SystemdBus]] = defaultdict(list)


@contextmanager
def acquire_bus(socket_path: str = _SYSTEM_BUS_PATH) -> Iterator[SystemdBus]:
    bus = SystemdBus.acquire(socket_path)
    try:
        yield bus
    finally:
        bus.release()


def _create_call(method: str, signature: str | None, *arguments: object) -> Message:
    return new_method_call(
        DBusAddress(MANAGER_PATH, SYSTEMD_BUS_NAME, MANAGER_INTERFACE), method, signature, arguments
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, DBusErrorResponse) as error:  # ValueError: failed authentication
        cause = format_error(error) or "no answer"
        raise HostError(
            f"cannot reach systemd over D-Bus ({cause}); see `systemctl status dbus`"
        ) from error
