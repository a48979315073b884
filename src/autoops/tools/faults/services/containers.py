"""Selects the container that a fault applies to, and finds what its failure affects."""

from urllib.parse import urlsplit

from msgspec.structs import replace

from autoops.config.addresses import get_port
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.containers import healthchecks, local
from autoops.host.containers.model import ContainerSummary
from autoops.host.service_impact import ServiceImpact
from autoops.tools.services.containers.compose import ComposeLabels
from autoops.tools.services.containers.container import Container
from autoops.tools.services.containers.inventory import ContainerInventory
from autoops.tools.services.containers.states import evaluate_members

_SIGKILL_EXIT_CODE = 137


class DrilledContainers:
    """The running containers of a service, as of construction. Engine errors are `HostError`."""

    def __init__(self, ctx: Context, service: ServiceConfig) -> None:
        self._service, self._inventory = service, ContainerInventory(ctx)
        self._inventory.reload()
        members = evaluate_members(
            self._inventory.list_members(service),
            self._inventory.containers.values(),
            ctx.now().wall,
            is_project=bool(service.compose_project),
        )
        self._members = [member for member in members if member.container.status == "running"]
        if not self._members:
            raise HostError(f"no container of {service.name} is running")
        # Among equals, the last in start order is nearest to the clients.
        self._target = max((m.container for m in reversed(self._members)), key=self._rank_container)

    @property
    def has_healthcheck(self) -> bool:
        return bool(healthchecks.get_healthcheck_command(self._target.details))

    def run_healthcheck(self, timeout_s: float) -> bool:
        return healthchecks.run_healthcheck(self._inventory.engine, self._target.details, timeout_s)

    def list_target_pids(self) -> list[int]:
        """Return the target's pids on this machine, with the main one first."""
        pid = self._target.details.state.pid
        if not local.is_container_process(pid, self._target.id):
            raise HostError(f"the processes of {self._target.name} are not on this machine")
        return local.list_container_pids(pid)

    def is_restarted_after(self, exit_code: int) -> bool:
        """Return whether the target's restart policy covers an exit with `exit_code`."""
        details = self._target.details
        details = replace(details, state=replace(details.state, exit_code=exit_code))
        return replace(self._target, details=details).is_restart_due

    def read_impact(self) -> ServiceImpact:
        hazards, owners = [], set()
        for member in self._members:
            if member.container.details.host_config.auto_remove:
                hazards.append(f"the engine would delete {member.container.name} (--rm)")
            if member.state.is_job_running:
                hazards.append(f"its job {member.container.name} is running")
        for summary in self._list_dependents():
            container = self._inventory.containers.get(summary.id)
            if container and container.owner:
                owners.add(container.owner)
            else:
                hazards.append(
                    f"the container {summary.name} depends on it;"
                    " add that as a [[service]] with drill = true"
                )
        return ServiceImpact(
            self.is_restarted_after(_SIGKILL_EXIT_CODE),
            tuple(sorted(owners - {self._service.name})),
            next(iter(hazards), ""),
        )

    def _rank_container(self, container: Container) -> tuple[bool, ...]:
        probe_port = str(get_port(urlsplit(self._service.probe or "")))
        has_healthcheck = bool(healthchecks.get_healthcheck_command(container.details))
        return (
            probe_port in container.published_ports,
            has_healthcheck and not self._service.has_probe,
        )

    def _list_dependents(self) -> list[ContainerSummary]:
        """Return the running containers that need a member, directly or not, even ignored ones."""
        summaries = self._inventory.engine.list_containers(status=["running"])
        dependencies = [member.container.compose for member in self._members]
        dependents = []
        for dependency in dependencies:
            for summary in summaries:
                labels = ComposeLabels.from_summary(summary)
                if labels.depends_on(dependency) and summary not in dependents:
                    dependents.append(summary)
                    dependencies.append(labels)
        return dependents
