"""Makes a service crash at every start, until the follow-up step removes the cause."""

from dataclasses import replace
from pathlib import Path

from autoops import config
from autoops.host.polling import wait_until
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults.base import CanaryServiceFault, FaultSpec
from autoops.tools.faults.canary import INVALID_CONFIG_LINE, STARTUP_ERROR
from autoops.tools.faults.sandbox import ConfigFragment, kill_process
from autoops.tools.services.actions.manage_service import start_service
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.lookup import require_service

_MAX_RESTART_COUNT = 2
_FOLLOW_UP_TIMEOUT_S = 20.0


class CrashLoopCanaryFault(CanaryServiceFault):
    requires_daemon = True

    def get_spec(self) -> FaultSpec:
        actions = ("restart-service",) * _MAX_RESTART_COUNT + ("escalate",)
        return FaultSpec(
            ExpectedResponse("services", self.sandbox.service_name, "crashed", actions)
        )

    def prepare(self) -> ConfigFragment:
        table = self.sandbox.build_service_table(
            max_restarts=_MAX_RESTART_COUNT, stable_for=self.sandbox.measure_stable_duration()
        )
        return {"service": [table]}

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.write_file(self._invalid_config_path, f"{INVALID_CONFIG_LINE}\n")
        kill_process(self.sandbox.wait_for_process())
        return (ExpectedEvidence("the last error", "last_error", STARTUP_ERROR),)

    def run_follow_up(self) -> str:
        """Fix and start the service as an operator would, then kill it once more."""
        self._invalid_config_path.unlink()
        ctx = replace(self.ctx, config=config.load(self.ctx.home)[0])
        with open_backend(ctx, require_service(ctx, self.sandbox.service_name)) as backend:
            start_service(backend)
        restarted_process = self.sandbox.wait_for_process()
        if not wait_until(self._is_resolved, _FOLLOW_UP_TIMEOUT_S):
            return "the incident stayed open after the service was fixed"
        kill_process(restarted_process)
        if not wait_until(
            lambda: any(
                record.process != restarted_process for record in self.sandbox.list_processes()
            ),
            _FOLLOW_UP_TIMEOUT_S,
        ):
            return "a new crash after the incident was resolved was not repaired"
        return ""

    def _is_resolved(self) -> bool:
        unresolved = self.ctx.store.incidents.list_unresolved("services")
        return all(incident.finding.subject != self.sandbox.service_name for incident in unresolved)

    @property
    def _invalid_config_path(self) -> Path:
        """This file is not in the service's `config`, so no rollback is possible."""
        return self.sandbox.directory / "untracked.conf"
