"""Finds the new matches in the logs of the configured containers. It blocks on the engine."""

import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from autoops.config import Config
from autoops.config.logs import LogConfig
from autoops.host.containers.client import EngineResponseError
from autoops.host.containers.connection import open_engine
from autoops.host.containers.model import LogLine
from autoops.host.systemlog import SystemLogEvent
from autoops.model import FrozenStruct
from autoops.tools.logs.container_inventory import ContainerInventory, LoggedContainer
from autoops.tools.logs.container_reader import (
    ContainerLogCursor,
    LineBatch,
    read_batches,
    read_batches_without_tail,
)
from autoops.tools.logs.event_filter import EventFilter
from autoops.tools.logs.service_output import ErrorSelector
from autoops.units import MINUTE

_READ_TIMEOUT_S = MINUTE
_MAX_MESSAGE_CHARS = 2000
_MAX_UNTAILED_BYTES = 4 * 2**20
"""Podman 4.3 returns a tail with wrong line breaks, so a file up to this size is read whole."""
_REMOVED_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class ScanResult(FrozenStruct, frozen=True):
    container: LoggedContainer
    cursor: ContainerLogCursor
    matches: tuple[SystemLogEvent, ...] = ()
    error_message: str = ""
    """Why the engine refuses to return the log."""


class ContainerLogScanner:
    def __init__(self, config: Config, table: LogConfig) -> None:
        self.services = [service for service in config.services if service.is_containerized]
        self.inventory = ContainerInventory(config)
        self._config, self._has_patterns = config.containers, bool(table.match)
        self._filter = EventFilter(table)

    def scan_logs(
        self, cursors: Mapping[str, ContainerLogCursor], start_times_ns: Mapping[str, int]
    ) -> Iterator[ScanResult]:
        """Yield the progress in each changed log. Raise `HostError` if the engine is unavailable.

        `cursors` is by container id. A container without one is read from its service's start
        time. If the service has none either, only a cursor at the end of the log is yielded.
        """
        if not (changed_logs := self.inventory.list_changed()):
            return
        log_engine = open_engine(self._config, _READ_TIMEOUT_S)
        log_engine.ping()
        for container, version in changed_logs:
            is_read_whole = log_engine.is_podman and version and version.size <= _MAX_UNTAILED_BYTES
            read_log = read_batches_without_tail if is_read_whole else read_batches
            start_time_ns = start_times_ns.get(container.service_name)
            # Podman rounds the time of a line down to a second.
            first_cursor = ContainerLogCursor((start_time_ns or time.time_ns()) // 10**9 * 10**9)
            cursor = cursors.get(container.id, first_cursor)
            try:
                for batch in read_log(log_engine, container.id, cursor):
                    cursor = batch.cursor
                    matches = self._select_matches(container, batch) if start_time_ns else ()
                    yield ScanResult(container, cursor, matches)
            except EngineResponseError as error:
                if error.status not in _REMOVED_STATUSES:
                    yield ScanResult(container, cursor, error_message=str(error))
                    continue
            container.read_version = version
            yield ScanResult(container, cursor)

    def _select_matches(
        self, container: LoggedContainer, batch: LineBatch
    ) -> tuple[SystemLogEvent, ...]:
        def build_events(lines: tuple[LogLine, ...]) -> list[SystemLogEvent]:
            return [
                SystemLogEvent(
                    container.name,
                    line.text[:_MAX_MESSAGE_CHARS],
                    container.service_name,
                    time=line.time_ns / 1e9,
                    is_below_error=True,
                )
                for line in lines
            ]

        events = build_events(batch.lines)
        if not self._has_patterns:
            events = list(ErrorSelector(build_events(batch.preceding_lines)).select_errors(events))
        return tuple(filter(self._filter.is_match, events))
