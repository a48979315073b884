import os
from importlib import import_module

import pytest

from autoops.admin import overrides
from autoops.errors import ConfigError
from autoops.host import job_spool, timers
from autoops.host.process_identity import ProcessIdentity, get_own_identity
from autoops.host.types.failed_units import UnitCondition, UnitStatus
from autoops.host.types.timers import JobRun, TimerStatus
from autoops.reporting import metrics
from autoops.skills.monitoring import check_runner
from autoops.state.job_units import is_reported_as_job
from autoops.tools.scheduled_jobs.job_state import JobState
from autoops.units import DAY, HOUR, MINUTE, Timestamp
from tests.support.platforms import requires_linux, skip_on_wine


class JobFixture:
    def __init__(self, instance, clock, directory):
        self.instance, self.clock, self.directory = instance, clock, directory

    def configure(self, keys="", schedule="1d"):
        toml = f"[[job]]\nname = 'dump'\nschedule = '{schedule}'\n{keys}"
        self.ctx = self.instance.open_context(toml, clock=self.clock)
        self.spool = job_spool.get_job_directory(job_spool.get_private_root(self.ctx.home), "dump")

    def configure_output(self, pattern="db.sql"):
        self.configure(f"output_file = '{self.directory / pattern}'")

    def write_output(self, size_bytes, age_s=10, name="db.sql"):
        (self.directory / name).write_bytes(b"x" * size_bytes)
        os.utime(self.directory / name, (self.clock.wall - age_s,) * 2)

    def record_run(self, duration_s=600, failure="", processes=(), unit=""):
        """Record a run that ends now, or with `duration_s=None` one that starts now."""
        now = self.clock.wall
        ended_at = None if duration_s is None else now
        lines = ("ERROR: no space",)
        run = JobRun(
            str(now), now - (duration_s or 0), ended_at, duration_s, 0, failure, lines, unit
        )
        job_spool.write_record(self.spool, job_spool.RunRecord(run, processes))

    def get_kind(self, after_s=0):
        self.clock.sleep(after_s)
        [self.report] = check_runner.run_checks(self.ctx, ["jobs"])
        return self.report.findings[0].kind if self.report.findings else None


@pytest.fixture
def job(instance, clock, tmp_path):
    return JobFixture(instance, clock, tmp_path)


def test_check_old_output_on_new_install_is_missed_until_next_write(job):
    job.configure_output()
    job.write_output(5000, age_s=30 * DAY)
    assert job.get_kind() == "job_missed"
    assert "db.sql is 30 d old" in job.report.findings[0].summary
    job.write_output(5000)
    assert job.get_kind() is None
    assert not job.ctx.store.incidents.list_unresolved()


def test_check_job_never_run_is_missed_once_due(job):
    job.configure(schedule="1h")
    assert job.get_kind() is None
    assert job.get_kind(after_s=HOUR) is None
    assert job.get_kind(after_s=3 * HOUR) == "job_missed"


def test_check_changed_calendar_ignores_earlier_due_times(job):
    job.configure()
    job.record_run()
    assert job.get_kind(after_s=10 * HOUR) is None
    job.configure(schedule="0 * * * *")
    assert job.get_kind() is None
    assert job.get_kind(after_s=4 * HOUR) == "job_missed"


def test_check_failed_run_lasts_through_reboot_and_next_run(job):
    job.configure()
    job.record_run(failure="exited with code 3")
    assert job.get_kind() == "job_failed"
    assert job.report.findings[0].summary.endswith("exited with code 3: ERROR: no space")
    job.clock.reboot()
    job.record_run(None, processes=(get_own_identity(),))
    assert job.get_kind() == "job_failed"
    job.record_run()
    assert job.get_kind() is None


def test_check_run_over_limit_is_stuck(job):
    job.configure("max_duration = '1h'")
    job.record_run(None, processes=(get_own_identity(),))
    assert job.get_kind(after_s=50 * MINUTE) is None
    assert job.get_kind(after_s=20 * MINUTE) == "job_stuck"
    assert job.report.findings[0].evidence["last_lines"] == ["ERROR: no space"]


def test_check_killed_wrapper_is_failed(job):
    job.configure()
    job.record_run(None, processes=(ProcessIdentity(os.getpid(), job.clock.boot_id, 1),))
    assert job.get_kind() == "job_failed"


def test_check_far_shorter_run_is_reported_until_accepted(job):
    job.configure()
    for duration_s in (600, 500, 700, 300, 650, 600, 610):
        job.record_run(duration_s)
        assert job.get_kind(after_s=DAY) is None
    for _ in range(2):
        job.record_run(5)
        assert job.get_kind(after_s=DAY) == "job_short"
    overrides.accept(job.ctx, "dump")
    job.record_run(4)
    assert job.get_kind() is None


@pytest.mark.parametrize(("size_bytes", "kind"), [(0, "output_empty"), (20, "output_small")])
def test_check_dated_output_shrinks_is_reported_until_accepted(job, size_bytes, kind):
    job.configure_output("db-*.sql")
    for index in range(1, 4):
        job.write_output(50_000, age_s=index * DAY, name=f"db-{index}.sql")
    job.write_output(size_bytes, name="db-0.sql")
    assert job.get_kind() == kind
    overrides.accept(job.ctx, "dump")
    assert job.get_kind() is None


