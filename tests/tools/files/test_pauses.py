"""Changes made during a pause or a maintenance window wait for `accept` or `approve`."""

import shutil
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from autoops.admin import overrides
from autoops.model import ActionStatus, IncidentState
from autoops.skills.incident_response import responder
from autoops.state import pauses
from autoops.tools.files import tamper_detection
from autoops.tools.files.check import FilesCheck
from autoops.units import HOUR, Duration
from tests.support.polling import wait_until
from tests.tools.files.support import wait_for_next_tick

DEPLOYED_FILES = {"a.conf": "release 2", "assets/app.js": "release 2"}


@pytest.fixture
def deploy(restorable_tree, tmp_path):
    """One edit, one removal, and a renamed directory whose file is older than the pause."""
    (staged_directory := tmp_path / "assets").mkdir()
    (staged_directory / "app.js").write_text("release 2")
    wait_for_next_tick()

    def deploy_release():
        (restorable_tree / "a.conf").write_text("release 2")
        shutil.rmtree(restorable_tree / "sub")
        staged_directory.rename(restorable_tree / "assets")

    return deploy_release


@pytest.mark.parametrize("subject", [None, "files", "root", "parent"])
def test_paused_changes_are_reported_on_resume_and_reverted_on_approve(
    restorable_tree, deploy, subject
):
    original_files = restorable_tree.read_files()
    subject = {"root": restorable_tree.subject, "parent": str(restorable_tree.path.parent)}.get(
        subject, subject
    )
    overrides.pause(restorable_tree.operator_ctx, subject, Duration(HOUR))
    deploy()
    (entry,) = overrides.resume(restorable_tree.operator_ctx, None)
    assert f"5 files in {restorable_tree.subject} changed during the pause" in entry.detail
    assert "autoops accept" in entry.detail
    incident = restorable_tree.run_cycle()
    assert (incident.state, restorable_tree.read_files()) == (
        IncidentState.AWAITING_APPROVAL,
        DEPLOYED_FILES,
    )
    assert (
        responder.approve_plan(restorable_tree.operator_ctx, incident.id).result
        is ActionStatus.DONE
    )
    assert restorable_tree.read_files() == original_files


def test_tampering_after_pause_is_restored_and_accept_retains_deployment(restorable_tree, deploy):
    overrides.pause(restorable_tree.operator_ctx, None, Duration(HOUR))
    deploy()
    overrides.resume(restorable_tree.operator_ctx, None)
    (restorable_tree / "assets/backdoor").write_text("payload")
    restorable_tree.run_cycle()
    incident = restorable_tree.run_cycle()
    assert (incident.state, restorable_tree.read_files()) == (
        IncidentState.AWAITING_APPROVAL,
        DEPLOYED_FILES,
    )
    overrides.accept(restorable_tree.operator_ctx, incident.id)
    assert restorable_tree.run_cycle().state is IncidentState.RESOLVED
    (restorable_tree / "a.conf").write_text("tampered")
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == DEPLOYED_FILES


def test_pause_expired_and_replaced_between_cycles_requires_approval(restorable_tree, deploy):
    overrides.pause(restorable_tree.operator_ctx, None, Duration(0.05))
    deploy()
    pause = restorable_tree.ctx.store.key_value.get("pause:*", pauses.Pause)
    pause = replace(
        pause, duration=Duration(restorable_tree.ctx.now().seconds_since(pause.started_at))
    )
    restorable_tree.ctx.store.key_value.put("pause:*", pause)
    wait_for_next_tick()
    overrides.pause(restorable_tree.operator_ctx, None, Duration(0))
    assert (restorable_tree.run_cycle().state, restorable_tree.read_files()) == (
        IncidentState.AWAITING_APPROVAL,
        DEPLOYED_FILES,
    )


def test_deployment_overrunning_pause_requires_approval_for_all_files(
    restorable_tree, clock, monkeypatch
):
    monkeypatch.setattr(tamper_detection, "MIN_QUIET_S", HOUR)
    clock.wall = time.time()
    restorable_tree.configure("restore = true", clock=clock).check_for_finding()
    overrides.pause(restorable_tree.operator_ctx, None, Duration(10))
    clock.sleep(5)
    wait_for_next_tick()
    for name in ("during", "after", "later"):
        (restorable_tree / name).write_text("release 2")
        restorable_tree.check_for_finding()
        clock.sleep(10)
        restorable_tree.check_for_finding()
    assert restorable_tree.run_cycle().pending_plan.approval_reason.startswith(
        "3 files changed during a pause"
    )


@pytest.mark.parametrize(("hours_ago", "needs_approval"), [(0, True), (3, False)])
def test_change_in_maintenance_window_requires_approval(
    restorable_tree, deploy, clock, hours_ago, needs_approval
):
    original_files = restorable_tree.read_files()
    start = datetime.now().astimezone() - timedelta(hours=hours_ago)
    deploy()
    clock.sleep(2 * HOUR)
    window = f'[[maintenance]]\nstart = "{start.minute} {start.hour} * * *"\nfor = "1h"'
    restorable_tree.configure(f"restore = true\n{window}", clock=clock).run_cycle()
    assert restorable_tree.read_files() == (DEPLOYED_FILES if needs_approval else original_files)


def test_daemon_change_during_pause_requires_approval(restorable_tree, deploy):
    with closing(FilesCheck(restorable_tree.ctx)) as check:
        check.subscribe(lambda: None)
        check.run_check()
        overrides.pause(restorable_tree.operator_ctx, restorable_tree.subject, Duration(HOUR))
        deploy()
        wait_until(
            lambda: (
                (finding := restorable_tree.get_finding(check.run_check()))
                and finding.evidence["counts"]["removed"]
            )
        )
    pauses.end_pause(restorable_tree.ctx, restorable_tree.subject)
    assert (restorable_tree.run_cycle().state, restorable_tree.read_files()) == (
        IncidentState.AWAITING_APPROVAL,
        DEPLOYED_FILES,
    )


def test_change_during_unrelated_pause_is_restored(restorable_tree, deploy):
    original_files = restorable_tree.read_files()
    overrides.pause(restorable_tree.operator_ctx, "cpu", Duration(HOUR))
    pauses.start_pause(restorable_tree.ctx, "files", Duration(HOUR), internal=True)
    deploy()
    pauses.end_pause(restorable_tree.ctx, "files")
    restorable_tree.run_cycle()
    assert restorable_tree.read_files() == original_files


def test_previously_ignored_files_require_approval(restorable_tree):
    restorable_tree.configure('restore = true\nignore = ["uploads"]').check_for_finding()
    (restorable_tree / "uploads").mkdir()
    (restorable_tree / "uploads/photo").write_text("only copy")
    incident = restorable_tree.configure("restore = true").run_cycle()
    assert (incident.state, (restorable_tree / "uploads/photo").exists()) == (
        IncidentState.AWAITING_APPROVAL,
        True,
    )
