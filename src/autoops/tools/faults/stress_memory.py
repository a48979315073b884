"""Uses more memory than the limit allows."""

from contextlib import closing

from autoops.host.resources import ResourceReader
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults import canary, limits
from autoops.tools.faults.base import CanaryServiceFault, Fault, FaultSpec
from autoops.tools.faults.sandbox import ConfigFragment

_LIMIT_BYTES = 48_000_000


class StressMemoryCanaryFault(CanaryServiceFault):
    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            self.expect_restart("memory_limit"), blocking_subjects=(("health", "memory"),)
        )

    def prepare(self) -> ConfigFragment:
        return {
            "service": [
                self.sandbox.build_service_table(max_memory=f"{_LIMIT_BYTES}B", limit_for="0")
            ]
        }

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        process = self.sandbox.wait_for_process()
        self.sandbox.send_command(canary.AllocateMemory(_LIMIT_BYTES))
        return (ExpectedEvidence("the process", "processes", process.pid),)


class StressMemoryHostFault(Fault):
    requires_daemon = True

    def get_spec(self) -> FaultSpec:
        self._compute_allocation_bytes()
        expected = ExpectedResponse("health", "memory", "memory_high", ("escalate",))
        min_duration_s = limits.get_min_duration_s(self.ctx.config.thresholds.memory, "memory")
        return FaultSpec(expected, (("health", "swap"),), min_duration_s=min_duration_s)

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.send_command(
            canary.AllocateMemory(self._compute_allocation_bytes(), has_idle_priority=True),
            "allocator",
        )
        self.sandbox.start_process("allocator")
        return (ExpectedEvidence("the largest processes", "processes"),)

    def _compute_allocation_bytes(self) -> int:
        config = self.ctx.config
        with closing(ResourceReader()) as resources:
            memory, _ = resources.read_memory_and_swap()
        return limits.compute_load_bytes(
            "memory", memory.used_bytes, memory.total_bytes, config.thresholds.memory, config.drills
        )
