"""Reads the lines that a container has logged after a cursor. The API itself has no cursors."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import batched, chain

from autoops.host.containers.client import ContainerEngine
from autoops.host.containers.model import LogLine
from autoops.model import FrozenStruct

TAIL_COUNTS = (50, 500, 5_000, 50_000, 500_000)
"""With `since` instead of `tail`, the engine would parse the whole log for each request."""
_CONTEXT_LINE_COUNT = 20
_CONTEXT_NS = 10**9
_BATCH_LINE_COUNT = 250


class ContainerLogCursor(FrozenStruct, frozen=True):
    """A time alone is no position: Podman rounds it, and two streams are not in time order."""

    time_ns: int
    """The latest time of any line that was read."""
    line_count: int = 0
    """The lines that were read, from the first one with that time."""


class LineBatch(FrozenStruct, frozen=True):
    preceding_lines: tuple[LogLine, ...]
    """The last lines before `lines`, where a stack trace may have begun."""
    lines: tuple[LogLine, ...]
    cursor: ContainerLogCursor


def read_batches(
    engine: ContainerEngine, container_id: str, cursor: ContainerLogCursor
) -> Iterator[LineBatch]:
    """Yield the lines after `cursor`, but at most the last `TAIL_COUNTS[-1]`."""
    for tail_count in TAIL_COUNTS:
        with closing(engine.read_log(container_id, tail_count=tail_count)) as lines:
            if not (first_line := next(lines, None)):
                return
            if first_line.time_ns >= cursor.time_ns and tail_count != TAIL_COUNTS[-1]:
                continue
            context: deque[LogLine] = deque(maxlen=_CONTEXT_LINE_COUNT)
            remaining_lines = _skip_read_lines(chain([first_line], lines), cursor, context)
            if remaining_lines is not None:
                yield from _split_batches(remaining_lines, cursor, context)
                return


def read_batches_without_tail(
    engine: ContainerEngine, container_id: str, cursor: ContainerLogCursor
) -> Iterator[LineBatch]:
    """Yield the lines after `cursor`. The engine parses the whole log."""
    context: deque[LogLine] = deque(maxlen=_CONTEXT_LINE_COUNT)
    with closing(engine.read_log(container_id, since_ns=cursor.time_ns - _CONTEXT_NS)) as lines:
        yield from _split_batches(
            _skip_read_lines(lines, cursor, context) or lines, cursor, context
        )


def _skip_read_lines(
    lines: Iterator[LogLine], cursor: ContainerLogCursor, context: deque[LogLine]
) -> Iterator[LogLine] | None:
    """Move the lines before `cursor` to `context`, and return the rest.

    Return None if the cursor's line is missing, as it is in a short tail after the clock was set
    back.
    """
    skipped_count = 0
    for line in lines:
        if skipped_count or line.time_ns >= cursor.time_ns:
            if skipped_count == cursor.line_count or line.time_ns > cursor.time_ns:
                return chain([line], lines)
            skipped_count += 1
        context.append(line)
    return None if cursor.line_count and not skipped_count else lines


def _split_batches(
    lines: Iterator[LogLine], cursor: ContainerLogCursor, context: deque[LogLine]
) -> Iterator[LineBatch]:
    time_ns, line_count = cursor.time_ns, cursor.line_count
    for batch in batched(lines, _BATCH_LINE_COUNT, strict=False):
        for line in batch:
            line_count = 1 if line.time_ns > time_ns else line_count + 1
            time_ns = max(time_ns, line.time_ns)
        yield LineBatch(tuple(context), batch, ContainerLogCursor(time_ns, line_count))
        context.extend(batch)
