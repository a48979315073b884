import os
import platform
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config.backups import BackupConfig
from autoops.model import RULES_CALLER, ActionStatus, Instant
from autoops.skills.daily_ops.backups import run_backups
from autoops.tools.backups import job_state, operations
from autoops.tools.backups.job_state import JobState, RetainedVersion
from autoops.tools.backups.profiles import SourceTotals
from autoops.tools.backups.retention import select_excess_versions
from autoops.units import DAY, Timestamp
from tests.tools.backups.trees import corrupt_one_byte


def build_job(**keys):
    return BackupConfig("site", (Path("source"),), destination=Path("destination"), **keys)


def test_prune_retains_newest_versions_and_ignores_other_jobs(job):
    job.configure(name="site-2")
    job.instance.run_cli("backup", "site-2")
    (job.destination / "site-by-hand.tar.zst").touch()
    foreign_archives = set(job.list_archives())
    job.configure(keep=2)
    created_archives = [job.get_archive_path(job.modify_and_run()) for _ in range(4)]
    assert set(job.list_archives()) == {*foreign_archives, *created_archives[2:]}
    assert len(list(job.destination.glob("site-20*"))) == 6


def test_prune_ignores_versions_of_other_hosts(job, monkeypatch):
    job.configure(keep=1)
    same_host_archive = job.get_archive_path(job.run_routine())
    job.instance.delete_state()
    original_archive = job.get_archive_path(job.modify_and_run())
    monkeypatch.setattr(platform, "node", lambda: "a-clone")
    job.modify_and_run()
    newest_archive = job.get_archive_path(job.modify_and_run())
    assert set(job.list_archives()) == {same_host_archive, original_archive, newest_archive}


def test_prune_includes_version_unrecorded_by_killed_run(job):
    job.configure(keep=1)
    job.run_routine()
    ctx = job.create_context()
    state = job_state.load(ctx, ctx.config.backups[0])
    state.versions, state.current_id = [], ""
    job_state.save(ctx, ctx.config.backups[0], state)
    assert [job.get_archive_path(job.run_routine())] == job.list_archives()


def test_partial_versions_are_bounded_and_evict_no_complete_version(job, tmp_path):
    job.configure(keep=2)
    complete_archives = [job.get_archive_path(job.modify_and_run()) for _ in range(2)]
    job.configure(keep=2, sources=[job.source, tmp_path / "gone"])
    partial_archives = [job.get_archive_path(job.modify_and_run()) for _ in range(4)]
    assert set(job.list_archives()) == {*complete_archives, *partial_archives[2:]}


def test_prune_runs_when_backup_fails(job, monkeypatch):
    archives = [job.get_archive_path(job.modify_and_run()) for _ in range(3)]
    job.configure(keep=1)
    disk_usage = shutil.disk_usage(job.destination)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage._replace(free=100))
    assert job.modify_and_run()["backup"].result is ActionStatus.FAILED
    assert job.list_archives() == archives[2:]


def test_prune_runs_before_backup_to_free_space(job, mount_tmpfs):
    mount_tmpfs(job.destination, "3500k")

    def back_up_new_content():
        (job.source / "data").write_bytes(os.urandom(1_000_000))
        return job.create_backup().data["outcome"]

    assert [back_up_new_content() for _ in range(4)] == ["complete"] * 3 + ["failed"]
    job.configure(keep=2)
    assert back_up_new_content() == "complete"


@pytest.mark.parametrize("corrupt_file", [os.unlink, corrupt_one_byte])
def test_corrupt_or_deleted_version_does_not_count_towards_keep(job, corrupt_file):
    first_archive, second_archive = (job.get_archive_path(job.modify_and_run()) for _ in range(2))
    job.configure(keep=1)
    corrupt_file(second_archive)
    shutil.rmtree(job.source)
    job.run_routine()
    assert first_archive.exists()


def test_failed_restore_test_marks_version_suspect_and_retention_is_bounded(job, monkeypatch):
    job.configure(keep=1)
    verified_version = job.run_routine()["backup"].data["version"]
    monkeypatch.setattr(operations, "_measure_directory", lambda _: SourceTotals())
    for _ in range(3):
        (job.source / "a").write_text(os.urandom(8).hex())
        run_backups(job.create_context(), "site", force_restore_test=True)
    assert job.list_states() == ["complete", "doubted"]
    assert job.restore_into_empty_directory().data["version"] == verified_version


def test_large_shrink_retains_last_good_version_until_accepted(job, tmp_path):
    (tmp_path / "mounted").mkdir()
    (tmp_path / "mounted" / "data").write_text("precious")
    job.configure(keep=1, sources=[job.source, tmp_path / "mounted"])
    good_archive = job.get_archive_path(job.run_routine())
    (tmp_path / "mounted" / "data").unlink()
    suspect_archives = [job.get_archive_path(job.modify_and_run()) for _ in range(3)]
    finding = job.get_finding()
    assert finding.kind == "backup_shrank"
    assert job.list_archives() == [good_archive, suspect_archives[-1]]
    assert "autoops backup site --accept-size" in finding.advice
    job.instance.run_cli("backup", "site", "--accept-size")
    assert (job.get_finding(), job.list_states()) == (None, ["complete"])


