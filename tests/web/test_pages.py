from pathlib import Path

from autoops.home import Home
from autoops.host import paths
from autoops.model import ActionEffect, IncidentState, PlanSummary, Status
from autoops.store import FILE_NAME
from autoops.web import pages
from autoops.web.rendering import format_command_prefix
from tests.support.history import record_heartbeat, save_check_report
from tests.web.support import add_audit_entry, add_incident


def test_dashboard_handles_created_corrupt_and_replaced_database(instance, dashboard):
    assert "autoops has not run here yet" in dashboard.get("/").text
    ctx = instance.open_context()
    add_incident(ctx, "the first")
    assert "the first" in dashboard.get("/").text
    ctx.store.close()
    (instance.home.state_dir / FILE_NAME).write_bytes(b"corrupt" * 1000)
    for path in ("/", "/metrics"):
        response = dashboard.get(path)
        assert (response.status, "not a database" in response.text) == (503, True)
    add_incident(instance.open_context(), "the second")
    assert "the second" in dashboard.get("/").text


def test_stale_heartbeat_shows_no_healthy_status(instance, clock):
    ctx = instance.open_context(clock=clock)
    record_heartbeat(ctx)
    save_check_report(ctx, "services", services=[{"name": "nginx", "state": "running", "pid": 7}])
    assert ">Healthy<" in pages.render_home(ctx, "1h")
    clock.sleep(120)
    stale_page = pages.render_home(ctx, "1h")
    assert "autoops stopped reporting 2 min ago" in stale_page
    assert "badge ok" not in stale_page
    assert "<title>NOT WATCHED" in stale_page


def test_backup_without_restore_test_is_unverified_without_config(instance):
    ctx = instance.open_context()
    save_check_report(ctx, "backups", jobs=[{"name": "photos", "place": "/mnt/backup"}])
    assert "he backup photos restores" in pages.render_verification(ctx)
    assert "No restore test has run" in pages.render_maintenance(ctx)


def test_home_with_proven_policy_lists_missing_proof(instance):
    ctx = instance.open_context('[[service]]\nname = "shop"\nrepair = "proven"\n')
    record_heartbeat(ctx)
    page = pages.render_home(ctx, "1h")
    assert "shop: a restart after a crash needs approval" in page
    assert "autoops drill kill_service --service shop" in page


def test_pagination_includes_every_row(instance, clock):
    ctx = instance.open_context(clock=clock)
    for index in range(60):
        clock.sleep(1)
        add_incident(ctx, f"[{index}]", state=IncidentState.RESOLVED)
        add_incident(ctx, "drill", state=IncidentState.RESOLVED, drill="d1")
        add_audit_entry(ctx, f"[{index}]")
    for render in (
        lambda n: pages.render_audit_log(ctx, n),
        lambda n: pages.render_incidents(ctx, n, drills=False),
    ):
        for page, expected, has_older in ((1, range(10, 60), True), (2, range(10), False)):
            text = render(page)
            assert [n for n in range(60) if f"[{n}]" in text] == list(expected)
            assert ("Older →" in text) == has_older


def test_pending_approval_is_listed_before_other_incidents(instance):
    ctx = instance.open_context()
    for index in range(20):
        add_incident(ctx, f"flood {index}")
    plan_fields = {
        "state": IncidentState.AWAITING_APPROVAL,
        "pending_plan": PlanSummary("p1", "trim", ActionEffect.DESTRUCTIVE),
    }
    pending_incident = add_incident(ctx, "mild", Status.WARNING, **plan_fields)
    text = pages.render_home(ctx, "1h")
    assert text.index(f"approve {pending_incident.id}") < text.index("17 more unresolved")


def test_invalid_url_returns_error_with_reason(dashboard):
    for path, status, expected_message in (
        ("/?span=1y", 400, "1h, 6h"),
        ("/audit?page=-1", 400, "from 1"),
        ("/incidents/%ff", 404, "no such incident"),
    ):
        response = dashboard.get(path)
        assert (response.status, expected_message in response.text) == (status, True)


def test_command_prefix_includes_only_non_default_home():
    assert format_command_prefix(Home.from_directory(paths.get_system_home().data_dir)) == "autoops"
    home = Home.from_directory(Path("/srv/my ops"))
    assert format_command_prefix(home) == f"autoops --home '{home.data_dir}'"
