import os

import pytest

from autoops import guard
from autoops.base.playbook import NoAction, Plan
from autoops.model import ActionStatus, Finding, Status
from autoops.tools.cleanup.actions.free_disk_space import FreeDiskSpace
from autoops.tools.cleanup.actions.trim_log import TrimLog
from autoops.tools.registry import get_plans
from tests.support.platforms import requires_linux

FILE_BYTES = 65536


def build_disk_config(cleanup, limit=f'size = "{20 * FILE_BYTES}B"', path=None):
    return f"[[disk]]\npath = '{path or cleanup.root}'\n{limit}\n"


def create_aged_files(cleanup, ages_days, prefix=""):
    return [
        cleanup.create_file(f"{prefix}{days}", days, os.urandom(FILE_BYTES)) for days in ages_days
    ]


def run_free_disk_space(cleanup, toml, path=None, **options):
    return guard.execute_action(
        cleanup.create_context(toml, **options), FreeDiskSpace(path or cleanup.root), "test"
    )


def build_disk_finding(cleanup, kind="disk_full", **evidence):
    return Finding("health", str(cleanup.root), kind, Status.CRITICAL, "full", evidence)


def test_free_space_deletes_oldest_across_rules_until_below_threshold(cleanup):
    create_aged_files(cleanup, range(10, 30, 2), "a/")
    create_aged_files(cleanup, range(11, 31, 2), "b/")
    toml = (
        build_disk_config(cleanup)
        + cleanup.build_rule(path=cleanup.root / "a")
        + cleanup.build_rule(path=cleanup.root / "b")
    )
    dry_run_entry = run_free_disk_space(cleanup, toml, write=False)
    entry = run_free_disk_space(cleanup, toml)
    assert entry.result is ActionStatus.DONE
    assert sorted(map(os.path.basename, entry.data["deleted"])) == ["25", "26", "27", "28", "29"]
    assert dry_run_entry.data["deleted"] == entry.data["deleted"]
    assert entry.data["freed_bytes"] == 5 * FILE_BYTES
    assert entry.detail.endswith("from 100% to 75%")
    assert entry.targets == (f"path:{cleanup.root / 'a'}", f"path:{cleanup.root / 'b'}")
    assert run_free_disk_space(cleanup, toml).result is ActionStatus.UNNEEDED


def test_free_space_never_deletes_unexpired_files(cleanup):
    recent_files = create_aged_files(cleanup, [number / 10 for number in range(19)])
    create_aged_files(cleanup, [30])
    entry = run_free_disk_space(cleanup, build_disk_config(cleanup) + cleanup.build_rule())
    assert entry.result is ActionStatus.FAILED
    assert "not enough" in entry.detail
    second_entry = run_free_disk_space(cleanup, build_disk_config(cleanup) + cleanup.build_rule())
    assert second_entry.result is ActionStatus.REFUSED
    assert "no file old enough" in second_entry.detail
    assert cleanup.list_remaining() == {path.name for path in recent_files}


def test_free_space_ignores_rule_outside_disk(cleanup, tmp_path):
    create_aged_files(cleanup, range(10, 30))
    other_file = cleanup.create_file(tmp_path / "elsewhere/old")
    entry = run_free_disk_space(
        cleanup, build_disk_config(cleanup) + cleanup.build_rule(path=other_file.parent)
    )
    assert entry.result is ActionStatus.REFUSED
    assert "no [[cleanup]] rule" in entry.detail
    assert other_file.exists()


def test_free_space_with_parent_rule_cleans_only_limited_directory(cleanup):
    create_aged_files(cleanup, range(10, 30), "deep/limited/")
    sibling_files = create_aged_files(cleanup, [99], "deep/")
    sibling_files += create_aged_files(cleanup, [99], "deep/limited-not/")
    limited_directory = cleanup.root / "deep/limited"
    entry = run_free_disk_space(
        cleanup,
        build_disk_config(cleanup, path=limited_directory) + cleanup.build_rule(),
        limited_directory,
    )
    assert (entry.result, entry.targets) == (ActionStatus.DONE, (f"path:{limited_directory}",))
    assert all(path.exists() for path in sibling_files)


def test_free_space_skips_hard_linked_and_open_files(cleanup, tmp_path):
    *_, linked_file, open_file = create_aged_files(cleanup, range(10, 30))
    os.link(linked_file, tmp_path / "twin")
    cleanup.spawn_holder(open_file)
    entry = run_free_disk_space(cleanup, build_disk_config(cleanup) + cleanup.build_rule())
    assert entry.result is ActionStatus.DONE
    assert {"22", "28", "29"} == cleanup.list_remaining() & set(map(str, range(22, 30)))


def test_free_space_frees_inodes(cleanup):
    for days in range(10, 110):
        cleanup.create_file(str(days), days, b"")
    entry = run_free_disk_space(
        cleanup, build_disk_config(cleanup, "files = 100") + cleanup.build_rule()
    )
    assert entry.result is ActionStatus.DONE
    assert cleanup.list_remaining() == set(map(str, range(10, 86)))
    assert "freed 24 inodes" in entry.detail


