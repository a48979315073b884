"""Restores a backup into a directory."""

from pathlib import Path

import msgspec

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.context import Context
from autoops.model import ActionEffect, Target
from autoops.tools.backups import job_state
from autoops.tools.backups.backends.factory import create_backend
from autoops.tools.backups.history import VersionReader
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.restore import restore_version


class RestoreBackup(Action, frozen=True):
    job: str
    target_directory: Path = msgspec.field(name="to")
    version: str = ""
    paths: tuple[str, ...] = ()
    overwrite: bool = False
    host: str = ""
    """Consider only the versions that this host wrote."""

    name = "restore-backup"
    effect = ActionEffect.DESTRUCTIVE
    # A machine that needs a restore may be unable to write the audit log to disk.
    exemptions = Exemption.DEGRADED_STORE

    def get_description(self) -> str:
        return f"restore {self.job}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_path(self.target_directory),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not ctx.caller.interactive:
            return Rejection.refused("only an operator can restore a backup")
        if self.target_directory.exists() and not self.target_directory.is_dir():
            return Rejection.refused(f"{self.target_directory} is not a directory")
        return None

    def preview(self, ctx: Context) -> ActionResult:
        return self._restore(ctx, dry_run=True)

    def apply(self, ctx: Context) -> ActionResult:
        return self._restore(ctx, dry_run=False)

    def _restore(self, ctx: Context, *, dry_run: bool) -> ActionResult:
        job = get_job(ctx, self.job)
        return self._restore_from(create_backend(ctx, job), job_state.load(ctx, job), dry_run)

    def _restore_from(
        self, reader: VersionReader, state: job_state.JobState, dry_run: bool
    ) -> ActionResult:
        return restore_version(
            reader,
            state,
            self.target_directory,
            self.version,
            self.paths,
            host=self.host,
            overwrite=self.overwrite,
            dry_run=dry_run,
        )
