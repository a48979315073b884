import json
import os
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops import guard
from autoops.base.playbook import NoAction
from autoops.config import Config
from autoops.errors import ConfigError
from autoops.host import paths
from autoops.host.commands import CommandResult
from autoops.model import ActionStatus, Finding, Status
from autoops.tools.plugins import runner
from autoops.tools.plugins.actions import RunRepairCommand
from autoops.tools.plugins.check import PluginsCheck
from autoops.tools.registry import get_plans, is_check_enabled
from tests.support.checks import get_finding, is_healthy, subscribe_check, wait_for_finding
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the plugins are shell scripts")
requires_root = pytest.mark.skipif(
    not paths.is_admin(), reason="the trust check applies only to root"
)
REPAIRABLE_SCRIPT = "test -e fixed || { echo broken; exit 2; }"


def build_check_table(script, name="probe", **keys):
    command = ["sh", "-c", script] if isinstance(script, str) else list(map(str, script))
    keys = {"name": name, "command": command, **keys}
    return "[[check]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (0, Status.OK),
        (1, Status.WARNING),
        (2, Status.CRITICAL),
        (3, Status.UNKNOWN),
        (9, "UNKNOWN"),
    ],
)
def test_exit_code_sets_status_and_first_line_sets_summary(instance, code, status):
    ctx = instance.open_context(
        build_check_table(f"echo 'RAID says so | disks=3;2;1'; echo more; exit {code}")
    )
    report = PluginsCheck(ctx).run_check()
    assert (report.status, report.samples) == (status, {"plugin:probe:disks": 3})
    assert [f.summary.endswith("RAID says so") for f in report.findings] == [True] * bool(code)


def test_perfdata_is_parsed_from_every_line():
    output = "\ufeffOK | /=2643MB;59;;0 'it''s free'=1,5% u=U\r\nlong text\r\n| t=-1e-3s\r\nn=4c"
    result = runner.parse_output(CommandResult(0, output, ""))
    assert (result.first_line, result.detail) == ("OK", "long text")
    assert result.perfdata == {"/": 2643, "it's free": 1.5, "t": -0.001, "n": 4}


@given(st.text("a|'= \n9.e-;,", max_size=60), st.integers(-15, 255))
def test_arbitrary_output_yields_json_serializable_result(output, code):
    result = runner.parse_output(CommandResult(code, output, ""))
    assert result.first_line
    assert json.loads(json.dumps(result.perfdata, allow_nan=False)) == result.perfdata


