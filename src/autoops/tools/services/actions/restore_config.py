"""Reverts the configuration changes that stop a service from starting, or undoes that."""

import msgspec

from autoops.base import quarantine
from autoops.base.action import Action, ActionResult, AttemptBudget, Rejection
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.services import ServicePhase
from autoops.model import ActionEffect, Target
from autoops.state import proofs, proven_repairs
from autoops.tools.services import config_versions, config_writer, preconditions
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.config_files import (
    ConfigVersion,
    find_previous_versions,
    get_change_time_ns,
    read_version,
)
from autoops.tools.services.link_targets import LinkAuthors
from autoops.tools.services.lookup import find_service, require_service
from autoops.tools.services.rollback_search import list_changes, list_writable_paths
from autoops.tools.services.rollback_trials import RollbackTrialRunner
from autoops.units import format_count

_MAX_DISPLAYED_PATHS = 3


class RestoreConfig(Action, frozen=True):
    name = "put-config"
    effect = ActionEffect.REVERSIBLE

    service: str
    version: str
    expected_version: str = msgspec.field(name="replacing")
    """The version that must still be on disk, so that no later edit is overwritten."""
    restart: bool = True
    """True for a rollback, which reverts as few changes towards `version` as possible.

    False for its undo, which writes all of `version` and restarts nothing.
    """
    batch: str = ""
    """For an undo, the quarantine batch that holds `version`. Release 0.1.0 saved it by id."""
    link_roots: dict[str, LinkAuthors] = {}
    """With `batch`, the link targets that `expected_version` includes."""

    def get_description(self) -> str:
        if self.restart:
            return (
                f"roll back the fewest configuration changes that let {self.service} start"
                f" (version {self.expected_version[:8]})"
            )
        return f"restore the edited configuration of {self.service}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        service = find_service(ctx, self.service)
        return (
            Target.for_service(self.service),
            *map(Target.for_path, service.config if service else ()),
        )

    def get_budget(self, ctx: Context) -> AttemptBudget | None:
        return AttemptBudget(3, require_service(ctx, self.service).restart_window, 0)

    def describe_missing_proof(self, ctx: Context) -> str:
        if not (self.restart and (service := find_service(ctx, self.service))):
            return ""
        return proven_repairs.describe_missing_proof(ctx, service, proofs.BREAK_CONFIG)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        service = require_service(ctx, self.service)
        target_version, current_version = self._load_versions(ctx, service)
        if target_version.roots != current_version.roots:
            return Rejection.refused(
                f"the `config` paths of {service.name} now resolve to other locations"
            )
        history, edited_version = [target_version], current_version
        if self.restart:
            history = config_versions.load_history(ctx, service.name, self.version)
            edited_version = config_versions.recover_edit(
                ctx, service.name, history, current_version
            )
        if not (changed_paths := list(find_previous_versions(history, edited_version))):
            return Rejection.unneeded("that version is already on disk")
        self._require_expected_version(current_version)
        if not (paths := list_writable_paths(history, edited_version)):
            return Rejection.refused(
                f"autoops does not read or revert the link target {changed_paths[0]}"
            )
        config_writer.check_capacity(ctx, service.name, paths)
        if not self.restart:
            return None
        with open_backend(ctx, service) as backend:
            state = backend.get_state()
            last_good = config_versions.get_last_good(ctx, service.name)
            if (
                state.phase is ServicePhase.RUNNING
                and last_good
                and last_good.version != self.version
            ):
                return Rejection.unneeded(
                    f"{service.name} has since been healthy on a newer version"
                )
            return preconditions.check_restart_preconditions(backend, state)

    def apply(self, ctx: Context) -> ActionResult:
        service = require_service(ctx, self.service)
        target_version, current_version = self._load_versions(ctx, service)
        self._require_expected_version(current_version)
        if not self.restart:
            return _write_version(ctx, service, target_version, current_version)
        history = config_versions.load_history(ctx, service.name, self.version)
        edited_version = config_versions.recover_edit(ctx, service.name, history, current_version)
        if edited_version != current_version:  # first undo the writes of an interrupted rollback
            result = _write_version(ctx, service, edited_version, current_version)
            if result.failed:
                return result
        return _roll_back_config(ctx, service, history, edited_version)

    def _load_versions(
        self, ctx: Context, service: ServiceConfig
    ) -> tuple[ConfigVersion, ConfigVersion]:
        """Return the target version and the version that is on disk."""
        if self.batch:
            current, _ = read_version(ctx.home, service.config, self.link_roots)
            target = config_writer.load_quarantined_version(ctx.home, self.batch, current)
        else:
            target = config_versions.load_version(ctx, service.name, self.version)
            current, _ = read_version(ctx.home, service.config, target.link_roots)
        return target, current

    def _require_expected_version(self, current_version: ConfigVersion) -> None:
        if self.expected_version not in (
            current_version.id,
            current_version.strip_link_targets().id,
        ):
            raise AutoopsError(f"the configuration of {self.service} has been edited again")


