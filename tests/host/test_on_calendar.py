import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice, pairwise

import pytest
from cronsim import CronSim
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autoops.config.schedule import CycleTiming
from autoops.errors import ConfigError

if sys.platform != "linux" or not shutil.which("systemd-analyze"):
    pytest.skip("needs systemd-analyze", allow_module_level=True)

from autoops.host.linux.on_calendar import build_calendar_events

START_TIME = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)
RUN_COUNT = 25


def list_systemd_run_times(text):
    command = ["systemd-analyze", "calendar", f"--iterations={RUN_COUNT}"]
    command += [
        f"--base-time=@{START_TIME.timestamp():.0f}",
        *build_calendar_events(CycleTiming.parse(text)),
    ]
    output = subprocess.check_output(command, env={**os.environ, "TZ": "UTC"}, text=True)
    times = re.findall(r"(?:Next elapse|Iter\w*\.? #\d+): \w+ (\S+ \S+) UTC", output)
    return sorted({datetime.fromisoformat(f"{time}Z") for time in times})[:RUN_COUNT]


def build_cron_field_strategy(low, high):
    number = st.integers(low, high)
    span = st.tuples(number, number).map(lambda pair: f"{min(pair)}-{max(pair)}")
    step = st.integers(2, high).map("*/{}".format)
    return (
        st.just("*") | step | st.lists(number.map(str) | span, min_size=1, max_size=3).map(",".join)
    )


@settings(max_examples=60)
@given(
    st.tuples(
        build_cron_field_strategy(0, 59),
        build_cron_field_strategy(0, 23),
        build_cron_field_strategy(1, 28),
        build_cron_field_strategy(1, 12),
        build_cron_field_strategy(0, 7),
    ).map(" ".join)
)
@example("0 3 13 * fri")
@example("0 3 L * *")
@example("0 3 LW * *")
@example("0 3 1,L * 0")
@example("30 4 * * 5L")
@example("30 4 * jan,jul mon#2,7#5")
def test_calendar_events_match_cron_run_times(expression):
    run_times = list_systemd_run_times(expression)
    assert len(run_times) > 5
    assert run_times == list(islice(CronSim(expression, START_TIME), len(run_times)))


@pytest.mark.parametrize("interval", ["5s", "1m", "3 min", "5m", "1h", "6h", "24h", "7d"])
def test_calendar_events_preserve_interval(interval):
    run_times = list_systemd_run_times(interval)
    intervals_s = {
        (next_time - previous_time).total_seconds()
        for previous_time, next_time in pairwise(run_times)
    }
    assert intervals_s == {CycleTiming.parse(interval).rule}


@pytest.mark.parametrize("interval", ["7m", "90s", "1.5s", "36h"])
def test_calendar_events_unrepresentable_interval_returns_empty(interval):
    assert build_calendar_events(CycleTiming.parse(interval)) == []


def test_calendar_events_unsupported_cron_raises():
    with pytest.raises(ConfigError, match="cannot express"):
        build_calendar_events(CycleTiming.parse("0 0 */2 * 5L"))
