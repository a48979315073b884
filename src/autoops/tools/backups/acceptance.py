"""What `autoops accept` does for a backup job."""

from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.tools.backups import job_state
from autoops.tools.backups.setup_findings import DESTINATION_SUFFIX, HOOK_SUFFIX, check_placement
from autoops.tools.backups.worker import is_job_running


def accept_backup(ctx: Context, subject: str) -> str | None:
    """Accept the destination's filesystem and, for the subject `NAME`, a suspect version.

    The subject `NAME:destination` accepts only the filesystem, and `NAME:after_command` only the
    failure of that command. Return None for an unknown job.
    """
    name = subject.casefold().removesuffix(DESTINATION_SUFFIX).removesuffix(HOOK_SUFFIX)
    job = next((j for j in ctx.config.backups if j.name.casefold() == name), None)
    if not job:
        return None
    if is_job_running(ctx, job):
        raise AutoopsError(f"backup {job.name} is running; accept it when it has ended")
    state = job_state.load(ctx, job)
    accepted_items = []
    if name == subject.casefold() and (suspicion := state.suspicion):
        accepted_items.append(suspicion)
        state.accept_current_version()
    if subject.casefold().endswith(HOOK_SUFFIX):
        accepted_items += filter(None, [state.after_command_failure])
        state.after_command_failure = ""
    elif check_placement(ctx, job, state):
        accepted_items.append(f"{state.destination} is on the same filesystem as its sources")
        state.shared_filesystem_accepted = True
    job_state.save(ctx, job, state)
    return f"backup {job.name}: {'; '.join(accepted_items) or 'there is nothing to accept'}"
