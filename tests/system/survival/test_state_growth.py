"""A year on a fake clock, with no daily-ops cycle and a receiver that never gets an alert."""

from datetime import UTC, datetime

import pytest

from autoops.model import ChangeRecord, CheckReport, Finding, Status
from autoops.skills.daily_ops import retention
from autoops.skills.incident_response import responder
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.store import outbox
from autoops.tools import registry
from autoops.units import DAY, HOUR

CRASH_FINDING = Finding("services", "web", "crashed", Status.CRITICAL, "web crashed")


@pytest.mark.parametrize(
    "check_interval_s",
    [3 * DAY, pytest.param(HOUR / 2, marks=[pytest.mark.long, pytest.mark.timeout(3600)])],
)
def test_home_size_is_bounded_after_one_year(
    instance, clock, receiver, monkeypatch, check_interval_s
):
    monkeypatch.setattr(registry, "get_plans", lambda *_: [])
    monkeypatch.setattr("autoops.tools.alerts.outbox.notify_locally", lambda *_: None)
    monkeypatch.setattr("autoops.host.packages.list_recent_changes", lambda _: [])
    monkeypatch.setattr(outbox, "MAX_PENDING_COUNT", 50)
    ctx = instance.open_context(f'[notify]\nurls = ["{receiver.url}"]', clock=clock)
    detector, samples = IncidentDetector(ctx.store, "services"), {f"s{n}": 1.0 for n in range(10)}

    for index in range(int(365 * DAY / check_interval_s)):
        clock.sleep(check_interval_s)
        changes = (ChangeRecord(clock.now().wall, "file", "a", "a changed"),)
        report = CheckReport(
            "services", "", (CRASH_FINDING,) * (index % 2), samples=samples, changes=changes
        )
        for incident in detector.update_incidents(ctx, report, ctx.now()):
            responder.respond_to_incident(ctx, incident.id)
        detector.save_report(ctx, report)
        retention.enforce_retention_if_overdue(ctx)

    print(size_bytes := sum(file.stat().st_size for file in instance.directory.rglob("*")), "bytes")
    assert size_bytes < 80_000_000
    assert list(ctx.store.outbox.count_pending().values()) == [50]
    [(oldest_sample_at,)] = ctx.store.fetch_rows("SELECT min(at) FROM samples WHERE step = 15")
    assert oldest_sample_at > clock.wall - 7 * DAY
    oldest_log_name = min(instance.home.logs_dir.glob("ops-*.log")).stem
    assert oldest_log_name > f"ops-{datetime.fromtimestamp(clock.wall - 300 * DAY, UTC):%Y-%m-%d}"


def test_prune_releases_free_pages(instance):
    store = instance.open_context().store
    store.key_value.put("big", "x" * 500_000)
    store.key_value.delete("big")
    store.prune(0)
    assert store.fetch_rows("PRAGMA freelist_count") == [(0,)]
