import errno
import gzip
import os
import socket
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config.cleanup import CleanupKind
from autoops.context import ProgressListener
from autoops.errors import ConfigError
from autoops.host.trees import DirectoryHandle
from autoops.model import ActionStatus
from autoops.skills.daily_ops.cleanup import run_cleanup
from autoops.tools.cleanup.actions import clean_own_directory
from autoops.tools.cleanup.deletion import find_age_cutoff
from autoops.units import DAY, Size
from tests.support.platforms import IS_ROOT, IS_WINDOWS, requires_linux, skip_on_wine
from tests.support.xattrs import ACL_XATTR_NAME, SINGLE_READER_ACL, get_xattrs, set_xattr

PATH_LIST_KEYS = ("deleted", "compressed", "removed_folders")


def test_default_rule_deletes_old_files_and_empty_old_directories(cleanup):
    for name in ("old", "a/b/old", "mixed/old", "café" if IS_WINDOWS else "caf\udce9\n", "日本語"):
        cleanup.create_file(name)
    cleanup.create_file("mixed/young", age_days=6)
    (cleanup.root / "empty").mkdir()
    (cleanup.root / "new").mkdir()
    cleanup.set_age(cleanup.root / "new", 1)
    [entry] = run_cleanup(cleanup.create_context())
    assert entry.detail == "deleted 5 files (5 B), removed 3 empty directories"
    assert cleanup.list_remaining() == {"mixed", "mixed/young", "new"}


def test_age_is_newest_of_mtime_atime_and_ctime(cleanup):
    old_time, now = cleanup.clock.wall - 30 * DAY, cleanup.clock.wall
    os.utime(cleanup.create_file("read"), (now, old_time))
    os.utime(cleanup.create_file("written"), (old_time, now))
    run_cleanup(cleanup.create_context())
    cleanup.clock.step_wall_clock(-1000 * DAY)
    os.utime(cleanup.create_file("just unpacked"), (0, 0))
    run_cleanup(cleanup.create_context())
    assert cleanup.list_remaining() == {"read", "written", "just unpacked"}


