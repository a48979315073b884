"""Repeats an overdue, corrupt or unverified backup. Every other finding needs the operator."""

from collections.abc import Iterator

from autoops.base.playbook import NoAction, Plan
from autoops.codec import from_builtins
from autoops.context import Context
from autoops.model import Finding
from autoops.tools.backups.actions.create_backup import CreateBackup
from autoops.tools.backups.check import BackupEvidence

_NO_ACTION_REASONS = {
    "backup_failed": "the backup would fail again until the cause is fixed",
    "backup_hook_failed": "after_command runs only once for each backup",
    "backup_timer_missing": "only `install` adds a timer",
    "backup_partial": "another run would miss the same files",
    "backup_shrank": "only you can confirm that the data was deleted on purpose",
    "backup_replaced": "only you can confirm that the files were replaced on purpose",
    "backup_mount_missing": "only you can confirm that the mount was removed on purpose",
    "backup_same_filesystem": "only you can provide another filesystem",
}


def generate_plans(ctx: Context, finding: Finding) -> Iterator[Plan | NoAction]:
    if finding.kind in _NO_ACTION_REASONS:
        yield NoAction(_NO_ACTION_REASONS[finding.kind])
    elif not any(job.name == finding.subject for job in ctx.config.backups):
        yield NoAction(f"backup {finding.subject} is no longer configured")
    elif (
        finding.kind == "backup_corrupt"
        and from_builtins(finding.evidence, BackupEvidence).replaced
    ):
        yield NoAction("the corrupt backup has already been replaced")
    else:
        yield Plan(CreateBackup(finding.subject, is_repair=True))
