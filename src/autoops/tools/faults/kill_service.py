"""Kills the canary service."""

from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryServiceFault, FaultSpec
from autoops.tools.faults.sandbox import kill_process


class KillServiceCanaryFault(CanaryServiceFault):
    def get_spec(self) -> FaultSpec:
        return FaultSpec(self.expect_restart("crashed"))

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        kill_process(self.sandbox.wait_for_process())
        return ()
