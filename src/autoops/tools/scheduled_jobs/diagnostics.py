"""What `doctor` checks about the configured jobs."""

import glob
from collections.abc import Iterator

from autoops.context import Context
from autoops.errors import HostError, format_error
from autoops.model import Status
from autoops.tools.scheduled_jobs.check import observe_job_once
from autoops.tools.scheduled_jobs.observation import JobObservation

type JobDiagnostic = tuple[Status, str, str]
"""The severity, the summary and the advice."""


def diagnose_jobs(ctx: Context) -> Iterator[JobDiagnostic]:
    for job in ctx.config.jobs:
        try:
            severity, summary, advice = _diagnose_job(observe_job_once(ctx, job))
        except (HostError, OSError) as error:
            severity, summary, advice = Status.UNKNOWN, format_error(error), ""
        yield severity, f"[[job]] {job.name}: {summary}", advice


def _diagnose_job(observation: JobObservation) -> JobDiagnostic:
    job, timer, state = observation.job, observation.timer, observation.state
    if timer and timer.problem:
        return Status.CRITICAL, f"{timer.name} {timer.problem}", timer.advice
    if timer and not timer.starts_at_boot:
        advice = f"run `systemctl enable {timer.name}`"
        return Status.WARNING, f"{timer.name} is disabled, so it will not start at boot", advice
    if not state.schedule:
        return Status.WARNING, "it has no schedule, so no run counts as missed", "set schedule"
    directory = job.output_file.parent if job.output_file else None
    if directory and not glob.has_magic(str(directory)) and not directory.exists():
        return Status.WARNING, f"{directory} does not exist", "check output_file"
    if not (timer or job.output_file or state.last_run or observation.is_running):
        advice = f"start its command with `autoops job run {job.name} --`"
        return Status.OK, "no run has been recorded yet", advice
    return Status.OK, f"it runs {state.schedule}", ""
