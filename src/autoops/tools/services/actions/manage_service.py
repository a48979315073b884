"""Starts, stops, enables or disables a configured service on request."""

from contextlib import closing

from msgspec.structs import replace

from autoops.base.action import Action, ActionResult, Rejection
from autoops.config.base import ConfigChoice, RepairPolicy
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.services import TRANSITIONAL_PHASES, ServiceManager, ServicePhase, ServiceState
from autoops.model import ActionEffect, Target
from autoops.tools.services import manual_stops, preconditions, start_result
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.lookup import find_service, require_service


class ServiceVerb(ConfigChoice):
    START = "start"
    STOP = "stop"
    ENABLE = "enable"
    DISABLE = "disable"


class ManageService(Action, frozen=True):
    name = "manage-service"
    effect = ActionEffect.DISRUPTIVE

    service: str
    verb: ServiceVerb

    def get_description(self) -> str:
        return f"{self.verb} {self.service}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        service = find_service(ctx, self.service)
        return (Target.for_service(service.name if service else self.service),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        service = require_service(ctx, self.service)
        if not ctx.caller.interactive and (
            self.verb != ServiceVerb.START or service.repair != RepairPolicy.AUTO
        ):
            return Rejection.refused(f"only an operator may {self.verb} {service.name}")
        with open_backend(ctx, service) as backend:
            state = backend.get_state()
            if state.phase is ServicePhase.MISSING:
                return Rejection.refused(f"{service.name} {state.cause}")
            if self.verb == ServiceVerb.START:
                return _check_start(backend, state)
            if self.verb == ServiceVerb.STOP:
                return _check_stop(backend, state)
            return self._check_autostart_change(backend, state)

    def apply(self, ctx: Context) -> ActionResult:
        service = require_service(ctx, self.service)
        if self.verb in (ServiceVerb.ENABLE, ServiceVerb.DISABLE):
            return self._set_autostart(service.name)
        with open_backend(ctx, service) as backend:
            if self.verb == ServiceVerb.STOP:
                return _stop_service(backend)
            result = start_service(backend)
        undo = None if result.failed else ManageService(service.name, ServiceVerb.STOP)
        return replace(result, undo=undo)

    def _check_autostart_change(
        self, backend: ServiceBackend, state: ServiceState
    ) -> Rejection | None:
        name, should_enable = backend.service.name, self.verb == ServiceVerb.ENABLE
        if backend.service.command:
            return Rejection.refused(
                f"{name} starts whenever autoops does; run `autoops install` to start both at boot"
            )
        if backend.service.is_containerized:
            return Rejection.refused(
                f"{name} runs in a container, whose restart policy decides if it starts at boot"
            )
        with closing(ServiceManager()) as manager:
            if manager.is_enabled(name) == should_enable:
                return Rejection.unneeded(f"{name} is already {self.verb}d")
        return None if should_enable else preconditions.check_stop_preconditions(backend, state)

    def _set_autostart(self, name: str) -> ActionResult:
        with closing(ServiceManager()) as manager:
            if self.verb == ServiceVerb.ENABLE:
                manager.enable(name)
                return ActionResult(
                    f"{name} will start at boot", undo=ManageService(name, ServiceVerb.DISABLE)
                )
            manager.disable(name)
            return ActionResult(
                f"{name} will not start at boot", undo=ManageService(name, ServiceVerb.ENABLE)
            )


def start_service(backend: ServiceBackend) -> ActionResult:
    """Clear the manual stop of the service, and start it. Call this only inside an action."""
    manual_stops.clear_manual_stop(backend.ctx, backend.service.name)
    backend.start(start_result.get_start_timeout_s(backend))
    return start_result.build_result(backend, "started")


def _check_start(backend: ServiceBackend, state: ServiceState) -> Rejection | None:
    name = backend.service.name
    if state.phase is ServicePhase.RUNNING:
        return Rejection.unneeded(f"{name} is already running")
    if not backend.ctx.caller.interactive:
        if state.phase is not ServicePhase.CRASHED and not backend.service.restart_stopped:
            return Rejection.refused(f"{name} did not crash, so only an operator may start it")
        if rejection := preconditions.check_stop_preconditions(backend, state):
            return rejection
    return preconditions.check_start_preconditions(backend, state)


def _check_stop(backend: ServiceBackend, state: ServiceState) -> Rejection | None:
    if state.phase is not ServicePhase.RUNNING and manual_stops.is_manually_stopped(
        backend.ctx, backend.service.name, state
    ):
        return Rejection.unneeded(f"{backend.service.name} is already stopped")
    return preconditions.check_stop_preconditions(backend, state)


def _stop_service(backend: ServiceBackend) -> ActionResult:
    """Stop the service. Record the manual stop first, so that no check sees a failure."""
    ctx, name = backend.ctx, backend.service.name
    manual_stops.record_manual_stop(ctx, name, backend.get_state())
    try:
        backend.stop()
    except HostError:
        manual_stops.clear_manual_stop(ctx, name)
        raise
    if (state := backend.get_state()).phase in (ServicePhase.RUNNING, *TRANSITIONAL_PHASES):
        return ActionResult(f"{name} is still {state.phase}", failed=True)
    # The service manager may have restarted the service meanwhile, which changed its run id.
    manual_stops.record_manual_stop(ctx, name, state)
    detail = f"stopped {name}; autoops will not restart it until it is started again"
    return ActionResult(detail, undo=ManageService(name, ServiceVerb.START))