def test_future_dated_versions_are_flagged_and_not_default(job, clock):
    job.configure(keep=1)
    clock.step_wall_clock(400 * DAY)
    future_archive = job.get_archive_path(job.run_routine(clock))
    clock.step_wall_clock(-400 * DAY)
    job.modify_and_run(clock)
    entries = job.modify_and_run(clock)
    assert "dated in the future" in entries["backup"].detail
    assert set(job.list_archives()) == {future_archive, job.get_archive_path(entries)}
    listed_versions = job.instance.run_json("restore", "site")
    assert [(v["latest"], v["future"]) for v in listed_versions] == [(True, False), (False, True)]


def test_watch_mode_backs_up_but_does_not_prune(job):
    job.configure('mode = "watch"', keep=1)
    job.run_routine()
    entries = job.modify_and_run(caller=RULES_CALLER)
    assert [entry.result for entry in entries.values()] == [
        ActionStatus.DONE,
        ActionStatus.WITHHELD,
    ]
    assert len(job.list_archives()) == 2


@given(
    st.lists(
        st.tuples(st.integers(0, 2000), st.booleans(), st.booleans(), st.booleans()), min_size=1
    ),
    st.integers(1, 4),
)
def test_newest_complete_versions_are_retained_for_any_history(history, keep):
    now = Timestamp(1000)
    versions = [
        RetainedVersion(
            str(index),
            Timestamp(created_at),
            is_complete,
            corruption="corrupt" * is_corrupt,
            suspicion="empty" * is_suspect,
        )
        for index, (created_at, is_complete, is_corrupt, is_suspect) in enumerate(history)
    ]
    state = JobState("", "", "", Instant(now, "", 0), versions=versions, current_id=versions[-1].id)
    excess_versions = select_excess_versions(state, build_job(keep=keep), now)
    complete_versions = [version for version in versions if version.state == "complete"]
    retained_complete_count = sum(version not in excess_versions for version in complete_versions)
    assert retained_complete_count >= min(keep, len(complete_versions))
    assert state.current_version not in excess_versions
    retained_versions = [version for version in versions if version not in excess_versions]
    assert sum(not version.is_future(now) for version in retained_versions) <= 2 * keep + 1
    assert any(version.state.is_usable for version in retained_versions) == any(
        version.state.is_usable for version in versions
    )


@pytest.mark.parametrize(
    ("totals_after", "day_count", "is_retained"),
    [
        (SourceTotals(70, 10**7), 29, True),
        (SourceTotals(100, 8 * 10**6), 29, True),
        (SourceTotals(70, 10**7), 31, False),
        (SourceTotals(95, 95 * 10**5), 29, False),
    ],
)
def test_version_before_large_loss_is_retained_for_30_days(totals_after, day_count, is_retained):
    versions = [RetainedVersion("before", Timestamp(0), True, totals=SourceTotals(100, 10**7))]
    for day in range(1, day_count + 1):
        now = Timestamp(day * DAY)
        versions.append(RetainedVersion(str(day), now, True, totals=totals_after))
        state = JobState("", "", "", Instant(now, "", 0), versions=versions, current_id=str(day))
        excess_versions = select_excess_versions(state, build_job(keep=2), now)
        versions = [version for version in versions if version not in excess_versions]
    assert [version.id for version in versions[:-2]] == ["before"] * is_retained


def test_version_before_loss_of_one_third_is_retained_beyond_keep(job):
    job.configure(keep=1)
    paths = [job.source / f"document{index}.txt" for index in range(30)]
    for path in paths:
        path.write_text("content")
    archive_before_loss = job.get_archive_path(job.run_routine())
    for path in paths[:10]:
        path.unlink()
    job.modify_and_run()
    newest_archive = job.get_archive_path(job.modify_and_run())
    assert set(job.list_archives()) == {archive_before_loss, newest_archive}


def list_calendar_ids(versions, job):
    """Select versions as restic does: newest first, one for each change of period."""
    selected_ids = set()
    for count, get_period in (
        (job.keep_daily, lambda time: time.date()),
        (job.keep_weekly, lambda time: time.isocalendar()[:2]),
        (job.keep_monthly, lambda time: (time.year, time.month)),
    ):
        periods = set()
        for version in reversed(versions):
            period = get_period(version.created_at.to_local_datetime())
            if period not in periods and len(periods) < count:
                periods.add(period)
                selected_ids.add(version.id)
    return selected_ids


