"""Reads the restart policy, the failure actions and the reverse dependencies of a unit."""

import sys

from autoops.host import commands
from autoops.host.types.service_impact import ServiceImpact
from autoops.host.types.services import ServiceState

assert sys.platform == "linux"

_ACTION_PROPERTIES = ("FailureAction", "SuccessAction", "StartLimitAction")
_DEPENDENT_PROPERTIES = ("RequiredBy", "BoundBy", "ConsistsOf")
_RESTARTING_POLICIES = ("always", "on-failure", "on-abnormal", "on-abort")


def read_service_impact(state: ServiceState) -> ServiceImpact:
    """Return the impact of a failure of the unit in `state`; for a group, of that member."""
    own_names = {*state.names, *state.members}
    units = [_read_properties(name) for name in state.names]
    names = {name for u in units for key in _DEPENDENT_PROPERTIES for name in u[key].split()}
    dependents = tuple(
        name.removesuffix(".service")
        for name in sorted(names - own_names)
        if name.endswith(".service") and _read_properties(name)["SubState"] == "running"
    )
    hazards = (
        f"its unit has {key}={action}"
        for key in _ACTION_PROPERTIES
        if (action := units[0].get(key, "none")) != "none"
    )
    return ServiceImpact(units[0]["Restart"] in _RESTARTING_POLICIES, dependents, next(hazards, ""))


def _read_properties(unit: str) -> dict[str, str]:
    keys = ",".join(("Restart", "SubState", *_ACTION_PROPERTIES, *_DEPENDENT_PROPERTIES))
    result = commands.run(
        ["systemctl", "show", "--all", f"--property={keys}", "--", unit], timeout_s=30
    ).require_success(f"cannot read the properties of {unit}")
    return dict(line.partition("=")[::2] for line in result.stdout.splitlines())
