"""Tracks the containers of the configured services, and which of their logs have changed."""

import os
import time
from dataclasses import dataclass
from typing import NamedTuple

from autoops.config.root import Config
from autoops.host.containers.client import ContainerEngine
from autoops.host.containers.connection import open_engine
from autoops.host.containers.model import ContainerSummary
from autoops.host.containers.selection import ContainerSelector
from autoops.host.containers.storage import READABLE_LOG_DRIVERS, find_log_file, get_data_directory
from autoops.units import MINUTE

_REFRESH_INTERVAL_S = MINUTE


class FileVersion(NamedTuple):
    size: int
    mtime_ns: int


@dataclass(slots=True)
class LoggedContainer:
    id: str
    name: str
    service_name: str
    log_driver: str
    """Empty until the first start, which creates the log file."""
    log_file: str
    """Only its metadata is read. If it is empty, the API is polled."""
    has_healthcheck: bool
    read_version: FileVersion | None = None
    """The version of `log_file` at the start of the last complete read."""

    @property
    def is_log_expected(self) -> bool:
        """Whether the container has started, with a log driver that the API can always read."""
        return self.log_driver in READABLE_LOG_DRIVERS

    def get_file_version(self) -> FileVersion | None:
        try:
            file_stat = os.stat(self.log_file)
        except OSError:
            return None
        return FileVersion(file_stat.st_size, file_stat.st_mtime_ns)


class ContainerInventory:
    def __init__(self, config: Config) -> None:
        self.containers: list[LoggedContainer] = []
        self._config, self._selector = config.containers, ContainerSelector(config)
        self._refresh_at = 0.0

    def list_changed(self) -> list[tuple[LoggedContainer, FileVersion | None]]:
        """Return the containers that may have new lines, with the versions of their log files."""
        versions = [container.get_file_version() for container in self.containers]
        if time.monotonic() >= self._refresh_at or None in versions:
            self._refresh(open_engine(self._config))
            versions = [container.get_file_version() for container in self.containers]
        return [
            (container, version)
            for container, version in zip(self.containers, versions, strict=True)
            if version is None or version != container.read_version
        ]

    def _refresh(self, engine: ContainerEngine) -> None:
        known_containers = {container.id: container for container in self.containers}
        containers, data_directory = [], None
        for summary in engine.list_containers():
            container = known_containers.get(summary.id)
            if container and container.name == summary.name and container.log_driver:
                containers.append(container)
            elif owner := self._selector.find_owner(summary):
                if data_directory is None:
                    data_directory = get_data_directory(engine)
                if container := _inspect_container(engine, summary, owner, data_directory):
                    containers.append(container)
        self.containers = containers
        is_complete = len({c.service_name for c in containers}) == self._selector.service_count
        self._refresh_at = time.monotonic() + (_REFRESH_INTERVAL_S if is_complete else 0)


def _inspect_container(
    engine: ContainerEngine, summary: ContainerSummary, service_name: str, data_directory: str
) -> LoggedContainer | None:
    if not (details := engine.inspect_container(summary.id)):
        return None
    log_config, health = details.host_config.log_config, details.state.health
    return LoggedContainer(
        summary.id,
        summary.name,
        service_name,
        log_config.type if log_config and summary.state != "created" else "",
        find_log_file(details, data_directory),
        bool(health and health.status),
    )
