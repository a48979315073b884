"""Measures the outages of one service from the check's observations."""

from msgspec.structs import replace

from autoops.context import Context
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import Instant
from autoops.state import outages
from autoops.state.outages import OpenOutage
from autoops.units import MINUTE, Timestamp

_MAX_REBOOT_GAP_S = 2 * MINUTE
"""A check run at most this long before a boot is taken as the start of the reboot."""


class DowntimeRecorder:
    """Records outages with the times at which the service manager reports a change of state.

    A change that only a probe detects is placed halfway between two observations.
    """

    def __init__(self, ctx: Context, name: str, last_checked_at: Instant | None) -> None:
        self._ctx, self._name = ctx, name
        self._observed_at = last_checked_at
        self._has_observed = False
        self._recovered_at: Instant | None = None
        self.outage = outages.load_open(ctx.store, name)
        self.cause_started_at = 0.0  # of the latest outage of a dependency

    def record_observation(
        self, state: ServiceState, observed_at: Instant, *, is_available: bool
    ) -> None:
        previous_observed_at = self._observed_at or observed_at
        if observed_at.seconds_since(previous_observed_at) < 0 or (
            observed_at == self._recovered_at and not is_available
        ):
            return  # it has been recorded already
        # The daemon is notified of an exit at once, so that time needs no estimate.
        is_time_exact = self._has_observed and state.phase is not ServicePhase.RUNNING
        self._observed_at, self._has_observed = observed_at, True
        if observed_at.boot_id != previous_observed_at.boot_id:
            self._open_reboot_outage(previous_observed_at, observed_at)
        elif not self.outage and previous_observed_at.wall < state.stopped_at <= observed_at.wall:
            self._save_outage(
                OpenOutage(Timestamp(state.stopped_at), observed_at.backdate(state.stopped_at))
            )
        midpoint = Timestamp((previous_observed_at.wall + observed_at.wall) / 2)
        if not is_available and not self.outage:
            has_cause = previous_observed_at.wall < self.cause_started_at <= observed_at.wall
            estimated_start = Timestamp(self.cause_started_at) if has_cause else midpoint
            started_at = observed_at.wall if is_time_exact else estimated_start
            self._save_outage(
                OpenOutage(
                    started_at,
                    observed_at,
                    uncertainty_s=observed_at.seconds_since(previous_observed_at),
                )
            )
        elif is_available and self.outage:
            has_restarted = previous_observed_at.wall < state.started_at <= observed_at.wall
            self._recovered_at = observed_at
            self.close_outage(state.started_at if has_restarted else midpoint)

    def record_expected_stop(self, now: Instant) -> None:
        """Record that the service is not expected to run, so that its last stop is no outage."""
        self._observed_at = now
        self.close_outage(now.wall)

    def mark_failure(self) -> None:
        if self.outage and not self.outage.is_failure:
            self._save_outage(replace(self.outage, is_failure=True))

    def close_outage(self, ended_at: float) -> None:
        if self.outage and not self._ctx.read_only:
            outages.close(self._ctx.store, self._name, self.outage, ended_at)
        self.outage = None

    def _open_reboot_outage(self, previous_observed_at: Instant, now: Instant) -> None:
        booted_at = now.wall - now.uptime_s
        started_at = previous_observed_at.wall
        if started_at < booted_at - _MAX_REBOOT_GAP_S:  # reports exclude the powered-off time
            self.close_outage(previous_observed_at.wall)
            started_at = Timestamp(booted_at)
        self._save_outage(replace(self.outage or OpenOutage(started_at, now), confirmed_at=now))

    def _save_outage(self, outage: OpenOutage) -> None:
        self.outage = outage
        if not self._ctx.read_only:
            outages.save_open(self._ctx.store, self._name, outage)
