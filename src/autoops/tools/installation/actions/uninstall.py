"""Removes what `install` created. The configuration, state, logs, reports and backups stay."""

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.context import Context
from autoops.home import Home
from autoops.host import access, installation, job_spool, self_copy
from autoops.host.types.installation import format_job_names
from autoops.model import ActionEffect, Target
from autoops.tools.installation.actions.install import INSTALLATION_TARGET


class Uninstall(Action, frozen=True):
    name = "uninstall"
    effect = ActionEffect.DISRUPTIVE
    exemptions = Exemption.DEGRADED_STORE

    def get_description(self) -> str:
        return "uninstall autoops"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (INSTALLATION_TARGET,)

    def check_preconditions(self, ctx: Context) -> Rejection | None:  # noqa: ARG002
        if not installation.read_manifest():
            return Rejection.unneeded("autoops is not installed")
        reason = installation.get_unsupported_reason()
        return Rejection.refused(reason) if reason else None

    def preview(self, ctx: Context) -> ActionResult:  # noqa: ARG002
        manifest = installation.read_manifest()
        assert manifest
        return ActionResult(
            f"would remove {format_job_names(manifest.jobs)};"
            f" the data in {manifest.data_dir} would stay"
        )

    def apply(self, ctx: Context) -> ActionResult:
        manifest = installation.read_manifest()
        assert manifest
        installation.stop_jobs(manifest.jobs)
        installation.unregister_jobs(manifest.jobs)
        access.unshare_state(Home.from_directory(manifest.data_dir))
        if textfile := ctx.config.metrics.textfile:  # a stale file would trigger an alert
            textfile.unlink(missing_ok=True)
        job_spool.remove_shared_root()  # every user can write to it, and no check would empty it
        if manifest.created_group:
            access.remove_group()
        # This process may be running from the copy, so it must import nothing after this point.
        self_copy.remove_copy()
        self_copy.remove_interpreters()
        installation.delete_manifest()
        return ActionResult(
            f"removed {format_job_names(manifest.jobs)}; the data in {manifest.data_dir} stays"
        )


class StopJobs(Uninstall, frozen=True):
    """Stops the jobs, without removing anything."""

    name = "stop-autoops"

    def get_description(self) -> str:
        return "stop autoops"

    def apply(self, ctx: Context) -> ActionResult:  # noqa: ARG002
        manifest = installation.read_manifest()
        assert manifest
        installation.stop_jobs(manifest.jobs)
        return ActionResult(f"stopped {format_job_names(manifest.jobs)}")
