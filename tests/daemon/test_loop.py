"""The daemon loop and its workers, run in this process with a stubbed check."""

import threading
from dataclasses import replace

import pytest
from msgspec import structs

from autoops.base import background
from autoops.base.playbook import Plan
from autoops.config.root import OperatingMode
from autoops.daemon import runner
from autoops.model import CheckReport, Finding, IncidentState, Status
from autoops.skills.drills import observation
from autoops.skills.drills.reaper import has_abandoned_drill
from autoops.skills.monitoring import check_runner
from autoops.state import drill_lease, heartbeat
from autoops.tools import registry
from autoops.tools.self_check.check import SelfCheck
from tests.support.instance import build_checks_config
from tests.support.marker_action import MarkerAction, count_markers
from tests.support.polling import wait_until


def stub_findings(monkeypatch, *subjects):
    findings = tuple(Finding("self", s, "down", Status.CRITICAL, f"{s} is down") for s in subjects)
    monkeypatch.setattr(SelfCheck, "run_check", lambda _: CheckReport("self", "", findings))


def test_drill_loop_in_watch_only_mode_does_not_repair(instance, monkeypatch, tmp_path):
    ctx = instance.open_context(build_checks_config())
    stub_findings(monkeypatch, "web")
    monkeypatch.setattr(registry, "get_plans", lambda *_: [Plan(MarkerAction(tmp_path / "web"))])
    with runner.ensure_loop_running(
        replace(ctx, config=structs.replace(ctx.config, mode=OperatingMode.WATCH))
    ):
        [incident] = wait_until(
            lambda: [i for i in instance.list_incidents() if len(i.timeline) > 1]
        )
    assert (incident.state, count_markers(tmp_path / "web")) == (IncidentState.ESCALATED, 0)


def test_config_reload_is_not_blocked_by_slow_repairs(instance, monkeypatch, receiver):
    ctx = instance.open_context(build_checks_config())
    monkeypatch.setattr(background, "MAX_CONCURRENT_TASKS", 3)
    stub_findings(monkeypatch, *(f"web{index}" for index in range(background.MAX_CONCURRENT_TASKS)))
    started_subjects, release_event = [], threading.Event()

    def block_playbook(_, finding):
        started_subjects.append(finding.subject)
        release_event.wait(120)
        return []

    monkeypatch.setattr(registry, "get_plans", block_playbook)
    with runner.ensure_loop_running(ctx):
        try:
            wait_until(lambda: len(started_subjects) == background.MAX_CONCURRENT_TASKS)
            instance.write_config(f'{build_checks_config()}[notify]\nurls = ["{receiver.url}"]\n')
            wait_until(
                lambda: (
                    (b := heartbeat.get_last_heartbeat(ctx.store)) and b.receiver_count and b.ready
                )
            )
        finally:
            release_event.set()


def test_check_constructor_error_opens_incident_without_daemon(instance, clock, monkeypatch):
    ctx = instance.open_context(build_checks_config(), clock=clock)
    monkeypatch.setattr(SelfCheck, "__init__", lambda *_: (instance.directory / "absent").stat())
    for _ in range(2):
        check_runner.run_checks(ctx, ["self"])
        clock.sleep(61)
    assert [incident.finding.kind for incident in instance.list_incidents()] == ["unknown"]


@pytest.fixture
def halted_drill(instance, clock):
    ctx = instance.open_context(build_checks_config(), clock=clock)
    lease = drill_lease.DrillLease(
        "a1", "control", "canary", ctx.now(), 60, None, halt_reason="it is over"
    )
    drill_lease.save_lease(ctx, lease)
    return ctx, lease


def test_halted_drill_is_abandoned_once_lock_is_released(halted_drill):
    ctx, _ = halted_drill
    with ctx.locks.acquire(observation.DRILL_LOCK):
        assert not has_abandoned_drill(ctx)
    assert has_abandoned_drill(ctx)


def test_failed_drill_revert_is_retried_after_delay(halted_drill, clock):
    ctx, lease = halted_drill
    drill_lease.save_lease(ctx, structs.replace(lease, is_recorded=True))
    assert not has_abandoned_drill(ctx)
    clock.sleep(61)
    assert has_abandoned_drill(ctx)