def _roll_back_config(
    ctx: Context,
    service: ServiceConfig,
    history: list[ConfigVersion],
    edited_version: ConfigVersion,
) -> ActionResult:
    changes = list_changes(history, edited_version, get_change_time_ns)
    changed_paths = list_writable_paths(history, edited_version)
    writer = config_writer.ConfigWriter(ctx, service.name, edited_version, changed_paths)
    config_versions.set_rollback_batch(ctx, service.name, writer.batch_path.name)
    with writer.track_changes(ctx):
        try:
            with open_backend(ctx, service) as backend:
                search = RollbackTrialRunner(backend, writer, history, edited_version)
                if not (working_version := search.find_working_version(changes)):
                    raise AutoopsError(f"it did not help: {search.error_message}")
        except (AutoopsError, OSError) as error:
            result = _build_failure_result(writer, error)
        else:
            paths = working_version.list_changed_paths(edited_version)
            suffix = ", ..." if len(paths) > _MAX_DISPLAYED_PATHS else ""
            detail = (
                f"reverted {len(paths)} of {format_count(len(changed_paths), 'changed path')}"
                f" ({', '.join(paths[:_MAX_DISPLAYED_PATHS])}{suffix})"
                f" with {format_count(search.trial_count, 'restart')}"
            )
            if search.has_reached_limit:
                detail += "; the search reached its limit, so fewer may have been enough"
            result = _build_success_result(ctx, service, writer, paths, detail)
    config_versions.set_rollback_batch(ctx, service.name, "")
    return result


def _write_version(
    ctx: Context,
    service: ServiceConfig,
    target_version: ConfigVersion,
    current_version: ConfigVersion,
) -> ActionResult:
    paths = list_writable_paths([target_version], current_version)
    writer = config_writer.ConfigWriter(ctx, service.name, current_version, paths)
    with writer.track_changes(ctx):
        try:
            writer.write(target_version)
        except (AutoopsError, OSError) as error:
            return _build_failure_result(writer, error)
    return _build_success_result(
        ctx, service, writer, paths, f"restored {format_count(len(paths), 'file')}"
    )


def _build_success_result(
    ctx: Context,
    service: ServiceConfig,
    writer: config_writer.ConfigWriter,
    paths: list[str],
    detail: str,
) -> ActionResult:
    original_version, batch = writer.original_version, writer.batch_path
    written_version, _ = read_version(ctx.home, service.config, original_version.link_roots)
    undo_action = RestoreConfig(
        service.name,
        original_version.id,
        written_version.id,
        restart=False,
        batch=batch.name,
        link_roots=original_version.link_roots,
    )
    detail += f"; the replaced files are kept for {quarantine.RETENTION} in {batch}"
    return ActionResult(detail, {"files": paths, "kept_in": str(batch)}, undo_action)


def _build_failure_result(writer: config_writer.ConfigWriter, error: Exception) -> ActionResult:
    outcome = "the edited files were restored"
    if failed_paths := writer.restore_original():
        outcome = f"{', '.join(failed_paths)} could not be restored from {writer.batch_path}"
    data = {"files": failed_paths, "kept_in": str(writer.batch_path)}
    return ActionResult(f"{format_error(error)}; {outcome}", data, failed=True)
