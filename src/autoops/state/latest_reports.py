"""The last report of each check, for the views of the current state."""

import msgspec

from autoops.model import CheckReport, FrozenStruct, Instant
from autoops.store import Store

_PREFIX = "report:"


class LatestReport(FrozenStruct, frozen=True):
    at: Instant
    report: CheckReport
    window_reasons: dict[str, str] = msgspec.field(default={}, name="in_window")
    """By subject, the maintenance window that covered its finding.

    It is stored because the dashboard cannot read the configuration.
    """


def read_all(store: Store) -> dict[str, LatestReport]:
    return store.key_value.get_by_prefix(_PREFIX, LatestReport)


def read(store: Store, check: str) -> LatestReport | None:
    return store.key_value.get(_PREFIX + check, LatestReport)


def save(store: Store, latest: LatestReport) -> None:
    store.key_value.put(_PREFIX + latest.report.check, latest)


def delete(store: Store, check: str) -> None:
    store.key_value.delete(_PREFIX + check)
