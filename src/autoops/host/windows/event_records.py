"""Reads an Event Log channel from a bookmark, and parses its XML. It makes no Windows call."""

import re
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol
lazy from heapq import merge
lazy from xml.etree import ElementTree

from autoops import codec
from autoops.host.types.systemlog import SystemLogBatch, SystemLogEvent
from autoops.model import FrozenStruct

UNREADABLE_EVENT = SystemLogEvent("eventlog", "an event could not be read")

_CRITICAL_LEVEL, _ERROR_LEVEL = 1, 2
_AUDIT_FAILURE = 0x10_0000_0000_0000
_MAX_MESSAGE_LENGTH = 4096
# Windows copies characters that XML forbids into an event, literally or as references.
_ILLEGAL_CHARACTER_PATTERN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
_CHARACTER_REFERENCE_PATTERN = r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));"
_TIME_PATTERN = r"SystemTime=['\"](\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)"


class EntryProtocol(Protocol):
    """An Event Log entry. `render_xml` and `format_message` return "" on an error."""

    def render_xml(self) -> str: ...

    def format_message(self, provider: str) -> str: ...

    def create_bookmark(self) -> str: ...


class ChannelProtocol(Protocol):
    def read_newest_first(self) -> Iterator[EntryProtocol]: ...

    def read_oldest_first(self) -> Iterator[EntryProtocol]: ...

    def read_from_bookmark(self, bookmark: str) -> Iterator[EntryProtocol]:
        """Yield the bookmarked event and all later ones; nothing if it no longer exists."""


class EventRecord(FrozenStruct, frozen=True):
    provider: str
    id: str
    time: float
    is_error: bool = False
    values: tuple[str, ...] = ()
    source: str = ""
    """The provider's older name, such as `DCOM`."""


class ChannelPosition(FrozenStruct, frozen=True):
    """The last event that was read. The default is the position before the first event."""

    bookmark: str = ""
    time: float = 0.0
    """Distinguishes the event from one that reuses its number after the log was cleared."""


def parse_record(xml: str) -> EventRecord | None:
    xml_text = re.sub(_ILLEGAL_CHARACTER_PATTERN, " ", xml)
    with suppress(ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(
            re.sub(_CHARACTER_REFERENCE_PATTERN, _sanitize_reference, xml_text)
        )
        if (provider := root.find("{*}System/{*}Provider")) is None:
            return None
        level = int(root.findtext("{*}System/{*}Level") or 0)
        keywords = int(root.findtext("{*}System/{*}Keywords") or "0", 16)
        values = [*root.iterfind("{*}EventData/{*}Data"), *root.iterfind("{*}UserData/*/*")]
        return EventRecord(
            provider.get("Name", ""),
            root.findtext("{*}System/{*}EventID", ""),
            parse_timestamp(xml),
            level in (_CRITICAL_LEVEL, _ERROR_LEVEL) or bool(keywords & _AUDIT_FAILURE),
            tuple(value.text or "" for value in values),
            provider.get("EventSourceName", ""),
        )
    return None


def parse_timestamp(xml: str) -> float:
    """Return the event time in whole seconds, even from malformed XML, or 0 if it is missing."""
    with suppress(ValueError):
        if match := re.search(_TIME_PATTERN, xml):
            return datetime.fromisoformat(match[1]).replace(tzinfo=UTC).timestamp()
    return 0.0


def format_event_text(entry: EntryProtocol, record: EventRecord) -> str:
    """Return the localized message, or the raw values if the provider has no message text."""
    text = entry.format_message(record.provider) or " ".join(record.values) or f"event {record.id}"
    return " ".join(text[:_MAX_MESSAGE_LENGTH].split())


def read_events(
    cursor: str | None, channels: Mapping[str, ChannelProtocol], errors_only: bool, limit: int
) -> SystemLogBatch:
    """Read after `cursor`, which holds a position for each channel.

    An unreadable event is reported as an error event.
    """
    previous_positions: dict[str, ChannelPosition] = {}
    with suppress(ValueError):
        previous_positions = codec.decode(cursor or "{}", dict[str, ChannelPosition])
    positions: dict[str, ChannelPosition] = {}
    events: list[SystemLogEvent] = []
    has_more = False
    for name, channel in channels.items():
        if (position := previous_positions.get(name)) is None:
            positions[name] = _get_position(
                next(channel.read_newest_first(), None), ChannelPosition()
            )
            continue
        last_entry, examined_count = None, 0
        for entry in _read_entries_after(channel, position):
            if examined_count == limit or len(events) == limit:
                has_more = True
                break
            last_entry, examined_count = entry, examined_count + 1
            if event := _build_event(entry, name, errors_only):
                events.append(event)
        positions[name] = _get_position(last_entry, position)
    return SystemLogBatch(tuple(events), codec.encode(positions), has_more)


def merge_channels(
    channels: Mapping[str, ChannelProtocol], until: float | None, errors_only: bool, limit: int
) -> Generator[tuple[float, SystemLogEvent]]:
    """Yield the last `limit` events of each channel with their times, merged, newest first."""

    def read_channel(name: str) -> Iterator[tuple[float, SystemLogEvent]]:
        for entry, record in read_latest_records(channels[name], 0, limit):
            if (until is None or record.time <= until) and (record.is_error or not errors_only):
                text = format_event_text(entry, record)
                yield record.time, SystemLogEvent(record.provider, text, name, record.id)

    yield from merge(
        *map(read_channel, channels), key=lambda timed_event: timed_event[0], reverse=True
    )


def read_latest_records(
    channel: ChannelProtocol, since: float, limit: int = 500
) -> Iterator[tuple[EntryProtocol, EventRecord]]:
    """Yield those of the last `limit` events that are not older than `since`, newest first."""
    for _, entry in zip(range(limit), channel.read_newest_first(), strict=False):
        if record := parse_record(entry.render_xml()):
            if record.time < since:
                return
            yield entry, record


def _read_entries_after(
    channel: ChannelProtocol, position: ChannelPosition
) -> Iterator[EntryProtocol]:
    if position.bookmark:
        entries = channel.read_from_bookmark(position.bookmark)
        first_entry = next(entries, None)
        if first_entry and parse_timestamp(first_entry.render_xml()) == position.time:
            return entries
    # The log has been cleared or overwritten, or was empty.
    return (
        entry
        for entry in channel.read_oldest_first()
        if not 0 < parse_timestamp(entry.render_xml()) <= position.time
    )


def _get_position(entry: EntryProtocol | None, default: ChannelPosition) -> ChannelPosition:
    return (
        ChannelPosition(entry.create_bookmark(), parse_timestamp(entry.render_xml()))
        if entry
        else default
    )


def _build_event(entry: EntryProtocol, channel: str, errors_only: bool) -> SystemLogEvent | None:
    if not (record := parse_record(entry.render_xml())):
        return UNREADABLE_EVENT
    if errors_only and not record.is_error:
        return None
    aliases = (record.provider.removeprefix("Microsoft-Windows-"), record.source)
    return SystemLogEvent(
        record.provider, format_event_text(entry, record), channel, record.id, aliases, record.time
    )


def _sanitize_reference(reference: re.Match[str]) -> str:
    code_point = int(reference[1], 16) if reference[1] else int(reference[2])
    return (
        " "
        if code_point > sys.maxunicode or re.match(_ILLEGAL_CHARACTER_PATTERN, chr(code_point))
        else reference[0]
    )
