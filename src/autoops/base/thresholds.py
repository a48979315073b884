"""Compares values with thresholds, with a minimum duration to raise and hysteresis to clear."""

import msgspec
from msgspec.structs import replace

from autoops.config.base import ThresholdLevels
from autoops.context import Context
from autoops.model import Cycle, FrozenStruct, Instant, Status
from autoops.units import MINUTE

HYSTERESIS_RATIO = 0.97
"""A raised status clears only when the value falls below this fraction of its threshold."""
_SAVE_INTERVAL_S = 30.0


class ThresholdState(FrozenStruct, frozen=True):
    observed_at: Instant = msgspec.field(name="seen")
    status: Status = Status.OK
    warning_since: Instant | None = None
    critical_since: Instant | None = None


def evaluate_threshold(
    previous_state: ThresholdState | None, value: float, levels: ThresholdLevels, now: Instant
) -> ThresholdState:
    previous_state = previous_state or ThresholdState(now)

    def get_exceeded_since(level: float, start: Instant | None, is_raised: bool) -> Instant | None:
        return (start or now) if value >= level * (HYSTERESIS_RATIO if is_raised else 1) else None

    def is_sustained(start: Instant | None, is_raised: bool) -> bool:
        return start is not None and (is_raised or now.seconds_since(start) >= levels.hold)

    was_critical = previous_state.status is Status.CRITICAL
    was_raised = previous_state.status is not Status.OK
    warning_since = get_exceeded_since(
        min(levels.warning, levels.critical), previous_state.warning_since, was_raised
    )
    critical_since = get_exceeded_since(
        levels.critical, previous_state.critical_since, was_critical
    )
    status = Status.WARNING if is_sustained(warning_since, was_raised) else Status.OK
    if is_sustained(critical_since, was_critical):
        status = Status.CRITICAL
    return ThresholdState(now, status, warning_since, critical_since)


class ThresholdTracker:
    """A check's threshold states, stored so that minimum durations span restarts and cycles."""

    def __init__(self, ctx: Context, check: str) -> None:
        self._ctx, self._key = ctx, f"gauges:{check}"
        self._saved_at = ctx.now()
        # Stored state is stale after a gap that is much longer than the interval between runs.
        config = ctx.config
        gap_s = max(
            config.get_timing(Cycle.MONITORING).get_max_interval_s(self._saved_at.wall),
            config.checks.interval,
        )
        self._max_age_s = 2 * gap_s + MINUTE
        stored = ctx.store.key_value.get(self._key, tuple[Instant, dict[str, ThresholdState]])
        self._is_stored = stored is not None
        self._has_history = bool(stored and self._is_fresh(stored[0], self._saved_at))
        self._states = stored[1] if stored and self._has_history else {}
        self._is_dirty = True

    @property
    def ignores_min_duration(self) -> bool:
        """True for a read-only run without history, which cannot wait for a minimum duration."""
        return self._ctx.read_only and not self._has_history

    def evaluate(self, name: str, value: float, levels: ThresholdLevels, now: Instant) -> Status:
        previous_state = self._states.get(name)
        if previous_state is None and value < levels.warning and value < levels.critical:
            return Status.OK
        if self.ignores_min_duration:
            levels = ThresholdLevels(levels.warning, levels.critical)
        if previous_state and not self._is_fresh(previous_state.observed_at, now):
            previous_state = None
        state = self._states[name] = evaluate_threshold(previous_state, value, levels, now)
        self._is_dirty |= not previous_state or state != replace(previous_state, observed_at=now)
        if state.warning_since is None:
            del self._states[name]
        return state.status

    def is_pending(self, name: str) -> bool:
        """Return whether `name` is over a threshold, but not yet for the minimum duration."""
        return name in self._states and self._states[name].status is Status.OK

    def save(self, now: Instant) -> None:
        """Store the states if they changed or a periodic save is due. Call this after each run."""
        # With no value over a threshold, a save only records that the history has no gap.
        interval_s = _SAVE_INTERVAL_S if self._states else self._max_age_s / 2
        if self._is_dirty or now.seconds_since(self._saved_at) >= interval_s:
            self._states = {
                name: s for name, s in self._states.items() if self._is_fresh(s.observed_at, now)
            }
            self._ctx.store.key_value.put(self._key, (now, self._states))
            self._saved_at, self._is_dirty, self._is_stored = now, False, True

    def delete(self) -> None:
        """Delete the stored states, if any. Call this instead of `save` when nothing is tracked."""
        if self._is_stored:
            self._ctx.store.key_value.delete(self._key)
            self._is_stored = False

    def _is_fresh(self, observed_at: Instant, now: Instant) -> bool:
        return (
            observed_at.boot_id == now.boot_id and now.seconds_since(observed_at) <= self._max_age_s
        )
