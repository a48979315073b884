"""Registers autoops's jobs with the operating system, replacing those of an earlier install."""

import secrets
import sys
from pathlib import Path

import msgspec

from autoops.base.action import Action, ActionResult, Rejection
from autoops.codec import to_builtins
from autoops.context import Context
from autoops.home import Home
from autoops.host import access, atomic_write, installation, self_copy
from autoops.host.types.installation import (
    DASHBOARD_JOB,
    InstallManifest,
    SystemJob,
    format_job_names,
    format_timings,
)
from autoops.model import ActionEffect, Target, TargetKind
from autoops.tools.installation import service_environment, trust

INSTALLATION_TARGET = Target.create(TargetKind.INSTALLATION, "autoops")


class Install(Action, frozen=True):
    name = "install"
    effect = ActionEffect.DISRUPTIVE

    jobs: tuple[SystemJob, ...]
    copy_reason: str = msgspec.field(default="", name="copy_because")
    """Why autoops must be copied before the service can run it, or an empty string."""

    @property
    def python(self) -> Path:
        return (
            self_copy.get_venv_python(self_copy.VENV_DIRECTORY)
            if self.copy_reason
            else Path(sys.executable)
        )

    @property
    def _has_dashboard(self) -> bool:
        return any(job.name == DASHBOARD_JOB for job in self.jobs)

    def get_description(self) -> str:
        return "install autoops"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (INSTALLATION_TARGET,)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if reason := (
            installation.get_unsupported_reason()
            or installation.get_name_conflict_reason(job.name for job in self.jobs)
        ):
            return Rejection.refused(reason)
        if reason := (
            trust.get_unsafe_reason(ctx) or access.get_untrusted_reason(installation.DIRECTORY)
        ):
            return Rejection.refused(
                "the service would run as an administrator, and another user can modify its code"
                f" or configuration: {reason}"
            )
        if self._has_dashboard and (
            reason := access.get_unreadable_reason(ctx.home.data_dir.parent)
        ):
            return Rejection.refused(
                f"the dashboard could not read the state: {reason}; choose another --home"
            )
        service_environment.collect_variables(ctx)  # raises if the service cannot get a variable
        return None

    def preview(self, ctx: Context) -> ActionResult:  # noqa: ARG002
        return ActionResult(
            self._format_summary(
                "would copy", "would start", "would remove", self._list_obsolete_jobs()
            )
        )

    def apply(self, ctx: Context) -> ActionResult:
        previous_manifest, obsolete_jobs = installation.read_manifest(), self._list_obsolete_jobs()
        installation.create_directory()
        if self.copy_reason:
            ctx.listener.on_progress(f"Copying autoops to {self_copy.VENV_DIRECTORY}")
            self_copy.stage_copy(world_readable=self._has_dashboard)

        ctx.listener.on_progress("Starting autoops")
        created_group = (
            bool(previous_manifest and previous_manifest.created_group) or not access.group_exists()
        )
        if previous_manifest:
            installation.stop_jobs(previous_manifest.jobs)
            installation.unregister_jobs(obsolete_jobs)
            if previous_manifest.data_dir != ctx.home.data_dir:
                access.unshare_state(Home.from_directory(previous_manifest.data_dir))
        installation.write_manifest(
            InstallManifest(
                ctx.home.data_dir, self.python, format_timings(self.jobs), created_group
            )
        )
        if self.copy_reason:
            self_copy.activate_copy()
        elif not self.python.is_relative_to(self_copy.VENV_DIRECTORY):
            self_copy.remove_copy()
        if self._has_dashboard and not ctx.home.web_token_file.exists():
            atomic_write.write(ctx.home.web_token_file, secrets.token_urlsafe(32))
        access.create_group()
        access.share_state(ctx.home)
        environment_note = installation.save_environment(service_environment.collect_variables(ctx))
        installation.register_jobs(self.jobs, self.python)

        job_statuses = installation.wait_until_started(self.jobs)
        self_copy.remove_interpreters(used_by=self.python)
        problems = "; ".join(status.problem for status in job_statuses if status.problem)
        detail = problems or self._format_summary("copied", "started", "removed", obsolete_jobs)
        agent_warning = service_environment.get_ssh_agent_warning(ctx)
        detail = "; ".join(filter(None, (detail, environment_note, agent_warning)))
        return ActionResult(detail, {"jobs": to_builtins(job_statuses)}, failed=bool(problems))

    def _list_obsolete_jobs(self) -> list[str]:
        manifest, timings = installation.read_manifest(), format_timings(self.jobs)
        return [name for name in manifest.jobs if name not in timings] if manifest else []

    def _format_summary(
        self, copy_verb: str, start_verb: str, remove_verb: str, obsolete_jobs: list[str]
    ) -> str:
        parts = [f"{start_verb} {format_job_names(job.name for job in self.jobs)}"]
        if obsolete_jobs:
            parts.append(f"{remove_verb} {format_job_names(obsolete_jobs)}")
        if self.copy_reason:
            parts.append(
                f"{copy_verb} autoops to {self_copy.VENV_DIRECTORY}, since {self.copy_reason}"
            )
        return "; ".join(parts)
