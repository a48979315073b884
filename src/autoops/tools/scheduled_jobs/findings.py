"""Selects the one finding that best describes a job's problem."""

lazy from shlex import quote

from autoops.config.scheduled_jobs import CHECK_NAME
from autoops.host.error_lines import select_error_line
from autoops.host.types.timers import JobRun
from autoops.model import Evidence, Finding, Status
from autoops.tools.scheduled_jobs.observation import JobObservation
from autoops.units import DAY, HOUR, Duration, Size, Timestamp

_DEFAULT_OVERRUN_S = 6 * HOUR
"""Without `grace`, how much longer than usual a run may take, unless the next is due earlier."""
_MTIME_RESOLUTION_S = 2.0  # FAT
_WARNING_KINDS = ("job_short", "output_small", "output_in_future", "job_user_rejected")

type _Problem = tuple[str, str, str]
"""The kind, a predicate for the job's name, and the advice."""


def find_problem(observation: JobObservation) -> Finding | None:
    """Return the first problem, in the order in which one causes another."""
    for rule in (
        _check_timer,
        _check_stuck,
        _check_failed,
        _check_missed,
        _check_output,
        _check_size,
        _check_duration,
        _check_user,  # last, so that no user can hide another finding
    ):
        if problem := rule(observation):
            kind, predicate, advice = problem
            name = observation.job.name
            severity = Status.WARNING if kind in _WARNING_KINDS else Status.CRITICAL
            evidence = _build_evidence(observation, kind)
            summary = f"the job {name} {predicate}"
            return Finding(CHECK_NAME, name, kind, severity, summary, evidence, advice)
    return None


def get_oldest_run(observation: JobObservation) -> JobRun | None:
    return min(observation.active_runs, key=lambda run: run.started_at, default=None)


def _check_timer(observation: JobObservation) -> _Problem | None:
    if (timer := observation.timer) and timer.problem:
        return "timer_inactive", f"will not run: {timer.name} {timer.problem}", timer.advice
    if timer and timer.name == timer.service and not observation.job.schedule:
        advice = "Set unit to its timer, or set schedule, in its [[job]] table."
        return "timer_inactive", f"has no schedule: no single timer starts {timer.name}", advice
    return None


def _check_stuck(observation: JobObservation) -> _Problem | None:
    file, limit_s = observation.newest_file, _get_duration_limit_s(observation)
    if run := get_oldest_run(observation):
        since, activity = run.started_at, "it has been running"
    elif file and observation.has_writer:
        since, activity = file.modified_at, f"{file.path} is open, but has not been written"
    else:
        return None
    if (elapsed_s := observation.downtime.get_awake_s(since)) <= limit_s:
        return None
    return (
        "job_stuck",
        f"is stuck: {activity} for {Duration(elapsed_s)}; the limit is {Duration(limit_s)}",
        "Stop the run if it hangs. If it needs more time, set max_duration in its [[job]] table.",
    )


def _get_duration_limit_s(observation: JobObservation) -> float:
    job, run, due = observation.job, get_oldest_run(observation), observation.due
    if job.max_duration:
        return job.max_duration
    overrun_s = job.grace_s
    if not job.grace:
        previous_at = observation.state.last_run_at
        period_s = due.at - previous_at if run and due and previous_at else _DEFAULT_OVERRUN_S
        overrun_s = max(overrun_s, min(period_s, _DEFAULT_OVERRUN_S))
    return 2 * observation.state.durations.highest + overrun_s


def _check_user(observation: JobObservation) -> _Problem | None:
    user = observation.state.rejected_user
    if not user or user == observation.job.user:
        return None
    return (
        "job_user_rejected",
        f"was run by the user {user}, whose runs are not recorded",
        f'If that is intended, set user = "{user}" in its [[job]] table.',
    )


def _check_failed(observation: JobObservation) -> _Problem | None:
    state, run = observation.state, observation.state.last_run
    if not run or not run.failure or run.id == state.accepted_run_id:
        return None
    if not observation.timer and state.written_at > state.last_run_at + observation.job.grace_s:
        return None  # it has since run without `autoops job run`
    error = select_error_line(run.last_lines)
    return (
        "job_failed",
        f"failed: it {run.failure}{f': {error}' if error else ''}",
        f"Fix the cause and run it again, or dismiss this with {_format_accept(observation)}.",
    )


