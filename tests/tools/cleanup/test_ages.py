"""Which timestamps determine a file's age. A ctime cannot be set, so the tests set the clock."""

import os
import shutil
import subprocess
import time

import pytest

from autoops.host import file_metadata
from autoops.skills.daily_ops.cleanup import run_cleanup
from autoops.units import DAY
from tests.support.platforms import requires_linux

pytestmark = requires_linux("Wine reports neither birth time nor ctime")


def get_time_between_events():
    """Return a time that separates earlier and later file timestamps, which are coarse."""
    time.sleep(0.02)
    timestamp = time.time()
    time.sleep(0.02)
    return timestamp


def create_old_file(path):
    path.write_text("line\n")
    os.utime(path, (time.time() - 30 * DAY,) * 2)
    return path


def run_cleanup_at(cleanup, now, **keys):
    cleanup.clock.step_wall_clock(now - cleanup.clock.wall)
    return run_cleanup(cleanup.create_context(cleanup.build_rule(**keys)))[0]


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize(
    "options", ["create\ncompress", "copytruncate", "create\ncompress\ndelaycompress", "nocreate"]
)
def test_logrotate_does_not_reset_age(cleanup, tmp_path, options):
    log, config_path = cleanup.root / "app.log", tmp_path / "logrotate.conf"
    config_path.write_text(f"{log} {{\nrotate 9\n{options}\n}}\n")
    config_path.chmod(0o644)
    cleanup.root.chmod(0o755)

    def rotate_log():
        log.write_text("line\n")
        subprocess.run(["logrotate", "-f", "-s", tmp_path / "status", config_path], check=True)
        log.touch()  # as the application does when it reopens its log

    for _ in range(3):
        rotate_log()
    cutoff = get_time_between_events()
    rotate_log()
    entry = run_cleanup_at(cleanup, cutoff + 7 * DAY)
    indexes = {os.path.basename(path).split(".")[2] for path in entry.data["deleted"]}
    assert indexes == ({"3", "4"} if "delaycompress" in options else {"2", "3", "4"})


@pytest.mark.parametrize(
    "name", ["app.log.3.gz", "app.3.log", "app.log-20270101", "app-2027-01-01.log.gz", "syslog.2"]
)
def test_reading_and_renaming_rotated_log_do_not_reset_age(cleanup, name):
    log = create_old_file(cleanup.root / "previous")
    cutoff = get_time_between_events()
    os.utime(log.rename(cleanup.root / name), (time.time(), cutoff - DAY))
    current_log = cleanup.root / ("syslog" if name.startswith("syslog") else "app.log")
    current_log.touch()
    run_cleanup_at(cleanup, cutoff + 7 * DAY)
    assert cleanup.list_remaining() == {current_log.name}


@pytest.mark.parametrize("has_previous_run", [False, True])
def test_moved_in_logs_are_aged_from_arrival(cleanup, tmp_path, has_previous_run):
    if has_previous_run:
        run_cleanup_at(cleanup, get_time_between_events() - 1)
    names = {"app.log.1", "app.log.2.gz"}
    outside_logs = [create_old_file(tmp_path / name) for name in names]
    for path in outside_logs:
        os.utime(path)
    create_old_file(cleanup.root / "app.log")
    cutoff = get_time_between_events()
    for path in outside_logs:
        path.rename(cleanup.root / path.name)
    (cleanup.root / "other.log").touch()
    run_cleanup_at(cleanup, cutoff + 7 * DAY)
    assert cleanup.list_remaining() == {*names, "other.log"}
    cutoff = get_time_between_events()
    (cleanup.root / "app.log.1").rename(cleanup.root / "app.log.3")
    run_cleanup_at(cleanup, cutoff + 7 * DAY)
    assert cleanup.list_remaining() == set()


def test_files_retained_only_by_ctime_or_atime_are_counted(cleanup, tmp_path):
    moved_file = create_old_file(tmp_path / "report.pdf")
    library = create_old_file(cleanup.root / "libz.so.1")
    cutoff = get_time_between_events()
    moved_file.rename(cleanup.root / moved_file.name)
    os.utime(library, (time.time(), cutoff - DAY))
    create_old_file(cleanup.root / "unpacked.log.3.gz")
    (cleanup.root / "written").touch()
    entry = run_cleanup_at(cleanup, cutoff + 7 * DAY, kind="temp")
    assert entry.data["retained_by_ctime_or_atime"] == 3
    assert entry.detail == (
        "nothing to delete; kept 3 files with an old mtime but recent ctime or atime"
    )


@pytest.mark.parametrize("has_birth_time", [True, False])
def test_moved_in_rotated_log_is_not_expired(cleanup, tmp_path, monkeypatch, has_birth_time):
    if not has_birth_time:
        monkeypatch.setattr(file_metadata, "get_birth_time_ns", lambda _: None)
    outside_log = create_old_file(tmp_path / "other.log.1")
    rotated_log, idle_log = (
        create_old_file(cleanup.root / name) for name in ("app.log.1", "app.log")
    )
    cutoff = get_time_between_events()
    assert not run_cleanup_at(cleanup, cutoff, older_than="40d").data["deleted"]
    rotated_log.rename(cleanup.root / "app.log.2")
    idle_log.rename(rotated_log)
    outside_log.rename(cleanup.root / outside_log.name)
    run_cleanup_at(cleanup, cutoff + 7 * DAY)
    assert cleanup.list_remaining() == {"other.log.1"}
    cutoff = get_time_between_events()
    (cleanup.root / "other.log.1").rename(cleanup.root / "other.log.2")
    run_cleanup_at(cleanup, cutoff + 7 * DAY)
    assert cleanup.list_remaining() == set()


def test_compressed_copy_expires_despite_read_and_rename(cleanup):
    create_old_file(cleanup.root / "app.log.1")
    run_cleanup_at(cleanup, time.time() + 2 * DAY, compress_after="1d")
    run_cleanup_at(cleanup, time.time() + 3 * DAY, compress_after="1d")
    cutoff = get_time_between_events()
    compressed_copy = (cleanup.root / "app.log.1.gz").rename(cleanup.root / "app.log.2.gz")
    os.utime(compressed_copy, ns=(time.time_ns(), compressed_copy.stat().st_mtime_ns))
    run_cleanup_at(cleanup, cutoff + 7 * DAY, compress_after="1d")
    assert cleanup.list_remaining() == set()
