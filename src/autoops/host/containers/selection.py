"""Decides which configured service a container belongs to."""

from fnmatch import fnmatchcase

from autoops.config.root import Config
from autoops.host.containers.model import ContainerSummary


class ContainerSelector:
    def __init__(self, config: Config) -> None:
        self._ignored_patterns = config.containers.ignore
        self._container_owners = {s.container: s.name for s in config.services if s.container}
        # Compose converts project names to lower case.
        self._project_owners = {
            s.compose_project.lower(): s.name for s in config.services if s.compose_project
        }
        self.service_count = len(self._container_owners) + len(self._project_owners)

    def is_listed_by_name(self, container: ContainerSummary) -> bool:
        return container.name in self._container_owners

    def is_ignored(self, container: ContainerSummary) -> bool:
        """Return whether `compose run` created `container`, or `ignore` matches its name."""
        return container.is_one_off or any(
            fnmatchcase(container.name, pattern) for pattern in self._ignored_patterns
        )

    def find_owner(self, container: ContainerSummary) -> str | None:
        """Return the name of the service of `container`.

        A service that names the container takes it from its project, and overrides `ignore`.
        """
        if self.is_listed_by_name(container) or self.is_ignored(container):
            return self._container_owners.get(container.name)
        return self._project_owners.get((container.project or "").lower())
