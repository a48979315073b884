"""When a backup job runs next, and when it is overdue."""

from autoops.config.backups import BackupConfig
from autoops.config.schedule import CycleTiming
from autoops.context import Context
from autoops.model import Cycle, Instant
from autoops.state import cycle_runs
from autoops.tools.backups import job_state
from autoops.tools.backups.job_state import JobState
from autoops.units import HOUR, MINUTE, Duration, Timestamp

_MIN_GRACE_S, _MAX_CRON_GRACE_S = 2 * MINUTE, 6 * HOUR


def is_job_due(ctx: Context, job: BackupConfig) -> bool:
    """Return whether an unattended caller should run `job`. Missed runs count as one.

    A job without a `schedule` is always due, because the daily-ops cycle decides when it runs.
    """
    if not job.schedule:
        return True
    return get_delay_s(job.schedule, job_state.register_job(ctx, job), ctx.now()) <= 0


def get_delay_s(schedule: CycleTiming, state: JobState, now: Instant) -> float:
    """Return the time until the next run, which is negative if that run is late.

    Failed and manual runs count too. A scheduled time that passed during a run is skipped.
    """
    if not (run := state.last_run):
        elapsed_s = now.seconds_since(state.registered_at)
        is_interval = isinstance(schedule.rule, Duration)
        return (0 if is_interval else _get_gap_s(schedule, now.wall - elapsed_s)) - elapsed_s
    elapsed_s = now.seconds_since(state.last_run_ended_at or now.backdate(run.at + run.duration_s))
    if isinstance(schedule.rule, Duration) and run.duration_s < schedule.rule:
        elapsed_s += run.duration_s
    return _get_gap_s(schedule, now.wall - elapsed_s) - elapsed_s


def get_next_run_time(ctx: Context, job: BackupConfig, state: JobState) -> Timestamp | None:
    """Return when `job` is due, or None if it runs with a daily-ops cycle that has never run."""
    now = ctx.now()
    if job.schedule:
        return Timestamp(round(now.wall + get_delay_s(job.schedule, state, now)))
    if not (cycle_run := cycle_runs.get_last_run(ctx.store, Cycle.DAILY_OPS)):
        return None
    start = now.wall - now.seconds_since(cycle_run.started_at)
    return Timestamp(round(start + _get_gap_s(ctx.config.get_timing(Cycle.DAILY_OPS), start)))


def get_max_age_s(schedule: CycleTiming, saved_at: float) -> float:
    """Return the age at which the backup from the wall-clock time `saved_at` is overdue."""
    gap_s = _get_gap_s(schedule, saved_at)
    grace_s = _get_gap_s(schedule, saved_at + gap_s) / 4
    if not isinstance(schedule.rule, Duration):
        grace_s = min(grace_s, _MAX_CRON_GRACE_S)
    return gap_s + max(grace_s, _MIN_GRACE_S)


def _get_gap_s(schedule: CycleTiming, start: float) -> float:
    """Return the time from the wall-clock time `start` to the next scheduled run."""
    if isinstance(schedule.rule, Duration):
        return schedule.rule
    next_time = schedule.rule.get_next_time(Timestamp(start))
    # In the repeated hour at the end of daylight saving time, the result is in the first pass.
    return next_time - start + (HOUR if next_time <= start else 0)
