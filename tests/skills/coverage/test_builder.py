"""Coverage of configured things. The caller is unattended, so no server is connected to."""

import json
import shlex
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from autoops import codec
from autoops.agents import infra
from autoops.host.types.timers import ScheduledEntry
from autoops.reporting import markdown, scorecard
from autoops.reporting.period_report import ReportPeriod, build_period_report
from autoops.reporting.verification import list_verifications
from autoops.skills.coverage import jobs
from autoops.skills.coverage.builder import build_coverage
from autoops.state import proofs
from autoops.state.coverage import CellState, load_coverage
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.backups import job_state
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.records import RestoreTestRun
from autoops.units import DAY
from autoops.web import pages
from tests.support.coverage import apply_fixes, get_row, get_states, list_fixes
from tests.support.history import save_check_report
from tests.support.platforms import IS_WINDOWS, requires_linux
from tests.web.support import DashboardServer

if not IS_WINDOWS:
    from autoops.host.linux.scheduled_entries import parse_crontab

NAME = "shöp '$(id)' & co"
SERVICE = f'[[service]]\nname = "{NAME}"\ncommand = ["app"]\n'
PROBE = 'probe = "http://127.0.0.1:1/"\n'


def read_coverage(ctx):
    return json.loads(codec.encode(build_coverage(ctx)))


def record_drills(ctx, outcome=DrillOutcome.PASSED):
    digest = proofs.compute_settings_digest(ctx.config.services[0])
    for fault in (proofs.KILL_SERVICE, proofs.HANG_SERVICE):
        result = DrillResult(ctx.now().wall, fault, "host", outcome, service=NAME)
        proofs.record_proof(ctx, result, digest)


@pytest.mark.parametrize(
    ("toml", "expected_states"),
    [
        ('mode = "watch"\n' + SERVICE + PROBE, "yes yes gap"),
        ('[checks]\ndisabled = ["logs", "services"]\n' + SERVICE + PROBE, "gap gap gap"),
        (SERVICE + PROBE + 'repair = "never"\nrestart_on = []', "yes yes gap"),
        (SERVICE + PROBE + 'repair = "proven"', "yes yes gap"),
    ],
)
def test_service_gaps_after_applying_fixes_are_closed(instance, toml, expected_states):
    coverage = read_coverage(instance.open_context(toml))
    assert get_states(coverage, NAME) == f"{expected_states} unknown unknown gap"
    row = get_row(coverage, NAME)
    [command] = list_fixes([row], "run_command")
    assert shlex.split(command["text"])[-1] == f"--service={NAME}"

    ctx = instance.open_context(apply_fixes(toml, [row]))
    record_drills(ctx)

    assert ctx.config.services[0].drill
    assert get_states(read_coverage(ctx), NAME) == "yes yes yes unknown unknown yes"


def test_tcp_probe_is_gap(instance):
    ctx = instance.open_context(SERVICE + 'probe = "tcp://127.0.0.1:1"')
    assert get_states(read_coverage(ctx), NAME).startswith("yes gap yes")


@pytest.mark.parametrize("cause", ["age", "settings", "failure"])
def test_proof_that_is_not_current_is_proven_nowhere(instance, clock, cause):
    ctx = instance.open_context(SERVICE + PROBE, clock=clock)
    record_drills(ctx, DrillOutcome.MISSED if cause == "failure" else DrillOutcome.PASSED)
    assert any(item.is_verified for item in list_verifications(ctx)) is (cause != "failure")
    if cause == "age":
        clock.sleep(31 * DAY)
    elif cause == "settings":
        ctx = instance.open_context(SERVICE + PROBE + "max_restarts = 2", clock=clock)

    assert get_states(read_coverage(ctx), NAME).endswith("gap")
    assert not any(item.is_verified for item in list_verifications(ctx))
    report = markdown.render(build_period_report(ctx, ReportPeriod.DAILY))
    assert ("Expired:" in report) is (cause != "failure")
    assert all(row.format_cells()[2] != "passed" for row in scorecard.build_scorecard(ctx).drills)


def test_listener_without_service_after_applying_fix_is_watched(instance):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = f"{server.getsockname()[1]}/tcp"
        [row] = (r for r in read_coverage(instance.open_context(""))["rows"] if port in r["ports"])
        assert row["cells"]["watched"]["state"] == "gap"

        coverage = read_coverage(instance.open_context(apply_fixes("", [row])))

    assert get_states(coverage, row["name"]).startswith("yes gap")


def test_backup_row_follows_runs_sources_and_age(instance, tmp_path, clock):
    for directory in ("site", "other", "destination"):
        (tmp_path / directory).mkdir()
    (tmp_path / "site" / "page").write_text("text")
    toml = "[[backup]]\nname = 'site'\ndestination = '../destination'\nsources = ['../site'{}]"
    ctx = instance.open_context(toml.format(""), clock=clock)
    assert get_states(read_coverage(ctx), "site") == "- - - gap gap -"

    instance.run_cli("backup", "site", "--trial")
    assert get_states(read_coverage(instance.open_context()), "site") == "- - - yes yes -"

    extended_ctx = instance.open_context(toml.format(", '../other'"))
    assert get_states(read_coverage(extended_ctx), "site") == "- - - gap gap -"
    clock.sleep(31 * DAY)
    assert get_states(read_coverage(ctx), "site") == "- - - gap gap -"


