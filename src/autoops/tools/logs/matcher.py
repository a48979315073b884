"""Selects the matching lines of a log. RE2 scans whole blocks, in linear time for any pattern."""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain
lazy from concurrent.futures import Future, ThreadPoolExecutor

from autoops.config.logs import LogConfig, compile_alternation
from autoops.tools.logs.prefilter import CANDIDATE_PATTERNS
from autoops.tools.logs.reader import BlockIterator, LogCursor
lazy from autoops.tools.logs import envelopes, error_events, noise

_WORKER_COUNT = 2
_OWN_SYSLOG_LINE = re.compile(rb"[\w:.+ -]{15,120} autoops\[\d+\]: ")
_compile_patterns = cache(compile_alternation)


def is_noise(line: bytes) -> bool:
    return bool(_compile_patterns(noise.NOISE_PATTERNS).search(line))


def may_be_error(line: str) -> bool:
    """Return False if `line` is certainly not an error. This is much cheaper than parsing it."""
    return bool(_compile_patterns(CANDIDATE_PATTERNS).search(_strip_ansi_escapes(line.encode())))


class LineMatcher:
    def __init__(self, table: LogConfig) -> None:
        self._matches_by_level = not table.match
        self._match_regex = (
            compile_alternation(table.match)
            if table.match
            else _compile_patterns(CANDIDATE_PATTERNS)
        )
        self._ignore_regex = (
            compile_alternation([str(pattern) for pattern in table.ignore])
            if table.ignore
            else None
        )

    def scan_blocks(
        self, blocks: BlockIterator, preceding: bytes, *, is_backlog: bool
    ) -> Iterator[tuple[list[bytes], LogCursor]]:
        """Yield each block's matches and end cursor. `preceding` is the text before `blocks`."""
        if not is_backlog:
            for block, cursor in blocks:
                yield self.match_lines(block, preceding), cursor
                preceding = block
            return
        # RE2 releases the GIL, so other threads can match while this thread reads.
        pending_futures: deque[tuple[Future[list[bytes]], LogCursor]] = deque()
        with ThreadPoolExecutor(_WORKER_COUNT) as pool:
            for block, cursor in blocks:
                pending_futures.append((pool.submit(self.match_lines, block, preceding), cursor))
                preceding = block
                if len(pending_futures) > 2 * _WORKER_COUNT:
                    future, end_cursor = pending_futures.popleft()
                    yield future.result(), end_cursor
            yield from ((future.result(), end_cursor) for future, end_cursor in pending_futures)

    def match_lines(self, block: bytes, preceding: bytes = b"") -> list[bytes]:
        """Return the matches in `block`. Both arguments are LF-terminated lines of valid UTF-8."""
        if self._matches_by_level:
            block = _strip_ansi_escapes(block)
        matched_lines, end, block_size = [], 0, len(block)
        has_noise = cache(lambda: is_noise(block))  # one search instead of one for each line
        while end < block_size and (match := self._match_regex.search(block, end, block_size - 1)):
            offset = match.start()
            start, end = block.rfind(b"\n", 0, offset) + 1, block.index(b"\n", offset) + 1
            line = block[start : end - 1]
            if self._is_excluded(line):
                continue
            if not self._matches_by_level:
                matched_lines.append(line)
                continue
            preceding_lines = chain(
                _read_lines_backward(block, start), _read_lines_backward(preceding, len(preceding))
            )
            error = error_events.extract_error(
                line.decode(), preceding_lines, _read_lines_forward(block, end)
            )
            if not error:
                continue
            if (text := error.encode()) == line:
                is_counted = not (has_noise() and is_noise(line))
            else:
                is_counted = not (is_noise(text) or self._is_excluded(text))
            if is_counted:
                matched_lines.append(text)
        return matched_lines

    def _is_excluded(self, line: bytes) -> bool:
        if b" autoops[" in line and _OWN_SYSLOG_LINE.match(line):
            return True
        return bool(self._ignore_regex and self._ignore_regex.search(line))


def _strip_ansi_escapes(text: bytes) -> bytes:
    has_escapes = b"\x1b" in text or (b"\\" in text and b"\\u001" in text)
    return re.sub(envelopes.ANSI_ESCAPE.pattern.encode(), b"", text) if has_escapes else text


def _read_lines_backward(block: bytes, end: int) -> Iterator[str]:
    while end:
        start = block.rfind(b"\n", 0, end - 1) + 1
        yield block[start : end - 1].decode()
        end = start


def _read_lines_forward(block: bytes, start: int) -> Iterator[str]:
    while end := block.find(b"\n", start) + 1:
        yield block[start : end - 1].decode()
        start = end
