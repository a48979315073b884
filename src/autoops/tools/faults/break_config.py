"""Edits a service's configuration so that the service cannot start."""

from pathlib import Path

from autoops.base import quarantine
from autoops.model import Target
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults.base import CanaryServiceFault, FaultSpec
from autoops.tools.faults.canary import INVALID_CONFIG_LINE
from autoops.tools.faults.sandbox import ConfigFragment, kill_process
from autoops.tools.services import config_versions

_VALID_CONFIG_LINE = "mode = fine"


class BreakConfigCanaryFault(CanaryServiceFault):
    requires_daemon = True

    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            ExpectedResponse("services", self.sandbox.service_name, "crashed", ("put-config",))
        )

    def prepare(self) -> ConfigFragment:
        self.sandbox.write_file(self._config_path, f"{_VALID_CONFIG_LINE}\n")
        table = self.sandbox.build_service_table(
            config=[str(self._config_path)],
            rollback="auto",
            stable_for=self.sandbox.measure_stable_duration(),
        )
        return {"service": [table]}

    def is_steady(self) -> bool:
        """Require a last good version to roll back to, as a real service would have."""
        if "services" in self.ctx.config.checks.disabled:
            return super().is_steady()
        return config_versions.get_last_good(self.ctx, self.sandbox.service_name) is not None

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.write_file(self._config_path, f"{INVALID_CONFIG_LINE}\n")
        kill_process(self.sandbox.wait_for_process())
        return (ExpectedEvidence("the edit", "diff", INVALID_CONFIG_LINE),)

    def verify_response(self) -> str:
        if _VALID_CONFIG_LINE not in self._config_path.read_text():
            return "the last good configuration was not restored"
        origin_hash = quarantine.hash_origin(Target.for_service(self.sandbox.service_name))
        quarantined_paths = quarantine.get_quarantine_directory(self.ctx.home).glob(
            f"*-{origin_hash}/*"
        )
        if not any(INVALID_CONFIG_LINE.encode() in path.read_bytes() for path in quarantined_paths):
            return "the edit was not saved in the quarantine"
        return ""

    @property
    def _config_path(self) -> Path:
        return self.sandbox.directory / "service.conf"
