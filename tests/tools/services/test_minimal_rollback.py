"""A rollback reverts only what stops the service, and loses nothing."""

import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoops import guard
from autoops.base import quarantine
from autoops.model import ActionStatus
from autoops.tools import registry
from autoops.tools.services import config_files, config_versions, rollback_trials
from autoops.tools.services.actions.restart_service import RestartService
from autoops.tools.services.actions.restore_config import RestoreConfig
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.config_writer import ConfigWriter
from autoops.tools.services.rollback_search import find_minimal_subset
from autoops.units import DAY
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.support.xattrs import ACL_XATTR_NAME, SINGLE_READER_ACL, get_xattrs, set_xattr
from tests.tools.services import support
from tests.tools.services.support import (
    as_operator,
    read_quarantine,
    run_services_check,
    wait_for_finding,
)

pytestmark = requires_linux("its services are sh and sleep")

# It fails if grep finds "bad", or cannot follow a link.
SCRIPT = "grep -Rq bad etc; test $? = 1 && test -e etc/main && exec sleep 600; exit 1"


class WebService:
    def __init__(self, instance):
        self.instance, self.ctx = instance, None
        self.write_file("etc/main", "first")

    def write_file(self, name, text):
        time.sleep(0.01)  # ctime is coarse, and orders the changes
        path = self.instance.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def read_file(self, name):
        path = self.instance.directory / name
        return path.read_text() if path.exists() else None

    def start(self):
        table = support.build_service_table(
            "w", ["sh", "-c", SCRIPT], config=["etc"], stable_for="400ms"
        )
        self.ctx = support.start_services(self.instance, table)
        wait_until(
            lambda: run_services_check(self.ctx) and config_versions.get_last_good(self.ctx, "w")
        )

    def simulate_reload(self, monkeypatch):
        """Reports a reload as systemd does after `kill -HUP`, even if the service rejected it."""
        time.sleep(0.01)
        get_state, reloaded_at = CommandBackend.get_state, time.time()

        def get_reloaded_state(backend):
            state = get_state(backend)
            return replace(state, loaded_at=max(state.loaded_at, reloaded_at))

        monkeypatch.setattr(CommandBackend, "get_state", get_reloaded_state)
        wait_until(
            lambda: (
                run_services_check(self.ctx)
                and config_versions.get_last_good(self.ctx, "w").loaded_at == reloaded_at
            )
        )

    def plan_rollback(self):
        guard.execute_action(as_operator(self.ctx), RestartService("w"), "")
        return self.get_rollback_plan()

    def get_rollback_plan(self):
        plans = support.list_plans(self.ctx, wait_for_finding(self.ctx))
        return next(plan for plan in plans if plan.action.name == "put-config")

    def roll_back(self):
        return guard.execute_action(self.ctx, self.plan_rollback().action, "")


@pytest.fixture
def web_service(instance):
    return WebService(instance)


@given(
    st.integers(1, 200).flatmap(
        lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=4))
    )
)
def test_search_finds_exactly_faulty_changes(case):
    change_count, faulty_indexes = case
    assert find_minimal_subset(change_count, faulty_indexes.issubset, lambda: True) == sorted(
        faulty_indexes
    )


@given(st.sets(st.integers(0, 99), min_size=1), st.integers(0, 30))
def test_search_at_trial_limit_returns_sufficient_subset(faulty_indexes, max_trial_count):
    trials = []

    def is_sufficient(indexes):
        trials.append(indexes)
        return faulty_indexes.issubset(indexes)

    assert faulty_indexes.issubset(
        find_minimal_subset(100, is_sufficient, lambda: len(trials) <= max_trial_count)
    )
    assert len(trials) <= max_trial_count + 2


