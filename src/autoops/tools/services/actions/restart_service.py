"""Restarts a configured service."""

from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec.structs import replace

from autoops.base.action import Action, ActionResult, AttemptBudget, Exemption, Rejection
from autoops.config.base import RepairPolicy
from autoops.context import Context
from autoops.host import process_tree
from autoops.host.services import TRANSITIONAL_PHASES, UP_PHASES, ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.model import ActionEffect, Target
from autoops.tools.services import manual_stops, preconditions, start_result
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.lookup import find_service, require_service
from autoops.tools.services.probe import probe_service
lazy from autoops.state import proofs, proven_repairs

_QUICK_PROBE_TIMEOUT_S = 1.0
_MAX_SNAPSHOT_COUNT = 10


class RestartCause(StrEnum):
    """The reason for a restart, which must still apply when the restart begins."""

    REQUESTED = "requested"
    """An operator requested it. For any other caller it is treated as `DOWN`."""
    DOWN = "down"
    HUNG = "hung"
    PROBE_ERROR = "probe_error"
    OVER_LIMIT = "over_limit"
    DELETED_FILE = "deleted_file"
    NEW_COMMAND = "new_command"


class RestartService(Action, frozen=True):
    name = "restart-service"
    effect = ActionEffect.DISRUPTIVE
    exemptions = Exemption.DEGRADED_STORE

    service: str
    cause: RestartCause = RestartCause.REQUESTED
    run_id: str = msgspec.field(default="", name="run")
    """The run that failed. A later run is not restarted."""
    mount: Path | None = None
    """For `deleted_file`: the filesystem that is short of space."""
    container: str = ""
    """The container at fault, if the service has containers."""
    precedes_rollback: bool = False
    """This is the one retry before an automatic rollback, so the rollback's proof covers it."""

    def get_description(self) -> str:
        is_named = self.container not in ("", self.service)
        return f"restart {self.service}" + f" (container {self.container})" * is_named

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        service = find_service(ctx, self.service)
        return (Target.for_service(service.name if service else self.service),)

    def get_budget(self, ctx: Context) -> AttemptBudget | None:
        service = find_service(ctx, self.service)
        if not service or self.cause is RestartCause.NEW_COMMAND:
            return None
        return AttemptBudget(service.max_restarts, service.restart_window, service.backoff)

    def describe_missing_proof(self, ctx: Context) -> str:
        service = find_service(ctx, self.service)
        if not service or service.repair is not RepairPolicy.PROVEN:
            return ""
        fault_by_cause = {
            RestartCause.REQUESTED: proofs.KILL_SERVICE,
            RestartCause.DOWN: proofs.KILL_SERVICE,
            RestartCause.HUNG: proofs.HANG_SERVICE,
        }
        fault = proofs.BREAK_CONFIG if self.precedes_rollback else fault_by_cause.get(self.cause)
        return proven_repairs.describe_missing_proof(ctx, service, fault)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        service = require_service(ctx, self.service)
        is_operator_request = ctx.caller.interactive and self.cause is RestartCause.REQUESTED
        if service.repair is RepairPolicy.NEVER and not is_operator_request:
            return Rejection.refused(f'{service.name} has repair = "never"')
        if (
            service.repair is RepairPolicy.ASK
            and self.cause is RestartCause.REQUESTED
            and not is_operator_request
        ):
            return Rejection.refused(f'{service.name} has repair = "ask", so it needs approval')
        with open_backend(ctx, service) as backend:
            state = backend.get_state()
            return preconditions.check_restart_preconditions(backend, state) or (
                None if is_operator_request else self._check_restart_needed(backend, state)
            )

    def apply(self, ctx: Context) -> ActionResult:
        service, is_hung = require_service(ctx, self.service), self.cause is RestartCause.HUNG
        with open_backend(ctx, service) as backend:
            pids = backend.list_pids(backend.get_state())[:_MAX_SNAPSHOT_COUNT] if is_hung else []
            snapshots = [process_tree.snapshot_process(pid) for pid in pids]
            manual_stops.clear_manual_stop(ctx, service.name)
            timeout_s = start_result.get_start_timeout_s(backend)
            if ctx.caller.interactive and self.cause is RestartCause.REQUESTED:
                backend.restart(timeout_s)
            else:
                backend.repair(timeout_s, is_hung=is_hung, container=self.container)
            result = start_result.build_result(backend, "restarted")
        return replace(result, data=result.data | ({"processes_before": snapshots} if pids else {}))

    def _check_restart_needed(
        self, backend: ServiceBackend, state: ServiceState
    ) -> Rejection | None:
        name = backend.service.name
        if state.is_job_running or (state.is_job and state.phase not in UP_PHASES):
            return Rejection.refused(f"{name} is a job, which only an operator may run again")
        if state.phase is ServicePhase.RECOVERING:
            return Rejection.deferred(f"its service manager is restarting {name}")
        if state.phase in TRANSITIONAL_PHASES:
            return Rejection.deferred(f"{name} is {state.phase}")
        if self.cause in (RestartCause.REQUESTED, RestartCause.DOWN):
            if state.phase in UP_PHASES:
                return Rejection.unneeded(f"{name} is {state.phase}")
            if state.phase is ServicePhase.STOPPED and not backend.service.restart_stopped:
                return Rejection.refused(f"{name} {state.cause}, and does not set restart_stopped")
            return None
        if state.phase is not ServicePhase.RUNNING or self.run_id not in ("", state.run_id):
            return Rejection.unneeded(f"{name} has since been stopped or restarted")
        return self._check_cause_persists(backend, state)

    def _check_cause_persists(
        self, backend: ServiceBackend, state: ServiceState
    ) -> Rejection | None:
        service = backend.service
        match self.cause:
            case RestartCause.HUNG if state.health is HealthStatus.FAILING:
                pass
            case RestartCause.HUNG if _is_frozen(backend, state):
                pass
            case RestartCause.HUNG | RestartCause.PROBE_ERROR if service.has_probe:
                # The check has just waited for the full timeout, but an approval may be hours old.
                timeout_s: float = service.probe_timeout
                if self.cause is RestartCause.HUNG and not backend.ctx.caller.interactive:
                    timeout_s = min(timeout_s, _QUICK_PROBE_TIMEOUT_S)
                probe_result = probe_service(service, timeout_s)
                if (
                    probe_result.is_ok
                    or probe_result.is_starting
                    or (self.cause is RestartCause.HUNG and not probe_result.is_unresponsive)
                ):
                    return Rejection.unneeded(f"{service.name} answers again")
            case RestartCause.HUNG:
                symptom = "unhealthy" if service.is_containerized else "frozen"
                return Rejection.unneeded(f"{service.name} is no longer {symptom}")
            case RestartCause.DELETED_FILE:
                pids = backend.list_pids(state)
                if not any(process_tree.has_deleted_file_open(pid, self.mount) for pid in pids):
                    return Rejection.unneeded(f"{service.name} no longer holds a deleted file")
            case RestartCause.NEW_COMMAND:
                if not (isinstance(backend, CommandBackend) and backend.is_outdated()):
                    return Rejection.unneeded(f"{service.name} runs as it is configured")
        return None


def _is_frozen(backend: ServiceBackend, state: ServiceState) -> bool:
    pids = backend.list_main_pids(state)
    return bool(pids) and process_tree.count_switches_if_frozen(pids) is not None
