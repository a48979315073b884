"""Arms the timer that outlives autoops, and restores a drilled service at any stage."""

import dataclasses

from msgspec.structs import replace

from autoops.codec import decode, encode
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import atomic_write, commands, failsafe_timer
from autoops.host.polling import wait_until
from autoops.host.services import UP_PHASES, ServicePhase
from autoops.state.drill_lease import DrillLease
from autoops.tools.faults.base import UndoRecord
from autoops.tools.faults.sandbox import Sandbox
from autoops.tools.faults.services import config_edit
from autoops.tools.faults.services.availability import get_unavailability_reason
from autoops.tools.faults.services.hang import resume_processes
from autoops.tools.files import own_changes
from autoops.tools.services import config_versions, manual_stops
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.factory import open_backend

LEASE_COPY_NAME = "lease-copy.json"
"""In the sandbox. With it, the timer can revert the fault even if the store is lost."""
_SERVICES_COPY_NAME = "services-copy.json"
"""In the sandbox, with mode 0600. The lease cannot hold it, because `env` may contain secrets."""
_FAILSAFE_MODULE = "autoops.skills.drills.failsafe"
_MAX_START_COUNT = 3


def get_timer_name(drill_id: str) -> str:
    return f"autoops-drill-{drill_id}"


def arm_timer(ctx: Context, lease: DrillLease) -> None:
    sandbox, home, name = UndoRecord.from_lease(lease).sandbox, ctx.home, get_timer_name(lease.id)
    if drill := lease.service_drill:
        names = (drill.name, *drill.dependents)
        services = [service for service in ctx.config.services if service.name in names]
        atomic_write.write(sandbox.directory / _SERVICES_COPY_NAME, encode(services))
    atomic_write.write(sandbox.directory / LEASE_COPY_NAME, encode(lease))
    directories = map(str, (home.config_dir, home.data_dir, home.logs_dir))
    command = commands.build_module_command(_FAILSAFE_MODULE, lease.id, *directories)
    with own_changes.track(ctx, paths := failsafe_timer.list_paths(name)) as changes:
        failsafe_timer.arm(name, command, f"{sandbox.marker} autoops failsafe")
        for path in paths:
            changes.add_written(path)


def disarm_timer(ctx: Context, drill_id: str) -> None:
    name = get_timer_name(drill_id)
    with own_changes.track(ctx, paths := failsafe_timer.list_paths(name)) as changes:
        failsafe_timer.disarm(name)
        for path in paths:
            changes.add_removed(path)


def restore_service(ctx: Context, lease: DrillLease) -> None:
    """Remove the fault, and start the service and its dependents. Raise `HostError` on failure.

    A retry does not require that they work: a lasting failure is then a real incident.
    """
    undo_record, drill = UndoRecord.from_lease(lease), lease.service_drill
    name, sandbox = undo_record.target_service, undo_record.sandbox
    assert name
    resume_processes(sandbox)
    if drill and drill.engine_address:
        containers = replace(ctx.config.containers, socket=drill.engine_address)
        ctx = dataclasses.replace(ctx, config=replace(ctx.config, containers=containers))
    was_edited = False
    if drill and drill.config_file:
        line = config_edit.build_invalid_line(sandbox)
        was_edited = config_edit.remove_line(ctx, name, drill.config_file, line)
        # Otherwise the repair of an interrupted rollback would write the invalid line again.
        config_versions.set_rollback_batch(ctx, name, "")
    errors = []
    for service_name in (name, *(drill.dependents if drill else ())):
        service = ctx.config.find_service(service_name) or _load_service_copy(sandbox, service_name)
        with open_backend(ctx, service) as backend:
            is_target = service_name == name
            if is_target and was_edited and backend.get_state().phase is ServicePhase.RUNNING:
                backend.restart(service.start_timeout)  # it may have loaded the edited file
            if reason := _start_service(backend, require_probe=is_target and not lease.is_recorded):
                errors.append(f"{service_name} could not be started again ({reason})")
    if errors and not lease.is_recorded:
        raise HostError("; ".join(errors))


def _load_service_copy(sandbox: Sandbox, name: str) -> ServiceConfig:
    """Return the settings that `name` had when the timer was armed, or the defaults."""
    path = sandbox.directory / _SERVICES_COPY_NAME
    services = decode(path.read_bytes(), list[ServiceConfig]) if path.exists() else []
    return next((service for service in services if service.name == name), ServiceConfig(name))


def _start_service(backend: ServiceBackend, *, require_probe: bool) -> str:
    """Start the service if it is down. Return why it is still not up, or ""."""
    service, start_count, reason = backend.service, 0, ""

    def is_finished() -> bool:
        nonlocal start_count, reason
        state = backend.get_state()
        reason = state.cause or f"it is {state.phase}"
        if state.is_job or manual_stops.is_manually_stopped(backend.ctx, service.name, state):
            reason = ""
        elif state.phase in UP_PHASES:
            reason = get_unavailability_reason(backend) if require_probe else ""
        elif state.phase in (ServicePhase.MISSING, ServicePhase.MASKED):
            return True
        elif state.phase in (ServicePhase.CRASHED, ServicePhase.STOPPED):
            if start_count == _MAX_START_COUNT:
                return True
            start_count += 1
            backend.start(service.start_timeout)
        return not reason

    wait_until(is_finished, service.stop_timeout + service.start_timeout, 0.2)
    return reason
