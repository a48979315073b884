"""The record of each cycle that ran."""

import msgspec

from autoops.model import Cycle, HistoryRecord, Instant, Status
from autoops.store import Store
from autoops.units import HOUR

TIMEOUTS_S = {
    Cycle.MONITORING: HOUR,
    Cycle.DAILY_OPS: 12 * HOUR,
    Cycle.INFRA: HOUR,
    Cycle.REDTEAM: HOUR,
}
"""A scheduled cycle that takes longer is terminated."""


class CycleRun(HistoryRecord, frozen=True, tag="cycle"):
    cycle: Cycle
    started_at: Instant = msgspec.field(name="started")
    duration_s: float = msgspec.field(name="took_s")
    status: Status
    interval_s: float | None = msgspec.field(name="every_s")
    """The longest time until the next run, if the cycle is scheduled."""
    lead: str = "rules"
    failures: tuple[str, ...] = ()
    """Errors of the steps that no other check reports."""
    reason: str = msgspec.field(default="", name="why")
    """The summary of the worst step, unless the status is OK."""

    def is_overdue(self, now: Instant) -> bool:
        return (
            self.interval_s is not None
            and now.seconds_since(self.started_at) > 2 * self.interval_s + self.duration_s + 180
        )


def get_last_run(store: Store, cycle: Cycle) -> CycleRun | None:
    return store.key_value.get(f"cycle:{cycle}", CycleRun)


def save_run(store: Store, run: CycleRun) -> None:
    store.key_value.put(f"cycle:{run.cycle}", run)
    store.records.add(run)
