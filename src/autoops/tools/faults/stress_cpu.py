"""Uses more CPU than the limit allows."""

import os

from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults import canary, limits
from autoops.tools.faults.base import CanaryServiceFault, DrillSkippedError, Fault, FaultSpec
from autoops.tools.faults.sandbox import ConfigFragment

MAX_CORE_COUNT = 64
"""The drill starts one process for each core."""


class StressCpuCanaryFault(CanaryServiceFault):
    min_duration_s = 1.0  # longer than the canary's CPU burst at startup

    def get_spec(self) -> FaultSpec:
        return FaultSpec(self.expect_restart("cpu_limit"), blocking_subjects=(("health", "cpu"),))

    def prepare(self) -> ConfigFragment:
        # Low enough to be exceeded on a busy machine, where the canary gets part of a core.
        return {
            "service": [
                self.sandbox.build_service_table(max_cpu=12, limit_for=f"{self.min_duration_s}s")
            ]
        }

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.send_command(canary.ConsumeCpu())
        process = self.sandbox.wait_for_process(last_command=canary.ConsumeCpu)
        return (ExpectedEvidence("the process", "processes", process.pid),)


class StressCpuHostFault(Fault):
    requires_daemon = True

    def get_spec(self) -> FaultSpec:
        levels = self.ctx.config.thresholds.cpu
        if min(levels.warning, levels.critical) > 98:
            raise DrillSkippedError("thresholds.cpu is too high to be reached reliably")
        if len(self._list_roles()) > MAX_CORE_COUNT:
            raise DrillSkippedError(f"this host has more than {MAX_CORE_COUNT} cores to keep busy")
        expected = ExpectedResponse("health", "cpu", "cpu_high", ("escalate",))
        return FaultSpec(
            expected, (("health", "load"),), min_duration_s=limits.get_min_duration_s(levels, "cpu")
        )

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        for role in self._list_roles():
            self.sandbox.send_command(canary.ConsumeCpu(has_idle_priority=True), role)
            self.sandbox.start_process(role)
        # Expect no specific pid: at idle priority, the drill's processes yield to real work.
        return (ExpectedEvidence("the busiest processes", "processes"),)

    def _list_roles(self) -> list[str]:
        return [f"core-{index}" for index in range(os.cpu_count() or 1)]
