"""Each rule accepts correct behaviour and rejects its violation, on constructed traces."""

import pytest
from msgspec.structs import replace

from tests.reference import rules, timeline
from tests.reference.trace import (
    Actor,
    Event,
    Incident,
    Interval,
    Message,
    Mode,
    Observation,
    Trace,
    UnitStart,
)

FAULT = Event(100, 300, "freeze-redis", "redis", causes_outage=True, recovered_at=180)
PAGE = Message(140, "failure", "CRITICAL: redis-server is down, and so is shop")
REPAIR_CLAIM = Message(190, "success", "repaired: redis-server")
RESTART = UnitStart(178, 179, "redis", Actor.WATCHER)
CPU_INCIDENT = Incident("c0ffee", 120, "cpu", "The CPU is busy", is_external=True)


def create_trace(fault=FAULT, **changes):
    """An 80 s outage that the watcher reported and repaired, then a deploy."""
    trace = Trace(
        seed=7,
        mode=Mode.RUN,
        events=[Event(0, 100, "install"), fault, Event(300, 1000, "deploy")],
        outages=[Interval(100, 180), Interval(300, 303)],
        messages=[PAGE, REPAIR_CLAIM],
        observations=[Observation(131, 132, "status", "CRITICAL")],
        unit_starts=[RESTART, UnitStart(300, 303, "shop", Actor.OPERATOR)],
        incidents=[Incident("a1b2c3", 115, "redis-server", "redis-server is hung")],
        monitored_interval=Interval(0, 1000),
        reported_availability_percent=92.5,
    )
    return replace(trace, **changes)


def get_violated_rules(**changes):
    return [violation.rule for violation in rules.find_violations(create_trace(**changes))]


def test_correct_behaviour_has_no_violation():
    assert get_violated_rules() == []


@pytest.mark.parametrize(("start", "expected"), [(120, []), (131, [1]), (179.5, [])])
def test_ok_status_30_s_into_outage_violates_rule_1(start, expected):
    observation = Observation(start, start + 1, "dashboard", "OK")
    assert get_violated_rules(observations=[observation]) == expected


@pytest.mark.parametrize(
    "message",
    [
        replace(PAGE, at=161),
        replace(PAGE, severity="info"),
        replace(PAGE, is_accepted=False),
        Message(140, "failure", "The CPU is busy", "autoops incidents c0ffee"),
    ],
)
def test_late_info_refused_or_external_message_violates_rule_1(message):
    assert get_violated_rules(messages=[message], incidents=[CPU_INCIDENT]) == [1]


def test_recovery_message_before_deadline_counts_as_alert():
    outages = [Interval(100, 140), Interval(300, 340)]
    assert get_violated_rules(outages=outages, messages=[replace(REPAIR_CLAIM, at=150)]) == []


@pytest.mark.parametrize(("at", "expected"), [(209, []), (211, [1])])
def test_receiver_outage_extends_alert_deadline(at, expected):
    changes = {"receiver_outages": [Interval(99, 150)], "messages": [replace(PAGE, at=at)]}
    assert get_violated_rules(**changes) == expected


@pytest.mark.parametrize(("cycle_end", "expected"), [(120, [1, 1]), (170, [])])
def test_first_cycle_sets_deadline_in_cycles_mode(cycle_end, expected):
    cycles = [Interval(95, 105), Interval(110, cycle_end)]
    observations = [Observation(121, 122, "metrics", "OK")]
    assert (
        get_violated_rules(mode=Mode.CYCLES, cycles=cycles, observations=observations) == expected
    )


def test_page_naming_dependent_first_violates_rule_2():
    assert get_violated_rules(messages=[replace(PAGE, title="shop cannot reach redis")]) == [2]


@pytest.mark.parametrize("subjects", [["shop"], ["redis-server", "/var/log/nginx/error.log"]])
def test_wrong_or_extra_incident_violates_rule_2(subjects):
    incidents = [Incident(f"id-{subject}", 115, subject, "") for subject in subjects]
    assert get_violated_rules(incidents=incidents) == [2]


def test_unreported_fault_without_outage_violates_rule_2():
    fault = Event(100, 300, "failed-job", "nightly-export", undone_at=160, recovered_at=160)
    trace = create_trace(fault, messages=[], incidents=[])
    assert [v.description for v in rules.check_causes(trace)] == ["no message names nightly-export"]


@pytest.mark.parametrize(("severity", "expected"), [("info", []), ("warning", [3])])
def test_page_during_routine_work_violates_rule_3(severity, expected):
    assert get_violated_rules(messages=[PAGE, Message(302, severity, "shop stopped")]) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"unit_starts": []},
        {"unit_starts": [replace(RESTART, actor=Actor.SYSTEMD)]},
        {"fault": replace(FAULT, undone_at=179.5)},
        {"messages": [PAGE, Message(310, "success", "digest", "repaired: shop")]},
    ],
)
def test_repair_claim_without_effective_restart_violates_rule_4(changes):
    assert get_violated_rules(**changes) == [4]


def test_not_repaired_text_is_not_repair_claim():
    assert get_violated_rules(messages=[replace(PAGE, body="Not repaired.")], unit_starts=[]) == []


@pytest.mark.parametrize(("percent", "expected"), [(90.8, []), (92.8, [5]), (None, [5])])
def test_availability_error_above_one_point_violates_rule_5(percent, expected):
    assert get_violated_rules(reported_availability_percent=percent) == expected


@pytest.mark.parametrize(
    "start",
    [UnitStart(120, 121, "shop", Actor.WATCHER), UnitStart(190, 191, "redis", Actor.WATCHER)],
)
def test_restart_of_dependent_or_recovered_service_violates_rule_6(start):
    assert get_violated_rules(unit_starts=[RESTART, start]) == [6]


def test_aborted_run_reports_violation():
    assert get_violated_rules(error="Traceback") == [0]


def test_job_rerun_violates_rule_6():
    assert get_violated_rules(job_trigger_count=1, job_run_count=2) == [6]


def test_format_failure_includes_seed_event_and_messages():
    trace = create_trace(unit_starts=[])
    text = timeline.format_failure(trace, rules.find_violations(trace))
    assert "RULE 4, #1 freeze-redis" in text
    assert PAGE.title in text
    assert "--seed 7 --mode run --events freeze-redis,deploy" in text