@pytest.mark.parametrize("seed", range(4))
def test_calendar_retention_over_years_matches_unpruned_history(seed):
    rng = random.Random(seed)
    job = build_job(
        keep=rng.randint(1, 3),
        keep_daily=rng.randint(0, 7),
        keep_weekly=rng.randint(1, 5),
        keep_monthly=rng.randint(1, 14),
    )
    now, good_versions = Timestamp(1_600_000_000), []
    state = JobState("", "", "", Instant(now, "", 0))
    for index in range(300):
        now = Timestamp(now + rng.choice([0.05, 0.5, 1, 1, 3, 20]) * DAY)
        kind = rng.choice(["good"] * 5 + ["partial", "suspect", "corrupt", "future"])
        version = RetainedVersion(
            str(index),
            Timestamp(now + 9000 * DAY * (kind == "future")),
            complete=kind != "partial",
            suspicion="empty" * (kind == "suspect"),
            corruption="corrupt" * (kind == "corrupt"),
        )
        good_versions += [version] * (kind == "good")
        state.versions.append(version)
        state.current_id = version.id
        excess_versions = select_excess_versions(state, job, now)
        state.versions = [v for v in state.versions if v not in excess_versions]
        if index % 20 == 19:
            retained_ids = {v.id for v in state.versions if v in good_versions}
            calendar_ids = list_calendar_ids(good_versions, job)
            assert calendar_ids <= retained_ids
            assert retained_ids <= calendar_ids | {v.id for v in good_versions[-job.keep :]}
            assert len(state.versions) <= 2 * (job.keep + sum(job.retention_counts.values()))


@pytest.mark.parametrize(
    "any_job", ["archive", pytest.param("restic", marks=pytest.mark.long)], indirect=True
)
def test_calendar_retention_prunes_destination_as_dry_run_predicts(any_job, clock):
    any_job.configure(keep=1, keep_daily=2)
    version_ids = []
    for _ in range(2):
        (any_job.source / "a").write_text(os.urandom(8).hex())
        entries = run_backups(any_job.create_context(clock), "site", interactive=True)
        version_ids.append(entries[0].data["version"])
        clock.sleep(DAY)
    (any_job.source / "a").write_text("changed")
    preview = any_job.run_routine(clock, write=False)["prune-backups"]
    assert version_ids[0] in preview.detail
    deleted_ids = any_job.run_routine(clock)["prune-backups"].data["deleted"]
    assert preview.data["deleted"] == deleted_ids == version_ids[:1]


def test_version_before_erosion_with_plateaus_is_retained_for_30_days(job, clock):
    job.configure(keep=2)
    paths = [job.source / f"document{index}.txt" for index in range(100)]
    for path in paths:
        path.write_text("content")
    job.run_routine(clock)
    for day in range(8):
        clock.sleep(DAY)
        if day % 2:
            paths.pop().unlink()
        job.modify_and_run(clock)
    assert max(entry.version.file_count for entry in job.list_versions()) == 102
    clock.sleep(31 * DAY)
    job.modify_and_run(clock)
    assert len(job.list_archives()) == 2


@pytest.mark.parametrize(
    ("name", "new_name", "is_suspect"),
    [("invoices", None, True), ("invoices", "bills", False), ("cache", None, False)],
)
def test_lost_top_level_directory_is_suspect_unless_routine(job, name, new_name, is_suspect):
    for directory_name, file_count in ((name, 8), ("photos", 30)):
        (job.source / directory_name).mkdir()
        for index in range(file_count):
            (job.source / directory_name / f"{directory_name}{index}.txt").write_text("content")
    job.create_backup()
    (job.source / name).rename(job.source / new_name if new_name else job.source.parent / name)
    for _ in range(2):
        assert (name in job.create_backup().data["doubt"]) == is_suspect


@pytest.mark.parametrize("seed", range(3))
def test_retention_with_changing_sizes_is_bounded_and_retains_last_versions(seed):
    rng = random.Random(seed)
    job = build_job(keep=seed + 1, keep_daily=3, keep_monthly=2)
    now, size_bytes, complete_ids = Timestamp(1_600_000_000), 10**9, []
    state = JobState("", "", "", Instant(now, "", 0))
    for index in range(300):
        now = Timestamp(now + rng.choice([0.05, 1, 3]) * DAY)
        size_bytes = int(size_bytes * rng.choice([0.7, 0.99, 0.99, 1, 1.4]))
        version = RetainedVersion(
            str(index),
            now,
            complete=rng.random() < 0.8,
            suspicion="shrank" * (rng.random() < 0.2),
            accepted=rng.random() < 0.05,
            totals=SourceTotals(100, size_bytes),
        )
        if earlier_versions := [v for v in state.versions if v.state == "complete"]:
            version.record_decline(earlier_versions[-1])
        complete_ids += [version.id] * (version.state == "complete")
        state.versions.append(version)
        state.current_id = version.id
        excess_versions = select_excess_versions(state, job, now)
        state.versions = [v for v in state.versions if v not in excess_versions]
        assert set(complete_ids[-job.keep :]) <= {v.id for v in state.versions}
        assert len(state.versions) <= 2 * job.keep + 4 + job.keep_daily + job.keep_monthly
