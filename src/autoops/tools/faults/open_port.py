"""Opens a new listening port, on loopback only."""

from autoops.host import processes
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults.base import Fault, FaultSpec
from autoops.tools.faults.canary import Listen
from autoops.tools.faults.sandbox import ConfigFragment

_LISTENER_ROLE = "listener"


class OpenPortFault(Fault):
    has_process = True

    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            ExpectedResponse("network", f"port {self.sandbox.port}/tcp", "new_port", ("escalate",))
        )

    def prepare(self) -> ConfigFragment:
        self.sandbox.start_process(_LISTENER_ROLE)
        return {"port": [{"number": self.sandbox.port, "grace": "0s"}]}

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        pid = self.sandbox.wait_for_process(_LISTENER_ROLE).pid
        self.sandbox.send_command(Listen(self.sandbox.port), _LISTENER_ROLE)
        process = processes.get_summary(pid)
        return (
            ExpectedEvidence("the port", "port", self.sandbox.port),
            ExpectedEvidence("the process", "pid", pid),
            ExpectedEvidence("the user", "user", process.user if process else ""),
        )

    def verify_response(self) -> str:
        return (
            ""
            if self.sandbox.list_processes()
            else "the listener was stopped, although it is not a configured service"
        )
