import json
import os
import stat
import sys

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from autoops.daemon import metrics_textfile
from autoops.model import ActionStatus, Finding, IncidentState, Status
from autoops.reporting.metrics import render
from autoops.reporting.overview import build_overview
from autoops.state import drill_lease
from autoops.state.drill_results import DrillOutcome
from autoops.tools.backups import records
from autoops.units import DAY, HOUR
from tests.hosts.base import REPO
from tests.support import history
from tests.support.instance import build_checks_config
from tests.support.metrics import parse_metric, parse_nonzero_samples
from tests.support.polling import wait_until
from tests.support.prometheus import run_promtool


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context(clock=clock)


def test_metrics_pass_promtool_and_omit_host_text(ctx):
    history.populate_store(ctx)
    text = render(ctx)

    run_promtool("check", "metrics", input=text)
    assert history.SECRET not in text
    assert parse_metric(text, "claude_today_usd") == {"": 0.25}


def test_documentation_lists_every_metric(ctx):
    history.populate_store(ctx)
    manual = (REPO / "docs/fleet.md").read_text(encoding="utf-8")

    for family in text_string_to_metric_families(render(ctx)):
        assert f"`{family.name.removeprefix('autoops_')}`" in manual


def test_metrics_without_state_report_unmonitored_and_create_no_files(instance):
    text = instance.run_cli("metrics").stdout

    assert parse_metric(text, "watching") == {"": 0}
    assert instance.run_json("metrics")["autoops_watching"] == [{"labels": {}, "value": 0}]
    assert not instance.directory.exists()


def test_metrics_with_invalid_config_are_complete(instance):
    ctx = instance.open_context()
    history.populate_store(ctx)
    instance.write_config("[[service")

    text = instance.run_cli("metrics").stdout

    assert parse_metric(text, "backup_complete") == {"site": 1, "autoops": 1}
    assert text.count("\n") == render(ctx).count("\n")


def test_check_status_with_stale_heartbeat_is_unknown(ctx, clock):
    history.record_heartbeat(ctx)
    history.save_check_report(ctx, "health")
    last_heartbeat_at = clock.wall
    assert parse_nonzero_samples(render(ctx), "check_status") == {"health ok": 1}

    clock.sleep(120)

    assert parse_nonzero_samples(render(ctx), "check_status") == {"health unknown": 1}
    assert parse_metric(render(ctx), "watching") == {"": 0}
    assert parse_metric(render(ctx), "heartbeat_timestamp_seconds") == {"": last_heartbeat_at}


def test_incidents_with_same_labels_add_no_series(ctx, clock):
    first_incident = history.add_incident(ctx)
    line_count = render(ctx).count("\n")
    for _ in range(200):
        clock.sleep(1)
        history.add_incident(ctx)

    text = render(ctx)

    assert text.count("\n") == line_count
    assert parse_nonzero_samples(text, "incidents") == {"critical escalated": 201}
    assert list(parse_metric(text, "incident_start_timestamp_seconds").values()) == [
        first_incident.opened_at.wall
    ]


def test_recent_repairs_cover_24_hours_and_exclude_escalations(ctx, clock):
    attempts = [("restart-service", ActionStatus.FAILED), ("restart-service", ActionStatus.DONE)]
    history.add_incident(
        ctx, IncidentState.RESOLVED, repairs=[*attempts, ("escalate", ActionStatus.DONE)]
    )
    clock.sleep(23 * HOUR)
    assert parse_nonzero_samples(render(ctx), "recent_repairs") == {"done": 1, "failed": 1}
    assert parse_nonzero_samples(render(ctx), "recent_incidents") == {"services": 1}

    clock.sleep(2 * HOUR)

    assert (
        parse_nonzero_samples(render(ctx), "recent_repairs")
        == parse_nonzero_samples(render(ctx), "recent_incidents")
        == {}
    )


def test_active_drill_is_excluded_from_host_metrics(ctx):
    history.record_heartbeat(ctx)
    drill_incident = history.add_incident(
        ctx, drill="d1", repairs=[("restart-service", ActionStatus.DONE)]
    )
    history.save_check_report(ctx, "services", drill_incident.finding)
    history.save_check_report(
        ctx, "health", Finding("health", "/canary", "disk_full", Status.CRITICAL, "")
    )
    history.save_check_report(
        ctx, "backups", jobs=[{"name": "canary-1", "place": str(ctx.home.drills_dir / "d1")}]
    )
    subjects = (("health", "/canary"),)
    drill_lease.save_lease(
        ctx, drill_lease.DrillLease("d1", "fill_disk", "canary", ctx.now(), 60, None, subjects)
    )

    text = render(ctx)

    assert parse_nonzero_samples(text, "check_status").keys() == {
        "services ok",
        "health ok",
        "backups ok",
    }
    for name in ("incidents", "recent_incidents", "recent_repairs"):
        assert parse_nonzero_samples(text, name) == {}
    assert "canary" not in text
    assert build_overview(ctx).status is Status.OK


def test_drill_success_timestamp_is_unchanged_by_unsuccessful_runs(ctx, clock):
    passed_at = clock.wall
    for fault in ("fill_disk", "open_port", "crash_loop"):
        history.add_drill_result(ctx, fault)
    clock.sleep(DAY)
    history.add_drill_result(ctx, "fill_disk", DrillOutcome.MISSED)
    history.add_drill_result(ctx, "crash_loop", clean=False)
    history.add_drill_result(ctx, "kill_service", DrillOutcome.UNREPAIRED, "host")
    history.add_drill_result(ctx, "stress_cpu", DrillOutcome.ABORTED)
    ctx.store.run_in_transaction(
        lambda: [
            history.add_drill_result(ctx, "open_port", DrillOutcome.SKIPPED) for _ in range(3000)
        ]
    )

    text = render(ctx)

    assert parse_nonzero_samples(text, "drill_passed") == {"open_port canary": 1}
    assert parse_metric(text, "drill_last_success_timestamp_seconds") == {
        **dict.fromkeys(("fill_disk canary", "open_port canary", "crash_loop canary"), passed_at),
        "kill_service host": 0,
    }