@requires_linux("it makes a FIFO and a socket")
def test_symlinks_and_special_files_are_skipped(cleanup, tmp_path, monkeypatch):
    outside_path = cleanup.create_file(tmp_path / "outside/precious")
    (cleanup.root / "to-file").symlink_to(outside_path)
    (cleanup.root / "to-directory").symlink_to(outside_path.parent)
    os.mkfifo(cleanup.root / "fifo")
    monkeypatch.chdir(cleanup.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    run_cleanup(cleanup.create_context())
    assert cleanup.list_remaining() == {"to-file", "to-directory", "fifo", "socket"}
    assert outside_path.exists()


@pytest.mark.parametrize(
    "mode", ["rb", "ab", "mmap", pytest.param("flock", marks=requires_linux("it uses flock"))]
)
def test_open_file_is_not_deleted(cleanup, mode):
    open_file = cleanup.create_file("held")
    cleanup.spawn_holder(open_file, mode)
    cleanup.set_age(open_file, 30)
    cleanup.create_file("idle")
    [entry] = run_cleanup(cleanup.create_context())
    assert cleanup.list_remaining() == {"held"}
    assert entry.detail.endswith("left 1 file in use")


@requires_linux("it tests file leases")
def test_without_leases_only_provably_unused_files_are_deleted(cleanup, monkeypatch):
    import fcntl

    original_fcntl = fcntl.fcntl

    def fcntl_without_leases(descriptor, command, argument):
        if command == fcntl.F_SETLEASE:
            raise OSError(errno.EINVAL, "Invalid argument")
        return original_fcntl(descriptor, command, argument)

    monkeypatch.setattr(fcntl, "fcntl", fcntl_without_leases)
    cleanup.spawn_holder(cleanup.create_file("held"))
    cleanup.create_file("idle")
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    [entry] = run_cleanup(cleanup.create_context(), "temp")
    assert cleanup.list_remaining() == {"held", "idle"}
    assert entry.result is ActionStatus.FAILED
    assert "left 1 file in use; 1 error" in entry.detail
    assert "idle: Cannot tell whether it is in use" in entry.detail


@requires_linux("it tests systemd's conventions")
def test_locked_working_and_service_private_directories_are_skipped(cleanup):
    cleanup.create_file("locked/old")
    (cleanup.root / "workplace").mkdir()
    (cleanup.root / "systemd-private-1-nginx/tmp").mkdir(parents=True)
    cleanup.create_file(".X0-lock")
    cleanup.spawn_holder(cleanup.root / "locked", "flock")
    cleanup.spawn_holder(cleanup.root / "workplace", "cwd")
    paths_before = cleanup.list_remaining()
    run_cleanup(cleanup.create_context())
    assert cleanup.list_remaining() == paths_before


@requires_linux("Windows cannot rename a directory that is being walked")
def test_directory_replaced_by_symlink_during_cleanup_is_not_followed(cleanup, tmp_path):
    names = [f"f{index}" for index in range(1100)]
    outside_path = tmp_path / "outside"
    for name in names:
        cleanup.create_file(f"a/{name}", data=b"")
        cleanup.create_file(outside_path / name, data=b"")
    cleanup.create_file("a/later/precious")
    cleanup.create_file(outside_path / "later/precious")

    class SymlinkSwapListener(ProgressListener):
        def on_progress(self, task, done=0, total=None):
            (cleanup.root / "a").rename(cleanup.root / "moved")
            (cleanup.root / "a").symlink_to(outside_path)

    run_cleanup(replace(cleanup.create_context(), listener=SymlinkSwapListener()), "temp")
    assert (cleanup.root / "a").is_symlink()
    assert len(os.listdir(outside_path)) == len(names) + 1
    assert (outside_path / "later/precious").exists()


@requires_linux("it builds the tree through descriptors")
def test_tree_of_depth_2000_is_cleaned(cleanup):
    descriptor = os.open(cleanup.root, os.O_RDONLY)
    for _ in range(2000):
        os.mkdir("d", dir_fd=descriptor)
        descriptor, parent = os.open("d", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(parent)
    os.close(os.open("old", os.O_CREAT, dir_fd=descriptor))
    os.close(descriptor)
    run_cleanup(cleanup.create_context())
    assert not os.listdir(cleanup.root)


def test_pattern_exclude_and_larger_than_restrict_rule(cleanup):
    retained_names = ["a.txt", "KEEP.tmp", "deep/cache/b.tmp", "x/y/c.tmp"]
    for name in (*retained_names, "a.tmp", "deep/b.tmp", "emptied/c.tmp"):
        cleanup.create_file(name, data=b"xx")
    cleanup.create_file("small.tmp")
    (cleanup.root / "unrelated").mkdir()
    excludes = ["keep.*", "cache/", f"{cleanup.root}/x/y"]
    run_cleanup(
        cleanup.create_context(
            cleanup.build_rule(pattern="*.tmp", exclude=excludes, larger_than="1B")
        )
    )
    assert cleanup.list_remaining() == {
        *retained_names,
        "small.tmp",
        "unrelated",
        "deep",
        "deep/cache",
        "x",
        "x/y",
    }


def test_max_size_deletes_oldest_expired_files_until_under_limit(cleanup):
    for days in (1, 2, 10, 20, 30):
        cleanup.create_file(f"{days}", days, b"x" * 1000)
    run_cleanup(cleanup.create_context(cleanup.build_rule(max_size="3500B")))
    assert cleanup.list_remaining() == {"1", "2", "10"}
    run_cleanup(cleanup.create_context(cleanup.build_rule(max_size="1B")))
    assert cleanup.list_remaining() == {"1", "2"}


def test_subdirectory_with_own_rule_is_skipped_by_parent_rule(cleanup):
    cleanup.create_file("builds/month-old", 30)
    cleanup.create_file("builds/year-old", 365)
    run_cleanup(
        cleanup.create_context(
            cleanup.build_rule()
            + cleanup.build_rule(path=cleanup.root / "builds", older_than="90d")
        )
    )
    assert cleanup.list_remaining() == {"builds", "builds/month-old"}


def test_compression_preserves_content_mode_owner_and_mtime(cleanup):
    log = cleanup.create_file("app.log", 3, b"line\n" * 1000)
    log.chmod(0o640)
    if IS_ROOT:
        os.chown(log, 12, 34)
    stat_before = log.stat()
    cleanup.create_file("today.log", 0)
    run_cleanup(cleanup.create_context(cleanup.build_rule(compress_after="1d")))
    assert cleanup.list_remaining() == {"app.log.gz", "today.log"}
    stat_after = (cleanup.root / "app.log.gz").stat()
    for field in ("st_mode", "st_uid", "st_gid", "st_mtime_ns"):
        assert getattr(stat_after, field) == getattr(stat_before, field)
    assert gzip.decompress((cleanup.root / "app.log.gz").read_bytes()) == b"line\n" * 1000


@requires_linux("it needs an ACL")
def test_compression_preserves_acl(cleanup):
    set_xattr(cleanup.create_file("app.log", 3), ACL_XATTR_NAME, SINGLE_READER_ACL)
    run_cleanup(cleanup.create_context(cleanup.build_rule(compress_after="1d")))
    assert get_xattrs(cleanup.root / "app.log.gz")[ACL_XATTR_NAME] == SINGLE_READER_ACL


@skip_on_wine("every read renews the access time")
def test_compression_and_scan_do_not_reset_age(cleanup):
    log = cleanup.create_file("app.log", 3)
    ctx = cleanup.create_context(cleanup.build_rule(pattern="*.log", compress_after="1d"))
    run_cleanup(ctx)
    cleanup.clock.step_wall_clock(-1000 * DAY)
    # As if the log had been compressed just now.
    compressed_log = cleanup.set_age(log.with_suffix(".log.gz"), 6)
    foreign_gzip = cleanup.create_file("copied.log.gz", 30, gzip.compress(b"x", mtime=0))
    run_cleanup(ctx)
    assert compressed_log.exists()
    cleanup.clock.step_wall_clock(2 * DAY)
    run_cleanup(ctx)
    assert cleanup.list_remaining() == {foreign_gzip.name}


def test_compression_name_conflict_uses_name_matching_rule(cleanup):
    ctx = cleanup.create_context(cleanup.build_rule(pattern="*.log", compress_after="1d"))
    for content in (b"first", b"second", b"third"):
        cleanup.create_file("app.log", 3, content)
        run_cleanup(ctx)
    copies = {path.name: gzip.decompress(path.read_bytes()) for path in cleanup.root.iterdir()}
    assert copies.pop("app.log.gz") == b"first"
    assert sorted(copies.values()) == [b"second", b"third"]
    cleanup.clock.step_wall_clock(5 * DAY)
    run_cleanup(ctx)
    assert cleanup.list_remaining() == set()


def test_hard_linked_log_is_reported_as_uncompressed(cleanup, tmp_path):
    os.link(cleanup.create_file("app.log", 3), tmp_path / "link")
    [entry] = run_cleanup(cleanup.create_context(cleanup.build_rule(compress_after="1d")))
    assert entry.detail.endswith("left 1 hard-linked file uncompressed")


@requires_linux("it uses flock")
def test_locked_root_is_skipped(cleanup):
    cleanup.create_file("old")
    cleanup.spawn_holder(cleanup.root, "flock")
    [entry] = run_cleanup(cleanup.create_context())
    assert entry.detail == "nothing to delete; skipped 1 locked directory"


def test_failed_copy_verification_retains_original_log(cleanup, monkeypatch):
    cleanup.create_file("app.log", 3, b"line\n" * 1000)
    monkeypatch.setattr(
        DirectoryHandle, "sync", lambda _: os.truncate(*cleanup.root.glob(".*.partial"), 30)
    )
    [entry] = run_cleanup(cleanup.create_context(cleanup.build_rule(compress_after="1d")))
    assert entry.result is ActionStatus.FAILED
    assert cleanup.list_remaining() == {"app.log"}


def test_dry_run_lists_same_paths_as_real_run(cleanup):
    ages = {"a/b/old": 30, "a/young": 0, "c/d/old": 30, "x.log": 3, "e/y.log": 2}
    for name, days in ages.items():
        cleanup.create_file(name, days)
    os.link(cleanup.root / "c/d/old", cleanup.root / "c/twin")
    cleanup.spawn_holder(cleanup.create_file("held/old"))
    rules = cleanup.build_rule() + cleanup.build_rule(
        pattern="*.log", older_than="60h", compress_after="1d"
    )
    paths_before = cleanup.list_remaining()
    [dry_run_entry] = run_cleanup(cleanup.create_context(rules, write=False))
    assert cleanup.list_remaining() == paths_before
    [real_run_entry] = run_cleanup(cleanup.create_context(rules))
    assert all(real_run_entry.data[key] for key in PATH_LIST_KEYS)
    assert [sorted(dry_run_entry.data[key]) for key in PATH_LIST_KEYS] == [
        sorted(real_run_entry.data[key]) for key in PATH_LIST_KEYS
    ]


def test_watch_mode_deletes_nothing(cleanup):
    cleanup.create_file("old")
    [entry] = run_cleanup(
        cleanup.create_context('mode = "watch"\n' + cleanup.build_rule(), interactive=False)
    )
    assert entry.result is ActionStatus.WITHHELD
    assert cleanup.list_remaining() == {"old"}


def test_own_logs_and_reports_are_pruned_without_rule_in_watch_mode(cleanup, monkeypatch):
    home, ctx = cleanup.instance.home, cleanup.create_context('mode = "watch"', interactive=False)
    monkeypatch.setattr(clean_own_directory, "MAX_DIRECTORY_BYTES", Size(2500))
    ages = {
        "ops-2020-01-01.log": 91,
        "ops-2020-03-01.log": 9,
        "ops-2020-03-02.log": 8,
        "notes": 999,
    }
    logs = [
        cleanup.create_file(home.logs_dir / name, days, b"x" * 2000) for name, days in ages.items()
    ]
    ages = {"daily-2019-01-01.md": 401, "weekly-2020-W02.md": 30, "redteam-scorecard.md": 999}
    reports = [cleanup.create_file(home.reports_dir / name, days) for name, days in ages.items()]
    assert run_cleanup(ctx, "temp") == []
    run_cleanup(ctx, "logs")
    assert [path.exists() for path in logs] == [False, False, True, True]
    assert [path.exists() for path in reports] == [False, True, True]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"path": "/var/tmp/catalog"}, CleanupKind.TEMP),
        ({"path": "/var/log/app"}, CleanupKind.LOGS),
        ({"path": "/srv/app", "pattern": "*.log.*"}, CleanupKind.LOGS),
        ({"path": "/srv/app", "compress_after": "1d"}, CleanupKind.LOGS),
        ({"path": "/var/log/app", "kind": "Temp"}, CleanupKind.TEMP),
    ],
)
def test_rule_kind_is_inferred_or_explicit(cleanup, keys, kind):
    ctx = cleanup.create_context(cleanup.build_rule(**keys), write=False)
    assert ctx.config.cleanups[0].effective_kind is kind


