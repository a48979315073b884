"""Finds the errors that configured services print, which the journal stores at priority info."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from autoops.host.systemlog import SystemLogEvent
lazy from autoops.tools.logs import error_events, matcher

_CONTEXT_LINE_COUNT = 20


class ErrorSelector:
    """Keeps the last lines of each unit, since a stack trace may span two batches."""

    def __init__(self, preceding_events: Sequence[SystemLogEvent] = ()) -> None:
        self._recent_lines: dict[str, deque[str]] = defaultdict(
            lambda: deque(maxlen=_CONTEXT_LINE_COUNT)
        )
        for event in preceding_events:
            self._recent_lines[event.unit].append(_get_first_line(event))

    def select_errors(self, events: Sequence[SystemLogEvent]) -> Iterator[SystemLogEvent]:
        """Yield one event for each error, by its priority or by the level in its text."""
        for index, event in enumerate(events):
            if not event.is_below_error:
                yield event
                continue
            line, recent_lines = _get_first_line(event), self._recent_lines[event.unit]
            if matcher.may_be_error(line):
                following = (
                    _get_first_line(later_event)
                    for later_event in events[index + 1 :]
                    if later_event.unit == event.unit
                )
                if error := error_events.extract_error(line, reversed(recent_lines), following):
                    yield replace(event, message=error)
            recent_lines.append(line)


def _get_first_line(event: SystemLogEvent) -> str:
    return event.message.partition("\n")[0]
