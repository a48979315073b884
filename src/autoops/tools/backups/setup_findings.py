"""The findings about a job's destination, hooks and timer, as opposed to its versions.

Each has its own subject, so that it neither hides nor prolongs the incident of a failed backup.
"""

from contextlib import suppress

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.types.installation import BACKUPS_JOB, DAEMON_JOB
from autoops.model import Finding, Status
from autoops.tools.backups import placement
from autoops.tools.backups.job_state import JobState
lazy from autoops.host import installation

CHECK_NAME = "backups"
DESTINATION_SUFFIX, HOOK_SUFFIX = ":destination", ":after_command"


def check_after_command(job: BackupConfig, state: JobState) -> Finding | None:
    if not (job.after_command and state.after_command_failure):
        return None
    subject = job.name + HOOK_SUFFIX
    summary = f"backup {job.name}: after_command failed: {state.after_command_failure}"
    advice = (
        "Check that the effects of before_command are reversed. Then run"
        f' "autoops backup {job.name}" or "autoops accept {subject}".'
    )
    return Finding(
        CHECK_NAME, subject, "backup_hook_failed", Status.WARNING, summary, advice=advice
    )


def check_placement(ctx: Context, job: BackupConfig, state: JobState) -> Finding | None:
    """Report a destination on the filesystem of a source, unless the operator has accepted it."""
    if state.is_mounted_by_hooks(job):
        return None
    if state.shared_filesystem_accepted or not (
        shared_sources := placement.find_shared_sources(ctx, job)
    ):
        return None
    subject = job.name + DESTINATION_SUFFIX
    summary = (
        f"backup {job.name}: {state.destination} is on the same filesystem as {shared_sources[0]}"
    )
    advice = (
        "One disk failure would lose both. If the backup disk is not mounted, mount it."
        f' If this is intended, run "autoops accept {subject}".'
    )
    return Finding(
        CHECK_NAME, subject, "backup_same_filesystem", Status.WARNING, summary, advice=advice
    )


def check_timer(ctx: Context) -> Finding | None:
    """Report the jobs whose `schedule` the timers of `install --cycles` do not run."""
    job_names = [job.name for job in ctx.config.backups if job.schedule]
    manifest = None
    with suppress(HostError, OSError):  # `doctor` reports a manifest that cannot be read
        manifest = installation.read_manifest() if job_names else None
    if not manifest or manifest.data_dir != ctx.home.data_dir:
        return None
    if manifest.jobs.keys() & {DAEMON_JOB, BACKUPS_JOB}:
        return None
    return Finding(
        CHECK_NAME,
        "backups:timer",
        "backup_timer_missing",
        Status.WARNING,
        f"no installed timer runs the backup schedule of {', '.join(job_names)}",
        advice='Run "autoops install --cycles" again, with the same options as before.',
    )
