from hypothesis import given
from hypothesis import strategies as st

from autoops.base.thresholds import ThresholdTracker, evaluate_threshold
from autoops.config.base import ThresholdLevels
from autoops.model import Status
from autoops.units import Duration
from tests.support.clock import FakeClock

LEVELS_WITH_MIN_DURATION = ThresholdLevels(hold=Duration(60))


def evaluate_series(values, levels=LEVELS_WITH_MIN_DURATION):
    clock, state, statuses = FakeClock(), None, []
    for value in values:
        state = evaluate_threshold(state, value, levels, clock.now())
        statuses.append(state.status)
        clock.sleep(16)
    return statuses


def test_threshold_oscillating_value_is_raised_once():
    assert evaluate_series([79, 80, 79, 81, 78.5, 80, 70], ThresholdLevels()) == [
        Status.OK,
        *[Status.WARNING] * 5,
        Status.OK,
    ]


@given(st.lists(st.sampled_from([0, 78, 80, 88, 90, 100]), max_size=40))
def test_threshold_any_series_respects_min_duration_and_hysteresis(values):
    statuses = evaluate_series(values)
    for index, (previous_status, status) in enumerate(
        zip([Status.OK, *statuses], statuses, strict=False)
    ):
        level = {Status.WARNING: 80, Status.CRITICAL: 90}.get(status)
        assert not level or values[index] >= 0.97 * level
        if status.rank > previous_status.rank:
            assert index >= 4
            assert min(values[index - 4 : index + 1]) >= level


def test_min_duration_spans_cycles_and_resets_on_reboot(instance, clock):
    ctx = instance.open_context("", clock=clock)

    def run_cycle():
        thresholds = ThresholdTracker(ctx, "test")
        status = thresholds.evaluate("cpu", 95, LEVELS_WITH_MIN_DURATION, clock.now())
        thresholds.save(clock.now())
        clock.sleep(300)
        return status, thresholds.is_pending("cpu")

    assert [run_cycle(), run_cycle()] == [(Status.OK, True), (Status.CRITICAL, False)]
    clock.reboot()
    assert run_cycle() == (Status.OK, True)


def test_tracker_read_only_without_history_ignores_min_duration(instance, clock):
    thresholds = ThresholdTracker(instance.open_context("", write=False, clock=clock), "test")
    assert thresholds.evaluate("cpu", 95, LEVELS_WITH_MIN_DURATION, clock.now()) is Status.CRITICAL
