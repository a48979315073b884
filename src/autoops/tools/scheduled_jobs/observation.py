"""Reads the spool, the timer and the output file of one job into its state."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from autoops.config.schedule import CronExpression
from autoops.config.scheduled_jobs import JobConfig
from autoops.context import Context
from autoops.host import job_spool
from autoops.host.job_spool import SpoolEntry
from autoops.host.types.timers import JobRun, TimerStatus
from autoops.model import Instant
from autoops.state.job_units import STATE_PREFIX
from autoops.tools.scheduled_jobs import due_times, output_file
from autoops.tools.scheduled_jobs.downtime import Downtime
from autoops.tools.scheduled_jobs.due_times import Calendar, DueTime
from autoops.tools.scheduled_jobs.job_state import JobState
from autoops.tools.scheduled_jobs.last_lines import select_last_lines
from autoops.tools.scheduled_jobs.output_file import OutputFile
from autoops.units import Duration
lazy from autoops.config.secrets import collect_secrets
lazy from autoops.host import timers

_NO_RESULT_CAUSE = "`autoops job run` was killed, or could not write to the disk"
_JOURNAL_DELAY_S = 15.0
"""For this long after a run, the journal may not have all of its output."""


@dataclass
class JobObservation:
    job: JobConfig
    state: JobState
    downtime: Downtime
    timer: TimerStatus | None = None
    active_runs: list[JobRun] = field(default_factory=list)
    consumed_paths: list[Path] = field(default_factory=list)
    """The spool files to remove once `state` is saved."""
    newest_file: OutputFile | None = None
    has_writer: bool = False
    is_output_changing: bool = False
    """`newest_file` may be incomplete, so it is not yet in `state`."""
    due: DueTime | None = None

    @property
    def now(self) -> float:
        return float(self.downtime.observed_at.wall)  # a `Timestamp` would be stored as text

    @property
    def max_delay_s(self) -> float:
        return self.timer.max_delay_s if self.timer else 0.0

    @property
    def is_running(self) -> bool:
        return bool(self.active_runs) or self.has_writer


def observe_job(
    ctx: Context, job: JobConfig, downtime: Downtime, spool_roots: list[Path], quiet_s: float
) -> JobObservation:
    """Return the current facts about `job`, and save nothing.

    An output file is complete when it has no writer and has not changed for `quiet_s`.
    """
    now = downtime.observed_at
    # The spool comes first: another process removes a file only after it has saved the state.
    entries = job_spool.read_entries(spool_roots, job.name)
    state = ctx.store.key_value.get(STATE_PREFIX + job.name, JobState) or JobState(
        _get_configured_at(ctx, now)
    )
    observation = JobObservation(job, state, downtime)
    state.clamp_times(observation.now)
    _add_spool_entries(ctx, observation, entries)
    if job.unit or job.task:
        _add_timer(ctx, observation, timers.read_timer(job.unit_name, job.task))
    state.set_output_pattern(str(job.output_file or ""))
    if job.output_file:
        files = output_file.list_output_files(job.output_file, now.wall)
        _add_output(observation, files, quiet_s)
    observation.due = _get_due_time(observation)
    return observation


def add_journal_lines(ctx: Context, run: JobRun) -> JobRun:
    """Return a run of a timer with its output from the journal."""
    output = "\n".join(timers.read_last_lines(run))
    return replace(run, last_lines=select_last_lines(output, collect_secrets(ctx.config)))


def _get_configured_at(ctx: Context, now: Instant) -> float:
    """Return a time since which a new job has certainly been configured and able to run."""
    with suppress(OSError):
        file_stat = os.stat(ctx.home.config_file)
        return max(file_stat.st_mtime, file_stat.st_ctime, now.wall - now.uptime_s)
    return float(now.wall)


def _add_spool_entries(
    ctx: Context, observation: JobObservation, entries: list[SpoolEntry]
) -> None:
    job, state, now = observation.job, observation.state, observation.downtime.observed_at
    recorded_ids, ended_ids = set(state.spool_run_ids), []
    for entry in sorted(entries, key=_get_end_time):
        # systemd reports the runs of a unit, whichever user they run as.
        is_ignored = entry.user and job.unit and not job.user
        if not entry.record or is_ignored or not state.admit_user(entry.user, job.user):
            observation.consumed_paths.append(entry.path)
            continue
        run = entry.record.run
        if run.ended_at is None and not entry.is_abandoned:
            observation.active_runs.append(_sanitize_run(ctx, run))
            continue
        if entry.is_abandoned:
            is_reboot = any(process.boot_id != now.boot_id for process in entry.record.processes)
            if is_reboot and now.uptime_s < job.grace_s:
                continue  # the job may be about to run again
            cause = "the machine restarted" if is_reboot else _NO_RESULT_CAUSE
            run = replace(run, ended_at=run.started_at, failure=f"has no result, because {cause}")
        observation.consumed_paths.append(entry.path)
        ended_ids.append(run.id)
        is_superseded = entry.is_abandoned and run.started_at < state.last_run_at
        if run.id not in recorded_ids and not is_superseded:
            state.root_run_count += not entry.user
            state.add_run(_sanitize_run(ctx, run), observation.now)
    state.spool_run_ids = ended_ids or state.spool_run_ids


def _get_end_time(entry: SpoolEntry) -> float:
    return (entry.record.run.ended_at or entry.record.run.started_at) if entry.record else 0.0


def _sanitize_run(ctx: Context, run: JobRun) -> JobRun:
    """Bound the text of another user's record, and mask the secrets of the configuration."""
    lines = select_last_lines("\n".join(run.last_lines), collect_secrets(ctx.config))
    return replace(run, last_lines=lines, failure=run.failure[:300], unit=run.unit[:256])


