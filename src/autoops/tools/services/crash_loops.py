"""Detects a service that its service manager restarts repeatedly."""

from msgspec.structs import replace

from autoops.config.services import ServiceConfig
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import Instant
from autoops.tools.services.history import ServiceHistory
from autoops.units import MINUTE

_MIN_RESTART_COUNT = 3
_STABLE_DURATION_S = MINUTE
"""A run of this length always ends a crash loop."""
_STABLE_PERIOD_COUNT = 3
"""A run that lasts this many periods of the loop also ends it."""


def update_restart_counts(
    history: ServiceHistory, state: ServiceState, now: Instant
) -> ServiceHistory:
    stable_restart_count = min(history.stable_restart_count, state.auto_restart_count)
    if (
        state.phase is ServicePhase.RUNNING
        and now.seconds_since(history.started_at) >= _STABLE_DURATION_S
    ):
        stable_restart_count = state.auto_restart_count
    if (new_count := state.auto_restart_count - history.manager_restart_count) > 0:
        period_s = (
            history.started_at.seconds_since(history.restarted_at) / new_count
            if history.restarted_at
            else _STABLE_DURATION_S
        )
        history = replace(history, restarted_at=history.started_at, restart_period_s=period_s)
    return replace(
        history,
        manager_restart_count=state.auto_restart_count,
        stable_restart_count=stable_restart_count,
    )


def get_restart_count(history: ServiceHistory) -> int:
    """Return the number of restarts since the last stable run."""
    return history.manager_restart_count - history.stable_restart_count


def is_crash_looping(
    service: ServiceConfig, history: ServiceHistory, state: ServiceState, now: Instant
) -> bool:
    if state.loop_restart_count is not None:
        return state.loop_restart_count > 0
    if state.phase is ServicePhase.RECOVERING:
        return get_restart_count(history) + 1 >= _MIN_RESTART_COUNT  # with the one that is due
    is_alive = state.phase in (ServicePhase.RUNNING, ServicePhase.STARTING, ServicePhase.STOPPING)
    stable_duration_s = min(
        _STABLE_DURATION_S, max(service.stable_for, _STABLE_PERIOD_COUNT * history.restart_period_s)
    )
    return (
        is_alive
        and get_restart_count(history) >= _MIN_RESTART_COUNT
        and now.seconds_since(history.started_at) < stable_duration_s
    )