def test_timed_out_plugin_is_killed_with_children(instance):
    ctx = instance.open_context(build_check_table("sleep 100 & echo $! > pid; wait", timeout="1s"))
    finding = get_finding(PluginsCheck(ctx).run_check(), "probe")
    assert (finding.severity, "did not finish" in finding.summary) == (Status.UNKNOWN, True)
    pid = int((instance.directory / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_slow_plugin_does_not_block_other_plugins(instance):
    toml = build_check_table("sleep 20", "slow") + build_check_table("exit 1", "quick")
    check = subscribe_check(PluginsCheck(instance.open_context(toml)))
    assert wait_for_finding(check, "quick")
    assert check.run_check().pending == ("slow",)


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_interval_is_enforced_across_check_runs(instance, clock, is_scheduled):
    ctx = instance.open_context(
        build_check_table("echo >> runs; exit 1", interval="10m"), clock=clock
    )
    check, runs_file = subscribe_check(PluginsCheck(ctx)), instance.directory / "runs"
    for _ in range(3):
        assert wait_for_finding(PluginsCheck(ctx) if is_scheduled else check, "probe")
        clock.sleep(200)
    assert len(runs_file.read_text()) == 1
    (PluginsCheck(ctx) if is_scheduled else check).run_check()
    wait_until(lambda: len(runs_file.read_text()) == 2)


def test_check_is_enabled_only_when_configured(instance):
    assert not is_check_enabled("plugins", Config())
    assert is_check_enabled("plugins", instance.open_context(build_check_table("true")).config)


def test_unsplit_command_reports_quoting_advice(instance):
    ctx = instance.open_context(build_check_table(["check_load -w 5"]))
    [finding] = PluginsCheck(ctx).run_check().findings
    assert "each argument its own quotes" in finding.summary


@pytest.mark.parametrize(
    "toml",
    [
        build_check_table([]),
        build_check_table("true", timeout="1h"),
        build_check_table("true", name=" "),
    ],
)
def test_invalid_check_table_is_rejected(instance, toml):
    with pytest.raises(ConfigError, match=r"names no program|must"):
        instance.open_context(toml)


def test_repair_runs_through_guard_only_while_needed(instance):
    ctx = instance.open_context(
        build_check_table(REPAIRABLE_SCRIPT, interval="1h", repair_command=["touch", "fixed"])
    )
    check = subscribe_check(PluginsCheck(ctx))
    [plan] = get_plans(ctx, wait_for_finding(check, "probe"))
    assert not plan.approval_reason
    assert guard.execute_action(ctx, plan.action, "test").result is ActionStatus.DONE
    check.invalidate_cache("probe")
    wait_until(lambda: is_healthy(check.run_check(), "probe"))
    assert guard.execute_action(ctx, plan.action, "test").result is ActionStatus.UNNEEDED


def test_failing_repair_is_refused_after_budget_is_exhausted(instance):
    ctx = instance.open_context(build_check_table(REPAIRABLE_SCRIPT, repair_command=["false"]))
    results = [
        guard.execute_action(ctx, RunRepairCommand("probe"), "test").result for _ in range(4)
    ]
    assert results == [*[ActionStatus.FAILED] * 3, ActionStatus.REFUSED]


def test_repair_setting_and_severity_determine_plan(instance):
    def get_first_plan(repair, severity=Status.CRITICAL):
        ctx = instance.open_context(
            build_check_table(REPAIRABLE_SCRIPT, repair=repair, repair_command=["touch", "fixed"])
        )
        return get_plans(ctx, Finding("plugins", "probe", "plugin_failed", severity, "broken"))[0]

    assert get_first_plan("ask").approval_reason
    assert isinstance(get_first_plan("auto", Status.WARNING), NoAction)
    assert isinstance(get_first_plan("never"), NoAction)
    assert (
        guard.execute_action(instance.open_context(), RunRepairCommand("probe"), "test").result
        is ActionStatus.REFUSED
    )


@requires_root
@pytest.mark.parametrize("prefix", [[], ["sh"], ["env", "sh", "-e"]])
@pytest.mark.parametrize(
    "make_untrusted",
    [
        lambda script: script.chmod(0o757),
        lambda script: (script.parent.chmod(0o775), os.chown(script.parent, 0, 65534)),
        lambda script: os.chown(script, 65534, 0),
    ],
)
def test_root_refuses_script_writable_by_other_user(instance, tmp_path, prefix, make_untrusted):
    script, link = tmp_path / "bin" / "plugin", tmp_path / "link"
    script.parent.mkdir(mode=0o755)
    script.write_text("#!/bin/sh\ntouch ran\n")
    script.chmod(0o755)
    link.symlink_to(script)
    command = [*prefix, str(link)]
    ctx = instance.open_context(
        build_check_table(command)
        + build_check_table(REPAIRABLE_SCRIPT, "other", repair_command=command)
    )
    assert runner.resolve_trusted_command(command, ctx.home.config_dir)
    make_untrusted(script)
    assert "administrator's rights" in get_finding(PluginsCheck(ctx).run_check(), "probe").summary
    assert (
        guard.execute_action(ctx, RunRepairCommand("other"), "test").result is ActionStatus.REFUSED
    )
    assert not (instance.directory / "ran").exists()


@requires_root
def test_data_file_argument_is_exempt_from_trust_check(instance, tmp_path):
    (log_file := tmp_path / "app.log").touch()
    log_file.chmod(0o666)
    ctx = instance.open_context(build_check_table(["test", "-f", log_file]))
    assert PluginsCheck(ctx).run_check().status is Status.OK


@pytest.mark.parametrize("code", [2, 3])
def test_long_line_is_untruncated_in_evidence(instance, code):
    line = f"DISK - free space:{' /srv/volume 40960MiB;' * 400} /srv/database 0MiB;"
    ctx = instance.open_context(build_check_table(f"echo '{line}'; exit {code}"))
    [finding] = PluginsCheck(ctx).run_check().findings
    assert finding.evidence["output"] == line
    assert len(finding.summary) < 350
    assert finding.summary.endswith("/srv/database 0MiB;")


def test_truncated_summary_does_not_expose_secret(instance):
    line = f"{'failed; ' * 50}password={'Zq8x' * 30} refused"
    ctx = instance.open_context(build_check_table(f"echo '{line}'; exit 2"))
    [finding] = PluginsCheck(ctx).run_check().findings
    assert "Zq8x" not in finding.summary


def test_excess_perfdata_labels_are_reported(instance):
    labels = ["Ethernet adapter " * 20 + "in", *(f"disk{index}" for index in range(30))]
    perfdata = " ".join(f"'{label}'=3%;80;90" for label in labels)
    ctx = instance.open_context(build_check_table(["echo", f"OK | {perfdata}"]))
    report = PluginsCheck(ctx).run_check()
    assert list(report.details["plugins"][0]["perfdata"]) == labels
    assert report.samples[f"plugin:probe:{labels[0]}"] == 3
    assert "history for only 20" in report.summary
