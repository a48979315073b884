"""Reads the recovery actions and the dependents of a Windows service."""

import sys

from autoops.host.types.service_impact import ServiceImpact
from autoops.host.types.services import ServiceState
from autoops.host.windows import scm
from autoops.host.windows.service_status import FailureAction

assert sys.platform == "win32"


def read_service_impact(state: ServiceState) -> ServiceImpact:
    """Return the impact of a failure of the service in `state`."""
    with scm.require_service(state.names[0]) as service:
        actions, hazard = service.get_failure_actions(), ""
        if state.pid and service.is_process_shared(state.pid):
            hazard = "its process also hosts other services"
        elif actions is None:
            hazard = "its recovery actions cannot be read"
        elif actions - {FailureAction.RESTART}:
            hazard = "one of its recovery actions reboots the machine or runs a program"
        return ServiceImpact(bool(actions), tuple(service.list_dependents()), hazard)
