"""Lists the running Compose projects and standalone containers, as `[[service]]` tables."""

from collections.abc import Collection, Iterator

from autoops.host.containers.client import ContainerEngine
from autoops.host.containers.ports import PublishingContainer
from autoops.model import FrozenStruct

_MANAGER_LABELS = ("PODMAN_SYSTEMD_UNIT", "com.docker.swarm.task", "io.kubernetes.pod.name")
"""Another program replaces such a container when it fails."""


class DiscoveredWorkload(FrozenStruct, frozen=True):
    key: str
    """`compose_project` or `container`."""
    name: str
    containers: list[PublishingContainer]
    is_persistent: bool
    """It is a project, or has a restart policy, a healthcheck or a published port."""

    def build_service_keys(self, used_names: Collection[str]) -> dict[str, str]:
        """Return the keys of a `[[service]]` whose name is not in `used_names`."""
        name, folded_names = self.name, {used_name.casefold() for used_name in used_names}
        while name.casefold() in folded_names:
            name += "-compose" if self.key == "compose_project" else "-container"
        return {"name": name, self.key: self.name}


def discover_workloads(engine: ContainerEngine) -> list[DiscoveredWorkload]:
    """Return the projects and then the other containers, each sorted by name."""
    containers = [
        container
        for container in engine.get_json("/containers/json", list[PublishingContainer], all=1)
        if container.state in ("running", "restarting", "paused")
        and not container.is_one_off
        and not any(label in (container.labels or {}) for label in _MANAGER_LABELS)
    ]
    projects = [
        DiscoveredWorkload(
            "compose_project",
            name,
            [c for c in containers if c.project == name],
            is_persistent=True,
        )
        for name in sorted({container.project for container in containers if container.project})
    ]
    standalone = sorted((c for c in containers if not c.project), key=lambda c: c.name)
    return [*projects, *_inspect_standalone(engine, standalone)]


def _inspect_standalone(
    engine: ContainerEngine, containers: list[PublishingContainer]
) -> Iterator[DiscoveredWorkload]:
    for container in containers:
        details = engine.inspect_container(container.id)
        if details and not details.host_config.auto_remove:
            is_persistent = (
                details.host_config.restart_policy.name not in ("", "no")
                or bool(details.state.health and details.state.health.status)
                or any(mapping.public_port for mapping in container.ports or ())
            )
            yield DiscoveredWorkload("container", container.name, [container], is_persistent)