@requires_linux("changes the times of an open file")
def test_check_output_being_written_is_not_judged_until_stalled(job):
    job.configure_output()
    job.write_output(50_000, age_s=HOUR)
    assert job.get_kind() is None
    with open(job.directory / "db.sql", "wb"):
        assert job.get_kind(after_s=MINUTE) is None
        assert job.get_kind(after_s=7 * HOUR) == "job_stuck"
    assert job.get_kind() == "output_empty"


def test_check_output_not_rewritten_or_deleted_is_reported(job):
    job.configure_output()
    job.write_output(5000)
    job.clock.sleep(DAY)
    job.record_run()
    assert job.get_kind() == "output_stale"
    (job.directory / "db.sql").unlink()
    assert job.get_kind() == "output_missing"


@requires_linux("uses the inode change time")
def test_check_output_dated_in_future_does_not_hide_missed_run(job):
    job.configure_output()
    job.write_output(5000, age_s=-365 * DAY)
    assert job.get_kind() == "output_in_future"
    assert job.get_kind(after_s=3 * DAY) == "job_missed"


def test_check_invalid_spool_files_are_removed(job):
    job.configure()
    job.record_run()
    (job.spool / "a.json").write_text("[" * 100_000)
    (job.spool / "b.json").write_text('{"run": {"id": "b", "started_at": NaN}, "processes": []}')
    assert job.get_kind() is None
    assert not list(job.spool.iterdir())


@requires_linux("creates a FIFO and links")
def test_check_foreign_spool_entries_are_removed_and_hide_no_run(job, tmp_path):
    job.configure()
    job.record_run()
    (target := tmp_path / "target").mkdir()
    (target / "data").write_text("kept")
    os.mkfifo(job.spool / "fifo.json")
    (job.spool / "link.json").symlink_to(target)
    for name in ("other", ".a123456789.partial"):
        (job.spool / name).touch()
        os.utime(job.spool / name, (0, 0))
    for index in range(500):
        (job.spool / f"0{index}.json").mkdir()
    (job.spool / "00.json" / "link").symlink_to(target)
    job.get_kind(after_s=1)
    job.record_run(failure="exited with code 3")
    assert job.get_kind() == "job_failed"
    assert not list(job.spool.iterdir())
    assert (target / "data").read_text() == "kept"


def test_check_run_of_rejected_user_does_not_hide_failure(job, monkeypatch):
    job.configure("user = 'postgres'")
    job.record_run(failure="exited with code 3")
    job.get_kind(after_s=1)
    monkeypatch.setattr(job_spool, "_get_user", lambda _: "guest")
    job.record_run()
    assert job.get_kind() == "job_failed"


def test_check_run_of_other_user_does_not_clear_failure_of_timer(job, monkeypatch):
    run = JobRun("1", job.clock.wall - 99, job.clock.wall - 90, 9, 3, "exited with code 3")
    monkeypatch.setattr(timers, "read_timer", lambda *_: TimerStatus("dump.timer", run=run))
    monkeypatch.setattr(timers, "read_last_lines", lambda _: [])
    monkeypatch.setattr(job_spool, "_get_user", lambda _: "guest")
    job.configure("unit = 'dump'")
    assert job.get_kind() == "job_failed"
    job.record_run()
    assert job.get_kind() == "job_failed"


def test_check_persistent_timer_whose_run_reboots_is_not_missed(job, monkeypatch):
    def set_last_trigger():
        timer = TimerStatus("dump.timer", is_persistent=True, last_triggered_at=job.clock.wall)
        monkeypatch.setattr(timers, "read_timer", lambda *_: timer)

    job.configure("unit = 'dump'", schedule="0 3 * * *")
    set_last_trigger()
    job.get_kind()
    job.clock.sleep(DAY)
    set_last_trigger()
    job.clock.reboot()
    assert job.get_kind() is None
    assert job.report.details["jobs"][0]["last_run"] == str(Timestamp(job.clock.wall - MINUTE))


@pytest.mark.parametrize("failure", ["", "exited with code 3"])
def test_is_reported_as_job_unit_of_wrapper_only_if_run_failed(job, failure):
    job.configure()
    job.record_run(failure=failure, unit="dump.service")
    status = UnitStatus("dump.service", UnitCondition.FAILED)
    assert is_reported_as_job(job.ctx, status) == bool(failure)
    job.get_kind()
    assert is_reported_as_job(job.ctx, status) == bool(failure)


def test_metrics_after_run_include_job(job):
    job.configure()
    job.record_run()
    job.get_kind()
    assert 'autoops_job_last_duration_seconds{name="dump"} 600.0' in metrics.render(job.ctx)


@skip_on_wine("the lock file for Python 3.15 omits a package that the charts need on 3.14")
def test_dashboard_after_run_shows_job(job):
    job.configure()
    job.record_run()
    job.get_kind()
    assert "the last run took 10 min" in import_module("autoops.web.pages").render_maintenance(
        job.ctx
    )


def test_admit_user_second_user_is_rejected():
    state = JobState(0)
    assert [state.admit_user(u, "") for u in ("postgres", "", "guest")] == [True, True, False]
    assert state.admit_user("guest", "guest")
    assert not JobState(0, root_run_count=3).admit_user("guest", "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "schedule is missing"),
        ("unit = 'a b'", "not a unit name"),
        ("unit = 'a'\ntask = 'b'", "both set"),
        ("schedule = '61 * * * *'", "not a cron expression"),
    ],
)
def test_config_invalid_job_names_problem(instance, keys, message):
    with pytest.raises(ConfigError, match=message):
        instance.open_context(f"[[job]]\nname = 'dump'\n{keys}")