def test_rollback_reverts_only_faulty_changes(web_service):
    web_service.start()
    web_service.write_file("etc/sites/faulty", "bad")
    web_service.write_file("etc/sites/working", "site")
    web_service.write_file("etc/main", "bad")
    certificate = web_service.write_file("etc/ssl/certificate", "renewed")
    set_xattr(certificate, ACL_XATTR_NAME, SINGLE_READER_ACL)
    mtime_ns = certificate.stat().st_mtime_ns
    plan = web_service.plan_rollback()
    assert "revert any or all of the changes to" in plan.approval_reason
    assert str(certificate) in plan.approval_reason
    entry = guard.execute_action(web_service.ctx, plan.action, "")
    assert [os.path.basename(path) for path in entry.data["files"]] == ["main", "faulty"]
    assert web_service.read_file("etc/main") == "first"
    assert web_service.read_file("etc/sites/working") == "site"
    assert certificate.stat().st_mtime_ns == mtime_ns
    assert get_xattrs(certificate)[ACL_XATTR_NAME] == SINGLE_READER_ACL
    assert not run_services_check(web_service.ctx).findings


def test_rollback_restores_latest_working_content(web_service):
    web_service.start()
    web_service.write_file("etc/main", "reloaded")
    (web_service.instance.directory / "etc/site").symlink_to(
        web_service.write_file("available/site", "reloaded")
    )
    run_services_check(web_service.ctx)
    web_service.write_file("etc/main", "bad")
    web_service.write_file("available/site", "bad")
    entry = web_service.roll_back()
    assert web_service.read_file("etc/main") == "reloaded", entry.detail
    assert web_service.read_file("etc/site") == "reloaded", entry.detail
    undo_entry = guard.execute_action(
        as_operator(web_service.ctx), registry.deserialize_action(entry.undo), ""
    )
    assert web_service.read_file("etc/main") == "bad", undo_entry.detail
    assert web_service.read_file("etc/site") == "bad", undo_entry.detail
    assert b"reloaded" in read_quarantine(web_service.ctx)


def test_rollback_restores_removed_directory_with_only_required_file(web_service):
    web_service.write_file("etc/parts/unused", "unused")
    web_service.write_file("etc/parts/needed", "needed")
    (web_service.instance.directory / "etc/link").symlink_to("parts/needed")
    web_service.start()
    shutil.rmtree(web_service.instance.directory / "etc/parts")
    assert web_service.roll_back().result is ActionStatus.DONE
    assert os.listdir(web_service.instance.directory / "etc/parts") == ["needed"]


def test_link_rollback_preserves_renewed_certificate(web_service):
    web_service.write_file("archive/cert1", "old")
    (live_directory := web_service.instance.directory / "live").mkdir()
    (live_directory / "cert").symlink_to("../archive/cert1")
    (web_service.instance.directory / "etc/cert").symlink_to(live_directory / "cert")
    web_service.start()
    web_service.write_file("archive/cert2", "bad")
    (live_directory / "cert").unlink()
    (live_directory / "cert").symlink_to("../archive/cert2")
    assert web_service.roll_back().data["files"] == [str(live_directory / "cert")]
    assert web_service.read_file("etc/cert") == "old"
    assert web_service.read_file("archive/cert2") == "bad"


def test_rollback_with_full_quarantine_changes_nothing(web_service, monkeypatch):
    web_service.start()
    web_service.write_file("etc/main", "bad" * 10_000)
    monkeypatch.setattr(quarantine, "DEFAULT_QUOTA_BYTES", 20_000)
    entry = web_service.roll_back()
    assert entry.result is ActionStatus.REFUSED
    assert "does not fit in the quarantine" in entry.detail
    assert web_service.read_file("etc/main") == "bad" * 10_000


def test_replaced_files_are_retained_by_age_not_count(web_service, clock):
    ctx = web_service.instance.open_context("", clock=clock)
    for index in range(12):
        path = web_service.write_file("etc/main", f"edit {index}")
        ConfigWriter(ctx, "w", config_files.read_version(ctx.home, [path])[0], [str(path)])
    clock.step_wall_clock(29 * DAY)
    quarantine.delete_expired_batches(ctx)
    assert {b"edit %d" % index for index in range(12)} <= set(read_quarantine(ctx))


def test_concurrent_edit_during_rollback_is_preserved(web_service, monkeypatch):
    web_service.start()
    web_service.write_file("etc/main", "bad")
    web_service.write_file("etc/new", "first")
    wait_until_stable = rollback_trials._wait_until_stable

    def edit_and_wait(*arguments):
        web_service.write_file("etc/main", "bad, edited again")
        return wait_until_stable(*arguments)

    monkeypatch.setattr(rollback_trials, "_wait_until_stable", edit_and_wait)
    assert "was edited during the rollback" in web_service.roll_back().detail
    assert web_service.read_file("etc/main") == "bad, edited again"
    assert web_service.read_file("etc/new") == "first"


