"""The first line of an alert, its related changes, and who receives it."""

import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from autoops import guard
from autoops.agents import incident as incident_agent
from autoops.base.playbook import Plan
from autoops.host import packages
from autoops.host.log_command import format_log_command
from autoops.incidents import alert_messages, lifecycle
from autoops.model import ChangeRecord, Finding, PlanSummary, Status
from autoops.skills.drills import runner
from autoops.skills.incident_response.recent_changes import LOOKBACK_WINDOW_S, find_recent_changes
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools import registry
from autoops.tools.alerts import outbox
from tests.support.incident_simulator import CRASH_FINDING, IncidentSimulator
from tests.support.marker_action import MarkerAction

SERVICES_TOML = """
[[service]]
name = "shop"
depends_on = ["postgresql@15-main"]
config = ["settings"]
[[service]]
name = "postgresql@15-main"
[[service]]
name = "named"
"""


@pytest.fixture
def ctx(instance, clock, receiver, monkeypatch):
    monkeypatch.setattr(packages, "list_recent_changes", lambda _: [])
    clock.sleep(LOOKBACK_WINDOW_S)  # so that the boot is not a recent change
    receivers_toml = (
        f'[notify]\nurls = ["{receiver.url}"]\n'
        f'[[notify.receiver]]\nurl = "{receiver.url}/pager"\nmin_severity = "critical"\n'
        f'[[notify.receiver]]\nurl = "{receiver.url}/chat"\nmin_severity = "warning"\n'
        "drills = false\n"
    )
    return instance.open_context(receivers_toml + SERVICES_TOML, clock=clock)


@pytest.fixture
def timeline(ctx, monkeypatch):
    incident_timeline = IncidentSimulator(ctx)
    monkeypatch.setattr(registry, "get_plans", lambda *_: incident_timeline.plans)
    return incident_timeline


def create_incident(ctx, kind="crashed", summary="shop was killed", subject="shop", **fields):
    finding = Finding("services", subject, kind, Status.CRITICAL, summary, **fields)
    return lifecycle.open_incident(finding, ctx.now())


def get_first_line(ctx, incident):
    alert = alert_messages.build_escalation(ctx, incident, 1)
    first_line = alert.body.splitlines()[0]
    assert alert.title.endswith(first_line)
    return first_line


def count_pending_alerts(ctx):
    backlog = ctx.store.outbox.count_pending()
    return [backlog.get(receiver.key, 0) for receiver in outbox.list_receivers(ctx.config)]


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        ("crashed", "DOWN"),
        ("unavailable", "DOWN"),
        ("probe_error", "up but FAILING"),
        ("reload_failed", "still up"),
    ],
)
def test_first_line_contains_state_cause_and_next_step(ctx, kind, state):
    next_step = "Get-WinEvent" if sys.platform == "win32" else "journalctl -u shop -n 50"
    first_line = get_first_line(ctx, create_incident(ctx, kind, "shop has a fault"))
    assert first_line.startswith(f"CRITICAL: shop is {state}: it has a fault. Next: {next_step}")


def test_next_step_is_approval_command_or_advice(ctx):
    incident = create_incident(ctx, "cert_expiring", advice="Renew it.")
    assert get_first_line(ctx, incident).endswith("Next: Renew it.")
    approval_event = lifecycle.ApprovalRequested(
        PlanSummary("id", "restart shop", "disruptive", "it is set to ask")
    )
    awaiting_incident = lifecycle.apply_event(incident, approval_event, ctx.now())
    assert get_first_line(ctx, awaiting_incident).endswith(f"Next: autoops approve {incident.id}")


@pytest.mark.parametrize("kind", ["crashed", "job_failed", "unit_failed"])
@pytest.mark.parametrize(
    ("subject", "evidence"), [("shop", {}), ("dump", {"unit": "dump.service"})]
)
def test_next_step_after_failure_is_log_command(ctx, kind, subject, evidence):
    incident = create_incident(
        ctx, kind, subject=subject, evidence=evidence, advice="Run it again."
    )
    command = format_log_command(evidence.get("unit", subject))
    assert get_first_line(ctx, incident).endswith(f"Next: {command}")
    assert "Advice: Run it again." in alert_messages.build_escalation(ctx, incident, 1).body


