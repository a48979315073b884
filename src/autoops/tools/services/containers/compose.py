"""The labels with which Compose describes a container's place in its project."""

from autoops.host.containers.model import (
    CONFIG_FILES_LABEL,
    DEPENDS_ON_LABEL,
    SERVICE_LABEL,
    ContainerSummary,
)
from autoops.model import FrozenStruct

_COMPLETION_CONDITION = "service_completed_successfully"


class ComposeLabels(FrozenStruct, frozen=True):
    project: str | None = None
    service: str = ""
    dependencies: tuple[str, ...] = ()
    """The services of the project that this one needs."""
    job_dependencies: tuple[str, ...] = ()
    """The `dependencies` that must run to completion, such as a migration."""
    config_files: tuple[str, ...] = ()

    @staticmethod
    def from_summary(summary: ContainerSummary) -> ComposeLabels:
        """Parse `depends_on`, as in `db:service_healthy:false,cache`."""
        if not summary.project or not summary.labels:
            return ComposeLabels()
        entries = summary.labels.get(DEPENDS_ON_LABEL, "").split(",")
        rows = [entry.strip().split(":") for entry in entries if entry.strip()]
        return ComposeLabels(
            summary.project,
            summary.labels.get(SERVICE_LABEL, ""),
            tuple(row[0] for row in rows),
            tuple(row[0] for row in rows if _COMPLETION_CONDITION in row[1:]),
            tuple(summary.labels.get(CONFIG_FILES_LABEL, "").split(",")),
        )

    def depends_on(self, other: ComposeLabels) -> bool:
        return other.service in self.dependencies and other.project == self.project
