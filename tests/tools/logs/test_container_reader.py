from hypothesis import given
from hypothesis import strategies as st

from autoops.host.containers.model import LogLine
from autoops.tools.logs import container_reader
from autoops.tools.logs.container_reader import ContainerLogCursor


class RecordedLog:
    """Answers `tail` as an engine does, for timestamps that no test can make one produce."""

    def __init__(self):
        self.lines, self.cursor, self.tail_counts = [], ContainerLogCursor(1), []

    def append_lines(self, times_ns):
        start = len(self.lines)
        self.lines += [LogLine(at, str(index)) for index, at in enumerate(times_ns, start)]

    def read_log(self, _container_id, *, tail_count):
        self.tail_counts.append(tail_count)
        yield from self.lines[-tail_count:]

    def read_new_lines(self):
        lines = []
        for batch in container_reader.read_batches(self, "id", self.cursor):
            lines += batch.lines
            self.cursor = batch.cursor
        return lines


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 300)), max_size=10))
def test_read_batches_with_rounded_times_yields_each_line_once(writes):
    log, time_ns, read_lines = RecordedLog(), 1, []
    for elapsed_ns, line_count in writes:
        time_ns += elapsed_ns
        log.append_lines([time_ns] * line_count)
        read_lines += log.read_new_lines()
    assert read_lines == log.lines


@given(st.lists(st.lists(st.integers(1, 9), max_size=5), max_size=9))
def test_read_batches_with_unordered_times_yields_each_line_once(writes):
    log, read_lines = RecordedLog(), []
    for times_ns in writes:
        log.append_lines(times_ns)
        read_lines += log.read_new_lines()
    assert read_lines == log.lines


def test_read_batches_after_clock_is_set_back_continues():
    log = RecordedLog()
    log.append_lines([1000, 1001])
    log.read_new_lines()
    log.append_lines(range(100, 300))
    assert log.read_new_lines() == log.lines[2:]


def test_read_batches_of_long_log_requests_only_short_tail():
    log = RecordedLog()
    log.append_lines(range(1, 2000))
    log.read_new_lines()
    log.append_lines([2000])
    log.tail_counts.clear()
    assert log.read_new_lines() == log.lines[-1:]
    assert log.tail_counts == [container_reader.TAIL_COUNTS[0]]


def test_read_batches_after_rotation_removed_cursor_yields_all_lines():
    log = RecordedLog()
    log.append_lines([5, 5, 5])
    log.read_new_lines()
    log.lines.clear()
    log.append_lines([6, 7])
    assert log.read_new_lines() == log.lines
