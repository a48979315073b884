"""The dashboard in Chromium. Tests advance the page's clock instead of waiting for a refresh."""

import shlex
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from autoops.model import ActionEffect, ChangeRecord, IncidentState, PlanSummary
from autoops.state.coverage import (
    Aspect,
    Cell,
    CellState,
    Coverage,
    CoverageRow,
    Fix,
    FixKind,
    save_coverage,
)
from autoops.state.drill_results import DrillOutcome, DrillResult
from tests.support.history import record_heartbeat
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.support.processes import build_python_command
from tests.web.support import (
    DISPLAYED_PAYLOAD,
    INJECTION_PAYLOAD,
    DashboardServer,
    add_audit_entry,
    add_incident,
    add_samples,
)


@pytest.fixture
def payload_incident(instance):
    """An incident, in a store that has `INJECTION_PAYLOAD` in every text field."""
    ctx = instance.open_context()
    record_heartbeat(ctx)
    add_samples(
        ctx, range(0, 3600, 15), cpu_percent=25, **{f"disk_percent:{INJECTION_PAYLOAD}": 50}
    )
    incident = add_incident(
        ctx,
        INJECTION_PAYLOAD,
        evidence={
            "processes": [{"name": INJECTION_PAYLOAD}],
            INJECTION_PAYLOAD: "x" * 300,
            "diff": "-old\n+secret",
        },
        state=IncidentState.AWAITING_APPROVAL,
        pending_plan=PlanSummary("p1", INJECTION_PAYLOAD, ActionEffect.DISRUPTIVE),
        explanation=INJECTION_PAYLOAD,
    )
    add_audit_entry(ctx, INJECTION_PAYLOAD, incident=incident.id)
    now = ctx.now().wall
    ctx.store.records.add(ChangeRecord(now, "file", INJECTION_PAYLOAD, INJECTION_PAYLOAD))
    ctx.store.records.add(
        DrillResult(now, "fill_disk", "canary", DrillOutcome.MISSED, reason=INJECTION_PAYLOAD)
    )
    fix = Fix(FixKind.ADD_TABLE, INJECTION_PAYLOAD, INJECTION_PAYLOAD)
    cells = dict.fromkeys(Aspect, Cell(CellState.GAP, INJECTION_PAYLOAD, fixes=(fix,)))
    save_coverage(ctx, Coverage(now, now, (CoverageRow(INJECTION_PAYLOAD, "service", cells),)))
    return incident


def refresh_until(page, condition):
    """Advance the page's clock until `condition` is true.

    The clock is not advanced during a request, because the request would then time out.
    """
    pending_requests = set()
    # Playwright sets an attribute on each handler, which a set's own methods do not allow.
    page.on("request", lambda request: pending_requests.add(request))  # noqa: PLW0108
    for event_name in ("requestfinished", "requestfailed"):
        page.on(event_name, lambda request: pending_requests.discard(request))  # noqa: PLW0108

    def advance_clock():
        if not pending_requests:
            page.clock.fast_forward(5000)
        page.wait_for_timeout(100)
        return condition()

    wait_until(advance_clock)


