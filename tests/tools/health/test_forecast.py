import random

import pytest

from autoops.host import mounts
from autoops.model import Status
from autoops.tools.health import disk_consumers
from autoops.tools.health.cause_analysis import FindingCause
from autoops.tools.health.check import HealthCheck
from autoops.tools.health.forecast import DiskForecaster
from autoops.units import HOUR
from tests.support.checks import subscribe_check, wait_for_finding


@pytest.fixture(params=range(3))
def simulate_usage(request, instance, clock):
    """Return a function that simulates noisy usage, and returns the hours left, by hour."""
    ctx, rng = instance.open_context("", clock=clock), random.Random(request.param)

    def run_simulation(get_percent, hours, get_filesystem=lambda _: "sda1", restarts=False):
        forecaster, estimates, hour = DiskForecaster(ctx), {}, rng.random()
        while hour < hours:
            forecaster = DiskForecaster(ctx) if restarts else forecaster
            percent = get_percent(hour) + rng.uniform(0, 0.2)
            if full_in_s := forecaster.estimate_time_to_full_s(
                "/", get_filesystem(hour), percent, clock.now()
            ):
                estimates[hour] = full_in_s / HOUR
            forecaster.save({"/"}, clock.now())
            clock.sleep(600)
            hour += 1 / 6
        return estimates

    return run_simulation


@pytest.mark.parametrize("restarts", [False, True])
def test_forecast_steady_growth_is_early_accurate_and_continuous(simulate_usage, restarts):
    estimates = simulate_usage(lambda hour: 50 + 1.5 * hour, 20, restarts=restarts)
    assert max(estimates.values()) > 20
    assert len(estimates) >= int((20 - min(estimates)) * 6)
    for hour, remaining_hours in estimates.items():
        assert remaining_hours == pytest.approx(50 / 1.5 - hour, rel=0.3)


def test_forecast_detects_slow_growth_under_nightly_spikes(simulate_usage):
    estimates = simulate_usage(lambda hour: 35 + hour / 2.4 + 8 * (2 < hour % 24 < 4), 110)
    assert 72 < min(estimates) < 100


@pytest.mark.parametrize(
    "get_percent",
    [
        pytest.param(lambda hour: 75, id="flat"),
        pytest.param(lambda hour: 55 + 22 * (hour > 30), id="a single step"),
        pytest.param(lambda hour: 50 + 7 * min(max(hour - 30, 0), 4), id="one long copy"),
        pytest.param(lambda hour: 55 + 7 * (hour % 24) * (hour % 24 < 3), id="a nightly job"),
        pytest.param(lambda hour: 60 + 0.05 * hour, id="growth that leaves weeks"),
    ],
)
def test_forecast_ignores_transient_and_negligible_growth(simulate_usage, get_percent):
    assert simulate_usage(get_percent, 144) == {}


def test_forecast_ignores_daily_sawtooth_after_first_day(simulate_usage):
    estimates = simulate_usage(
        lambda hour: 50 + 2 * (hour % 24) * (hour % 24 < 14) + hour / 100, 144
    )
    assert max(estimates) < 14


def test_forecast_resets_when_filesystem_changes(simulate_usage):
    assert simulate_usage(lambda hour: 60 + 2 * hour, 12, lambda hour: f"disk{hour // 5}") == {}


@pytest.mark.parametrize(("start_percent", "expected"), [(30, True), (5, False)])
def test_disk_filling_warning_requires_high_usage(
    instance, clock, monkeypatch, start_percent, expected
):
    monkeypatch.setattr(
        disk_consumers, "find_space_consumers", lambda *_, **__: FindingCause("/var/log holds 1 GB")
    )
    check = subscribe_check(HealthCheck(instance.open_context("", clock=clock)))
    for used_percent in range(start_percent, start_percent + 48, 4):
        clock.sleep(HOUR)
        monkeypatch.setattr(
            mounts,
            "get_usage",
            lambda _, used_percent=used_percent: mounts.FilesystemUsage(
                used_percent, 100 - used_percent
            ),
        )
        report = check.run_check()
    subject = report.details["disks"][0]["path"]
    assert (subject in [*report.pending, *(f.subject for f in report.findings)]) == expected
    if expected:
        finding = wait_for_finding(check, subject)
        assert (finding.kind, finding.severity) == ("disk_filling", Status.WARNING)
        assert "full in about 6.5 h if it keeps growing; /var/log" in finding.summary


def test_unmounted_disk_trend_is_retained_only_with_history(instance, clock):
    ctx = instance.open_context("", clock=clock)
    forecaster = DiskForecaster(ctx)

    def save_and_list_trends(*present_subjects):
        for subject in present_subjects:
            forecaster.estimate_time_to_full_s(subject, "sda1", 50, clock.now())
        forecaster.save(present_subjects, clock.now())
        return set(ctx.store.key_value.get("health:trends", dict))

    save_and_list_trends("/old")
    clock.sleep(HOUR + 1)
    assert save_and_list_trends("/old", "/brief") == {"/old", "/brief"}
    assert save_and_list_trends() == {"/old"}
    clock.sleep(8 * HOUR)
    assert save_and_list_trends() == set()
