"""Kills the main process of a configured service."""

import random

import psutil
from msgspec.structs import replace

from autoops.host import process_tree
from autoops.host.process_identity import wait_for_exit
from autoops.host.service_impact import ServiceImpact
from autoops.host.services import ServiceState
from autoops.state.drill_lease import MANAGER_RESTART, ExpectedEvidence, ServiceDrill
from autoops.tools.faults.base import DrillSkippedError, Fault, FaultSpec
from autoops.tools.faults.sandbox import control_process
from autoops.tools.faults.services import eligibility
from autoops.tools.faults.services.base import ServiceFault, list_identities
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.backends.base import ServiceBackend
lazy from autoops.tools.faults.services.containers import DrilledContainers

_SNAPSHOT_PROGRAMS = ("redis-server", "valkey-server", "keydb-server", "dragonfly")
"""These acknowledge a write before they store it, and save their data at SIGTERM."""
_EXIT_TIMEOUT_S = 1.0


class KillServiceFault(ServiceFault):
    def build_spec(
        self,
        drill: ServiceDrill,
        backend: ServiceBackend,
        state: ServiceState,
        impact: ServiceImpact,
    ) -> FaultSpec:
        service = self.service
        if (
            service.is_containerized
            and _list_snapshot_pids(eligibility.list_target_pids(backend, state)[1])
            and not DrilledContainers(self.ctx, service).is_restarted_after(exit_code=0)
        ):
            raise DrillSkippedError(
                f"{service.name}: a kill would lose its unsaved data, and a clean exit is not"
                ' restarted; give the container the restart policy "unless-stopped"'
            )
        if impact.has_restart_policy:
            drill = replace(drill, downtime_estimate="its manager's restart delay and one start")
            return self.expect_response(drill, "crashed", MANAGER_RESTART)
        drill = replace(
            drill, downtime_estimate="one start", approved_actions=(RestartService.name,)
        )
        return self.expect_response(drill, "crashed", RestartService.name)

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        with self.open_running_service() as (backend, state):
            main_pids, pids = eligibility.list_target_pids(backend, state)
        # A wrapper's death would get such a program killed, so only the program is signalled.
        snapshot_pids = _list_snapshot_pids(pids)
        processes = list_identities(snapshot_pids or main_pids)
        for process in processes:
            control_process(
                process, psutil.Process.terminate if snapshot_pids else psutil.Process.kill
            )
        wait_for_exit(processes, _EXIT_TIMEOUT_S)
        return ()


class KillAnyServiceFault(Fault):
    """The drill in scope `host` that names no service. It selects one for `KillServiceFault`.

    `drill = true` alone consents only to the kill of a system service that nothing depends on.
    """

    def get_spec(self) -> FaultSpec:
        candidates = [service for service in self.ctx.config.services if service.drill]
        reasons = []
        for service in random.sample(candidates, len(candidates)):
            try:
                spec = KillServiceFault(self.ctx, self.sandbox, service.name).get_spec()
            except DrillSkippedError as error:
                reasons.append(str(error))
                continue
            assert spec.service_drill
            assert spec.expected
            if not service.is_system_service:
                reason = "it is a `command` service" if service.command else "it is a container"
            elif dependents := spec.service_drill.dependents:
                reason = f"{dependents[0]} depends on it"
            elif MANAGER_RESTART in spec.expected.actions:
                reason = "its service manager restarts it"
            else:
                return spec
            reasons.append(f"{service.name}: {reason}, so it is drilled only with --service")
        raise DrillSkippedError("; ".join(sorted(reasons)) or "no [[service]] has drill = true")

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        raise NotImplementedError("the lease names a service, so KillServiceFault injects")


def _list_snapshot_pids(pids: list[int]) -> list[int]:
    usages = process_tree.measure_usage(pids)
    return [usage.pid for usage in usages if usage.name in _SNAPSHOT_PROGRAMS]
