"""Restarts a configured service with an invalid line in its configuration."""

from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from autoops.config.base import RepairPolicy
from autoops.errors import AutoopsError
from autoops.host.polling import wait_until
from autoops.host.service_impact import ServiceImpact
from autoops.host.services import ServiceState
from autoops.state.drill_lease import DrillLease, ExpectedEvidence, ServiceDrill, get_lease
from autoops.tools.faults.base import DrillSkippedError, FaultSpec
from autoops.tools.faults.services import config_edit
from autoops.tools.faults.services.base import ServiceFault
from autoops.tools.services import config_versions
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.actions.restore_config import RestoreConfig
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.config_files import ConfigVersion, read_version

_RESTART_TIMEOUT_S = 1.0
_RECORDING_DELAY_S = 3.0
"""After `stable_for`, the check needs up to this long to save the last good version."""


class BreakConfigFault(ServiceFault):
    def build_spec(
        self,
        drill: ServiceDrill,
        backend: ServiceBackend,
        state: ServiceState,
        impact: ServiceImpact,  # noqa: ARG002
    ) -> FaultSpec:
        service, version = self.service, self._load_good_version()
        path = config_edit.select_file(
            version, service.name, _list_arguments(backend.list_main_pids(state))
        )
        if not path:
            raise DrillSkippedError(f"{service.name}: `config` has no text file that can be edited")
        item = version.items[path]
        broken_item = replace(item, data=item.data + config_edit.build_invalid_line(self.sandbox))
        broken_version = version.replace_items({path: broken_item})
        rollback = RestoreConfig(service.name, version.id, broken_version.id)
        drill = replace(
            drill,
            downtime_estimate="a failed start, one retry, and a start after the rollback",
            approved_actions=(RestartService.name, RestoreConfig.name),
            exact_actions={rollback.name: rollback.get_description()},
            config_file=Path(path),
            config_versions=(version.id, broken_version.id),
        )
        return self.expect_response(drill, "crashed", RestoreConfig.name, service.start_timeout)

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        lease = get_lease(self.ctx)
        assert lease
        assert lease.service_drill
        path = lease.service_drill.config_file
        assert path
        with self.open_running_service() as (backend, _):
            original_data = self._load_good_version().items[str(path)].data
            line = config_edit.build_invalid_line(self.sandbox)
            config_edit.append_line(self.ctx, path, original_data, line)
            backend.restart(_RESTART_TIMEOUT_S)  # a clean stop, so that it saves its data
        return (ExpectedEvidence("the edited file", "changed", str(path)),)

    def get_abort_reason(self, lease: DrillLease) -> str:
        drill = lease.service_drill
        assert drill
        good_id, broken_id = drill.config_versions
        last_good = config_versions.get_last_good(self.ctx, self.service.name)
        if last_good and last_good.version == broken_id:
            return (
                f"{self.service.name} works with an invalid line in {drill.config_file}, so nothing"
                " was proven; list a file that it must parse first in `config`"
            )
        with suppress(AutoopsError, OSError):  # a rollback may be replacing the file
            if self._read_version().id not in (good_id, broken_id):
                return f"the configuration of {self.service.name} was edited during the drill"
        return super().get_abort_reason(lease)

    def _read_version(self) -> ConfigVersion:
        return read_version(self.ctx.home, self.service.config)[0]

    def _load_good_version(self) -> ConfigVersion:
        """Return the version on disk, or raise `DrillSkippedError` if it is not the last good."""
        ctx, service = self.ctx, self.service
        if not service.config:
            raise DrillSkippedError(f"{service.name}: it has no `config`, so no last good version")
        if service.rollback is RepairPolicy.NEVER:
            raise DrillSkippedError(f'{service.name}: it has rollback = "never"')
        try:
            version = self._read_version()
        except (AutoopsError, OSError) as error:
            raise DrillSkippedError(f"{service.name}: {error}") from error

        def is_last_good() -> bool:
            last_good = config_versions.get_last_good(ctx, service.name)
            return bool(
                last_good and last_good.version == version.id and not last_good.rollback_batch
            )

        if not wait_until(
            is_last_good, 0 if ctx.read_only else service.stable_for + _RECORDING_DELAY_S, 0.1
        ):
            raise DrillSkippedError(
                f"{service.name}: its configuration is not saved as the last good version;"
                " that happens when it has started with these files and stayed healthy"
            )
        return version


def _list_arguments(pids: list[int]) -> list[str]:
    arguments = []
    for pid in pids:
        with suppress(psutil.Error):
            arguments += psutil.Process(pid).cmdline()
    return arguments