def test_pages_fit_mobile_viewport_and_escape_payload(page, dashboard, payload_incident):
    page.set_viewport_size({"width": 340, "height": 700})
    incident_path = f"/incidents/{payload_incident.id}"
    for path in ("/", "/incidents", incident_path, "/coverage", "/proof", "/upkeep", "/audit"):
        dashboard.open_page(page, path)
        assert DISPLAYED_PAYLOAD in page.inner_text("main")
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_keyboard_navigation_covers_login_chart_and_incident(page, dashboard, payload_incident):
    def press_tab_until(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(dashboard.url)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(dashboard.token.text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert dashboard.token.text not in page.url
    assert page.evaluate("document.cookie") == ""
    press_tab_until("#cpu .plot")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#cpu .cursor-time")).to_contain_text(":")
    page.keyboard.press("Escape")
    expect(page.locator("#cpu .cursor-time")).to_be_empty()
    press_tab_until("#latest li a")
    page.keyboard.press("Enter")
    expect(page.locator(".approval .command")).to_contain_text(f"approve {payload_incident.id}")


def test_chart_line_and_markers_align_with_axes(page, dashboard, payload_incident):
    dashboard.open_page(page)
    plot = page.locator("#cpu .plot").bounding_box()
    line = page.eval_on_selector("#cpu .means path", "path => path.getBoundingClientRect()")
    assert line["y"] == pytest.approx(plot["y"] + 0.75 * plot["height"], abs=1)
    assert line["left"] == pytest.approx(plot["x"], abs=plot["width"] / 50)
    assert line["right"] == pytest.approx(plot["x"] + plot["width"], abs=plot["width"] / 50)
    expect(page.locator("#cpu .marker.drill-event.critical")).to_have_count(1)
    overview_url = page.url
    page.locator("#cpu .marker.incident-event circle").click()
    expect(page).to_have_url(f"{overview_url}incidents/{payload_incident.id}")
    page.get_by_role("link", name="Audit").click()
    expect(page).to_have_url(f"{overview_url}audit")


def test_other_port_receives_no_cookie_and_bookmark_resumes_session(page, instance, dashboard):
    ctx = instance.open_context()
    ctx.store.records.add(ChangeRecord(ctx.now().wall, "config", "file", "edited", "-old\n+new"))
    dashboard.open_page(page)
    with closing(DashboardServer(instance.home)) as other_server:
        headers = page.goto(other_server.url).request.all_headers()
        assert not {"cookie", "referer"} & set(headers)
    page.goto(f"{dashboard.url}/upkeep", wait_until="commit")
    page.get_by_text("Diff", exact=True).click()
    expect(page.get_by_text("+new")).to_be_visible()
    page.context.clear_cookies()
    page.goto(f"{dashboard.url}/audit", wait_until="commit")
    page.wait_for_function("() => !localStorage.length")
    expect(page.get_by_label("Token")).to_be_visible()


def test_color_scheme_follows_system_preference(page, dashboard):
    dashboard.open_page(page)
    for scheme, is_bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        background_color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(background_color.removeprefix("rgb(").split(",")[0]) > 127) == is_bright


def test_live_refresh_shows_new_incident_and_preserves_focus(
    page, instance, dashboard, payload_incident
):
    dashboard.open_page(page)
    page.focus("#cpu .plot")
    add_incident(instance.open_context(), "the disk failed")
    refresh_until(page, lambda: "the disk failed" in page.inner_text("#unresolved"))
    expect(page.locator("#cpu .plot")).to_be_focused()


def test_disconnect_banner_is_visible_until_server_restarts(page, dashboard):
    dashboard.open_page(page)
    dashboard.close()
    refresh_until(page, lambda: page.is_visible("#disconnected"))
    assert page.title().startswith("NO CONTACT")
    dashboard.start(dashboard.port)
    refresh_until(page, lambda: page.is_hidden("#disconnected"))


def test_displayed_approve_command_works_and_killed_daemon_is_reported(page, instance, dashboard):
    command = build_python_command("import time; time.sleep(300)")
    service = f'[[service]]\nname = "worker"\ncommand = {command}\nrepair = "ask"'
    instance.write_config(build_checks_config("services") + service)
    daemon = instance.start_daemon()
    dashboard.open_page(page)
    refresh_until(page, lambda: "Running" in page.inner_text("#services"))
    psutil.Process(int(page.inner_text("#services p").removeprefix("process "))).kill()
    refresh_until(page, lambda: page.is_visible(".approval .command"))
    instance.run_cli(*shlex.split(page.inner_text(".approval .command"))[1:])
    refresh_until(page, lambda: "Running" in page.inner_text("#services"))
    daemon.kill()
    daemon.wait()
    refresh_until(
        page, lambda: "Nothing is watching this machine" in page.inner_text("#not-monitored")
    )


def test_html_report_is_self_contained_without_scripts_or_diffs(page, instance, payload_incident):
    path = Path(instance.run_json("report", "--html")["path"])
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())
    assert requested_urls == [path.as_uri()]
    assert page.locator("script, img, link").count() == 0
    assert page.evaluate("getComputedStyle(document.body).margin") == "0px"
    assert page.locator("#cpu .means path").count() == 1
    page.click("#cpu .marker.incident-event circle")
    expect(page.locator(".evidence")).to_be_visible()
    assert DISPLAYED_PAYLOAD in page.inner_text(".evidence")
    assert "+secret" not in path.read_text(encoding="utf-8")
