"""The log source that reads the journal or the Event Log."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from autoops.config.logs import LogConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import systemlog
from autoops.host.services import is_same_service
from autoops.host.systemlog import LOG_NAME, SystemLogEvent
from autoops.model import FrozenStruct
from autoops.state.job_units import list_job_units
from autoops.tools.logs.event_filter import EventFilter, format_event
from autoops.tools.logs.match_window import MatchWindow
from autoops.tools.logs.service_output import ErrorSelector
from autoops.tools.logs.source import LogSource, ReadOptions

_MAX_EVENTS_PER_READ = 250
_ENGINE_UNITS = ("docker.service", "podman.service", "snap.docker.dockerd.service")


class _SystemSourceState(FrozenStruct, frozen=True):
    cursor: str | None = None
    match_windows: dict[str, MatchWindow] = msgspec.field(default={}, name="tallies")


def merge_system_tables(tables: Sequence[LogConfig]) -> list[LogConfig]:
    """Return one table for errors, with every `ignore` rule, and then each table with `match`."""
    error_table = replace(
        next((table for table in tables if not table.match), LogConfig()),
        ignore=tuple(rule for table in tables for rule in table.ignore),
        channels=tuple(
            {channel: None for table in tables or [LogConfig()] for channel in table.channels}
        ),
    )
    return [error_table, *(table for table in tables if table.match)]


class SystemLogSource(LogSource):
    def __init__(self, ctx: Context, table: LogConfig, store_key: str) -> None:
        super().__init__(ctx, table, store_key)
        saved_state = ctx.store.key_value.get(store_key, _SystemSourceState) or _SystemSourceState()
        self._cursor, self.match_windows = saved_state.cursor, saved_state.match_windows
        self._filter = EventFilter(table)
        self._selector = ErrorSelector()
        self._unit_names = [
            service.name for service in ctx.config.services if service.is_system_service
        ]

    def read_all(self, options: ReadOptions) -> None:
        self.error_findings, self.backlog_subjects = {}, set()
        self.detail_rows = {LOG_NAME: {"path": LOG_NAME, "matches": 0}}
        try:
            while self._read_batch(options):
                if options.is_expired:
                    self.backlog_subjects = {LOG_NAME}
                    return
        except HostError as error:
            self._record_unknown(LOG_NAME, str(error), systemlog.ACCESS_HINT)

    def _get_state(self) -> object:
        return _SystemSourceState(self._cursor, self.match_windows)

    def _read_batch(self, options: ReadOptions) -> bool:
        batch = systemlog.read_events(
            self._cursor,
            channels=self.table.channels,
            errors_only=not self.table.match,
            limit=_MAX_EVENTS_PER_READ,
            services=self._unit_names,
        )
        if batch is None:
            self.detail_rows[LOG_NAME]["not_checked"] = f"this host has no {LOG_NAME}"
            return False
        candidates = batch.events if self.table.match else self._select_errors(batch.events)
        events = [event for event in candidates if self._filter.is_match(event)]
        if events and not self.table.match and (job_units := list_job_units(self.ctx)):
            events = [event for event in events if event.unit not in job_units]
        times = [event.time or float(options.now.wall) for event in events]
        # In the Event Log, `unit` is the channel.
        units = {event.unit for event in events if event.unit.endswith(".service")}
        self._record_matches(
            LOG_NAME, [format_event(event) for event in events], options.now, times, units
        )
        self.has_unsaved_changes |= self._cursor is None
        self.has_unsaved_progress |= batch.cursor != self._cursor
        self._cursor = batch.cursor
        return batch.has_more

    def _select_errors(self, events: Sequence[SystemLogEvent]) -> Iterator[SystemLogEvent]:
        """Treat a container's output as any other output. Its priority only names the stream.

        It counts here only if a configured unit runs the container, as Podman's units do.
        """
        return self._selector.select_errors(
            [
                replace(event, is_below_error=True) if event.is_container_output else event
                for event in events
                if not event.is_container_output
                or (
                    event.unit not in _ENGINE_UNITS
                    and any(is_same_service(name, event.unit) for name in self._unit_names)
                )
            ]
        )
