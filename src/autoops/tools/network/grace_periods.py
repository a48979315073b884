"""Distinguishes a short-lived listener, such as a test server or tunnel, from a lasting one."""

from collections.abc import Collection

from autoops.context import Context
from autoops.host.network import ListeningSocket
from autoops.model import Instant

LOOPBACK_GRACE_S = 60.0
_FIRST_SEEN_KEY = "network:first-seen"


class GracePeriodTracker:
    """Stores when each socket was first seen, so that the daemon, cycles and `check` agree."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._grace_s = {port.number: float(port.grace) for port in ctx.config.ports}
        self._first_seen = ctx.store.key_value.get(_FIRST_SEEN_KEY, dict[str, Instant]) or {}

    def select_in_grace_period(
        self, sockets: Collection[ListeningSocket], now: Instant
    ) -> set[ListeningSocket]:
        """Return the `sockets` that are in their grace period, and stop tracking absent sockets."""
        keys = {
            socket: _build_key(socket) for socket in sockets if self._get_grace_period_s(socket)
        }
        first_seen = {key: self._first_seen.get(key, now) for key in keys.values()}
        if first_seen != self._first_seen:
            self._ctx.store.key_value.put(_FIRST_SEEN_KEY, first_seen)
            self._first_seen = first_seen
        return {
            s
            for s, key in keys.items()
            if now.seconds_since(first_seen[key]) < self._get_grace_period_s(s)
        }

    def _get_grace_period_s(self, socket: ListeningSocket) -> float:
        return self._grace_s.get(socket.port, LOOPBACK_GRACE_S if is_loopback(socket) else 0.0)


def is_loopback(socket: ListeningSocket) -> bool:
    return socket.address == "::1" or socket.address.startswith(("127.", "::ffff:127."))


def _build_key(socket: ListeningSocket) -> str:
    """Include the socket id, so that each run of a periodic job has its own grace period."""
    return f"{socket.port}/{socket.protocol} {socket.socket_id}"
