"""The base class of the faults of a configured service."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError
from autoops.host.containers import find_engine_address
from autoops.host.process_identity import ProcessIdentity, get_identity
from autoops.host.service_impact import ServiceImpact
from autoops.host.services import ServiceState
from autoops.state.drill_lease import DrillLease, ExpectedResponse, ServiceDrill
from autoops.state.proofs import compute_settings_digest
from autoops.tools.faults.base import DrillSkippedError, Fault, FaultSpec
from autoops.tools.faults.sandbox import Sandbox
from autoops.tools.faults.services import eligibility
from autoops.tools.faults.services.availability import DowntimeMeter, find_unavailable
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.lookup import find_service, require_service


class ServiceFault(Fault):
    """A fault of a real service, with that service's own probe, limits and timings."""

    def __init__(self, ctx: Context, sandbox: Sandbox, service_name: str) -> None:
        super().__init__(ctx, sandbox)
        self._service_name = service_name

    @cached_property
    def service(self) -> ServiceConfig:
        return require_service(self.ctx, self._service_name)

    def get_spec(self) -> FaultSpec:
        ctx, service = self.ctx, self.service
        self._skip_if(eligibility.get_policy_rejection(ctx, service))
        try:
            with open_backend(ctx, service) as backend:
                state = backend.get_state()
                self._skip_if(eligibility.get_state_rejection(backend, state))
                impact = eligibility.read_impact(backend, state)
                self._skip_if(impact.hazard or find_unavailable(ctx, [service]))
                dependents = self._list_dependents(impact)
                for name in dependents:
                    self._skip_if(eligibility.get_dependent_rejection(ctx, name))
                drill = ServiceDrill(
                    service.name,
                    compute_settings_digest(service),
                    dependents,
                    engine_address=self._find_engine_address(dependents),
                )
                return self.build_spec(drill, backend, state, impact)
        except HostError as error:
            raise DrillSkippedError(f"{service.name}: {error}") from error

    @abstractmethod
    def build_spec(
        self,
        drill: ServiceDrill,
        backend: ServiceBackend,
        state: ServiceState,
        impact: ServiceImpact,
    ) -> FaultSpec:
        """Return the spec for a service that may be drilled, or raise `DrillSkippedError`."""

    def get_abort_reason(self, lease: DrillLease) -> str:  # noqa: ARG002
        """Return why the fault must be reverted before the response is complete, or ""."""
        job = eligibility.find_running_backup(self.ctx)
        return f"the backup {job} started" if job else ""

    def verify_probe(self, meter: DowntimeMeter, start_s: float, end_s: float) -> str:  # noqa: ARG002
        """Return how the probe missed a fault that lasted from `start_s` to `end_s`, or ""."""
        return ""

    def expect_response(
        self, drill: ServiceDrill, kind: str, action: str, detection_s: float = 0.0
    ) -> FaultSpec:
        """Return a spec that allows the service its configured time to stop and start."""
        service = self.service
        repair_s = service.stop_timeout + service.start_timeout + service.stable_for
        return FaultSpec(
            ExpectedResponse("services", service.name, kind, (action,)),
            tuple(("services", name) for name in drill.dependents),
            min_duration_s=detection_s + repair_s,
            service_drill=drill,
        )

    @contextmanager
    def open_running_service(self) -> Iterator[tuple[ServiceBackend, ServiceState]]:
        """Yield the backend and the state, unless the service has changed since `get_spec`."""
        with open_backend(self.ctx, self.service) as backend:
            state = backend.get_state()
            if reason := eligibility.get_state_rejection(backend, state):
                raise AutoopsError(f"{self.service.name}: {reason}")
            yield backend, state

    def _find_engine_address(self, dependents: tuple[str, ...]) -> str | None:
        services = (self.service, *(require_service(self.ctx, name) for name in dependents))
        has_container = any(service.is_containerized for service in services)
        return find_engine_address(self.ctx.config.containers) if has_container else None

    def _list_dependents(self, impact: ServiceImpact) -> tuple[str, ...]:
        names = [self.service.name]
        for name in impact.dependents:
            dependent = find_service(self.ctx, name)
            names.append(dependent.name if dependent else name)
        return tuple(eligibility.list_dependents(self.ctx.config, names)[1:])

    def _skip_if(self, reason: str) -> None:
        if reason:
            name = self.service.name
            raise DrillSkippedError(reason if reason.startswith(name) else f"{name}: {reason}")


def list_identities(pids: list[int]) -> list[ProcessIdentity]:
    return [process for pid in dict.fromkeys(pids) if (process := get_identity(pid))]
