"""Scores of simulated responses, and the scorecard."""

import pytest
from msgspec.structs import replace

from autoops.incidents import lifecycle
from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    Finding,
    IncidentState,
    Status,
    generate_id,
)
from autoops.reporting import scorecard
from autoops.skills.drills import scoring
from autoops.state.drill_lease import DrillLease, ExpectedEvidence, ExpectedResponse
from autoops.state.drill_results import DrillOutcome, DrillResult

EXPECTED_RESPONSE = ExpectedResponse(
    "services",
    "canary",
    "cpu_limit",
    ("restart-service",),
    (ExpectedEvidence("the process", "processes", 42),),
)
FINDING = Finding(
    "services", "canary", "cpu_limit", Status.CRITICAL, "busy", {"processes": [{"pid": 42}]}
)


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context(clock=clock)


@pytest.fixture
def lease(clock):
    now = clock.now()
    return DrillLease(
        "d1",
        "stress_cpu",
        "canary",
        now,
        100,
        None,
        expected=EXPECTED_RESPONSE,
        injected_at=now,
        response_timeout_s=30,
    )


def simulate_response(ctx, finding=FINDING, drill="d1", result=ActionStatus.DONE, is_healthy=True):
    ctx.clock.sleep(2)
    incident = lifecycle.open_incident(finding, ctx.now(), drill)
    if result:
        entry_fields = ("rules", "restart-service", ActionEffect.DISRUPTIVE, (), "", "", result)
        ctx.store.audit_log.add(
            AuditEntry(generate_id(), ctx.now(), *entry_fields, incident=incident.id)
        )
    ctx.clock.sleep(1)
    if is_healthy:
        incident = lifecycle.apply_event(incident, lifecycle.CheckPassed(), ctx.now())
        assert incident.state is IncidentState.RESOLVED
    ctx.store.incidents.save(incident)


def test_score_durations_ignore_wall_clock_changes(ctx, lease):
    ctx.clock.step_wall_clock(-3600)
    simulate_response(ctx)

    score = scoring.score_drill(ctx, lease)

    assert score.is_final
    assert (score.result.outcome, score.result.detect_s, score.result.recover_s) == ("passed", 2, 3)


@pytest.mark.parametrize(
    ("overrides", "outcome", "reason"),
    [
        ({"finding": replace(FINDING, subject="other")}, "missed", "no incident"),
        ({"drill": "an earlier one"}, "missed", "no incident"),
        ({"finding": replace(FINDING, kind="crashed")}, "missed", "instead of cpu_limit"),
        ({"finding": replace(FINDING, evidence={"processes": [420]})}, "missed", "the process"),
        ({"result": None}, "unrepaired", "restart-service was not carried out"),
        ({"result": ActionStatus.WITHHELD}, "unrepaired", "restart-service was not carried out"),
        ({"is_healthy": False}, "unrepaired", "the incident is open"),
    ],
)
def test_score_wrong_subject_evidence_or_response_fails(ctx, lease, overrides, outcome, reason):
    simulate_response(ctx, **overrides)
    assert not scoring.score_drill(ctx, lease).is_final

    ctx.clock.sleep(30)
    score = scoring.score_drill(ctx, lease)

    assert (score.is_final, score.result.outcome, score.result.recover_s) == (True, outcome, None)
    assert reason in score.result.reason


def test_score_repair_after_lease_expiry_is_aborted(ctx, lease):
    ctx.clock.sleep(100)
    simulate_response(ctx)

    assert scoring.score_drill(ctx, lease).result.outcome == "aborted"


def test_score_control_with_false_alarm_fails(ctx, lease):
    control_lease = replace(lease, fault="control", expected=None)
    assert not scoring.score_drill(ctx, control_lease).is_final
    simulate_response(ctx)

    result = scoring.score_drill(ctx, control_lease).result

    assert (result.is_failure, result.reason) == (True, "false alarm: busy")


@pytest.mark.parametrize(
    ("path", "outcome"), [("/drills/canary-d1/disk", "missed"), ("/srv/canary-d10/disk", "passed")]
)
def test_score_control_counts_only_incidents_about_its_canary(ctx, lease, path, outcome):
    finding = replace(FINDING, summary=path, evidence={"folders": [{"path": path}]})
    simulate_response(ctx, finding, drill=None)

    assert scoring.score_drill(ctx, replace(lease, expected=None)).result.outcome == outcome


def test_scorecard_lists_results_and_never_drilled_faults(instance, ctx):
    assert "No drill has been run" in instance.run_cli("scorecard").stdout
    for fault, outcome, reason in [
        ("kill_service", DrillOutcome.PASSED, ""),
        ("kill_service", DrillOutcome.ABORTED, "halted"),
        ("fill_disk", DrillOutcome.PASSED, ""),
        ("fill_disk", DrillOutcome.MISSED, "a | <b>\n[x](y)"),
        ("stress_cpu", DrillOutcome.SKIPPED, "busy"),
    ]:
        ctx.store.records.add(DrillResult(ctx.now().wall, fault, "canary", outcome, reason=reason))

    markdown = scorecard.write_scorecard(ctx).read_text()
    scorecard_json = instance.run_json("scorecard")

    assert scorecard_json["summary"] == "1 of 2 drills passed when last run"
    assert {d["fault"]: (d["passed"], d["runs"]) for d in scorecard_json["drills"]} == {
        "stress_cpu": (0, 0),
        "fill_disk": (1, 2),
        "kill_service": (1, 1),
    }
    assert "Never drilled in scope canary: stress_cpu, stress_memory, tamper_files" in markdown
    assert "proves nothing about the machine's thresholds" in markdown
    assert r"a \| \<b\>\\n\[x\](y)" in markdown


def test_scorecard_median_of_two_runs_is_their_mean(ctx):
    for detect_s in (1.0, 9.0):
        result = DrillResult(ctx.now().wall, "stress_cpu", "canary", DrillOutcome.PASSED, detect_s)
        ctx.store.records.add(result)
    [statistics] = scorecard.build_scorecard(ctx).drills
    assert (statistics.median_detect_s, statistics.median_recover_s) == (5.0, None)