def test_first_line_states_availability_once(ctx):
    incident = create_incident(ctx, "reload_failed", "shop is running, but its last reload failed")
    assert "shop is still up: its last reload failed. Next: " in get_first_line(ctx, incident)


@pytest.mark.parametrize("kind", ["error_burst", "plugin_failed"])
def test_title_drops_advice_before_truncating_cause(ctx, monkeypatch, kind):
    monkeypatch.setattr("socket.gethostname", lambda: "web1")
    cause = "remaining connection slots are reserved for non-replication superuser connections"
    summary = f"{cause} (14 error lines in /var/log/postgresql/postgresql-15-main.log within 5 min)"
    advice = "Find out what fails. If it is harmless, add a pattern to `ignore` in [[log]]."
    finding = Finding("logs", "postgresql", kind, Status.WARNING, summary, advice=advice)
    incident = lifecycle.open_incident(finding, ctx.now())
    alert = alert_messages.build_escalation(ctx, incident, 1)
    assert alert.title == f"[web1] WARNING: {summary}. Next: autoops incidents {incident.id}"
    assert advice in alert.body


def test_title_truncates_log_path_before_error(ctx):
    cause = f"cannot open {'/directory' * 6}: permission denied"
    summary = f"{cause} (14 error lines in {'/logs' * 40}/app.log within 5 min)"
    incident = create_incident(ctx, "error_burst", summary)
    assert cause in alert_messages.build_escalation(ctx, incident, 1).title
    assert cause in alert_messages.build_resolution(ctx, incident).title


def test_first_line_quotes_related_log_error(ctx):
    incident = create_incident(ctx, "probe_error", evidence={"last_error": "too many clients"})
    assert "; it logged: too many clients. Next: " in get_first_line(ctx, incident)


def test_open_incident_alert_reports_repair_in_progress(ctx):
    body = alert_messages.build_escalation(ctx, create_incident(ctx), 1).body
    assert "still trying" in body
    assert "repaired" not in body.lower()


def test_flapping_incident_alert_reports_flapping(ctx):
    alert = alert_messages.build_escalation(ctx, replace(create_incident(ctx), is_flapping=True), 1)
    assert "shop is flapping" in alert.title
    assert "Until it is stable" in alert.body


def test_long_cause_is_elided_in_title_and_complete_in_body(ctx):
    summary = f"disks: {'/srv/volume is fine; ' * 20}/srv/database is full"
    alert = alert_messages.build_escalation(ctx, create_incident(ctx, "plugin_failed", summary), 1)
    assert len(alert.title) <= 250
    assert "/srv/database is full. Next: " in alert.title
    assert summary in alert.body.splitlines()[0]


def test_truncation_does_not_expose_secret(ctx):
    for padding in range(60, 1100, 40):
        text = f"{'a ' * (padding // 2)}password={'Zq8x' * 300} end"
        incident = create_incident(ctx, summary=text, evidence={"output": f"b {text}"})
        alert = alert_messages.build_escalation(ctx, incident, 1)
        assert "Zq8x" not in alert.title + alert.body


class FakeRestartAction(MarkerAction, frozen=True):
    name = "restart-service"


def test_resolution_reports_ineffective_restarts(timeline, tmp_path):
    timeline.plans = [Plan(FakeRestartAction(tmp_path / "web", "fail"))]
    for _ in range(5):
        timeline.submit_report(CRASH_FINDING, delay_s=60)
    timeline.submit_report(delay_s=90)
    alert = timeline.alerts[-1]
    assert "resolved: web is up again" in alert.title
    assert "restarts by autoops did not help" in alert.body
    assert "repaired" not in (alert.title + alert.body).lower()


def test_recent_changes_include_only_related_changes(ctx, monkeypatch, tmp_path):
    now, settings = ctx.now().wall, ctx.config.find_service("shop").config[0]
    related_changes = [
        ("file", str(settings / "app.ini")),
        ("file", str(tmp_path / "postgresql" / "pg_hba.conf")),
        ("restart", "postgresql@15-main"),
        ("package", "postgresql-15"),
        ("reboot", "host"),
    ]
    unrelated_changes = [("file", str(tmp_path / "motd")), ("restart", "named"), ("package", "vim")]
    for kind, subject in related_changes + unrelated_changes:
        ctx.store.records.add(ChangeRecord(now, kind, subject, f"{subject} changed"))
    guard.execute_action(ctx, MarkerAction(tmp_path / "other"), "routine")
    changes = find_recent_changes(ctx, create_incident(ctx))
    assert {(change.kind, change.subject) for change in changes} == set(related_changes)