def _check_missed(observation: JobObservation) -> _Problem | None:
    job, state, due, timer = observation.job, observation.state, observation.due, observation.timer
    grace_s = job.grace_s + observation.max_delay_s
    if not due or observation.is_running or observation.downtime.get_awake_s(due.at) <= grace_s:
        return None
    if state.output and state.written_at >= state.last_run_at:
        history = f"{state.output.path} is {Duration(observation.now - state.written_at)} old"
    elif state.last_run_at:
        history = f"its last run was {Duration(observation.now - state.last_run_at)} ago"
    elif job.output_file:
        history = f"{job.output_file} does not exist"
    else:
        history = "no run has been recorded"
    if due.is_after_interruptions:
        return (
            "job_missed",
            f"keeps missing its runs, because the machine is off or asleep: {history}",
            "Change its schedule, or use anacron or a timer with Persistent=true.",
        )
    if timer:
        advice = f"Check the conditions and the log of {timer.service or timer.name}."
    elif job.output_file:
        advice = "Check that its scheduler runs it, and read its log."
    else:
        advice = f"Check that its scheduler runs `autoops job run {quote(job.name)} -- COMMAND`."
    return "job_missed", f"missed its run at {_format_time(due.at)}: {history}", advice


def _check_output(observation: JobObservation) -> _Problem | None:
    state, file, due = observation.state, observation.newest_file, observation.due
    pattern, run = observation.job.output_file, state.last_run
    if not pattern or observation.is_running or observation.is_output_changing:
        return None
    advice = "Read its log, and check output_file in its [[job]] table."
    has_succeeded = run is not None and not run.failure and run.id != state.accepted_run_id
    if not file:
        may_be_running = due is not None and due.at <= observation.now
        if has_succeeded or (state.output != state.accepted_output and not may_be_running):
            return "output_missing", f"has no output: {pattern} does not exist", advice
    elif (
        run
        and has_succeeded
        and _is_older(state.written_at, file.changed_at, run, state.last_run_at)
    ):
        age = Duration(observation.now - state.written_at)
        return (
            "output_stale",
            f"succeeded, but did not write {file.path}, which is {age} old",
            advice,
        )
    elif (
        file.modified_at > max(observation.now, file.changed_at) + HOUR
        and state.output != state.accepted_output
    ):
        time = _format_time(file.modified_at)
        return "output_in_future", f"has an output dated in the future: {file.path}, {time}", advice
    return None


def _is_older(written_at: float, changed_at: float, run: JobRun, ended_at: float) -> bool:
    """Return whether a file predates `run`. A copy may keep the modification time of its source."""
    started_at = min(run.started_at, ended_at) - _MTIME_RESOLUTION_S
    return (
        written_at < started_at and not started_at <= changed_at <= ended_at + _MTIME_RESOLUTION_S
    )


def _check_size(observation: JobObservation) -> _Problem | None:
    state, file = observation.state, observation.state.output
    if not file:
        return None
    advice = f"Check the file. If that is intended, run {_format_accept(observation)}."
    if file.size_bytes == 0 and not state.is_empty_accepted:
        return "output_empty", f"wrote an empty file: {file.path}", advice
    if state.is_small:
        sizes = f"{Size(file.size_bytes or 0)}, and usually at least {Size(state.sizes.lowest)}"
        return "output_small", f"wrote a far smaller file: {file.path} has {sizes}", advice
    return None


def _check_duration(observation: JobObservation) -> _Problem | None:
    state = observation.state
    if not state.is_short or not state.last_run:
        return None
    duration, lowest = Duration(state.last_run.duration_s or 0), Duration(state.durations.lowest)
    return (
        "job_short",
        f"was far shorter than usual: it took {duration}, and usually at least {lowest}",
        f"Check that it did its work. If that is intended, run {_format_accept(observation)}.",
    )


def _build_evidence(observation: JobObservation, kind: str) -> Evidence:
    state = observation.state
    run = get_oldest_run(observation) if kind == "job_stuck" else state.last_run
    return {
        "schedule": state.schedule,
        "started": _format_time(run.started_at) if run else None,
        "duration_s": run.duration_s if run else None,
        "exit_code": run.exit_code if run else None,
        "last_success": _format_time(state.last_success_at) if state.last_success_at else None,
        "last_lines": list(run.last_lines) if run else [],
    }


def _format_accept(observation: JobObservation) -> str:
    return f"`autoops accept {quote(observation.job.name)}`"


def _format_time(timestamp: float) -> str:
    return f"{Timestamp(min(max(timestamp, DAY), 2**34)).to_local_datetime():%Y-%m-%d %H:%M:%S}"