@pytest.mark.parametrize(
    ("keys", "expected_advice"),
    [
        ({"path": "/var/log/*.log"}, "add pattern"),
        ({"pattern": "sub/*.log"}, "must be a file name"),
        ({"pattern": []}, "matches nothing"),
        ({"compress_after": "7d"}, "shorter than older_than"),
    ],
)
def test_invalid_rule_raises_config_error_with_advice(cleanup, keys, expected_advice):
    with pytest.raises(ConfigError, match=expected_advice):
        cleanup.create_context(cleanup.build_rule(**keys))


@given(st.lists(st.integers(0, 50), max_size=30), st.integers(-5, 900), st.randoms())
def test_find_age_cutoff_selects_minimal_set_of_oldest_files(weights, required_weight, random):
    files = [((index, 0, 0), weight) for index, weight in enumerate(weights)]
    age_cutoff = find_age_cutoff(random.sample(files, len(files)), required_weight)
    selected_weights = [weight for age, weight in files if age <= age_cutoff]
    assert sum(selected_weights) >= required_weight or selected_weights == weights
    assert not selected_weights or sum(selected_weights[:-1]) < required_weight


@requires_linux("it puts a control character in a name")
def test_cleanup_command_lists_files_in_text_and_json(instance, cleanup):
    control_character_path = cleanup.root / "a\x1b[2J"
    control_character_path.write_text("x")
    instance.write_config(cleanup.build_rule(older_than="0"))
    assert f"delete {cleanup.root}/a\\x1b[2J\n" in instance.run_cli("cleanup", "--dry-run").stdout
    result = instance.run_json("cleanup")
    assert result["status"] == "OK"
    assert result["actions"][0]["data"]["deleted"] == [str(control_character_path)]
    assert not control_character_path.exists()


def test_cleanup_command_fails_when_rule_is_refused(instance, cleanup):
    directory = os.environ["WINDIR"] if IS_WINDOWS else "/usr"
    instance.write_config(cleanup.build_rule(path=directory))
    assert (
        f"{directory} is a system directory"
        in instance.run_cli("cleanup", "--dry-run", exit_code=1).stdout
    )