def test_recent_changes_for_failed_reload_exclude_dependencies(ctx):
    ctx.store.records.add(
        ChangeRecord(ctx.now().wall, "restart", "postgresql@15-main", "it restarted")
    )
    assert not find_recent_changes(ctx, create_incident(ctx, "reload_failed"))


def test_recent_changes_include_package_that_owns_unit(ctx, monkeypatch):
    upgrades = [ChangeRecord(ctx.now().wall, "package", name, name) for name in ("bind9", "vim")]
    unit = SimpleNamespace(path="/usr/lib/systemd/system/named.service", package="bind9")
    monkeypatch.setattr(packages, "list_recent_changes", lambda _: upgrades)
    monkeypatch.setattr(packages, "list_package_files", lambda *_: [unit])
    assert find_recent_changes(ctx, create_incident(ctx, subject="named")) == (upgrades[0],)


def test_recent_changes_include_reboot(ctx, clock):
    clock.reboot()
    assert [change.kind for change in find_recent_changes(ctx, create_incident(ctx))] == ["reboot"]


def test_recent_changes_for_file_incident_exclude_its_files(ctx, tmp_path):
    ctx.store.records.add(ChangeRecord(ctx.now().wall, "file", str(tmp_path / "a"), "a changed"))
    incident = create_incident(ctx, "files_changed", subject=str(tmp_path))
    assert find_recent_changes(ctx, incident) == ()


@pytest.mark.parametrize(
    ("severity", "expected"), [(Status.WARNING, [2, 0, 2]), (Status.CRITICAL, [2, 2, 2])]
)
def test_resolution_is_routed_to_receivers_of_original_alert(timeline, severity, expected):
    timeline.submit_report(replace(CRASH_FINDING, severity=severity))
    timeline.submit_report(delay_s=1)
    assert count_pending_alerts(timeline.ctx) == expected


def test_critical_only_receiver_gets_resolution_of_downgraded_incident(timeline):
    timeline.submit_report(CRASH_FINDING)
    timeline.submit_report(
        replace(CRASH_FINDING, severity=Status.WARNING, kind="memory_limit"), delay_s=600
    )
    timeline.submit_report(delay_s=1)
    assert count_pending_alerts(timeline.ctx) == [3, 2, 3]


def test_successful_repair_alert_is_informational(timeline, tmp_path):
    timeline.plans = [Plan(MarkerAction(tmp_path / "web"))]
    timeline.submit_report(CRASH_FINDING)
    timeline.submit_report(delay_s=1)
    assert count_pending_alerts(timeline.ctx) == [1, 0, 0]


@pytest.mark.parametrize(
    ("outcome", "notify_type"), [(DrillOutcome.PASSED, "success"), (DrillOutcome.MISSED, "warning")]
)
def test_drill_run_sends_one_summary_message(
    ctx, receiver, in_process_delivery, outcome, notify_type
):
    outbox.enqueue_alert(
        ctx, alert_messages.build_escalation(ctx, replace(create_incident(ctx), drill="id"), 1)
    )
    results = [DrillResult(ctx.now().wall, fault, "canary", outcome) for fault in ("a", "b")]
    runner.send_summary(ctx, results)
    [message] = receiver.messages
    assert message["type"] == notify_type
    assert "[DRILL]" in message["title"]
    assert f"2 {outcome}" in message["title"]


@pytest.mark.parametrize(
    ("behavior", "approval", "expected"),
    [("defer", "", "web awaits a repair"), ("succeed", "ask", "web awaits approval")],
)
@pytest.mark.usefixtures("in_process_delivery")
def test_respond_summary_names_unrepaired_subject(
    timeline, tmp_path, monkeypatch, behavior, approval, expected
):
    monkeypatch.setattr("autoops.skills.monitoring.check_runner.run_checks", lambda *_: None)
    timeline.plans = [Plan(MarkerAction(tmp_path / "web", behavior), approval)]
    timeline.submit_report(CRASH_FINDING)
    result = incident_agent.respond_to_incidents.run(
        timeline.ctx, incident_agent.RespondArguments()
    )
    assert result.status is Status.WARNING
    assert result.summary.startswith(expected)
