"""The preconditions that all actions on a service share."""

from autoops.base.action import Rejection
from autoops.host import services
from autoops.host.services import ServicePhase, ServiceState
from autoops.tools.services import manual_stops
from autoops.tools.services.backends.base import ServiceBackend


def check_start_preconditions(backend: ServiceBackend, state: ServiceState) -> Rejection | None:
    name = backend.service.name
    if state.phase in (ServicePhase.MISSING, ServicePhase.MASKED):
        return Rejection.refused(f"{name} {state.cause}")
    if backend.ctx.caller.interactive:
        return None
    if state.is_paused:
        return Rejection.refused(f"{name} is paused, and only an operator may resume it")
    if manual_stops.is_manually_stopped(backend.ctx, name, state):
        return Rejection.refused(
            f"{name} was stopped on request, and only an operator may start it again"
        )
    if services.is_shutting_down():
        return Rejection.deferred("the machine is shutting down", 5)
    if backend.is_upgrading():
        return Rejection.deferred(f"the package of {name} is being upgraded", 2)
    return None


def check_restart_preconditions(backend: ServiceBackend, state: ServiceState) -> Rejection | None:
    return check_stop_preconditions(backend, state) or check_start_preconditions(backend, state)


def check_stop_preconditions(backend: ServiceBackend, state: ServiceState) -> Rejection | None:
    if reason := state.names and services.get_protection_reason(state.names):
        return Rejection.refused(f"{backend.service.name} is protected, since {reason}")
    return None