LOG_CONTENT = b"".join(b"line %07d\n" % number for number in range(100_000))


@pytest.mark.parametrize("mode", ["ab", "r+b"])
@requires_linux("it counts blocks, and Windows only punches holes")
def test_trim_retains_tail_and_writer_continues(cleanup, mode):
    log = cleanup.create_file("app.log", 0, LOG_CONTENT)
    writer, inode = cleanup.spawn_holder(log, mode), log.stat().st_ino
    ctx = cleanup.create_context(
        build_disk_config(cleanup) + cleanup.build_rule(trim=True, keep_tail="13kB")
    )
    entry = guard.execute_action(ctx, TrimLog(log, cleanup.root), "test")
    assert entry.result is ActionStatus.DONE, entry.detail
    writer.stdin.write(b"afterwards\n")
    writer.stdout.readline()
    assert log.stat().st_ino == inode
    assert log.stat().st_blocks * 512 < 200_000
    assert log.read_bytes().endswith(LOG_CONTENT[-12_900:] + b"afterwards\n")
    assert mode != "ab" or b"\0" not in log.read_bytes()


@pytest.mark.parametrize(
    ("name", "data", "keys", "expected_reason"),
    [
        ("app.log", LOG_CONTENT, {}, "trim = true"),
        ("app.log", LOG_CONTENT, {"trim": True, "exclude": "app.*"}, "trim = true"),
        ("app.db", b"\0" * len(LOG_CONTENT), {"trim": True}, "not text"),
        (".ssh/app.log", LOG_CONTENT, {"trim": True}, "must not change"),
    ],
    ids=["no opt-in", "excluded", "a database", "protected"],
)
def test_trim_is_refused_for_ineligible_file(cleanup, name, data, keys, expected_reason):
    log = cleanup.create_file(name, 0, data)
    cleanup.spawn_holder(log, "ab")
    ctx = cleanup.create_context(build_disk_config(cleanup) + cleanup.build_rule(**keys))
    entry = guard.execute_action(ctx, TrimLog(log, cleanup.root), "test")
    assert entry.result is ActionStatus.REFUSED
    assert expected_reason in entry.detail
    assert log.read_bytes() == data


def test_trim_is_refused_through_symlink(cleanup, tmp_path):
    outside_log = cleanup.create_file(tmp_path / "outside/app.log", 0, LOG_CONTENT)
    cleanup.spawn_holder(outside_log, "ab")
    cleanup.create_file("filler", 0, LOG_CONTENT)
    (cleanup.root / "logs").symlink_to(outside_log.parent)
    ctx = cleanup.create_context(build_disk_config(cleanup) + cleanup.build_rule(trim=True))
    entry = guard.execute_action(ctx, TrimLog(cleanup.root / "logs/app.log", cleanup.root), "test")
    assert entry.result is ActionStatus.REFUSED
    assert outside_log.read_bytes() == LOG_CONTENT


@pytest.mark.parametrize("kind", ["disk_filling", "read_only", "cpu_high"])
def test_playbook_has_no_plan_for_forecast_or_other_findings(cleanup, kind):
    ctx = cleanup.create_context(build_disk_config(cleanup) + cleanup.build_rule())
    assert get_plans(ctx, build_disk_finding(cleanup, kind)) == []


def test_playbook_frees_space_first_and_trims_only_if_enabled(cleanup):
    log = cleanup.create_file("app.log", 0, LOG_CONTENT)
    finding = build_disk_finding(
        cleanup, open_files=[{"path": str(log), "bytes": 9, "pid": 7, "name": "app"}]
    )
    ctx = cleanup.create_context(build_disk_config(cleanup) + cleanup.build_rule(trim=True))
    assert get_plans(ctx, finding) == [
        Plan(FreeDiskSpace(cleanup.root)),
        Plan(TrimLog(log, cleanup.root)),
    ]
    no_rule_plan, no_trim_plan = get_plans(
        cleanup.create_context(build_disk_config(cleanup)), finding
    )
    assert "no [[cleanup]] rule" in no_rule_plan.reason
    assert no_trim_plan.reason.startswith(f"app (pid 7) writes {log}")


@requires_linux("it deletes a file that is open")
def test_playbook_reports_unconfigured_holder_of_deleted_file(cleanup):
    log = cleanup.create_file("app.log", 0, LOG_CONTENT)
    holder = cleanup.spawn_holder(log)
    log.unlink()
    deleted_file = {"path": str(log), "bytes": len(LOG_CONTENT), "pid": holder.pid, "name": "app"}
    plans = get_plans(
        cleanup.create_context(build_disk_config(cleanup)),
        build_disk_finding(cleanup, deleted_open=[deleted_file]),
    )
    assert all(isinstance(plan, NoAction) for plan in plans)
    assert f"(pid {holder.pid}) holds 1.3 MB of deleted files" in plans[-1].reason
