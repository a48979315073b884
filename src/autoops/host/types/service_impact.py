"""What a service manager does when a service fails."""

from autoops.model import FrozenStruct


class ServiceImpact(FrozenStruct, frozen=True):
    has_restart_policy: bool = False
    """The service manager restarts the service after a kill, before autoops could."""
    dependents: tuple[str, ...] = ()
    """The running services that the service manager stops or restarts together with it."""
    hazard: str = ""
    """Why a failure would harm more than the service and its dependents, as a clause."""
