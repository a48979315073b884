import os
import threading

import pytest

from autoops.errors import ConfigError
from autoops.host import mounts, processes
from autoops.model import Status
from autoops.tools.disks import usage
from autoops.tools.disks.directory_sizes import measure_tree
from autoops.tools.health import disk_consumers
from autoops.tools.health.check import HealthCheck
from autoops.tools.health.volumes import FilesystemUsageSampler
from tests.support.checks import (
    DISABLED_THRESHOLDS_TOML,
    get_finding,
    is_healthy,
    spawn_script,
    subscribe_check,
    wait_for_finding,
)
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

OPEN_FILE_SCRIPT = (
    "file = open(sys.argv[1], 'wb'); file.write(os.urandom(int(sys.argv[2]))); file.flush()"
)


@pytest.fixture
def disk_directory(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


@pytest.fixture
def ctx(instance, disk_directory):
    limits = "size = '1MB'\nfiles = 50\nwarning = 80\ncritical = 90"
    return instance.open_context(
        f"{DISABLED_THRESHOLDS_TOML}[[disk]]\npath = '{disk_directory}'\n{limits}"
    )


def write_random_file(path, size_bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(size_bytes))


def test_full_disk_names_largest_directory_and_clears_when_freed(ctx, disk_directory):
    write_random_file(disk_directory / "app" / "cache" / "big", 900_000)
    write_random_file(disk_directory / "app" / "small", 20_000)
    check = subscribe_check(HealthCheck(ctx))
    finding = wait_for_finding(check, disk_directory)
    assert (finding.kind, finding.severity) == ("disk_full", Status.CRITICAL)
    assert f"{disk_directory / 'app' / 'cache'} holds 9" in finding.summary
    assert [row["path"] for row in finding.evidence["folders"]] == [
        str(disk_directory / "app" / "cache")
    ]
    (disk_directory / "app" / "cache" / "big").unlink()
    check.invalidate_cache(str(disk_directory))
    assert not get_finding(check.run_check(), disk_directory)
    wait_until(lambda: is_healthy(check.run_check(), disk_directory))


def test_inode_exhaustion_names_directory(ctx, disk_directory):
    for index in range(48):
        write_random_file(disk_directory / "spool" / str(index), 0)
    finding = wait_for_finding(subscribe_check(HealthCheck(ctx)), disk_directory)
    assert finding.kind == "inodes_full"
    assert f"{disk_directory / 'spool'} holds 48 files" in finding.summary


@requires_linux("it deletes a file that is open")
def test_deleted_open_file_is_counted_and_process_named(instance, ctx, disk_directory):
    write_random_file(disk_directory / "innocent" / "data", 50_000)
    process, _ = spawn_script(
        instance, OPEN_FILE_SCRIPT + "; os.unlink(sys.argv[1])", disk_directory / "gone", 900_000
    )
    finding = wait_for_finding(subscribe_check(HealthCheck(ctx)), disk_directory)
    assert f"(pid {process.pid}) holds" in finding.summary
    assert "innocent" not in finding.summary
    [row] = finding.evidence["deleted_open"]
    assert (row["path"], row["pid"]) == (str(disk_directory / "gone"), process.pid)
    process.kill()
    process.wait()
    assert usage.measure_usage(ctx, disk_directory).percent < 10


def test_large_open_file_names_writer_process(instance, ctx, disk_directory):
    writer, _ = spawn_script(instance, OPEN_FILE_SCRIPT, disk_directory / "app.log", 950_000)
    finding = wait_for_finding(subscribe_check(HealthCheck(ctx)), disk_directory)
    assert f"(pid {writer.pid}) is writing {disk_directory / 'app.log'}" in finding.summary
    assert [row["pid"] for row in finding.evidence["open_files"]] == [writer.pid]


@requires_linux("it deletes a file that is open")
def test_small_open_files_are_excluded_from_cause(instance, ctx, disk_directory):
    write_random_file(disk_directory / "archive" / "big", 950_000)
    spawn_script(instance, OPEN_FILE_SCRIPT, disk_directory / "app.log", 4000)
    spawn_script(
        instance, OPEN_FILE_SCRIPT + "; os.unlink(sys.argv[1])", disk_directory / "gone", 4000
    )
    finding = wait_for_finding(subscribe_check(HealthCheck(ctx)), disk_directory)
    assert "pid" not in finding.summary
    assert finding.evidence["deleted_open"] == finding.evidence["open_files"] == []


def test_unchanged_directory_skips_process_scan(ctx, disk_directory, monkeypatch):
    scans = []
    monkeypatch.setattr(processes, "list_open_files", lambda *_, **__: scans.append(1) or [])
    os.utime(disk_directory, (1e9, 1e9))
    reader = usage.DirectoryUsageReader(ctx.config.disks[0])
    assert reader.read() == reader.read()
    assert len(scans) == 1


def test_slow_cause_search_is_non_blocking_and_runs_once(ctx, disk_directory, monkeypatch):
    release_event, searches = threading.Event(), []
    original_search = disk_consumers.find_space_consumers

    def search_slowly(*arguments, **options):
        searches.append(release_event.wait(60))
        return original_search(*arguments, **options)

    monkeypatch.setattr(disk_consumers, "find_space_consumers", search_slowly)
    monkeypatch.setattr(ctx.clock, "now", lambda now=ctx.now(): now)  # noqa: B008
    write_random_file(disk_directory / "big", 950_000)
    check = subscribe_check(HealthCheck(ctx))
    wait_until(lambda: repr(str(disk_directory)) in str(check.run_check().details["disks"]))
    assert "memory_percent" in check.run_check().samples
    release_event.set()
    wait_until(lambda: "folders" in wait_for_finding(check, disk_directory).evidence)
    check.invalidate_cache(str(disk_directory))  # as after a repair that was refused
    wait_for_finding(check, disk_directory)
    assert searches == [True]


def test_cause_is_recomputed_after_partial_cleanup(ctx, disk_directory):
    write_random_file(disk_directory / "first" / "big", 2_000_000)
    write_random_file(disk_directory / "second" / "big", 850_000)
    check = subscribe_check(HealthCheck(ctx))
    assert f"{disk_directory / 'first'} holds" in wait_for_finding(check, disk_directory).summary
    (disk_directory / "first" / "big").unlink()
    check.invalidate_cache(str(disk_directory))
    assert f"{disk_directory / 'second'} holds" in wait_for_finding(check, disk_directory).summary


def test_hung_usage_probe_times_out_and_is_not_duplicated():
    release_event, calls = threading.Event(), []
    probe = FilesystemUsageSampler(
        lambda: calls.append(release_event.wait(60)) or mounts.FilesystemUsage(1, 1), 0.01, 60
    )
    for _ in range(3):
        probe.start()
        with pytest.raises(TimeoutError, match="unresponsive"):
            probe.read(blocking=True)
    release_event.set()
    wait_until(lambda: calls)
    assert probe.read(blocking=False).percent == 50
    assert len(calls) == 1


def test_disk_entry_inside_filesystem_sets_byte_and_inode_levels(instance, disk_directory):
    config = instance.open_context(f"[[disk]]\npath = '{disk_directory}'\nwarning = 95").config
    levels = usage.get_levels(config, mounts.get_mount_point(disk_directory))
    assert [(level.warning, level.critical) for level in levels] == [(95, 95), (95, 95)]


def test_ignored_unmounted_disk_does_not_ignore_parent_filesystem(instance, disk_directory):
    def list_monitored_paths():
        ctx = instance.open_context(
            f"{DISABLED_THRESHOLDS_TOML}[[disk]]\npath = '{disk_directory}'\nignore = true"
        )
        return [
            row["path"] for row in subscribe_check(HealthCheck(ctx)).run_check().details["disks"]
        ]

    original_paths = list_monitored_paths()
    write_random_file(disk_directory / "file", 1)
    assert len(list_monitored_paths()) == len(original_paths) - 1


@pytest.mark.parametrize("limit", ["critical = 99", "size = '1GB'"])
def test_missing_configured_disk_is_unknown(instance, disk_directory, limit):
    ctx = instance.open_context(
        f"{DISABLED_THRESHOLDS_TOML}[[disk]]\npath = '{disk_directory / 'absent'}'\n{limit}"
    )
    assert (
        wait_for_finding(subscribe_check(HealthCheck(ctx)), disk_directory / "absent").severity
        is Status.UNKNOWN
    )


@requires_linux("it counts blocks")
def test_measure_tree_counts_hard_links_once_and_skips_symlinks(disk_directory, tmp_path):
    write_random_file(tmp_path / "outside" / "big", 500_000)
    write_random_file(non_utf8_path := disk_directory / os.fsdecode(b"caf\xe9") / "data", 100_000)
    (disk_directory / "twin").hardlink_to(non_utf8_path)
    (disk_directory / "link").symlink_to(tmp_path / "outside")
    with (disk_directory / "sparse").open("wb") as sparse:
        sparse.truncate(10**9)
    tree = measure_tree(disk_directory, timeout_s=60)
    assert 100_000 <= tree.total.bytes < 120_000
    assert (tree.total.files, tree.incomplete_reason) == (4, "")


def test_measure_tree_timeout_reports_incomplete(disk_directory):
    write_random_file(disk_directory / "file", 1)
    assert "took more than" in measure_tree(disk_directory, timeout_s=0).incomplete_reason


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("[[disk]]\npath = '/'\nwarning = 20\ncritical = 10", "percentages in use"),
        ("[thresholds]\ndisk = { warning = 20, critical = 10 }", "percentages in use"),
        ("[[disk]]\npath = '/'\nfiles = 0", "at least 1"),
    ],
)
def test_invalid_disk_limits_raise_config_error(instance, toml, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        instance.open_context(toml)
