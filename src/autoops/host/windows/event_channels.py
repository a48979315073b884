"""Wrappers for the Event Log API. Handles are closed when they are garbage-collected."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pywintypes
import win32evtlog

from autoops.errors import HostError

assert sys.platform == "win32"

_evtlog: Any = win32evtlog
_BATCH_SIZE = 16  # before Windows 11, a batch of over 2 MB fails, and an event can have 64 KB
_TIMEOUT_MS = 30_000


class EventLogEntry:
    def __init__(self, handle: object, publishers: dict[str, object]) -> None:
        self._handle, self._publishers = handle, publishers

    def render_xml(self) -> str:
        with suppress(pywintypes.error, UnicodeError):
            return str(_evtlog.EvtRender(self._handle, _evtlog.EvtRenderEventXml))
        return ""

    def format_message(self, provider: str) -> str:
        with suppress(pywintypes.error, UnicodeError):
            if provider not in self._publishers:
                self._publishers[provider] = _evtlog.EvtOpenPublisherMetadata(provider)
            metadata = self._publishers[provider]
            return str(
                _evtlog.EvtFormatMessage(metadata, self._handle, _evtlog.EvtFormatMessageEvent)
            )
        return ""

    def create_bookmark(self) -> str:
        with _translate_errors("the position in the Event Log"):
            bookmark = _evtlog.EvtCreateBookmark(None)
            _evtlog.EvtUpdateBookmark(bookmark, self._handle)
            return str(_evtlog.EvtRender(bookmark, _evtlog.EvtRenderBookmark))


class EventLogChannel:
    """A channel, for one read. Queries have no filter, so they include any bookmarked event."""

    def __init__(self, name: str) -> None:
        self._name, self._description = name, f'the Event Log channel "{name}"'
        self._publishers: dict[str, object] = {}
        self._queries: list[object] = []  # closing one would close its events too

    def read_newest_first(self) -> Iterator[EventLogEntry]:
        return self._read_entries(self._open_query(_evtlog.EvtQueryReverseDirection))

    def read_oldest_first(self) -> Iterator[EventLogEntry]:
        return self._read_entries(self._open_query(_evtlog.EvtQueryForwardDirection))

    def read_from_bookmark(self, bookmark: str) -> Iterator[EventLogEntry]:
        query = self._open_query(_evtlog.EvtQueryForwardDirection)
        seek_flags = _evtlog.EvtSeekRelativeToBookmark | _evtlog.EvtSeekStrict
        try:
            _evtlog.EvtSeek(query, 0, seek_flags, _evtlog.EvtCreateBookmark(bookmark))
        except pywintypes.error:
            return iter(())
        return self._read_entries(query)

    def subscribe(self, signal_event: object) -> object:
        """Set `signal_event` on a new event. It is set again only after `drain_subscription`."""
        with _translate_errors(self._description):
            return _evtlog.EvtSubscribe(
                self._name, _evtlog.EvtSubscribeToFutureEvents, signal_event
            )

    def _open_query(self, direction: int) -> object:
        with _translate_errors(self._description):
            self._queries.append(
                _evtlog.EvtQuery(self._name, _evtlog.EvtQueryChannelPath | direction)
            )
        return self._queries[-1]

    def _read_entries(self, query: object) -> Iterator[EventLogEntry]:
        with _translate_errors(self._description):
            while handles := _evtlog.EvtNext(query, _BATCH_SIZE, _TIMEOUT_MS):
                yield from (EventLogEntry(handle, self._publishers) for handle in handles)


def drain_subscription(subscription: object) -> None:
    with suppress(pywintypes.error):
        while _evtlog.EvtNext(subscription, _BATCH_SIZE, _TIMEOUT_MS):
            pass


@contextmanager
def _translate_errors(description: str) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        reason = f"{error.strerror.rstrip('.')} (error {error.winerror})"
        raise HostError(f"cannot read {description}: {reason}") from None
