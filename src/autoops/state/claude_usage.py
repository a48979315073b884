"""The cost of Claude, as its client reports it. Imports little, so that `status` can read it."""

from msgspec.structs import replace

from autoops.config.claude import ClaudeConfig
from autoops.model import FrozenStruct, HistoryRecord, generate_id
from autoops.store import Store
from autoops.units import Timestamp


class ClaudeUsageRecord(HistoryRecord, frozen=True, tag="spend"):
    """One Claude session."""

    purpose: str
    """`ask`, `investigate`, `score`, or the name of a cycle."""
    usd: float
    estimated: bool = False
    """The session is running or reported no cost, so its whole budget is charged."""
    failure: str = ""


class ClaudeUsageSummary(FrozenStruct, frozen=True):
    usd: float
    calls: int
    failed: int
    failure: str = ""
    """Why the last call failed, if it did."""


class BudgetReservation(FrozenStruct, frozen=True):
    record_id: str
    usage: ClaudeUsageRecord
    """`usage.usd` is the session's budget."""


def reserve_budget(
    store: Store, settings: ClaudeConfig, purpose: str, now: Timestamp
) -> BudgetReservation | None:
    """Charge a call's whole budget before it starts. Return None if no budget is left.

    Concurrent calls therefore share the daily budget, and a killed call stays charged.
    """

    def insert_record() -> BudgetReservation | None:
        remaining_usd = settings.budget_per_day - get_usage_today(store, now).usd
        if (budget_usd := round(min(settings.budget_per_call, remaining_usd), 6)) <= 0:
            return None
        reservation = BudgetReservation(
            generate_id(), ClaudeUsageRecord(now, purpose, budget_usd, estimated=True)
        )
        store.records.put(reservation.record_id, reservation.usage)
        return reservation

    return store.run_in_transaction(insert_record)


def settle_reservation(
    store: Store, reservation: BudgetReservation, cost_usd: float | None, failure: str
) -> None:
    """Replace the reserved amount with `cost_usd`, unless that is unknown."""
    usage = replace(reservation.usage, failure=failure)
    if cost_usd is not None:
        usage = replace(usage, usd=cost_usd, estimated=False)
    store.records.put(reservation.record_id, usage)


def get_usage_since(store: Store, start_time: float) -> ClaudeUsageSummary:
    calls = store.records.list_since(ClaudeUsageRecord, start_time)
    total_usd = round(sum(call.usd for call in calls), 6)
    failure_count = sum(bool(call.failure) for call in calls)
    return ClaudeUsageSummary(
        total_usd, len(calls), failure_count, calls[-1].failure if calls else ""
    )


def get_usage_today(store: Store, now: Timestamp) -> ClaudeUsageSummary:
    """Return the usage since local midnight, which `claude.budget_per_day` limits."""
    midnight = now.to_local_datetime().replace(
        hour=0, minute=0, second=0, microsecond=0, tzinfo=None
    )
    return get_usage_since(store, midnight.timestamp())


def get_last_call(store: Store) -> ClaudeUsageRecord | None:
    return next(iter(store.records.list_latest(ClaudeUsageRecord, 1)), None)


def format_usd(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"
