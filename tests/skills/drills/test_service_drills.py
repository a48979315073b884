"""The parts of a service drill that need no service manager. `tests/reference` has the rest."""

import pytest
from msgspec.structs import replace

from autoops import guard
from autoops.config.drills import DrillScope
from autoops.errors import ConfigError
from autoops.host import failsafe_timer
from autoops.incidents import lifecycle
from autoops.model import ActionStatus, Finding, Status, Target
from autoops.reporting import scorecard, verification
from autoops.skills.drills import selection, service_scoring
from autoops.state import drill_lease, proofs
from autoops.state.drill_lease import DrillLease, ExpectedResponse, ServiceDrill
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from tests.support.marker_action import MarkerAction

FINDING = Finding("services", "shop", "crashed", Status.CRITICAL, "shop was killed")
SERVICE_TABLE = '[[service]]\nname = "shop"\n'


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context(SERVICE_TABLE, clock=clock)


def open_drill_incident(ctx, path, **fields):
    lease = DrillLease(
        "a123456789",
        "kill_service",
        DrillScope.HOST,
        ctx.now(),
        600,
        None,
        targets=(Target.for_path(path),),
        service_drill=ServiceDrill("shop", "", **fields),
    )
    drill_lease.save_lease(ctx, lease)
    return lifecycle.open_incident(FINDING, ctx.now(), lease.id)


def test_guard_in_drill_charges_separate_budget(ctx, tmp_path):
    action, statuses = MarkerAction(tmp_path / "marker"), []
    incident = open_drill_incident(ctx, action.path)

    for _ in range(4):
        statuses.append(guard.execute_action(ctx, action, "", incident).result)
        ctx.clock.sleep(60)

    assert statuses == [*[ActionStatus.DONE] * 3, ActionStatus.REFUSED]
    assert guard.has_budget(ctx, action)
    for _ in range(3):
        guard.execute_action(ctx, action, "")
    guard.reset_budgets(ctx, incident)
    assert not guard.has_budget(ctx, action)


def test_guard_in_drill_refuses_other_variant_of_exact_action(ctx, tmp_path):
    incident = open_drill_incident(ctx, tmp_path, exact_actions={"mark": "mark own"})

    statuses = [
        guard.execute_action(ctx, MarkerAction(tmp_path / name), "", incident).result
        for name in ("other", "own")
    ]

    assert statuses == [ActionStatus.REFUSED, ActionStatus.DONE]


def test_guard_in_drill_approves_only_tested_repair(ctx, tmp_path):
    incident = open_drill_incident(ctx, tmp_path, approved_actions=(RestartService.name,))
    restart = RestartService("shop", RestartCause.DOWN)

    assert guard.is_approved_by_drill(ctx, restart, incident)
    assert not guard.is_approved_by_drill(ctx, RestartService("db", RestartCause.DOWN), incident)
    assert not guard.is_approved_by_drill(
        ctx, restart, lifecycle.open_incident(FINDING, ctx.now(), None)
    )
    drill_lease.release_lease(ctx)
    assert not guard.is_approved_by_drill(ctx, restart, incident)


def test_score_with_stopped_dependent_still_expects_crash(ctx, tmp_path):
    incident = open_drill_incident(ctx, tmp_path, dependents=("app",))
    lease = replace(
        drill_lease.get_lease(ctx),
        expected=ExpectedResponse("services", "shop", "crashed", (RestartService.name,)),
        injected_at=ctx.now(),
        response_timeout_s=60,
    )
    stop = Finding("services", "app", "stopped", Status.CRITICAL, "app was stopped")
    ctx.store.incidents.save(incident)
    ctx.store.incidents.save(lifecycle.open_incident(stop, ctx.now(), lease.id))

    result = service_scoring.score_service_drill(ctx, lease).result

    assert (result.outcome, result.incident) == (DrillOutcome.UNREPAIRED, incident.id)


