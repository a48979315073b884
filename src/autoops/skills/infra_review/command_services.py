"""Starts and removes `command` services, which have no service manager."""

from graphlib import TopologicalSorter

from autoops import guard
from autoops.config.base import RepairPolicy
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.services import ServicePhase
from autoops.model import ActionStatus, AuditEntry
from autoops.tools.services import config_versions, history, manual_stops
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from autoops.tools.services.actions.start_command import StartCommand
from autoops.tools.services.backends.command import CommandBackend
lazy from autoops.tools.services.actions.remove_command import RemoveCommandService


def start_commands(ctx: Context) -> list[AuditEntry]:
    """Start, in `depends_on` order, each `command` that is new in this boot or was changed.

    A crashed command is left to incident response. One that is no longer configured keeps running,
    and a new service with the same command adopts its process.
    """
    services_by_name = {service.name: service for service in ctx.config.services if service.command}
    dependencies = {service.name: service.depends_on for service in ctx.config.services}
    start_order = TopologicalSorter(dependencies).static_order()
    return [
        entry
        for name in start_order
        if name in services_by_name and (entry := _start_command(ctx, services_by_name[name]))
    ]


def remove_command(ctx: Context, name: str) -> None:
    """Stop a `command` service that is no longer configured, and delete its state. Idempotent."""
    backend = CommandBackend(ctx, ServiceConfig(name))
    if backend.load_run() or backend.output_path.exists():
        entry = guard.execute_action(ctx, RemoveCommandService(name), "it is no longer configured")
        if entry.result not in (ActionStatus.DONE, ActionStatus.DRY_RUN):
            raise HostError(f"could not remove {name}: {entry.detail}")
    if not ctx.read_only:
        manual_stops.clear_manual_stop(ctx, name)
        history.delete(ctx, name)
        config_versions.delete_versions(ctx, name)


def _start_command(ctx: Context, service: ServiceConfig) -> AuditEntry | None:
    backend = CommandBackend(ctx, service)
    state = backend.get_state()
    backend.rotate_output()
    if (state.run_id and not backend.is_outdated()) or manual_stops.is_manually_stopped(
        ctx, service.name, state
    ):
        return None
    if state.phase is not ServicePhase.RUNNING:
        entry = guard.execute_action(
            ctx, StartCommand(service.name), "it is configured with a command"
        )
        state = backend.get_state()
        if not (state.phase is ServicePhase.RUNNING and backend.is_outdated()):  # as after a rename
            return entry
    if service.repair is RepairPolicy.AUTO and not config_versions.has_changed_since_start(
        ctx, service, state
    ):
        action = RestartService(service.name, RestartCause.NEW_COMMAND)
        entry = guard.execute_action(ctx, action, "its settings changed")
        if entry.result is not ActionStatus.DEFERRED:
            return entry
    ctx.log(f"the new settings of {service.name} take effect at its next restart")
    return None
