"""Makes a running service ignore its probe and requests to stop."""

from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryServiceFault, FaultSpec
from autoops.tools.faults.canary import Hang
from autoops.tools.faults.sandbox import ConfigFragment


class HangServiceCanaryFault(CanaryServiceFault):
    requires_daemon = True

    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            self.expect_restart("hung"), (("network", f"port {self.sandbox.port}/tcp"),)
        )

    def prepare(self) -> ConfigFragment:
        table = self.sandbox.build_service_table(
            with_probe=True, probe_interval="100ms", probe_timeout="400ms", probe_failures=2
        )
        return {"service": [table]}

    def is_steady(self) -> bool:
        return self.sandbox.is_responding()

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        process = self.sandbox.wait_for_process()
        self.sandbox.send_command(Hang())
        return (ExpectedEvidence("the hung process", "processes", process.pid),)

    def verify_response(self) -> str:
        if any(record.last_command == Hang.__name__ for record in self.sandbox.list_processes()):
            return "the hung process is still running"
        return "" if self.sandbox.is_responding() else "the service still does not answer requests"
