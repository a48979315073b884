"""Saves the configuration that a service loaded, and each later version that it may have loaded."""

import os
from collections.abc import Callable
from contextlib import suppress

from autoops.base.background import BackgroundTask, NotifyingBackgroundTask
from autoops.config.base import RepairPolicy
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.services import ServiceState
from autoops.model import Instant, Status
from autoops.tools.services import config_versions
from autoops.tools.services.config_files import ConfigVersion, read_version
from autoops.tools.services.evaluation import ServiceEvaluation, create_failure

_RETRY_DELAY_S = 60.0
_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.5, 5.0


class ConfigRecorder:
    """Records the configuration for one start or reload of a service.

    It reads the files at once, before they can be edited. Then it polls them, so that each version
    that lasts for `stable_for` becomes a checkpoint.
    """

    def __init__(
        self,
        ctx: Context,
        service: ServiceConfig,
        state: ServiceState,
        on_done: Callable[[bool], None],
    ) -> None:
        self.loaded_at = state.loaded_at
        self._is_reload = state.loaded_at > state.started_at
        self.task: BackgroundTask[tuple[ConfigVersion, float] | None] | None = None
        self.error_message = ""
        last_good = config_versions.get_last_good(ctx, service.name)
        self.due_s = 0.0
        self._is_saved = bool(last_good and last_good.loaded_at == self.loaded_at)
        self._is_first_read_pending = not (
            self._is_saved and last_good and last_good.has_link_targets
        )
        self._ctx, self._service, self._on_done = ctx, service, on_done
        self._stable_at_s = ctx.now().backdate(self.loaded_at).uptime_s + service.stable_for
        self._poll_interval_s = min(
            max(service.stable_for, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S
        )
        self._candidate: ConfigVersion | None = None
        self._checkpoint: ConfigVersion | None = None
        self._paths: tuple[str, ...] = ()
        self._stat_signatures: list[tuple[int, ...]] | None = None

    def update(self, now: Instant, *, is_healthy: bool) -> None:
        try:
            self._poll_and_save(now, is_healthy)
        except (AutoopsError, OSError) as error:
            self.due_s = now.uptime_s + _RETRY_DELAY_S
            if self._candidate or self._checkpoint:  # a full disk is not a service failure
                self._ctx.log(
                    f"cannot save the configuration of {self._service.name}: {format_error(error)}"
                )
                self._checkpoint = self._stat_signatures = None
            elif self._is_saved or not self._is_first_read_pending:  # an edit may be in progress
                self.due_s = now.uptime_s + _MAX_POLL_INTERVAL_S
            else:
                self.error_message = f"its configuration cannot be saved: {format_error(error)}"

    def _poll_and_save(self, now: Instant, is_healthy: bool) -> None:
        ctx, service = self._ctx, self._service
        if self.task and self.task.is_done():
            task, self.task = self.task, None
            if result := task.get_result():
                self._accept_version(*result)
        if self._checkpoint and is_healthy:
            config_versions.save_checkpoint(ctx, service.name, self._checkpoint)
            self._checkpoint = None
        if now.uptime_s < self.due_s:
            return
        if not self._candidate:
            self.due_s = now.uptime_s + self._poll_interval_s
            self.task = self.task or NotifyingBackgroundTask(
                self._read_if_changed, self._on_done, should_notify=bool
            )
        elif is_healthy:
            save_version = (
                config_versions.record_reload if self._is_reload else config_versions.save_last_good
            )
            save_version(ctx, service.name, self._candidate, self.loaded_at)
            self._candidate, self.due_s = None, now.uptime_s + _MIN_POLL_INTERVAL_S
        else:
            self.due_s = now.uptime_s + 1

    def _accept_version(self, version: ConfigVersion, changed_at: float) -> None:
        if not version.items:
            self._stat_signatures = None
            raise AutoopsError(f"{self._service.config[0]} does not exist; correct `config`")
        is_loaded = self._is_first_read_pending and changed_at <= self.loaded_at
        self.error_message, self._is_first_read_pending = "", False
        if self._ctx.read_only:
            return
        if is_loaded:
            self._candidate, self.due_s = version, self._stable_at_s
        else:
            self._checkpoint = version

    def _read_if_changed(self) -> tuple[ConfigVersion, float] | None:
        """Read the version in a background thread. If unchanged, this costs one lstat per entry."""
        stat_signatures = list(map(_get_stat_signature, self._paths))
        if stat_signatures == self._stat_signatures:
            return None
        version, changed_at = read_version(self._ctx.home, self._service.config)
        self._paths = (*version.roots, *version.link_roots, *version.items)
        self._stat_signatures = stat_signatures
        return version, changed_at


def evaluate_interrupted_rollback(
    ctx: Context, service: ServiceConfig, state: ServiceState
) -> ServiceEvaluation | None:
    """Return a finding if a killed rollback left the files of a running service partly reverted."""
    edit = None
    if service.rollback is not RepairPolicy.NEVER:
        with suppress(AutoopsError, OSError):
            edit = config_versions.find_interrupted_rollback(ctx, service)
    if not edit:
        return None
    description = "runs after an interrupted rollback, which may have reverted more than necessary"
    finding = create_failure(
        service, state, "rollback_interrupted", description, severity=Status.WARNING
    ).finding
    assert finding
    return ServiceEvaluation(edit.mark_as_cause(finding))


def _get_stat_signature(path: str) -> tuple[int, ...]:
    try:
        file_stat = os.lstat(path)
    except OSError:
        return ()
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
