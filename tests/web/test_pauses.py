"""A paused finding does not affect the status in any view, and is still shown in each."""

from dataclasses import replace

import pytest

from autoops.admin import overrides
from autoops.config import Config
from autoops.model import CheckReport, Finding, Status
from autoops.reporting.metrics import render
from autoops.reporting.overview import build_overview
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.units import Duration
from autoops.web import pages
from tests.support import history
from tests.support.metrics import parse_nonzero_samples
from tests.support.platforms import requires_linux
from tests.support.processes import build_python_command
from tests.tools.services.support import (
    as_operator,
    build_service_table,
    kill_service,
    start_services,
)

STOPPED_FINDING = Finding("services", "web", "stopped", Status.CRITICAL, "web was stopped")
WEB_SERVICE_TOML = "[[service]]\nname = 'web'\n"


def record_check_run(ctx, *findings):
    history.record_heartbeat(ctx)
    rows = [{"name": finding.subject, "state": "stopped", "pid": None} for finding in findings]
    report = CheckReport("services", "checked", findings, details={"services": rows})
    detector = IncidentDetector(ctx.store, "services")
    detector.update_incidents(ctx, report, ctx.now())
    detector.save_report(ctx, report)


def assert_finding_suppressed(ctx):
    page, metrics = pages.render_home(ctx, "1h"), render(ctx)
    assert build_overview(ctx).status is Status.OK
    assert ">Healthy<" in page
    assert "Suppressed: web was stopped" in page
    assert "critical" not in page.partition("<main")[2].partition("Resources")[0]
    assert parse_nonzero_samples(metrics, "check_status") == {"services ok": 1}
    assert parse_nonzero_samples(metrics, "paused_findings") == {"": 1}
    assert parse_nonzero_samples(metrics, "incident_start_timestamp_seconds") == {}


@pytest.mark.parametrize("detected_before_pause", [False, True])
def test_paused_subject_does_not_affect_status_until_expiry(instance, clock, detected_before_pause):
    ctx = as_operator(instance.open_context(WEB_SERVICE_TOML, clock=clock))
    if detected_before_pause:
        record_check_run(ctx, STOPPED_FINDING)
    overrides.pause(ctx, "web", Duration(30))
    record_check_run(ctx, STOPPED_FINDING)
    assert_finding_suppressed(ctx)
    clock.sleep(31)
    assert build_overview(ctx).status is Status.CRITICAL


def test_pause_does_not_suppress_other_subjects(instance, clock):
    ctx = as_operator(instance.open_context(WEB_SERVICE_TOML, clock=clock))
    overrides.pause(ctx, "web", Duration(30))
    record_check_run(
        ctx, STOPPED_FINDING, Finding("services", "db", "crashed", Status.WARNING, "db crashed")
    )
    assert build_overview(ctx).status is Status.WARNING


def test_pause_does_not_suppress_unknown_status(instance, clock):
    ctx = as_operator(instance.open_context(WEB_SERVICE_TOML, clock=clock))
    overrides.pause(ctx, None, Duration(30))
    record_check_run(ctx, *CheckReport.from_failure("services", "no bus").findings)
    assert (build_overview(ctx).status, build_overview(ctx).suppressed) == (Status.UNKNOWN, ())


def test_maintenance_window_applies_to_reader_without_config(instance, clock):
    window = "[[maintenance]]\nstart = '0 * * * *'\nfor = '2h'\nsubjects = ['web']\n"
    ctx = instance.open_context(WEB_SERVICE_TOML + window, clock=clock)
    record_check_run(ctx, STOPPED_FINDING)
    assert_finding_suppressed(replace(ctx, config=Config()))


@requires_linux("the test kills the service with a signal")
def test_commands_report_paused_failed_service_consistently(instance):
    ctx = start_services(
        instance, build_service_table("web", build_python_command("import time; time.sleep(600)"))
    )
    instance.run_cli("pause", "web", "--for", "30m")
    kill_service(ctx, "web")
    assert instance.run_json("cycle", "monitoring")["status"] == "OK"
    assert instance.run_json("check")["checks"]["services"]["paused"][0]["subject"] == "web"
    output = instance.run_cli("status").stdout
    assert output.startswith("OK")
    assert "CRITICAL" not in output
    assert "paused by" in output.partition("Suppressed findings")[2]
    instance.run_cli("resume")
    assert (
        instance.run_json("status")["status"]
        == instance.run_json("check", exit_code=2)["status"]
        == "CRITICAL"
    )
