from autoops.config.schedule import CycleTiming
from autoops.daemon.scheduler import is_due
from autoops.units import DAY, HOUR


def simulate_schedule(timing, clock, waits_s, before_tick=lambda _: None):
    started_at, last_run_at, run_indexes = clock.now(), None, []
    for index, wait_s in enumerate(waits_s):
        before_tick(index)
        clock.sleep(wait_s)
        if is_due(CycleTiming.parse(timing), last_run_at, started_at, clock.now()):
            last_run_at = clock.now()
            run_indexes.append(index)
    return run_indexes


def test_interval_schedule_starts_after_startup_delay(clock):
    assert simulate_schedule("1h", clock, [60, 60, 1800, 1800, 60]) == [1, 3]


def test_runs_missed_during_suspend_are_coalesced(clock):
    assert simulate_schedule("0 3 * * *", clock, [5 * DAY + 1, 0, 0]) == [0]
    assert simulate_schedule("1h", clock, [120, 10 * HOUR, 1, 1]) == [0, 1]


def test_wall_clock_step_neither_repeats_nor_skips_run(clock):
    for step_s in (-30 * DAY, 30 * DAY):
        step_clock = lambda index, step_s=step_s: clock.step_wall_clock(step_s * (index == 30))  # noqa: E731
        assert len(simulate_schedule("1d", clock, [HOUR] * 72, step_clock)) == 3
        assert len(simulate_schedule("0 3 * * *", clock, [HOUR] * 72, step_clock)) == 3
