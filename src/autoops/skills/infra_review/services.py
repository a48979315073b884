"""`manage-services`: shows the state of the configured services, and controls one on request."""

from contextlib import closing

from autoops import guard
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError
from autoops.host.services import UP_PHASES, ServiceManager, ServicePhase
from autoops.host.types.services import HealthStatus
from autoops.model import AuditEntry, FrozenStruct
from autoops.state import drill_lease
from autoops.tools.services import manual_stops
from autoops.tools.services.actions.manage_service import ManageService, ServiceVerb
from autoops.tools.services.actions.remove_command import StopUnconfiguredCommand
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.backends.command import find_unconfigured_commands
from autoops.tools.services.backends.factory import create_backend
from autoops.tools.services.lookup import require_service
from autoops.units import Timestamp

VERBS = ("restart", *ServiceVerb)


class ServiceStatus(FrozenStruct, frozen=True):
    name: str
    state: str
    """A `ServicePhase` value; `held` if stopped through autoops; `unhealthy`; or `unknown`."""
    pid: int | None = None
    since: Timestamp | None = None
    enabled: bool | None = None
    """Whether it starts at boot. None for a `command`, which starts with autoops."""
    detail: str = ""


def list_statuses(ctx: Context, name: str | None = None) -> list[ServiceStatus]:
    """Return the status of the service `name`, or of all services except a drill's canary."""
    services = [require_service(ctx, name)] if name else list(ctx.config.services)
    if not name and (lease := drill_lease.get_lease(ctx)):
        services = [service for service in services if not lease.is_canary_subject(service.name)]
    with closing(ServiceManager()) as manager:
        return [_get_status(ctx, manager, service) for service in services]


def manage_service(ctx: Context, name: str, verb: str) -> AuditEntry:
    """Apply `verb` to the service `name` through the guard. Only an operator may stop one.

    An unconfigured service is refused, except to stop a `command` that autoops started.
    """
    verb = verb.strip().lower()
    if verb not in VERBS:
        raise AutoopsError(f'unknown action "{verb}": expected one of {", ".join(VERBS)}')
    if verb == ServiceVerb.STOP and any(
        backend.service.name == name for backend in find_unconfigured_commands(ctx)
    ):
        return guard.execute_action(ctx, StopUnconfiguredCommand(name), "on request")
    action = RestartService(name) if verb == "restart" else ManageService(name, ServiceVerb(verb))
    return guard.execute_action(ctx, action, "on request")


def _get_status(ctx: Context, manager: ServiceManager, service: ServiceConfig) -> ServiceStatus:
    name = service.name
    try:
        state = create_backend(manager, ctx, service).get_state()
        is_managed = service.is_system_service and state.phase is not ServicePhase.MISSING
        is_enabled = manager.is_enabled(name) if is_managed else None
    except HostError as error:
        return ServiceStatus(name, "unknown", detail=str(error))
    if state.phase not in UP_PHASES and manual_stops.is_manually_stopped(ctx, name, state):
        return ServiceStatus(name, "held", enabled=is_enabled, detail="was stopped on request")
    started_at = Timestamp(state.started_at) if state.phase is ServicePhase.RUNNING else None
    label = "unhealthy" if state.health is HealthStatus.FAILING else state.phase.value
    label = ServicePhase.RECOVERING.value if state.loop_restart_count else label
    detail = f"{state.container} {state.cause}".strip() if state.cause else ""
    return ServiceStatus(name, label, state.pid, started_at, is_enabled, detail)