def _add_timer(ctx: Context, observation: JobObservation, timer: TimerStatus) -> None:
    state, run, observation.timer = observation.state, timer.run, timer
    if not run:
        # A reboot discards the result of a run that ended after the last check run.
        if not state.last_run_at or observation.downtime.find_period(timer.last_triggered_at):
            triggered_at = min(timer.last_triggered_at, observation.now)
            state.last_run_at = max(state.last_run_at, triggered_at)
    elif run.ended_at is None:
        observation.active_runs.append(run)
    elif run.id != state.timer_run_id:
        state.timer_run_id = run.id
        state.add_run(run, observation.now)
    last_run = state.last_run
    if (
        last_run
        and last_run.id == state.timer_run_id
        and (last_run.failure or state.is_short or observation.job.output_file)
        and not observation.active_runs
        and (last_run is run or observation.now - state.last_run_at < _JOURNAL_DELAY_S)
    ):
        state.last_run = add_journal_lines(ctx, last_run)
    state.announce_time(timer.next_run_at, observation.now)


def _add_output(observation: JobObservation, files: list[OutputFile], quiet_s: float) -> None:
    if not files:
        return
    state, now = observation.state, observation.now
    file = observation.newest_file = files[-1]
    if state.output and file.is_same_version(state.output):
        return
    observation.has_writer = file.size_bytes is not None and output_file.has_writer(file)
    has_ended = state.last_run is not None and state.last_run_at >= file.modified_at
    observation.is_output_changing = observation.is_running or (
        abs(now - file.modified_at) < quiet_s and not has_ended
    )
    if not observation.is_output_changing:
        state.add_output(files, now)


def _get_due_time(observation: JobObservation) -> DueTime | None:
    state, timer, downtime = observation.state, observation.timer, observation.downtime
    schedule, rule = _get_schedule(observation)
    # A new calendar has due times in the past, at which the job was not yet meant to run.
    if state.schedule not in ("", schedule) and callable(rule) and not state.was_missed:
        state.excused_until = observation.now
    state.schedule = schedule
    last_run_at = max(state.last_run_at, state.written_at)
    if observation.is_output_changing and observation.newest_file:
        last_run_at = max(last_run_at, observation.newest_file.get_written_at(observation.now))
    last_run_at = max(last_run_at or state.first_seen_at, state.excused_until)
    if callable(rule):
        return due_times.get_calendar_due_time(
            rule,
            last_run_at,
            downtime,
            is_persistent=bool(timer and timer.is_persistent),
            max_delay_s=observation.max_delay_s,
        )
    return (
        due_times.get_interval_due_time(rule, last_run_at, downtime, observation.max_delay_s)
        if rule
        else None
    )


def _get_schedule(observation: JobObservation) -> tuple[str, Calendar | float]:
    """Return the schedule as text, and as a calendar or an interval. 0 means that it has none."""
    timing, timer = observation.job.schedule, observation.timer
    if timing:
        if isinstance(timing.rule, CronExpression):
            return str(timing), partial(due_times.get_next_cron_time, timing.rule.text)
        return str(timing), timing.rule
    if timer and timer.calendars:
        calendar = partial(timers.get_next_calendar_time, timer.calendars)
        return f"at {' and '.join(timer.calendars)}", calendar
    if timer and timer.interval_s:
        return f"every {Duration(timer.interval_s)}", timer.interval_s
    if times := observation.state.announced_times:
        return "by its triggers", lambda after: next((at for at in times if at > after), None)
    return "", 0.0