@pytest.mark.parametrize(
    ("interrupted_trial", "kind"), [(1, "crashed"), (5, "rollback_interrupted")]
)
def test_interrupted_rollback_resumes_from_quarantine(
    web_service, monkeypatch, interrupted_trial, kind
):
    web_service.start()
    for name, text in {"main": "bad", "site": "bad", "certificate": "renewed"}.items():
        web_service.write_file(f"etc/{name}", text)
    run_trial = rollback_trials.RollbackTrialRunner._run_trial

    def run_trial_and_exit(trials, version):
        result = run_trial(trials, version)
        if trials.trial_count == interrupted_trial:
            raise SystemExit
        return result

    with monkeypatch.context() as patch:
        patch.setattr(rollback_trials.RollbackTrialRunner, "_run_trial", run_trial_and_exit)
        with pytest.raises(SystemExit):
            web_service.roll_back()
    assert web_service.read_file("etc/certificate") is None
    assert wait_for_finding(web_service.ctx).kind == kind
    entry = guard.execute_action(web_service.ctx, web_service.get_rollback_plan().action, "")
    contents = [web_service.read_file(f"etc/{name}") for name in ("main", "site", "certificate")]
    assert contents == ["first", None, "renewed"], entry.detail
    assert not run_services_check(web_service.ctx).findings


def test_legacy_versions_and_undo_records_without_link_targets_are_supported(web_service):
    (web_service.instance.directory / "etc/site").symlink_to(
        web_service.write_file("available/site", "first")
    )
    web_service.start()
    ctx, service = web_service.ctx, web_service.ctx.config.find_service("w")
    state = support.create_command_backend(ctx, "w").get_state()
    good_version = config_files.read_version(ctx.home, service.config)[0].strip_link_targets()
    config_versions.save_last_good(ctx, "w", good_version, state.loaded_at)
    ctx.store.key_value.put(
        "services:good:w", config_versions.LastGoodConfig(good_version.id, state.loaded_at)
    )
    assert not config_versions.has_changed_since_start(ctx, service, state)
    assert config_versions.find_edit(ctx, service) is None

    web_service.write_file("available/site", "second")
    assert config_versions.has_changed_since_start(ctx, service, state)
    web_service.write_file("etc/main", "second")
    expected_version_id = (
        config_files.read_version(ctx.home, service.config)[0].strip_link_targets().id
    )
    entry = guard.execute_action(
        as_operator(ctx),
        RestoreConfig("w", good_version.id, expected_version_id, restart=False),
        "",
    )
    assert web_service.read_file("etc/main") == "first", entry.detail
    assert web_service.read_file("etc/site") == "second", entry.detail


def test_rollback_reverts_rejected_reload_and_retains_accepted_reload(web_service, monkeypatch):
    web_service.start()
    web_service.write_file("etc/main", "second")
    web_service.simulate_reload(monkeypatch)
    web_service.write_file("etc/main", "bad")
    web_service.simulate_reload(monkeypatch)
    assert web_service.roll_back().result is ActionStatus.DONE
    assert web_service.read_file("etc/main") == "second"


@pytest.mark.long
def test_reloaded_change_needs_no_approval_and_is_excluded_from_diff(web_service, monkeypatch):
    web_service.start()
    web_service.write_file("etc/site", "working")
    web_service.simulate_reload(monkeypatch)
    backend = support.create_command_backend(web_service.ctx, "w")
    assert not config_versions.has_changed_since_start(
        web_service.ctx, backend.service, backend.get_state()
    )
    faulty_path = web_service.write_file("etc/main", "bad")
    plan = web_service.plan_rollback()
    assert wait_for_finding(web_service.ctx).evidence["changed"] == [str(faulty_path)]
    assert guard.execute_action(web_service.ctx, plan.action, "").data["files"] == [
        str(faulty_path)
    ]
