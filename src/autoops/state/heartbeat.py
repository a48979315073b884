"""The daemon's heartbeat, which tells other processes that it runs and what it has loaded."""

import msgspec

from autoops.host.process_identity import ProcessIdentity
from autoops.model import FrozenStruct, Instant
from autoops.store import Store

HEARTBEAT_INTERVAL_S = 15.0
HEARTBEAT_TIMEOUT_S = 4 * HEARTBEAT_INTERVAL_S
_KEY = "resident"


class DaemonHeartbeat(FrozenStruct, frozen=True):
    process: ProcessIdentity
    started_at: Instant = msgspec.field(name="started")
    at: Instant
    version: str
    watch_only: bool
    ready: bool
    """Every check has run once with the current configuration."""
    fragments: tuple[str, ...] = ()
    """The file names of the fragments in that configuration."""
    receiver_count: int = msgspec.field(default=0, name="receivers")
    stopped: bool = False
    """The daemon shut down cleanly."""

    def is_live(self, now: Instant) -> bool:
        is_fresh = (
            now.boot_id == self.at.boot_id and now.seconds_since(self.at) < HEARTBEAT_TIMEOUT_S
        )
        return is_fresh and not self.stopped and not self.process.is_known_dead()


def get_last_heartbeat(store: Store) -> DaemonHeartbeat | None:
    return store.key_value.get(_KEY, DaemonHeartbeat)


def save_heartbeat(store: Store, heartbeat: DaemonHeartbeat) -> None:
    store.key_value.put(_KEY, heartbeat)
