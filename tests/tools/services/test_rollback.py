import time

import pytest

from autoops import guard
from autoops.model import ActionStatus, Status
from autoops.tools import registry
from autoops.tools.services import config_files, config_versions
from autoops.tools.services.config_writer import ConfigWriter
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.tools.services.support import (
    as_operator,
    build_service_table,
    execute_first_plan,
    kill_service,
    list_plans,
    read_quarantine,
    run_services_check,
    start_services,
    wait_for_finding,
)

pytestmark = requires_linux("its services are sh and sleep")

SCRIPT = "grep -q good etc/app.conf && test ! -e doomed && exec sleep 600; echo bad config; exit 1"


@pytest.fixture
def config_directory(instance):
    directory = instance.directory / "etc"
    directory.mkdir(parents=True)
    (directory / "app.conf").write_text("good\npassword = one\n")
    (directory / "app.conf").chmod(0o640)
    (directory / "link").symlink_to("app.conf")
    return directory


def start_healthy_service(instance, **keys):
    keys = {"config": ["etc"], "stable_for": "300ms", **keys}
    ctx = start_services(instance, build_service_table("w", ["sh", "-c", SCRIPT], **keys))
    wait_until(lambda: run_services_check(ctx) and config_versions.get_last_good(ctx, "w"))
    return ctx


def break_config(ctx, config_directory):
    """Make an invalid edit, and return the finding after the restart has failed on it."""
    (config_directory / "app.conf").write_text("typo\npassword = two\n")
    (config_directory / "link").unlink()
    (config_directory / "new\udcff.conf").write_text("more")
    kill_service(ctx, "w")
    crash_finding = wait_for_finding(ctx)
    assert "diff" not in crash_finding.evidence
    execute_first_plan(ctx, crash_finding)
    return wait_for_finding(ctx)


def test_invalid_edit_is_diffed_rolled_back_quarantined_and_undoable(instance, config_directory):
    ctx = start_healthy_service(instance)
    good_version, _ = config_files.read_version(ctx.home, [config_directory])
    finding = break_config(ctx, config_directory)
    edited_version, _ = config_files.read_version(ctx.home, [config_directory])
    assert "and 2 other files" in finding.summary
    assert str(config_directory / "app.conf") in finding.evidence["changed"]
    assert "+typo" in finding.evidence["diff"]
    assert "two" not in finding.evidence["diff"]
    (plan,) = (plan for plan in list_plans(ctx, finding) if plan.action.name == "put-config")
    assert plan.approval_reason
    entry = guard.execute_action(as_operator(ctx), plan.action, "")
    assert entry.result is ActionStatus.DONE, entry.detail
    current_version, _ = config_files.read_version(ctx.home, [config_directory])
    assert current_version.list_changed_paths(edited_version) == [
        str(config_directory / "app.conf")
    ]
    assert (
        current_version.items[str(config_directory / "app.conf")]
        == good_version.items[str(config_directory / "app.conf")]
    )
    assert not run_services_check(ctx).findings
    assert b"typo\npassword = two\n" in read_quarantine(ctx)
    assert (
        guard.execute_action(as_operator(ctx), registry.deserialize_action(entry.undo), "").result
        is ActionStatus.DONE
    )
    assert config_files.read_version(ctx.home, [config_directory])[0] == edited_version


def get_rollback_plan(ctx, finding):
    return next(plan for plan in list_plans(ctx, finding) if plan.action.name == "put-config")


def test_ineffective_rollback_is_reverted(instance, config_directory):
    ctx = start_healthy_service(instance, rollback="auto", stable_for="1s")
    (instance.directory / "doomed").touch()
    plan = get_rollback_plan(ctx, break_config(ctx, config_directory))
    assert not plan.approval_reason
    assert "did not help" in guard.execute_action(ctx, plan.action, "").detail
    assert (config_directory / "app.conf").read_text().startswith("typo")


def test_rollback_is_refused_after_later_edit(instance, config_directory):
    ctx = start_healthy_service(instance)
    plan = get_rollback_plan(ctx, break_config(ctx, config_directory))
    (config_directory / "app.conf").write_text("good, at last")
    assert guard.execute_action(as_operator(ctx), plan.action, "").result is ActionStatus.REFUSED
    assert (config_directory / "app.conf").read_text() == "good, at last"


def test_directory_replaced_by_link_causes_no_write_outside_root(
    instance, config_directory, tmp_path
):
    good_version, _ = config_files.read_version(instance.home, [config_directory])
    (config_directory / "app.conf").write_text("typo")
    edited_version, _ = config_files.read_version(instance.home, [config_directory])
    writer = ConfigWriter(
        instance.open_context(""),
        "w",
        edited_version,
        good_version.list_changed_paths(edited_version),
    )
    config_directory.rename(tmp_path / "outside")
    config_directory.symlink_to(tmp_path / "outside")
    with pytest.raises(OSError, match="etc"):
        writer.write(good_version)
    assert (tmp_path / "outside/app.conf").read_text() == "typo"


def test_unloaded_config_is_not_saved_as_last_good(instance, config_directory):
    ctx = start_services(instance, build_service_table("w", config=["etc"], stable_for="0"))
    time.sleep(0.05)  # file times are coarse
    (config_directory / "app.conf").write_text("typo")
    run_services_check(ctx)
    assert config_versions.get_last_good(ctx, "w") is None


def test_missing_config_path_is_unknown(instance):
    finding = wait_for_finding(
        start_services(instance, build_service_table("w", config=["misspelt"]))
    )
    assert (finding.severity, "misspelt" in finding.summary) == (Status.UNKNOWN, True)
