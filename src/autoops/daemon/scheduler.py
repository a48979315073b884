"""Runs the scheduled cycles, each in a child process with a timeout."""

import os
from functools import partial

from autoops.base.background import BackgroundTaskGroup
from autoops.config.schedule import CycleTiming
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import commands
from autoops.model import Cycle, Instant, Status
from autoops.state import cycle_runs
from autoops.units import MINUTE, Duration, Timestamp

STARTUP_DELAY_S = 2 * MINUTE
"""A machine is busy after a boot, so a cycle with an interval first waits up to this long."""
_SCHEDULED_CYCLES = (Cycle.DAILY_OPS, Cycle.INFRA, Cycle.REDTEAM)


def is_due(
    timing: CycleTiming, last_run_at: Instant | None, started_at: Instant, now: Instant
) -> bool:
    """Return whether a run is due. Runs missed during a suspend or downtime count as one."""
    if isinstance(timing.rule, Duration):
        has_delay_elapsed = now.seconds_since(started_at) >= min(timing.rule, STARTUP_DELAY_S)
        return has_delay_elapsed and (
            last_run_at is None or now.seconds_since(last_run_at) >= timing.rule
        )
    # Derived from the elapsed time, so that a wall-clock step neither repeats nor skips a run.
    reference = Timestamp(now.wall - now.seconds_since(last_run_at or started_at))
    return timing.rule.get_next_time(reference) <= now.wall


def run_child(ctx: Context, *arguments: str, timeout_s: float) -> str:
    """Run an autoops command on the same home. Return its error message, or "" on success.

    The child inherits the environment, which may contain its credentials.
    """
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("NOTIFY_", "WATCHDOG_"))
    }
    command = commands.build_module_command("autoops", *ctx.home.cli_arguments, *arguments)
    try:
        result = commands.run(command, timeout_s=timeout_s, env=environment, max_output_bytes=65536)
    except HostError as error:
        return str(error)
    return result.error_summary.removeprefix("error: ") if result.exit_code else ""


def build_unattended_flags(*, watch_only: bool) -> tuple[str, ...]:
    """Return the options with which a child follows the daemon's configuration and mode."""
    return ("--last-good", "--watch-only") if watch_only else ("--last-good",)


class CycleScheduler:
    def __init__(
        self, started_at: Instant, tasks: BackgroundTaskGroup, *, watch_only: bool
    ) -> None:
        self._started_at, self._tasks = started_at, tasks
        self._flags = build_unattended_flags(watch_only=watch_only)
        self._last_run_at: dict[str, Instant] = {}

    def tick(self, ctx: Context) -> None:
        now = ctx.now()
        for cycle in _SCHEDULED_CYCLES:
            timing = ctx.config.get_timing(cycle)
            if cycle is Cycle.REDTEAM and not ctx.config.drills.scheduled:
                continue
            if not is_due(timing, self._last_run_at.get(cycle), self._started_at, now):
                continue
            run = cycle_runs.get_last_run(ctx.store, cycle)  # from before a restart, or manual
            if run and not is_due(timing, run.started_at, self._started_at, now):
                self._last_run_at[cycle] = run.started_at
            elif self._tasks.start(f"cycle {cycle}", partial(self._run_cycle, ctx, cycle)):
                self._last_run_at[cycle] = now

    def _run_cycle(self, ctx: Context, cycle: Cycle) -> None:
        started_at, previous_run = ctx.now(), cycle_runs.get_last_run(ctx.store, cycle)
        error_message = run_child(
            ctx, "cycle", cycle, *self._flags, timeout_s=cycle_runs.TIMEOUTS_S[cycle]
        )
        now, run = ctx.now(), cycle_runs.get_last_run(ctx.store, cycle)
        if run and run != previous_run:
            ctx.listener.on_event(run.status, f"cycle {cycle}: {run.status}")
            return
        interval_s = ctx.config.get_timing(cycle).get_max_interval_s(now.wall)
        duration_s = now.seconds_since(started_at)
        failed_run = cycle_runs.CycleRun(
            now.wall,
            cycle,
            started_at,
            duration_s,
            Status.UNKNOWN,
            interval_s,
            failures=(error_message or "the child process exited without recording a result",),
        )
        cycle_runs.save_run(ctx.store, failed_run)