def test_source_added_after_restore_test_is_gap_until_next_test(instance, tmp_path):
    for directory in ("site", "other", "destination"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "page").write_text("text")
    toml = "[[backup]]\nname = 'site'\ndestination = '../destination'\nsources = ['../site'{}]"
    instance.open_context(toml.format(""))
    instance.run_cli("backup", "site", "--trial")

    ctx = instance.open_context(toml.format(", '../other'"))
    instance.run_cli("backup", "site")
    assert get_states(read_coverage(ctx), "site") == "- - - yes gap -"

    instance.run_cli("backup", "site", "--trial")
    assert get_states(read_coverage(ctx), "site") == "- - - yes yes -"


def test_restore_test_of_hashes_only_is_gap_and_marked_on_dashboard(instance, clock):
    toml = "[[backup]]\nname = 'db'\ndatabases = ['postgresql://db.invalid/shop']\n"
    ctx = instance.open_context(toml + "destination = '.'\nschedule = '6h'", clock=clock)
    [job], now = ctx.config.backups, ctx.now()
    limitation = "only hashes were checked for postgresql://db.invalid/shop: no server"
    state = job_state.load(ctx, job)
    state.saved_at, state.restore_test = now, job_state.RestoreTestResult(now, "", limitation)
    job_state.save(ctx, job, state)
    ctx.store.records.add(
        RestoreTestRun(now.wall, "db", "v1", True, limitation, limitation=limitation)
    )
    save_check_report(ctx, "backups", **BackupsCheck(ctx).run_check().details)

    assert get_states(read_coverage(ctx), "db") == "- - - yes gap -"
    page = pages.render_maintenance(ctx)
    assert "Next run: <time" in page
    assert "passed in part" in page
    assert limitation in page


def test_stored_coverage_is_shown_escaped_and_expires(instance, clock):
    ctx = instance.open_context(
        SERVICE + PROBE + '[[job]]\nname = "<b>|"\nschedule = "1h"', clock=clock
    )
    result = infra.check_coverage.run(ctx, infra.CoverageArguments(NAME))
    assert result.gaps == {NAME: "drilled"}

    with closing(DashboardServer(instance.home)) as dashboard:
        assert "&lt;b&gt;|" in dashboard.get("/coverage").text
    report = markdown.render(build_period_report(ctx, ReportPeriod.DAILY))
    assert "| \\<b\\>\\| | job | yes | - | - | - | - | - |\n" in report
    clock.sleep(DAY)
    assert not any(row.list_aspects(CellState.YES) for row in load_coverage(ctx).rows)


@requires_linux("cron")
@pytest.mark.parametrize(
    ("command", "expected_name"),
    [
        ("/bin/echo a b", "echo"),
        ("cd /tmp && KEY='se cret' nice -n 5 echo \"it's\" | tr a-z A-Z; exit 3", "echo"),
    ],
)
def test_cron_entry_after_applying_fixes_is_watched_and_does_same_work(
    instance, command, expected_name
):
    def build_rows(ctx, line):
        entries = list(parse_crontab(f"# note\nMAILTO=me\n{line}\n", Path("/crontab"), "root"))
        return json.loads(codec.encode(list(jobs.generate_job_rows(ctx, entries, set()))))

    def run_shell(script):
        env = instance.env | {"SHELL": "/bin/sh"}
        result = subprocess.run(["sh", "-c", script], capture_output=True, env=env)
        return result.returncode, result.stdout

    rows = build_rows(instance.open_context(""), f"@daily {command}")
    ctx = instance.open_context(apply_fixes("", rows))
    [fix] = list_fixes(build_rows(ctx, f"@daily {command}"), "manual")

    [row] = build_rows(ctx, fix["text"])
    assert (row["name"], row["cells"]["watched"]["state"]) == (expected_name, "yes")
    assert run_shell(fix["text"].removeprefix("@daily ")) == run_shell(command)


def test_job_of_unwrapped_daily_script_is_one_gap(instance):
    ctx = instance.open_context("[[job]]\nname = 'sync'\nschedule = '@daily'")
    entry = ScheduledEntry("sync", path="/etc/cron.daily/sync", schedule="1d", command="#!/bin/sh")
    [row] = jobs.generate_job_rows(ctx, [entry], set())
    assert [cell.state for cell in row.cells.values()].count("gap") == 1


def test_unconfigured_system_timer_is_omitted(instance):
    entries = [ScheduledEntry(name, unit=f"{name}.timer") for name in ("apt-daily", "certbot")]
    omitted = set()
    rows = jobs.generate_job_rows(instance.open_context(""), entries, omitted)
    assert ([row.name for row in rows], omitted) == (["certbot"], {"apt-daily"})
