"""Suspends every process of a configured service."""

from functools import cached_property
from itertools import chain

import psutil
from msgspec.structs import replace

from autoops.codec import decode, encode
from autoops.host import atomic_write
from autoops.host.process_identity import ProcessIdentity
from autoops.host.service_impact import ServiceImpact
from autoops.host.services import ServiceState
from autoops.state.drill_lease import ExpectedEvidence, ServiceDrill
from autoops.tools.faults.base import DrillFailedError, FaultSpec
from autoops.tools.faults.sandbox import Sandbox, control_process
from autoops.tools.faults.services import eligibility
from autoops.tools.faults.services.availability import DowntimeMeter
from autoops.tools.faults.services.base import ServiceFault, list_identities
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.liveness import MIN_FREEZE_DURATION_S
from autoops.units import Duration
lazy from autoops.tools.faults.services.containers import DrilledContainers

_RECORD_FILE_NAME = "suspended.json"
_HEALTHCHECK_FAILURE_FILE_NAME = "healthcheck-failed"
_HEALTHCHECK_TIMEOUT_S = MIN_FREEZE_DURATION_S - 1
"""The healthcheck must be judged before the check restarts the container."""


class HangServiceFault(ServiceFault):
    """The check detects a suspended process without a probe, but a deadlock only with one.

    So the probe or the healthcheck must also fail while the service is suspended.
    """

    def build_spec(
        self,
        drill: ServiceDrill,
        backend: ServiceBackend,  # noqa: ARG002
        state: ServiceState,  # noqa: ARG002
        impact: ServiceImpact,  # noqa: ARG002
    ) -> FaultSpec:
        service = self.service
        if not (service.has_probe or self._has_healthcheck()):
            advice = ", or give the container a healthcheck" if service.is_containerized else ""
            raise DrillFailedError(
                f"{service.name} has no probe, so a hang goes unnoticed;"
                f" set probe or probe_command{advice}"
            )
        detection_s = service.probe_interval + MIN_FREEZE_DURATION_S
        drill = replace(
            drill,
            downtime_estimate=f"up to {Duration(detection_s)} until detection, and one restart",
            approved_actions=(RestartService.name,),
        )
        return self.expect_response(drill, "hung", RestartService.name, detection_s)

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        suspended: list[ProcessIdentity] = []
        with self.open_running_service() as (backend, state):
            # A process may fork before it is suspended, so repeat until there is no new one.
            while processes := [
                process
                for process in list_identities(
                    [*chain(*eligibility.list_target_pids(backend, state))]
                )
                if process not in suspended
            ]:
                suspended += processes
                atomic_write.write(self.sandbox.directory / _RECORD_FILE_NAME, encode(suspended))
                for process in processes:
                    control_process(process, psutil.Process.suspend)
        if self._has_healthcheck() and not self._containers.run_healthcheck(_HEALTHCHECK_TIMEOUT_S):
            (self.sandbox.directory / _HEALTHCHECK_FAILURE_FILE_NAME).touch()
        return ()

    def verify_probe(self, meter: DowntimeMeter, start_s: float, end_s: float) -> str:
        service = self.service
        if (self.sandbox.directory / _HEALTHCHECK_FAILURE_FILE_NAME).exists():
            return ""
        if not service.has_probe:
            return (
                f"the healthcheck of {service.name} passes while it is suspended, so a hang goes"
                " unnoticed; use a healthcheck or a probe that needs its answer"
            )
        successes = meter.samples[service.name].successes
        # The first second is excluded, because the injection takes some of it.
        if any(start_s + 1 < sent_s and answered_s < end_s for sent_s, answered_s in successes):
            return (
                f"the probe of {service.name} passes while it is suspended, so a hang goes"
                " unnoticed; use a probe that needs its answer, such as http:// or a probe_command"
            )
        return ""

    @cached_property
    def _containers(self) -> DrilledContainers:
        return DrilledContainers(self.ctx, self.service)

    def _has_healthcheck(self) -> bool:
        return self.service.is_containerized and self._containers.has_healthcheck


def resume_processes(sandbox: Sandbox) -> None:
    """Resume the processes that the drill suspended, if they still exist."""
    if (path := sandbox.directory / _RECORD_FILE_NAME).exists():
        for process in decode(path.read_bytes(), list[ProcessIdentity]):
            control_process(process, psutil.Process.resume)