def test_backup_success_timestamp_ignores_failures_and_removed_jobs(ctx, clock):
    names = ('Größe "1"', "new")
    history.save_check_report(
        ctx, "backups", jobs=[{"name": name, "place": "/mnt"} for name in names]
    )
    saved_at = clock.wall
    history.add_backup_run(ctx, names[0])
    history.add_backup_run(ctx, "no-longer-configured")
    clock.sleep(DAY)
    history.add_backup_run(ctx, names[0], records.BackupOutcome.FAILED)

    text = render(ctx)

    assert parse_metric(text, "backup_last_success_timestamp_seconds") == {
        names[0]: saved_at,
        "new": 0,
    }
    assert parse_metric(text, "backup_complete") == {names[0]: 0}


def test_backup_with_restore_test_appears_in_metrics(instance, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("12345")
    job = '[[backup]]\nname = "site"\nsources = ["../data"]\ndestination = "../vault"\n'
    (tmp_path / "vault").mkdir()
    instance.write_config(build_checks_config() + job)
    instance.run_cli("backup", "--trial")
    instance.run_cli("cycle", "monitoring")

    text = instance.run_cli("metrics").stdout

    assert parse_metric(text, "restore_passed") == {"site": 1, "autoops": 1}
    assert parse_metric(text, "backup_source_bytes")["site"] == 5


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
def test_textfile_is_world_readable_and_replaces_symlink(instance, tmp_path):
    target, file = tmp_path / "other", tmp_path / "autoops.prom"
    target.write_text("untouched")
    file.symlink_to(target)

    assert instance.run_cli("metrics", "--textfile", file, umask=0o077).stdout == ""

    assert stat.S_IMODE(file.lstat().st_mode) == 0o644
    assert parse_metric(file.read_text(), "watching") == {"": 0}
    assert target.read_text() == "untouched"
    assert sorted(os.listdir(tmp_path)) == ["autoops.prom", "other"]


def test_textfile_invalid_path_reports_error(instance, tmp_path):
    assert (
        "end in .prom"
        in instance.run_cli("metrics", "--textfile", tmp_path / "a.txt", exit_code=2).stderr
    )
    missing_path = tmp_path / "absent/a.prom"
    assert (
        str(missing_path)
        in instance.run_cli("metrics", "--textfile", missing_path, exit_code=1).stderr
    )
    instance.run_cli("metrics", "--textfile", tmp_path / "a.prom", "--dry-run")
    assert os.listdir(tmp_path) == []


def test_textfile_from_cycle_expires_after_two_missed_runs(instance):
    instance.write_config(
        build_checks_config() + '[metrics]\ntextfile = "a.prom"\n[schedule]\nmonitoring = "1h"\n'
    )

    instance.run_cli("cycle", "monitoring")

    text = (instance.directory / "a.prom").read_text()
    validity_s = (
        parse_metric(text, "expiry_timestamp_seconds")[""]
        - parse_metric(text, "heartbeat_timestamp_seconds")[""]
    )
    assert parse_metric(text, "watching") == {"": 1}
    assert 2 * HOUR < validity_s < 3 * HOUR


def test_textfile_write_error_is_logged_and_cycle_succeeds(instance):
    instance.write_config(build_checks_config() + '[metrics]\ntextfile = "absent/a.prom"\n')

    instance.run_cli("cycle", "monitoring")

    assert "cannot write the metrics" in next(instance.home.logs_dir.iterdir()).read_text()


def test_daemon_writes_textfile_without_prometheus_import_or_finding(instance):
    instance.write_config(build_checks_config("files") + '[metrics]\ntextfile = "a.prom"\n')
    instance.env["PYTHONPROFILEIMPORTTIME"] = "1"
    with open(instance.directory.parent / "imports", "w") as trace_file:
        process = instance.start_cli("run", stderr=trace_file)
        wait_until((instance.directory / "a.prom").exists)

    assert parse_metric((instance.directory / "a.prom").read_text(), "watching") == {"": 1}
    import_trace = (instance.directory.parent / "imports").read_text()
    assert "autoops.daemon.metrics_textfile" in import_trace
    assert "prometheus_client" not in import_trace
    wait_until(lambda: not psutil.Process(process.pid).children())
    assert json.loads(instance.run_cli("check", "--json").stdout)["anomalies"] == []


def test_textfile_is_written_on_incident_change_or_interval(instance, clock):
    class RecordingTaskGroup:
        def start(self, name, function):
            write_times_s.append(clock.uptime_s - started_at)
            return True

    def simulate_ticks(duration_s, on_tick=lambda: None):
        for _ in range(duration_s):
            history.record_heartbeat(ctx)
            on_tick()
            writer.tick(ctx)
            clock.sleep(1)

    ctx = instance.open_context('[metrics]\ntextfile = "a.prom"\n', clock=clock)
    writer, write_times_s, started_at = (
        metrics_textfile.MetricsTextfileWriter(RecordingTaskGroup()),
        [],
        clock.uptime_s,
    )
    writer.tick(ctx)
    assert write_times_s == []  # there is no heartbeat yet

    history.add_incident(ctx, drill="d1")
    simulate_ticks(400)
    simulate_ticks(40, lambda: history.add_incident(ctx))

    assert write_times_s == [0, 300, 400, 415, 430]
