"""Reads the last lines of the system log, a configured log or a configured service's output."""

import os
import stat
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from itertools import islice

from autoops.config.secrets import collect_secrets
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import systemlog
from autoops.redact import redact
from autoops.tools.logs import reader
from autoops.tools.logs.match_window import CONTAINER_SUBJECT_PREFIX
from autoops.tools.logs.path_expansion import LogPathExpander
from autoops.tools.logs.system_source import merge_system_tables
from autoops.tools.services.backends.factory import open_backend
from autoops.units import Timestamp

MAX_SEARCH_BYTES = 8_000_000
MAX_SEARCH_EVENT_COUNT = 20_000
_MAX_MATCH_COUNT = 1000
_MAX_LINE_CHARS = 4000


def list_sources(ctx: Context) -> list[str]:
    names = (
        systemlog.LOG_NAME,
        *(service.name for service in ctx.config.services),
        *_get_file_encodings(ctx),
    )
    return list(dict.fromkeys(names))


def read_excerpt(
    ctx: Context,
    source: str,
    substring: str,
    max_line_count: int,
    *,
    until: float | None = None,
    errors_only: bool = False,
) -> list[str]:
    """Return the last lines of `source` that contain `substring`, redacted and oldest first.

    `substring` must also match after redaction, or repeated searches could reveal a secret.
    """
    search_text, secrets = substring.casefold(), collect_secrets(ctx.config)
    lines: Iterable[str]
    if source == systemlog.LOG_NAME and not ctx.config.find_service(source):
        channels = merge_system_tables(ctx.config.logs)[0].channels
        events = systemlog.read_newest_first(
            until, channels=channels, errors_only=errors_only, limit=MAX_SEARCH_EVENT_COUNT
        )
        with closing(events):
            lines = reversed(
                list(islice(_format_event_lines(events, search_text, secrets), max_line_count))
            )
    elif until is not None or errors_only:
        raise AutoopsError(f'until and errors_only require the source "{systemlog.LOG_NAME}"')
    else:
        lines = _read_source_lines(ctx, source)
    matching_lines = (line for line in lines if search_text in line.casefold())
    last_matches = deque(matching_lines, _MAX_MATCH_COUNT if search_text else max_line_count)
    redacted_lines = redact(
        "\n".join(line[:_MAX_LINE_CHARS] for line in last_matches), secrets
    ).split("\n")
    return [line for line in redacted_lines if line and search_text in line.casefold()][
        -max_line_count:
    ]


def _format_event_lines(
    events: Iterable[tuple[float, systemlog.SystemLogEvent]],
    search_text: str,
    secrets: Collection[str],
) -> Iterator[str]:
    """Yield the matching lines, newest first.

    autoops's own events are omitted, because they reveal drills and repeat its conclusions.
    """
    for timestamp, event in events:
        label = " ".join(filter(None, (str(Timestamp(timestamp)), event.unit, event.source)))
        if event.source == "autoops" or search_text not in f"{label}: {event.message}".casefold():
            continue
        # Redact before adding the label, since some secrets are recognized by their line's start.
        for text in reversed(redact(event.message, secrets).splitlines()):
            if search_text in (line := f"{label}: {text}").casefold():
                yield line


def _read_source_lines(ctx: Context, source: str) -> Iterator[str]:
    if service := ctx.config.find_service(source.removeprefix(CONTAINER_SUBJECT_PREFIX)):
        with open_backend(ctx, service) as backend:
            yield from backend.read_searchable_log(MAX_SEARCH_EVENT_COUNT)
    elif encoding := _get_file_encodings(ctx).get(source):
        yield from _read_tail(source, encoding)
    else:
        raise AutoopsError(f'unknown source "{source}": omit the source to list the valid ones')


def _get_file_encodings(ctx: Context) -> dict[str, str]:
    return {
        path: table.encoding
        for table in ctx.config.logs
        if table.path
        for path in LogPathExpander(table.path, ctx.home).list_files()
        if os.path.isfile(path)
    }


def _read_tail(path: str, encoding: str) -> Iterator[str]:
    # A user who can write to a log directory must not expose another user's file through a link.
    # That user can replace `path` at any time, so compare the entry with the file that was opened.
    entry_stat = os.lstat(path)
    with reader.open_log_file(path, encoding) as log_file:
        if _was_replaced(path, entry_stat, log_file):
            raise AutoopsError(f"{path} was replaced while it was being opened; try again")
        if entry_stat.st_uid not in (0, log_file.uid):
            raise AutoopsError(f"{path} is not read: it is a link to a file of another owner")
        start = max(0, log_file.size - MAX_SEARCH_BYTES) & ~3
        cursor = reader.LogCursor(log_file.inode, start, is_in_long_line=start > 0)
        for block, _ in log_file.read_blocks(cursor, 4 * reader.MAX_LINE_BYTES):
            yield from block.decode(errors="replace").splitlines()


def _was_replaced(path: str, entry_stat: os.stat_result, log_file: reader.LogFile) -> bool:
    """Return whether `log_file` may have been opened through another entry than `entry_stat`."""
    if stat.S_ISLNK(entry_stat.st_mode):  # renaming a link, even back, updates its ctime
        return os.lstat(path).st_ctime_ns != entry_stat.st_ctime_ns
    return (entry_stat.st_ino, entry_stat.st_uid) != (log_file.inode, log_file.uid)
