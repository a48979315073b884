from datetime import datetime
from pathlib import Path

import pytest

from autoops.config.schedule import CycleTiming
from autoops.host import installation
from autoops.host.types.installation import BACKUPS_JOB, DAEMON_JOB, InstallManifest
from autoops.model import RULES_CALLER
from autoops.skills.daily_ops import backups
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.schedule import get_max_age_s, is_job_due
from autoops.units import DAY, HOUR, MINUTE


def is_due(job, clock):
    ctx = job.create_context(clock)
    return is_job_due(ctx, ctx.config.backups[0])


@pytest.mark.parametrize("schedule", ["1h", "0 * * * *"])
def test_job_after_downtime_is_due_once(job, clock, schedule):
    job.configure(schedule=schedule)
    assert is_due(job, clock) == (schedule == "1h")
    clock.sleep(9 * HOUR)
    clock.reboot()
    assert is_due(job, clock)
    job.run_routine(clock)
    assert not is_due(job, clock)
    clock.sleep(HOUR + 1)
    assert is_due(job, clock)
    assert "trial-restore" not in job.modify_and_run(clock)


@pytest.mark.parametrize(
    ("schedule", "healthy_s", "overdue_s"),
    [("1h", 70 * MINUTE, 80 * MINUTE), ("7d", 8 * DAY, 9 * DAY)],
)
def test_overdue_finding_follows_job_schedule(job, clock, schedule, healthy_s, overdue_s):
    job.configure(schedule=schedule)
    job.run_routine(clock)
    clock.sleep(healthy_s)
    assert job.get_finding(clock) is None
    clock.sleep(overdue_s - healthy_s)
    assert job.get_finding(clock).kind == "backup_overdue"


def test_daemon_check_after_sleep_allows_time_to_catch_up(job, clock):
    job.configure(schedule="1h")
    job.run_routine(clock)
    check = BackupsCheck(job.create_context(clock))
    check.subscribe(lambda: None)
    clock.sleep(9 * HOUR)
    assert check.run_check().pending == ("site",)
    clock.sleep(4 * MINUTE)
    assert "backup_overdue" in [finding.kind for finding in check.run_check().findings]


def test_max_age_of_irregular_cron_uses_next_gap():
    schedule = CycleTiming.parse("0 9-17 * * mon-fri")
    tuesday, friday = (datetime(2027, 1, day, hour).timestamp() for day, hour in ((5, 10), (8, 17)))  # noqa: DTZ001
    assert get_max_age_s(schedule, tuesday) == 1.25 * HOUR
    assert get_max_age_s(schedule, friday) == 64.25 * HOUR


def test_unattended_run_of_all_jobs_skips_job_that_is_not_due(job, monkeypatch):
    job.configure(schedule="7d")
    job.run_routine()
    monkeypatch.setattr(backups, "list_jobs", lambda ctx: ctx.config.backups)
    assert backups.run_backups(job.create_context(caller=RULES_CALLER)) == []
    assert backups.run_backups(job.create_context()) != []


@pytest.mark.parametrize(
    ("installed_job", "is_reported"),
    [("daily-ops", True), (BACKUPS_JOB, False), (DAEMON_JOB, False)],
)
def test_schedule_without_installed_timer_is_finding(job, monkeypatch, installed_job, is_reported):
    manifest = InstallManifest(job.instance.home.data_dir, Path(), {installed_job: ""}, False)
    monkeypatch.setattr(installation, "read_manifest", lambda: manifest)
    assert "backups:timer" not in [finding.subject for finding in job.list_findings()]
    job.configure(schedule="1h")
    assert ("backups:timer" in [finding.subject for finding in job.list_findings()]) is is_reported
