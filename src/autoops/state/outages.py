"""The intervals in which a configured service did not serve its clients, for any reason."""

from collections.abc import Collection

import msgspec

from autoops.model import FrozenStruct, HistoryRecord, Instant
from autoops.store import Store
from autoops.units import Timestamp

_KEY_PREFIX = "services:outage:"


class Outage(HistoryRecord, frozen=True, tag="outage"):
    """A recorded outage. `at` is its end, or the current time if it has not ended."""

    subject: str
    started_at: Timestamp
    is_failure: bool = False
    """The service had a finding, which a routine restart does not cause."""


class OpenOutage(FrozenStruct, frozen=True):
    started_at: Timestamp
    """An estimate, if the service failed between two probes."""
    confirmed_at: Instant = msgspec.field(name="confirmed")
    """The earliest moment of this boot at which the service is known to have been down."""
    is_failure: bool = False
    uncertainty_s: float = 0.0
    """How long before `confirmed_at` the outage may have begun, if only a probe detected it."""


def close_unconfigured(store: Store, names: Collection[str], now: Instant) -> None:
    """End the open outages of all services except `names`, since they are no longer monitored."""
    for name, outage in store.key_value.get_by_prefix(_KEY_PREFIX, OpenOutage).items():
        if name not in names:
            close(store, name, outage, now.wall)


def load_open(store: Store, name: str) -> OpenOutage | None:
    return store.key_value.get(_KEY_PREFIX + name, OpenOutage)


def save_open(store: Store, name: str, outage: OpenOutage) -> None:
    store.key_value.put(_KEY_PREFIX + name, outage)


def close(store: Store, name: str, outage: OpenOutage, ended_at: float) -> None:
    def save_record() -> None:
        store.records.add(_to_record(name, outage, ended_at))
        store.key_value.delete(_KEY_PREFIX + name)

    store.run_in_transaction(save_record)


def list_since(store: Store, since: float, now: Instant) -> list[Outage]:
    """Return the outages that ended after `since` or are still open."""
    open_outages = store.key_value.get_by_prefix(_KEY_PREFIX, OpenOutage).items()
    return [
        *store.records.list_since(Outage, since),
        *(_to_record(*o, now.wall) for o in open_outages),
    ]


def _to_record(name: str, outage: OpenOutage, ended_at: float) -> Outage:
    started_at = Timestamp(min(outage.started_at, ended_at))  # the clock may have been set back
    return Outage(Timestamp(ended_at), name, started_at, outage.is_failure)
