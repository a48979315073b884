import ast
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from autoops import guard
from autoops.base.action import Exemption
from autoops.incidents import lifecycle
from autoops.model import ActionStatus, Caller, Finding, Status
from autoops.state import drill_lease, pauses
from autoops.units import Duration
from tests.support.marker_action import MarkerAction, count_markers

DISK_FULL_FINDING = Finding("health", "/data", "disk_full", Status.CRITICAL, "/data is full")
OPERATOR = Caller("cli:someone", interactive=True)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context("", clock=clock)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (Exemption.NONE, ActionStatus.DEFERRED),
        (Exemption.WATCH_MODE, ActionStatus.DEFERRED),
        (Exemption.PAUSE, ActionStatus.WITHHELD),
        (Exemption.PAUSE | Exemption.WATCH_MODE, ActionStatus.DONE),
    ],
)
def test_exemption_skips_only_its_own_rule(instance, target, declared, expected):
    class ExemptAction(MarkerAction, frozen=True):
        exemptions = declared

    ctx = instance.open_context('mode = "watch"')
    pauses.start_pause(ctx, pauses.ALL_SUBJECTS, Duration(600))
    entry = guard.execute_action(ctx, ExemptAction(target), "")
    assert (entry.result, entry.caller) == (expected, "rules")
    assert target.exists() == (expected is ActionStatus.DONE)


def test_only_guard_calls_apply():
    callers = {
        path.name
        for path in Path(guard.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr == "apply"
    }
    assert callers == {"guard.py"}


def test_action_is_audited_with_caller_and_reason(ctx, target):
    guard.execute_action(ctx, MarkerAction(target), "because")
    [entry] = ctx.store.audit_log.list_latest(5)
    assert (entry.result, entry.caller, entry.reason) == (ActionStatus.DONE, "rules", "because")
    assert "mark target: done" in next(ctx.home.logs_dir.glob("ops-*.log")).read_text()


def test_attempts_back_off_until_budget_is_exhausted(ctx, clock, target):
    incident = lifecycle.open_incident(DISK_FULL_FINDING, ctx.now())
    results = []
    for wait_s in (0, 9, 1, 19, 1, 100_000):
        clock.sleep(wait_s)
        results.append(guard.execute_action(ctx, MarkerAction(target, "fail"), "", incident).result)
    assert results == ["failed", "deferred", "failed", "deferred", "failed", "refused"]
    assert count_markers(target) == 3


def test_budget_persists_across_processes_and_ignores_wall_clock(instance, clock, target):
    for _ in range(3):
        guard.execute_action(instance.open_context("", clock=clock), MarkerAction(target), "")
    ctx = instance.open_context(clock=clock)
    clock.step_wall_clock(86400)
    assert guard.execute_action(ctx, MarkerAction(target), "").result is ActionStatus.REFUSED
    assert (
        guard.execute_action(replace(ctx, caller=OPERATOR), MarkerAction(target), "").result
        is ActionStatus.DONE
    )
    clock.step_wall_clock(-2 * 86400)
    clock.sleep(601)
    assert guard.execute_action(ctx, MarkerAction(target), "").result is ActionStatus.DONE


def test_orphaned_entry_is_uncertain_and_not_replayed(instance, target):
    script = (
        "import sys; from pathlib import Path; from autoops import context, guard, home\n"
        "from tests.support.marker_action import MarkerAction\n"
        "ctx = context.open_context(home.Home.from_directory(Path(sys.argv[1])))\n"
        "guard.execute_action(ctx, MarkerAction(Path(sys.argv[2]), 'die'), '')"
    )
    root = Path(__file__).parents[1]
    assert subprocess.run(
        [sys.executable, "-c", script, instance.directory, target], cwd=root
    ).returncode
    instance.run_cli("resume")
    assert [entry["result"] for entry in instance.run_json("audit")] == ["uncertain"]
    assert count_markers(target) == 1


def test_action_on_locked_target_is_deferred(ctx, target):
    with ctx.locks.acquire(f"path:{target}"):
        assert guard.execute_action(ctx, MarkerAction(target), "").result is ActionStatus.DEFERRED
    assert count_markers(target) == 0


def test_dry_run_writes_no_files(instance, target):
    entry = guard.execute_action(instance.open_context(write=False), MarkerAction(target), "")
    assert entry.result is ActionStatus.DRY_RUN
    assert not target.exists()
    assert not instance.directory.exists()


def test_watch_only_mode_records_withheld_action(instance, target):
    ctx = instance.open_context('mode = "watch"')
    guard.execute_action(ctx, MarkerAction(target), "")
    assert [entry.result for entry in ctx.store.audit_log.list_latest(5)] == [ActionStatus.WITHHELD]
    assert count_markers(target) == 0


def test_pause_defers_action_until_expiry(ctx, clock, target):
    pauses.start_pause(ctx, str(target), Duration(60))
    assert guard.execute_action(ctx, MarkerAction(target), "").result is ActionStatus.DEFERRED
    clock.sleep(61)
    assert guard.execute_action(ctx, MarkerAction(target), "").result is ActionStatus.DONE


def test_drill_incident_is_limited_to_active_lease_targets(ctx, tmp_path, target):
    canary = tmp_path / "canary"
    canary.mkdir()
    lease = drill_lease.DrillLease(
        "d1", "fill_disk", "host", ctx.now(), 60, None, (("health", "/data"),), (f"path:{canary}",)
    )
    drill_lease.save_lease(ctx, lease)
    drill_incident = lifecycle.open_incident(DISK_FULL_FINDING, ctx.now(), drill="d1")
    assert (
        guard.execute_action(ctx, MarkerAction(canary / "a"), "", drill_incident).result
        is ActionStatus.DONE
    )
    for incident in (drill_incident, lifecycle.open_incident(DISK_FULL_FINDING, ctx.now())):
        assert (
            guard.execute_action(ctx, MarkerAction(target), "", incident).result
            is ActionStatus.REFUSED
        )
    drill_lease.release_lease(ctx)
    assert (
        guard.execute_action(ctx, MarkerAction(canary / "b"), "", drill_incident).result
        is ActionStatus.REFUSED
    )
    assert count_markers(target) == 0