def test_describe_approvals_with_unproven_dependent_names_it_until_drilled(instance):
    ctx = instance.open_context(f'{SERVICE_TABLE}[[service]]\nname = "app"\nrepair = "proven"\n')
    drill = ServiceDrill("shop", "", ("app",))

    note = service_scoring.describe_approvals(ctx, drill, "kill_service")
    assert "a real restart of app awaits approval" in note

    result = DrillResult(ctx.now().wall, "kill_service", "host", DrillOutcome.PASSED, service="app")
    proofs.record_proof(ctx, result, proofs.compute_settings_digest(ctx.config.services[1]))
    assert not service_scoring.describe_approvals(ctx, drill, "kill_service")


def test_describe_approvals_after_tables_are_removed_is_empty(ctx):
    drill = ServiceDrill("db", "", ("app",))

    assert not service_scoring.describe_approvals(ctx, drill, "break_config")


@pytest.mark.parametrize(
    ("keys", "expected_reason"),
    [
        ("", "it does not have drill = true"),
        ('drill = true\nrepair = "ask"', 'repair = "ask" does not allow'),
        ("drill = true", "no timer can be armed to undo the fault, because systemd is not running"),
    ],
)
def test_preview_of_ineligible_service_gives_reason(instance, monkeypatch, keys, expected_reason):
    monkeypatch.setattr(failsafe_timer, "get_unavailable_reason", lambda: "systemd is not running")
    ctx = instance.open_context(SERVICE_TABLE + keys, write=False)

    result = selection.preview_drill(ctx, "hang_service", DrillScope.HOST, "shop")

    assert expected_reason in result.reason


@pytest.mark.parametrize(
    ("keys", "expected_error"),
    [
        ('service_faults = ["Hang-Service"]', "service_faults needs a window"),
        ('window = { start = "0 3 * * *", for = "1m" }', "longer than max_downtime"),
        ('service_faults = ["fill_disk"]', "fill_disk"),
    ],
)
def test_invalid_drills_table_is_rejected(instance, keys, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        instance.open_context(f"[drills]\n{keys}")


def test_window_without_room_for_downtime_is_closed(instance, clock):
    drills = instance.open_context(
        '[drills]\nwindow = { start = "0 3 * * *", for = "1h" }'
    ).config.drills
    start = drills.window.start.get_next_time(clock.now().wall)

    assert [drills.is_window_open(start + 60 * minutes) for minutes in (-1, 1, 57, 59)] == [
        False,
        True,
        True,
        False,
    ]


def test_scorecard_after_history_is_pruned_names_service_and_downtime(ctx):
    result = DrillResult(
        ctx.now().wall, "hang_service", "host", DrillOutcome.PASSED, service="shop", downtime_s=7.5
    )
    proofs.record_proof(ctx, result, "")

    assert "| hang_service on shop |" in scorecard.write_scorecard(ctx).read_text()
    [statistics] = scorecard.build_scorecard(ctx).drills
    assert (statistics.service, statistics.median_downtime_s) == ("shop", 7.5)
    assert verification.list_verifications(ctx)[-1].claim == (
        "the drill hang_service passes on shop, with a downtime of 7.5 s"
    )


def test_metrics_after_failure_on_other_service_report_failure(instance):
    ctx = instance.open_context(f'{SERVICE_TABLE}[[service]]\nname = "db"\n')
    for name, outcome in (("db", DrillOutcome.MISSED), ("shop", DrillOutcome.PASSED)):
        ctx.store.records.add(
            DrillResult(ctx.now().wall, "hang_service", "host", outcome, service=name)
        )

    assert 'drill_passed{fault="hang_service",scope="host"} 0' in instance.run_cli("metrics").stdout


def test_drill_with_service_and_other_fault_is_usage_error(instance):
    result = instance.run_cli("drill", "fill_disk", "--service", "shop", exit_code=2)

    assert "fill_disk cannot be used with --service" in result.stderr
