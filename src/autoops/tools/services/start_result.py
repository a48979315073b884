"""The timeout and the result of an action that starts a service."""

from autoops.base.action import ActionResult
from autoops.host.services import TRANSITIONAL_PHASES, UP_PHASES
from autoops.tools.services.backends.base import ServiceBackend

_UNATTENDED_START_TIMEOUT_S = 1.0


def get_start_timeout_s(backend: ServiceBackend) -> float:
    """Wait for a slow start only for an operator. The daemon checks the service later instead."""
    return (
        backend.service.start_timeout
        if backend.ctx.caller.interactive
        else _UNATTENDED_START_TIMEOUT_S
    )


def build_result(backend: ServiceBackend, verb: str) -> ActionResult:
    name, state = backend.service.name, backend.get_state()
    data = {"service": name, "state": state.phase, "pid": state.pid}
    if state.phase in UP_PHASES:
        return ActionResult(f"{verb} {name}" + (f" as pid {state.pid}" if state.pid else ""), data)
    if state.phase in TRANSITIONAL_PHASES:
        return ActionResult(f"{name} is {state.phase}", data)
    error = backend.find_last_error(state)
    return ActionResult(
        f"{name} {state.cause}" + (f": {error}" if error else ""), data, failed=True
    )
