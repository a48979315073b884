"""Applies a table's `match` and `ignore` to the events of the system log or of a container."""

from autoops.config.logs import LogConfig, compile_alternation
from autoops.host import systemlog
from autoops.host.systemlog import SystemLogEvent
from autoops.tools.logs.matcher import is_noise


class EventFilter:
    def __init__(self, table: LogConfig) -> None:
        rules = [str(rule) for rule in table.ignore]
        # A bare number is an event id, and must not hide messages that contain those digits.
        patterns = [rule for rule in rules if not rule.isdecimal()]
        self._ignored_names = {rule.casefold() for rule in rules}
        self._ignore_regex = compile_alternation(patterns) if patterns else None
        self._match_regex = compile_alternation(table.match) if table.match else None

    def is_match(self, event: SystemLogEvent) -> bool:
        if event.source == "autoops" or self._is_ignored(event):
            return False
        if self._match_regex:
            return any(self._match_regex.search(text) for text in _get_match_texts(event))
        return not systemlog.is_benign(event) and not is_noise(format_event(event))

    def _is_ignored(self, event: SystemLogEvent) -> bool:
        unit = event.unit.removesuffix(".service")
        sources = (event.source, *event.aliases)
        names = (*sources, event.unit, unit, event.id, *(f"{name}/{event.id}" for name in sources))
        if any(name.casefold() in self._ignored_names for name in names):
            return True
        return self._ignore_regex is not None and (
            any(self._ignore_regex.search(text) for text in _get_match_texts(event))
            or any(
                self._ignore_regex.fullmatch(name.encode(errors="replace"))
                for name in names
                if name
            )
        )


def format_event(event: SystemLogEvent) -> bytes:
    return f"{event.source or event.unit}: {event.message}".encode(errors="replace")


def _get_match_texts(event: SystemLogEvent) -> tuple[bytes, bytes]:
    """Return what a pattern may match: the message, and the line that a finding quotes."""
    return event.message.encode(errors="replace"), format_event(event)
